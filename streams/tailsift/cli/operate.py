"""The commands that operate a running detector. docs/correcting.md describes them."""

import functools
import getpass
import os
import re
import socket
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tailsift.cli.export import say
from tailsift.cli.options import Command, with_settings
from tailsift.wording import printable

if TYPE_CHECKING:
    from tailsift.service.operating.controls import Controls
    from tailsift.settings import Settings

SERVICE_STATE = Path("/var/lib/tailsift")  # of the service that `tailsift setup` makes
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_json = click.option("--json", "as_json", is_flag=True, help="Print JSON lines.")
_note = click.option("--note", metavar="TEXT", default="", help="Why, for whoever reads the record later.")


def _with_controls(command: Command) -> Command:
    """Add `--state` and `--broker`. The command receives the detector that they name as `controls`."""

    def operate(state: Path | None, has_broker: bool, settings: "Settings", **arguments: Any) -> None:
        from tailsift.settings.kafka import KafkaSettings

        has_kafka = has_broker or settings.kafka != KafkaSettings()
        if not (state or has_kafka) and SERVICE_STATE.exists():
            state = SERVICE_STATE
        if state:
            from tailsift.service.watch.state_folder import FolderControls

            opened: Any = nullcontext(folder := FolderControls(state, say))
            folder.log()  # This refuses a folder that is no watch's, or is another user's.
        elif has_kafka:
            from tailsift.bus.controls import open_controls

            opened = open_controls(settings.kafka, say)
        else:
            raise click.UsageError("give --state FOLDER for a watch, which logs its folder, or --broker")
        with opened as controls:
            command(controls=controls, **arguments)

    with_loaded = with_settings(functools.wraps(command)(operate), read_ranges=False)

    @click.option(
        "--state",
        metavar="FOLDER",
        type=click.Path(path_type=Path),
        help="That of a watch.",
    )
    @click.option("--broker", metavar="HOST:PORT", help="That of a group of workers.")
    @functools.wraps(with_loaded)
    def run(broker: str | None, flags: dict[str, str], **arguments: Any) -> None:
        if broker and arguments["state"]:
            raise click.UsageError("give either --state or --broker, not both")
        flags = flags | {"kafka.broker": broker} if broker else flags
        with_loaded(flags=flags, has_broker=bool(broker), **arguments)

    return run


def _lifetime(_context: click.Context, _option: click.Parameter, text: str | None) -> timedelta | None:
    if text is None:
        return None
    if not re.fullmatch(r"([0-9]{1,9}[smhdw]){1,5}", text):
        raise click.BadParameter(f"expected such as 90s, 30m, 12h, 1d or 2w, not {text!r}")
    seconds = sum(int(number) * _UNITS[unit] for number, unit in re.findall(r"([0-9]+)(.)", text))
    if not 0 < seconds <= 36_000 * _UNITS["d"]:
        raise click.BadParameter("it must be more than nothing, and under 100 years")
    return timedelta(seconds=seconds)


_for = click.option(
    "--for",
    "lifetime",
    metavar="TIME",
    callback=_lifetime,
    help="For how long, such as 30m, 12h or 1d.  [default: until it is undone]",
)


def _with_match(**helps: str) -> Callable[[Command], Command]:
    def add(command: Command) -> Command:
        for field, text in reversed(helps.items()):
            metavar, _, text = text.partition(": ")
            option = click.option(f"--{field.replace('_', '-')}", metavar=metavar, multiple=True, help=text)
            command = option(command)
        site = click.option("--site", metavar="HOST", default="", help="On this site.  [default: on all]")
        return click.argument("ip", metavar="[ADDRESS]...", nargs=-1)(site(command))

    return add


_PATH, _USER_AGENT = "PREFIX: A path that starts so.", "TEXT: A user agent that contains this."


@click.command()
@_with_match(path=_PATH, user_agent=_USER_AGENT)
@_for
@_note
@_with_controls
def allow(**arguments: Any) -> None:
    """Never stop these addresses or networks, or else these paths, or else these user agents.

    They are taken out of the rules in force, and kept out of later ones. An allow comes before any block.
    """
    _allow_or_block("allow", **arguments)


@click.command()
@_with_match(
    path=_PATH,
    user_agent=_USER_AGENT,
    method="NAME: This method.",
    country="CODE: This country, if the log has it.",
    asn="NUMBER: This autonomous system, if the log has it.",
    ja4="TEXT: This TLS fingerprint, if the log has it.",
)
@_for
@_note
@_with_controls
def block(**arguments: Any) -> None:
    """Refuse these addresses or networks, or the requests that meet all the conditions.

    An option may be repeated, and any one of its values is then enough.
    """
    _allow_or_block("block", **arguments)


@click.command()
@click.argument("incident")
@_for
@_note
@_with_controls
def dismiss(**arguments: Any) -> None:
    """Say that an incident was wrong. Its rules go, and the same traffic opens no other."""
    _correct("dismiss", **arguments)


@click.command()
@_for
@_note
@_with_controls
def pause(**arguments: Any) -> None:
    """Stop all enforcement. Detection and alerts go on."""
    _correct("pause", **arguments)


@click.command()
@_note
@_with_controls
def resume(**arguments: Any) -> None:
    """Enforce again after a pause."""
    _correct("resume", **arguments)


@click.command()
@click.argument("undoes", metavar="CORRECTION")
@_note
@_with_controls
def undo(**arguments: Any) -> None:
    """End an allow, a block, a dismissal or a pause, by the id that `tailsift corrections` shows."""
    _correct("undo", **arguments)


@click.command()
@click.option("--all", "whole_log", is_flag=True, help="Show every correction that was ever made.")
@_json
@_with_controls
def corrections(controls: "Controls", whole_log: bool, as_json: bool) -> None:
    """List the corrections in force: who made each, when and why."""
    from tailsift.cli.operate_output import correction_lines
    from tailsift.corrections import in_force

    found = list(filter(None, controls.log())) if whole_log else in_force(controls.log())
    _print(found if as_json else correction_lines(found))


@click.command()
@_json
@_with_controls
def status(controls: "Controls", as_json: bool) -> None:
    """Show a running detector's sites, lag and open incidents, and whether it enforces.

    It exits with 3 if the detector is not running.
    """
    from tailsift.cli.operate_output import status_lines
    from tailsift.corrections import in_force

    found = controls.status()
    _print([found] if as_json else status_lines(found, controls.rules(), in_force(controls.log())))
    if not (found and found.is_running):
        click.get_current_context().exit(3)


@click.command()
@_json
@_with_controls
def rules(controls: "Controls", as_json: bool) -> None:
    """Show the rules in force: what each matches, why, and until when."""
    from tailsift.cli.operate_output import rule_lines
    from tailsift.corrections import in_force

    found = controls.rules()
    _print(found if as_json else rule_lines(found, controls.status(), in_force(controls.log())))


def _allow_or_block(kind: str, site: str, **arguments: Any) -> None:
    from tailsift.corrections import OPS

    match = []
    for field, op in OPS.items():
        if values := arguments.pop(field, ()):
            spelt = (value.upper() if field in ("method", "country") else value for value in values)
            match.append({"field": field, "op": op, "values": list(dict.fromkeys(spelt))})
    if not match:
        raise click.UsageError("name an address, a network, or a condition such as --path")
    _correct(kind, site=site.lower(), match=match, **arguments)


def _correct(kind: str, controls: "Controls", lifetime: timedelta | None = None, **fields: Any) -> None:
    from tailsift.corrections import new_correction
    from tailsift.service.operating.controls import submit

    until = datetime.now(UTC) + lifetime if lifetime else None
    receipt = submit(controls, new_correction(_operator(), fields | {"kind": kind, "until": until}))

    from tailsift.cli.operate_output import receipt_lines  # It is slow to load, and a pause must not wait.

    _print(receipt_lines(receipt))
    for warning in receipt.warnings:
        say(warning)


def _operator() -> str:
    try:
        user = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        user = str(os.getuid())
    return f"{user}@{socket.gethostname()}"


def _print(lines_or_records: Iterable[object]) -> None:
    import msgspec

    for each in lines_or_records:
        click.echo(printable(each) if isinstance(each, str) else msgspec.json.encode(each))
