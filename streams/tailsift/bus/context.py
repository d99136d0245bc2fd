"""What all parts of a running worker share."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from tailsift.bus.admin import Admin, GroupOffsets, Result
from tailsift.bus.producer import Producer
from tailsift.service.health import Health
from tailsift.settings import Settings


class Context:
    def __init__(self, settings: Settings, producer: Producer, health: Health) -> None:
        self.settings, self.producer, self.health = settings, producer, health
        self.kafka, self.topics = settings.kafka, producer.topics
        self.partitions = self.topics[self.kafka.changelog].partitions  # The requests topic may have more.
        self.admin = Admin(self.kafka)
        self.merger_group = GroupOffsets(self.admin, f"{self.kafka.group}.merger", self.kafka.requests_topic)
        self._thread = ThreadPoolExecutor(1, "compute")

    async def compute(self, work: Callable[[], Result]) -> Result:
        """Run `work` in a thread while results go out. It is always the same thread, to reuse its memory."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)
