"""Arguments and options that several commands share."""

import functools
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click

Command = Callable[..., None]
_LOADER = "tailsift.load_settings"

# The command receives `files`, a tuple of paths as they were typed.
log_files = click.argument(
    "files", metavar="FILE...", nargs=-1, required=True, type=click.Path(allow_dash=True)
)


def set_option(purpose: str) -> Callable[[Command], Command]:
    """The command receives `flags`, the values by their keys."""
    return click.option(
        "--set",
        "flags",
        metavar="KEY=VALUE",
        multiple=True,
        callback=_split_flags,
        help=f"{purpose} May be repeated.",
    )


def with_settings(command: Command, read_ranges: bool = True) -> Command:
    """Add `--config` and `--set` to a command, which receives their result as `settings`."""

    @click.option(
        "--config",
        metavar="FILE",
        type=click.Path(path_type=Path),
        help="Read settings from this TOML file.  [default: $TAILSIFT_CONFIG]",
    )
    @set_option("Override one setting, such as windows.seconds=60.")
    @functools.wraps(command)
    def load_and_run(config: Path | None, flags: dict[str, str], **arguments: Any) -> None:
        from tailsift.settings import load_settings

        load = functools.partial(load_settings, config, flags, read_ranges=read_ranges)
        click.get_current_context().meta[_LOADER] = load
        command(settings=load(), **arguments)

    return load_and_run


def settings_loader() -> Any:
    """A function that reads the present command's settings again."""
    return click.get_current_context().meta[_LOADER]


def with_log_options(command: Command) -> Command:
    """Add short forms of the settings about reading logs. It goes above `with_settings`."""

    @click.option("--format", metavar="NAME", help="Read only this format, such as caddy.  [default: auto]")
    @click.option("--log-format", metavar="TEXT", help="Your own nginx log_format or Apache LogFormat.")
    @click.option(
        "--field",
        metavar="FIELD=KEY",
        multiple=True,
        help="The JSON key or the column that holds a field, such as ip=client.addr. May be repeated.",
    )
    @click.option(
        "--site",
        metavar="HOST[=FILES]",
        multiple=True,
        help="The site of lines that name none, such as shop.example=shop.log. May be repeated.",
    )
    @click.option(
        "--trust",
        metavar="PROXY",
        multiple=True,
        help="Believe X-Forwarded-For from a network, private, or a CDN such as cloudflare. May be repeated.",
    )
    @functools.wraps(command)
    def run(flags: dict[str, str], **arguments: Any) -> None:
        given = {
            "logs.format": arguments.pop("format"),
            "logs.log_format": arguments.pop("log_format"),
            "logs.fields": ",".join(arguments.pop("field")),
            "logs.sites": arguments.pop("site"),
            "proxies.trusted": ",".join(arguments.pop("trust")),
        }
        command(flags=flags | {key: value for key, value in given.items() if value}, **arguments)

    return run


def _split_flags(_context: click.Context, _option: click.Parameter, flags: tuple[str, ...]) -> dict[str, str]:
    pairs = [flag.partition("=") for flag in flags]
    for key, equals, _ in pairs:
        if not equals:
            raise click.BadParameter(f"expected KEY=VALUE, not {key!r}")
    return {key.strip(): value for key, _, value in pairs}


def moment(_context: click.Context, _option: click.Parameter, text: str | None) -> datetime | None:
    try:
        time = datetime.fromisoformat(text) if text is not None else None
        return time and time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        raise click.BadParameter(f"expected a time such as 2025-11-04T09:00:00Z, not {text!r}") from None


def output_option(name: str, what: str, form: str = "JSON lines") -> Callable[[Command], Command]:
    return click.option(
        f"--{name}",
        metavar="FILE",
        type=click.Path(allow_dash=True, readable=False),
        help=f"Write {what} to FILE, as {form}; - is standard output.",
    )


robots_txt_option = click.option(
    "--robots-txt",
    metavar="FILE",
    type=click.Path(path_type=Path, dir_okay=False),
    help="Count each robot's requests that this robots.txt forbids.",
)
rejects_option = output_option("rejects", "every unreadable line's number, cause and start")
