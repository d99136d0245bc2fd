"""Stores how far each tailed file has been read.

A file is recognised by fingerprints of its contents. So it keeps its cursor when it is renamed, copied or
compressed, and loses it when it is truncated.
"""

import fcntl
import hashlib
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from tailsift.errors import TailsiftError
from tailsift.files import replace_file
from tailsift.formats.files.reading import Position

FINGERPRINT_BYTES = 4096
_LOST_CURSORS_KEPT = 100  # their files may come back compressed


def digest(text: bytes) -> str:
    return hashlib.blake2b(text, digest_size=16).hexdigest()


class Cursor(msgspec.Struct, eq=False):
    inode: int  # at which the file was last seen
    position: Position = msgspec.field(default=Position(), name="place")  # its name in stored files
    head_bytes: int = 0
    head: str = ""  # digests of the first bytes, and of those just before the position
    tail: str = ""


class State(msgspec.Struct):
    """The stored state of one file or folder that is tailed."""

    cursors: list[Cursor] = []
    finished: dict[int, tuple[int, int, bool]] = {}  # by inode: its size, its time, and whether it was live
    history: list[str] | None = None  # digests of the heads of files that were rotated before the first run

    def starting_as(self, head: bytes) -> list[Cursor]:
        """The cursors of files that began with these bytes, the furthest first."""
        sizes = {cursor.head_bytes for cursor in self.cursors if cursor.head_bytes <= len(head)}
        digests = {digest(head[:size]) for size in sizes}
        return sorted(
            (each for each in self.cursors if each.head in digests), key=lambda each: -each.position.offset
        )

    def forget_all_but(self, inodes: Collection[int]) -> None:
        lost = [cursor for cursor in self.cursors if cursor.inode not in inodes]
        self.cursors = lost[-_LOST_CURSORS_KEPT:] + [each for each in self.cursors if each.inode in inodes]
        self.finished = {inode: version for inode, version in self.finished.items() if inode in inodes}


class StateFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._saved = path.read_bytes() if path.exists() else b"{}"
        try:
            self.state = msgspec.json.decode(self._saved, type=State)
        except msgspec.DecodeError as error:
            raise TailsiftError(f"{path} is damaged ({error}); delete it to ship from the start") from None

    def save(self) -> None:
        if (text := msgspec.json.encode(self.state)) != self._saved:
            replace_file(self._path, text)
            self._saved = text


@contextmanager
def open_state(folder: Path, destination: str, followed: Path) -> Iterator[StateFile]:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{digest(destination.encode() + os.fsencode(followed.absolute()))}.json"
    with path.with_suffix(".lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise TailsiftError(f"another tailsift is already shipping {followed} to {destination}") from None
        yield StateFile(path)
