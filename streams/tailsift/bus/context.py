"""What all parts of a running worker share."""

import asyncio
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from tailsift.bus.admin import Admin
from tailsift.bus.checkpoints import CheckpointStore
from tailsift.bus.merge.ledger import Ledger
from tailsift.bus.publisher import Publisher
from tailsift.bus.results import Results
from tailsift.bus.topics import Topic
from tailsift.service.health import Health
from tailsift.settings import Settings

Answer = TypeVar("Answer")


class Context:
    def __init__(
        self, settings: Settings, topics: Mapping[str, Topic], publisher: Publisher, health: Health
    ) -> None:
        self.settings, self.topics, self.publisher, self.health = settings, topics, publisher, health
        self.lanes = topics[settings.kafka.changelog].partitions
        self.admin = Admin(settings.kafka)
        self.results = Results(settings.kafka, topics, publisher)
        self.ledger = Ledger(self.admin, settings.kafka)
        self.checkpoints = CheckpointStore(settings, topics, publisher, self.admin)
        self._thread = ThreadPoolExecutor(1, "compute")

    async def compute(self, work: Callable[[], Answer]) -> Answer:
        """In a thread, so that earlier results go out meanwhile; always the same one, to reuse its memory."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)
