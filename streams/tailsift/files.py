"""Replaces a file so that it is whole for a reader and after a crash. Also checksums and locks."""

import fcntl
import glob
import hashlib
import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tailsift.errors import TailsiftError

PRIVATE = 0o600
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_LOCK_TRIES = 10


def replace_file(path: Path, contents: bytes, mode: int | None = None) -> None:
    """Without a `mode` the file keeps its permissions. A symbolic link to it stays a link."""
    path = path.resolve()
    # The new file is hidden and has another extension, so that nginx's `include *.conf` does not load it.
    new = path.with_name(f".{path.name}.{os.getpid()}.new")
    try:
        if mode is None and path.exists():
            mode = stat.S_IMODE(path.stat().st_mode)
        # It is never more open than it will be, since whoever opened it meanwhile could go on reading.
        with os.fdopen(os.open(new, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode or 0o666), "wb") as file:
            if mode is not None:
                new.chmod(mode)
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())
        new.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        new.unlink(missing_ok=True)


def with_checksum(body: bytes) -> bytes:
    return hashlib.sha256(body).digest() + body


def without_checksum(contents: bytes | memoryview) -> memoryview:
    """Raises `ValueError` if the contents are damaged."""
    body = memoryview(contents)[_CHECKSUM_BYTES:]
    if contents[:_CHECKSUM_BYTES] != hashlib.sha256(body).digest():
        raise ValueError("its checksum is wrong")
    return body


def remove_unfinished(path: Path) -> None:
    """Remove what was left by processes that were killed while they replaced this file."""
    for each in path.parent.glob(f".{glob.escape(path.name)}.*.new"):
        each.unlink()


@contextmanager
def locked(path: Path, refusal: str) -> Iterator[None]:
    """It waits a moment, since a command may have taken the lock just to see whether it is free."""
    with path.open("a") as lock:
        for _ in range(_LOCK_TRIES):
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                time.sleep(0.05)
        else:
            raise TailsiftError(refusal)
        yield
