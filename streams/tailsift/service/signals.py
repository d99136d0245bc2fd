"""Stops a long-running command cleanly."""

import signal
import time
from collections.abc import Callable
from contextlib import suppress


def until_told_to_stop() -> Callable[[float], bool]:
    """A function that sleeps, and says whether SIGTERM or Ctrl-C has come. A second one stops at once."""
    signals: list[int] = []

    def stop(number: int, _: object) -> None:
        if signals:
            raise KeyboardInterrupt
        signals.append(number)

    def wait(seconds: float) -> bool:
        time.sleep(seconds)
        return bool(signals)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    return wait


def until_interrupted() -> suppress:
    """For a command with nothing to save: SIGTERM or Ctrl-C ends the `with` block at once, with no error."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    return suppress(KeyboardInterrupt)
