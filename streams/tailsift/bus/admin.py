"""Questions and orders that need no consumer: offsets, topics and deletions."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from typing import TypeVar

from kafka import KafkaAdminClient, TopicPartition, errors
from kafka.admin import OffsetSpec
from kafka.structs import OffsetAndMetadata

from tailsift.bus.clients import client_options
from tailsift.errors import TailsiftError
from tailsift.service import log
from tailsift.settings.kafka import KafkaSettings

Answer = TypeVar("Answer")
_RETRY_SECONDS = 0.5


class _Complaint(logging.Handler):
    """kafka-python logs why a connection failed, and then raises a mere timeout."""

    text = ""

    def emit(self, record: logging.LogRecord) -> None:
        if str(record.msg).startswith("Bootstrap connection"):
            cause = record.getMessage().partition("failed: ")[2].rpartition(" (backoff")[0]
            # A broker hangs up after refusing a password, and the client may notice that first.
            if not self.text or "Authentication" in cause:
                self.text = cause


_complaint = _Complaint()
_its_log = logging.getLogger("kafka")
_its_log.addHandler(_complaint)
_its_log.setLevel(logging.WARNING)
_its_log.propagate = False


def connect_admin(kafka: KafkaSettings) -> KafkaAdminClient:
    _complaint.text = ""
    try:
        return KafkaAdminClient(**client_options(kafka), bootstrap_timeout_ms=1000 * kafka.connect_seconds)
    except errors.KafkaError as error:
        cause = _complaint.text or str(error)
        if "disconnected" in cause and kafka.protocol.startswith("SASL"):
            cause += ". If authentication failed, check kafka.username, its password and kafka.sasl_mechanism"
        raise TailsiftError(
            f"no Kafka broker answered at {kafka.broker} within {kafka.connect_seconds:g} s, over"
            f" {kafka.protocol}: {cause}"
        ) from None


class Admin:
    """Each call outlasts a broker that is away, and raises if the broker refuses."""

    def __init__(self, kafka: KafkaSettings) -> None:
        self._kafka = kafka
        self._client: KafkaAdminClient | None = None
        self._turn = asyncio.Lock()

    async def ask(self, question: Callable[[KafkaAdminClient], Answer]) -> Answer:
        async with self._turn:
            while True:
                try:
                    self._client = self._client or await asyncio.to_thread(connect_admin, self._kafka)
                    return await asyncio.to_thread(question, self._client)
                except TailsiftError as error:
                    log.warning("trying again, because %s", error)
                except errors.KafkaError as error:
                    # The client's own errors, as for a partition with no leader, do not say that they pass.
                    if isinstance(error, errors.BrokerResponseError) and not error.retriable:
                        raise TailsiftError(f"Kafka refused the worker: {error}") from None
                    log.warning("trying again after %s", error)
                    # A new client forgets leaders and coordinators that have moved.
                    await asyncio.to_thread(self.close)
                await asyncio.sleep(_RETRY_SECONDS)

    def close(self) -> None:
        client, self._client = self._client, None
        if client:
            client.close()

    async def committed(self, group: str, topic: str) -> dict[int, tuple[int, str]]:
        """Each partition's offset and the note that was committed with it."""
        found = (await self.ask(lambda client: client.list_group_offsets(group)))[group]
        return {
            place.partition: (entry.offset, entry.metadata)
            for place, entry in found.items()
            if place.topic == topic and entry.offset >= 0
        }

    async def commit(self, group: str, topic: str, entries: Mapping[int, tuple[int, str]]) -> None:
        """For a group that has no members, and serves only to keep offsets."""
        offsets = {
            TopicPartition(topic, partition): OffsetAndMetadata(offset, note, None)
            for partition, (offset, note) in entries.items()
        }

        def order(client: KafkaAdminClient) -> None:
            for result in client.alter_group_offsets(group, offsets).values():
                if result is not errors.NoError:
                    raise result(f"the offsets of {group}")

        await self.ask(order)

    async def bounds(self, topic: str, partitions: int) -> list[range]:
        """The offsets that each partition holds."""
        firsts = await self._offsets(topic, partitions, OffsetSpec.EARLIEST)
        return list(map(range, firsts, await self._offsets(topic, partitions, OffsetSpec.LATEST)))

    async def since(self, topic: str, partitions: int, time: float) -> list[range]:
        """Each partition's offsets from its first record that Kafka stamped at `time` or later."""
        ends = await self._offsets(topic, partitions, OffsetSpec.LATEST)
        firsts = await self._offsets(topic, partitions, max(int(1000 * time), 0))
        return [range(end if first < 0 else first, end) for first, end in zip(firsts, ends, strict=True)]

    async def delete_before(self, topic: str, partition: int, offset: int) -> None:
        await self.ask(lambda client: client.delete_records({TopicPartition(topic, partition): offset}))

    async def _offsets(self, topic: str, partitions: int, which: int) -> list[int]:
        places = [TopicPartition(topic, partition) for partition in range(partitions)]
        found = await self.ask(lambda client: client.list_partition_offsets(dict.fromkeys(places, which)))
        return [found[place].offset for place in places]
