"""Keeps the last two hours of a running engine's requests, and answers questions about them."""

import dataclasses
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import polars as pl

from tailsift.engine import Engine, Outcome
from tailsift.errors import TailsiftError
from tailsift.formats import Reject
from tailsift.records import Incident
from tailsift.search.traffic.answers import answer
from tailsift.search.traffic.dataset import Dataset, rules_of
from tailsift.search.traffic.incident_figures import senders_of
from tailsift.search.traffic.index_files import IndexFiles
from tailsift.search.traffic.live_index import LiveIndex
from tailsift.search.traffic.questions import Answer, Question
from tailsift.search.traffic.saved_sets import SavedSets
from tailsift.search.traffic.segments import Segments
from tailsift.search.traffic.summaries import coverage_of, timeline
from tailsift.settings import Settings
from tailsift.web.indexed_usage import usage_in
from tailsift.web.overview import (
    CAMPAIGNS_SHOWN,
    Overview,
    OverviewBuilder,
    by_importance,
    copies_of,
    row_of,
    view_incidents,
)
from tailsift.web.pulse import OpenIncidents, Pulse

# Under the worker's logger, so that one handler serves both.
log = logging.getLogger("tailsift.worker.console")

_MOST_INCIDENTS, _INCIDENTS_SHOWN = 500, 10
_QUIET_RATE, _QUIET_SECONDS = 3000, 10
_ROWS_A_SECOND = 100_000  # an index is reused for one second per this many rows, as rebuilding is slow


# From a request's body and its sender's address to an answer. It may raise `TailsiftError`.
Operation = Callable[[bytes, str], object]


class Host(NamedTuple):
    """The worker or watch that runs the engines."""

    engines: Callable[[], Iterable[Engine]]
    between_batches: Callable[[Callable[[], bytes]], bytes]  # runs a function while no engine is scoring
    spare_bytes: Callable[[], int] | None = None  # what its own memory limit leaves for the index
    operations: Mapping[str, Operation] = {}  # by method and path, such as "GET /api/status"
    fault: Callable[[], str | None] = lambda: None  # why it is not reading its input
    folder: Callable[[], Path] | None = None  # for the index, unless `console.state` names another


class Console:
    def __init__(self, settings: Settings, host: Host) -> None:
        self._settings, self._host = settings, host
        self._live = LiveIndex(self._limit(), settings.windows.seconds * settings.windows.past)
        self._builder = OverviewBuilder(settings, _MOST_INCIDENTS)
        self._answering = threading.Lock()  # one question at a time bounds their memory and their CPU
        self._stale_at, self._added, self._added_at = 0.0, 0, time.monotonic()
        self._open, self._sets = OpenIncidents(host.engines, host.between_batches), SavedSets()
        self._files, self._saving, self._save_fault, self._is_busy = (
            self._restored(),
            threading.Lock(),
            "",
            False,
        )

    def add(
        self,
        requests: pl.DataFrame,
        outcome: Outcome | None,
        rejects: Sequence[Reject],
        may_repeat: bool = False,
    ) -> None:
        """Its cost does not depend on the number of requests. After a restart, some `may_repeat`."""
        if outcome:
            self._added += len(requests)
            if len(requests):  # A correction's outcome has none.
                self._live.add(requests, outcome, may_repeat)
                self._added_at = time.monotonic()
            self._builder.incidents.add(outcome.incidents)
        self._builder.add_rejects(rejects)

    def add_again(self, requests: pl.DataFrame, outcome: Outcome) -> None:
        """Requests whose results were sent before. The engines will say which incidents are still open."""
        closed = [each for each in outcome.incidents if each.state == "close"]
        self.add(requests, dataclasses.replace(outcome, incidents=closed), [], may_repeat=True)

    def save(self, is_optional: bool = False) -> None:
        """Call it before the engine's state is saved, since only later requests are scored again.

        An optional save is not worth its time while requests come faster than the index can hold them. What
        was saved earlier is then removed, so that a restart does not show it as if nothing had followed.
        """
        with self._saving:
            try:
                if self._files and is_optional and self._is_busy and self._live.is_overrun:
                    self._files.remove_requests()
                elif self._files:
                    incidents = self._builder.incidents.by_id.copy().values()
                    self._live.save(self._files, [each for each in incidents if each.state == "close"])
                self._save_fault = ""
            except OSError as error:
                if self._save_fault != str(error.strerror):
                    log.warning("the console's requests will not all outlast a restart: %s", error)
                self._save_fault = str(error.strerror)

    def close(self) -> None:
        self.save()
        with self._saving:
            if self._files:
                self._files.close()
            self._files = None

    def keep(self, until: threading.Event) -> None:
        """Compact the index every second, unless requests are arriving fast and scoring needs the CPU.

        The rate is measured, not CPU use, because a process that is starved of CPU looks idle.
        """
        counts = deque([0], maxlen=_QUIET_SECONDS)
        while not until.wait(1):
            self._live.limit = self._limit()
            self._is_busy = self._added - counts[0] >= _QUIET_RATE * len(counts)
            if not self._is_busy:
                self.compact()
                if self._live.is_overrun:
                    self.save()
            counts.append(self._added)

    def compact(self) -> None:
        with self._answering:
            self._live.compact()

    def ask(self, question: Question) -> Answer:
        with self._answering:
            return answer(self._dataset(), question)

    def pulse(self) -> Pulse:
        """It does not wait for the questions that are being answered."""
        fault = self._open.refresh() or self._host.fault()
        attacks = [each for each in self._incidents(is_current=not fault).values() if each.kind == "attack"]
        rows = [row_of(each) for each in by_importance(attacks) if each.state != "close"]
        return Pulse(rows, fault, self._open.is_paused, int(time.monotonic() - self._added_at))

    def overview(self) -> Overview:
        known = self._incidents(is_current=not (self._open.refresh() or self._host.fault()))
        with self._answering:
            dataset = self._dataset()
            index, start = dataset.segments[0], dataset.coverage.start
            incidents = by_importance(
                each
                for each in known.values()
                if each.state != "close" or (start and each.last_seen >= start)
            )
            views = view_incidents(index, incidents[:_INCIDENTS_SHOWN], self._settings)
            for view in views:
                view.copies, view.lapses = copies_of(view.incident, self._settings)
                view.senders = senders_of(index, view.incident)
            over_time = timeline([(index.times, index.actions, index.everything.rows)], index.size)
            overview = self._builder.build(index, dataset.coverage, over_time, incidents, views)
            flagged = index.column("incident")
            held = dict(zip(flagged.values, flagged.totals.tolist(), strict=True))
            for row in overview.incidents:
                row.held = held.get(row.id, 0)
            overview.usage = usage_in(index, incidents, self._settings).usage(CAMPAIGNS_SHOWN)
            return overview

    def _restored(self) -> IndexFiles | None:
        """A folder that cannot be used must not stop the detector."""
        given, usual = self._settings.console.state, self._host.folder
        try:
            if given == "off" or not (folder := Path(given) if given else usual and usual()):
                return None
            files = IndexFiles(folder)
            self._builder.incidents.add(self._live.restore(files))
        except (OSError, RuntimeError, TailsiftError) as error:
            log.warning("the console's requests will not outlast a restart: %s. Set console.state", error)
            return None
        for file in files.damaged:
            log.warning("%s is damaged or of another version, so the console goes on without it", file)
        return files

    def _limit(self) -> int:
        limit, spare = self._settings.console.memory_mib << 20, self._host.spare_bytes
        return min(limit, spare()) if spare else limit

    def _dataset(self) -> Dataset:
        is_due = time.monotonic() >= self._stale_at
        index = self._live.snapshot(fresh=is_due)
        if is_due:
            self._stale_at = time.monotonic() + index.size // _ROWS_A_SECOND
        incidents, segments = self._incidents(), Segments(index)
        index.rules = rules_of(incidents.values())
        index.sets, coverage = self._sets, coverage_of(segments, self._live.shortfall(index))
        coverage.upto = int(index.serials[-1]) if index.size else None
        engine = next(iter(self._host.engines()), None)
        return Dataset(self._settings, segments, coverage, incidents, self._score, "now", engine)

    def _incidents(self, is_current: bool = False) -> dict[str, Incident]:
        """The latest that is known of each, from its records or from its engine.

        An incident's partition may go to another worker, and its close with it. So if the engines have just
        answered, only they say what is open.
        """
        incidents, still_open = self._builder.incidents.by_id.copy(), {each.id for each in self._open.latest}
        for name, each in incidents.items() if is_current else ():
            if each.state != "close" and name not in still_open:
                incidents[name] = msgspec.structs.replace(each, state="close")
        for current in self._open.latest:
            recorded = incidents.get(current.id)
            if recorded is None or current.requests > recorded.requests:
                incidents[current.id] = current
        return incidents

    def _score(self, request: pl.DataFrame, _row: int | None) -> bytes:
        """Score without counting. The engine that knows the site gives the longest verdict."""

        def read() -> bytes:
            engines = [*self._host.engines()] or [Engine(self._settings)]
            return max((each.check(request, terms=True).lines for each in engines), key=len)

        return self._host.between_batches(read)
