"""Keeps on disk what does not fit in memory, and groups it by key there. Every result is exact.

A `budget` is the number of bytes that may be held before they are written out.
"""

import math
import os
import pickle
import tempfile
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import IO, Generic, TypeVar

import cramjam
import polars as pl
import pyarrow as pa

from tailsift.errors import TailsiftError

Item = TypeVar("Item")

_BUCKETS = 64
_DEEPEST = 3  # splitting again does not help if most of the rows have one key


class Spool(Generic[Item]):
    """A list in a temporary file. The last item stays in memory, so a list of one needs no disk.

    The file has no name, so nobody else can open it, and it goes with the process however that ends.
    """

    def __init__(self) -> None:
        self._ends, self._last = [0], list[Item]()

    def __len__(self) -> int:
        return len(self._ends) - 1 + len(self._last)

    def __iter__(self) -> Iterator[Item]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, number: int) -> Item:
        if number == len(self) - 1:
            return self._last[0]
        start, end = self._ends[number : number + 2]
        packed = os.pread(self._file.fileno(), end - start, start)
        item: Item = pickle.loads(cramjam.lz4.decompress_block(packed))
        return item

    def append(self, item: Item) -> int:
        """Return the item's number."""
        if self._last:
            self._write(memoryview(cramjam.lz4.compress_block(pickle.dumps(self._last[0], protocol=5))))
        self._last = [item]
        return len(self) - 1

    def _write(self, data: memoryview) -> None:
        end = self._ends[-1] + len(data)
        try:
            while data:
                data = data[self._file.write(data) :]
        except OSError as error:
            raise TailsiftError(
                f"these logs are too large for memory, and the temporary folder cannot hold them: "
                f"{error.strerror}. Free some space in {tempfile.tempdir or 'it'}, or name another in TMPDIR"
            ) from None
        self._ends.append(end)

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile(buffering=0, prefix="tailsift-")  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file


class _Buckets:
    """Rows on disk, by the number in their column `bucket`."""

    def __init__(self) -> None:
        self.sizes = Counter[int]()
        self._spool, self._numbers = Spool[pa.Table](), defaultdict[int, list[int]](list)

    def add(self, frame: pl.DataFrame) -> None:
        for (bucket,), rows in frame.partition_by("bucket", as_dict=True, include_key=False).items():
            self._numbers[bucket].append(self._spool.append(_copied(rows)))
            self.sizes[bucket] += _size_of(rows)

    def read(self, bucket: int) -> Iterator[pl.DataFrame]:
        return (pl.DataFrame(self._spool[number]) for number in self._numbers[bucket])


class Grouped:
    """Takes any number of rows, and gives them back in parts that each have all the rows of their keys.

    `combine` may replace rows of one key with fewer, and is applied as often as needed.
    """

    def __init__(
        self,
        key: list[str],
        budget: float,
        combine: Callable[[pl.DataFrame], pl.DataFrame] = lambda rows: rows,
    ) -> None:
        self._key, self._budget, self._combine = key, budget, combine
        self._held, self._held_bytes = list[pl.DataFrame](), 0
        self._buckets, self._bucket_count, self._depth = _Buckets(), _BUCKETS, 0

    def add(self, frame: pl.DataFrame) -> None:
        self._held.append(detached(frame))
        self._held_bytes += _size_of(frame)
        if self._held_bytes > self._budget:
            rows = self._take()
            if _size_of(rows) > self._budget / 2:
                self._spill(rows)
            else:
                self.add(rows)

    def parts(self) -> Iterator[pl.DataFrame]:
        """They can be read once."""
        if self._held and not self._buckets.sizes:
            yield self._take()
        elif self._held:
            self._spill(self._take())
        buckets, self._buckets = self._buckets, _Buckets()
        for bucket, size in buckets.sizes.items():
            if size <= self._budget or self._depth == _DEEPEST:
                yield self._combine(pl.concat(buckets.read(bucket)))
                continue
            inner = Grouped(self._key, self._budget, self._combine)
            inner._bucket_count = min(math.ceil(1.5 * size / self._budget), _BUCKETS)
            inner._depth = self._depth + 1
            for rows in buckets.read(bucket):
                inner.add(rows)
            yield from inner.parts()

    def _take(self) -> pl.DataFrame:
        held, self._held, self._held_bytes = self._held, [], 0
        return self._combine(pl.concat(held, rechunk=True))

    def _spill(self, rows: pl.DataFrame) -> None:
        # Polars picks its own hash tables' slots by the same hash, so the seed must not be its default.
        hashes = rows.select(self._key).hash_rows(seed=self._depth + 1)
        self._buckets.add(rows.with_columns(bucket=hashes // 2**32 % self._bucket_count))


def tally(key: list[str], budget: float, within: str | None = None) -> Grouped:
    """Sums the column `count` for each key, or for each value of the column `within` under each key."""
    names = [*key, within] if within else key
    return Grouped(key, budget, lambda rows: rows.group_by(names).agg(pl.col("count").sum()))


class Totals:
    """Takes frames, and tells each what its keys come to in all of them. No key is twice in one frame.

    Each of `totals` reduces one column, as `pl.col("count").sum()` does.
    """

    def __init__(self, key: list[str], totals: list[pl.Expr], budget: float) -> None:
        self._key, self._totals, self._budget = key, totals, budget
        self._names = [each.meta.output_name() for each in totals]
        self._rows, self._frames = Grouped(key, budget), 0

    def add(self, frame: pl.DataFrame) -> None:
        rows = frame.select(*self._key, *self._names).with_row_index("place")
        self._rows.add(rows.with_columns(frame=pl.lit(self._frames, pl.UInt32)))
        self._frames += 1

    def of(self, number: int, frame: pl.DataFrame) -> pl.DataFrame:
        """The frame that was added as this number, from 0, with the totals for its own figures."""
        if self._frames == 1 or not (changes := list(self._changes.read(number))):
            return frame
        new = pl.concat(changes)
        return frame.with_columns(
            frame[name].clone().scatter(new["place"], new[name]) for name in self._names
        )

    @cached_property
    def _changes(self) -> _Buckets:
        changes, held = _Buckets(), []
        for part in self._rows.parts():
            totals = [each.over(self._key) for each in self._totals]
            differs = pl.any_horizontal(
                total != pl.col(name) for total, name in zip(totals, self._names, strict=True)
            )
            held.append(part.select("place", *totals, bucket="frame", differs=differs).filter("differs"))
            if sum(map(_size_of, held)) > self._budget:
                changes.add(pl.concat(held))
                held = []
        if held:
            changes.add(pl.concat(held))
        return changes


def detached(frame: pl.DataFrame) -> pl.DataFrame:
    """A copy. Otherwise a few of a column's texts would keep all the others in memory."""
    return pl.DataFrame(_copied(frame))


def _copied(frame: pl.DataFrame) -> pa.Table:
    return frame.to_arrow(compat_level=pl.CompatLevel.oldest())


def _size_of(frame: pl.DataFrame) -> int:
    """Polars leaves out the 16 bytes that point to each text."""
    return int(frame.estimated_size()) + 16 * len(frame) * frame.dtypes.count(pl.String())
