"""A worker's jobs for its operator: it applies corrections and new settings, and reports its status."""

import asyncio
from collections import defaultdict
from functools import partial

import msgspec

from tailsift.bus.context import Context
from tailsift.bus.scoring import Scorer
from tailsift.service.operating.engine_status import status_of
from tailsift.service.operating.reloading import Reloader
from tailsift.service.operating.status import Heartbeat

_POLL_SECONDS = 0.1


async def operate(context: Context, scorer: Scorer, reloader: Reloader) -> None:
    heartbeats = defaultdict[int, Heartbeat](Heartbeat)
    while True:
        await asyncio.sleep(_POLL_SECONDS)
        context.settings = reloader.reloaded(context.settings)
        if scorer.is_leader:
            await scorer.corrections.expire()
        await scorer.correct()
        for task in scorer.tasks:
            corrected = task.position.corrections_end
            if heartbeats[task.partition].is_due(
                task.position.progress, (corrected, task.settings, len(task.position.silenced))
            ):
                backlog = scorer.lags.get(task.partition)
                status = await context.compute(
                    partial(status_of, task.engine, task.clocks, task.silences, corrected, backlog)
                )
                await context.producer.send(
                    context.kafka.status, task.partition, [msgspec.json.encode(status)]
                )
