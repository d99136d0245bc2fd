"""Runs the steps before and after scoring in other threads, in their order.

The kernels, Polars, decompression and system calls all release the GIL, so threads are enough.
"""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import TypeVar

Item = TypeVar("Item")

_WAITING = 1  # items that may be ready before they are wanted
_LAST_ITEM_SECONDS = 1.0  # A reader that takes longer to stop is waiting for a pipe, and is left behind.


def ahead(items: Iterable[Item]) -> Iterator[Item]:
    """The same items and the same error, made by another thread while the caller is busy."""
    ready, is_abandoned = queue.Queue[tuple[Item] | BaseException | None](_WAITING), threading.Event()

    def produce() -> None:
        try:
            for item in items:
                ready.put((item,))
                if is_abandoned.is_set():
                    return
            ready.put(None)
        except BaseException as error:
            ready.put(error)

    (producer := threading.Thread(target=produce, name="ahead", daemon=True)).start()
    try:
        while message := ready.get():
            if isinstance(message, BaseException):
                raise message
            yield message[0]
    finally:
        is_abandoned.set()
        with suppress(queue.Empty):
            while True:  # to make room for the item that it is working on
                ready.get_nowait()
        producer.join(_LAST_ITEM_SECONDS)


@contextmanager
def behind() -> Iterator[Callable[..., None]]:
    """Yields a function that starts a call in another thread, once the one before it has ended.

    A call's error is raised by the next, which then does not start, or at the end of the block.
    """
    running: list[Future[object]] = []

    def wait() -> None:
        if running:
            running.pop().result()

    def start(function: Callable[..., object], *arguments: object) -> None:
        wait()
        running.append(pool.submit(function, *arguments))

    with ThreadPoolExecutor(1, "behind") as pool:
        yield start
        wait()
