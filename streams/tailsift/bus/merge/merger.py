"""Parses a worker's share of the requests topic, and writes it to the merged topic in event-time order.

Every worker runs a merger, on the partitions that it has been assigned. Each sends a little ahead of the
slowest, and says in its blocks how far all have come. The tasks then sort the mergers' requests together.
"""

import asyncio
import math
import time
from itertools import zip_longest
from typing import NamedTuple

import polars as pl

from tailsift.bus.admin import Commit
from tailsift.bus.consumers import open_poller
from tailsift.bus.context import Context
from tailsift.bus.layouts import LayoutGate
from tailsift.bus.merge.blocks import SIZE, TIME, to_blocks
from tailsift.bus.merge.reader import OrderedReader, PartitionCursor
from tailsift.bus.merge.runs import Run, SentRuns
from tailsift.bus.merge.watermarks import Watermarks
from tailsift.bus.partitioning import by_partition
from tailsift.bus.topics import Topic
from tailsift.formats import Reject
from tailsift.service import log, metrics

_COMMIT_SECONDS = 1
_RECOMMIT_SECONDS = 600  # Kafka expires offsets that nobody commits.


class Share(NamedTuple):
    topic: Topic
    partitions: list[int]

    @property
    def others(self) -> set[int]:
        return set(range(self.topic.partitions)).difference(self.partitions)


async def merge(context: Context, watermarks: Watermarks, layouts: LayoutGate, share: Share) -> None:
    """Runs until it is cancelled. Every task must have committed its switch offset."""
    topic, own = share
    found, ranges = await context.merger_group.read(), await context.admin.offset_ranges(topic)
    # A partition that was added later has no commit.
    committed, committed_at = {n: found.get(n, Commit(ranges[n].start, "0")) for n in own}, time.monotonic()
    cursors = {number: PartitionCursor(each.offset, each.offset) for number, each in committed.items()}
    log.info("merging partitions %s of %s into %s", own, topic.name, context.kafka.merged)
    try:
        async with open_poller(context.kafka, topic.name, own) as poller:
            reader = OrderedReader(poller, context.settings, cursors, topic.partitions, layouts)
            merger = _Merger(context, watermarks, share, reader)
            context.health.beat("merger")
            while True:
                if await merger.step() or poller.is_connected or layouts.is_connected:
                    context.health.beat("merger")
                if (waited := time.monotonic() - committed_at) >= _COMMIT_SECONDS:
                    _report_lag(reader)
                    commits = {n: Commit(at, committed[n].metadata) for n, at in merger.runs.released.items()}
                    if commits != committed or waited > _RECOMMIT_SECONDS:
                        await context.producer.flush()
                        await context.merger_group.write(commits)
                        committed, committed_at = commits, time.monotonic()
    finally:
        context.health.forget("merger")
        metrics.forget_lags("merge")


class _Merger:
    def __init__(self, context: Context, watermarks: Watermarks, share: Share, reader: OrderedReader) -> None:
        self._context, self._watermarks, self._share, self._reader = context, watermarks, share, reader
        self.runs = SentRuns(self._offsets(), *reader.capacity)

    async def step(self) -> bool:
        """Returns True if it sent something, or had to wait for another merger."""
        context, watermarks, share, reader = self._context, self._watermarks, self._share, self._reader
        if is_full := self.runs.is_full:
            await watermarks.changed()
        else:
            for fetch in await reader.fetch():
                await context.check_source(share.topic.name)
                fetch.report_lost()
        others = watermarks.lowest(share.others)
        if is_full or math.isfinite(others):
            reader.aligner.active_at = time.monotonic()
        blocks, rejects, watermark = await context.read(lambda: self._next_blocks(is_full, others))
        await self._send(blocks, rejects)
        if share.others:
            is_behind = any(cursor.is_behind for cursor in reader.cursors.values())
            await watermarks.report(share.partitions, watermark, is_full or is_behind)
        return is_full or bool(blocks)

    def _offsets(self) -> dict[int, int]:
        return {number: self._reader.offset(number) for number in self._share.partitions}

    def _next_blocks(
        self, is_full: bool, others: float
    ) -> tuple[dict[int, list[bytes]], list[Reject], float]:
        context = self._context
        requests, rejects = (pl.DataFrame(), []) if is_full else self._reader.take()
        groups = dict(by_partition(requests, context.settings, context.partitions))
        last_time, size = (requests[TIME][-1], int(requests[SIZE].to_numpy().sum())) if groups else (0, 0)
        self.runs.add(Run(last_time, len(requests), size, list(groups), self._offsets()))
        watermark = self.runs.watermark(-math.inf if is_full else self._reader.aligner.watermark)
        release, waiting = self.runs.release(min(watermark, others))
        groups = dict.fromkeys(waiting, pl.DataFrame()) | groups
        blocks = {
            task: to_blocks(group, release, context.kafka.batch_bytes) for task, group in groups.items()
        }
        return blocks, rejects, watermark

    async def _send(self, blocks: dict[int, list[bytes]], rejects: list[Reject]) -> None:
        producer, kafka, key = self._context.producer, self._context.kafka, self._share.topic.id.encode()
        # Each block waits for the one before it in its partition, because a task could not notice a gap.
        for one_each in zip_longest(*blocks.values()):
            sending = ((task, block) for task, block in zip(blocks, one_each, strict=True) if block)
            await asyncio.gather(
                *(producer.send_and_wait(kafka.merged, n, [each], [key]) for n, each in sending)
            )
        await producer.send_rejects(0, rejects)
        metrics.count_rejects(rejects, kafka.rejects_topic)


def _report_lag(reader: OrderedReader) -> None:
    for number, cursor in reader.cursors.items():
        metrics.LAG.labels("merge", number).set(cursor.fetched - reader.offset(number) + (cursor.lag or 0))
        metrics.note_delay("merge", number, cursor.timestamp if cursor.is_behind else None)
