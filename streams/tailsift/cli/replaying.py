"""Drives the engine from files, for `replay` and `demo`."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import BinaryIO

import click
import msgspec
import polars as pl

from tailsift.cli.summary import Summary
from tailsift.cli.terminal import progress
from tailsift.engine import Engine
from tailsift.errors import TailsiftError
from tailsift.formats import Parsed, read_logs, reject_lines
from tailsift.formats.outputs import STANDARD_OUTPUT, open_outputs, write
from tailsift.records import Incident
from tailsift.settings import Settings


def replay_logs(
    files: Sequence[str],
    settings: Settings,
    wanted: Mapping[str, str | None],
    *,
    terms: bool = False,
    next_steps: bool = True,
    on_verdicts: Callable[[pl.DataFrame], None] | None = None,
) -> None:
    """Write the `wanted` verdicts, incidents, rules, rejects and report, and print the summary."""
    summary, engine = Summary(settings), Engine(settings)
    piped = any(name in STANDARD_OUTPUT for name in wanted.values())
    faults: list[BaseException] = []
    report = None
    if wanted.get("report"):
        from tailsift.web.report import Report  # slow to import

        report = Report(settings, files)
    try:
        with progress(files, bar=not (piped and sys.stdout.isatty())) as advance:
            batches = _until_fault(read_logs(files, settings, advance), faults)
            with open_outputs(wanted, files, settings) as outputs:
                for parsed in batches:
                    outcome = engine.process(parsed.requests, terms=terms)
                    summary.diagnostics.add(parsed)
                    summary.add_actions(outcome.counts)
                    if "verdicts" in outputs:
                        write(outputs["verdicts"], outcome.lines)
                    if "rejects" in outputs:
                        write(outputs["rejects"], reject_lines(parsed.rejects))
                    if "rules" in outputs:
                        write(outputs["rules"], msgspec.json.Encoder().encode_lines(outcome.rules))
                    if report:
                        report.add(parsed, outcome)
                    if on_verdicts:
                        on_verdicts(outcome.verdicts.with_columns(parsed.requests["line"]))
                    _publish(outcome.incidents, summary, outputs)
                _publish(closed := engine.finish(), summary, outputs)
                if report:
                    report.add_incidents(closed)
                    cut_short = [f"Reading stopped early: {str(fault) or 'interrupted'}." for fault in faults]
                    write(outputs["report"], report.page([*cut_short, *summary.diagnostics.caveats()]))
    except KeyboardInterrupt as interrupt:  # in the middle of a batch, so the engine is not asked for more
        faults.append(interrupt)
    if summary.diagnostics.requests or not faults:
        click.echo(summary.text(wanted, next_steps=next_steps), err=piped)
    if faults:
        raise faults[0]


def _until_fault(batches: Iterator[Parsed], faults: list[BaseException]) -> Iterator[Parsed]:
    """What was scored before the input failed, or before Ctrl-C on a live log, still gets its summary."""
    try:
        yield from batches
    except (TailsiftError, OSError, KeyboardInterrupt) as fault:
        faults.append(fault)


def _publish(incidents: list[Incident], summary: Summary, outputs: Mapping[str, BinaryIO]) -> None:
    summary.add_incidents(incidents)
    if "incidents" in outputs:
        write(outputs["incidents"], msgspec.json.Encoder().encode_lines(incidents))
