"""`tailsift worker`."""

import os
import sys
from typing import TYPE_CHECKING, NoReturn

import click

from tailsift.cli.options import settings_loader, with_settings
from tailsift.cli.ship import with_broker
from tailsift.errors import TailsiftError

if TYPE_CHECKING:
    from tailsift.settings import Settings


@click.command()
@with_broker
@with_settings
def worker(settings: "Settings") -> None:
    """Score the requests topic, and publish verdicts, incidents and rules.

    It creates the topics that are absent, and runs until Ctrl-C or SIGTERM. Start more to share the work.
    With --set worker.listen=9464 it serves /metrics, /healthz and /readyz on loopback. SIGHUP rereads the
    settings.
    """
    from tailsift.allocators import making_lasting_objects, share_one_heap

    share_one_heap()

    with making_lasting_objects():
        from tailsift.bus.worker import run_worker
    from tailsift.kernels.compiler import on_first_compile
    from tailsift.service import log
    from tailsift.service.log_output import log_to_standard_error

    def fail(cause: str, with_traceback: bool = False) -> NoReturn:
        log.critical("%s", cause, exc_info=with_traceback)
        _exit(1)

    log_to_standard_error(settings)
    try:
        with on_first_compile(lambda: log.info("compiling code that has not run here before")):
            run_worker(settings, settings_loader(), give_up=fail)
    except TailsiftError as error:
        fail(str(error))
    except Exception as error:
        fail(f"the worker failed: {error!r}", with_traceback=True)
    _exit(0)


def _exit(status: int) -> NoReturn:
    """A normal exit would wait for threads that are still waiting for a broker that is down."""
    sys.stderr.flush()
    os._exit(status)
