"""Writes requests as JSON lines, and opens a command's output files without overwriting a log."""

import io
import os
import stat
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, cast

import msgspec
import polars as pl

from tailsift.columns import EVENT_COLUMNS, TIME_FORMAT
from tailsift.errors import TailsiftError
from tailsift.formats.files.reading import files_in, is_log
from tailsift.formats.output_file import OutputFile
from tailsift.settings import Settings

_AS_JSON = {
    "time": pl.col("time").dt.to_string(TIME_FORMAT),
    "headers": pl.col("headers").str.split(","),
}

STANDARD_OUTPUT = ("-", "/dev/stdout")


def request_lines(requests: pl.DataFrame) -> bytes:
    """JSON lines, each ending in a newline. Fields that are null are left out."""
    nulls = {name: requests[name].null_count() for name in EVENT_COLUMNS}
    known = [name for name, count in nulls.items() if count < len(requests)]
    buffer = io.BytesIO()
    requests.select(_AS_JSON.get(name, name) for name in known).write_ndjson(buffer)
    # Polars has no way to skip nulls. Inside a value these quotes would be escaped, so no value matches.
    unknown = "|".join(f',"{name}":null' for name in known if nulls[name])
    if not unknown:
        return buffer.getvalue()
    lines = pl.Series([buffer.getvalue()]).cast(pl.String).str.replace_all(unknown, "")
    return cast(bytes, lines.cast(pl.Binary).item())


class Outputs:
    def __init__(self, files: Mapping[str, OutputFile], piped: Collection[str]) -> None:
        self._files, self._piped = files, piped

    def write(self, **records: bytes | Sequence[msgspec.Struct]) -> None:
        """Write those that are wanted, with no buffer, so that whoever follows an output sees each batch."""
        for option, some in records.items():
            if some and (option in self._files or option in self._piped):
                is_encoded = isinstance(some, bytes)
                lines: Any = some if is_encoded else msgspec.json.Encoder().encode_lines(some)
                if option in self._files:
                    self._files[option].write(lines)
                else:
                    sys.stdout.buffer.write(lines)
                    sys.stdout.buffer.flush()

    def sync(self) -> None:
        """Wait until all that was written is on the disk."""
        for file in self._files.values():
            file.sync()


@contextmanager
def open_outputs(
    wanted: Mapping[str, str | None], inputs: Sequence[str], settings: Settings, *, append: bool = False
) -> Iterator[Outputs]:
    """`wanted` maps each option's name to its file, if any. No file is emptied until all have been opened."""
    named = {option: name for option, name in wanted.items() if name is not None}
    files = {option: Path(name) for option, name in named.items() if name not in STANDARD_OUTPUT}
    taken = {_identity(0 if name == "-" else Path(name)): "one of the inputs" for name in inputs}
    taken.pop(None, None)
    in_folders = [
        file for name in inputs if name != "-" and Path(name).is_dir() for file in files_in(Path(name))
    ]
    if _identity(1) in taken or any(
        _identity(file) == _identity(1) and is_log(file, settings) for file in in_folders
    ):
        raise TailsiftError("standard output is redirected to one of the inputs")
    for option, path in files.items():
        identity = _identity(path)
        # The second test catches `--verdicts *.log`, which names the first log as the output.
        if identity in taken or is_log(path, settings):
            raise TailsiftError(f"--{option} would overwrite {path}, which is {taken.get(identity, 'a log')}")
        if identity:
            taken[identity] = f"also given for --{option}"
    with ExitStack() as stack:
        opened = {option: stack.enter_context(closing(OutputFile(path))) for option, path in files.items()}
        for file in () if append else opened.values():
            file.empty()
        yield Outputs(opened, named.keys() - files.keys())


def _identity(file: Path | int) -> object:
    """A key that all names of one file share, or None for pipes and devices, which hold no data."""
    if isinstance(file, Path) and not file.exists():
        return file.resolve()
    status = file.stat() if isinstance(file, Path) else os.fstat(file)
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
