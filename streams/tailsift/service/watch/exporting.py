"""Keeps a web server's export of the rules current, from within `watch`."""

import functools
import importlib
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from tailsift.edge.exports.common import Options
from tailsift.edge.exports.installing import RETRY_SECONDS, ExportedFile, keep_current
from tailsift.edge.rulebook import Rulebook
from tailsift.errors import TailsiftError
from tailsift.service import log
from tailsift.settings import Settings

_PAUSE_SECONDS = 3  # between reloads, which is short enough for a correction to hold within five


class Export(NamedTuple):
    target: str
    file: Path
    check: str | None
    reload: str | None


class _StoppedError(Exception):
    pass


class _LiveRules:
    def __init__(self, book: Rulebook) -> None:
        self.book, self.stopped = book, threading.Event()

    def refresh(self, seconds: float) -> None:
        if self.stopped.wait(seconds):
            raise _StoppedError


@contextmanager
def exporting(export: Export, book: Rulebook, settings: Settings) -> Iterator[None]:
    """A web server that is down must not stop detection, so every failure is logged and tried again."""
    module = importlib.import_module(f"tailsift.edge.exports.{export.target}")
    write = functools.partial(module.write, options=Options(settings.proxies))
    file, rules = ExportedFile(write, export.file, export.check, export.reload), _LiveRules(book)

    def run() -> None:
        with suppress(_StoppedError):
            while True:
                try:
                    keep_current(rules, file, _PAUSE_SECONDS, functools.partial(log.info, "%s"))
                except (TailsiftError, OSError) as error:
                    log.error("cannot export to %s: %s", file.name, error)
                    rules.refresh(RETRY_SECONDS)

    with file.claimed():
        thread = threading.Thread(target=run, name="export")
        thread.start()
        try:
            yield
        finally:
            # An export that has yet to be checked must not be left in place.
            rules.stopped.set()
            thread.join()
