"""Runs an investigate command: answers its question from log files or a running worker, and prints it."""

from collections.abc import Sequence
from typing import Any

import click
import msgspec

from tailsift.cli.investigate_output import notes_on, text_of
from tailsift.cli.terminal import progress
from tailsift.errors import TailsiftError, until_error
from tailsift.formats import read_logs
from tailsift.formats.diagnostics import LogDiagnostics
from tailsift.search.query import QueryError
from tailsift.search.traffic.answers import answer, search
from tailsift.search.traffic.dataset import read_dataset
from tailsift.search.traffic.grouping import check_group_field
from tailsift.search.traffic.questions import (
    Answer,
    Explain,
    Phrases,
    Question,
    Search,
    SearchAnswer,
    read_question,
)
from tailsift.search.traffic.request_index import VERDICT_FIELDS, RequestIndex
from tailsift.search.traffic.request_table import merge
from tailsift.settings import Settings
from tailsift.wording import printable

_CONTEXT = 60  # characters of a query to show on either side of an error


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
    if count and given.get("by"):
        raise click.UsageError("give either --count or --by, not both")
    if given.get("order") and not given.get("by"):
        raise click.UsageError("--order needs --by")
    if given.get("by") is not None:
        check_group_field(given["by"])
    given["field"] = given.pop("within", None)
    given |= {"limit": 0} if count else {}
    question = read_question(kind, {key: value for key, value in given.items() if value is not None})
    faults: list[BaseException] = []
    try:
        if files:
            found = _ask_files(question, files, settings, count, faults)
        else:
            from tailsift.web.console_client import ask_worker  # aiohttp is slow to load

            found = ask_worker(kind, question, worker, settings.console)
    except QueryError as error:
        _show_position(given["query"], error.position)
        raise
    except MemoryError:
        raise TailsiftError(
            f"out of memory: `tailsift {kind}` needs up to 1 GiB, however large the logs"
        ) from None
    for note in notes_on(found):
        click.echo(note, err=True)
    if count and isinstance(found, SearchAnswer):
        click.echo(found.matches.total)
    else:
        click.echo(msgspec.json.encode(found) if as_json else "\n".join(text_of(found)))
    if faults:
        raise faults[0]


def _ask_files(
    question: Question, files: Sequence[str], settings: Settings, count: bool, faults: list[BaseException]
) -> Answer:
    """The error from a damaged file is added to `faults`, and the answer covers what could be read.

    The requests are scored only if the answer shows verdicts, or the query names a verdict's field.
    """
    # An empty index finds a mistake in the query before any file is read.
    fields = RequestIndex(merge([])).check(getattr(question, "query", "*"))
    scored = not (count or isinstance(question, Phrases)) or not fields.isdisjoint(VERDICT_FIELDS)
    with_reasons = isinstance(question, Explain) or "reason" in fields
    diagnostics = LogDiagnostics(settings)
    with progress(files) as advance:
        batches = diagnostics.tallied(until_error(read_logs(files, settings, advance), faults))
        requests = (parsed.requests for parsed in batches)
        dataset = read_dataset(requests, settings, scored, with_reasons=with_reasons)
    if diagnostics.rejects:
        click.echo(f"Unreadable lines left out: {diagnostics.rejects:,}. See `tailsift parse`.", err=True)
    for line in diagnostics.assumptions():
        click.echo(line, err=True)
    if faults and not diagnostics.requests:
        raise faults[0]
    if count and isinstance(question, Search):
        return search(dataset, question, with_values=False)
    return answer(dataset, question)


def _show_position(query: str, position: int) -> None:
    before, after = query[: position - 1][-_CONTEXT:], query[position - 1 :][:_CONTEXT]
    click.echo(f"  {printable(before + after)}\n  {' ' * len(printable(before))}^", err=True)
