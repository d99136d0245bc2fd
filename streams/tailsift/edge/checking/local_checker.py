"""Answers checks from the state that this process holds."""

import time
from collections import defaultdict
from collections.abc import Awaitable, Callable

import numpy as np
import polars as pl

from tailsift.edge.challenge.passes import extra_bits
from tailsift.edge.checking.batches import Batches
from tailsift.edge.checking.messages import FIELDS, CheckAnswer, CheckRequest, Result, Site, columns_of
from tailsift.engine import Engine
from tailsift.engine.inline_check import check, knows
from tailsift.engine.layout import Action
from tailsift.engine.sender_policies import Mask, Senders
from tailsift.engine.shard import Shard
from tailsift.engine.terms.extract import terms_of
from tailsift.engine.terms.slots import FACTS, Terms
from tailsift.formats.inline_requests import Columns, parse_inline_requests, sites_of
from tailsift.kernels.hashing import seed_of
from tailsift.kernels.text import Text
from tailsift.settings import Settings

Answers = list[CheckAnswer]
# Runs a function at a time when no engine is counting. It may raise `TimeoutError`.
Exclusively = Callable[[Callable[[], Answers]], Awaitable[Answers]]

ALLOW, LATE = CheckAnswer("allow"), CheckAnswer("late")
NO_WORKER, UNKNOWN_SITE = CheckAnswer("no-worker"), CheckAnswer("unknown-site")
_REFUSALS: dict[int, Result] = {Action.CHALLENGE.value: "challenge", Action.BLOCK.value: "block"}
_NO_TEXTS = pl.DataFrame()


def batches_of(
    judge: Callable[[list[CheckRequest]], Awaitable[Answers]], settings: Settings
) -> Batches[CheckRequest, CheckAnswer]:
    return Batches(judge, settings.edge.check_ms / 1000, if_late=LATE, if_failed=CheckAnswer("failed"))


class LocalChecker:
    def __init__(
        self,
        settings: Settings,
        engine_of: Callable[[int], Engine | None],
        exclusively: Exclusively,
        offset_of: Callable[[int, Site], float] = lambda partition, site: 0,
    ) -> None:
        """`offset_of` gives the seconds by which a site's log is behind this machine's clock."""
        self._engine_of, self._offset_of, self._read = engine_of, offset_of, _reader(settings)
        batches = batches_of(lambda checks: exclusively(lambda: self.judge(checks, time.time())), settings)
        self.ask = batches.ask

    def judge(self, checks: list[CheckRequest], now: float) -> Answers:
        shards = {key: self._shard(*key) for key in {(each.partition, each.site) for each in checks}}
        answers, rows = [ALLOW] * len(checks), defaultdict[Shard, list[int]](list)
        for row, each in enumerate(checks):
            if isinstance(shard := shards[each.partition, each.site], Shard):
                rows[shard].append(row)
            else:
                answers[row] = shard
        # A process's engines have the same settings and corrections. A block holds even on an unknown site.
        engine = next(filter(None, (self._engine_of(partition) for partition, _ in shards)), None)
        if engine and (rows or engine.senders.has_blocks):
            sites = {"site": [each.site.name.encode() for each in checks]}
            columns = {**columns_of([each.values for each in checks]), **sites}
            terms, clients, is_blocked = self._read(columns, now, engine.senders)
            if any(behind := [self._offset_of(*key) for key in shards]):
                by_key = dict(zip(shards, behind, strict=True))
                terms.facts["time"] -= [by_key[each.partition, each.site] for each in checks]
            out = check(terms, {shard: np.array(some, np.int64) for shard, some in rows.items()})
            scores = out.verdicts["score"].tolist()
            ips, offsets = clients.data.tobytes(), clients.offsets.tolist()
            actions = out.verdicts["action"]
            actions[is_blocked] = Action.BLOCK.value
            for row, action in enumerate(actions.tolist()):
                if action:
                    client = ips[offsets[row] : offsets[row + 1]]
                    bits = extra_bits(scores[row])
                    answers[row] = CheckAnswer(_REFUSALS[action], client, bits, engine.is_enforcing)
        return answers

    def _shard(self, partition: int, site: Site) -> Shard | CheckAnswer:
        """The shard that has the site's state, or else the answer to give."""
        if (engine := self._engine_of(partition)) is None:
            return NO_WORKER
        shard = engine.shards.get(site.shard)
        return shard if shard and knows(shard, site.name) else UNKNOWN_SITE


def warm_up(settings: Settings) -> None:
    """Compile or load every kernel that a check may need, so that no request waits for that."""
    if settings.edge.check_address:
        sites_of([b"example.com:80"], settings)
        sample = {field: [b"a"] for field in FIELDS} | {"ip": [b"[2001:db8::1]:80, 127.0.0.1"]}
        terms, _, _ = _reader(settings)(sample, 0, Senders(settings))
        check(terms, {Shard(settings): np.zeros(1, np.int64)})


def _reader(settings: Settings) -> Callable[[Columns, float, Senders], tuple[Terms, Text, Mask]]:
    """A function from headers and a time to the requests' terms, their clients, and which are blocked."""
    seed = seed_of(settings.state.hash_key)

    def read(columns: Columns, now: float, senders: Senders) -> tuple[Terms, Text, Mask]:
        texts, from_proxy = parse_inline_requests(columns, settings)
        facts = np.zeros(len(from_proxy), FACTS)
        facts["time"], facts["from_proxy"] = now, from_proxy
        terms, frame = terms_of(texts, facts, seed), _NO_TEXTS
        # A Polars frame costs more than all the rest, and only some allowlists and blocks read it.
        if senders.columns:
            unknown = pl.Series(dtype=pl.String).clear(len(facts))
            frame = pl.DataFrame(
                {name: texts[name].series() if name in texts else unknown for name in senders.columns}
            )
        return terms, texts["ip"], senders.settle(frame, terms)

    return read
