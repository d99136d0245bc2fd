"""Sends records in whole batches and in order, and knows when the broker has acknowledged them all."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from itertools import islice
from typing import Any

import msgspec
import polars as pl
from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError, KafkaTimeoutError

from tailsift.bus.connections import client_options, stop_client
from tailsift.bus.private_apis import Headers, fill_batch
from tailsift.bus.topics import TASK_HEADER, Topic
from tailsift.engine import Outcome
from tailsift.errors import TailsiftError
from tailsift.formats import Reject, reject_lines
from tailsift.records import Incident, Rule
from tailsift.service import log
from tailsift.settings.kafka import KafkaSettings

Column = Sequence[bytes | None]
Delivery = asyncio.Future[Any]


class Producer:
    """A partition has one batch in flight and one queued, so a slow broker makes the sender wait."""

    def __init__(self, client: AIOKafkaProducer, kafka: KafkaSettings, topics: Mapping[str, Topic]) -> None:
        self._client, self._kafka, self.topics = client, kafka, topics
        self._unacknowledged: list[tuple[str, Delivery]] = []

    async def send(
        self, topic: str, partition: int, values: Column, keys: Column | None = None, headers: Headers = ()
    ) -> None:
        """Queue records for `partition`, modulo the topic's partitions. `flush` waits for them to arrive."""
        keys = keys or [None] * len(values)
        sent = 0
        while sent < len(values):
            batch = self._client.create_batch()
            sent += fill_batch(batch, islice(keys, sent, None), islice(values, sent, None), headers)
            await self._queue(batch, topic, partition)

    async def send_by_site(self, topic: str, partition: int, lines: bytes, sites: pl.Series) -> None:
        is_one_site = len(sites) and (sites == sites[0]).all()
        keys = [sites[0].encode()] * len(sites) if is_one_site else sites.cast(pl.Binary).to_list()
        await self.send(topic, partition, lines.split(b"\n")[:-1], keys)

    async def send_incidents(self, partition: int, incidents: Sequence[Incident]) -> None:
        await self.send(self._kafka.incidents_topic, partition, *_values_and_ids(incidents))

    async def send_rules(self, task: int, partition: int, values: Column, ids: Column) -> None:
        headers = [(TASK_HEADER, f"{self._kafka.group}/{task}".encode())]
        await self.send(self._kafka.rules_topic, partition, values, ids, headers)

    async def send_outcome(self, partition: int, outcome: Outcome) -> None:
        # Rules go first, because they are few and a web server is waiting for them.
        await self.send_rules(partition, partition, *_values_and_ids(outcome.rules))
        await self.send_incidents(partition, outcome.incidents)
        await self.send_by_site(self._kafka.verdicts_topic, partition, outcome.lines, outcome.sites)

    async def send_rejects(self, partition: int, rejects: Sequence[Reject]) -> None:
        await self.send(self._kafka.rejects_topic, partition, reject_lines(rejects).splitlines())

    async def send_and_wait(self, topic: str, partition: int, values: Column, keys: Column) -> int:
        """Send records as one batch, which Kafka takes whole or not at all. Returns the first offset."""
        batch = self._client.create_batch()
        if fill_batch(batch, keys, values) < len(values):
            raise ValueError("the records do not fit in one batch")
        delivery = await self._queue(batch, topic, partition)
        await asyncio.wait([delivery])
        self._raise_if_refused()
        return int(delivery.result().offset)

    async def flush(self) -> None:
        """Return once the broker has acknowledged everything that was sent."""
        if self._unacknowledged:
            await asyncio.wait([delivery for _, delivery in self._unacknowledged])
        self._raise_if_refused()

    def _raise_if_refused(self) -> None:
        """A refused batch stays in the list, so that every later call raises too."""
        for topic, delivery in self._unacknowledged:
            if delivery.done() and (error := delivery.exception()):
                raise _refusal(topic, error)
        self._unacknowledged = [entry for entry in self._unacknowledged if not entry[1].done()]

    async def _queue(self, batch: Any, topic: str, partition: int) -> Delivery:
        self._raise_if_refused()
        partition %= self.topics[topic].partitions
        while True:
            try:
                delivery: Delivery = await self._client.send_batch(batch, topic, partition=partition)
                self._unacknowledged.append((topic, delivery))
                return delivery
            except KafkaTimeoutError:
                log.warning("waiting for the broker to take records for %s", topic)
            except KafkaError as error:
                raise _refusal(topic, error) from None


@asynccontextmanager
async def open_producer(kafka: KafkaSettings, topics: Mapping[str, Topic]) -> AsyncIterator[Producer]:
    """Whatever was not flushed by the end of the block may be lost."""
    client = AIOKafkaProducer(
        **client_options(kafka),
        # Every in-sync replica acknowledges, and a retry neither repeats nor reorders records.
        enable_idempotence=True,
        max_batch_size=kafka.batch_bytes,
        compression_type=None if kafka.compression == "none" else kafka.compression,
    )
    try:
        try:
            await asyncio.wait_for(client.start(), kafka.connect_seconds)
        except (KafkaError, TimeoutError):
            raise TailsiftError(f"no Kafka broker answered at {kafka.broker}") from None
        yield Producer(client, kafka, topics)
    finally:
        await stop_client(client)


def _values_and_ids(records: Sequence[Incident | Rule]) -> tuple[Column, Column]:
    return list(map(msgspec.json.encode, records)), [record.id.encode() for record in records]


def _refusal(topic: str, error: BaseException) -> TailsiftError:
    return TailsiftError(f"the broker did not take records for {topic}: {error}")
