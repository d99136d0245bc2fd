"""Keeps the last two hours of a running engine's requests, and answers questions about them."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import polars as pl

from tailsift.engine import Engine, Outcome
from tailsift.formats import Reject
from tailsift.search.traffic.answers import answer
from tailsift.search.traffic.dataset import Source
from tailsift.search.traffic.journal import Journal
from tailsift.search.traffic.live_index import Recent
from tailsift.search.traffic.questions import Answer, Question
from tailsift.search.traffic.summaries import coverage_of, timeline
from tailsift.settings import Settings
from tailsift.web.overview import Overview, by_importance, overview_of, study

_MOST_INCIDENTS, _MOST_CASES = 500, 10
_QUIET_RATE, _QUIET_SECONDS = 3000, 10
_ROWS_A_SECOND = 100_000  # an index answers for so long before it is made again, with what has come since


class Host(NamedTuple):
    """What scores the requests."""

    engines: Callable[[], Iterable[Engine]]
    between_batches: Callable[[Callable[[], bytes]], bytes]  # runs a function while no engine is scoring
    spare_bytes: Callable[[], int] | None = None  # that its own limit on memory leaves for the index


class Console:
    def __init__(self, settings: Settings, host: Host) -> None:
        self._settings, self._host = settings, host
        self._recent = Recent(self._limit(), settings.windows.seconds * settings.windows.past)
        self._journal = Journal(_MOST_INCIDENTS)
        self._answering = threading.Lock()  # one question at a time bounds their memory and their CPU
        self._stale_at, self._added = 0.0, 0

    def add(self, requests: pl.DataFrame, outcome: Outcome | None, rejects: Sequence[Reject]) -> None:
        """Its cost does not depend on the number of requests."""
        if outcome:
            self._added += len(requests)
            self._recent.add(requests, outcome.lines)
            self._journal.add_incidents(outcome.incidents)
        self._journal.add_rejects(rejects)

    def keep(self, until: threading.Event) -> None:
        """Tidy the index each second, unless requests come fast: scoring comes first.

        CPU use would be no guide, since a process that is starved of it looks idle.
        """
        counts = deque([0], maxlen=_QUIET_SECONDS)
        while not until.wait(1):
            self._recent.limit = self._limit()
            if self._added - counts[0] < _QUIET_RATE * len(counts):
                self.tidy()
            counts.append(self._added)

    def tidy(self) -> None:
        with self._answering:
            self._recent.tidy()

    def ask(self, question: Question) -> Answer:
        with self._answering:
            return answer(self._source(), question)

    def overview(self) -> Overview:
        with self._answering:
            source = self._source()
            traffic, start = source.traffic, source.coverage.start
            incidents = by_importance(
                each
                for each in source.incidents.values()
                if each.state != "close" or (start and each.last_seen >= start)
            )
            cases = [study(traffic, incident, self._settings) for incident in incidents[:_MOST_CASES]]
            over_time = timeline(traffic, traffic.everything.rows)
            return overview_of(
                "", source.coverage, over_time, incidents, cases, self._journal, traffic, self._settings
            )

    def _limit(self) -> int:
        limit, spare = self._settings.console.memory_mib << 20, self._host.spare_bytes
        return min(limit, spare()) if spare else limit

    def _source(self) -> Source:
        is_due = time.monotonic() >= self._stale_at
        traffic = self._recent.snapshot(fresh=is_due)
        if is_due:
            self._stale_at = time.monotonic() + traffic.size // _ROWS_A_SECOND
        traffic.rules = self._journal.rules
        coverage = coverage_of(traffic, self._recent.shortfall(traffic))
        return Source(self._settings, traffic, coverage, self._journal.incidents.copy(), self._judge, "now")

    def _judge(self, request: pl.DataFrame, _row: int | None) -> bytes:
        """By whichever engine knows the site. It counts nothing."""

        def read() -> bytes:
            engines = [*self._host.engines()] or [Engine(self._settings)]
            return max((each.check(request, terms=True).lines for each in engines), key=len)

        return self._host.between_batches(read)
