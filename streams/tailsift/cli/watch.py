"""`tailsift watch`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from tailsift.cli.options import settings_loader, with_log_options, with_settings
from tailsift.cli.terminal import progress

if TYPE_CHECKING:
    from tailsift.settings import Settings

_FILE = click.Path(allow_dash=True, readable=False)


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path(exists=True))
@click.option(
    "--rules",
    metavar="FILE",
    type=click.Path(dir_okay=False),
    help="Keep the rules that are in force in FILE, for export --follow.",
)
@click.option("--incidents", metavar="FILE", type=_FILE, help="Add each incident's records to FILE.")
@click.option("--verdicts", metavar="FILE", type=_FILE, help="Add a verdict for each request to FILE.")
@click.option("--rejects", metavar="FILE", type=_FILE, help="Add each unreadable line's cause to FILE.")
@click.option(
    "--export",
    metavar="TARGET FILE",
    type=(click.Choice(["nginx", "haproxy", "anubis"]), click.Path(dir_okay=False, path_type=Path)),
    help="Keep the rules in force in FILE, in the language of nginx, haproxy or anubis.",
)
@click.option("--check", metavar="COMMAND", help="Run this on each new export; a failure restores the old.")
@click.option("--reload", metavar="COMMAND", help="Then run this, to make the server load the export.")
@click.option(
    "--state",
    metavar="FOLDER",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where the state is saved.  [default: a folder for these logs, in the user's state folder]",
)
@click.option(
    "--save-seconds",
    metavar="N",
    type=click.FloatRange(0, 86_400),
    default=60,
    help="How often the state is saved, besides at the end.  [default: 60]",
)
@with_log_options
@with_settings
def watch(
    files: tuple[str, ...],
    export: tuple[str, Path] | None,
    check: str | None,
    reload: str | None,
    state: Path | None,
    save_seconds: float,
    settings: "Settings",
    **wanted: str | None,
) -> None:
    """Score logs as they grow, with no Kafka, until Ctrl-C or SIGTERM. SIGHUP rereads the settings.

    It follows rotations, and after a restart goes on where it stopped. It serves what a worker does: set
    edge.check_listen for the inline check, edge.decisions_listen for bouncers, worker.listen for metrics.
    """
    if wanted["rules"] in ("-", "/dev/stdout"):
        raise click.UsageError("--rules is a file that is replaced, so it cannot be standard output")
    if (check or reload) and not export:
        raise click.UsageError("--check and --reload need --export")

    from tailsift.service.watch.daemon import watch_logs
    from tailsift.service.watch.exporting import Export

    exported = Export(*export, check, reload) if export else None
    with progress((), bar=False):
        watch_logs(files, settings, wanted, state, save_seconds, settings_loader(), exported)
