"""Holds a partition back while its raw lines seem to be in a layout that would be misread.

The evidence is a file's: see `formats.layouts`. No line is rejected or read differently. It only waits in
Kafka, until an ordinary line clears the doubt or the workers are given the format.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiokafka import TopicPartition

from tailsift.bus.consumers import open_poller
from tailsift.bus.context import Context
from tailsift.bus.fetches import Fetch, Records
from tailsift.bus.private_apis import Poller
from tailsift.errors import TailsiftError
from tailsift.formats import parse_records
from tailsift.formats.layouts import LayoutCheck
from tailsift.service import log
from tailsift.settings import Settings

_STEP = 1000  # A check ends only at a multiple of this offset, so that it does not matter where fetches do.
_COMPLAIN_SECONDS = 60


class _Check:
    def __init__(self, partition: int, start: int, settings: Settings) -> None:
        self._settings = settings
        self.layout = LayoutCheck(f"partition {partition} of {settings.kafka.requests_topic}", settings)
        self.has_passed = self.layout.is_settled
        self.end = self.undoubted_end = start

    def add(self, records: Records) -> None:
        self.end = max(self.end, records.start)
        while self.end < records.end and not self.has_passed:
            some = records.between(self.end, min(records.end, (self.end // _STEP + 1) * _STEP))
            self.end, self.layout.is_settled = some.end, False
            parse_records(some.lines, self._settings, partition=0, offsets=some.offsets, layout=self.layout)
            if not self.layout.doubts():
                self.undoubted_end = self.end
                self.has_passed = self.layout.is_settled and self.end % _STEP == 0


class LayoutGate:
    """It checks the lines as they come. At a doubt, `investigate` reads the topic from its start instead."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._checks: dict[int, _Check] = {}
        self._held: dict[int, int] = {}  # by partition, the offset that may not yet be passed
        self._cleared: set[int] = set()
        self._complain_at = 0.0
        self.is_connected = False  # It is holding a partition, and hears from the broker.

    @property
    def is_holding(self) -> bool:
        return bool(self._held)

    def holds(self, partition: int, offset: int) -> bool:
        return offset >= self._held.get(partition, offset + 1)

    def admit(self, records: Records) -> Records:
        """As many of the records as may be read now. It may be called in another thread."""
        number = records.partition
        if (end := self._held.get(number)) is None and number not in self._cleared:
            if number not in self._checks:
                self._checks[number] = _Check(number, records.start, self._context.settings)
            (check := self._checks[number]).add(records)
            if check.layout.doubts():
                end = self._held[number] = check.undoubted_end
        return (
            records
            if end is None or end >= records.end
            else records.between(records.start, max(end, records.start))
        )

    async def investigate(self) -> None:
        """Runs until it is cancelled."""
        context, name = self._context, self._context.kafka.requests_topic
        ranges = await context.admin.offset_ranges(await context.describe(name) or context.topics[name])
        try:
            async with _open_scan(context.settings, ranges) as scan:
                # If a partition has been added, the scan must start again.
                while scan.checks.keys() >= self._held.copy().keys():
                    has_read_all = await scan.step()
                    self.is_connected = scan.poller.is_connected
                    for number in scan.checks.keys() & self._held.copy():
                        self._judge(number, scan, has_read_all)
        finally:
            self.is_connected = False

    def _judge(self, partition: int, scan: "_Scan", has_read_all: bool) -> None:
        check, refusal = scan.checks[partition], scan.refusal(partition)
        if check.has_passed or (check.layout.doubts() and not refusal):
            self._cleared.add(partition)
            del self._held[partition]
            return
        self._held[partition] = max(self._held[partition], check.undoubted_end)
        if refusal and has_read_all and time.monotonic() >= self._complain_at:
            log.error("%s. Its requests wait in Kafka meanwhile", refusal)
            self._complain_at = time.monotonic() + _COMPLAIN_SECONDS


async def refuse_doubtful(settings: Settings, ranges: list[range]) -> None:
    """For a reader that cannot wait for more lines."""
    async with _open_scan(settings, ranges) as scan:
        while not await scan.step():
            pass
    if refusal := next(filter(None, map(scan.refusal, scan.checks)), None):
        raise TailsiftError(refusal)


class _Scan:
    """Checks every partition from the start of its range."""

    def __init__(self, poller: Poller, settings: Settings, ranges: list[range]) -> None:
        self.poller, self._topic, self._ranges = poller, settings.kafka.requests_topic, ranges
        self.checks = {number: _Check(number, each.start, settings) for number, each in enumerate(ranges)}

    async def step(self) -> bool:
        """Returns True once it has read the ranges, as far as it needs to."""
        unsettled = {number: check for number, check in self.checks.items() if not check.has_passed}
        starts = {TopicPartition(self._topic, number): check.end for number, check in unsettled.items()}
        for fetch in await self.poller.poll(starts, 0.2):
            await asyncio.to_thread(_read, fetch, self.checks[fetch.partition])
        await asyncio.sleep(0 if starts else 0.02)
        ends = {tp: self._ranges[tp.partition].stop for tp in starts}
        return all(self.poller.lags.get(tp) == 0 or at >= ends[tp] for tp, at in starts.items())

    def refusal(self, partition: int) -> str | None:
        """Other partitions count as rotations do, since this one may have one sender's lines alone."""
        layout = self.checks[partition].layout
        doubts = layout.doubts(each.layout for each in self.checks.values())
        return layout.refusal(doubts) if doubts else None


@asynccontextmanager
async def _open_scan(settings: Settings, ranges: list[range]) -> AsyncIterator[_Scan]:
    async with open_poller(settings.kafka, settings.kafka.requests_topic, range(len(ranges))) as poller:
        yield _Scan(poller, settings, ranges)


def _read(fetch: Fetch, check: _Check) -> None:
    for records in fetch.slices():
        check.add(records)
        if check.has_passed:
            return
