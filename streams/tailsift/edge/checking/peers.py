"""Passes questions to the worker that has the state. It answers from its own state, and passes none on."""

from functools import partial
from typing import Annotated

import aiohttp
import msgspec

from tailsift.edge.checking.batches import Batches
from tailsift.edge.checking.local_checker import NO_WORKER, LocalChecker, batches_of
from tailsift.edge.checking.messages import CheckAnswer, CheckRequest, OnAnswer
from tailsift.edge.checking.wire import Reply, Request, Route, response
from tailsift.settings import Settings

_PATH = "/peer"
_Checks = Annotated[list[CheckRequest], msgspec.Meta(min_length=1)]


class Peers:
    def __init__(self, settings: Settings, session: aiohttp.ClientSession) -> None:
        self._settings, self._session = settings, session
        self._batches: dict[
            str, Batches[CheckRequest, CheckAnswer]
        ] = {}  # one each, so that a slow peer delays no other

    def ask(self, address: str, ask: CheckRequest, then: OnAnswer) -> None:
        if address not in self._batches:
            self._batches[address] = batches_of(partial(self._post, address), self._settings)
        self._batches[address].ask(ask, then)

    async def _post(self, address: str, asks: list[CheckRequest]) -> list[CheckAnswer]:
        try:
            async with self._session.post(
                f"http://{address}{_PATH}", data=msgspec.msgpack.encode(asks), allow_redirects=False
            ) as answer:
                answer.raise_for_status()
                rulings = msgspec.msgpack.decode(await answer.read(), type=list[CheckAnswer])
        except aiohttp.ClientConnectionError:
            return [NO_WORKER] * len(asks)
        if len(rulings) != len(asks):
            raise ValueError(f"{address} gave {len(rulings)} answers to {len(asks)} questions")
        return rulings


def peer_routes(local: LocalChecker) -> dict[bytes, Route]:
    def answer(request: Request, reply: Reply) -> None:
        def note(row: int, ruling: CheckAnswer) -> None:
            rulings[row] = ruling
            if len(rulings) == len(asks):
                reply(response(200, body=msgspec.msgpack.encode([rulings[row] for row in range(len(asks))])))

        rulings: dict[int, CheckAnswer] = {}
        try:
            asks = msgspec.msgpack.decode(request.body, type=_Checks)
        except ValueError:
            reply(response(400))
            return
        for row, ask in enumerate(asks):
            local.ask(ask, partial(note, row))

    return {_PATH.encode(): answer}
