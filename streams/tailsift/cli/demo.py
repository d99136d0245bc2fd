"""`tailsift demo`."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tailsift.cli.options import with_settings
from tailsift.errors import TailsiftError
from tailsift.wording import printable, share

if TYPE_CHECKING:
    from tailsift.settings import Settings

_SENDERS = {
    "scraper": "the scraper",
    "person": "ordinary visitors",
    "crowd": "the flash crowd",
    "robot": "regular robots",
}


@click.command()
@click.option(
    "--keep", metavar="FILE", type=click.Path(path_type=Path), help="Keep the log, in this new file."
)
@click.option(
    "--seed", type=click.IntRange(min=0), default=0, show_default=True, help="Each gives other traffic."
)
@with_settings
def demo(keep: Path | None, seed: int, settings: "Settings") -> None:
    """Replay made-up traffic with a flash crowd and a rotating scraper."""
    if keep and keep.exists():
        raise TailsiftError(f"--keep would overwrite {keep}; name a new file")
    click.echo(
        "Making up a site's traffic, with a flash crowd and a scraper that rotates addresses...", err=True
    )

    import polars as pl

    from tailsift.cli.replay_runner import replay_logs
    from tailsift.demo import write_demo_log
    from tailsift.service.compiling import compile_reviews

    outcomes: Counter[tuple[str, str]] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        log = keep or Path(folder, "demo.log")
        labels = pl.Series(write_demo_log(log, seed), dtype=pl.String)

        def count_outcomes(verdicts: pl.DataFrame) -> None:
            outcomes.update(zip(labels.gather(verdicts["line"] - 1), verdicts["action"], strict=True))

        replay_logs([str(log.absolute())], settings, {}, on_verdicts=count_outcomes, next_steps=False)
    compile_reviews()  # The demo is also run to compile for a service, and its own log has no conviction.
    click.echo("\n".join(_table(outcomes)))
    click.echo("\nNext, replay a log of your own: tailsift replay /var/log/nginx/access.log")
    if keep:
        click.echo(
            printable(f"Or see each verdict of this one: tailsift replay {keep} --verdicts verdicts.jsonl")
        )


def _table(outcomes: Counter[tuple[str, str]]) -> Iterator[str]:
    yield "\nThe demo knows who sent each request, which tailsift was not told:"
    yield f"  {'':<18}{'requests':>10}{'allowed':>10}{'challenged':>12}{'blocked':>10}"
    for label, sender in _SENDERS.items():
        counts = [outcomes[label, action] for action in ("allow", "challenge", "block")]
        allowed, challenged, blocked = (share(count, sum(counts)) for count in counts)
        yield f"  {sender:<18}{sum(counts):>10,}{allowed:>10}{challenged:>12}{blocked:>10}"
