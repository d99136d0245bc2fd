"""`tailsift export`."""

import functools
import importlib
import re
import socket
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tailsift.cli.options import Command, moment, with_settings
from tailsift.service.signals import until_interrupted
from tailsift.wording import counted, printable

if TYPE_CHECKING:
    from tailsift.edge.rulebook import Rulebook, Source
    from tailsift.settings import Settings


def with_rules(command: Command) -> Command:
    """Add RULES and `--broker`, one of which says where the rules are. It goes above `with_settings`."""

    @click.argument("rules", nargs=-1, type=click.Path(dir_okay=False, allow_dash=True))
    @click.option("--broker", metavar="HOST:PORT", help="Read the rules topic there, in place of RULES.")
    @functools.wraps(command)
    def run(rules: tuple[str, ...], broker: str | None, flags: dict[str, str], **arguments: Any) -> None:
        if rules and broker:
            raise click.UsageError("give either RULES or --broker, not both")
        command(rules=rules, flags=flags | {"kafka.broker": broker} if broker else flags, **arguments)

    return run


def open_rules(names: tuple[str, ...], settings: "Settings", at: datetime | None = None) -> "Source":
    if names:
        from tailsift.edge.rulebook import RulesFiles

        return RulesFiles(names, say, at)
    from tailsift.bus.rules import RulesTopic

    topic = RulesTopic(settings.kafka, say, at)
    click.get_current_context().call_on_close(topic.close)
    return topic


def say(message: str) -> None:
    click.echo(printable(message), err=True)


@click.command()
@click.argument("target", type=click.Choice(["nginx", "haproxy", "anubis", "cloudflare"]))
@click.option("--output", metavar="FILE", type=click.Path(path_type=Path), help="Replace FILE, in one step.")
@click.option(
    "--snippets",
    metavar="FOLDER",
    type=click.Path(file_okay=False, path_type=Path),
    help="Also write there the files with which nginx or HAProxy enforces the rules.",
)
@click.option("--follow", is_flag=True, help="Keep FILE or the zone current, as rules come and go.")
@click.option("--check", metavar="COMMAND", help="Run this on each new FILE; a failure restores the old.")
@click.option("--reload", metavar="COMMAND", help="Then run this, to make the server load FILE.")
@click.option(
    "--pause",
    metavar="SECONDS",
    type=click.FloatRange(0, 3600),
    default=3,
    help="The least time between two reloads.  [default: 3]",
)
@click.option(
    "--at", metavar="TIME", callback=moment, help="Take the rules of a past time, and let them never lapse."
)
@click.option(
    "--source",
    "sources",
    metavar="FIELD=SOURCE",
    multiple=True,
    help="Where nginx or HAProxy finds country, asn, ja4 or headers, such as 'asn=$geoip2_asn'.",
)
@click.option(
    "--plan",
    type=click.Choice(["free", "pro", "business", "enterprise"]),
    default="free",
    help="Your Cloudflare plan.  [default: free]",
)
@click.option("--zone", metavar="ID", help="Put the rules in this Cloudflare zone, beside its own.")
@click.option(
    "--owner",
    metavar="NAME",
    help="Exports to one zone add up if their owners differ.  [default: this machine's name, and RULES]",
)
@with_rules
@with_settings
def export(
    target: str,
    rules: tuple[str, ...],
    output: Path | None,
    snippets: Path | None,
    follow: bool,
    check: str | None,
    reload: str | None,
    pause: float,
    at: datetime | None,
    sources: tuple[str, ...],
    plan: str,
    zone: str | None,
    owner: str | None,
    settings: "Settings",
) -> None:
    """Print the rules in force, in a blocker's language.

    RULES are files that --rules wrote, or - for standard input. Without them, the rules topic is read. A rule
    that the blocker cannot express is left out, with a message.
    """
    if (zone and (target != "cloudflare" or output)) or (owner and not zone):
        raise click.UsageError("--zone is for cloudflare, in place of --output, and --owner needs it")
    if not output and ((follow and not zone) or check or reload):
        raise click.UsageError("--follow, --check and --reload need --output")
    if follow and (at or "-" in rules):
        raise click.UsageError("--follow goes with neither --at nor standard input")
    if snippets and target not in ("nginx", "haproxy"):
        raise click.UsageError("--snippets is for nginx and HAProxy")

    from tailsift.clauses import report_left_out
    from tailsift.edge.exports.common import Options
    from tailsift.edge.exports.installing import Destination, ExportedFile, keep_current

    module = importlib.import_module(f"tailsift.edge.exports.{target}")
    options = Options(settings.proxies, _sources(sources, getattr(module, "SOURCE", None)), plan, not at)
    source, write = open_rules(rules, settings, at), functools.partial(module.write, options=options)
    _explain_absences(source.book, at)
    if snippets:
        _write_snippets(target, snippets, settings)
    destination: Destination | None = None
    if zone:
        from tailsift.edge.exports.cloudflare_api import Zone

        places = [str(Path(name).absolute()) for name in sorted(rules)] or [settings.kafka.rules_topic]
        destination = Zone(zone, owner or " ".join([socket.gethostname(), *places]), options)
    elif output:
        destination = file = ExportedFile(write, output, check, reload)
        if follow:
            click.get_current_context().with_resource(file.claimed())
    if follow and destination:
        with until_interrupted():
            keep_current(source, destination, pause, say)
        return
    text, left_out = (destination.write if destination else write)(source.book.in_force())
    report_left_out(left_out, {}, say)
    if destination:
        destination.install(text)
    else:
        click.echo(text, nl=False)


def _write_snippets(target: str, folder: Path, settings: "Settings") -> None:
    from tailsift.edge.exports.snippets import snippets_of
    from tailsift.files import replace_file
    from tailsift.nginx.probing import reachable

    check = settings.edge.check_address
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in snippets_of(target, check and (reachable(check[0]), check[1])).items():
        replace_file(folder / name, text.encode())


def _sources(given: tuple[str, ...], syntax: str | None) -> dict[str, str]:
    from tailsift.clauses import LOGGED_FIELDS

    if given and syntax is None:
        raise click.UsageError("--source is for nginx and HAProxy")
    for entry in given:
        if not re.fullmatch(f"({'|'.join(LOGGED_FIELDS)})={syntax}", entry, re.ASCII):
            raise click.UsageError(
                f"--source takes one of {', '.join(LOGGED_FIELDS)}, an equals sign, and an nginx variable or"
                f" an HAProxy fetch, not {entry!r}"
            )
    return dict(entry.split("=") for entry in given)


def _explain_absences(book: "Rulebook", at: datetime | None) -> None:
    """A replay's rules have the times of its log, so they have usually expired."""
    if book.rules and not book.in_force() and not at:
        last = max(book.rules, key=lambda rule: (rule.until > rule.since, rule.since)).since
        say(
            f"Of {counted(len(book.rules), 'rule')}, none is in force at {datetime.now(UTC):%FT%TZ}."
            f" For those of another time, add such as --at {last.isoformat()}."
        )
