"""Puts a question to log files or to a running worker, and prints the answer."""

from collections.abc import Iterator, Sequence
from typing import Any

import click
import msgspec
import polars as pl

from tailsift.cli.investigate_output import notes_on, text_of
from tailsift.cli.terminal import progress
from tailsift.errors import TailsiftError
from tailsift.formats import read_logs
from tailsift.formats.diagnostics import LogDiagnostics
from tailsift.search.query import QueryError, clauses_in, parse_query
from tailsift.search.traffic.answers import answer
from tailsift.search.traffic.dataset import read_source
from tailsift.search.traffic.questions import Answer, Found, Question, read_question
from tailsift.search.traffic.request_index import VERDICT_FIELDS, Traffic
from tailsift.search.traffic.request_table import merge
from tailsift.settings import Settings
from tailsift.web.client import ask_worker
from tailsift.wording import printable

_CONTEXT = 60  # characters of a query, either side of a fault


def ask(
    kind: str,
    files: Sequence[str],
    worker: str | None,
    as_json: bool,
    settings: Settings,
    count: bool = False,
    **given: Any,
) -> None:
    if files and worker:
        raise click.UsageError("give either files or --worker, not both")
    if count and as_json:
        raise click.UsageError("give either --count or --json, not both")
    given["field"] = given.pop("within", None)
    given |= {"limit": 0} if count else {}
    question = read_question(kind, {key: value for key, value in given.items() if value is not None})
    faults: list[Exception] = []
    try:
        needs_verdicts = not (count or kind == "phrases") or _names_verdicts(given["query"] or "*")
        if files:
            found = _ask_files(question, files, settings, needs_verdicts, faults)
        else:
            found = ask_worker(kind, question, worker, settings.console)
    except QueryError as error:
        _point_at(given["query"], error.position)
        raise
    for note in notes_on(found):
        click.echo(note, err=True)
    if count and isinstance(found, Found):
        click.echo(found.matches.total)
    else:
        click.echo(msgspec.json.encode(found) if as_json else "\n".join(text_of(found)))
    if faults:
        raise faults[0]


def _names_verdicts(query: str) -> bool:
    return any(clause.field in VERDICT_FIELDS for clause in clauses_in(parse_query(query, Traffic.fields)))


def _ask_files(
    question: Question, files: Sequence[str], settings: Settings, scored: bool, faults: list[Exception]
) -> Answer:
    """A damaged file goes into `faults`, and the answer is from all that could be read."""
    if query := getattr(question, "query", None):
        Traffic(merge([])).check(query)  # before the files are read
    reading = LogDiagnostics(settings)
    with progress(files) as advance:
        batches = read_logs(files, settings, advance)

        def requests() -> Iterator[pl.DataFrame]:
            try:
                for parsed in batches:
                    reading.add(parsed)
                    yield parsed.requests
            except (TailsiftError, OSError) as fault:
                faults.append(fault)

        source = read_source(requests(), settings, scored)
    if reading.rejects:
        click.echo(f"Unreadable lines left out: {reading.rejects:,}. `tailsift parse` shows why.", err=True)
    for line in reading.assumptions():
        click.echo(line, err=True)
    if faults and not reading.requests:
        raise faults[0]
    return answer(source, question)


def _point_at(query: str, position: int) -> None:
    before, after = query[: position - 1][-_CONTEXT:], query[position - 1 :][:_CONTEXT]
    click.echo(f"  {printable(before + after)}\n  {' ' * len(printable(before))}^", err=True)
