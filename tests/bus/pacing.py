"""Produces requests at a steady rate, and reads the results back, a batch at a time."""

import asyncio
import threading
import time

import polars as pl
from aiokafka import TopicPartition

from tailsift.bus.consumers import open_poller
from tailsift.bus.partitioning import by_partition
from tailsift.bus.producer import open_producer
from tailsift.bus.topics import ensure_topics
from tailsift.formats import request_lines


def numbered(requests, first):
    return requests.with_columns(id=pl.int_range(first, first + len(requests)).cast(pl.String))


def prepare(requests, settings, *, is_keyed=True):
    """Requests as the records of one tick: for some partitions, the lines and their keys."""
    partitions = settings.kafka.partitions
    if is_keyed:
        groups = by_partition(requests, settings, partitions)
        return [(partition, request_lines(some), some["site"]) for partition, some in groups]
    turns = [requests.gather_every(partitions, number) for number in range(partitions)]
    return [(number, request_lines(some), None) for number, some in enumerate(turns) if len(some)]


class PacedProducer(threading.Thread):
    """Sends each of `ticks` when it is due, `seconds` apart. It outlasts a broker's restart."""

    def __init__(self, settings, ticks, seconds):
        super().__init__(daemon=True)
        self._kafka, self._ticks, self._seconds = settings.kafka, ticks, seconds
        self._topic = self._kafka.requests_topic
        self._topics = ensure_topics(self._kafka, [self._topic])
        self.due, self.bytes, self.is_done = [], 0, False
        self.start()

    def run(self):
        asyncio.run(self._send())

    def finish(self):
        self.join()
        assert self.is_done, "the requests were not all sent"

    async def _send(self):
        async with open_producer(self._kafka, self._topics) as producer:
            start = time.time()
            for number, tick in enumerate(self._ticks):
                await asyncio.sleep((due := start + number * self._seconds) - time.time())
                self.due.append(due)
                for partition, lines, sites in tick:
                    self.bytes += len(lines)
                    if sites is None:
                        await producer.send(self._topic, partition, lines.splitlines())
                    else:
                        await producer.send_by_site(self._topic, partition, lines, sites)
            await producer.flush()
        self.is_done = True


def fingerprints(lines):
    """Of verdicts whose ids are numbers."""
    lines = pl.Series(lines, dtype=pl.Binary).cast(pl.String)
    return pl.DataFrame({"id": lines.str.extract(r'^\{"id":"(\d+)"').cast(pl.Int64), "hash": lines.hash()})


def read_all(deployment, kind, summarise):
    """The frames that `summarise` makes of each slice of a topic, as one."""

    async def read():
        frames = []
        async with open_poller(deployment.settings.kafka, deployment.topic(kind), range(len(ends))) as poller:
            offsets = {TopicPartition(*tp): 0 for tp in ends}
            while offsets := {tp: at for tp, at in offsets.items() if at < ends[tp]}:
                for fetch in await poller.poll(offsets, 1):
                    offsets[TopicPartition(fetch.topic, fetch.partition)] = fetch.end
                    frames += map(summarise, fetch.slices())
        return pl.concat(frames)

    ends = deployment.ends(kind)
    return asyncio.run(read())
