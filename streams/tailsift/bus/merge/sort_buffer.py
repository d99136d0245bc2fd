"""A task's end of the merge: it holds each merger's requests until they are due, and puts them in one order.

It has no I/O and no clock. The order depends only on the blocks, so scoring them again gives the same.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl

from tailsift.bus.merge.blocks import ARRIVAL, OFFSET, PARTITION, TIME, Block, Release, to_arrow
from tailsift.formats.spans import Integers


class _Waiting(NamedTuple):
    """What is left of a block. Its times never fall."""

    offset: int
    requests: pl.DataFrame
    times: Integers
    partitions: Integers
    offsets: Integers

    @classmethod
    def of(cls, offset: int, requests: pl.DataFrame) -> "_Waiting":
        return cls(offset, requests, *(requests[name].to_numpy() for name in (TIME, PARTITION, OFFSET)))

    def count_due(self, release: Release) -> int:
        count = int(self.times.searchsorted(release.watermark, "right"))
        for partition, end in release.offsets.items() if count < len(self.times) else ():
            rows = np.flatnonzero((self.partitions == partition) & (self.offsets < end))
            count = max(count, int(rows.max(initial=-1)) + 1)
        return count

    def after(self, count: int) -> "_Waiting":
        columns = self.requests[count:], self.times[count:], self.partitions[count:], self.offsets[count:]
        return _Waiting(self.offset, *columns) if count else self


class SortBuffer:
    def __init__(self, packed: bytes = b"") -> None:
        saved = msgspec.msgpack.decode(packed, type=list[tuple[int, bytes]]) if packed else []
        self._waiting = [_Waiting.of(offset, pl.read_ipc_stream(arrow)) for offset, arrow in saved]

    @property
    def first_offset(self) -> int | None:
        """Of the oldest block that has requests waiting."""
        return self._waiting[0].offset if self._waiting else None

    def pack(self) -> bytes:
        saved = [(each.offset, to_arrow(each.requests)) for each in self._waiting]
        return msgspec.msgpack.encode(saved) if saved else b""

    def take(self, blocks: Iterable[Block], next_offsets: list[int]) -> pl.DataFrame:
        """The requests that the blocks make due, each once. `next_offsets` is moved past all that came."""
        frames = list[pl.DataFrame]()
        for block in blocks:
            if len(requests := _without_repeats(block.requests, next_offsets)):
                self._add(_Waiting.of(block.offset, requests))
            frames += self._release(block.release)
        return pl.concat(frames, rechunk=True) if frames else pl.DataFrame()

    def _add(self, new: _Waiting) -> None:
        """A request waits behind those before it in its source partition, even if its time is earlier."""
        later = (each for each in self._waiting if each.times[-1] > new.times[0])
        if ends := [each.times[-1] for each in later if np.isin(each.partitions, new.partitions).any()]:
            new = _Waiting.of(new.offset, new.requests.with_columns(pl.col(TIME).clip(lower_bound=max(ends))))
        self._waiting.append(new)

    def _release(self, release: Release) -> Iterator[pl.DataFrame]:
        counts = [(each, each.count_due(release)) for each in self._waiting]
        due = [each.requests[:count] for each, count in counts if count]
        self._waiting = [each.after(count) for each, count in counts if count < len(each.times)]
        if len(due) > 1:
            requests = pl.concat(due)
            order = np.lexsort([requests[name].to_numpy() for name in (PARTITION, ARRIVAL, TIME)])
            due = due if (order[1:] > order[:-1]).all() else [requests[order]]
        return iter(due)


def _without_repeats(requests: pl.DataFrame, next_offsets: list[int]) -> pl.DataFrame:
    if not len(requests):
        return requests
    partitions, offsets = requests[PARTITION].to_numpy(), requests[OFFSET].to_numpy()
    next_offsets += [0] * (int(partitions.max()) + 1 - len(next_offsets))
    expected = np.array(next_offsets)
    is_new = offsets >= expected[partitions]
    np.maximum.at(expected, partitions, offsets + 1)
    next_offsets[:] = expected.tolist()
    return requests if is_new.all() else requests.filter(is_new)
