"""Keeps a live index in a folder, so that it outlasts a restart.

Each file has a run of requests, and is named for the serial number at which the run starts. Only the last
is written again, until it is full, so a save takes little time however much the index holds.
"""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec
import pyarrow as pa

from tailsift.files import PRIVATE, locked, replace_file, with_checksum, without_checksum
from tailsift.records import Incident
from tailsift.search.traffic.request_table import Table, merge, sliced

_ROWS_IN_A_FILE = 4096
_COMPRESSED = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)


class History(msgspec.Struct, frozen=True):
    """What is kept beside the requests. The times are in milliseconds, and say what the index lacks."""

    began: int | None = None
    last_lost: int | None = None
    damaged_until: int | None = None
    closed_incidents: list[Incident] = []


class IndexFiles:
    def __init__(self, folder: Path) -> None:
        self.folder, self._held, self._history = folder, ExitStack(), History()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # It holds addresses and URLs.
        self._held.enter_context(locked(folder / "lock", f"another console is using {folder}"))
        for unfinished in (*folder.glob(".*.requests.*.new"), *folder.glob(".history.*.new")):
            unfinished.unlink()
        names = (each.stem for each in folder.glob("*.requests"))
        self._starts = sorted(int(name) for name in names if name.isdecimal())
        self.damaged: list[Path] = []  # They are removed once they have been found.

    @property
    def last_start(self) -> int:
        """The serial number from which `write_requests` needs the requests."""
        return self._starts[-1] if self._starts else 0

    def close(self) -> None:
        self._held.close()

    def read_requests(self) -> Iterator[Table]:
        wanted = pa.record_batch(merge([]) | {"serial": pa.array([], pa.int64())}).schema
        for start in list(self._starts):
            try:
                batch = pa.ipc.open_stream(_read(self._file(start))).read_next_batch()
                batch.validate(full=True)
                if batch.schema != wanted:
                    raise ValueError("another version wrote it")
            except (OSError, ValueError, pa.ArrowException):
                self.damaged.append(self._file(start))
                self._remove(start)
            else:
                yield dict(zip(batch.schema.names, batch.columns, strict=True))

    def read_history(self) -> History:
        try:
            with suppress(FileNotFoundError):
                self._history = msgspec.msgpack.decode(_read(self.folder / "history"), type=History)
        except (OSError, ValueError):
            self.damaged.append(self.folder / "history")
        return self._history

    def write_requests(self, table: Table, oldest: int) -> None:
        """`table` has all from `last_start` on. The index holds none from before the serial `oldest`."""
        while self._starts[1:] and self._starts[1] <= oldest:
            self._remove(self._starts[0])
        for row in range(0, len(table["serial"]), _ROWS_IN_A_FILE):
            start = self._starts[-1] if self._starts and not row else table["serial"][row].as_py()
            batch, sink = pa.record_batch(sliced(table, row, _ROWS_IN_A_FILE)), pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, batch.schema, options=_COMPRESSED) as writer:
                writer.write(batch)
            _write(self._file(start), sink.getvalue().to_pybytes())
            if start != self.last_start:
                self._starts.append(start)

    def write_history(self, history: History) -> None:
        if history != self._history:
            _write(self.folder / "history", msgspec.msgpack.encode(history))
            self._history = history

    def remove_requests(self) -> None:
        for start in list(self._starts):
            self._remove(start)

    def _file(self, start: int) -> Path:
        return self.folder / f"{start}.requests"

    def _remove(self, start: int) -> None:
        self._file(start).unlink(missing_ok=True)
        self._starts.remove(start)


def _write(file: Path, body: bytes) -> None:
    replace_file(file, with_checksum(body), PRIVATE)


def _read(file: Path) -> memoryview:
    return without_checksum(file.read_bytes())
