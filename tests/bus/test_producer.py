import asyncio
import random

import pytest

from tailsift.bus.producer import open_producer
from tailsift.bus.topics import ensure_topics
from tailsift.errors import TailsiftError


def publish(deployment, work):
    async def publishing():
        async with open_producer(kafka, topics) as producer:
            await work(producer, kafka.requests_topic)

    kafka = deployment.settings.kafka
    topics = ensure_topics(kafka, [kafka.requests_topic])
    asyncio.run(publishing())


def test_records_arrive_whole_and_in_order_across_batches(deployment):
    deployment.flags["kafka.batch_bytes"] = 20_000
    rng = random.Random(0)
    values = [rng.choice([None, b"", rng.randbytes(300), rng.randbytes(25_000)]) for _ in range(300)]
    keys = [rng.choice([None, b"", b"key"]) for _ in values]

    async def work(producer, topic):
        await producer.send(topic, 5, values, keys)
        await producer.flush()

    publish(deployment, work)
    arrived = [(record.key, record.value) for record in deployment.records("requests")]
    assert arrived == list(zip(keys, values, strict=True))


def test_a_refusal_is_not_forgotten(deployment):
    async def work(producer, topic):
        await producer.send(topic, 0, [bytes(2_000_000)])
        for _ in range(2):
            with pytest.raises(TailsiftError, match="MessageSizeTooLarge"):
                await producer.flush()

    publish(deployment, work)


def test_a_slow_broker_makes_the_sender_wait(deployment, frozen_broker):
    queued = []

    async def send_many(producer, topic):
        for number in range(10):
            await producer.send(topic, 0, [b"%d" % number])
            queued.append(b"%d" % number)
        await producer.flush()

    async def work(producer, topic):
        await producer.send(topic, 0, [b"first"])
        await producer.flush()
        with frozen_broker():
            sending = asyncio.create_task(send_many(producer, topic))
            while len(queued) < 2 and not sending.done():
                await asyncio.sleep(0.01)
            await asyncio.sleep(0.5)
            assert len(queued) == 2
        await sending

    publish(deployment, work)
    assert [record.value for record in deployment.records("requests")] == [b"first", *queued]
