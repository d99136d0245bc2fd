"""Reads partitions of the requests topic as one stream in event time, in bounded memory."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import polars as pl
from aiokafka import TopicPartition

from tailsift.bus.fetches import Fetch, Records
from tailsift.bus.layouts import LayoutGate
from tailsift.bus.merge.alignment import ELSEWHERE, Aligner
from tailsift.bus.merge.blocks import OFFSET, with_sources
from tailsift.bus.private_apis import Poller
from tailsift.formats import Reject
from tailsift.settings import Settings

_BUFFERED_REQUESTS, _BUFFERED_BYTES = 32_000, 10 << 20  # for all partitions together


@dataclass
class PartitionCursor:
    parsed: int  # the next offset to parse
    fetched: int  # the next offset to fetch
    end: int | None = None  # the offset to stop at
    slices: Iterator[Records] = field(default_factory=lambda: iter(()))
    lag: int | None = None
    timestamp: int = 0  # of the last record parsed

    @property
    def has_ended(self) -> bool:
        return self.end is not None and self.parsed >= self.end

    @property
    def is_behind(self) -> bool:
        return not self.has_ended and (self.parsed < self.fetched or self.lag != 0)


class OrderedReader:
    """Call `fetch` and `take` in turn. `take` does the computing, and may run in another thread."""

    def __init__(
        self,
        poller: Poller,
        settings: Settings,
        cursors: Mapping[int, PartitionCursor],
        partitions: int,
        layouts: LayoutGate | None = None,
    ) -> None:
        """The topic has so many `partitions`. Other workers read those that have no cursor."""
        self._poller, self._settings, self.cursors, self._layouts = poller, settings, cursors, layouts
        self.aligner = Aligner([*cursors, *[ELSEWHERE] * (len(cursors) < partitions)])
        self._max_records = max(_BUFFERED_REQUESTS // partitions, 512)
        self._max_bytes = max(_BUFFERED_BYTES // partitions, 1 << 18)
        self.capacity = self._max_records * len(cursors), self._max_bytes * len(cursors)
        self._has_moved = False

    @property
    def has_ended(self) -> bool:
        return all(each.has_ended and self.offset(n) == each.parsed for n, each in self.cursors.items())

    def offset(self, partition: int) -> int:
        """The offset below which `take` has returned everything."""
        waiting = self.aligner.waiting(partition)
        return int(waiting[OFFSET][0]) if len(waiting) else self.cursors[partition].parsed

    async def fetch(self) -> list[Fetch]:
        is_behind = bool(self._behind())
        starts = {
            TopicPartition(self._settings.kafka.requests_topic, number): cursor.fetched
            for number, cursor in self.cursors.items()
            if cursor.parsed == cursor.fetched and self._wants_more(number)
        }
        fetches = await self._poller.poll(starts, 0 if is_behind and self._has_moved else 0.1)
        for tp in starts:
            self.cursors[tp.partition].lag = self._poller.lags.get(tp)
        for fetch in fetches:
            cursor = self.cursors[fetch.partition]
            cursor.fetched, cursor.slices = fetch.end, fetch.slices(self._max_records, self._max_bytes)
        return fetches

    def take(self) -> tuple[pl.DataFrame, list[Reject]]:
        rejects, self._has_moved = [], False
        for number, cursor in self.cursors.items():
            if self._wants_more(number) and (records := next(cursor.slices, None)):
                records = records.split(cursor.end)[0]
                if self._layouts and (admitted := self._layouts.admit(records)) is not records:
                    records, cursor.fetched, cursor.slices = admitted, admitted.end, iter(())
                rejects += self._parse(cursor, records)
                cursor.parsed, self._has_moved = records.end, True
            elif cursor.end is not None and cursor.lag == 0 and cursor.parsed == cursor.fetched:
                cursor.end = cursor.parsed  # The rest is in a transaction that is still open.
        requests = self.aligner.release(self._behind(), time.monotonic())
        self._has_moved |= bool(len(requests))
        return requests, rejects

    def _behind(self) -> set[int]:
        return {
            number for number, each in self.cursors.items() if each.is_behind and not self._is_held(number)
        }

    def _is_held(self, partition: int) -> bool:
        return self._layouts is not None and self._layouts.holds(partition, self.cursors[partition].parsed)

    def _parse(self, cursor: PartitionCursor, records: Records) -> list[Reject]:
        if not len(records.offsets):
            return []
        requests, rejects, rows = records.parse(self._settings)
        cursor.timestamp = int(records.timestamps[-1])
        if len(requests):
            requests = with_sources(requests, records, rows)
            self.aligner.add(records.partition, requests, records.timestamps[rows], time.monotonic())
        return rejects

    def _wants_more(self, partition: int) -> bool:
        waiting = self.aligner.waiting(partition)
        has_room = len(waiting) < self._max_records // 2 and waiting.estimated_size() < self._max_bytes
        return has_room and not self.cursors[partition].has_ended and not self._is_held(partition)
