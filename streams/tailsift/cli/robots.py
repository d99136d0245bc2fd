"""`tailsift robots list` and `tailsift robots refresh`."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tailsift.cli.options import with_settings
from tailsift.errors import TailsiftError
from tailsift.wording import counted

if TYPE_CHECKING:
    from tailsift.settings import Settings

# Not user-triggered-fetchers.json, whose addresses run the code of anyone with a Google Cloud account.
_GOOGLE_LISTS = tuple(
    f"https://developers.google.com/static/crawling/ipranges/{name}.json"
    for name in ("common-crawlers", "special-crawlers", "user-triggered-fetchers-google")
)
_BING_LISTS = ("https://www.bing.com/toolbox/bingbot.json",)


@click.group()
def robots() -> None:
    """List the known robots, or refresh the search engines' addresses."""


@robots.command("list")
@click.argument("words", metavar="[WORD]...", nargs=-1)
@with_settings
def list_robots(words: tuple[str, ...], settings: "Settings") -> None:
    """List each robot's name, its kinds and the policy in force.

    With WORDs, list only those whose line has all of them, as in `tailsift robots list ai-crawler`.
    """
    from tailsift.engine.sender_policies import is_verifiable, robot_policies
    from tailsift.engine.terms.known_robots import known_robots
    from tailsift.engine.terms.slots import Policy

    known = sorted(known_robots(), key=lambda robot: robot.name.lower())
    try:
        policies, mistake = robot_policies(settings, known), None
    except TailsiftError as error:  # it sends the operator here, so the names must still be shown
        policies, mistake = None, error
    rows = []
    for number, robot in enumerate(known):
        policy = policies[number].name.lower() if policies else "?"
        if policies and policies[number] in (Policy.JUDGE, Policy.ALLOW) and is_verifiable(robot):
            policy = "allow from its published addresses, else judge"
        row = robot.name, ",".join(robot.kinds), policy
        if all(word.lower() in " ".join(row).lower() for word in words):
            rows.append(row)
    rows.insert(0, ("NAME", "KINDS", "POLICY"))
    names, kinds = (max(len(row[column]) for row in rows) for column in range(2))
    click.echo("\n".join(f"{name:{names}}  {kind:{kinds}}  {policy}" for name, kind, policy in rows))
    if mistake:
        raise mistake


@robots.command()
@click.argument("file", required=False, type=click.Path(path_type=Path, dir_okay=False))
@click.option(
    "--google", metavar="URL", multiple=True, default=_GOOGLE_LISTS, help="Fetch this, not Google's lists."
)
@click.option(
    "--bing", metavar="URL", multiple=True, default=_BING_LISTS, help="Fetch this, not Bing's list."
)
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
    file: Path | None, google: tuple[str, ...], bing: tuple[str, ...], timeout: float, settings: "Settings"
) -> None:
    """Fetch the addresses that Google and Bing publish for their robots.

    They go to FILE, by default the setting robots.ranges_file, which replay and the worker read when they
    start. If any list is refused, FILE stays as it was. --google and --bing may be repeated.
    """
    from tailsift.service.crawler_ranges import check_replaceable, fetch_ranges, write_ranges
    from tailsift.settings import Settings

    in_use = Path(settings.robots.ranges_file) if settings.robots.ranges_file else None
    file = file or in_use
    if file is None:
        raise click.UsageError("name a FILE such as ranges.toml, or set robots.ranges_file")
    check_replaceable(file)
    ranges = {"google_ranges": fetch_ranges(google, timeout), "bing_ranges": fetch_ranges(bing, timeout)}
    write_ranges(file, ranges)

    of_google, of_bing = (counted(len(networks), "network") for networks in ranges.values())
    click.echo(f"Wrote {of_google} of Google's and {of_bing} of Bing's to {file}.")
    if in_use and in_use.resolve() == file.resolve():
        click.echo("Replays use them from now on, and workers once they are restarted.")
    else:
        click.echo(f"To use them, set robots.ranges_file to {file.absolute()}")
    for key in ranges:
        if getattr(settings.robots, key) != getattr(Settings().robots, key):
            click.echo(f"Your own robots.{key} overrides the file's.", err=True)
