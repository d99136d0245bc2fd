"""A fetch: one partition's batches as the broker sent them, which are unpacked a part at a time."""

import asyncio
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, dropwhile, islice
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from tailsift.formats.spans import Integers, Spans
from tailsift.service import log, metrics

_OFFSET, _KEY, _VALUE, _STAMP = map(attrgetter, ("offset", "key", "value", "timestamp"))
_STEP = 256  # records, which are all dealt with while they are in the processor's cache


class Part(NamedTuple):
    """Every record of a partition from offset `start` up to `end`. Transaction markers leave gaps."""

    partition: int
    start: int
    end: int
    offsets: Integers
    keys: list[bytes | None]
    stamps: list[int | None]  # Kafka's, in milliseconds
    lines: Spans  # the values; one that is null is empty

    @property
    def values(self) -> list[bytes]:
        return list(map(self.lines.text, range(len(self.offsets))))

    @property
    def size(self) -> int:
        """Of the values."""
        return int((self.lines.ends - self.lines.starts).sum())

    def split(self, offset: int) -> list["Part"]:
        if not self.start < offset < self.end:
            return [self]
        at = int(self.offsets.searchsorted(offset))
        return [self._some(self.start, offset, slice(at)), self._some(offset, self.end, slice(at, None))]

    def _some(self, start: int, end: int, rows: slice) -> "Part":
        return Part(
            self.partition,
            start,
            end,
            self.offsets[rows],
            self.keys[rows],
            self.stamps[rows],
            self.lines.take(rows),
        )


@dataclass(eq=False, repr=False)
class Fetch:
    topic: str
    partition: int
    start: int
    end: int
    lost: int  # offsets at its start that Kafka deleted before they were read
    is_last: bool  # the broker had nothing more
    batches: deque[Any]
    done: asyncio.Event = field(default_factory=asyncio.Event)

    def records(self) -> Iterator[Any]:
        """aiokafka's. They are unpacked once, and only as they are asked for."""
        unread = chain.from_iterable(self.batches.popleft() for _ in range(len(self.batches)))
        # The broker sends whole batches, so the first may begin too early.
        return dropwhile(lambda record: record.offset < self.start, unread)

    def parts(self, most_records: int = 12_000, most_bytes: int = 4 << 20) -> Iterator[Part]:
        """The records again, as columns."""
        unread, start = self.records(), self.start
        upcoming = next(unread, None)
        while start < self.end:
            columns = _Columns()
            while upcoming is not None and columns.count < most_records and columns.size < most_bytes:
                # Each step is sized by the records so far.
                fitting = (most_bytes - columns.size) * columns.count // max(columns.size, 1)
                step = min(most_records - columns.count - 1, fitting, 8 * columns.count, _STEP)
                columns.add([upcoming, *islice(unread, step)])
                upcoming = next(unread, None)
            end = self.end if upcoming is None else upcoming.offset
            yield columns.part(self.partition, start, end)
            start = end


class _Columns:
    def __init__(self) -> None:
        self.count = self.size = 0
        self._offsets, self._sizes = [np.empty(0, np.int64)], [np.zeros(1, np.int64)]
        self._keys, self._stamps, self._values = list[bytes | None](), list[int | None](), list[bytes]()

    def add(self, records: list[Any]) -> None:
        count, first, last = len(records), records[0].offset, records[-1].offset
        is_dense = last - first + 1 == count
        self._offsets.append(
            np.arange(first, last + 1) if is_dense else np.array(list(map(_OFFSET, records)))
        )
        keys, values = list(map(_KEY, records)), list(map(_VALUE, records))
        self._keys += keys[:1] * count if keys.count(keys[0]) == count else keys
        self._stamps += map(_STAMP, records)
        values = values if all(values) else [value or b"" for value in values]
        self._sizes.append(np.fromiter(map(len, values), np.int64, count))
        self._values.append(b"".join(values))
        self.count, self.size = self.count + count, self.size + len(self._values[-1])

    def part(self, partition: int, start: int, end: int) -> Part:
        edges = np.concatenate(self._sizes).cumsum()
        lines = Spans(np.frombuffer(b"".join(self._values) or b"\0", np.uint8), edges[:-1], edges[1:])
        return Part(partition, start, end, np.concatenate(self._offsets), self._keys, self._stamps, lines)


def note_losses(fetch: Fetch) -> None:
    if fetch.lost:
        metrics.LOST.inc(fetch.lost)
        offsets = fetch.start, fetch.start + fetch.lost - 1
        log.error(
            "partition %d of %s: Kafka deleted offsets %d to %d unread",
            fetch.partition,
            fetch.topic,
            *offsets,
        )
