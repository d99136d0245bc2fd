"""What all parts of a running worker share."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from tailsift.bus.admin import Admin, GroupOffsets, Result
from tailsift.bus.producer import Producer
from tailsift.bus.topics import Topic, TopicReplacedError, find_topic
from tailsift.service.health import Health
from tailsift.settings import Settings

_UNBROKEN_SECONDS = 0.25  # No topic is deleted, made again and filled in less time than this.


class Context:
    def __init__(self, settings: Settings, producer: Producer, health: Health) -> None:
        self.settings, self.producer, self.health = settings, producer, health
        self.kafka, self.topics = settings.kafka, producer.topics
        self.partitions = self.topics[self.kafka.changelog].partitions  # The requests topic may have more.
        self.admin = Admin(self.kafka)
        requests = self.topics[self.kafka.requests_topic]
        self.merger_group = GroupOffsets(self.admin, f"{self.kafka.group}.merger", requests)
        self._fetched_at: dict[str, float] = {}
        self._thread = ThreadPoolExecutor(1, "compute")
        self._reading_thread = ThreadPoolExecutor(1, "read")

    async def describe(self, name: str) -> Topic | None:
        """The topic as it is now. A broker that has just started may not know it yet."""
        topic = await self.admin.call(lambda client: find_topic(client, name))
        if topic and topic.id != self.topics[name].id:
            raise TopicReplacedError(
                f"{name} was deleted and made again. Restart the worker to read the new one"
            )
        return topic

    async def check_source(self, name: str) -> None:
        """Call this before using a fetch. It goes by the topic's name, and so may come from a new topic."""
        now = time.monotonic()
        if now - self._fetched_at.get(name, 0) > _UNBROKEN_SECONDS:
            await self.describe(name)
        self._fetched_at[name] = now

    async def compute(self, work: Callable[[], Result]) -> Result:
        """Run `work` in a thread while results go out. It is always the same thread, to reuse its memory."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    async def read(self, work: Callable[[], Result]) -> Result:
        """Run `work`, which unpacks or parses and touches no engine, beside whatever is being computed."""
        return await asyncio.get_running_loop().run_in_executor(self._reading_thread, work)
