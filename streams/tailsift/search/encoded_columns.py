"""A field of every document, as its distinct values and each row's code among them."""

from functools import cached_property

import numpy as np
import polars as pl
import pyarrow as pa

from tailsift.search import row_kernels
from tailsift.search.row_kernels import Codes, Integers, Mask, Scores

_FEW = 100  # up to so many of the best are found without sorting


class Selection:
    """Some of the rows."""

    def __init__(self, mask: Mask) -> None:
        self.mask, self.size = mask, int(np.count_nonzero(mask))

    @classmethod
    def of(cls, rows: Codes, size: int) -> "Selection":
        """`rows` are distinct and in order."""
        mask = np.zeros(size, np.bool_)
        mask[rows] = True
        selection = cls(mask)
        selection.rows = rows
        return selection

    @cached_property
    def rows(self) -> Codes:
        return _rows_of(self.mask, self.size)

    @cached_property
    def other_rows(self) -> Codes:
        return _rows_of(~self.mask, len(self.mask) - self.size)


class Column:
    def __init__(self, values: pl.Series, codes: Codes) -> None:
        self.values, self.codes = values, np.ascontiguousarray(codes, np.uint32).view()
        self.codes.flags.writeable = False  # as Arrow's are; one array type, so one compilation

    @classmethod
    def of(cls, texts: pl.Series) -> "Column":
        return cls.from_arrow(texts.to_arrow(compat_level=pl.CompatLevel.oldest()).dictionary_encode())

    @classmethod
    def from_arrow(cls, array: pa.DictionaryArray) -> "Column":
        """Values become text, and nulls empty."""
        values, codes = pl.Series(array.dictionary).cast(pl.String), array.indices
        if codes.null_count:
            if (empty := values.index_of("")) is None:
                empty, values = len(values), values.extend_constant("", 1).rechunk()
            codes = codes.fill_null(empty)
        return cls(values, codes.to_numpy().view(np.uint32))

    def derive(self, results: pl.Series) -> "Column":
        """The column of something that depends on the value alone, given for each value."""
        derived = Column.of(results)
        return Column(derived.values, derived.codes[self.codes])

    @cached_property
    def totals(self) -> Integers:
        """The rows that have each value."""
        return np.bincount(self.codes, minlength=len(self.values))

    def rows_with(self, is_wanted: Mask | pl.Series) -> Mask:
        if isinstance(is_wanted, pl.Series):
            is_wanted = is_wanted.fill_null(False).to_numpy(writable=True)
        marks = np.zeros(len(self.codes), np.bool_)
        if is_wanted.any():
            row_kernels.mark_rows(is_wanted, self.codes, marks)
        return marks

    def count(self, selection: Selection) -> Integers:
        """The selected rows that have each value."""
        if 2 * selection.size > len(self.codes):
            counts, rows, step = self.totals.copy(), selection.other_rows, -1
        else:
            counts, rows, step = np.zeros(len(self.values), np.int64), selection.rows, 1
        row_kernels.count_values(self.codes, rows, step, counts)
        return counts

    def commonest(self, selection: Selection, limit: int) -> tuple[int, list[tuple[str, int]]]:
        """How many values the selected rows have, and the commonest with their counts."""
        counts = self.count(selection)
        distinct = int(np.count_nonzero(counts))
        codes = best(counts.astype(np.float32), min(limit, distinct))
        return distinct, list(zip(self.values.gather(codes), counts[codes].tolist(), strict=True))


def best(scores: Scores, limit: int) -> Integers:
    """The places of the highest scores, in order. Of equal ones, the earlier comes first."""
    if not 0 < (limit := min(limit, len(scores))) <= _FEW:
        return np.argsort(-scores, kind="stable")[:limit] if limit else np.zeros(0, np.int64)
    places = np.zeros(limit, np.int64)
    row_kernels.find_best(scores, places)
    return places


def _rows_of(mask: Mask, count: int) -> Codes:
    rows = np.empty(count + 1, np.uint32)
    row_kernels.list_rows(mask, rows)
    return rows[:count]
