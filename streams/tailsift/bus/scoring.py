"""Runs a worker's tasks: restores them, scores their fetches, sends the results, commits and checkpoints.

A committed offset means that the broker has every result before it. A task resumes from its checkpoint,
which may be earlier. Between the two offsets it scores again and sends nothing.

Three batches are under way at once: one is fetched and parsed, one is scored, and one's verdicts go out.
"""

import asyncio
import functools
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager
from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

import msgspec
from aiokafka import TopicPartition

from tailsift.bus.admin import Commit, GroupOffsets
from tailsift.bus.checkpoints import CheckpointStore, Position, Table
from tailsift.bus.context import Context
from tailsift.bus.corrections import CorrectionLog
from tailsift.bus.fetches import Fetch, Records
from tailsift.bus.layouts import LayoutGate
from tailsift.bus.merge.sort_buffer import SortBuffer
from tailsift.bus.open_incidents import open_incidents
from tailsift.bus.owners import Owner
from tailsift.bus.private_apis import Offsets
from tailsift.bus.tasks import Content, SourceTopic, StreamTask
from tailsift.bus.topics import TopicReplacedError
from tailsift.engine import Engine, Outcome, saving
from tailsift.errors import TailsiftError
from tailsift.formats.files.merging import NO_REQUESTS
from tailsift.records import Incident
from tailsift.service import log, metrics
from tailsift.service.operating.controls import log_corrections
from tailsift.settings import Settings
from tailsift.web.live_console import Console

Commits = Mapping[TopicPartition, Commit]
SAVE_SECONDS = 24  # the wait for the last checkpoints
_MERGED_SLICE_BYTES = 1 << 19  # The merged topic's blocks unpack to several times their size.
_SNAPSHOT_BYTES = 16 << 20  # With more than this copied, scoring waits for the copies to be written.


class _Slice(NamedTuple):
    task: StreamTask
    fetch: Fetch
    records: Records
    content: Content
    is_cut_short: bool  # The rest of the fetch must wait.


class Scorer:
    def __init__(self, context: Context, commit: Callable[[Commits], Awaitable[bool]]) -> None:
        self._context, self._send_commits = context, commit
        self._store = CheckpointStore(context.settings, context.producer, context.admin)
        self._loaded: dict[int, StreamTask] = {}  # These are kept through a rebalance, in case they stay.
        self.running: dict[int, StreamTask] = {}
        self._lock, self._saving, self._committing = asyncio.Lock(), asyncio.Lock(), asyncio.Lock()
        self.corrections, self.lags = CorrectionLog(context), dict[int, int]()
        self._assignment: set[int] | None = None  # Each rebalance makes a new object.
        self._stopped = False
        self._salvaging: asyncio.Task[None] | None = None
        self._parsed = asyncio.Queue[_Slice]()
        self._in_hand: _Slice | None = None  # It has been parsed, and is being scored.
        self._is_parsing, self.layouts = False, LayoutGate(context)
        self.partitions: set[int] = set()  # of the last assignment, even during a rebalance
        self._generation = 0, 0  # the group's, and when it began
        self.merger_commits: dict[int, Commit] = {}
        self.console: Console | None = None

    @property
    def is_busy(self) -> bool:
        return self._is_parsing

    @property
    def is_leader(self) -> bool:
        """The owner of partition 0 sends the alerts."""
        return 0 in self.partitions

    @property
    def is_ready(self) -> bool:
        return self._assignment == self.running.keys()

    @property
    def tasks(self) -> list[StreamTask]:
        return list(self.running.values())

    def assign(self, table: Table, partitions: set[int], generation: int) -> None:
        if self._stopped:
            return
        self._store.table = table
        self._assignment, self.partitions, self.running = set(partitions), partitions, {}
        self._generation = generation, int(1000 * time.time())
        self._loaded = {number: task for number, task in self._loaded.items() if number in partitions}
        metrics.forget_partitions()
        log.info("assigned partitions %s", sorted(partitions))

    async def suspend(self) -> None:
        """Stop the tasks and commit, so that their next owners repeat no output."""
        async with self._lock:
            self._assignment, tasks, self.running = None, self.tasks, {}
        await self._commit_offsets(self._uncommitted(tasks))

    def next_offsets(self) -> Offsets:
        reads = {task.partition: self._next_read(task) for task in self.tasks}
        return {
            TopicPartition(topic, number): offset
            for number, (topic, offset) in reads.items()
            if topic == self._context.kafka.merged or not self.layouts.holds(number, offset)
        }

    def on_poll(self, lags: Offsets, is_connected: bool) -> None:
        for tp, lag in lags.items():
            metrics.LAG.labels("score", tp.partition).set(lag)
            self.lags[tp.partition] = lag
        if (is_connected or self.layouts.is_connected) and not self._in_hand:
            self._context.health.beat("consumer")

    async def handle(self, fetch: Fetch) -> None:
        """It returns, so that the next is fetched, while the last slice is still being scored."""
        context, self._is_parsing = self._context, True
        try:
            await context.check_source(fetch.topic)
            is_merged = fetch.topic == context.kafka.merged
            slices = fetch.slices(max_bytes=_MERGED_SLICE_BYTES) if is_merged else fetch.slices()
            start, task = fetch.start, self.running.get(fetch.partition)
            # A fetch from before a rebalance is dropped, and the consumer then fetches the right one.
            while task and start < fetch.end and self._next_read(task) == (fetch.topic, start):
                parsed = await context.read(functools.partial(self._parse, task, fetch, slices))
                if parsed.records.end == start:
                    break
                await self._parsed.join()
                self._parsed.put_nowait(parsed)
                self._in_hand, start = parsed, parsed.records.end
                if parsed.is_cut_short:
                    break
        except TopicReplacedError:
            await self.salvage()
            raise
        finally:
            self._is_parsing = False

    async def score_parsed(self) -> None:
        """Runs until it is cancelled."""
        while True:
            try:
                await self._score_slice(await self._parsed.get())
            finally:
                if self._in_hand:
                    self._in_hand = None
                    self._parsed.task_done()

    async def start_assigned(self) -> None:
        """Start a task for each assigned partition that has none running."""
        context, assignment = self._context, self._assignment
        if assignment == set():
            context.health.beat("consumer")  # A spare worker has nothing to poll.
        if not assignment or self.is_ready:
            return
        requests = await self._describe(context.kafka.requests_topic)
        merged, merger = await self._describe(context.kafka.merged), await context.merger_group.read()
        await self.corrections.catch_up()  # After the commits were read, so that it covers their marks.
        left_open: dict[int, list[Incident]] | None = None
        # Tasks that are still in memory go first.
        for number in sorted(assignment - self.running.keys(), key=lambda each: each not in self._loaded):
            if self._assignment is not assignment:
                return
            try:
                in_memory, task = self._loaded.get(number), await self._load(number)
                if self._assignment is not assignment:
                    return
                self._loaded[number] = task
                if task.position.requests_topic_id not in ("", requests.id):
                    log.warning(
                        "partition %d: %s is a new topic, and is read from its start", number, requests.name
                    )
                has_lost_state = not task.position.requests_topic_id and any(
                    number in each.commits for each in (requests, merged)
                )
                is_new = task.resume(requests, merged, merger.get(number))
                if has_lost_state:
                    left_open = await open_incidents(context) if left_open is None else left_open
                    closes = [msgspec.structs.replace(each, state="close") for each in left_open[number]]
                    await self._announce(task, Outcome.without_requests(closes, []))
                # Without a first checkpoint, the next owner could not tell at which offset the state began.
                if is_new and not await self._save(task):
                    self._loaded.pop(number, None)
                elif task is in_memory and any(mark.point < task.point for mark in task.pending_marks):
                    self._loaded.pop(number, None)  # Another owner has corrected what this one had scored.
                elif self._assignment is assignment:
                    self.running[number], task.owner = task, self._owner_of(number)
                    if self.console:
                        self.console.add(
                            NO_REQUESTS, Outcome.without_requests(task.silences.closed(), []), []
                        )
                    log.info("partition %d: starting at offset %d of %s", number, *reversed(task.next_read))
            except TailsiftError:
                # After a rebalance, the next owner may have deleted the checkpoint that was being read.
                if self._assignment is assignment:
                    raise
            context.health.beat("consumer")

    async def correct(self) -> None:
        """Bring the tasks up to date with the corrections and the settings, even if no request is coming."""
        if any(self._needs_correcting(task, self._context.settings) for task in self.tasks):
            async with self.exclusively():
                await self._correct(self.tasks, self._context.settings)

    async def end_silent_incidents(self) -> None:
        for task in self.tasks:
            if self.lags.get(task.partition) != 0:
                continue
            async with self.exclusively():
                if self.running.get(task.partition) is task and not task.is_replaying:
                    ending = functools.partial(task.end_silent_incidents, time.monotonic())
                    await self._announce(task, await self._context.compute(ending))

    async def commit(self) -> None:
        async with self._lock:
            offsets = self._uncommitted(self.tasks)
        await self._commit_offsets(offsets)
        for task in self.tasks:
            metrics.note_state(task.partition, task.unsaved_seconds, task.engine)

    async def save_due(self) -> None:
        for task in self.tasks:
            if task.is_checkpoint_due and task.partition in self.running:
                await self._save(task)

    async def stop(self) -> None:
        """Save every task, so that its next owner has nothing to score again."""
        self._stopped, running = True, self.running
        await self.suspend()
        async with self._saving:
            pass  # Wait for any checkpoint that is being written.
        for task in running.values():
            if task.unsaved_since is not None:
                await self._save(task)
        if self.console:
            await asyncio.to_thread(self.console.save)

    async def salvage(self) -> None:
        """Try to save what was learnt since the last checkpoint, from records that cannot be read again."""
        self._salvaging = self._salvaging or asyncio.create_task(self._finish_and_stop())
        await asyncio.wait([self._salvaging], timeout=SAVE_SECONDS)

    @asynccontextmanager
    async def exclusively(self) -> AsyncIterator[None]:
        """While the block runs, nothing else changes or copies a task."""
        async with self._lock:
            try:
                yield
            except BaseException:
                # A task may now be half updated, so none may be saved, committed or used again.
                self._stopped, self._assignment, self.running, self._loaded = True, None, {}, {}
                raise

    @asynccontextmanager
    async def _with_settings_saved(self, task: StreamTask) -> AsyncIterator[None]:
        """As `exclusively`, once the task has taken any new settings and a checkpoint has them."""
        while True:
            async with self.exclusively():
                await self._correct([task], self._context.settings)
                if not task.has_new_settings or self.running.get(task.partition) is not task:
                    yield
                    return
            await self._save(task)

    async def _finish_and_stop(self) -> None:
        await self._parsed.join()
        await self.stop()

    def _owner_of(self, partition: int) -> Owner:
        return Owner(f"{self._context.kafka.group}/{partition}", *self._generation)

    def _next_read(self, task: StreamTask) -> tuple[str, int]:
        ahead = self._in_hand
        return (ahead.fetch.topic, ahead.records.end) if ahead and ahead.task is task else task.next_read

    def _parse(self, task: StreamTask, fetch: Fetch, slices: Iterator[Records]) -> _Slice:
        records = next(slices)
        admitted = records if fetch.topic == self._context.kafka.merged else self.layouts.admit(records)
        return _Slice(task, fetch, admitted, task.parse(fetch.topic, admitted), admitted is not records)

    async def _score_slice(self, parsed: _Slice) -> None:
        task, fetch, records, content, _ = parsed
        is_last = fetch.is_last and records.end == fetch.end
        async with self._with_settings_saved(task):
            for piece in task.split(fetch.topic, records):
                await self._correct([task], task.settings)
                if self.running.get(task.partition) is not task or task.next_read != (
                    fetch.topic,
                    piece.start,
                ):
                    return
                is_caught_up = is_last and piece.end == records.end
                await self._score(
                    task, fetch.topic, piece, content if piece is records else None, is_caught_up
                )
        self._context.health.beat("consumer")  # In a backlog, polls may be minutes apart.
        if len(records.offsets):
            metrics.note_delay("score", task.partition, None if is_last else int(records.timestamps[-1]))
        if records.start == fetch.start:
            fetch.report_lost()

    async def _describe(self, name: str) -> SourceTopic:
        admin, topic = self._context.admin, self._context.topics[name]
        commits = await GroupOffsets(admin, self._context.kafka.group, topic).read()
        return SourceTopic(name, topic.id, commits, await admin.offset_ranges(topic))

    async def _load(self, partition: int) -> StreamTask:
        """Use the task in memory, unless another worker has taken the partition further in the meantime."""
        if partition in self._loaded:
            if self._loaded[partition].position.progress >= self._store.progress(partition):
                return self._loaded[partition]
            del self._loaded[partition]  # Its memory is needed for the checkpoint.
        settings = self._store.settings = self._context.settings
        started = time.monotonic()
        try:
            saved, engine, waiting = await self._store.load(partition) or (None, Engine(settings), b"")
        except TailsiftError as error:
            remedy = f"To start afresh, stop the workers and delete the topic {settings.kafka.changelog}"
            raise TailsiftError(f"cannot restore partition {partition}: {error}. {remedy}") from None
        if saved and saved.shards:
            metrics.RESTORE_SECONDS.observe(seconds := time.monotonic() - started)
            log.info("partition %d: restored %d bytes in %.1f s", partition, saved.size, seconds)
        position = deepcopy(saved.position) if saved else Position()
        if position.corrections_end:
            await self.corrections.catch_up()
            engine.correct(self.corrections.in_force_at(position.corrections_end))
        buffer, owner = SortBuffer(waiting), self._owner_of(partition)
        return StreamTask(
            partition, self._context.partitions, engine.settings, engine, position, saved, buffer, owner
        )

    def _needs_correcting(self, task: StreamTask, settings: Settings) -> bool:
        is_news = task.needs_settings(settings) or not (task.has_announced or task.is_replaying)
        return task.needs_mark(self.corrections.end) or is_news or bool(task.due_marks)

    async def _correct(self, tasks: list[StreamTask], settings: Settings) -> None:
        context, corrections = self._context, self.corrections
        tasks = [each for each in tasks if self.running.get(each.partition) is each]
        if not (tasks := [each for each in tasks if self._needs_correcting(each, settings)]):
            return
        if changing := [task for task in tasks if task.needs_settings(settings)]:
            await self._commit_offsets(self._uncommitted(changing))  # So a next owner knows to score again.
        if marked := [task for task in tasks if task.needs_mark(corrections.end)]:
            for task in marked:
                task.add_mark(corrections.end)
            if not await self._commit_offsets(
                [*self._uncommitted(marked), *((t, *t.next_read) for t in marked)]
            ):
                for task in marked:
                    self._drop(task)
        for task in (each for each in tasks if self._loaded.get(each.partition) is each):
            earlier = task.engine.corrections
            outcome = await context.compute(
                functools.partial(task.catch_up, settings, corrections.in_force_at)
            )
            if task.is_replaying:
                continue
            if task.partition == 0:  # A block is for all partitions, and one of them publishes its rule.
                log_corrections(earlier, task.engine.corrections)
                blocks = {rule.id: rule for rule in (*corrections.withdrawals(), *task.engine.block_rules())}
                outcome.rules.extend(
                    rule for key, rule in blocks.items() if task.sent_blocks.get(key) != rule
                )
                task.sent_blocks = blocks
            await self._announce(task, outcome)

    async def _announce(self, task: StreamTask, outcome: Outcome) -> None:
        if (outcome.rules or outcome.incidents) and await self.still_owns(task):
            if self.console:
                self.console.add(NO_REQUESTS, outcome, [])
            await self._context.producer.send_outcome(task.partition, outcome, task.owner)
            metrics.count_outcome(outcome, 0)

    async def _score(
        self, task: StreamTask, topic: str, records: Records, content: Content | None, is_caught_up: bool
    ) -> None:
        context = self._context
        requests, outcome, rejects, size = await context.compute(
            functools.partial(task.score, records, content)
        )
        task.unsaved_since = task.unsaved_since or time.monotonic()
        task.unsaved_bytes += size
        if records.start < task.delivered[topic]:
            if self.console and outcome:
                self.console.add_again(requests, outcome)
            return
        if outcome:
            outcome = replace(
                outcome, rules=task.rules_to_send(outcome, time.time() if is_caught_up else None)
            )
        # The last record of a rule or an incident is the one that counts, so a worker that wakes from a pause
        # must not send older ones after its successor's.
        if outcome and (outcome.rules or outcome.incidents) and not await self.still_owns(task):
            return
        if self.console:
            self.console.add(requests, outcome, rejects, records.start < task.doubtful.get(topic, 0))
        if outcome:
            await context.producer.send_outcome(task.partition, outcome, task.owner)
            metrics.count_outcome(outcome, size)
        await context.producer.send_rejects(task.partition, rejects)
        metrics.count_rejects(rejects, context.kafka.rejects_topic)

    async def _save(self, task: StreamTask) -> bool:
        """Scoring waits only while shards are copied. Returns False if this worker has lost the partition."""
        context, store = self._context, self._store
        async with self._saving:
            async with self.exclusively():
                if self._loaded.get(task.partition) is not task or not await self.still_owns(task):
                    return False
                manifest, copies = store.begin(task.partition, task.position), list[saving.Snapshot]()
                unsaved_since, task.unsaved_since, task.unsaved_bytes = task.unsaved_since, None, 0
                settings, waiting = task.settings, await context.compute(task.buffer.pack)
                await store.add_settings(task.partition, manifest, settings)
                for number, shard in sorted(task.engine.shards.items()):
                    while sum(copy.size for copy in copies) > _SNAPSHOT_BYTES:
                        await store.add(task.partition, manifest, copies.pop(0))
                    copying = functools.partial(saving.snapshot, number, shard, settings)
                    copies.append(await context.compute(copying))
            while copies:
                await store.add(task.partition, manifest, copies.pop(0))
            if waiting:
                await store.add_packed(task.partition, manifest, waiting)
            if self.console:
                await asyncio.to_thread(self.console.save, is_optional=True)
            await store.finish(task.partition, manifest, task.checkpoint)
            task.saved_settings = settings
            # The checkpoint before this one is kept too, in case this one is damaged.
            oldest = task.checkpoint.position.last_mark if task.checkpoint else 0
            task.marks, task.checkpoint = [mark for mark in task.marks if mark.serial > oldest], manifest
        metrics.CHECKPOINT_BYTES.inc(manifest.size)
        if unsaved_since is not None:
            log.info("partition %d: saved %d bytes", task.partition, manifest.size)
        return True

    async def still_owns(self, task: StreamTask) -> bool:
        """Ask the group by committing the same offset again, and drop the task if that fails."""
        topic = task.next_read[0]
        if await self._commit([(task, topic)]):
            return True
        self._drop(task)
        return False

    def _drop(self, task: StreamTask) -> None:
        self._loaded.pop(task.partition, None)
        self.running.pop(task.partition, None)

    async def _commit(self, sources: Iterable[tuple[StreamTask, str]]) -> bool:
        """One at a time, so that a commit that is retried cannot erase a later one's mark."""
        async with self._committing:
            commits = {}
            for task, topic in sources:
                commit = task.commit_in(topic).marked(self._context.topics[topic])
                commits[TopicPartition(topic, task.partition)] = commit
            return await self._send_commits(commits)

    def _uncommitted(self, tasks: Iterable[StreamTask]) -> list[tuple[StreamTask, str, int]]:
        kafka, offsets = self._context.kafka, []
        for task in tasks:
            offsets.append((task, *task.next_read))
            task.reread_from = task.reread_from if task.is_replaying else task.position.waiting_from
            # The merger's progress is committed too, so that tools which show the group's lag stay right.
            if task.next_read[0] == kafka.merged:
                merged_to = self.merger_commits.get(task.partition, Commit(0)).offset
                offsets.append((task, kafka.requests_topic, max(task.position.switch_offset or 0, merged_to)))
        return [(task, topic, offset) for task, topic, offset in offsets if offset > task.delivered[topic]]

    async def _commit_offsets(self, offsets: list[tuple[StreamTask, str, int]]) -> bool:
        await self._context.producer.flush()
        for task, topic, offset in offsets:
            task.delivered[topic] = max(task.delivered[topic], offset)
        return not offsets or await self._commit((task, topic) for task, topic, _ in offsets)
