"""Stores how far each tailed file has been read.

A file is recognised by fingerprints of its contents. So it keeps its cursor when it is renamed, copied or
compressed, and loses it when it is truncated.
"""

import hashlib
import os
from collections.abc import Collection
from contextlib import ExitStack
from pathlib import Path

import msgspec

from tailsift.errors import TailsiftError
from tailsift.files import locked, replace_file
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
    shapes: list[int] = []  # of the lines whose layout has been seen to be right: see `layouts.shape_of`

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


def state_name(destination: str, followed: Path) -> str:
    return f"{digest(destination.encode() + os.fsencode(followed))}.json"


class StateFolder:
    """Keeps the state of each log in a file, which is locked for as long as `locks` is open."""

    def __init__(self, folder: Path, destination: str, locks: ExitStack) -> None:
        self._folder, self._destination, self._locks = folder, destination, locks
        self._states: dict[Path, State] = {}
        self._saved: dict[Path, bytes] = {}

    def state_of(self, followed: Path) -> State:
        self._folder.mkdir(parents=True, exist_ok=True)
        path = self._folder / state_name(self._destination, followed)
        refusal = f"another tailsift is already shipping {followed} to {self._destination}"
        self._locks.enter_context(locked(path.with_suffix(".lock"), refusal))
        self._saved[path] = path.read_bytes() if path.exists() else b"{}"
        try:
            self._states[path] = msgspec.json.decode(self._saved[path], type=State)
        except ValueError as error:
            raise TailsiftError(f"{path} is damaged ({error}); delete it to ship from the start") from None
        return self._states[path]

    def save(self) -> None:
        for path, state in self._states.items():
            if (text := msgspec.json.encode(state)) != self._saved[path]:
                replace_file(path, text)
                self._saved[path] = text
