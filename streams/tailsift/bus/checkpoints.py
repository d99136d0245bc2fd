"""A lane's saved states. The shards go to the checkpoints topic in chunks, and then a manifest that vouches
for them goes to the Faust table. Recovery reads the small table, and then the chunks of one checkpoint.

- A checkpoint is written only after the broker has all the output before it. Any whole one is therefore
  safe to resume from, even one from a worker that had lost the partition without knowing.
- Chunks carry their checkpoint's key, which is never used twice, so two writers cannot spoil each other's.
- A checkpoint is deleted only when a later one is whole.
"""

import asyncio
import hashlib
import secrets
from collections.abc import AsyncGenerator, Mapping, MutableMapping
from contextlib import aclosing
from dataclasses import dataclass, field

import msgspec
from aiokafka import TopicPartition

from tailsift.bus.admin import Admin
from tailsift.bus.lanes import Position
from tailsift.bus.polling import open_poller
from tailsift.bus.publisher import Publisher
from tailsift.bus.topics import Topic
from tailsift.engine import Engine, saving
from tailsift.errors import TailsiftError
from tailsift.service import log
from tailsift.settings import Settings

FORMAT = 1
_MOST_TOMBSTONES = 100  # so that they fit in the manifest's batch

Table = MutableMapping[bytes, bytes]


class _Versioned(msgspec.Struct):
    format: int


class Manifest(_Versioned):
    key: str  # partition/progress/nonce
    position: Position
    shards: list[tuple[int, str]] = []  # the size and SHA-256 of each
    first: int = 0  # the offsets between which their chunks lie
    end: int = 0

    @property
    def size(self) -> int:
        return sum(size for size, _ in self.shards)


@dataclass
class CheckpointStore:
    settings: Settings
    topics: Mapping[str, Topic]
    publisher: Publisher
    admin: Admin
    table: Table = field(default_factory=dict)  # as Faust recovered it

    def progress(self, partition: int) -> int:
        """How far the latest checkpoint got, whole or not."""
        return max(map(_progress, self._keys(partition)), default=-1)

    async def load(self, partition: int) -> tuple[Manifest, Engine] | None:
        """The latest whole checkpoint, or None if none was ever finished."""
        keys = sorted(self._keys(partition), key=_progress, reverse=True)
        for key in keys:
            manifest = self._manifest(key)
            if manifest and (engine := await self._engine(partition, manifest)):
                return manifest, engine
            log.warning("the checkpoint %s is torn; trying the one before", key.decode())
        if keys:
            raise TailsiftError(f"every checkpoint in {self.settings.kafka.checkpoints} is damaged")
        return None

    def begin(self, partition: int, position: Position) -> Manifest:
        key = f"{partition}/{position.progress}/{secrets.token_hex(8)}"
        return Manifest(FORMAT, key, position.copy())

    async def add(self, partition: int, manifest: Manifest, snapshot: saving.Snapshot) -> None:
        kafka, key = self.settings.kafka, manifest.key.encode()
        packed = await asyncio.to_thread(snapshot.pack)
        for start in range(0, len(packed), kafka.batch_bytes):
            chunk = packed[start : start + kafka.batch_bytes]
            offset = await self.publisher.deliver(self.topics[kafka.checkpoints], partition, [chunk], [key])
            manifest.first, manifest.end = manifest.first if manifest.end else offset, offset + 1
        manifest.shards.append((len(packed), await asyncio.to_thread(_digest, packed)))

    async def finish(self, partition: int, manifest: Manifest, previous: Manifest | None) -> None:
        """Make the checkpoint count, and delete those before `previous`, which is known to be whole."""
        kafka, key, value = self.settings.kafka, manifest.key.encode(), msgspec.json.encode(manifest)
        kept_from = previous.position.progress if previous else 0
        stale = [old for old in self._keys(partition) if _progress(old) < kept_from][:_MOST_TOMBSTONES]
        await self.publisher.flush()
        # Faust's recovery waits for the log's last record, so that must not be a tombstone, which goes.
        values = [*(None for _ in stale), value]
        await self.publisher.deliver(self.topics[kafka.changelog], partition, values, [*stale, key])
        for old in stale:
            self.table.pop(old, None)
        self.table[key] = value
        if previous:
            await self._trim(kafka.checkpoints, partition, previous.first)
            if previous.position.merged_identity == self.topics[kafka.merged].identity:
                await self._trim(kafka.merged, partition, previous.position.merged)

    async def _trim(self, topic: str, partition: int, offset: int) -> None:
        try:
            if offset:
                await self.admin.delete_before(topic, partition, offset)
        except TailsiftError as error:
            log.error("%s will grow, because its old records cannot be deleted: %s", topic, error)

    def _keys(self, partition: int) -> list[bytes]:
        return [key for key in self.table if key.startswith(b"%d/" % partition)]

    def _manifest(self, key: bytes) -> Manifest | None:
        try:
            if (version := msgspec.json.decode(self.table[key], type=_Versioned).format) != FORMAT:
                raise TailsiftError(
                    f"{self.settings.kafka.changelog} holds checkpoints of format {version}, and this"
                    f" version of tailsift reads format {FORMAT}"
                )
            return msgspec.json.decode(self.table[key], type=Manifest)
        except (KeyError, msgspec.DecodeError):
            return None

    async def _engine(self, partition: int, manifest: Manifest) -> Engine | None:
        engine, awaited, packed = Engine(self.settings), list(manifest.shards), bytearray()
        async with aclosing(self._chunks(partition, manifest)) as chunks:
            while awaited and (chunk := await anext(chunks, None)):
                packed += chunk
                if len(packed) >= awaited[0][0]:
                    if await asyncio.to_thread(_digest, packed) != awaited.pop(0)[1]:
                        return None
                    engine.shards.update([await asyncio.to_thread(saving.unpack, packed, self.settings)])
                    packed = bytearray()
        return None if awaited else engine

    async def _chunks(self, partition: int, manifest: Manifest) -> AsyncGenerator[bytes, None]:
        topic, key = self.topics[self.settings.kafka.checkpoints], manifest.key.encode()
        held = (await self.admin.bounds(topic.name, topic.partitions))[partition]
        if manifest.first < held.start or manifest.end > held.stop:
            return
        async with open_poller(self.settings.kafka, topic.name, [partition]) as poller:
            offset = manifest.first
            while offset < manifest.end:
                for fetch in await poller.poll({TopicPartition(topic.name, partition): offset}, 1):
                    offset = fetch.end
                    for record in fetch.records():
                        if record.key == key:
                            yield record.value


def _progress(key: bytes) -> int:
    return int(key.split(b"/")[1])


def _digest(packed: bytes | bytearray) -> str:
    return hashlib.sha256(packed).hexdigest()
