"""Requests in, verdicts out. No I/O and no clock: the output depends only on the sequence of requests."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from tailsift.engine import checking, saving
from tailsift.engine.layout import Records
from tailsift.engine.sender_policies import Senders
from tailsift.engine.shard import Shard
from tailsift.engine.sites import shard_of
from tailsift.engine.terms.extract import extract_terms
from tailsift.engine.terms.slots import Terms
from tailsift.engine.verdicts import ACTION_NAMES, blank_output, verdict_frame, verdict_lines
from tailsift.kernels.hashing import seed_of
from tailsift.kernels.text import Bytes
from tailsift.records import Incident, Rule
from tailsift.settings import Settings

_CHUNK = 12_000  # requests whose terms are held at once


@dataclass(frozen=True, repr=False)
class Outcome:
    """What came of one batch of requests."""

    sites: pl.Series
    actions: Bytes  # each request's `Action`, even if `judge.count_only` withholds it
    lines: bytes  # the verdicts, as JSON lines
    incidents: list[Incident]
    rules: list[Rule]
    # The requests' `FACTS` and `VERDICT` records, in order, in the chunks in which they were scored.
    chunks: tuple[tuple[Records, Records], ...] = ()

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


class Engine:
    def __init__(self, settings: Settings, lock: AbstractContextManager[object] | None = None) -> None:
        """The `lock` is held while the state is in use, so that another thread can read it safely."""
        self._settings, self._lock = settings, lock or nullcontext()
        self._seed = seed_of(settings.state.hash_key)
        self._senders = Senders(settings)
        self._shards: dict[int, Shard] = {}

    @classmethod
    def from_bytes(cls, settings: Settings, data: bytes) -> Self:
        engine = cls(settings)
        engine._shards = saving.load(data, engine._settings)
        return engine

    def to_bytes(self) -> bytes:
        return saving.save(self._shards, self._settings)

    @property
    def shards(self) -> dict[int, Shard]:
        """The shards in use, by number. `saving` can save or restore them one at a time."""
        return self._shards

    def process(self, requests: pl.DataFrame, terms: bool = False) -> Outcome:
        """Judge and count a batch of `REQUEST_COLUMNS`. With `terms`, each verdict lists all its terms."""
        actions, lines, published, chunks = np.zeros(len(requests), np.uint8), [], [], []
        for start in range(0, len(requests), _CHUNK):
            facts, verdicts, some_lines, some = self._process(requests.slice(start, _CHUNK), terms)
            actions[start : start + _CHUNK] = verdicts["action"]
            chunks.append((facts, verdicts))
            lines.append(some_lines)
            published += some
        return Outcome(
            requests["site"],
            actions,
            b"".join(lines),
            [record for record in published if isinstance(record, Incident)],
            [record for record in published if isinstance(record, Rule)],
            tuple(chunks),
        )

    def check(self, requests: pl.DataFrame, terms: bool = False) -> Outcome:
        """Judge requests that have not been served, each against the present state, and count nothing.

        A site that has had no line for a quarter of an hour is allowed everything.
        """
        extracted, rows = self._terms(requests), self._rows_by_shard(requests)
        with self._lock:
            known = {self._shards[number]: some for number, some in rows.items() if number in self._shards}
            out = checking.check(extracted, known, terms)
        lines = verdict_lines(requests, extracted, out, self._settings)
        return Outcome(requests["site"], out.verdicts["action"], bytes(lines), [], [])

    def finish(self) -> list[Incident]:
        """Close the incidents that are still open, because the input has ended. Their rules run out."""
        return [
            record
            for _, shard in sorted(self._shards.items())
            for index in sorted(shard.campaigns_by_site)
            for record in shard.close_site(index, withdraw=False)
            if isinstance(record, Incident)
        ]

    def _process(
        self, requests: pl.DataFrame, with_terms: bool
    ) -> tuple[Records, Records, memoryview, list[Incident | Rule]]:
        terms, out, published = self._terms(requests), blank_output(len(requests), with_terms), []
        for number, rows in self._rows_by_shard(requests).items():
            with self._lock:
                if number not in self._shards:
                    self._shards[number] = Shard(self._settings)
                published += self._shards[number].process(terms, rows, requests["site"], out)
        published.sort(key=lambda found: found[0])
        lines = verdict_lines(requests, terms, out, self._settings)
        return terms.facts, out.verdicts, lines, [record for _, record in published]

    def _terms(self, requests: pl.DataFrame) -> Terms:
        terms = extract_terms(requests, self._seed)
        self._senders.settle(requests, terms)
        return terms

    def _rows_by_shard(self, requests: pl.DataFrame) -> dict[int, checking.Rows]:
        numbers = shard_of(requests["site"], self._settings.state.shards)
        return {
            each: np.flatnonzero(numbers == each) for each in np.flatnonzero(np.bincount(numbers)).tolist()
        }
