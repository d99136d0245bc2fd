"""The two ways to read whole fetches: the workers' Faust app, and a consumer that is in no group."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Any

import faust
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import KafkaError
from faust.app import BootStrategy

from tailsift.bus.connections import client_options, faust_options, raise_unless_retriable, stop_client
from tailsift.bus.private_apis import CopartitionAssignor, FetchApp, FetchHandler, Poller
from tailsift.errors import TailsiftError
from tailsift.settings.kafka import KafkaSettings

_OPTIONS = {
    "enable_auto_commit": False,
    "auto_offset_reset": "earliest",
    "isolation_level": "read_committed",
    "fetch_max_bytes": 8 << 20,
    # The broker gathers light traffic for a moment, so that a batch is worth its fixed cost.
    "fetch_min_bytes": 1 << 19,
}


class _FetchSchema(faust.Schema[Any, Any]):
    def loads_value(self, app: Any, message: Any, **_: Any) -> Any:
        return message.value


def build_app(kafka: KafkaSettings, handler: FetchHandler) -> FetchApp:
    """One agent takes the fetches, and one table lists the checkpoints. The topics must exist already."""
    app = FetchApp(
        kafka.group,
        **faust_options(kafka),
        broker_request_timeout=86_400,  # Recovery waits for a broker that is down.
        PartitionAssignor=CopartitionAssignor,
        stream_buffer_maxsize=64,
        table_standby_replicas=0,
        topic_allow_declare=False,
    )
    # Faust's producer is left out, because it does not report what the broker refused.
    app.boot_strategy = BootStrategy(app, enable_kafka_producer=False)
    app.handler, app.sources = handler, [kafka.requests_topic, kafka.merged]
    app.consumer_options = dict(
        client_options(kafka) | _OPTIONS,
        group_id=kafka.group,
        max_partition_fetch_bytes=4 << 20,
        fetch_max_wait_ms=40,
        session_timeout_ms=int(1000 * kafka.session_seconds),
        heartbeat_interval_ms=int(min(1000, 250 * kafka.session_seconds)),
        rebalance_timeout_ms=int(1000 * (kafka.session_seconds + 20)),
        request_timeout_ms=int(1000 * (kafka.session_seconds + 30)),
        max_poll_interval_ms=2**31 - 1,  # The worker has its own watchdog.
    )
    raw: dict[str, Any] = {"key_type": bytes, "value_type": bytes}
    changelog = app.topic(
        kafka.changelog, key_serializer="raw", value_serializer="raw", acks=False, allow_empty=True, **raw
    )
    app.table = app.Table("checkpoints", changelog_topic=changelog, **raw)

    async def score(fetches: Any) -> None:
        async for fetch in fetches:
            try:
                await handler.handle(fetch)
            except Exception as error:
                # Faust would restart the agent and skip the event.
                await app.crash(error)
            fetch.batches.clear()
            fetch.done.set()

    # Without acks Faust commits nothing, whatever the agent did with the event.
    app.agent(app.topic(*app.sources, schema=_FetchSchema(), acks=False), name="score")(score)
    app.on_rebalance_complete.connect(app.on_recovered)
    return app


@asynccontextmanager
async def open_poller(
    kafka: KafkaSettings, topic: str, partitions: Iterable[int], wait_ms: int = 30, is_eager: bool = False
) -> AsyncIterator[Poller]:
    """Read without joining a group, and wait for a broker that is down.

    One fetch request covers several partitions, so a long `wait_ms` for idle ones delays the rest.
    If `is_eager`, the broker waits only while it has nothing at all.
    """
    options = _OPTIONS | ({"fetch_min_bytes": 1} if is_eager else {})
    while True:
        consumer = AIOKafkaConsumer(**client_options(kafka), **options, fetch_max_wait_ms=wait_ms)
        try:
            try:
                await consumer.start()
            except KafkaError as error:
                raise_unless_retriable(error)
                await asyncio.sleep(0.5)
                continue
            poller = Poller(consumer, [topic], prefetch_seconds=0)
            consumer.assign([TopicPartition(topic, partition) for partition in partitions])
            yield poller
            return
        except KafkaError as error:
            raise TailsiftError(f"cannot read {topic}: {error}") from None
        finally:
            await stop_client(consumer)
