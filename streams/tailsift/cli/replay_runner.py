"""Runs a replay: scores log files from start to end, writes the results, and prints the summary."""

import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import click
import polars as pl

from tailsift.cli.summary import Summary
from tailsift.cli.terminal import progress
from tailsift.engine import Engine, Outcome
from tailsift.errors import until_error
from tailsift.formats import Parsed, read_logs
from tailsift.formats.output_files import STANDARD_OUTPUT, open_outputs
from tailsift.overlap import ahead, behind
from tailsift.settings import Settings


def replay_logs(
    files: Sequence[str],
    settings: Settings,
    wanted: Mapping[str, str | None],
    *,
    terms: bool = False,
    robots_txt: Path | None = None,
    next_steps: bool = True,
    on_verdicts: Callable[[pl.DataFrame], None] | None = None,
) -> None:
    """Write the `wanted` verdicts, incidents, rules, rejects and report.

    Damaged input or Ctrl-C is raised after the summary, because what was scored until then still holds.
    """
    summary = Summary(settings, robots_txt)
    is_piped = any(name in STANDARD_OUTPUT for name in wanted.values())
    errors: list[BaseException] = []
    try:
        with progress(files, bar=not (is_piped and sys.stdout.isatty())) as advance:
            engine, report = Engine(settings), None
            if wanted.get("report"):
                from tailsift.web.report import Report  # slow to import

                report = Report(settings, files)
            batches = ((each, engine.prepare(each.requests)) for each in read_logs(files, settings, advance))
            with open_outputs(wanted, files, settings) as outputs:

                def write(parsed: Parsed, outcome: Outcome) -> None:
                    summary.add(parsed, outcome)
                    outputs.write(verdicts=outcome.lines if wanted.get("verdicts") else b"")
                    outputs.write(rejects=parsed.rejects, rules=outcome.rules, incidents=outcome.incidents)
                    if report:
                        report.add(parsed, outcome)
                    if on_verdicts:
                        on_verdicts(outcome.verdicts)

                with behind() as start:
                    for parsed, prepared in until_error(ahead(batches), errors, KeyboardInterrupt):
                        start(write, parsed, engine.score(prepared, terms))
                summary.add_incidents(closed := engine.finish())
                outputs.write(incidents=closed)
                if report:
                    report.add_incidents(closed)
                    cut_short = [f"Reading stopped early: {str(each) or 'interrupted'}." for each in errors]
                    outputs.write(
                        report=report.page([*cut_short, *summary.diagnostics.caveats()], summary.counter)
                    )
    except KeyboardInterrupt as interrupt:  # The engine may be in mid-batch, so it is not asked to finish.
        errors.append(interrupt)
    if summary.diagnostics.requests or not errors:
        click.echo(summary.text(wanted, files, next_steps=next_steps), err=is_piped)
    if errors:
        raise errors[0]
