"""Reads the whole requests topic, and writes it to the merged topic in one order, a block for each lane."""

import asyncio
import time
from itertools import zip_longest

from tailsift.bus.context import Context
from tailsift.bus.fetches import note_losses
from tailsift.bus.merge.blocks import to_blocks
from tailsift.bus.merge.feed import Feed
from tailsift.bus.merge.homes import by_home
from tailsift.bus.merge.ledger import Entry
from tailsift.bus.polling import open_poller
from tailsift.formats import Reject
from tailsift.service import log, metrics

_NOTE_SECONDS = 1
_RENEW_SECONDS = 600  # Kafka forgets offsets that nobody commits


async def merge(context: Context, partitions: int) -> None:
    """Runs until it is cancelled. Every lane must have made its cut."""
    kafka, ledger = context.settings.kafka, context.ledger
    noted, noted_at = await ledger.read(), time.monotonic()
    for number, held in enumerate(await context.admin.bounds(kafka.requests_topic, partitions)):
        noted.setdefault(number, Entry(0, held.start))  # a partition that was added later
    log.info("merging the %d partitions of %s into %s", partitions, kafka.requests_topic, kafka.merged)
    try:
        async with open_poller(kafka, kafka.requests_topic, range(partitions)) as poller:
            feed = Feed(
                poller, context.settings, {number: noted[number].offset for number in range(partitions)}
            )
            context.health.beat("merger")
            while True:
                for fetch in await feed.fetch():
                    note_losses(fetch)
                blocks, rejects = await context.compute(lambda: _next_blocks(context, feed))
                await _send(context, blocks, rejects)
                if blocks or poller.is_heard:
                    context.health.beat("merger")
                if (waited := time.monotonic() - noted_at) >= _NOTE_SECONDS:
                    _measure(feed)
                    entries = {number: Entry(noted[number].cut, at) for number, at in feed.offsets().items()}
                    if entries != noted or waited > _RENEW_SECONDS:
                        await context.publisher.flush()
                        await ledger.write(entries)
                        noted, noted_at = entries, time.monotonic()
    finally:
        context.health.forget("merger")
        metrics.forget_lags("merge")


def _next_blocks(context: Context, feed: Feed) -> tuple[dict[int, list[bytes]], list[Reject]]:
    requests, rejects = feed.take()
    homes = by_home(requests, context.settings, context.lanes) if len(requests) else ()
    return {home: list(to_blocks(some, context.settings.kafka.batch_bytes)) for home, some in homes}, rejects


async def _send(context: Context, blocks: dict[int, list[bytes]], rejects: list[Reject]) -> None:
    kafka = context.settings.kafka
    topic, key = context.topics[kafka.merged], context.topics[kafka.requests_topic].identity.encode()
    # A lane's next block waits for the one before. If that were refused, the lane would never miss it.
    for wave in zip_longest(*blocks.values()):
        sending = [(home, block) for home, block in zip(blocks, wave, strict=True) if block]
        await asyncio.gather(
            *(context.publisher.deliver(topic, home, [block], [key]) for home, block in sending)
        )
    await context.results.send_rejects(0, rejects)
    metrics.count_rejects(rejects, kafka.rejects_topic)


def _measure(feed: Feed) -> None:
    for number, offset in feed.offsets().items():
        source = feed.sources[number]
        metrics.LAG.labels("merge", number).set(source.fetched - offset + (source.lag or 0))
        metrics.note_delay("merge", number, source.stamp if source.is_behind else None)
