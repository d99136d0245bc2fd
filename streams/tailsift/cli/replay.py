"""`tailsift replay`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from tailsift.allocators import making_lasting_objects
from tailsift.cli.options import (
    log_files,
    output_option,
    rejects_option,
    robots_txt_option,
    with_log_options,
    with_settings,
)

if TYPE_CHECKING:
    from tailsift.settings import Settings


@click.command()
@log_files
@output_option("verdicts", "a verdict for each request")
@output_option("incidents", "each incident's opening, updates and close")
@output_option("rules", "the rules that a web server could have enforced")
@rejects_option
@output_option("report", "a report", "one HTML page that works offline")
@click.option(
    "--terms", is_flag=True, help="Add every term's TF, DF, streak and tf-idf to each verdict (slow)."
)
@robots_txt_option
@with_log_options
@with_settings
def replay(
    files: tuple[str, ...], terms: bool, robots_txt: Path | None, settings: "Settings", **outputs: str | None
) -> None:
    """Score access logs and print a summary.

    FILE is an access log, plain or compressed; a folder of them; or - for standard input. Several are
    merged by time. If an output goes to standard output, the summary goes to standard error.
    """
    if terms and outputs["verdicts"] is None:
        raise click.UsageError("--terms adds to the verdicts, so it needs --verdicts FILE")

    with making_lasting_objects():
        from tailsift.cli.replay_runner import replay_logs

    replay_logs(files, settings, outputs, terms=terms, robots_txt=robots_txt)
