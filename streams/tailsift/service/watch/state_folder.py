"""The files through which commands operate a `watch`: its corrections, its status and its rules."""

import fcntl
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from tailsift.corrections import decode_correction
from tailsift.edge.rulebook import RulesFile
from tailsift.errors import TailsiftError
from tailsift.files import PRIVATE, locked, remove_unfinished, replace_file
from tailsift.records import Correction, Rule
from tailsift.service.operating.status import Status, combined

LOCK = "watch-lock"  # It holds the id of the process that has locked it.


def running_pid(folder: Path) -> int | None:
    try:
        with locked(folder / LOCK, ""):
            return None
    except FileNotFoundError:
        return None
    except TailsiftError:
        return int((folder / LOCK).read_text() or 0) or None


class FolderControls:
    def __init__(self, folder: Path, warn: Callable[[str], None]) -> None:
        self._folder, self._warn = folder, warn
        self._corrections = folder / "corrections.jsonl"
        self._status, self._rules = folder / "status.json", folder / "rules-in-force.jsonl"
        self._stamp: object = None
        self._decoded: dict[bytes, Correction | None] = {}
        self._log: list[Correction | None] = []

    def prepare(self) -> None:
        """`watch` makes the file of corrections, so that it is its own even if root adds to it."""
        self._corrections.touch(PRIVATE)
        found = self._corrections.stat()
        if found.st_uid != os.geteuid() or found.st_mode & 0o022:
            raise TailsiftError(
                f"{self._corrections} must belong to the user of watch, and nobody else may be able to write"
                " to it. Check what it holds, and then use chown and chmod 600"
            )
        for file in (self._status, self._rules):
            remove_unfinished(file)

    def log(self) -> list[Correction | None]:
        """It is the same list for as long as the file has not changed."""
        try:
            found = self._corrections.stat()
        except FileNotFoundError:
            raise TailsiftError(
                f"{self._folder} has no {self._corrections.name}. tailsift watch makes it in its --state"
                " folder, when it starts"
            ) from None
        if (stamp := (found.st_ino, found.st_size, found.st_mtime_ns)) != self._stamp:
            lines = self._corrections.read_bytes().split(b"\n")[:-1]  # A last line may be unfinished.
            self._stamp, self._log = stamp, [self._decode(*each) for each in enumerate(lines, 1)]
        return self._log

    def append(self, correction: Correction) -> int:
        with self._corrections.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            earlier = file.read()
            # A writer that was cut short has left part of a line.
            added = b"\n" * (earlier[-1:] not in (b"", b"\n")) + msgspec.json.encode(correction) + b"\n"
            file.write(added)
            file.flush()
            os.fsync(file.fileno())
        return (earlier + added).count(b"\n")

    def status(self) -> Status | None:
        try:
            return combined([msgspec.json.decode(self._status.read_bytes(), type=Status)])
        except (FileNotFoundError, ValueError):
            return None

    def rules(self) -> list[Rule]:
        return RulesFile(str(self._rules), self._warn).book.in_force() if self._rules.exists() else []

    def write_status(self, status: Status) -> None:
        replace_file(self._status, msgspec.json.encode(status), PRIVATE)

    def write_rules(self, rules: Sequence[Rule]) -> None:
        replace_file(self._rules, msgspec.json.Encoder().encode_lines(rules), PRIVATE)

    def _decode(self, number: int, line: bytes) -> Correction | None:
        if line not in self._decoded:
            try:
                self._decoded[line] = decode_correction(line)
            except (ValueError, RecursionError) as error:
                self._decoded[line] = None
                self._warn(f"Line {number} of {self._corrections} is no correction, and is skipped: {error}")
        return self._decoded[line]
