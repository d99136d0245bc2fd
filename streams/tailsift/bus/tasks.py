"""A stream task, as in Kafka Streams: one partition number, its engine, and how far it has read. No I/O.

A task reads its partition of the requests topic for as long as the records there belong to it. From its
*switch offset* on, it reads its partition of the merged topic instead. Either way its input is one log, so
the same state and position always give the same output.
"""

import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from tailsift.bus.admin import Commit
from tailsift.bus.checkpoints import Manifest, Position
from tailsift.bus.fetches import Records
from tailsift.bus.marks import MARKS_TO_SAVE, MOST_MARKS, Mark, Point, marks_in, to_metadata
from tailsift.bus.merge.blocks import SIZE, Block, blocks_in
from tailsift.bus.merge.sort_buffer import SortBuffer
from tailsift.bus.owners import Owner
from tailsift.bus.partitioning import first_misplaced
from tailsift.engine import Engine, Outcome
from tailsift.engine.engine import Prepared
from tailsift.formats import Reject
from tailsift.records import Correction, Incident, Rule
from tailsift.service.log_clocks import LogClocks
from tailsift.service.silences import Silences
from tailsift.settings import Settings

_INPUT_PER_BYTE_SAVED = 15  # Checkpoints then add less than a tenth to the broker's traffic.
_LONGEST_WAIT = 30  # times kafka.checkpoint_seconds
_HOLD_SECONDS = 2  # An owner commits every second, so it scored less than this beyond its last commit.
_REREAD = re.compile(r"from=(\d+)")


def switch_offset_in(merger: Commit) -> int:
    """An operator who resets the merger's offsets with Kafka's tools erases their metadata."""
    return int(merger.metadata or 0)


class SourceTopic(NamedTuple):
    """What the broker says of a topic that tasks read."""

    name: str
    id: str
    commits: Mapping[int, Commit]
    ranges: list[range]

    def after(self, last_id: str) -> "SourceTopic":
        """A task saves a new topic's id before it reads any of it. Until then, no commit can be its own."""
        return self if last_id in ("", self.id) else SourceTopic(self.name, self.id, {}, self.ranges)

    def committed(self, partition: int) -> int:
        return self.commits.get(partition, Commit(0)).offset

    def start(self, partition: int) -> int:
        """For a task with no state. Blocks before its commit may hold requests that were not yet due."""
        commit = self.commits.get(partition, Commit(0))
        starts = [commit.offset, *map(int, _REREAD.findall(commit.metadata))]
        return max(min(starts), self.ranges[partition].start)


class Events(NamedTuple):
    """Parsed records of the requests topic."""

    batch: Prepared
    rejects: list[Reject]
    misplaced: tuple[int, int] | None  # the index and the offset of the first that belongs elsewhere


Content = Events | list[Block]


@dataclass(eq=False)
class StreamTask:
    partition: int
    partitions: int
    settings: Settings
    engine: Engine
    position: Position
    checkpoint: Manifest | None
    buffer: SortBuffer
    owner: Owner
    # By topic, the offset below which the broker has all results. They are not sent again after a restart.
    delivered: dict[str, int] = field(default_factory=dict)
    # Once another task has switched to the merged topic, the offset at which this one must follow.
    switch_by: int | None = None
    unsaved_since: float | None = None
    unsaved_bytes: int = 0
    marks: list[Mark] = field(default_factory=list)  # all that a checkpoint which is kept may need
    # By topic, the offset up to which an earlier owner may have sent results without committing them.
    doubtful: dict[str, int] = field(default_factory=dict)
    replayed_at: float | None = None
    has_announced: bool = False  # It has sent the rules as its settings and its corrections leave them.
    sent_blocks: dict[str, Rule] = field(default_factory=dict)
    has_replayed: bool = False
    reread_from: int | None = None  # the position's `waiting_from`, as of the commit

    def __post_init__(self) -> None:
        self.saved_settings = self.settings
        self.clocks = LogClocks(self.engine, self.position.clock_offsets)
        self.silences = Silences(self.engine, self.position.silenced)

    @property
    def offset(self) -> int:
        return self.position.offsets[self.partition]

    @property
    def next_read(self) -> tuple[str, int]:
        """The topic and offset to read next."""
        if self.position.switch_offset is None or self.offset < self.position.switch_offset:
            return self.settings.kafka.requests_topic, self.offset
        return self.settings.kafka.merged, self.position.merged_offset

    @property
    def point(self) -> Point:
        topic, offset = self.next_read
        return int(topic == self.settings.kafka.merged), offset

    @property
    def is_replaying(self) -> bool:
        topic, offset = self.next_read
        return offset < self.delivered[topic]

    def commit_in(self, topic: str) -> Commit:
        is_rereading = topic == self.settings.kafka.merged and self.reread_from is not None
        return Commit(
            self.delivered[topic], to_metadata(self.marks) + f" from={self.reread_from}" * is_rereading
        )

    @property
    def pending_marks(self) -> list[Mark]:
        return [mark for mark in self.marks if mark.serial > self.position.last_mark]

    @property
    def due_marks(self) -> list[Mark]:
        return [mark for mark in self.pending_marks if mark.point <= self.point or not self.is_replaying]

    def needs_mark(self, end: int) -> bool:
        """Whether the corrections before `end` are to be applied here."""
        latest = self.pending_marks[-1].end if self.pending_marks else self.position.corrections_end
        return not self._may_repeat() and latest != end and len(self.marks) < MOST_MARKS

    def needs_settings(self, settings: Settings) -> bool:
        """After a clean stop nothing is scored again, so the settings of a restart hold at once."""
        must_wait = self._may_repeat() if self.has_replayed else self.is_replaying
        return settings is not self.settings and not must_wait

    @property
    def has_new_settings(self) -> bool:
        """Until they are saved, nothing may be scored. A next owner could not tell where they began."""
        return self.settings is not self.saved_settings

    def _may_repeat(self) -> bool:
        """A change waits a little for the requests that the last owner may have scored, to repeat them."""
        if self.is_replaying:
            return True
        self.replayed_at = self.replayed_at or time.monotonic()
        topic, offset = self.next_read
        return offset < self.doubtful.get(topic, 0) and time.monotonic() < self.replayed_at + _HOLD_SECONDS

    def add_mark(self, end: int) -> None:
        serial = max([self.position.last_mark, *(mark.serial for mark in self.marks)]) + 1
        self.marks.append(Mark(serial, self.point, end))

    def catch_up(self, settings: Settings, in_force_at: Callable[[int], list[Correction]]) -> Outcome:
        """Take new settings, and apply the marks that are due. Returns the last record of each change."""
        outcomes, position = [], self.position
        if self.needs_settings(settings):
            outcomes.append(self.engine.reconfigure(settings))
            self.settings = settings
            position.progress += 1
        for mark in self.due_marks:
            outcomes.append(self.engine.correct(in_force_at(mark.end)))
            position.last_mark, position.corrections_end = mark.serial, mark.end
            position.progress += 1
        if outcomes:
            self.unsaved_since = self.unsaved_since or time.monotonic()
        rules = [rule for outcome in outcomes for rule in outcome.rules]
        if not (self.has_announced or self.is_replaying):
            rules, self.has_announced = rules + self.engine.present_rules(only_amended=True), True
        incidents: dict[str, Incident] = {each.id: each for outcome in outcomes for each in outcome.incidents}
        latest = self.clocks.dated({rule.id: rule for rule in rules}.values())
        return Outcome.without_requests(list(incidents.values()), latest)

    @property
    def unsaved_seconds(self) -> float:
        return 0 if self.unsaved_since is None else time.monotonic() - self.unsaved_since

    @property
    def is_checkpoint_due(self) -> bool:
        """A large state waits for more input, but not for so much that a restart is slow to catch up."""
        if self.has_new_settings or (len(self.marks) > MARKS_TO_SAVE and not self.pending_marks):
            return True
        size = self.checkpoint.size if self.checkpoint else 0
        wait = 1 if self.unsaved_bytes >= _INPUT_PER_BYTE_SAVED * size else _LONGEST_WAIT
        return self.unsaved_seconds >= wait * self.settings.kafka.checkpoint_seconds

    def resume(self, requests: SourceTopic, merged: SourceTopic, merger: Commit | None) -> bool:
        """Catch up with what the group and the merger have committed. Returns True if a topic is new."""
        position, partition = self.position, self.partition
        is_new = position.requests_topic_id != requests.id or position.merged_topic_id != merged.id
        switch = None if merger is None else switch_offset_in(merger)
        # Offsets in a topic that has since been deleted say nothing about the new one.
        requests, merged = requests.after(position.requests_topic_id), merged.after(position.merged_topic_id)
        if position.requests_topic_id != requests.id:
            position.requests_topic_id, position.switch_offset = requests.id, None
            self.buffer, position.waiting_from = SortBuffer(), None
            position.offsets, start = [0] * self.partitions, requests.start(partition)
            position.offsets[partition] = start if switch is None else min(start, switch)
        if position.merged_topic_id != merged.id:
            position.merged_topic_id, position.merged_offset = merged.id, merged.start(partition)
        if switch is not None:
            position.switch_offset = switch
        position.progress += is_new
        self.delivered = {source.name: source.committed(partition) for source in (requests, merged)}
        start = merged.start(partition)
        self.reread_from = start if start < merged.committed(partition) else None
        self.marks = marks_in(each.commits.get(partition, Commit(0)).metadata for each in (requests, merged))
        self.doubtful = (
            {} if is_new else {each.name: each.ranges[partition].stop for each in (requests, merged)}
        )
        self.switch_by, self.replayed_at, self.sent_blocks, self.has_announced = None, None, {}, False
        self.has_replayed = self.is_replaying
        return is_new

    def split(self, topic: str, records: Records) -> list[Records]:
        """Divide the records where sending results starts again, at the switch offset, and at marks."""
        is_merged, pieces = topic == self.settings.kafka.merged, [records]
        marked = [mark.point[1] for mark in self.pending_marks if mark.point[0] == is_merged]
        for offset in (self.delivered[topic], None if is_merged else self.position.switch_offset, *marked):
            pieces = [half for piece in pieces for half in piece.split(offset)]
        return pieces

    def parse(self, topic: str, records: Records) -> Content:
        """It changes nothing, so it may run while earlier records are scored."""
        if topic == self.settings.kafka.merged:
            return list(blocks_in(records, self.position.requests_topic_id))
        requests, rejects, rows = records.parse(self.settings)
        row = (
            first_misplaced(records, requests, rows, self.settings, self.partitions)
            if self.partitions > 1
            else None
        )
        return Events(
            self.engine.prepare(requests),
            rejects,
            None if row is None else (row, int(records.offsets[rows[row]])),
        )

    def score(
        self, records: Records, content: Content | None
    ) -> tuple[pl.DataFrame, Outcome | None, list[Reject], int]:
        """Score records that start at `next_read`, up to the switch offset. Also returns the input's size."""
        position, end, rejects = self.position, records.end, list[Reject]()
        content = self.parse(self.next_read[0], records) if content is None else content
        if isinstance(content, Events):
            (batch, rejects, misplaced), size = content, records.value_bytes
            if misplaced and position.switch_offset is None:
                position.switch_offset = end = misplaced[1]
                batch = self.engine.prepare(batch.requests[: misplaced[0]])
                rejects = [reject for reject in rejects if (reject.offset or 0) < end]
            position.offsets[self.partition] = end
            self.switch_if_due()
            requests = batch.requests
            outcome = self.engine.score(batch).written() if len(requests) else None
        else:
            requests = self.buffer.take(content, position.offsets)
            size = int(requests[SIZE].to_numpy().sum()) if len(requests) else 0
            outcome = self.engine.process(requests) if len(requests) else None
            position.merged_offset, position.waiting_from = end, self.buffer.first_offset
        position.progress += end - records.start
        return requests, outcome, rejects, size

    def end_silent_incidents(self, now: float) -> Outcome:
        if incidents := self.silences.read(now):
            self.position.progress += 1
            self.unsaved_since = self.unsaved_since or time.monotonic()
        return Outcome.without_requests(incidents, [])

    def rules_to_send(self, outcome: Outcome, now: float | None) -> list[Rule]:
        """The rules, on this machine's clock. `now` is None in a backlog, which shows nothing of clocks."""
        dated_again = [] if now is None else self.clocks.read(now)
        self.position.clock_offsets = self.clocks.offsets
        return self.clocks.dated(outcome.rules) + dated_again

    def switch_if_due(self) -> None:
        is_due = self.switch_by is not None and self.offset >= self.switch_by
        if is_due and self.position.switch_offset is None:
            self.position.switch_offset = self.offset
