"""Starts a worker, runs its background jobs, and shuts it down."""

import asyncio
import gc
import signal
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from tailsift.allocators import start_again, trim_heap
from tailsift.bus.alerts import notify
from tailsift.bus.compression import unpack
from tailsift.bus.consumers import build_app
from tailsift.bus.context import Context
from tailsift.bus.endpoints import edge_jobs, open_console
from tailsift.bus.fetches import Fetch
from tailsift.bus.memory_limit import check_memory
from tailsift.bus.merge.merger import merge
from tailsift.bus.merge.switchover import Switchover
from tailsift.bus.merge.watermarks import Watermarks
from tailsift.bus.operating import operate
from tailsift.bus.partitioning import first_misplaced
from tailsift.bus.private_apis import FetchApp
from tailsift.bus.producer import open_producer
from tailsift.bus.record_batches import nullable, write_batches
from tailsift.bus.scoring import SAVE_SECONDS, Scorer
from tailsift.bus.tombstones import RuleCleaner
from tailsift.bus.topics import Topic, TopicReplacedError, ensure_topics
from tailsift.edge.checking.local_checker import warm_up
from tailsift.engine import Engine
from tailsift.errors import TailsiftError
from tailsift.kernels.compiler import on_first_compile
from tailsift.service.alerts import Receiver, receivers_of
from tailsift.service.compiling import compile_reviews
from tailsift.service.endpoints import serve_health
from tailsift.service.health import Health
from tailsift.service.listeners import Job
from tailsift.service.operating.reloading import Reloader
from tailsift.settings import Settings

Value = TypeVar("Value")
_LEAVE_SECONDS = 4  # With SAVE_SECONDS, it fits in the 30 s that Kubernetes allows by default.
_SAMPLES = [
    b'{"time": "2024-01-01T00:00:00Z", "ip": "192.0.2.1", "method": "GET", "url": "/"}',
    b'192.0.2.1 - - [01/Jan/2024:00:00:00 +0000] "GET / HTTP/1.1" 200 5 "-" "curl"',
]


def run_worker(
    settings: Settings, load_settings: Callable[[], Settings], give_up: Callable[[str], None]
) -> None:
    """Score until SIGTERM or SIGINT, and raise on any fault. `give_up` must end a process that is stuck.

    Threads that wait for a lost broker may be left behind, so the caller should exit without joining them.
    """
    reloader, health = Reloader(load_settings), serve_health(settings)
    topics = ensure_topics(settings.kafka, settings.kafka.topics)
    check_memory(settings, topics[settings.kafka.changelog].partitions)
    # Kernels are loaded before the worker joins the group, so that no partition waits for the compiler.
    with on_first_compile((compiled := threading.Event()).set):
        _load_kernels(settings)
    if compiled.is_set():
        compile_reviews()
        start_again()
    warm_up(settings)
    gc.freeze()
    health.beat("consumer")
    health.watch(give_up)
    # `asyncio.run` would wait for tasks that a lost broker has left hanging.
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    loop.run_until_complete(_serve(settings, topics, health, reloader))


def _load_kernels(settings: Settings) -> None:
    (batch,) = write_batches(nullable(_SAMPLES), nullable(_SAMPLES), (), 1 << 10, "none")
    pieces = unpack(memoryview(batch.sealed(0, 0, 0)))
    (records,) = Fetch("", 0, 0, len(_SAMPLES), 0, True, deque([pieces])).slices()
    requests, _, rows = records.parse(settings)
    first_misplaced(records, requests, rows, settings, 1)
    Engine(settings).process(requests)


async def _serve(settings: Settings, topics: dict[str, Topic], health: Health, reloader: Reloader) -> None:
    told_to_stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, told_to_stop.set)
    async with open_producer(settings.kafka, topics) as producer:
        context = Context(settings, producer, health)
        scorer = Scorer(context, lambda offsets: app.commit_sources(offsets))
        open_console(context, scorer)
        app: FetchApp = build_app(settings.kafka, scorer)
        health.has_partitions_running = lambda: scorer.is_ready
        jobs = [_run(app), told_to_stop.wait(), *_jobs(context, scorer), operate(context, scorer, reloader)]
        tasks = list(map(asyncio.create_task, jobs))
        try:
            ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in ended:
                task.result()
            scorer.partitions = set()
            try:
                await asyncio.wait_for(scorer.stop(), SAVE_SECONDS)
            except TimeoutError:
                raise TailsiftError(
                    f"the broker took no checkpoint within {SAVE_SECONDS} s; the next worker will go on"
                    " from the last one"
                ) from None
            for task in filter(asyncio.Task.done, tasks):
                task.result()
            if app.crash_reason:
                raise app.crash_reason
        except TopicReplacedError:
            await scorer.salvage()
            raise
        finally:
            for task in tasks[1:]:
                task.cancel()
            # Leaving the group hands the partitions over at once, not when the session times out.
            await asyncio.wait([asyncio.create_task(app.stop())], timeout=_LEAVE_SECONDS)


def _jobs(context: Context, scorer: Scorer) -> list[Job]:
    switchover, receivers = Switchover(context, scorer), receivers_of(context.settings.alerts)
    watermarks = Watermarks(context)

    def if_leader(receiver: Receiver) -> Receiver | None:
        return receiver if scorer.is_leader else None

    return [
        scorer.score_parsed(),
        _every(0.05, scorer.start_assigned),
        _every(1, scorer.commit),
        _every(min(1, context.settings.kafka.checkpoint_seconds), scorer.save_due),
        _every(2, trim_heap),
        _every(2, scorer.end_silent_incidents),
        _every(0.5, switchover.poll),
        _every(5, switchover.refresh_topic),
        _run_while(switchover.share, partial(merge, context, watermarks, scorer.layouts)),
        _run_while(
            lambda: (share := switchover.share()) and bool(share.others), lambda _: watermarks.follow()
        ),
        _run_while(lambda: scorer.layouts.is_holding, lambda _: scorer.layouts.investigate()),
        *(_run_while(partial(if_leader, each), partial(notify, context)) for each in receivers),
        scorer.corrections.follow(),
        RuleCleaner(context, scorer).run(),
        *edge_jobs(context, scorer),
    ]


async def _run(app: FetchApp) -> None:
    await app.start()
    await app.wait_until_stopped()
    raise app.crash_reason or TailsiftError("Faust stopped without being told to")


async def _every(seconds: float, work: Callable[[], Awaitable[None]]) -> None:
    while True:
        await asyncio.sleep(seconds)
        await work()


async def _run_while(condition: Callable[[], Value | None], job: Callable[[Value], Job]) -> None:
    """Run the job on the condition's value while that is true, and restart it when that value changes."""
    while True:
        if not (current := condition()):
            await asyncio.sleep(0.1)
            continue
        task = asyncio.create_task(job(current))
        try:
            while condition() == current and not task.done():
                if (await asyncio.wait([task], timeout=0.1))[0]:
                    task.result()
        finally:
            task.cancel()
        await asyncio.wait([task])
