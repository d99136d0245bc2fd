"""Makes a lane ready for the worker that has just been given it."""

import time
from dataclasses import dataclass
from typing import NamedTuple, Self

from tailsift.bus.checkpoints import Manifest
from tailsift.bus.context import Context
from tailsift.bus.lanes import Lane, Position
from tailsift.bus.merge.ledger import Entry
from tailsift.engine import Engine
from tailsift.errors import TailsiftError
from tailsift.service import log, metrics

_INPUT_PER_BYTE_SAVED = 15  # so that checkpoints add less than a tenth to the broker's traffic
_LONGEST_WAIT = 30  # times kafka.checkpoint_seconds


@dataclass(eq=False)
class Held:
    """A lane, and how much of it is not yet saved."""

    lane: Lane
    saved: Manifest | None
    unsaved_since: float | None = None
    unsaved_bytes: int = 0

    @property
    def age(self) -> float:
        return 0 if self.unsaved_since is None else time.monotonic() - self.unsaved_since

    @property
    def is_due(self) -> bool:
        """A large state waits for more input, but not for so much that a restart is slow to catch up."""
        seconds = self.lane.settings.kafka.checkpoint_seconds
        is_worth_it = self.unsaved_bytes >= _INPUT_PER_BYTE_SAVED * (self.saved.size if self.saved else 0)
        return self.age >= seconds * (1 if is_worth_it else _LONGEST_WAIT)


class Bearings(NamedTuple):
    """What the broker says of all lanes, by topic and partition."""

    committed: dict[str, dict[int, int]]
    earliest: dict[str, list[int]]
    entries: dict[int, Entry]

    @classmethod
    async def take(cls, context: Context) -> Self:
        kafka, admin, committed, earliest = context.settings.kafka, context.admin, {}, {}
        for topic in (kafka.requests_topic, kafka.merged):
            found = await admin.committed(kafka.group, topic)
            committed[topic] = {number: offset for number, (offset, _) in found.items()}
            earliest[topic] = [held.start for held in await admin.bounds(topic, context.lanes)]
        return cls(committed, earliest, await context.ledger.read())

    def start(self, topic: str, number: int) -> int:
        return max(self.committed[topic].get(number, 0), self.earliest[topic][number])


async def restore(context: Context, number: int) -> Held:
    settings, started = context.settings, time.monotonic()
    try:
        saved, engine = await context.checkpoints.load(number) or (None, Engine(settings))
    except TailsiftError as error:
        remedy = f"To start afresh, stop the workers and delete the topic {settings.kafka.changelog}"
        raise TailsiftError(f"cannot restore partition {number}: {error}. {remedy}") from None
    if saved and saved.shards:
        seconds = time.monotonic() - started
        metrics.RESTORE_SECONDS.observe(seconds)
        log.info("partition %d: restored %d bytes in %.1f s", number, saved.size, seconds)
    position = saved.position.copy() if saved else Position()
    return Held(Lane(number, context.lanes, settings, engine, position), saved)


def orient(context: Context, lane: Lane, bearings: Bearings) -> bool:
    """Tell a lane what has been done without it. True if it starts on a topic, which must then be saved."""
    kafka, position, number = context.settings.kafka, lane.position, lane.number
    requests, merged = context.topics[kafka.requests_topic], context.topics[kafka.merged]
    starts = (position.identity, position.merged_identity) != (requests.identity, merged.identity)
    # Offsets into a topic that has since been made again say nothing about the new one.
    if position.identity != requests.identity:
        position.identity, position.cut, position.offsets = requests.identity, None, [0] * context.lanes
        position.offsets[number] = bearings.start(requests.name, number)
        if entry := bearings.entries.get(number):
            position.offsets[number] = min(lane.offset, entry.cut)
    if position.merged_identity != merged.identity:
        position.merged_identity, position.merged = merged.identity, bearings.start(merged.name, number)
    position.progress += starts
    if entry := bearings.entries.get(number):
        position.cut = entry.cut
    lane.answered = {topic: offsets.get(number, 0) for topic, offsets in bearings.committed.items()}
    lane.cut_by = None
    return starts
