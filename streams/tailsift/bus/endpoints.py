"""A worker's console, inline check and decisions API.

Any worker accepts a check, and forwards it to the worker that owns the site's partition. To find each other,
workers commit their addresses as offset metadata of their partitions, in the group `GROUP.edge`.
"""

import asyncio
import hashlib
import socket
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path

import aiohttp
import platformdirs

from tailsift.bus.admin import Admin, Commit, GroupOffsets
from tailsift.bus.challenge_secret import shared_secret
from tailsift.bus.context import Context
from tailsift.bus.controls import open_controls
from tailsift.bus.memory_limit import spare_bytes
from tailsift.bus.partitioning import partitions_of
from tailsift.bus.rules import RulesTopic
from tailsift.bus.scoring import Scorer
from tailsift.edge import log
from tailsift.edge.challenge.gate import Gate
from tailsift.edge.checking.batches import Batches
from tailsift.edge.checking.checker import Checker
from tailsift.edge.checking.endpoints import check_routes
from tailsift.edge.checking.local_checker import LocalChecker
from tailsift.edge.checking.messages import CheckRequest, OnAnswer, Site, columns_of
from tailsift.edge.checking.peers import Peers, peer_routes
from tailsift.engine import Engine
from tailsift.formats.inline_requests import clients_of
from tailsift.service.endpoints import serve_checks, serve_console, serve_decisions
from tailsift.service.listeners import Job
from tailsift.service.operating.routes import operations
from tailsift.settings import Settings
from tailsift.settings.worker import address_of, host_and_port
from tailsift.web.live_console import Host

_REFRESH_SECONDS = 1


def open_console(context: Context, scorer: Scorer) -> None:
    loop = asyncio.get_running_loop()

    def between_batches(work: Callable[[], bytes]) -> bytes:
        return asyncio.run_coroutine_threadsafe(context.compute(work), loop).result()

    def spare() -> int:
        return spare_bytes(context.settings, sum(len(task.engine.shards) for task in scorer.tasks))

    def folder() -> Path:
        """Several workers may share a machine, and each has a port of its own."""
        name = f"{context.kafka.broker} {context.kafka.group} {context.settings.console.address}"
        return (
            platformdirs.user_state_path("tailsift")
            / f"console-{hashlib.sha256(name.encode()).hexdigest()[:16]}"
        )

    routes = operations(partial(open_controls, context.kafka, log.warning))
    host = Host(
        lambda: [task.engine for task in scorer.tasks],
        between_batches,
        spare,
        routes,
        context.health.not_ready,
        folder,
    )
    if server := serve_console(context.settings, host):
        scorer.console = server.console


def edge_jobs(context: Context, scorer: Scorer) -> list[Job]:
    edge, jobs = context.settings.edge, list[Job]()
    if edge.check_address:
        jobs.append(_serve_check(context, scorer, edge.check_address))
    if edge.decisions_address:
        jobs.append(_serve_decisions(context.settings, edge.decisions_address))
    return jobs


class _Router:
    def __init__(self, context: Context, scorer: Scorer, peers: Peers) -> None:
        self._context, self._scorer, self._peers = context, scorer, peers
        self._owners: dict[int, str] = {}
        # Checks run in the scoring thread, so they never see a half-updated engine.
        self.local = LocalChecker(context.settings, self._engine_of, context.compute, self._offset_of)
        seconds = context.settings.edge.check_ms / 1000
        self._splitting = Batches[CheckRequest, int](self._partitions_of, seconds, if_late=-1, if_failed=-1)

    def ask(self, request: CheckRequest, on_answer: OnAnswer) -> None:
        if request.site.name in self._context.settings.kafka.split_sites:
            self._splitting.ask(request, partial(self._to_owner, request, on_answer))
        else:
            self._to_owner(request, on_answer, request.site.shard % self._context.partitions)

    async def exchange_addresses(self, own: str) -> None:
        kafka = self._context.settings.kafka
        admin = Admin(kafka)  # It has its own client, so that it cannot delay a checkpoint.
        group = GroupOffsets(admin, f"{kafka.group}.edge", self._context.topics[kafka.merged])
        try:
            while True:
                owners = {number: commit.metadata for number, commit in (await group.read()).items()}
                self._owners = {number: owner for number, owner in owners.items() if owner not in (own, "")}
                if new := [number for number in self._scorer.running if owners.get(number) != own]:
                    await group.write(dict.fromkeys(new, Commit(0, own)))
                await asyncio.sleep(_REFRESH_SECONDS)
        finally:
            threading.Thread(target=admin.close, daemon=True).start()

    def _to_owner(self, request: CheckRequest, on_answer: OnAnswer, partition: int) -> None:
        if partition not in self._scorer.running and (owner := self._owners.get(partition)):
            self._peers.ask(owner, CheckRequest(request.values, request.site, partition), on_answer)
        else:
            self.local.ask(CheckRequest(request.values, request.site, partition), on_answer)

    def _engine_of(self, partition: int) -> Engine | None:
        task = self._scorer.running.get(partition)
        return task.engine if task else None

    def _offset_of(self, partition: int, site: Site) -> float:
        task = self._scorer.running.get(partition)
        return task.clocks.offset(*site) if task else 0

    async def _partitions_of(self, requests: list[CheckRequest]) -> list[int]:
        settings = self._context.settings
        clients = clients_of(columns_of([request.values for request in requests]), settings)
        return list(map(int, partitions_of(clients, settings, self._context.partitions)))


async def _serve_check(context: Context, scorer: Scorer, address: tuple[str, int]) -> None:
    settings = context.settings
    host, port = address_of("edge.advertise", settings.edge.advertise) or address
    host = socket.gethostname() if host in ("0.0.0.0", "::") else host
    async with aiohttp.ClientSession() as session:
        router = _Router(context, scorer, Peers(settings, session))
        gate = Gate(settings.edge.challenge_secret or await shared_secret(settings.kafka), settings)
        routes = check_routes(Checker(settings, router.ask), gate, settings) | peer_routes(router.local)
        own = host_and_port((host, port))
        await asyncio.gather(serve_checks(address, routes), router.exchange_addresses(own))


async def _serve_decisions(settings: Settings, address: tuple[str, int]) -> None:
    topic = await asyncio.to_thread(RulesTopic, settings.kafka, log.warning)

    async def follow() -> None:
        while True:
            await asyncio.to_thread(topic.refresh, 0.5)

    await asyncio.gather(serve_decisions(address, topic.book, settings), follow())
