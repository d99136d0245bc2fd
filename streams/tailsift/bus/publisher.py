"""Sends records in whole batches and in order, and knows when the broker has taken them all."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from itertools import count, islice, repeat, takewhile
from typing import Any

import polars as pl
from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError, KafkaTimeoutError

from tailsift.bus.clients import client_options, stop_client
from tailsift.bus.topics import Topic
from tailsift.errors import TailsiftError
from tailsift.service import log
from tailsift.settings.kafka import KafkaSettings

Fields = Sequence[bytes | None]


class Publisher:
    """A partition has one batch on its way and one waiting, so a slow broker makes the sender wait."""

    def __init__(self, producer: AIOKafkaProducer) -> None:
        self._producer = producer
        self._unacknowledged: list[tuple[Topic, asyncio.Future[Any]]] = []

    async def send(self, topic: Topic, partition: int, values: Fields, keys: Fields | None = None) -> None:
        """Queue records for `partition`, modulo the topic's number. `flush` tells that they arrived."""
        keys = keys or [None] * len(values)
        sent = 0
        while sent < len(values):
            batch = self._producer.create_batch()
            sent += fill_batch(batch, islice(keys, sent, None), islice(values, sent, None))
            await self._queue(batch, topic, partition)

    async def send_by_site(self, topic: Topic, partition: int, lines: bytes, sites: pl.Series) -> None:
        is_one_site = len(sites) and (sites == sites[0]).all()
        keys = [sites[0].encode()] * len(sites) if is_one_site else sites.cast(pl.Binary).to_list()
        await self.send(topic, partition, lines.split(b"\n")[:-1], keys)

    async def deliver(self, topic: Topic, partition: int, values: Fields, keys: Fields) -> int:
        """Send records as one batch, which Kafka takes whole or not at all. Returns the first offset."""
        batch = self._producer.create_batch()
        if fill_batch(batch, keys, values) < len(values):
            raise ValueError("the records do not fit in one batch")
        delivery = await self._queue(batch, topic, partition)
        await asyncio.wait([delivery])
        self.check()
        return int(delivery.result().offset)

    async def flush(self) -> None:
        """Return once the broker has acknowledged everything that was sent."""
        if self._unacknowledged:
            await asyncio.wait([delivery for _, delivery in self._unacknowledged])
        self.check()

    def check(self) -> None:
        """Raise, now and ever after, if the broker has refused a batch."""
        for topic, delivery in self._unacknowledged:
            if delivery.done() and (error := delivery.exception()):
                raise _refusal(topic, error)
        self._unacknowledged = [entry for entry in self._unacknowledged if not entry[1].done()]

    async def _queue(self, batch: Any, topic: Topic, partition: int) -> asyncio.Future[Any]:
        self.check()
        while True:
            try:
                delivery: asyncio.Future[Any] = await self._producer.send_batch(
                    batch, topic.name, partition=partition % topic.partitions
                )
            except KafkaTimeoutError:
                log.warning("waiting for the broker to take records for %s", topic.name)
            except KafkaError as error:
                raise _refusal(topic, error) from None
            else:
                self._unacknowledged.append((topic, delivery))
                return delivery


@asynccontextmanager
async def open_publisher(kafka: KafkaSettings) -> AsyncIterator[Publisher]:
    """Whatever was not flushed by the end of the block may be lost."""
    producer = AIOKafkaProducer(
        **client_options(kafka),
        # Every replica in step acknowledges, and a retry neither repeats nor reorders records.
        enable_idempotence=True,
        max_batch_size=kafka.batch_bytes,
        compression_type=None if kafka.compression == "none" else kafka.compression,
    )
    try:
        try:
            await asyncio.wait_for(producer.start(), kafka.connect_seconds)
        except (KafkaError, TimeoutError):
            raise TailsiftError(f"no Kafka broker answered at {kafka.broker}") from None
        yield Publisher(producer)
    finally:
        await stop_client(producer)


def fill_batch(batch: Any, keys: Iterable[bytes | None], values: Iterable[bytes | None]) -> int:
    """Append records to aiokafka's empty `batch` until it is full, and return how many fitted.

    Calling its compiled builder directly takes less than half the time of `batch.append`.
    """
    # Never the event's time: Kafka deletes old records at once, and refuses those from the future.
    now_ms = int(1000 * time.time())
    appended = map(batch._builder.append, count(), repeat(now_ms), keys, values, repeat([]))
    fitted = batch._relative_offset = len(list(takewhile(bool, appended)))
    return fitted


def _refusal(topic: Topic, error: BaseException) -> TailsiftError:
    return TailsiftError(f"the broker did not take records for {topic.name}: {error}")
