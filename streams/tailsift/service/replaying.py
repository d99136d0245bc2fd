"""Scores log files from start to end, and writes the results to files."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import BinaryIO

import msgspec
import polars as pl

from tailsift.engine import Engine
from tailsift.errors import TailsiftError
from tailsift.formats import Parsed, read_logs, reject_lines
from tailsift.formats.diagnostics import LogDiagnostics
from tailsift.formats.outputs import open_outputs, write
from tailsift.records import Incident
from tailsift.settings import Settings


class Totals:
    """What a replay has read and decided so far."""

    def __init__(self, settings: Settings) -> None:
        self.diagnostics = LogDiagnostics(settings)
        self.actions: Counter[str] = Counter()
        self.incidents: dict[str, Incident] = {}

    def add_actions(self, counts: Mapping[str, int]) -> None:
        self.actions.update(counts)

    def add_incidents(self, incidents: Iterable[Incident]) -> None:
        self.incidents.update((incident.id, incident) for incident in incidents)


def replay_logs(
    files: Sequence[str],
    settings: Settings,
    wanted: Mapping[str, str | None],
    totals: Totals,
    on_progress: Callable[[int], object] | None = None,
    *,
    terms: bool = False,
    on_verdicts: Callable[[pl.DataFrame], None] | None = None,
) -> BaseException | None:
    """Write the `wanted` verdicts, incidents, rules, rejects and report, and add to `totals`.

    Damaged input or Ctrl-C is returned rather than raised, because what was scored until then still holds.
    """
    engine, report = Engine(settings), None
    errors: list[BaseException] = []
    if wanted.get("report"):
        from tailsift.web.report import Report  # slow to import

        report = Report(settings, files)
    try:
        batches = _until_error(read_logs(files, settings, on_progress), errors)
        with open_outputs(wanted, files, settings) as outputs:
            for parsed in batches:
                outcome = engine.process(parsed.requests, terms=terms)
                totals.diagnostics.add(parsed)
                totals.add_actions(outcome.counts)
                if "verdicts" in outputs:
                    write(outputs["verdicts"], outcome.lines)
                if "rejects" in outputs:
                    write(outputs["rejects"], reject_lines(parsed.rejects))
                if "rules" in outputs:
                    write(outputs["rules"], msgspec.json.Encoder().encode_lines(outcome.rules))
                if report:
                    report.add(parsed, outcome)
                if on_verdicts:
                    on_verdicts(outcome.verdicts)
                _publish(outcome.incidents, totals, outputs)
            _publish(closed := engine.finish(), totals, outputs)
            if report:
                report.add_incidents(closed)
                cut_short = [f"Reading stopped early: {str(error) or 'interrupted'}." for error in errors]
                write(outputs["report"], report.page([*cut_short, *totals.diagnostics.caveats()]))
    except KeyboardInterrupt as interrupt:  # The engine may be in mid-batch, so it is not asked to finish.
        errors.append(interrupt)
    return errors[0] if errors else None


def _until_error(batches: Iterator[Parsed], errors: list[BaseException]) -> Iterator[Parsed]:
    try:
        yield from batches
    except (TailsiftError, OSError, KeyboardInterrupt) as error:
        errors.append(error)


def _publish(incidents: list[Incident], totals: Totals, outputs: Mapping[str, BinaryIO]) -> None:
    totals.add_incidents(incidents)
    if "incidents" in outputs:
        write(outputs["incidents"], msgspec.json.Encoder().encode_lines(incidents))
