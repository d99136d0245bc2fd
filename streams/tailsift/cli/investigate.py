"""The options and help of `tailsift search`, `similar`, `explain`, `clusters` and `phrases`."""

from collections.abc import Callable
from typing import Any

import click

from tailsift.allocators import share_one_heap
from tailsift.cli.options import Command, with_log_options, with_settings

_EPILOG = "FILE is as for replay. Without one, a running worker is asked about its last two hours."


def _question(subject: str | None = None) -> Callable[[Command], click.Command]:
    """Make a command that asks the question of the same name. The question supplies the defaults."""

    def decorate(declared: Command) -> click.Command:
        def run(**given: Any) -> None:
            share_one_heap()
            from tailsift.cli.investigate_runner import ask

            ask(declared.__name__, **given)

        run.__dict__.update(declared.__dict__)  # its options
        command = with_log_options(with_settings(run))
        for option in (
            click.option("--worker", metavar="URL", help="The worker to ask.  [default: at console.listen]"),
            click.option("--json", "as_json", is_flag=True, help="Print the answer as JSON, as in the API."),
            click.argument("files", metavar="[FILE]...", nargs=-1, type=click.Path(allow_dash=True)),
            *([click.argument(subject)] if subject else []),
        ):
            command = option(command)
        return click.command(declared.__name__, help=declared.__doc__, epilog=_EPILOG)(command)

    return decorate


def _limit(what: str, default: int = 10) -> Callable[[Command], Command]:
    text = f"Show this many {what}.  [default: {default}]"
    return click.option("--limit", type=click.IntRange(0, 10_000), metavar="N", help=text)


_query_option = click.option("--query", metavar="QUERY", help="Use only the requests that match this search.")


@_question("query")
@click.option("--count", is_flag=True, help="Print only the number of matches.")
@click.option(
    "--rank",
    type=click.Choice(["tfidf", "cosine", "jaccard", "tail", "newest"]),
    help="The order of the matches.  [default: tfidf; newest if the query has no words]",
)
@click.option("--correct/--no-correct", default=None, help="Correct misspelt words.  [default: yes]")
@click.option(
    "--by", metavar="FIELD", help="Total the requests, bytes and server time of each value of a field."
)
@click.option(
    "--order",
    type=click.Choice(["requests", "bytes", "time"]),
    help="With --by, the total to sort by.  [default: requests]",
)
@_limit("requests, or values with --by")
def search() -> None:
    """Search requests by words, phrases, fields and time.

    \b
    For example:
      tailsift search 'user_agent:"Chrome/120" AND NOT status:2xx' access.log
      tailsift search 'ip:192.0.2.0/24 (path:/api/* OR query_key:page)' access.log
      tailsift search 'action:block time:15m'
      tailsift search 'robot:ai-crawler' access.log --by robot --order bytes
    """


@_question("request")
@click.option(
    "--measure",
    type=click.Choice(["summin", "cosine", "jaccard", "tail"]),
    help="How similarity is measured.  [default: summin]",
)
@click.option(
    "--least",
    type=click.FloatRange(0, min_open=True),
    metavar="X",
    help="The lowest score that counts as similar.  [default: 3 for summin, 2 for tail, otherwise 0.3]",
)
@_limit("requests")
def similar() -> None:
    """Find the requests that resemble one, and say how surprising their number is.

    REQUEST is an id, a line number, FILE:LINE, or a whole log line.
    """


@_question("subject")
def explain() -> None:
    """Show the counts behind a request's verdict, and say why it came out so.

    SUBJECT is a request's id, a line number, FILE:LINE or a whole log line; the reference on a
    challenge page; or a term, such as section:shop.
    """


@_question()
@_query_option
@click.option(
    "--likeness",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    metavar="X",
    help="The mean cosine that holds a cluster together; more makes smaller ones.  [default: 0.1]",
)
@_limit("clusters of each kind")
def clusters() -> None:
    """Cluster requests by similarity, and rank clusters of clients by community score."""


@_question()
@_query_option
@click.option(
    "--in",
    "within",
    type=click.Choice(["url", "path", "query", "referer", "user_agent", "headers"]),
    help="The field to look in.  [default: url]",
)
@click.option(
    "--rank", type=click.Choice(["tail", "pmi", "pmi2", "pmi3"]), help="The score.  [default: tail]"
)
@click.option("--least", type=click.IntRange(1), metavar="N", help="The fewest occurrences.  [default: 5]")
@click.option("--distinct", is_flag=True, help="Count each distinct value once, however often it was sent.")
@_limit("phrases", 20)
def phrases() -> None:
    """List the pairs of words that occur together far more often than by chance."""
