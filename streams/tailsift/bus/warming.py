"""Gives a new group its first checkpoints from old logs, so that it starts out knowing its sites."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import closing

from tailsift.bus.admin import Admin
from tailsift.bus.checkpoints import CheckpointStore, Position
from tailsift.bus.partitioning import by_partition
from tailsift.bus.producer import open_producer
from tailsift.bus.topics import Topic, ensure_topics
from tailsift.engine import Engine, saving
from tailsift.errors import TailsiftError
from tailsift.formats import Parsed
from tailsift.settings import Settings


def warm(batches: Iterable[Parsed], settings: Settings) -> None:
    """Nothing is published about these requests. The state is written once all have been read."""
    kafka, engines = settings.kafka, defaultdict[int, Engine](lambda: Engine(settings))
    topics = ensure_topics(kafka, [kafka.requests_topic, *kafka.own_topics])
    asyncio.run(_write({}, settings, topics))  # If the group has state already, this fails before the work.
    for batch in batches:
        for partition, requests in by_partition(batch.requests, settings, topics[kafka.changelog].partitions):
            engines[partition].process(requests)
    asyncio.run(_write(engines, settings, topics))


async def _write(engines: Mapping[int, Engine], settings: Settings, topics: Mapping[str, Topic]) -> None:
    kafka = settings.kafka
    with closing(Admin(kafka)) as admin:
        if any(await admin.offset_ranges(topics[kafka.changelog])):
            raise TailsiftError(
                f"the group {kafka.group} has state already. To replace it, stop the workers and delete the"
                f" topic {kafka.changelog}"
            )
        async with open_producer(kafka, topics) as producer:
            store = CheckpointStore(settings, producer, admin)
            manifests = {partition: store.begin(partition, Position()) for partition in engines}
            for partition, engine in engines.items():
                for number, shard in sorted(engine.shards.items()):
                    await store.add(partition, manifests[partition], saving.snapshot(number, shard, settings))
            for partition, manifest in manifests.items():
                await store.finish(partition, manifest, None)
