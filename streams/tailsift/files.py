"""Replaces a file atomically, so that it is whole for a reader and after a crash."""

import os
import shutil
from pathlib import Path


def replace_file(path: Path, contents: bytes) -> None:
    """The file keeps its permissions, and a symbolic link to it stays a link."""
    path = path.resolve()
    # The new file is hidden and has another extension, so that nginx's `include *.conf` does not load it.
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
