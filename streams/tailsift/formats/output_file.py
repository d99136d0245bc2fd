"""An output file that holds only whole lines, and that follows its name when it is rotated."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec

_LONGEST_RECORD = 2**24


class OutputFile:
    def __init__(self, path: Path) -> None:
        self._path, self._is_written_to = path, False
        self._open()

    def close(self) -> None:
        self._file.close()

    def empty(self) -> None:
        # Once a file has been truncated, ext4 starts to write it out when it is closed, and that takes time.
        if self._is_regular and os.fstat(self._file.fileno()).st_size:
            self._file.truncate(0)

    def write(self, lines: bytes) -> None:
        try:
            if self._is_regular and self._was_rotated():
                self.sync()
                self.close()
                self._open()
            if self._is_regular and not self._is_written_to:
                lines, self._is_written_to = self._mend_end() + lines, True
            self._append(lines)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self._path)) from None

    def sync(self) -> None:
        if self._is_regular:
            os.fsync(self._file.fileno())

    def _open(self) -> None:
        self._file = self._path.open("ab", buffering=0)
        self._is_regular, self._is_written_to = self._path.is_file(), False

    def _was_rotated(self) -> bool:
        with suppress(FileNotFoundError):
            return not os.path.samestat(self._path.stat(), os.fstat(self._file.fileno()))
        return True

    def _append(self, lines: bytes) -> None:
        """If the disk fills, the line that did not fit is taken out again."""
        written = 0
        try:
            while written < len(lines):
                written += self._file.write(memoryview(lines)[written:])
        finally:
            if self._is_regular and written < len(lines):
                self._cut(written - bytes(lines[:written]).rfind(b"\n") - 1)

    def _mend_end(self) -> bytes:
        """Remove the half record of a run that was killed. Other text stays, and needs a newline."""
        if not (size := os.fstat(self._file.fileno()).st_size):
            return b""
        with self._path.open("rb") as file:
            file.seek(max(size - _LONGEST_RECORD, 0))
            last = file.read().rpartition(b"\n")[2]
        try:
            msgspec.json.decode(last, type=msgspec.Raw)
        except ValueError:
            if not last or last.startswith(b"{"):
                self._cut(len(last))
                return b""
        return b"\n"

    def _cut(self, count: int) -> None:
        if count:
            self._file.truncate(os.fstat(self._file.fileno()).st_size - count)
