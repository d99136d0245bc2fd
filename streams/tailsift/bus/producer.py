"""Sends records in whole batches and in order, and knows when the broker has acknowledged them all."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any

import msgspec
import numpy as np
import polars as pl
from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError, KafkaTimeoutError

from tailsift.bus.connections import client_options, stop_client
from tailsift.bus.owners import Owner
from tailsift.bus.private_apis import WrittenBatch
from tailsift.bus.record_batches import Headers, NewBatch, nullable, write_batches
from tailsift.bus.topics import Topic
from tailsift.engine import Outcome
from tailsift.errors import TailsiftError
from tailsift.formats import Reject, reject_lines
from tailsift.formats.files.lines import split_lines
from tailsift.formats.spans import Spans
from tailsift.kernels.text import Text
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
        self._verdicts: asyncio.Task[None] | None = None  # It queues the last outcome's.

    async def send(
        self, topic: str, partition: int, values: Column, keys: Column | None = None, headers: Headers = ()
    ) -> None:
        """Queue records for `partition`, modulo the topic's partitions. `flush` waits for them to arrive."""
        if values:
            await self._send(
                topic, partition, nullable(keys or [None] * len(values)), nullable(values), headers
            )

    async def send_by_site(self, topic: str, partition: int, lines: bytes, sites: pl.Series) -> None:
        if lines:
            values = split_lines(np.frombuffer(lines, np.uint8), most=len(sites) + 1)
            await self._send(topic, partition, Spans.over(Text.of(sites)), values)

    async def send_incidents(
        self, partition: int, incidents: Sequence[Incident], headers: Headers = ()
    ) -> None:
        await self.send(self._kafka.incidents_topic, partition, *_values_and_ids(incidents), headers)

    async def send_rules(self, owner: Owner, partition: int, values: Column, ids: Column) -> None:
        await self.send(self._kafka.rules_topic, partition, values, ids, owner.headers())

    async def send_outcome(self, partition: int, outcome: Outcome, owner: Owner) -> None:
        """The verdicts go out while the caller scores the next batch."""
        # Rules go first, because they are few and a web server is waiting for them.
        await self.send_rules(owner, partition, *_values_and_ids(outcome.rules))
        await self.send_incidents(partition, outcome.incidents, owner.headers())
        await self._verdicts_queued()
        sending = self.send_by_site(self._kafka.verdicts_topic, partition, outcome.lines, outcome.sites)
        self._verdicts = asyncio.create_task(sending)

    async def send_rejects(self, partition: int, rejects: Sequence[Reject]) -> None:
        await self.send(self._kafka.rejects_topic, partition, reject_lines(rejects).splitlines())

    async def send_and_wait(self, topic: str, partition: int, values: Column, keys: Column) -> int:
        """Send records as one batch, which Kafka takes whole or not at all. Returns the first offset."""
        (batch,) = write_batches(
            nullable(keys), nullable(values), (), self._kafka.batch_bytes, self._kafka.compression
        )
        delivery = await self._queue(batch, topic, partition)
        await asyncio.wait([delivery])
        self._raise_if_refused()
        return int(delivery.result().offset)

    async def flush(self) -> None:
        """Return once the broker has acknowledged everything that was sent."""
        await self._verdicts_queued()
        if self._unacknowledged:
            await asyncio.wait([delivery for _, delivery in self._unacknowledged])
        self._raise_if_refused()

    async def _verdicts_queued(self) -> None:
        if self._verdicts:
            await asyncio.shield(self._verdicts)

    async def _send(
        self, topic: str, partition: int, keys: Spans, values: Spans, headers: Headers = ()
    ) -> None:
        if len(keys.starts) != len(values.starts):
            raise ValueError("every record needs one key")
        for batch in write_batches(keys, values, headers, self._kafka.batch_bytes, self._kafka.compression):
            await self._queue(batch, topic, partition)

    def _raise_if_refused(self) -> None:
        """A refused batch stays in the list, so that every later call raises too."""
        for topic, delivery in self._unacknowledged:
            if delivery.done() and (error := delivery.exception()):
                raise _refusal(topic, error)
        self._unacknowledged = [entry for entry in self._unacknowledged if not entry[1].done()]

    async def _queue(self, batch: NewBatch, topic: str, partition: int) -> Delivery:
        self._raise_if_refused()
        partition %= self.topics[topic].partitions
        while True:
            try:
                delivery: Delivery = await self._client.send_batch(
                    WrittenBatch(batch), topic, partition=partition
                )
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
