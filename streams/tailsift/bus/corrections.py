"""A worker's copy of the corrections topic."""

import asyncio
import time
from bisect import bisect_left

import msgspec
from aiokafka import TopicPartition

from tailsift.bus.consumers import open_poller
from tailsift.bus.context import Context
from tailsift.bus.controls import correction_in
from tailsift.corrections import block_rule, expiries, in_force
from tailsift.engine.sparing import withdrawn
from tailsift.records import Correction, Rule
from tailsift.service import log


class CorrectionLog:
    def __init__(self, context: Context) -> None:
        self._context, self._name = context, context.kafka.corrections
        self._offsets, self._records = list[int](), list[Correction | None]()
        self._latest: list[Correction] = []
        self._ids, self._undone = set[str](), set[str]()
        self.end = 0  # the offset up to which it has been read

    def in_force_at(self, end: int) -> list[Correction]:
        return self._latest if end >= self.end else in_force(self._records[: bisect_left(self._offsets, end)])

    def is_in_force(self, name: str) -> bool:
        return name in self._ids

    def is_undone(self, name: str) -> bool:
        return name in self._undone

    def withdrawals(self) -> list[Rule]:
        """Of the rules of all blocks that have been undone or replaced."""
        blocks = (each for each in self._records if each and each.kind == "block")
        return [withdrawn(block_rule(block)) for block in blocks if not self.is_in_force(block.id)]

    async def follow(self) -> None:
        tp = TopicPartition(self._name, 0)
        async with open_poller(self._context.kafka, self._name, [0], wait_ms=500, is_eager=True) as poller:
            while True:
                for fetch in await poller.poll({tp: self.end}, 1):
                    await self._context.check_source(self._name)
                    for record in fetch.records():
                        self._offsets.append(record.offset)
                        self._records.append(correction_in(record, self._name, log.warning))
                    self._latest, self.end = in_force(self._records), fetch.end
                    self._ids = {each.id for each in self._latest}
                    self._undone = {each.undoes for each in self._records if each}

    async def wait_for_more(self, seconds: float) -> None:
        """Until `follow` has read another record, or the time has passed."""
        end, deadline = self.end, time.monotonic() + seconds
        while self.end == end and time.monotonic() < deadline:
            await asyncio.sleep(0.2)

    async def catch_up(self) -> None:
        """Wait until `follow` has read all that the topic holds now."""
        offsets, *_ = await self._context.admin.offset_ranges(self._context.topics[self._name])
        while self.end < offsets.stop:
            await asyncio.sleep(0.02)

    async def expire(self) -> None:
        """End the corrections whose time has run out."""
        if expiries(self._latest):
            await self.catch_up()  # An earlier leader may have ended them.
            await self._context.producer.send(
                self._name, 0, [*map(msgspec.json.encode, expiries(self._latest))]
            )
            await self._context.producer.flush()
