"""Reads partitions from given offsets, a whole fetch at a time.

This leans on the insides of aiokafka's fetcher, whose version is held for that reason. Its own loop takes a
turn of the interpreter for each record, and unpacks a whole fetch at once, however well it was compressed.
"""

import asyncio
import time
from collections import OrderedDict, deque
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.consumer.fetcher import FetchResult
from aiokafka.errors import IllegalStateError, KafkaError

from tailsift.bus.clients import client_options, stop_client
from tailsift.bus.fetches import Fetch
from tailsift.errors import TailsiftError
from tailsift.service import log
from tailsift.settings.kafka import KafkaSettings

CONSUMER_OPTIONS = {
    "enable_auto_commit": False,
    "auto_offset_reset": "earliest",
    "isolation_level": "read_committed",
    "fetch_max_bytes": 8 << 20,
    # The broker gathers light traffic for a moment, so that a batch is worth its fixed cost.
    "fetch_min_bytes": 1 << 19,
}


class Poller:
    """Wraps a consumer that has started. Its methods must be called in that consumer's thread."""

    def __init__(self, consumer: AIOKafkaConsumer, topics: Iterable[str]) -> None:
        self._consumer = consumer
        self._left_at: dict[TopicPartition, tuple[Any, int]] = {}
        self.lags: dict[TopicPartition, int] = {}  # of the last poll's partitions, where known
        self.is_heard = False  # a broker has lately answered for one of them
        consumer._fetcher._records = _Prefetched(set(topics))

    async def poll(self, starts: Mapping[TopicPartition, int], timeout: float) -> list[Fetch]:
        """Raises `IllegalStateError` if a rebalance takes a partition away."""
        consumer = self._consumer
        assignment = consumer._subscription.subscription.assignment
        if assignment is None or not assignment.active or not assignment.tps.issuperset(starts):
            raise IllegalStateError
        states = {place: assignment.state_value(place) for place in starts}
        for place, start in starts.items():
            # A position that has moved by itself is left alone, because it tells of deleted records.
            if self._left_at.get(place) != (states[place], start):
                consumer.seek(place, start)
                self._left_at[place] = states[place], start
        with consumer._subscription.fetch_context():
            polled = await consumer._fetcher.fetched_records(set(starts), timeout) if starts else {}
        if not assignment.active:
            raise IllegalStateError
        ends = {place: state.position for place, state in states.items() if state.has_valid_position}
        limits = {place: states[place].lso for place in ends if states[place].lso is not None}
        self.lags = {place: max(limit - ends[place], 0) for place, limit in limits.items()}
        self.is_heard = any((state.timestamp or 0) > 1000 * (time.time() - 5) for state in states.values())
        fetches = [
            await self._fetch(place, starts[place], end, polled.get(place, []))
            for place, end in ends.items()
            if end != starts[place] or place in polled
        ]
        self._left_at.update((place, (states[place], end)) for place, end in ends.items())
        return fetches

    def keep_to(self, wanted: Iterable[TopicPartition]) -> None:
        """Fetch these partitions alone, and drop what has been fetched of others."""
        consumer, wanted = self._consumer, set(wanted)
        if (assignment := consumer._subscription.subscription.assignment) is None:
            return
        for place in assignment.tps:
            state = assignment.state_value(place)
            state.resume() if place in wanted else state.pause()
            if place not in wanted and place in consumer._fetcher._records and state.has_valid_position:
                consumer.seek(place, state.position)

    def forget(self) -> None:
        """After a poll that failed half way, nothing is known of the positions."""
        self._left_at.clear()

    async def _fetch(self, place: TopicPartition, start: int, end: int, found: list["_Whole"]) -> Fetch:
        if (found[0].next_offset if found else end) <= start:
            raise TailsiftError(
                f"partition {place.partition} of {place.topic} no longer reaches offset {start}, up to which"
                " it was read: the topic was truncated or made again"
            )
        lost, first = 0, found[0].base_offset if found else end
        if first > start + 1:  # which an aborted transaction would explain too
            lost = max(min(first, (await self._consumer.beginning_offsets([place]))[place]) - start, 0)
        batches = deque(whole.batch for whole in found)
        return Fetch(place.topic, place.partition, start, end, lost, not self.lags.get(place), batches)


@asynccontextmanager
async def open_poller(
    kafka: KafkaSettings, topic: str, partitions: Iterable[int], wait_ms: int = 30
) -> AsyncIterator[Poller]:
    """A reader that is in no group. It waits for a broker that is away.

    A broker is asked for several partitions at once, so a long `wait_ms` for idle ones holds up the rest.
    """
    while True:
        consumer = AIOKafkaConsumer(**client_options(kafka), **CONSUMER_OPTIONS, fetch_max_wait_ms=wait_ms)
        try:
            try:
                await consumer.start()
            except KafkaError as error:
                survive(error)
                await asyncio.sleep(0.5)
                continue
            poller = Poller(consumer, [topic])
            consumer._fetcher._prefetch_backoff = 0
            consumer.assign([TopicPartition(topic, partition) for partition in partitions])
            try:
                yield poller
            except KafkaError as error:
                raise TailsiftError(f"cannot read {topic}: {error}") from None
            return
        finally:
            await stop_client(consumer)


def survive(error: KafkaError) -> None:
    if not error.retriable:
        raise TailsiftError(f"Kafka refused the worker: {error}") from None
    log.warning("trying again after %s", error)


class _Whole:
    """A batch that passes for its own only record. aiokafka still checks it, and drops it if aborted."""

    is_control_batch = False

    def __init__(self, batch: Any) -> None:
        self.batch, self.validate_crc = batch, batch.validate_crc
        self.producer_id, self.is_transactional = batch.producer_id, batch.is_transactional
        self.next_offset, self.offset = batch.next_offset, batch.next_offset - 1
        self.base_offset = getattr(batch, "base_offset", self.offset)  # formats before Kafka 0.11 have none

    def __iter__(self) -> Iterator["_Whole"]:
        return iter((self,))


class _WholeBatches:
    def __init__(self, records: Any) -> None:
        self._records, self.has_next = records, records.has_next

    def next_batch(self) -> Any:
        batch = self._records.next_batch()
        return batch if batch.is_control_batch else _Whole(batch)


class _Prefetched(OrderedDict[Any, Any]):
    """Where aiokafka puts what it has fetched."""

    def __init__(self, topics: set[str]) -> None:
        super().__init__()
        self._topics = topics

    def __setitem__(self, place: TopicPartition, result: Any) -> None:
        if place.topic in self._topics and isinstance(result, FetchResult):
            fetched = result._partition_records
            fetched._records = _WholeBatches(fetched._records)
            fetched._consumer_record = lambda _, whole: whole
        super().__setitem__(place, result)
