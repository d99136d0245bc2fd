"""Admin requests for a running worker: topics' offsets, groups' offsets, and any other."""

import asyncio
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

from kafka import KafkaAdminClient, TopicPartition, errors
from kafka.admin import OffsetSpec
from kafka.structs import OffsetAndMetadata

from tailsift.bus.connections import connect_admin, raise_unless_retriable
from tailsift.bus.topics import Topic
from tailsift.errors import TailsiftError
from tailsift.service import log
from tailsift.settings.kafka import KafkaSettings

Result = TypeVar("Result")
_RETRY_SECONDS = 0.5


class Admin:
    """Each call is retried while the broker is down, and raises if the broker refuses it."""

    def __init__(self, kafka: KafkaSettings) -> None:
        self._kafka = kafka
        self._client: KafkaAdminClient | None = None
        self._lock = asyncio.Lock()

    async def call(self, request: Callable[[KafkaAdminClient], Result]) -> Result:
        async with self._lock:
            while True:
                try:
                    self._client = self._client or await asyncio.to_thread(connect_admin, self._kafka)
                    return await asyncio.to_thread(request, self._client)
                except TailsiftError as error:
                    log.warning("trying again, because %s", error)
                except errors.KafkaError as error:
                    raise_unless_retriable(error)
                    # A new client forgets leaders and coordinators that have moved.
                    await asyncio.to_thread(self.close)
                await asyncio.sleep(_RETRY_SECONDS)

    def close(self) -> None:
        client, self._client = self._client, None
        if client:
            client.close()

    async def offset_ranges(self, topic: Topic, since: float = 0) -> list[range]:
        """The offsets that each partition holds, or those from its first timestamp at or after `since`."""
        ends = await self._offsets(topic, OffsetSpec.LATEST)
        firsts = await self._offsets(topic, int(1000 * since) if since > 0 else OffsetSpec.EARLIEST)
        return [range(end if first < 0 else first, end) for first, end in zip(firsts, ends, strict=True)]

    async def _offsets(self, topic: Topic, spec: int) -> list[int]:
        tps = [TopicPartition(topic.name, partition) for partition in range(topic.partitions)]
        found = await self.call(lambda client: client.list_partition_offsets(dict.fromkeys(tps, spec)))
        return [found[tp].offset for tp in tps]


class Commit(NamedTuple):
    offset: int
    metadata: str = ""

    def marked(self, topic: Topic) -> "Commit":
        """Kafka keeps commits by the topic's name, and takes them for a new topic of that name too."""
        return Commit(self.offset, f"{self.metadata}@{topic.id}")


class GroupOffsets(NamedTuple):
    """What a consumer group has committed in one topic, by partition."""

    admin: Admin
    group: str
    topic: Topic

    async def read(self) -> dict[int, Commit]:
        """It leaves out those in an earlier topic of the same name. Kafka's tools leave commits unmarked."""
        found, commits = await self.admin.call(lambda client: client.list_group_offsets(self.group)), {}
        for tp, commit in found[self.group].items():
            metadata, _, topic_id = (commit.metadata or "").partition("@")
            if tp.topic == self.topic.name and commit.offset >= 0 and topic_id in ("", self.topic.id):
                commits[tp.partition] = Commit(commit.offset, metadata)
        return commits

    async def write(self, commits: Mapping[int, Commit]) -> None:
        """Kafka allows this only for a group that has no members."""
        offsets = {
            TopicPartition(self.topic.name, partition): OffsetAndMetadata(*commit.marked(self.topic), None)
            for partition, commit in commits.items()
        }

        def alter(client: KafkaAdminClient) -> None:
            for result in client.alter_group_offsets(self.group, offsets).values():
                if result is not errors.NoError:
                    raise result(f"the offsets of {self.group}")

        await self.admin.call(alter)
