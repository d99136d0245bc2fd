"""The key with which a group's workers sign passes. It is the first record of a topic of its own."""

import asyncio
from contextlib import closing

from aiokafka import TopicPartition

from tailsift.bus.admin import Admin
from tailsift.bus.consumers import open_poller
from tailsift.bus.producer import open_producer
from tailsift.bus.topics import ensure_topics
from tailsift.edge.challenge.secret import new_secret
from tailsift.errors import TailsiftError
from tailsift.settings.edge import SHORTEST_SECRET
from tailsift.settings.kafka import KafkaSettings


async def shared_secret(kafka: KafkaSettings) -> str:
    """Workers that start together may each write one, and then all read the same."""
    topics = await asyncio.to_thread(ensure_topics, kafka, [kafka.secret])
    with closing(Admin(kafka)) as admin:
        offsets, *_ = await admin.offset_ranges(topics[kafka.secret])
    if not offsets:
        async with open_producer(kafka, topics) as producer:
            await producer.send_and_wait(kafka.secret, 0, [new_secret().encode()], [None])
    async with open_poller(kafka, kafka.secret, [0], is_eager=True) as poller:
        while not (fetches := await poller.poll({TopicPartition(kafka.secret, 0): offsets.start}, 1)):
            pass
        first = next((record.value for record in fetches[0].records()), None)
    if len(secret := (first or b"").decode(errors="replace")) < SHORTEST_SECRET:
        raise TailsiftError(f"the first record of {kafka.secret} is no secret. Delete that topic")
    return secret
