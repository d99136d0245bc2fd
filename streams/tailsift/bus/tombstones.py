"""Deletes rules from the rules topic a day after they lapse, because compaction keeps every key for ever.

An id can come back at any time, so a tombstone must not overtake a renewal:

- Only the worker that runs a rule's task deletes it. It does so between batches, once it has read the topic
  to its end and the group has confirmed that the task is its own.
- Tombstones come from what the topic holds, not from a task's state, so a replay cannot repeat one.
- A worker could still pause after the confirmation. So our tombstones have a header, and our readers ignore
  those. If one follows a rule that has yet to lapse, the task's owner writes that rule again.

The owner also writes a rule again, or its withdrawal, if a paused worker's older version has followed it.
And it withdraws the blocks that no engine knows of: those whose corrections were deleted, and those of
another group that are undone in this one.
"""

import time
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import polars as pl
from aiokafka import TopicPartition

from tailsift.bus.consumers import open_poller
from tailsift.bus.context import Context
from tailsift.bus.owners import Owner
from tailsift.bus.partitioning import partitions_of
from tailsift.bus.scoring import Scorer
from tailsift.bus.topics import find_topic
from tailsift.corrections import BLOCK_PREFIX
from tailsift.edge.rulebook import decode_rule
from tailsift.engine.sparing import withdrawn
from tailsift.errors import TailsiftError
from tailsift.service import log

_KEPT_SECONDS = 86_400  # This is more than any reader's clock or any log's time zone can be out by.
_CHECK_SECONDS = 5
_DELETE_EVERY_SECONDS = 60  # Deleting holds up scoring for a moment.
_MAX_WRITES = 10_000


@dataclass(frozen=True, slots=True)
class _Latest:
    """What the topic holds under one key."""

    task: int
    partition: int
    until: float
    delete_at: float
    value: bytes | None  # It is kept only if the rule had yet to lapse.
    owner: Owner | None
    repair: bytes | None = None  # what to write, because a paused worker's record has followed this one


class RuleCleaner:
    def __init__(self, context: Context, scorer: Scorer) -> None:
        self._context, self._scorer = context, scorer
        self._topic = context.topics[context.kafka.rules_topic]
        self._positions: dict[int, int] = {}
        self._latest: dict[bytes, _Latest] = {}

    async def run(self) -> None:
        deleted_at = -float("inf")
        while True:
            await self._scorer.corrections.wait_for_more(_CHECK_SECONDS)
            may_delete = time.monotonic() - deleted_at > _DELETE_EVERY_SECONDS
            if await self.clean(may_delete):
                deleted_at = time.monotonic()

    async def clean(self, may_delete: bool = True) -> bool:
        """Returns True if it wrote anything."""
        scorer, producer = self._scorer, self._context.producer
        if not (scorer.running and await self._catch_up() and self._writes(may_delete)):
            return False
        async with scorer.exclusively():
            await producer.flush()
            is_current = await self._catch_up()
            await (
                scorer.corrections.catch_up()
            )  # It comes second, so that it has the correction of every block.
            writes = self._writes(may_delete) if is_current else {}
            for (task, partition), records in writes.items():
                if (running := scorer.running.get(task)) and await scorer.still_owns(running):
                    await producer.send_rules(running.owner, partition, list(records.values()), list(records))
        return bool(writes)

    def _writes(self, may_delete: bool) -> dict[tuple[int, int], dict[bytes, bytes | None]]:
        """Tombstones, and rules to write again, by task and partition."""
        now, writes, count = time.time(), dict[tuple[int, int], dict[bytes, bytes | None]](), 0
        for key, latest in self._latest.items():
            value = latest.repair or self._withdrawal(key, latest)
            is_due = value or (may_delete and latest.delete_at < now)
            if is_due and latest.task in self._scorer.running and (count := count + 1) <= _MAX_WRITES:
                writes.setdefault((latest.task, latest.partition), {})[key] = value
        return writes

    def _withdrawal(self, key: bytes, latest: _Latest) -> bytes | None:
        """Of a block's rule that has outlived its correction."""
        if not (latest.value and latest.owner and key.startswith(BLOCK_PREFIX.encode())):
            return None
        corrections, name = self._scorer.corrections, key.decode(errors="replace").removeprefix(BLOCK_PREFIX)
        is_ours = latest.owner.group == self._context.kafka.group
        has_ended = not corrections.is_in_force(name) if is_ours else corrections.is_undone(name)
        return msgspec.json.encode(withdrawn(decode_rule(latest.value))) if has_ended else None

    async def _catch_up(self) -> bool:
        """Read the topic to its end. Returns False if that cannot be done now."""
        context, name = self._context, self._topic.name
        try:
            if not (topic := await context.admin.call(lambda client: find_topic(client, name))):
                return False
            if topic.id != self._topic.id:
                self._topic, self._positions, self._latest = topic, {}, {}
            ranges = await context.admin.offset_ranges(topic)
            if not self._unread(ranges):
                return True
            async with open_poller(context.kafka, name, range(topic.partitions), wait_ms=0) as poller:
                # Nothing comes if the rest is in a transaction that is still open.
                while (starts := self._unread(ranges)) and (fetches := await poller.poll(starts, 1)):
                    for fetch in fetches:
                        for record in fetch.records():
                            self._note(fetch.partition, record)
                        self._positions[fetch.partition] = fetch.end
            return not starts
        except TailsiftError as error:
            log.warning("lapsed rules stay in %s for now, because %s", name, error)
            self._positions, self._latest = {}, {}
            return False

    def _unread(self, ranges: list[range]) -> dict[TopicPartition, int]:
        starts = {n: max(self._positions.get(n, 0), each.start) for n, each in enumerate(ranges)}
        return {TopicPartition(self._topic.name, n): at for n, at in starts.items() if at != ranges[n].stop}

    def _note(self, partition: int, record: Any) -> None:
        earlier, now = self._latest.pop(record.key, None), time.time()
        owner = Owner.of(record)
        if record.value is None:
            if owner and earlier and earlier.until > now:
                self._latest[record.key] = replace(earlier, repair=earlier.value)
            return
        try:
            rule = decode_rule(record.value)
        except (ValueError, RecursionError):
            return
        context, until = self._context, rule.until.timestamp()
        if owner and earlier and owner.came_before(earlier.owner):
            repair = earlier.value or msgspec.json.encode(withdrawn(rule))
            self._latest[record.key] = replace(earlier, repair=repair)
            return
        if owner and owner.group == context.kafka.group and owner.partition is not None:
            task, is_ours = owner.partition % context.partitions, True
        else:
            # Release 0.1.0 wrote no header. A rule from a person or from another group is theirs to delete.
            is_ours = not owner and bool(rule.incident) and rule.id.startswith(f"{rule.incident}-")
            if not (is_ours or until > now):
                return
            task = int(partitions_of(pl.Series([rule.site]), context.settings, context.partitions)[0])
        # The rules of old logs have lapsed on arrival, and readers get a day to see them too.
        delete_at = max(until, record.timestamp / 1000) + _KEPT_SECONDS if is_ours else float("inf")
        if record.key:
            self._latest[record.key] = _Latest(
                task, partition, until, delete_at, record.value if until > now else None, owner
            )
