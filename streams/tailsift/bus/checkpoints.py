"""Saves and loads a partition's state.

The shards go to the checkpoints topic in chunks. A manifest with their checksums then goes to the Faust
table. Recovery reads the small table, and then the chunks of one checkpoint.

- A checkpoint is written only after the broker has all the output before it. Any complete one is therefore
  safe to resume from, even one from a worker that had lost the partition without knowing.
- Chunks carry their checkpoint's key, which is never used twice, so two writers cannot spoil each other's.
- A checkpoint is deleted only when a later one is complete.
- It starts with the settings that decide verdicts, so that requests are scored again under the same ones.
"""

import asyncio
import hashlib
import secrets
from collections.abc import AsyncGenerator, MutableMapping
from contextlib import aclosing
from copy import deepcopy
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
from aiokafka import TopicPartition

from tailsift.bus.admin import Admin
from tailsift.bus.consumers import open_poller
from tailsift.bus.producer import Producer
from tailsift.engine import Engine, saving
from tailsift.errors import TailsiftError
from tailsift.service import log
from tailsift.service.operating.reloading import pack_reloadable, with_reloadable
from tailsift.settings import Settings

FORMAT = 1
_MAX_TOMBSTONES = 100  # They must fit in one batch with the manifest.

Table = MutableMapping[bytes, bytes]


class Position(msgspec.Struct):
    """How far a partition's state has read. Each `name` is the one in stored manifests."""

    progress: int = 0  # It counts the offsets read in both topics, and marks, and so orders checkpoints.
    requests_topic_id: str = msgspec.field(default="", name="identity")
    offsets: list[int] = []  # The next offset to take from each partition of the requests topic.
    switch_offset: int | None = msgspec.field(default=None, name="cut")
    merged_topic_id: str = msgspec.field(default="", name="merged_identity")
    merged_offset: int = msgspec.field(default=0, name="merged")
    clock_offsets: dict[str, float] = {}  # of `LogClocks`, so that the next owner need not measure them
    last_mark: int = 0  # These two are the `serial` and the `end` of the last mark that was applied.
    corrections_end: int = 0
    waiting_from: int | None = None  # the offset of the oldest block of which the sort buffer holds a part
    silenced: dict[str, int] = {}  # of `Silences`


class Manifest(msgspec.Struct):
    format: int
    key: str  # partition/progress/nonce
    position: Position
    shards: list[tuple[int, str]] = []  # the size and SHA-256 of each
    first: int = 0  # The chunks lie between the offsets `first` and `end`.
    end: int = 0
    settings: tuple[int, str] | None = None  # their size and SHA-256, if they come before the shards

    @property
    def size(self) -> int:
        return sum(size for size, _ in self.shards)


class Restored(NamedTuple):
    manifest: Manifest
    engine: Engine
    waiting: bytes  # the packed sort buffer, which follows the shards if it holds anything


@dataclass
class CheckpointStore:
    settings: Settings
    producer: Producer
    admin: Admin
    table: Table = field(default_factory=dict)  # as Faust recovered it

    def progress(self, partition: int) -> int:
        """How far the latest checkpoint got, whether or not it is intact."""
        return max(map(_progress, self._keys(partition)), default=-1)

    async def load(self, partition: int) -> Restored | None:
        """The latest intact checkpoint, or None if none was ever finished."""
        keys = sorted(self._keys(partition), key=_progress, reverse=True)
        for key in keys:
            manifest = self._manifest(key)
            if manifest and (restored := await self._restore(partition, manifest)):
                return restored
            log.warning("the checkpoint %s is incomplete or damaged; trying the one before", key.decode())
        if keys:
            raise TailsiftError(f"every checkpoint in {self.settings.kafka.checkpoints} is damaged")
        return None

    def begin(self, partition: int, position: Position) -> Manifest:
        key = f"{partition}/{position.progress}/{secrets.token_hex(8)}"
        return Manifest(FORMAT, key, deepcopy(position))

    async def add(self, partition: int, manifest: Manifest, snapshot: saving.Snapshot) -> None:
        await self.add_packed(partition, manifest, await asyncio.to_thread(snapshot.pack))

    async def add_packed(self, partition: int, manifest: Manifest, packed: bytes) -> None:
        manifest.shards.append(await self._write(partition, manifest, packed))

    async def add_settings(self, partition: int, manifest: Manifest, settings: Settings) -> None:
        """Call it before anything else is added."""
        manifest.settings = await self._write(partition, manifest, pack_reloadable(settings))

    async def _write(self, partition: int, manifest: Manifest, packed: bytes) -> tuple[int, str]:
        kafka, key = self.settings.kafka, manifest.key.encode()
        for start in range(0, len(packed), kafka.batch_bytes):
            chunk = packed[start : start + kafka.batch_bytes]
            offset = await self.producer.send_and_wait(kafka.checkpoints, partition, [chunk], [key])
            manifest.first, manifest.end = manifest.first if manifest.end else offset, offset + 1
        return len(packed), await asyncio.to_thread(_digest, packed)

    async def finish(self, partition: int, manifest: Manifest, previous: Manifest | None) -> None:
        """Write the manifest, and delete the checkpoints before `previous`, which is known to be intact."""
        kafka, key, value = self.settings.kafka, manifest.key.encode(), msgspec.json.encode(manifest)
        kept_from = previous.position.progress if previous else 0
        stale = [old for old in self._keys(partition) if _progress(old) < kept_from][:_MAX_TOMBSTONES]
        await self.producer.flush()
        # Faust's recovery waits for the last record, so that must not be a tombstone, which Kafka removes.
        values = [*(None for _ in stale), value]
        await self.producer.send_and_wait(kafka.changelog, partition, values, [*stale, key])
        for old in stale:
            self.table.pop(old, None)
        self.table[key] = value
        if previous:
            await self._purge(TopicPartition(kafka.checkpoints, partition), previous.first)
            if previous.position.merged_topic_id == self.producer.topics[kafka.merged].id:
                waiting_from = previous.position.waiting_from
                needed_from = previous.position.merged_offset if waiting_from is None else waiting_from
                await self._purge(TopicPartition(kafka.merged, partition), needed_from)

    async def _purge(self, tp: TopicPartition, offset: int) -> None:
        try:
            if offset:
                await self.admin.call(lambda admin: admin.delete_records({tp: offset}))
        except TailsiftError as error:
            log.error("%s will grow, because its old records cannot be deleted: %s", tp.topic, error)

    def _keys(self, partition: int) -> list[bytes]:
        return [key for key in self.table if key.startswith(b"%d/" % partition)]

    def _manifest(self, key: bytes) -> Manifest | None:
        try:
            if (version := msgspec.json.decode(self.table[key], type=dict)["format"]) != FORMAT:
                raise TailsiftError(
                    f"{self.settings.kafka.changelog} holds checkpoints of format {version}, and this"
                    f" version of tailsift reads format {FORMAT}"
                )
            return msgspec.json.decode(self.table[key], type=Manifest)
        except (KeyError, msgspec.DecodeError):
            return None

    async def _restore(self, partition: int, manifest: Manifest) -> Restored | None:
        """Returns None if a chunk is missing or a checksum is wrong."""
        engine, unread, packed = Engine(self.settings), list(manifest.shards), bytearray()
        unread[:0] = [manifest.settings] if manifest.settings else []
        async with aclosing(self._chunks(partition, manifest)) as chunks:
            while unread and (chunk := await anext(chunks, None)):
                packed += chunk
                if len(packed) >= unread[0][0]:
                    if await asyncio.to_thread(_digest, packed) != unread.pop(0)[1]:
                        return None
                    if len(unread) == len(manifest.shards):
                        engine = Engine(with_reloadable(engine.settings, bytes(packed)))
                    elif not unread and manifest.position.waiting_from is not None:
                        return Restored(manifest, engine, bytes(packed))
                    else:
                        shard = await asyncio.to_thread(saving.unpack, packed, engine.settings)
                        engine.shards.update([shard])
                    packed = bytearray()
        return None if unread else Restored(manifest, engine, b"")

    async def _chunks(self, partition: int, manifest: Manifest) -> AsyncGenerator[bytes, None]:
        topic, key = self.producer.topics[self.settings.kafka.checkpoints], manifest.key.encode()
        available, offset = (await self.admin.offset_ranges(topic))[partition], manifest.first
        if manifest.first < available.start or manifest.end > available.stop:
            return
        async with open_poller(self.settings.kafka, topic.name, [partition]) as poller:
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
