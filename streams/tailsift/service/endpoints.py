"""Starts what `watch` and a worker serve. Each port is taken at once, so that a clash stops the start."""

import sys
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

from tailsift.edge.checking.protocol import CheckProtocol, Route
from tailsift.edge.decisions import Decisions
from tailsift.edge.rulebook import Rulebook
from tailsift.errors import TailsiftError
from tailsift.service import log
from tailsift.service.health import Health
from tailsift.service.listeners import Job, Listener, in_background
from tailsift.settings import Settings
from tailsift.settings.worker import Address
from tailsift.web.live_console import Console, Host
from tailsift.web.server import console_routes
from tailsift.web.tokens import keep_token, link_to, new_token

_SWITCH_SECONDS = 0.0002  # With Python's usual 5 ms, a check would wait that long for the GIL, repeatedly.


class ConsoleServer(NamedTuple):
    console: Console
    serving: Future[None]  # cancel it to stop


def serve_health(settings: Settings) -> Health:
    """It has a thread of its own, so that it still answers when the work is stuck."""
    health = Health(settings.worker.stuck_seconds)
    if settings.worker.address:
        in_background(Listener(settings.worker.address).serve_routes(health.routes()))
    return health


def serve_console(settings: Settings, host: Host) -> ConsoleServer | None:
    """None if it is off, or if its default port is taken, as by another worker on this machine."""
    if (address := settings.console.address) is None:
        return None
    try:
        listener = Listener(address)
    except TailsiftError as error:
        if settings.console.listen != "auto":
            raise TailsiftError(f"the console {error}") from None
        log.warning("no console: %s. The setting console.listen gives it another address", error)
        return None
    given = settings.console.token
    token = given or _kept_new_token(address)
    console, stopped = Console(settings, host), threading.Event()
    threading.Thread(target=console.keep, args=[stopped], name="index", daemon=True).start()
    serving = in_background(listener.serve_routes(console_routes(console, token, host.operations)))
    serving.add_done_callback(lambda _: stopped.set())
    log.info("the console is at %s", link_to(address, "" if given else token))
    return ConsoleServer(console, serving)


def _kept_new_token(address: Address) -> str:
    """A worker may have nowhere to write, which must not stop it. The link then has the only copy."""
    token = new_token()
    try:
        keep_token(token, address)
    except (OSError, RuntimeError) as error:
        log.warning(
            "commands will not find the console's token: %s. Set XDG_STATE_HOME or console.token", error
        )
    return token


def serve_checks(address: Address, routes: Mapping[bytes, Route]) -> Job:
    """It may have the most connections, because every process of a web server keeps a pool of them."""
    sys.setswitchinterval(_SWITCH_SECONDS)
    return Listener(address, share=0.5).serve(partial(CheckProtocol, routes))


def serve_decisions(address: Address, book: Rulebook, settings: Settings) -> Job:
    return Listener(address).serve_routes(Decisions(book, settings.edge, log.warning).routes())
