"""The `tailsift` command. Its modules import heavy things only inside a command, so that help is quick."""

import atexit
import gc
import os
import signal
import sys
from typing import Any

import click

from tailsift.allocators import reuse_batch_memory
from tailsift.cli.challenge import challenge
from tailsift.cli.crawlers import crawlers
from tailsift.cli.decisions import decisions
from tailsift.cli.demo import demo
from tailsift.cli.doctor import doctor
from tailsift.cli.export import export
from tailsift.cli.history import history
from tailsift.cli.investigate import clusters, explain, phrases, search, similar
from tailsift.cli.operate import allow, block, corrections, dismiss, pause, resume, rules, status, undo
from tailsift.cli.parse import parse
from tailsift.cli.replay import replay
from tailsift.cli.robots import robots
from tailsift.cli.setup import setup
from tailsift.cli.ship import ship
from tailsift.cli.warm import warm
from tailsift.cli.watch import watch
from tailsift.cli.worker import worker
from tailsift.errors import TailsiftError
from tailsift.wording import printable


class _Commands(click.Group):
    """Shows the errors that an operator can fix as one line, without a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            # Exit quietly after `| head`. Python would otherwise complain while flushing at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(128 + signal.SIGPIPE)
        except TailsiftError as error:
            raise click.ClickException(printable(str(error))) from None
        except OSError as error:
            message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
            raise click.ClickException(printable(message)) from None


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="tailsift", message="tailsift %(version)s")
def main() -> None:
    """Find scrapers that rotate addresses and headers, in access logs and on Kafka.

    Start with `tailsift demo`, or with `tailsift replay access.log`.
    """
    # The work comes in small, sequential batches, which gain little from a thread for every core.
    for variable in ("POLARS_MAX_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(variable, "1")
    # Imports make many lasting objects, and collecting among them would take a fifth of a short run.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    reuse_batch_memory()


for _command in (decisions, demo, export, history, parse, replay, robots, ship, warm, watch, worker):
    main.add_command(_command)
for _command in (challenge, clusters, crawlers, explain, phrases, search, similar):
    main.add_command(_command)
for _command in (allow, block, corrections, dismiss, doctor, pause, resume, rules, setup, status, undo):
    main.add_command(_command)
