"""`tailsift crawlers`."""

import re
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tailsift.cli.options import (
    log_files,
    moment,
    output_option,
    robots_txt_option,
    with_log_options,
    with_settings,
)

if TYPE_CHECKING:
    from tailsift.settings import Settings

_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def _since(context: click.Context, option: click.Parameter, text: str | None) -> datetime | None:
    if ago := re.fullmatch(r"([0-9]{1,4})([mhdw])", text or ""):
        return datetime.now(UTC) - timedelta(**{_UNITS[ago[2]]: int(ago[1])})
    try:
        return moment(context, option, text)
    except click.BadParameter:
        raise click.BadParameter(f"expected such as 12h, 7d or 2025-11-04T09:00:00Z, not {text!r}") from None


@click.command()
@log_files
@robots_txt_option
@click.option(
    "--since",
    metavar="TIME",
    callback=_since,
    help="Count from this time, or from this long ago, such as 7d.",
)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON line for each robot.")
@click.option("--everyone", is_flag=True, help="With --json, add lines for people and for each campaign.")
@output_option("report", "the same tables", "one HTML page that works offline")
@with_log_options
@with_settings
def crawlers(
    files: tuple[str, ...],
    robots_txt: Path | None,
    since: datetime | None,
    as_json: bool,
    everyone: bool,
    report: str | None,
    settings: "Settings",
) -> None:
    """Show what each robot and each campaign takes, beside people.

    That is requests, bytes, server time and errors, and whether a robot came from its maker's addresses.
    FILE is as for replay.
    """
    if everyone and not as_json:
        raise click.UsageError("--everyone adds to --json; the tables always have everyone")

    from tailsift.cli.crawlers_runner import show_usage

    show_usage(files, settings, robots_txt, since, report, as_json=as_json, everyone=everyone)
