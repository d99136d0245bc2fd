"""A worker's lanes: it restores them, scores their fetches, sends the results, commits and saves.

A committed offset says that the broker has every result before it. Where a lane resumes is another matter,
which its checkpoint decides. Between the two it scores again and sends nothing.
"""

import asyncio
import functools
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from aiokafka import TopicPartition

from tailsift.bus.checkpoints import Table
from tailsift.bus.context import Context
from tailsift.bus.driver import Offsets
from tailsift.bus.fetches import Fetch, Part, note_losses
from tailsift.bus.lanes import Lane
from tailsift.bus.restoring import Bearings, Held, orient, restore
from tailsift.engine import saving
from tailsift.errors import TailsiftError
from tailsift.service import log, metrics

_BLOCK_BYTES = 1 << 19  # of the merged topic at once; they unpack to several times that
_SNAPSHOT_BYTES = 16 << 20  # with more than this copied, a lane waits for the copies to be written


class Scorer:
    def __init__(self, context: Context, commit: Callable[[Offsets], Awaitable[bool]]) -> None:
        self._context, self._commit = context, commit
        self._held: dict[int, Held] = {}  # they outlast a rebalance, in case they stay
        self._running: dict[int, Held] = {}
        self._lock, self._saving = asyncio.Lock(), asyncio.Lock()
        self._assignment: set[int] | None = None  # a new object for each rebalance
        self._stopped = False
        self.leads = False  # this worker does the jobs that only one may do
        self.merged_to: dict[int, int] = {}  # the merger's offsets
        self.on_scored: Callable[..., None] = lambda requests, outcome, rejects: None

    @property
    def busy(self) -> bool:
        return self._lock.locked()

    @property
    def is_ready(self) -> bool:
        return self._assignment == self._running.keys()

    @property
    def lanes(self) -> list[Lane]:
        return [held.lane for held in self._running.values()]

    def lane(self, number: int) -> Lane | None:
        held = self._running.get(number)
        return held.lane if held else None

    def assign(self, table: Table, partitions: set[int]) -> None:
        if self._stopped:
            return
        self._context.checkpoints.table = table
        self._assignment, self.leads, self._running = set(partitions), 0 in partitions, {}
        for number in self._held.keys() - partitions:
            del self._held[number]
        metrics.forget_lanes()
        log.info("assigned partitions %s", sorted(partitions))

    async def suspend(self) -> None:
        """Whoever gets a lane next will then repeat nothing."""
        async with self._lock:
            self._assignment, running, self._running = None, self._running, {}
        await self._commit_offsets(self._offsets([held.lane for held in running.values()]))

    def wanted(self) -> Offsets:
        places = {lane.number: lane.place for lane in self.lanes}
        return {TopicPartition(topic, number): offset for number, (topic, offset) in places.items()}

    def note_poll(self, lags: Offsets, is_heard: bool) -> None:
        for place, lag in lags.items():
            metrics.LAG.labels("score", place.partition).set(lag)
        if is_heard:
            self._context.health.beat("consumer")

    async def read(self, fetch: Fetch) -> None:
        is_merged = fetch.topic == self._context.settings.kafka.merged
        for part in fetch.parts(most_bytes=_BLOCK_BYTES) if is_merged else fetch.parts():
            async with self.exclusively():
                held = self._running.get(fetch.partition)
                for piece in held.lane.pieces(fetch.topic, part) if held else [part]:
                    # A fetch from before a rebalance does not follow on. The consumer asks for one that does.
                    held = self._running.get(fetch.partition)
                    if held is None or held.lane.place != (fetch.topic, piece.start):
                        return
                    await self._score(held, fetch.topic, piece)
            self._context.health.beat("consumer")  # in a backlog, polls may be minutes apart
            if part.stamps:
                is_last = fetch.is_last and part.end == fetch.end
                metrics.note_delay("score", fetch.partition, None if is_last else part.stamps[-1])
        note_losses(fetch)

    async def adopt(self) -> None:
        """Start the assigned lanes that are not running."""
        context, assignment = self._context, self._assignment
        if assignment == set():
            context.health.beat("consumer")  # a spare worker has nothing to poll
        if not assignment or self.is_ready:
            return
        bearings = await Bearings.take(context)
        # Those that are still in memory go first.
        for number in sorted(assignment - self._running.keys(), key=lambda each: each not in self._held):
            if self._assignment is not assignment:
                return
            try:
                await self._start(number, bearings, assignment)
            except TailsiftError:
                # Its next owner may have deleted the checkpoint that was being read.
                if self._assignment is assignment:
                    raise
            context.health.beat("consumer")

    async def commit(self) -> None:
        async with self._lock:
            offsets = self._offsets(self.lanes)
        await self._commit_offsets(offsets)
        for held in self._running.values():
            metrics.note_state(held.lane.number, held.age, held.lane.engine)

    async def save_due(self) -> None:
        for held in list(self._running.values()):
            if held.is_due and held.lane.number in self._running:
                await self._save(held)

    async def stop(self) -> None:
        """Save every lane, so that its next owner has nothing to score again."""
        self._stopped, running = True, self._running
        await self.suspend()
        async with self._saving:
            pass  # one may be on its way
        for held in running.values():
            if held.unsaved_since is not None:
                await self._save(held)

    @asynccontextmanager
    async def exclusively(self) -> AsyncIterator[None]:
        """While the block runs, no lane is part of the way through a fetch."""
        async with self._lock:
            try:
                yield
            except BaseException:
                # One may be left so now. It must not be saved, committed or used again.
                self._stopped, self._assignment, self._running, self._held = True, None, {}, {}
                raise

    async def _start(self, number: int, bearings: Bearings, assignment: set[int]) -> None:
        context, saved = self._context, self._context.checkpoints.progress(number)
        if number in self._held and self._held[number].lane.position.progress < saved:
            del self._held[number]  # another worker has had it in between
        held = self._held.get(number) or await restore(context, number)
        if self._assignment is not assignment:
            return
        self._held[number] = held
        # Without a first checkpoint, a crash would leave the next owner to guess where the state began.
        if orient(context, held.lane, bearings) and not await self._save(held):
            self._held.pop(number, None)
        elif self._assignment is assignment:
            self._running[number] = held
            log.info("partition %d: starting at offset %d of %s", number, *reversed(held.lane.place))

    async def _score(self, held: Held, topic: str, part: Part) -> None:
        context, lane = self._context, held.lane
        outcome, rejects, size, requests = await context.compute(functools.partial(lane.score, part))
        held.unsaved_since, held.unsaved_bytes = (
            held.unsaved_since or time.monotonic(),
            held.unsaved_bytes + size,
        )
        if part.start < lane.answered[topic]:
            return
        # The last record of a rule or an incident is the one that counts. A worker that wakes from a pause
        # must not follow its successor's with older ones.
        if outcome and (outcome.rules or outcome.incidents) and not await self._owns(lane):
            return
        self.on_scored(requests, outcome, rejects)
        if outcome:
            await context.results.send(lane.number, outcome)
            metrics.count_outcome(outcome, size)
        await context.results.send_rejects(lane.number, rejects)
        metrics.count_rejects(rejects, context.settings.kafka.rejects_topic)

    async def _save(self, held: Held) -> bool:
        """Scoring waits only while shards are being copied. False if the lane is no longer this worker's."""
        context, lane, store = self._context, held.lane, self._context.checkpoints
        async with self._saving:
            async with self.exclusively():
                if self._held.get(lane.number) is not held or not await self._owns(lane):
                    return False
                manifest, copies = store.begin(lane.number, lane.position), list[saving.Snapshot]()
                unsaved_since, held.unsaved_since, held.unsaved_bytes = held.unsaved_since, None, 0
                for number, shard in sorted(lane.engine.shards.items()):
                    while sum(copy.size for copy in copies) > _SNAPSHOT_BYTES:
                        await store.add(lane.number, manifest, copies.pop(0))
                    copying = functools.partial(saving.snapshot, number, shard, context.settings)
                    copies.append(await context.compute(copying))
            while copies:
                await store.add(lane.number, manifest, copies.pop(0))
            await store.finish(lane.number, manifest, held.saved)
            held.saved = manifest
        metrics.CHECKPOINT_BYTES.inc(manifest.size)
        if unsaved_since is not None:
            log.info("partition %d: saved %d bytes", lane.number, manifest.size)
        return True

    async def _owns(self, lane: Lane) -> bool:
        """Ask the group, by committing the same offset again. A lane that it does not confirm is dropped."""
        topic = lane.place[0]
        if await self._commit({TopicPartition(topic, lane.number): lane.answered[topic]}):
            return True
        self._held.pop(lane.number, None)
        self._running.pop(lane.number, None)
        return False

    def _offsets(self, lanes: list[Lane]) -> dict[tuple[Lane, str], int]:
        kafka, offsets = self._context.settings.kafka, {}
        for lane in lanes:
            topic, offset = lane.place
            offsets[lane, topic] = offset
            if topic == kafka.merged:  # so that tools which show the group's lag stay right
                cut = lane.position.cut or 0
                offsets[lane, kafka.requests_topic] = max(cut, self.merged_to.get(lane.number, 0))
        return {(lane, topic): at for (lane, topic), at in offsets.items() if at > lane.answered[topic]}

    async def _commit_offsets(self, offsets: dict[tuple[Lane, str], int]) -> None:
        await self._context.publisher.flush()
        for (lane, topic), offset in offsets.items():
            lane.answered[topic] = max(lane.answered[topic], offset)
        if offsets:
            await self._commit(
                {TopicPartition(topic, lane.number): lane.answered[topic] for lane, topic in offsets}
            )
