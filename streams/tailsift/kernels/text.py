"""A column of strings as one array of bytes, which kernels can read."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Record = Any  # one element of a structured array, whose fields kernels read as attributes


class Text(NamedTuple):
    """String `i` is `data[offsets[i]:offsets[i + 1]]`, in UTF-8."""

    data: Bytes
    offsets: NDArray[np.int64]

    @classmethod
    def of(cls, strings: pl.Series) -> "Text":
        """Nulls become empty. Both arrays are read-only, so that kernels compile for one type."""
        array = strings.to_arrow(compat_level=pl.CompatLevel.oldest())
        _, offsets, data = array.buffers()
        text = cls(
            np.frombuffer(memoryview(data).toreadonly(), np.uint8),
            np.frombuffer(memoryview(offsets).toreadonly(), np.int64, len(array) + 1, 8 * array.offset),
        )
        # Filling takes longer than all the rest, and is needed only if a null still has its old text.
        if array.null_count and not text.are_empty()[strings.is_null().to_numpy()].all():
            return cls.of(strings.fill_null(""))
        return text

    def are_empty(self) -> NDArray[np.bool_]:
        empty: NDArray[np.bool_] = self.offsets[1:] == self.offsets[:-1]
        return empty

    def series(self) -> pl.Series:
        """The strings again. The bytes must be valid UTF-8."""
        buffers = [None, pa.py_buffer(self.offsets), pa.py_buffer(self.data)]
        array = pa.Array.from_buffers(pa.large_string(), len(self.offsets) - 1, buffers)
        # Given the array itself, Polars would import `pyarrow.compute`, which takes a tenth of a short run.
        return pl.DataFrame(pa.record_batch([array], [""])).to_series().alias("")
