"""The rules topic as a source of rules. It joins no group, so every reader gets every rule."""

import time
from datetime import datetime

from kafka import KafkaConsumer, TopicPartition, errors

from tailsift.bus.connections import client_options
from tailsift.bus.owners import Owner
from tailsift.bus.tokens import BlockingProvider
from tailsift.bus.topics import require_topic
from tailsift.edge.rulebook import Rulebook, Warn, decode_rule
from tailsift.errors import TailsiftError
from tailsift.settings.kafka import KafkaSettings

_CATCH_UP_SECONDS = 60


class RulesTopic:
    """While the broker is down, the rules already read stay in force until they expire."""

    def __init__(self, kafka: KafkaSettings, warn: Warn, at: datetime | None = None) -> None:
        self.book, self._warn, self._name = Rulebook(at), warn, kafka.rules_topic
        self._owners: dict[bytes, Owner] = {}  # who wrote each rule last
        topic = require_topic(kafka, self._name)
        try:
            self._consumer = KafkaConsumer(
                **client_options(kafka, BlockingProvider),
                allow_auto_create_topics=False,
                auto_offset_reset="earliest",
                enable_auto_commit=False,
            )
            tps = [TopicPartition(self._name, number) for number in range(topic.partitions)]
            self._consumer.assign(tps)
            self._catch_up(self._consumer.end_offsets(tps))
        except errors.KafkaError as error:
            raise TailsiftError(f"cannot read {self._name} at {kafka.broker}: {error}") from None

    def refresh(self, seconds: float) -> None:
        try:
            self._read(seconds)
        except errors.KafkaError as error:
            if not error.retriable:
                raise TailsiftError(f"cannot read {self._name}: {error}") from None
            time.sleep(seconds)
        self.book.forget_lapsed()

    def close(self) -> None:
        self._consumer.close()

    def _catch_up(self, ends: dict[TopicPartition, int]) -> None:
        """Read to the end, because a later record may withdraw a rule that an earlier one made."""
        deadline = time.monotonic() + _CATCH_UP_SECONDS
        while any(self._consumer.position(tp) < end for tp, end in ends.items()):
            if self._read(0.1):
                deadline = time.monotonic() + _CATCH_UP_SECONDS
                self.book.forget_lapsed()
            elif time.monotonic() > deadline:
                raise TailsiftError(f"the broker has sent nothing of {self._name} for {_CATCH_UP_SECONDS} s")

    def _read(self, seconds: float) -> bool:
        polled = self._consumer.poll(timeout_ms=1000 * seconds)
        for record in (record for records in polled.values() for record in records):
            owner = Owner.of(record)
            if owner and owner.came_before(self._owners.get(record.key)):
                continue
            self._owners.pop(record.key, None)
            if owner and record.value:
                self._owners[record.key] = owner
            if record.value is None:
                # The workers delete only rules that have lapsed, and the book forgets those by itself.
                if not owner:
                    self.book.remove((record.key or b"").decode(errors="replace"))
                continue
            try:
                self.book.add([decode_rule(record.value)])
            except (ValueError, RecursionError) as error:
                self._warn(f"Offset {record.offset} of {self._name} is not a rule, and is skipped: {error}")
        return bool(polled)
