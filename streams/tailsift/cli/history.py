"""`tailsift history`."""

from datetime import datetime
from typing import TYPE_CHECKING

import click

from tailsift.cli.options import moment, output_option, with_settings
from tailsift.cli.ship import with_broker
from tailsift.cli.terminal import progress

if TYPE_CHECKING:
    from tailsift.engine import Outcome
    from tailsift.formats import Reject
    from tailsift.settings import Settings


@click.command()
@click.option("--from", "start", metavar="TIME", callback=moment, help="The first request time to score.")
@click.option("--to", "end", metavar="TIME", callback=moment, help="The first request time to leave out.")
@output_option("verdicts", "a verdict for each request")
@output_option("incidents", "each incident's opening, updates and close")
@output_option("rules", "the rules that a web server could have enforced")
@output_option("rejects", "every unreadable record's place, cause and start")
@click.option("--topics", "prefix", metavar="PREFIX", help="Send all four to PREFIX.verdicts and so on.")
@with_broker
@with_settings
def history(
    start: datetime | None,
    end: datetime | None,
    prefix: str | None,
    settings: "Settings",
    **wanted: str | None,
) -> None:
    """Score a past range of the requests topic, and print a summary.

    It leaves the live workers alone, so it can try other settings. It starts with empty windows: begin two
    hours before what you want to see. A TIME with no zone is in UTC.
    """
    if start and end and start >= end:
        raise click.UsageError("--from must be before --to")

    import polars as pl
    from msgspec.structs import replace

    from tailsift.bus.history import score_history
    from tailsift.cli.summary import Summary
    from tailsift.formats import Parsed, reject_lines
    from tailsift.formats.output_files import STANDARD_OUTPUT, open_outputs

    summary = Summary(settings)

    # The summary expects files and lines, so partitions and offsets stand in for them.
    def on_scored(requests: pl.DataFrame, outcome: "Outcome") -> None:
        summary.add(Parsed(requests.with_columns(file=pl.lit(settings.kafka.requests_topic)), []), outcome)
        outputs.write(verdicts=outcome.lines, incidents=outcome.incidents, rules=outcome.rules)

    def on_rejects(rejects: list["Reject"]) -> None:
        placed = [replace(each, file=f"partition {each.partition}", line=each.offset) for each in rejects]
        summary.diagnostics.add(Parsed(pl.DataFrame(), placed))
        outputs.write(rejects=reject_lines(rejects))

    with progress((), bar=False), open_outputs(wanted, (), settings) as outputs:
        closed = score_history(settings, (start, end), prefix, on_scored, on_rejects)
        summary.add_incidents(closed)
        outputs.write(incidents=closed)
    is_piped = any(name in STANDARD_OUTPUT for name in wanted.values())
    click.echo(summary.text(wanted, next_steps=False), err=is_piped)
