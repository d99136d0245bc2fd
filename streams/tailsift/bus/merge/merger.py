"""Reads the whole requests topic in event-time order, and writes it to the merged topic, by site."""

import asyncio
import time
from itertools import zip_longest

from tailsift.bus.admin import Commit
from tailsift.bus.consumers import open_poller
from tailsift.bus.context import Context
from tailsift.bus.merge.blocks import to_blocks
from tailsift.bus.merge.reader import OrderedReader, PartitionCursor
from tailsift.bus.partitioning import by_partition
from tailsift.bus.topics import Topic
from tailsift.formats import Reject
from tailsift.service import log, metrics

_COMMIT_SECONDS = 1
_RECOMMIT_SECONDS = 600  # Kafka expires offsets that nobody commits.


async def merge(context: Context, topic: Topic) -> None:
    """Runs until it is cancelled. Every task must have committed its switch offset."""
    committed, committed_at = await context.merger_group.read(), time.monotonic()
    for number, available in enumerate(await context.admin.offset_ranges(topic)):
        committed.setdefault(number, Commit(available.start, "0"))  # The partition was added later.
    cursors = [PartitionCursor(committed[n].offset, committed[n].offset) for n in range(topic.partitions)]
    log.info("merging the %d partitions of %s into %s", topic.partitions, topic.name, context.kafka.merged)
    try:
        async with open_poller(context.kafka, topic.name, range(topic.partitions)) as poller:
            reader = OrderedReader(poller, context.settings, cursors)
            context.health.beat("merger")
            while True:
                for fetch in await reader.fetch():
                    await context.check_source(topic.name)
                    fetch.report_lost()
                blocks, rejects = await context.compute(lambda: _next_blocks(context, reader))
                await _send(context, topic.id.encode(), blocks, rejects)
                if blocks or poller.is_connected:
                    context.health.beat("merger")
                if (waited := time.monotonic() - committed_at) >= _COMMIT_SECONDS:
                    _report_lag(reader)
                    commits = {n: Commit(reader.offset(n), committed[n].metadata) for n in reader.cursors}
                    if commits != committed or waited > _RECOMMIT_SECONDS:
                        await context.producer.flush()
                        await context.merger_group.write(commits)
                        committed, committed_at = commits, time.monotonic()
    finally:
        context.health.forget("merger")
        metrics.forget_lags("merge")


def _next_blocks(context: Context, reader: OrderedReader) -> tuple[dict[int, list[bytes]], list[Reject]]:
    requests, rejects = reader.take()
    groups = by_partition(requests, context.settings, context.partitions)
    return {number: list(to_blocks(group, context.kafka.batch_bytes)) for number, group in groups}, rejects


async def _send(context: Context, key: bytes, blocks: dict[int, list[bytes]], rejects: list[Reject]) -> None:
    send, merged = context.producer.send_and_wait, context.kafka.merged
    # Each block waits for the one before it in its partition, because a task could not detect a missing one.
    for one_each in zip_longest(*blocks.values()):
        sending = zip(blocks, one_each, strict=True)
        await asyncio.gather(*(send(merged, number, [block], [key]) for number, block in sending if block))
    await context.producer.send_rejects(0, rejects)
    metrics.count_rejects(rejects, context.kafka.rejects_topic)


def _report_lag(reader: OrderedReader) -> None:
    for number, cursor in reader.cursors.items():
        metrics.LAG.labels("merge", number).set(cursor.fetched - reader.offset(number) + (cursor.lag or 0))
        metrics.note_delay("merge", number, cursor.timestamp if cursor.is_behind else None)
