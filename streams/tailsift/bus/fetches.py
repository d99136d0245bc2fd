"""A fetch holds one partition's record batches as the broker sent them, and is unpacked in slices."""

import asyncio
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, pairwise
from typing import Any, NamedTuple

import msgspec
import numpy as np
import polars as pl
from aiokafka.record.default_records import DefaultRecordBatch
from numpy.typing import NDArray

from tailsift.bus.compression import Piece
from tailsift.bus.record_batches import read_batches
from tailsift.formats import Reject, parse_records
from tailsift.formats.spans import Integers, Spans
from tailsift.service import log, metrics
from tailsift.settings import Settings


class Records(NamedTuple):
    """A partition's records from offset `start` up to `end`, as columns. Transaction markers leave gaps."""

    partition: int
    start: int
    end: int
    offsets: Integers
    keys: Spans  # A null key ends before it starts.
    timestamps: Integers  # in milliseconds
    lines: Spans  # The values. A null value is empty.
    refusals: Mapping[int, str] = {}  # By offset, why a record's value was left out.

    @property
    def values(self) -> list[bytes]:
        return list(map(self.lines.text, range(len(self.offsets))))

    @property
    def value_bytes(self) -> int:
        return self.lines.total_bytes()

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
        return [self.between(self.start, offset), self.between(offset, self.end)]

    def between(self, start: int, end: int) -> "Records":
        rows = slice(*self.offsets.searchsorted([start, end]))
        columns = self.offsets[rows], self.keys.take(rows), self.timestamps[rows], self.lines.take(rows)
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
        records = chain.from_iterable(DefaultRecordBatch(bytes(piece.batch)) for piece in self._pieces())
        # The broker sends whole batches, so the first may begin too early.
        return (record for record in records if record.offset >= self.start)

    def slices(self, max_records: int = 12_000, max_bytes: int = 4 << 20) -> Iterator[Records]:
        """Like `records`, but as columns of a bounded size."""
        start, pieces = self.start, self._pieces()
        while start < self.end:
            records = self._next_records(start, pieces, max_bytes)
            count = len(records.offsets)
            parts = min(max(-(-count // max_records), -(-records.value_bytes // max_bytes)), count)
            cuts = [int(records.offsets[count * part // parts]) for part in range(1, parts)]
            for bounds in pairwise([start, *cuts, records.end]) if start < records.end else ():
                yield records.between(*bounds)
            start = records.end
            del records

    def _pieces(self) -> Iterator[Piece]:
        """It lets go of each batch once that is read."""
        return chain.from_iterable(self.batches.popleft() for _ in range(len(self.batches)))

    def _next_records(self, start: int, pieces: Iterator[Piece], max_bytes: int) -> Records:
        taken, size, is_last = list[Piece](), 0, True
        for piece in pieces:
            taken.append(piece)
            size += len(piece.batch)
            if size + len(piece.batch) > max_bytes:  # The next is likely to be as large.
                is_last = False
                break
        offsets, timestamps, keys, values = read_batches([piece.batch for piece in taken])
        refusals = {int(read_batches([batch]).offsets[0]): refusal for batch, refusal in taken if refusal}
        lines = values._replace(ends=np.maximum(values.ends, values.starts))
        end = self.end if is_last else int(offsets.max(initial=start - 1)) + 1
        return Records(self.partition, start, end, offsets, keys, timestamps, lines, refusals).between(
            start, end
        )

    def report_lost(self) -> None:
        if self.lost:
            metrics.LOST.inc(self.lost)
            message = "partition %d of %s: Kafka deleted offsets %d to %d unread"
            log.error(message, self.partition, self.topic, self.start, self.start + self.lost - 1)
