"""A worker's inline check and decisions API.

Any worker takes a check, and passes it to the one that has the lane. They find each other through the
offsets of a group, `GROUP.edge`, where each notes its address beside the lanes that it runs.
"""

import asyncio
import socket
import threading
from functools import partial

import aiohttp

from tailsift.bus.admin import Admin
from tailsift.bus.context import Context
from tailsift.bus.merge.homes import homes_of
from tailsift.bus.rules import RulesTopic
from tailsift.bus.scoring import Scorer
from tailsift.edge import log
from tailsift.edge.checking.batches import Batches
from tailsift.edge.checking.checker import Checker
from tailsift.edge.checking.endpoints import check_routes
from tailsift.edge.checking.local_checker import LocalChecker
from tailsift.edge.checking.messages import CheckRequest, OnAnswer, columns_of
from tailsift.edge.checking.peers import Peers, peer_routes
from tailsift.engine import Engine
from tailsift.formats.inline_requests import clients_of
from tailsift.service.endpoints import serve_checks, serve_decisions
from tailsift.service.listeners import Job
from tailsift.settings import Settings
from tailsift.settings.worker import address_of, host_and_port

_LOOK_SECONDS = 1


def edge_jobs(context: Context, scorer: Scorer) -> list[Job]:
    edge, jobs = context.settings.edge, list[Job]()
    if edge.check_address:
        jobs.append(_check(context, scorer, edge.check_address))
    if edge.decisions_address:
        jobs.append(_decide(context.settings, edge.decisions_address))
    return jobs


class _Router:
    def __init__(self, context: Context, scorer: Scorer, peers: Peers) -> None:
        self._context, self._scorer, self._peers = context, scorer, peers
        self._owners: dict[int, str] = {}
        # The one thread that counts also checks, so the two never meet.
        self.local = LocalChecker(context.settings, self._engine_of, context.compute)
        seconds = context.settings.edge.check_ms / 1000
        self._splitting = Batches[CheckRequest, int](self._lanes_by_client, seconds, if_late=-1, if_failed=-1)

    def ask(self, ask: CheckRequest, then: OnAnswer) -> None:
        if ask.site.name in self._context.settings.kafka.split_sites:
            self._splitting.ask(ask, partial(self._to_owner, ask, then))
        else:
            self._to_owner(ask, then, ask.site.shard % self._context.lanes)

    async def keep_directory(self, own: str) -> None:
        kafka = self._context.settings.kafka
        admin, group = Admin(kafka), f"{kafka.group}.edge"  # a client of its own holds up no checkpoint
        try:
            while True:
                noted = {
                    lane: note for lane, (_, note) in (await admin.committed(group, kafka.merged)).items()
                }
                self._owners = {lane: address for lane, address in noted.items() if address not in (own, "")}
                if new := {
                    lane.number: (0, own) for lane in self._scorer.lanes if noted.get(lane.number) != own
                }:
                    await admin.commit(group, kafka.merged, new)
                await asyncio.sleep(_LOOK_SECONDS)
        finally:
            threading.Thread(target=admin.close, daemon=True).start()

    def _to_owner(self, ask: CheckRequest, then: OnAnswer, lane: int) -> None:
        if self._scorer.lane(lane) is None and (owner := self._owners.get(lane)):
            self._peers.ask(owner, CheckRequest(ask.values, ask.site, lane), then)
        else:
            self.local.ask(CheckRequest(ask.values, ask.site, lane), then)

    def _engine_of(self, number: int) -> Engine | None:
        lane = self._scorer.lane(number)
        return lane.engine if lane else None

    async def _lanes_by_client(self, asks: list[CheckRequest]) -> list[int]:
        settings = self._context.settings
        clients = clients_of(columns_of([ask.values for ask in asks]), settings)
        return [int(lane) for lane in homes_of(clients, settings, self._context.lanes)]


async def _check(context: Context, scorer: Scorer, address: tuple[str, int]) -> None:
    settings = context.settings
    host, port = address_of("edge.advertise", settings.edge.advertise) or address
    host = socket.gethostname() if host in ("0.0.0.0", "::") else host
    async with aiohttp.ClientSession() as session:
        router = _Router(context, scorer, Peers(settings, session))
        routes = check_routes(Checker(settings, router.ask), settings) | peer_routes(router.local)
        await asyncio.gather(
            serve_checks(address, routes), router.keep_directory(host_and_port((host, port)))
        )


async def _decide(settings: Settings, address: tuple[str, int]) -> None:
    topic = await asyncio.to_thread(RulesTopic, settings.kafka, log.warning)

    async def follow() -> None:
        while True:
            await asyncio.to_thread(topic.refresh, 0.5)

    await asyncio.gather(serve_decisions(address, topic.book, settings), follow())
