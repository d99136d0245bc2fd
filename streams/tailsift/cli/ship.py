"""`tailsift ship`."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tailsift.cli.options import Command, log_files, with_log_options, with_settings
from tailsift.cli.terminal import progress
from tailsift.service.signals import until_told_to_stop
from tailsift.wording import counted, printable

if TYPE_CHECKING:
    from tailsift.formats import Parsed
    from tailsift.settings import Settings


def with_broker(command: Command) -> Command:
    """Add `--broker`, which is short for `--set kafka.broker=`. It goes above `with_settings`."""

    @click.option(
        "--broker",
        metavar="HOST:PORT",
        help="A Kafka broker, or several with commas between.  [default: localhost:9092]",
    )
    @functools.wraps(command)
    def run(broker: str | None, flags: dict[str, str], **arguments: Any) -> None:
        command(flags=flags if broker is None else flags | {"kafka.broker": broker}, **arguments)

    return run


@click.command()
@log_files
@click.option(
    "--follow", is_flag=True, help="Keep shipping as the logs grow and rotate, and resume after a restart."
)
@click.option(
    "--state",
    metavar="FOLDER",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where --follow saves its position.  [default: the user's state folder]",
)
@with_broker
@with_log_options
@with_settings
def ship(files: tuple[str, ...], follow: bool, state: Path | None, settings: "Settings") -> None:
    """Send logs to the requests topic, for workers to score.

    FILE is as for replay. Lines that cannot be read are reported, and go to the rejects topic.
    """
    if state and not follow:
        raise click.UsageError("--state is where --follow saves its position, so it needs --follow")

    from tailsift.bus import shipping
    from tailsift.formats import read_logs
    from tailsift.formats.diagnostics import LogDiagnostics

    diagnostics, kafka = LogDiagnostics(settings), settings.kafka
    try:
        with progress(files, bar=not follow) as advance:
            batches = _followed(files, settings, state) if follow else read_logs(files, settings, advance)
            shipping.ship(diagnostics.tallied(batches), settings)
    except BaseException:
        if sent := diagnostics.requests:
            click.echo(f"The broker has at least the first {counted(sent, 'request')}.", err=True)
        raise
    else:
        click.echo(f"Sent {counted(diagnostics.requests, 'request')} to {kafka.requests_topic}.")
    finally:
        for line in (*diagnostics.unreadable(f"the topic {kafka.rejects_topic}"), *diagnostics.caveats()):
            click.echo(line, err=True)


def _followed(files: tuple[str, ...], settings: "Settings", state: Path | None) -> Iterator["Parsed"]:
    """Follow until SIGTERM or Ctrl-C. The current batch is delivered first, unless the signal is repeated."""
    import platformdirs

    from tailsift.formats import follow_logs

    wait = until_told_to_stop()
    destination = f"{settings.kafka.requests_topic} at {settings.kafka.broker}"
    state = state or platformdirs.user_state_path("tailsift")
    click.echo(printable(f"Following, for {destination}. The position is saved in {state}."), err=True)
    return follow_logs(files, settings, state, destination, wait)
