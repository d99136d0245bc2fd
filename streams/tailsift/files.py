"""Writes a file so that a reader, or a crash, finds it whole."""

import os
import shutil
from pathlib import Path


def replace_file(path: Path, contents: bytes) -> None:
    """It keeps its permissions, and a link to it stays a link."""
    path = path.resolve()
    # Hidden, and with another ending, so that an `include *.conf` passes it by.
    new = path.with_name(f".{path.name}.{os.getpid()}.new")
    try:
        with new.open("wb") as file:
            if path.exists():
                shutil.copymode(path, new)
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())
        new.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        new.unlink(missing_ok=True)
