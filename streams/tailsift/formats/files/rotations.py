"""Finds the files that hold one log's lines: the live file and its rotations."""

import os
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tailsift.formats.files.reading import files_in

_COMPRESSED = r"(\.(gz|zst|bz2|xz))?"
_HELD_SECONDS = 60  # A server may go on writing for this long to a file that was moved or deleted.


class File(NamedTuple):
    name: str
    status: os.stat_result
    is_live: bool  # whether it is the one that has the log's name
    descriptor: int | None = None  # if it is held open

    @property
    def version(self) -> tuple[int, int, bool]:
        return self.status.st_size, self.status.st_mtime_ns, self.is_live

    @property
    def idle_seconds(self) -> float:
        return time.time() - self.status.st_ctime  # A rename changes this time too.


def is_rotation(path: Path, of: Path) -> bool:
    """Match access.log.1, access.log-20240301.gz, access.1.log and access-2024-03-01T12-00-00.000.log."""
    name, stem, suffix = map(re.escape, (of.name, of.stem, of.suffix))
    pattern = (
        rf"({name}([._-](\d[\w.:+-]*|old|bak))?|{stem}(\.\d+|[._-]\d{{4}}-?\d\d-?\d\d[\w.:+-]*){suffix})"
    )
    return path != of and path.parent == of.parent and bool(re.fullmatch(pattern + _COMPRESSED, path.name))


class Rotations:
    def __init__(self, path: Path) -> None:
        self.path, self.is_folder = path, path.is_dir()
        self._held: dict[int, int] = {}  # descriptors, by inode

    def close(self) -> None:
        while self._held:
            os.close(self._held.popitem()[1])

    def files(self) -> list[File]:
        """The log's files, with the oldest first and the live one last."""
        found: dict[int, File] = {}
        live = None if self.is_folder else self._hold_live()
        for path in files_in(self.path) if self.is_folder else self._rotated():
            with suppress(FileNotFoundError):
                status = path.stat()
                found[status.st_ino] = File(str(path), status, is_live=False)
        for inode, descriptor in self._held.items():
            name = found[inode].name if inode in found else f"{self.path} (moved away, inode {inode})"
            found[inode] = File(
                str(self.path) if inode == live else name, os.fstat(descriptor), inode == live, descriptor
            )
        return sorted(found.values(), key=lambda file: (file.is_live, file.status.st_mtime_ns, file.name))

    def release(self, finished: File) -> None:
        if finished.descriptor is not None and not finished.is_live and finished.idle_seconds > _HELD_SECONDS:
            os.close(self._held.pop(finished.status.st_ino))

    def _rotated(self) -> list[Path]:
        """Find rotations beside the log and, if it is a link as in Kubernetes, beside its target."""
        found = []
        for log in {self.path.absolute(), self.path.resolve()}:
            with suppress(FileNotFoundError):
                similar = [each for each in log.parent.iterdir() if each.name.startswith(log.stem)]
                found += [each for each in similar if is_rotation(each, log) and each.is_file()]
        return found

    def _hold_live(self) -> int | None:
        try:
            descriptor = os.open(self.path, os.O_RDONLY)
        except FileNotFoundError:
            return None  # between a rotation and the server's next line
        inode = os.fstat(descriptor).st_ino
        if self._held.setdefault(inode, descriptor) != descriptor:
            os.close(descriptor)
        return inode
