"""Gives the console a worker's requests and engines."""

import asyncio
from collections.abc import Callable

from tailsift.bus.context import Context
from tailsift.bus.memory import spare_bytes
from tailsift.bus.scoring import Scorer
from tailsift.service.endpoints import serve_console
from tailsift.web.live_console import Host


def open_console(context: Context, scorer: Scorer) -> None:
    loop = asyncio.get_running_loop()

    def between_batches(work: Callable[[], bytes]) -> bytes:
        return asyncio.run_coroutine_threadsafe(context.compute(work), loop).result()

    def spare() -> int:
        return spare_bytes(context.settings, sum(len(task.engine.shards) for task in scorer.tasks))

    host = Host(lambda: [task.engine for task in scorer.tasks], between_batches, spare)
    if server := serve_console(context.settings, host):
        scorer.on_scored = server.console.add
