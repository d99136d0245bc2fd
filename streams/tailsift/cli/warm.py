"""`tailsift warm`."""

from typing import TYPE_CHECKING

import click

from tailsift.cli.options import log_files, with_settings
from tailsift.cli.ship import with_broker
from tailsift.cli.terminal import progress
from tailsift.errors import TailsiftError
from tailsift.wording import counted

if TYPE_CHECKING:
    from tailsift.settings import Settings


@click.command()
@log_files
@with_broker
@with_settings
def warm(files: tuple[str, ...], settings: "Settings") -> None:
    """Give new workers their first state from old logs.

    FILE is as for replay. Run it before the first worker starts, with the workers' settings. It publishes no
    verdict, incident or rule.
    """
    from tailsift.bus import warming
    from tailsift.formats import read_logs
    from tailsift.formats.diagnostics import LogDiagnostics

    diagnostics = LogDiagnostics(settings)
    with progress(files) as advance:
        warming.warm(diagnostics.tallied(read_logs(files, settings, advance)), settings)
    for line in (*diagnostics.unreadable(None), *diagnostics.caveats()):
        click.echo(line, err=True)
    if not diagnostics.requests:
        raise TailsiftError("the input holds no requests, so there is nothing to start from")
    requests = counted(diagnostics.requests, "request")
    click.echo(f"The group {settings.kafka.group} will start from {requests}.")
