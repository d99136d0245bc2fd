"""The `tailsift` command. Its modules import heavy things only inside a command, so that help is quick."""

import atexit
import gc
import importlib
import os
import signal
import sys
from typing import Any, cast

import click

from tailsift.allocators import reuse_batch_memory
from tailsift.errors import TailsiftError
from tailsift.wording import printable

# The module of each command.
_MODULES = {
    **{name: name for name in ("challenge", "crawlers", "decisions", "demo", "doctor", "export", "history")},
    **{name: name for name in ("parse", "replay", "robots", "setup", "ship", "warm", "watch", "worker")},
    **dict.fromkeys(("clusters", "explain", "phrases", "search", "similar"), "investigate"),
    **dict.fromkeys(("allow", "block", "corrections", "dismiss", "pause", "resume"), "operate"),
    **dict.fromkeys(("rules", "status", "undo"), "operate"),
}


class _Commands(click.Group):
    """Imports only the command that runs, and shows the errors that an operator can fix as one line."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = importlib.import_module(f"{__name__}.{_MODULES[cmd_name]}")
        return cast(click.Command, getattr(module, cmd_name))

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
