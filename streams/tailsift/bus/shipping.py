"""Sends parsed logs to the requests topic, and their unreadable lines to the rejects topic."""

import asyncio
from collections.abc import Iterable

import polars as pl

from tailsift.bus.partitioning import partitions_of
from tailsift.bus.producer import Producer, open_producer
from tailsift.bus.topics import ensure_topics
from tailsift.errors import TailsiftError
from tailsift.formats import Parsed, request_lines
from tailsift.settings import Settings


def ship(batches: Iterable[Parsed], settings: Settings) -> None:
    """The broker has acknowledged each batch before the next is taken."""
    kafka = settings.kafka
    topics = ensure_topics(kafka, [kafka.requests_topic, kafka.rejects_topic])

    async def send_all() -> None:
        async with open_producer(kafka, topics) as producer:
            for batch in batches:
                await asyncio.sleep(0)  # The client can look after its connections only while this awaits.
                try:
                    await asyncio.wait_for(_send(batch, producer, settings), kafka.ship_wait_seconds)
                except TimeoutError:
                    raise TailsiftError(
                        f"the broker at {kafka.broker} has not answered for {kafka.ship_wait_seconds:g} s"
                    ) from None

    asyncio.run(send_all())


async def _send(batch: Parsed, producer: Producer, settings: Settings) -> None:
    topic = producer.topics[settings.kafka.requests_topic]
    partitions = partitions_of(batch.requests["site"], settings, topic.partitions)
    for (partition,), requests in batch.requests.group_by(pl.Series("partition", partitions)):
        await producer.send_by_site(topic.name, partition, request_lines(requests), requests["site"])
    await producer.send_rejects(0, batch.rejects)
    await producer.flush()
