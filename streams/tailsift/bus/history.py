"""Scores a past time range of the requests topic. It joins no group, commits nothing and saves no state."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import closing, nullcontext
from datetime import datetime

import msgspec
import polars as pl

from tailsift.bus.admin import Admin
from tailsift.bus.consumers import open_poller
from tailsift.bus.layouts import refuse_doubtful
from tailsift.bus.merge.reader import OrderedReader, PartitionCursor
from tailsift.bus.owners import Owner
from tailsift.bus.partitioning import by_partition
from tailsift.bus.producer import open_producer
from tailsift.bus.topics import Topic, ensure_topics, require_topic
from tailsift.engine import Engine, Outcome
from tailsift.errors import TailsiftError
from tailsift.formats import Reject
from tailsift.records import Incident
from tailsift.settings import Settings
from tailsift.settings.kafka import KafkaSettings

Period = tuple[datetime | None, datetime | None]
Batch = tuple[pl.DataFrame, list[Reject]]
_MARGIN_SECONDS = 86_400  # A log in the wrong time zone is ahead of Kafka's timestamps by less than this.


def score_history(
    settings: Settings,
    period: Period,
    prefix: str | None,
    on_scored: Callable[[pl.DataFrame, Outcome], None],
    on_rejects: Callable[[list[Reject]], None],
) -> list[Incident]:
    """Hand each batch to the caller and, with a `prefix`, send it to topics whose names start with that.

    Returns the closing records of the incidents that were still open at the end.
    """
    topic = require_topic(settings.kafka, settings.kafka.requests_topic)
    outputs = _with_prefix(settings.kafka, prefix) if prefix is not None else None
    topics = ensure_topics(outputs, [topic.name, *outputs.output_topics]) if outputs else {}
    engines = defaultdict[int, Engine](lambda: Engine(settings))

    async def score() -> list[Incident]:
        async with open_producer(outputs, topics) if outputs else nullcontext() as producer:
            async for requests, rejects in _read(settings, topic, period):
                on_rejects(rejects)
                for partition, group in by_partition(requests, settings, topic.partitions):
                    outcome = await asyncio.to_thread(engines[partition].process, group)
                    on_scored(group, outcome)
                    if producer:
                        await producer.send_outcome(
                            partition, outcome, Owner(f"{settings.kafka.group}/{partition}")
                        )
                if producer:
                    await producer.send_rejects(0, rejects)
            closed = {partition: engine.finish() for partition, engine in sorted(engines.items())}
            if producer:
                for partition, incidents in closed.items():
                    await producer.send_incidents(partition, incidents)
                await producer.flush()
        return [incident for incidents in closed.values() for incident in incidents]

    return asyncio.run(score())


async def _read(settings: Settings, topic: Topic, period: Period) -> AsyncIterator[Batch]:
    """The period's requests, out of those that the topic holds now. An old log may be shipped at any time."""
    (start, end), loop = period, asyncio.get_running_loop()
    try:
        async with asyncio.timeout(settings.worker.stuck_seconds) as timeout:
            with closing(Admin(settings.kafka)) as admin:
                since = start.timestamp() - _MARGIN_SECONDS if start else 0
                ranges = await admin.offset_ranges(topic, since)
            await refuse_doubtful(settings, ranges)
            cursors = {n: PartitionCursor(each.start, each.start, each.stop) for n, each in enumerate(ranges)}
            async with open_poller(settings.kafka, topic.name, range(topic.partitions)) as poller:
                reader = OrderedReader(poller, settings, cursors, topic.partitions)
                while not reader.has_ended:
                    await reader.fetch()
                    requests, rejects = await asyncio.to_thread(reader.take)
                    if len(requests) and end:
                        requests = requests.filter(requests["time"] < end)
                    if len(requests) and start:
                        requests = requests.filter(requests["time"] >= start)
                    if len(requests) or rejects or poller.is_connected:
                        timeout.reschedule(None)  # The caller's time does not count.
                        yield requests, rejects
                        timeout.reschedule(loop.time() + settings.worker.stuck_seconds)
    except TimeoutError:
        raise TailsiftError(f"the broker at {settings.kafka.broker} has stopped answering") from None


def _with_prefix(kafka: KafkaSettings, prefix: str) -> KafkaSettings:
    names = {f"{kind}_topic": f"{prefix}.{kind}" for kind in ("verdicts", "incidents", "rules", "rejects")}
    if live := sorted(set(names.values()) & {*kafka.topics, *KafkaSettings().topics}):
        raise TailsiftError(f"{live[0]} is a topic of the live workers; choose another prefix")
    try:
        return msgspec.convert(msgspec.structs.asdict(kafka) | names, KafkaSettings)
    except msgspec.ValidationError:
        raise TailsiftError(f"{prefix!r} cannot be the start of a topic's name") from None
