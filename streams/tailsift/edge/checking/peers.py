"""Forwards checks to the worker that has the site's state. That worker never forwards them again."""

from functools import partial
from typing import Annotated

import aiohttp
import msgspec

from tailsift.edge.checking.batches import Batches
from tailsift.edge.checking.local_checker import NO_WORKER, LocalChecker, batches_of
from tailsift.edge.checking.messages import CheckAnswer, CheckRequest, OnAnswer
from tailsift.edge.checking.protocol import Reply, Request, Route, response
from tailsift.settings import Settings

_PATH = "/peer"
_Checks = Annotated[list[CheckRequest], msgspec.Meta(min_length=1)]


class Peers:
    def __init__(self, settings: Settings, session: aiohttp.ClientSession) -> None:
        self._settings, self._session = settings, session
        # Each peer has its own, so that a slow peer delays no other.
        self._batches: dict[str, Batches[CheckRequest, CheckAnswer]] = {}

    def ask(self, address: str, check: CheckRequest, then: OnAnswer) -> None:
        if address not in self._batches:
            self._batches[address] = batches_of(partial(self._post, address), self._settings)
        self._batches[address].ask(check, then)

    async def _post(self, address: str, checks: list[CheckRequest]) -> list[CheckAnswer]:
        try:
            async with self._session.post(
                f"http://{address}{_PATH}", data=msgspec.msgpack.encode(checks), allow_redirects=False
            ) as reply:
                reply.raise_for_status()
                answers = msgspec.msgpack.decode(await reply.read(), type=list[CheckAnswer])
        except aiohttp.ClientConnectionError:
            return [NO_WORKER] * len(checks)
        if len(answers) != len(checks):
            raise ValueError(f"{address} gave {len(answers)} answers to {len(checks)} checks")
        return answers


def peer_routes(local: LocalChecker) -> dict[bytes, Route]:
    def route(request: Request, reply: Reply) -> None:
        def note(row: int, answer: CheckAnswer) -> None:
            answers[row] = answer
            if len(answers) == len(checks):
                reply(response(200, body=msgspec.msgpack.encode([answers[at] for at in sorted(answers)])))

        answers: dict[int, CheckAnswer] = {}
        try:
            checks = msgspec.msgpack.decode(request.body, type=_Checks)
        except ValueError:
            reply(response(400))
            return
        for row, check in enumerate(checks):
            local.ask(check, partial(note, row))

    return {_PATH.encode(): route}
