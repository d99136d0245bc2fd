"""`tailsift robots list`, `rules` and `refresh`."""

import functools
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tailsift.cli.options import Command, with_settings
from tailsift.crawler_lists import CRAWLER_LISTS, CrawlerList
from tailsift.errors import TailsiftError
from tailsift.wording import counted

if TYPE_CHECKING:
    from tailsift.settings import Settings


@click.group()
def robots() -> None:
    """List the known robots, print their policy as rules, or refresh their makers' addresses."""


@robots.command("list")
@click.argument("words", metavar="[WORD]...", nargs=-1)
@with_settings
def list_robots(words: tuple[str, ...], settings: "Settings") -> None:
    """List each robot's name, its kinds and the policy in force.

    With WORDs, list only those whose line has all of them, as in `tailsift robots list ai-crawler`.
    """
    from tailsift.engine.sender_policies import robot_policies
    from tailsift.engine.terms.known_robots import known_robots
    from tailsift.engine.verification import Verifier, crawler_lists

    known, verifier = known_robots(), Verifier(settings.robots)
    try:
        policies, mistake = robot_policies(settings, known), None
    except TailsiftError as error:  # it sends the operator here, so the names must still be shown
        policies, mistake = None, error
    rows = []
    for number, robot in enumerate(known):
        policy = policies[number].name.lower() if policies else "?"
        published = crawler_lists()[number]
        is_allowed = policy == "allow" or (policy == "judge" and published and published.is_welcome)
        if is_allowed and verifier.has_list[number]:
            policy = "allow from its published addresses, else judge"
        elif is_allowed:
            policy = "allow, whoever uses the name" + ", until `refresh`" * verifier.can_refresh(number)
        row = robot.name, ",".join(robot.kinds), policy
        if all(word.lower() in " ".join(row).lower() for word in words):
            rows.append(row)
    rows.sort(key=lambda row: row[0].lower())
    rows.insert(0, ("NAME", "KINDS", "POLICY"))
    names, kinds = (max(len(row[column]) for row in rows) for column in range(2))
    click.echo("\n".join(f"{name:{names}}  {kind:{kinds}}  {policy}" for name, kind, policy in rows))
    if mistake:
        raise mistake


@robots.command("rules")
@with_settings
def print_rules(settings: "Settings") -> None:
    """Print robots.block and robots.challenge as rules that never lapse.

    `tailsift export` turns them into a server's configuration, with no detector running.
    """
    import msgspec

    from tailsift.cli.terminal import progress
    from tailsift.engine.robot_rules import robot_rules

    with progress((), bar=False):
        rules = robot_rules(
            settings, "settings", "", datetime.fromtimestamp(0, UTC), datetime(9999, 1, 1, tzinfo=UTC)
        )
    if not rules:
        click.echo("There are no rules, because robots.block and robots.challenge refuse no robot.", err=True)
    click.echo(msgspec.json.Encoder().encode_lines(rules), nl=False)


def _with_list_options(command: Command) -> Command:
    for each in reversed(CRAWLER_LISTS):
        text = f"Fetch {each.title}'s addresses from here."
        command = click.option(f"--{each.name}", each.setting, metavar="URL", multiple=True, help=text)(
            command
        )
    return command


@robots.command()
@click.argument("file", required=False, type=click.Path(path_type=Path, dir_okay=False))
@click.option(
    "--only",
    metavar="LIST",
    multiple=True,
    type=click.Choice([each.name for each in CRAWLER_LISTS if each.urls]),
    help="Fetch this list, such as apple, and keep the others as they are. May be repeated.",
)
@_with_list_options
@click.option(
    "--timeout",
    metavar="SECONDS",
    type=click.FloatRange(0, 3600, min_open=True),
    default=20,
    show_default=True,
    help="Give up on a list after this long.",
)
@functools.partial(with_settings, read_ranges=False)
def refresh(
    file: Path | None, only: tuple[str, ...], timeout: float, settings: "Settings", **urls: tuple[str, ...]
) -> None:
    """Fetch the addresses that crawlers' makers publish.

    They go to FILE, by default the setting robots.ranges_file, which replay and the worker read when they
    start. A list that is refused keeps its addresses; if it is Google's or Bing's, all of FILE stays as it
    was. With any URL, only the lists that have one are fetched, and Google's and Bing's. Each option may be
    repeated.
    """
    from tailsift.service.crawler_ranges import check_replaceable, fetch_ranges, kept_ranges, write_ranges
    from tailsift.settings import Settings

    in_use = Path(settings.robots.ranges_file) if settings.robots.ranges_file else None
    file = file or in_use
    if file is None:
        raise click.UsageError("name a FILE such as ranges.toml, or set robots.ranges_file")
    check_replaceable(file)
    fetched, faults = dict[CrawlerList, list[str]](), []
    for each in _chosen(only, urls):
        try:
            fetched[each] = fetch_ranges(urls[each.setting] or each.urls, timeout)
        except TailsiftError as error:
            if each.is_welcome:
                raise TailsiftError(f"{error}. Nothing was changed") from None
            faults.append(f"{error}. {each.title}'s addresses stay as they were")
    if fetched:
        write_ranges(file, kept_ranges(file) | {each.setting: found for each, found in fetched.items()})
        *others, last = (
            f"{counted(len(found), 'network')} of {each.title}'s" for each, found in fetched.items()
        )
        click.echo(f"Wrote {', '.join(others)}{' and ' * bool(others)}{last} to {file}.")
        if in_use and in_use.resolve() == file.resolve():
            click.echo("Replays use them from now on, and workers once they are restarted.")
        else:
            click.echo(f"To use them, set robots.ranges_file to {file.absolute()}")
    for each in fetched:
        if settings.robots.ranges_of(each) != Settings().robots.ranges_of(each):
            click.echo(f"Your own robots.{each.setting} overrides the file's.", err=True)
    if faults:
        raise TailsiftError("; ".join(faults))


def _chosen(only: tuple[str, ...], urls: dict[str, tuple[str, ...]]) -> list[CrawlerList]:
    if only:
        return [each for each in CRAWLER_LISTS if each.name in only or urls[each.setting]]
    if any(urls.values()):  # Whoever uses mirrors may have no way out to the other makers.
        return [each for each in CRAWLER_LISTS if each.is_welcome or urls[each.setting]]
    return [each for each in CRAWLER_LISTS if each.urls]
