"""How the mergers keep in step: each reports the event time up to which the merged topic has its requests.

A report only affects the order of requests, and when they are scored. No verdict is lost to a wrong one.
"""

import asyncio
import math
import time
from collections.abc import Collection
from contextlib import suppress

import msgspec
from aiokafka import TopicPartition

from tailsift.bus.consumers import open_poller
from tailsift.bus.context import Context

_HEARTBEAT_SECONDS = 0.25
_SILENCE_SECONDS = 1.5  # After this, a partition may have a backlog that nobody reads, so the others wait.
_GATHER_SECONDS = 0.005


class _Report(msgspec.Struct):
    partitions: list[int]
    watermark: float


class Watermarks:
    def __init__(self, context: Context) -> None:
        self._context, self._name = context, context.kafka.watermarks
        self._heard: dict[int, tuple[float, float]] = {}  # by partition: its watermark, and when that came
        self._news = asyncio.Event()
        self._sent, self._sent_at, self._was_behind = math.nan, -math.inf, False

    def lowest(self, partitions: Collection[int]) -> float:
        since = time.monotonic() - _SILENCE_SECONDS
        heard = (self._heard.get(number, (0, -math.inf)) for number in partitions)
        self._news.clear()
        return min((watermark if at > since else -math.inf for watermark, at in heard), default=math.inf)

    async def changed(self) -> None:
        """Wait a moment, or until a report has come since the last call of `lowest`."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._news.wait(), _HEARTBEAT_SECONDS / 2)

    async def report(self, partitions: Collection[int], watermark: float, is_behind: bool) -> None:
        """Others wait for each step of a merger that is behind. One that is not runs ahead of them."""
        is_urgent = watermark != self._sent and (is_behind or self._was_behind or self._sent == math.inf)
        if is_urgent or time.monotonic() > self._sent_at + _HEARTBEAT_SECONDS:
            self._sent, self._sent_at, self._was_behind = watermark, time.monotonic(), is_behind
            report = msgspec.msgpack.encode(_Report(list(partitions), watermark))
            await self._context.producer.send(self._name, 0, [report])

    async def follow(self) -> None:
        context, tp = self._context, TopicPartition(self._name, 0)
        offset = (await context.admin.offset_ranges(context.topics[self._name]))[0].stop
        async with open_poller(context.kafka, self._name, [0], wait_ms=500, is_eager=True) as poller:
            while True:
                for fetch in await poller.poll({tp: offset}, 1):
                    offset = fetch.end
                    for record in fetch.records():
                        with suppress(msgspec.DecodeError):
                            report = msgspec.msgpack.decode(record.value or b"", type=_Report)
                            self._heard |= dict.fromkeys(
                                report.partitions, (report.watermark, time.monotonic())
                            )
                    self._news.set()
                await asyncio.sleep(_GATHER_SECONDS)
