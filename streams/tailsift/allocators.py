"""Tunes the allocators, so that they neither hoard memory nor fetch it anew for every batch."""

import ctypes
import gc
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_STARTED_AGAIN = "_TAILSIFT_STARTED_AGAIN"


def reuse_batch_memory() -> None:
    """Keep freed buffers for the next batch. The system would have to clear them before reuse."""
    if _GLIBC:
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 96 << 20)


@contextmanager
def making_lasting_objects() -> Iterator[None]:
    """For imports. The garbage collector would go through their objects again and again, and free none."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def share_one_heap() -> None:
    """Use one memory pool, or each library and thread would hold on to enough for its largest batch.

    Call this before the heavy imports, which read these settings and start threads.
    """
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    os.environ.setdefault("_RJEM_MALLOC_CONF", "narenas:1,muzzy_decay_ms:0")  # Polars' own
    if _GLIBC:
        _GLIBC.mallopt(_M_ARENA_MAX, 1)


def start_again() -> None:
    """Replace the process with a fresh one, once. The compiler keeps 100 MB that nothing else gives back."""
    if _STARTED_AGAIN not in os.environ:
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {_STARTED_AGAIN: "1"})


async def trim_heap() -> None:
    if _GLIBC:
        _GLIBC.malloc_trim(0)
