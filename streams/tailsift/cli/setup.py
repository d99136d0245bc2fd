"""`tailsift setup`."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tailsift.cli.options import set_option
from tailsift.wording import printable

if TYPE_CHECKING:
    from tailsift.nginx.plan import Plan
    from tailsift.nginx.program import Nginx

nginx_option = click.option(
    "--nginx",
    "command",
    metavar="COMMAND",
    default="nginx",
    help="The program and the options that it runs with, such as 'nginx -c FILE'.  [default: nginx]",
)


@click.command()
@click.argument("server", type=click.Choice(["nginx"]))
@click.option("--write", is_flag=True, help="Make the changes. Without this, they are only shown.")
@click.option(
    "--enforce/--count-only",
    default=None,
    help="Whether to refuse anyone.  [default: count only at first, and then as it is]",
)
@click.option("--undo", is_flag=True, help="Take out all that setup has added, and stop the service.")
@click.option("--trust", metavar="PROXY", multiple=True, help="Set proxies.trusted, such as to cloudflare.")
@set_option("Put a setting in the settings file.")
@nginx_option
@click.option(
    "--root",
    metavar="FOLDER",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keep the settings, state, unit and backups under FOLDER, and leave systemd alone.",
)
def setup(
    server: str,
    write: bool,
    enforce: bool | None,
    undo: bool,
    trust: tuple[str, ...],
    flags: dict[str, str],
    command: str,
    root: Path | None,
) -> None:
    """Connect tailsift to every site of this machine's web server, and run it as a service.

    It shows what it would write, until you add --write. Run it again after you change the server's files.
    """
    if trust:
        flags["proxies.trusted"] = ",".join(trust)
    if enforce is not None:
        flags["judge.count_only"] = str(not enforce).lower()
    if undo and flags:
        raise click.UsageError("--undo changes no setting")

    from tailsift.nginx import service
    from tailsift.nginx.applying import apply
    from tailsift.nginx.plan import setup_plan, undo_plan
    from tailsift.nginx.program import Nginx

    nginx = Nginx(command)
    plan = undo_plan(nginx, root) if undo else setup_plan(nginx, root, flags)
    if not undo and service.uses_systemd(plan.layout):
        service.check_installation()
    for line in _plan_lines(plan, nginx):
        _say(line)
    if not write:
        if plan.changes:
            _say("Nothing was written. Add --write to make these changes.")
    elif plan.changes or not undo:
        apply(plan, nginx, _say)
        for line in _next_steps(plan):
            _say(line)


def _plan_lines(plan: "Plan", nginx: "Nginx") -> Iterator[str]:
    from tailsift.nginx.plan import logs_of

    if plan.settings:
        yield "Sites"
        for site in plan.sites:
            yield f"  {site.server.title}: {site.state}"
            yield from (f"    Logs to {log}" for log in logs_of(nginx, site.server))
            yield from (f"    {note}" for note in site.notes)
        yield from ("", f"tailsift reads a log of its own, {plan.layout.log}. Rotate it with the others.")
        yield "It counts only, and refuses nobody." if plan.settings.judge.count_only else "It enforces."
        yield ""
    for change in plan.changes:
        verb = "Create" if change.before is None else "Delete" if change.after is None else "Change"
        yield f"{verb} {change.file}"
        if not change.is_ours:
            yield from (f"    {line.expandtabs(4)}" for line in change.diff())
    yield from [""] if plan.changes else ["No file needs to change."]
    if plan.settings and any(change.file == plan.layout.unit for change in plan.changes):
        yield from (f"The service runs: {shlex.join(plan.command)}", "")


def _next_steps(plan: "Plan") -> Iterator[str]:
    from tailsift.nginx import service

    layout, has_systemd = plan.layout, service.uses_systemd(plan.layout)
    if not plan.settings:
        yield f"Undone. These are left for you to delete: {layout.settings}, {layout.state} and {layout.log}."
        yield from [] if has_systemd else ["Stop `tailsift watch`, if it is running."]
        return
    if has_systemd:
        yield "The service is starting. The first start compiles for a minute or two."
    elif not service.reread_settings(layout):
        yield f"systemd is not used here, so start this yourself: {shlex.join(plan.command)}"
    elif plan.needs_restart:
        yield f"Restart `tailsift watch`, as: {shlex.join(plan.command)}"
    yield "Then `tailsift doctor` checks that it works."
    if plan.settings.judge.count_only:
        yield "To enforce, run this again with --enforce."


def _say(line: str) -> None:
    click.echo(printable(line))
