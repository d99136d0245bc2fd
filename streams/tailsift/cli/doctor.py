"""`tailsift doctor`."""

from pathlib import Path

import click

from tailsift.cli.setup import nginx_option
from tailsift.wording import counted, printable

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@nginx_option
@click.option("--log", "logs", metavar="FILE", multiple=True, type=_FILE, help="A log that watch follows.")
@click.option(
    "--state", metavar="FOLDER", type=click.Path(file_okay=False, path_type=Path), help="That of the watch."
)
@click.option("--config", metavar="FILE", type=_FILE, help="The settings of the watch.")
@click.option(
    "--wait",
    metavar="SECONDS",
    type=click.FloatRange(0, 600),
    default=10,
    help="How long to wait for each log line or reload.  [default: 10]",
)
def doctor(
    command: str, logs: tuple[Path, ...], state: Path | None, config: Path | None, wait: float
) -> None:
    """Send requests through nginx, and say whether they are logged, judged and refused as they should be.

    After `tailsift setup nginx` it finds --log, --state and --config by itself. It exits with 1 on a fault.
    """
    from tailsift.nginx.doctor import Doctor
    from tailsift.nginx.layout import recorded_layout
    from tailsift.nginx.program import Nginx
    from tailsift.settings import load_settings

    nginx, faults = Nginx(command), 0
    if layout := recorded_layout(nginx):
        logs, state, config = logs or (layout.log,), state or layout.state, config or layout.settings
    for finding in Doctor(nginx, load_settings(config), logs, state, wait).examine(layout):
        faults += finding.level == "FAULT"
        click.echo(printable(f"{finding.level:6}{finding.text}"))
    click.echo(f"\nFound {counted(faults, 'fault')}.")
    click.get_current_context().exit(bool(faults))
