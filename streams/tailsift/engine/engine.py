"""Requests in, verdicts out. No I/O and no clock: the output depends only on the sequence of requests."""

from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from tailsift.engine import layout, saving
from tailsift.engine.layout import Output
from tailsift.engine.senders import Senders
from tailsift.engine.shard import Shard
from tailsift.engine.sharding import shard_of
from tailsift.engine.terms.extract import extract_terms
from tailsift.engine.terms.slots import SLOTS
from tailsift.engine.verdicts import ACTION_NAMES, verdict_lines
from tailsift.kernels.hashing import seed_of
from tailsift.kernels.text import Bytes
from tailsift.records import Incident, Rule
from tailsift.settings import Settings

_CHUNK = 12_000  # requests whose terms are held at once


class Outcome(NamedTuple):
    sites: pl.Series
    actions: Bytes  # each request's `Action`
    lines: bytes  # the verdicts, as JSON lines
    incidents: list[Incident]
    rules: list[Rule]

    @property
    def verdicts(self) -> pl.DataFrame:
        """Each request's site and the name of its action."""
        names = pl.Series("action", ACTION_NAMES, dtype=pl.Enum(ACTION_NAMES))
        return pl.DataFrame([self.sites, names.gather(self.actions)])

    @property
    def counts(self) -> dict[str, int]:
        """Of each action, by name."""
        return dict(
            zip(ACTION_NAMES, np.bincount(self.actions, minlength=len(ACTION_NAMES)).tolist(), strict=True)
        )


class Engine:
    def __init__(self, settings: Settings, lock: AbstractContextManager[object] | None = None) -> None:
        """The `lock` is held while the state is in use, for the sake of another thread that reads it."""
        self._settings, self._lock = settings, lock or nullcontext()
        self._seed = seed_of(settings.state.hash_key)
        self._senders = Senders(settings)
        self._shards: dict[int, Shard] = {}

    @classmethod
    def from_bytes(cls, settings: Settings, data: bytes) -> Self:
        engine = cls(settings)
        engine._shards = saving.load(data, settings)
        return engine

    def to_bytes(self) -> bytes:
        return saving.save(self._shards, self._settings)

    @property
    def shards(self) -> dict[int, Shard]:
        """Those in use, by number. `saving` can save or restore them one at a time."""
        return self._shards

    def process(self, requests: pl.DataFrame, terms: bool = False) -> Outcome:
        """Judge and count a batch of `REQUEST_COLUMNS`. With `terms`, each verdict lists all its terms."""
        actions, lines, published = np.zeros(len(requests), np.uint8), [], []
        for start in range(0, len(requests), _CHUNK):
            actions[start : start + _CHUNK], some_lines, some = self._process(
                requests.slice(start, _CHUNK), terms
            )
            lines.append(some_lines)
            published += some
        return Outcome(
            requests["site"],
            actions,
            b"".join(lines),
            [record for record in published if isinstance(record, Incident)],
            [record for record in published if isinstance(record, Rule)],
        )

    def check(self, requests: pl.DataFrame, terms: bool = False) -> Outcome:
        """Judge requests that have not been served, each against the present state, and count nothing.

        A site that has had no line for a quarter of an hour is allowed everything.
        """
        actions, lines, _ = self._process(requests, terms, only_reads=True)
        return Outcome(requests["site"], actions, bytes(lines), [], [])

    def finish(self) -> list[Incident]:
        """Close the incidents that are still open, because the input has ended. Their rules run out."""
        return [
            record
            for _, shard in sorted(self._shards.items())
            for index in sorted(shard.books)
            for record in shard.close_site(index, withdraw=False)
            if isinstance(record, Incident)
        ]

    def _process(
        self, requests: pl.DataFrame, with_terms: bool, only_reads: bool = False
    ) -> tuple[Bytes, memoryview, list[Incident | Rule]]:
        count, sites = len(requests), requests["site"]
        terms = extract_terms(requests, self._seed)
        self._senders.settle(requests, terms)
        out = Output(
            progress=np.zeros(1, layout.PROGRESS),
            verdicts=np.zeros(count, layout.VERDICT),
            reasons=np.empty(count * layout.REASONS, layout.READING),
            readings=np.empty(count * SLOTS * with_terms, layout.READING),
        )
        out.progress["only_reads"] = only_reads
        numbers = shard_of(sites, self._settings.state.shards)
        published = []
        for number in np.flatnonzero(np.bincount(numbers)).tolist():
            rows = np.flatnonzero(numbers == number)
            with self._lock:
                if number not in self._shards:
                    if only_reads:
                        continue
                    self._shards[number] = Shard(self._settings)
                published += self._shards[number].process(terms, rows, sites, out)
        published.sort(key=lambda found: found[0])
        lines = verdict_lines(requests, terms, out, self._settings.judge.count_only)
        return out.verdicts["action"], lines, [record for _, record in published]
