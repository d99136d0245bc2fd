"""Judges requests by the state that this process holds."""

import time
from collections import defaultdict
from collections.abc import Awaitable, Callable

from tailsift.edge.checking.batches import Batches
from tailsift.edge.checking.messages import FIELDS, CheckAnswer, CheckRequest, Result, Site, columns_of
from tailsift.engine import Engine
from tailsift.engine.checking import Judge, knows
from tailsift.engine.layout import Action
from tailsift.engine.shard import Shard
from tailsift.formats.inline_requests import parse_inline_requests, sites_of
from tailsift.settings import Settings

Answers = list[CheckAnswer]
# Runs a function at a time when no engine is counting. It may raise `TimeoutError`.
Exclusively = Callable[[Callable[[], Answers]], Awaitable[Answers]]

ALLOW, LATE = CheckAnswer("allow"), CheckAnswer("late")
NO_WORKER, UNKNOWN_SITE = CheckAnswer("no-worker"), CheckAnswer("unknown-site")
_REFUSALS: dict[int, Result] = {Action.CHALLENGE.value: "challenge", Action.BLOCK.value: "block"}


def batches_of(
    judge: Callable[[list[CheckRequest]], Awaitable[Answers]], settings: Settings
) -> Batches[CheckRequest, CheckAnswer]:
    return Batches(judge, settings.edge.check_ms / 1000, if_late=LATE, if_failed=CheckAnswer("failed"))


class LocalChecker:
    def __init__(
        self, settings: Settings, engine_of: Callable[[int], Engine | None], exclusively: Exclusively
    ) -> None:
        self._settings, self._engine_of, self._judge = settings, engine_of, Judge(settings)
        self.ask = batches_of(
            lambda checks: exclusively(lambda: self.judge(checks, time.time())), settings
        ).ask

    def judge(self, checks: list[CheckRequest], now: float) -> Answers:
        homes = {home: self._shard(*home) for home in {(ask.partition, ask.site) for ask in checks}}
        answers, rows = [ALLOW] * len(checks), defaultdict[Shard, list[int]](list)
        for row, ask in enumerate(checks):
            if isinstance(home := homes[ask.partition, ask.site], Shard):
                rows[home].append(row)
            else:
                answers[row] = home
        if rows:
            sites = {"site": [ask.site.name.encode() for ask in checks]}
            texts, from_proxy = parse_inline_requests(
                {**columns_of([ask.values for ask in checks]), **sites}, self._settings
            )
            actions = self._judge.actions(self._judge.terms(texts, from_proxy, now), rows)
            ips, offsets = texts["ip"].data.tobytes(), texts["ip"].offsets.tolist()
            for row, action in enumerate(actions.tolist()):
                if action:
                    answers[row] = CheckAnswer(_REFUSALS[action], ips[offsets[row] : offsets[row + 1]])
        return answers

    def _shard(self, partition: int, site: Site) -> Shard | CheckAnswer:
        if (engine := self._engine_of(partition)) is None:
            return NO_WORKER
        shard = engine.shards.get(site.shard)
        return shard if shard and knows(shard, site.name) else UNKNOWN_SITE


def warm_up(settings: Settings) -> None:
    """Compile or load every kernel that a check may need, so that no request waits for that."""
    if settings.edge.check_address:
        sites_of([b"example.com:80"], settings)
        sample = {field: [b"a"] for field in FIELDS} | {"ip": [b"[2001:db8::1]:80, 127.0.0.1"]}
        judge = Judge(settings)
        judge.actions(judge.terms(*parse_inline_requests(sample, settings), 0), {Shard(settings): [0]})
