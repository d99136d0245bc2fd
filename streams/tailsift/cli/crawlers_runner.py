"""Runs `tailsift crawlers`: scores log files, and prints who takes what."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path

import click
import msgspec

from tailsift.cli.terminal import progress
from tailsift.cli.usage_output import campaign_table, column_notes, disallowed_examples, period, usage_table
from tailsift.engine import Engine
from tailsift.errors import TailsiftError, until_error
from tailsift.formats import read_logs
from tailsift.formats.diagnostics import LogDiagnostics
from tailsift.formats.output_files import STANDARD_OUTPUT, open_outputs
from tailsift.overlap import ahead
from tailsift.settings import Settings
from tailsift.usage import Usage, UsageCounter
from tailsift.wording import byte_size, counted

_CAMPAIGNS_SHOWN = 10


def show_usage(
    files: Sequence[str],
    settings: Settings,
    robots_txt: Path | None,
    since: datetime | None,
    report: str | None,
    *,
    as_json: bool,
    everyone: bool,
) -> None:
    """Damaged input is raised after the tables, because what was counted until then still holds."""
    if report and robots_txt and Path(report).resolve() == robots_txt.resolve():
        raise TailsiftError(f"--report would overwrite {report}, which is one of the inputs")
    counter, diagnostics = UsageCounter(settings, robots_txt, since), LogDiagnostics(settings)
    errors: list[BaseException] = []
    with progress(files) as advance:
        engine, batches = Engine(settings), until_error(read_logs(files, settings, advance), errors)
        with open_outputs({"report": report}, files, settings) as outputs:
            # Requests before `since` are scored too, so that the verdicts are those of a replay.
            for batch in ahead(engine.prepare(parsed.requests) for parsed in diagnostics.tallied(batches)):
                counter.add(batch.requests, engine.score(batch))
            counter.add_incidents(engine.finish())
            usage = counter.usage()
            notes = [
                *_absence(usage, diagnostics, since),
                *diagnostics.unreadable(None),
                *diagnostics.caveats(),
            ]
            if report:
                from tailsift.web.overview import CAMPAIGNS_SHOWN  # slow to import
                from tailsift.web.page import render_digest

                cut_short = [f"Reading stopped early: {each}." for each in errors]
                outputs.write(report=render_digest(counter.usage(CAMPAIGNS_SHOWN), cut_short + notes))
    is_piped = report in STANDARD_OUTPUT
    if as_json:
        rows = [*usage.robots, *usage.groups, *usage.campaigns] if everyone else usage.robots
        click.echo(msgspec.json.Encoder().encode_lines(rows), nl=False, err=is_piped)
    elif usage.start and usage.end:
        click.echo(_text(usage, usage.start, usage.end), err=is_piped)
    for note in notes:
        click.echo(note, err=True)
    if errors:
        raise errors[0]


def _absence(usage: Usage, diagnostics: LogDiagnostics, since: datetime | None) -> Iterator[str]:
    if not diagnostics.span:
        yield "The input holds no requests."
    elif not usage.total.requests:
        yield f"No request is from {since:%Y-%m-%d %H:%M:%S} UTC or later."
        yield f"The input covers {period(*diagnostics.span)}."


def _text(usage: Usage, start: datetime, end: datetime) -> str:

    totals = f"{counted(usage.total.requests, 'request')} and {byte_size(usage.total.bytes)}"
    paragraphs = [
        [f"{totals}, {period(start, end)}"],
        usage_table(usage),
        disallowed_examples(usage),
        campaign_table(usage, _CAMPAIGNS_SHOWN),
        column_notes(usage),
    ]
    return "\n\n".join(filter(None, map("\n".join, paragraphs)))
