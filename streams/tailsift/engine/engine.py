"""Requests in, verdicts out. No I/O and no clock: the output depends only on the sequence of its input."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from msgspec.structs import replace

from tailsift.corrections import block_rule
from tailsift.engine import inline_check, saving
from tailsift.engine.layout import Output, Records
from tailsift.engine.review.incidents import Campaign, moment
from tailsift.engine.robot_rules import is_robot_rule
from tailsift.engine.sender_policies import Senders, spared_conditions
from tailsift.engine.shard import Shard
from tailsift.engine.sites import shard_of
from tailsift.engine.sparing import sparing, unguarded, withdrawn
from tailsift.engine.terms.extract import extract_terms
from tailsift.engine.terms.slots import Terms
from tailsift.engine.verdicts import ACTION_NAMES, blank_output, verdict_frame, verdict_lines
from tailsift.kernels.hashing import seed_of
from tailsift.kernels.text import Bytes
from tailsift.records import Correction, Incident, Rule
from tailsift.settings import Settings

Piece = bytes | Callable[[], bytes]  # the lines of some verdicts, or a function that makes them

_CHUNK = 12_000  # requests whose terms are held at once


@dataclass(frozen=True, repr=False)
class Outcome:
    """What came of one batch of requests."""

    sites: pl.Series
    actions: Bytes  # each request's `Action`, even if `judge.count_only` or a pause withholds it
    pieces: Sequence[Piece]
    incidents: list[Incident]
    rules: list[Rule]
    # The requests' `FACTS` and `VERDICT` records, in order, in the chunks in which they were scored.
    chunks: tuple[tuple[Records, Records], ...] = ()

    @classmethod
    def without_requests(cls, incidents: list[Incident], rules: list[Rule]) -> Self:
        return cls(pl.Series(dtype=pl.String), np.zeros(0, np.uint8), (), incidents, rules)

    @cached_property
    def lines(self) -> bytes:
        """The verdicts, as JSON lines."""
        return b"".join(each if isinstance(each, bytes) else each() for each in self.pieces)

    def written(self) -> Self:
        """The same with its lines made, and without the terms that they are made from. It is for keeping."""
        return dataclasses.replace(self, pieces=[self.lines])

    @cached_property
    def verdicts(self) -> pl.DataFrame:
        """A row for each request, with a column for each field of a verdict."""
        return verdict_frame(self.lines)

    @property
    def counts(self) -> dict[str, int]:
        """How many requests got each action."""
        return dict(
            zip(ACTION_NAMES, np.bincount(self.actions, minlength=len(ACTION_NAMES)).tolist(), strict=True)
        )


class _Chunk(NamedTuple):
    requests: pl.DataFrame
    terms: Terms
    rows_by_shard: dict[int, inline_check.Rows]


class Prepared(NamedTuple):
    """A batch of requests with their terms, which depend on no state."""

    requests: pl.DataFrame
    chunks: list[_Chunk]
    senders: Senders  # whose policies are in the terms


class Engine:
    def __init__(self, settings: Settings, lock: AbstractContextManager[object] | None = None) -> None:
        """The `lock` is held while the state is in use, so that another thread can read it safely."""
        self._lock, self._seed = lock or nullcontext(), seed_of(settings.state.hash_key)
        self._shards: dict[int, Shard] = {}
        self._adopt(settings, ())

    @classmethod
    def from_bytes(cls, settings: Settings, data: bytes) -> Self:
        engine = cls(settings)
        engine._shards = saving.load(data, engine._settings)
        return engine

    def to_bytes(self) -> bytes:
        """The corrections are input, as the settings are. Give them to the restored engine again."""
        return saving.save(self._shards, self._settings)

    @property
    def shards(self) -> dict[int, Shard]:
        """The shards in use, by number. `saving` can save or restore them one at a time."""
        return self._shards

    @property
    def is_enforcing(self) -> bool:
        """False in count-only mode, and during a pause."""
        return not self._shown.judge.count_only

    @property
    def settings(self) -> Settings:
        return self._settings

    def correct(self, corrections: Sequence[Correction]) -> Outcome:
        """From the next request on, these are all the corrections in force. Returns what that changes."""
        with self._lock:
            before = self.present_rules()
            self._adopt(self._settings, corrections)
            dismissals = [each for each in corrections if each.kind == "dismiss"]
            incidents = [
                each for _, shard in sorted(self._shards.items()) for each in shard.dismiss(dismissals)
            ]
            return Outcome.without_requests(self._amended_incidents(incidents), self._changed_since(before))

    def reconfigure(self, settings: Settings) -> Outcome:
        """Take other settings, with the same `[windows]` and `[state]`. Returns the rules that change."""
        with self._lock:
            before, old_guards = self.present_rules(), spared_conditions(self._settings)
            self._adopt(settings, self.corrections)
            if spared_conditions(settings) != old_guards:  # `sparing` adds the new ones.
                for campaign, _ in self._campaigns():
                    for rules in (campaign.rules, campaign.drafts or [], campaign.strict):
                        rules[:] = [unguarded(rule, old_guards) for rule in rules]
            for shard in self._shards.values():
                shard.reconfigure(settings)
            return Outcome.without_requests([], self._changed_since(before))

    def present_rules(self, only_amended: bool = False) -> list[Rule]:
        """The rules that have yet to lapse by their logs' time, withdrawn if they are not to be enforced."""
        rules = []
        for campaign, time in self._campaigns():
            now = moment(time)
            for rule in (each for each in campaign.rules if each.until > now):
                amended = self._sparing(rule)
                if campaign.dismissal or not self.is_enforcing or amended.since == amended.until:
                    rules.append(replace(rule, since=now, until=now))
                elif amended is not rule or not only_amended:
                    rules.append(replace(amended, since=min(rule.since, now)))
        return rules

    def block_rules(self) -> list[Rule]:
        """The operator's blocks, withdrawn if they are not to be enforced."""
        rules = (block_rule(each) for each in self.corrections if each.kind == "block")
        return [
            sparing(rule, self.senders.guards) if self.is_enforcing else withdrawn(rule) for rule in rules
        ]

    def amended(self, rules: Iterable[Rule]) -> list[Rule]:
        """The review's rules as they are to be published."""
        return list(map(self._sparing, rules)) if self.is_enforcing else []

    def process(self, requests: pl.DataFrame, terms: bool = False) -> Outcome:
        """Judge and count a batch of `REQUEST_COLUMNS`. With `terms`, each verdict lists all its terms."""
        # Each chunk's terms are let go before the next one's are made, so a batch may be of any size.
        return self._score(requests, self._chunks(requests, self.senders), terms, writes_now=True).written()

    def prepare(self, requests: pl.DataFrame) -> Prepared:
        """The part of `process` that another thread may do, while earlier batches are being scored."""
        senders = self.senders
        return Prepared(requests, list(self._chunks(requests, senders)), senders)

    def score(self, batch: Prepared, terms: bool = False) -> Outcome:
        """The rest of `process`. The verdicts' lines are made by whichever thread first asks for them."""
        is_current = batch.senders is self.senders  # A correction may have come since.
        chunks = batch.chunks if is_current else self._chunks(batch.requests, self.senders)
        return self._score(batch.requests, chunks, terms, writes_now=False)

    def check(self, requests: pl.DataFrame, terms: bool = False) -> Outcome:
        """Judge requests that have not been served, each against the present state, and count nothing.

        A site that has had no line for a quarter of an hour is allowed everything.
        """
        _, extracted, rows = self._chunk(requests, self.senders)
        with self._lock:
            known = {self._shards[number]: some for number, some in rows.items() if number in self._shards}
            out = inline_check.check(extracted, known, terms)
        lines = verdict_lines(requests, extracted, out, self._shown)
        return Outcome(requests["site"], out.verdicts["action"], [lines], [], [])

    def finish(self) -> list[Incident]:
        """Close the incidents that are still open, because the input has ended. Their rules run out."""
        return [
            record
            for _, shard in sorted(self._shards.items())
            for index in sorted(shard.campaigns_by_site)
            for record in shard.close_site(index, withdraw=False)
            if isinstance(record, Incident)
        ]

    def _adopt(self, settings: Settings, corrections: Sequence[Correction]) -> None:
        self.senders = Senders(settings, corrections)  # It goes first, because it may refuse the settings.
        self._settings, self.corrections = settings, list(corrections)
        self._guards = self.senders.guards | {"": self.senders.guards[""] + spared_conditions(settings)}
        is_paused = any(each.kind == "pause" for each in corrections)
        # A pause shows in the output as count-only mode does.
        self._shown = (
            replace(settings, judge=replace(settings.judge, count_only=True)) if is_paused else settings
        )

    def _campaigns(self) -> Iterator[tuple[Campaign, float]]:
        """Each with its site's present time."""
        for _, shard in sorted(self._shards.items()):
            for index, known in sorted(shard.campaigns_by_site.items()):
                time = shard.time_at(index)
                yield from ((campaign, time) for campaign in known.campaigns.values())

    def _changed_since(self, before: list[Rule]) -> list[Rule]:
        earlier = {rule.id: rule for rule in before}
        changed = [rule for rule in self.present_rules() if earlier.pop(rule.id, None) != rule]
        return changed + list(map(withdrawn, earlier.values()))

    def _sparing(self, rule: Rule) -> Rule:
        """Only the allowlists outrank the policy on robots."""
        return sparing(rule, self.senders.guards if is_robot_rule(rule) else self._guards)

    def _amended_incidents(self, incidents: Iterable[Incident]) -> list[Incident]:
        return [replace(each, rules=list(map(self._sparing, each.rules))) for each in incidents]

    def _score(
        self, requests: pl.DataFrame, chunks: Iterable[_Chunk], with_terms: bool, *, writes_now: bool
    ) -> Outcome:
        pieces, published, scored = list[Piece](), [], []
        for chunk in chunks:
            out = blank_output(len(chunk.requests), with_terms)
            published += self._scan(chunk, out)
            scored.append((chunk.terms.facts, out.verdicts))
            write = partial(verdict_lines, chunk.requests, chunk.terms, out, self._shown)
            pieces.append(write() if writes_now else write)
        return Outcome(
            requests["site"],
            np.concatenate([np.zeros(0, np.uint8), *(verdicts["action"] for _, verdicts in scored)]),
            pieces,
            self._amended_incidents(record for record in published if isinstance(record, Incident)),
            self.amended(record for record in published if isinstance(record, Rule)),
            tuple(scored),
        )

    def _scan(self, chunk: _Chunk, out: Output) -> list[Incident | Rule]:
        published, sites = [], chunk.requests["site"]
        for number, rows in chunk.rows_by_shard.items():
            with self._lock:
                if number not in self._shards:
                    self._shards[number] = Shard(self._settings)
                published += self._shards[number].process(chunk.terms, rows, sites, out)
        published.sort(key=lambda found: found[0])
        return [record for _, record in published]

    def _chunks(self, requests: pl.DataFrame, senders: Senders) -> Iterator[_Chunk]:
        for start in range(0, len(requests), _CHUNK):
            yield self._chunk(requests.slice(start, _CHUNK), senders)

    def _chunk(self, requests: pl.DataFrame, senders: Senders) -> _Chunk:
        terms = extract_terms(requests, self._seed)
        senders.settle(requests, terms)
        numbers = shard_of(requests["site"], self._settings.state.shards)
        in_use = np.flatnonzero(np.bincount(numbers)).tolist()
        return _Chunk(requests, terms, {each: np.flatnonzero(numbers == each) for each in in_use})
