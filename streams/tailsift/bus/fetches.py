"""A fetch holds one partition's record batches as the broker sent them, and is unpacked in slices."""

import asyncio
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, dropwhile, islice
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from tailsift.bus.compression import PIECE_BYTES, LargeRecord, Piece
from tailsift.formats import Reject, parse_records
from tailsift.formats.spans import Integers, Spans
from tailsift.service import log, metrics
from tailsift.settings import Settings

_OFFSET, _KEY, _VALUE, _TIMESTAMP = map(attrgetter, ("offset", "key", "value", "timestamp"))
_STEP = 256  # This many records fit in the processor's cache.


class Records(NamedTuple):
    """A partition's records from offset `start` up to `end`, as columns. Transaction markers leave gaps."""

    partition: int
    start: int
    end: int
    offsets: Integers
    keys: list[bytes | None]
    timestamps: list[int | None]  # in milliseconds
    lines: Spans  # The values. A null value is empty.
    refusals: Mapping[int, str] = {}  # By offset, why a record's value was left out.

    @property
    def values(self) -> list[bytes]:
        return list(map(self.lines.text, range(len(self.offsets))))

    @property
    def value_bytes(self) -> int:
        return int((self.lines.ends - self.lines.starts).sum())

    def parse(self, settings: Settings) -> tuple[pl.DataFrame, list[Reject], NDArray[np.intp]]:
        """The requests, the rejects, and the index of the record that each request came from."""
        parsed = parse_records(self.lines, settings, partition=self.partition, offsets=self.offsets)
        rows = np.delete(np.arange(len(self.offsets)), [reject.index or 0 for reject in parsed.rejects])
        if len(rows) != len(parsed.requests):
            raise AssertionError("every record must give one request or one reject")
        rejects = parsed.rejects
        if self.refusals:
            causes = (self.refusals.get(each.offset or 0, each.cause) for each in rejects)
            rejects = [
                msgspec.structs.replace(each, cause=cause)
                for each, cause in zip(rejects, causes, strict=True)
            ]
        return parsed.requests, rejects, rows

    def split(self, offset: int | None) -> list["Records"]:
        if offset is None or not self.start < offset < self.end:
            return [self]
        at = int(self.offsets.searchsorted(offset))
        return [self._take(self.start, offset, slice(at)), self._take(offset, self.end, slice(at, None))]

    def _take(self, start: int, end: int, rows: slice) -> "Records":
        columns = self.offsets[rows], self.keys[rows], self.timestamps[rows], self.lines.take(rows)
        return Records(self.partition, start, end, *columns, self.refusals)


@dataclass(eq=False, repr=False)
class Fetch:
    topic: str
    partition: int
    start: int
    end: int
    lost: int  # The number of offsets at its start that Kafka deleted before they were read.
    is_last: bool  # The broker had nothing more.
    batches: deque[Iterable[Piece]]
    done: asyncio.Event = field(default_factory=asyncio.Event)

    def records(self) -> Iterator[Any]:
        """Unpack aiokafka's records as they are needed. A fetch can be read only once."""
        return chain.from_iterable(self._runs())

    def slices(self, max_records: int = 12_000, max_bytes: int = 4 << 20) -> Iterator[Records]:
        """Like `records`, but as columns of a bounded size."""
        start, columns = self.start, _Columns()
        for run in self._runs():
            while records := list(islice(run, columns.room(max_records, max_bytes))):
                columns.add(records)
                end = records[-1].offset + 1
                del records
                if columns.count >= max_records or columns.size >= max_bytes:
                    full, start, columns = [columns.build(self.partition, start, end)], end, _Columns()
                    yield full.pop()  # The merger keeps a reader of each partition waiting here.
        if start < self.end:
            yield columns.build(self.partition, start, self.end)

    def _runs(self) -> Iterator[Iterator[Any]]:
        """The records in runs of a few megabytes, because their number says nothing about their size."""
        pieces = _drain(self.batches)
        while True:
            run, size = deque[Iterable[Any]](), 0
            for records, piece_size in pieces:
                run.append(records)
                if (size := size + piece_size) >= PIECE_BYTES // 2:
                    break
            if not run:
                return
            del records
            # The broker sends whole batches, so the first may begin too early.
            yield dropwhile(lambda record: record.offset < self.start, _drain(run))

    def report_lost(self) -> None:
        if self.lost:
            metrics.LOST.inc(self.lost)
            message = "partition %d of %s: Kafka deleted offsets %d to %d unread"
            log.error(message, self.partition, self.topic, self.start, self.start + self.lost - 1)


def _drain(parts: deque[Iterable[Any]]) -> Iterator[Any]:
    """Chain the parts, and let go of each once it is read."""
    return chain.from_iterable(parts.popleft() for _ in range(len(parts)))


class _Columns:
    def __init__(self) -> None:
        self.count = self.size = 0
        self._offsets, self._sizes = [np.empty(0, np.int64)], [np.zeros(1, np.int64)]
        self._keys, self._timestamps, self._values = list[bytes | None](), list[int | None](), list[bytes]()
        self._refusals: dict[int, str] = {}

    def room(self, max_records: int, max_bytes: int) -> int:
        """How many records to add next. Those so far give an estimate of how many more will fit."""
        fitting = (max_bytes - self.size) * self.count // max(self.size, 1)
        return 1 + min(max_records - self.count - 1, fitting, 8 * self.count, _STEP)

    def add(self, records: list[Any]) -> None:
        count, start, end = len(records), records[0].offset, records[-1].offset + 1
        has_gaps = end - start != count
        self._offsets.append(np.array(list(map(_OFFSET, records))) if has_gaps else np.arange(start, end))
        keys, values = list(map(_KEY, records)), list(map(_VALUE, records))
        is_one_key = keys.count(keys[0]) == count
        self._keys += keys[:1] * count if is_one_key else keys
        self.size += sum(map(len, filter(None, keys[:1] if is_one_key else keys)))
        self._timestamps += map(_TIMESTAMP, records)
        if not all(values):
            values = [value or b"" for value in values]
            large = (record for record in records if isinstance(record, LargeRecord))
            self._refusals.update((record.offset, record.refusal) for record in large if record.refusal)
        self._sizes.append(np.fromiter(map(len, values), np.int64, count))
        self._values.append(b"".join(values))
        self.count, self.size = self.count + count, self.size + len(self._values[-1])

    def build(self, partition: int, start: int, end: int) -> Records:
        offsets, edges = np.concatenate(self._offsets), np.concatenate(self._sizes).cumsum()
        lines = Spans(np.frombuffer(b"".join(self._values) or b"\0", np.uint8), edges[:-1], edges[1:])
        return Records(partition, start, end, offsets, self._keys, self._timestamps, lines, self._refusals)
