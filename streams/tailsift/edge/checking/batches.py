"""Lets many callers each ask one question of a function that answers a list of them."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

from tailsift.edge import log

Question = TypeVar("Question")
Answer = TypeVar("Answer")

_MOST_AT_ONCE = 512
# The pause between batches under load. Without it, batches of two or three would take the whole core.
_GATHER_SECONDS = 0.001


class Batches(Generic[Question, Answer]):
    """One batch is under way at a time, and the next is whatever has come meanwhile.

    Answers come by callback, since a task for each question would cost more than judging it.
    """

    def __init__(
        self,
        answer: Callable[[list[Question]], Awaitable[Sequence[Answer]]],
        seconds: float,
        *,
        if_late: Answer,
        if_failed: Answer,
    ) -> None:
        self._answer, self._seconds, self._if_late, self._if_failed = answer, seconds, if_late, if_failed
        self._waiting: list[tuple[Question, Callable[[Answer], None], float]] = []
        self._task: asyncio.Task[None] | None = None

    def ask(self, question: Question, reply: Callable[[Answer], None]) -> None:
        self._waiting.append((question, reply, time.monotonic() + self._seconds))
        self._task = self._task or asyncio.create_task(self._work())

    async def _work(self) -> None:
        try:
            while self._waiting:
                batch, self._waiting = self._waiting[:_MOST_AT_ONCE], self._waiting[_MOST_AT_ONCE:]
                questions, callbacks, deadlines = zip(*batch, strict=True)
                answers = await self._answer_by(deadlines[0], list(questions))
                for reply, answer in zip(callbacks, answers, strict=True):
                    reply(answer)
                if len(batch) > 1 and len(self._waiting) < _MOST_AT_ONCE:
                    await asyncio.sleep(_GATHER_SECONDS)
        finally:
            self._task = None

    async def _answer_by(self, deadline: float, questions: list[Question]) -> Sequence[Answer]:
        try:
            if (seconds := deadline - time.monotonic()) > 0:
                async with asyncio.timeout(seconds):
                    return await self._answer(questions)
        except TimeoutError:
            pass
        except Exception as error:
            log.warning("a check failed, and lets its requests through: %r", error)
            return [self._if_failed] * len(questions)
        return [self._if_late] * len(questions)
