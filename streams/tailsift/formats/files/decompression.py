"""Opens a file or a pipe as a stream of text. Its compression is detected from its first bytes."""

import bz2
import gzip
import io
import lzma
import operator
import os
import re
import select
import time
import zlib
from collections.abc import Callable, Collection, Iterator
from typing import Any, BinaryIO, Self

import polars as pl
import pyarrow as pa

from tailsift.errors import TailsiftError

STANDARD_INPUT = "-"
_PIPE_WAIT_SECONDS = 0.25  # a slow pipe's lines wait this long for more
_ZSTD_READ_BYTES = 2**16  # Arrow's reader loses the whole chunk in which it meets damage.
_PARQUET_ROWS = 2**13

_PARQUET = b"PAR1"
_ZSTD = rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"
_DECOMPRESSORS: dict[bytes, Callable[[BinaryIO], object]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
_READ_ERRORS = (EOFError, OSError, zlib.error, lzma.LZMAError, pa.ArrowException, pl.exceptions.PolarsError)
_UNREADABLE = {
    rb"PK\x03\x04|(?s:.{257})ustar *\0": "is an archive; unpack it first",
    rb"\xff\xfe|\xfe\xff|\0\0\xfe\xff": "is in UTF-16 or UTF-32; convert it to UTF-8, as iconv does",
    rb"[^\r\n]*+\r++[^\n]++\Z": r"ends its lines with a carriage return alone; convert it with tr '\r' '\n'",
    rb"(\xef\xbb\xbf)?\s*\[\s*\{": "is one JSON list; put an object on each line, as jq -c '.[]' does",
    rb"(\xef\xbb\xbf)?\s*\{\r?\n": "is indented JSON; put an object on each line, as jq -c . does",
}


class UnknownFormatError(TailsiftError):
    """A file is not a readable log. Within a folder, such a file is skipped."""


def display_name(name: str) -> str:
    return os.fsencode(name).decode(errors="replace")


class LogStream:
    """A file's decompressed text. A Parquet file gives lines of JSON, with the columns named in `keys`."""

    def __init__(self, name: str, keys: Collection[str], descriptor: int | None = None) -> None:
        self.name = display_name(name)
        self.damage: Exception | None = None
        descriptor = 0 if name == STANDARD_INPUT else descriptor
        raw = io.FileIO(name if descriptor is None else descriptor, closefd=descriptor is None)
        self.file = io.BufferedReader(raw if raw.seekable() else _Pipe(raw))
        self._text_offset = 0
        self._stream: Any = self.file
        self._read_bytes = 2**62
        head = self.file.peek()
        if head.startswith(_PARQUET):
            self._stream = _ParquetLines(self.file, keys)
        elif re.match(_ZSTD, head):
            self._stream, self._read_bytes = (
                pa.CompressedInputStream(_Unclosed(self.file), "zstd"),
                _ZSTD_READ_BYTES,
            )
        elif opener := next((each for magic, each in _DECOMPRESSORS.items() if re.match(magic, head)), None):
            self._stream = opener(self.file)
        self.is_plain = self._stream is self.file

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.file.close()

    def consumed(self) -> int:
        """How many bytes of the file have been read. For a pipe, they are counted after decompression."""
        return self.file.tell() if self.file.seekable() else self._text_offset

    def read(self, size: int) -> bytes:
        """Return fewer than `size` bytes only at the end, at damage, or when a pipe is slow."""
        chunks, is_pipe = [], not self.file.seekable()
        deadline = time.monotonic() + _PIPE_WAIT_SECONDS
        try:
            # Unlike read, read1 loses nothing that was decompressed before a fault.
            while size and not self.damage and (chunk := self._stream.read1(min(size, self._read_bytes))):
                chunks.append(chunk)
                size -= len(chunk)
                wait = deadline - time.monotonic()
                if is_pipe and (wait <= 0 or not select.select([self.file], [], [], wait)[0]):
                    break
        except _READ_ERRORS as error:
            self.damage = error
        block = b"".join(chunks)
        self._text_offset += len(block)
        return block

    def skip_to(self, offset: int) -> None:
        if self.is_plain:
            self._text_offset = self.file.seek(offset)
        while self._text_offset < offset and self.read(min(offset - self._text_offset, 2**22)):
            pass

    def refuse_unreadable(self, head: bytes) -> None:
        for signature, advice in _UNREADABLE.items():
            if re.match(signature, head):
                raise UnknownFormatError(f"{self.name} {advice}")


class _Pipe(io.RawIOBase):
    """Polls a pipe. Polars makes the system restart interrupted reads, so a plain read ignores Ctrl-C."""

    def __init__(self, raw: io.FileIO) -> None:
        self._raw = raw

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._raw.fileno()

    def readinto(self, buffer: Any) -> int | None:
        while not select.select([self._raw], [], [], _PIPE_WAIT_SECONDS)[0]:
            pass
        return self._raw.readinto(buffer)

    def close(self) -> None:
        self._raw.close()
        super().close()


class _Unclosed:
    """Stops Arrow from closing the file, which it would do from whichever thread releases it last."""

    closed = False

    def __init__(self, file: io.BufferedIOBase) -> None:
        self.read = file.read1

    def close(self) -> None:
        pass


class _ParquetLines:
    def __init__(self, file: BinaryIO, keys: Collection[str]) -> None:
        self._text, self._texts = io.BytesIO(), self._convert(file, keys)

    def read1(self, size: int) -> bytes:
        while not (chunk := self._text.read(size)) and (text := next(self._texts, None)):
            self._text = text
        return chunk

    def _convert(self, file: BinaryIO, keys: Collection[str]) -> Iterator[io.BytesIO]:
        from pyarrow import parquet  # few runs need it

        if not file.seekable():
            raise OSError("Parquet cannot be read from a pipe")
        table = parquet.ParquetFile(file)
        wanted = {*keys, *(key.partition(".")[0] for key in keys)}
        columns = [name for name in table.schema_arrow.names if name.lower() in wanted]
        for batch in table.iter_batches(_PARQUET_ROWS, columns=columns or None, use_threads=False):
            rows, text = pl.DataFrame(batch), io.BytesIO()
            rows.with_columns(map(_as_text, rows.select(pl.col(pl.Binary)))).write_ndjson(text)
            text.seek(0)
            yield text


def _as_text(values: pl.Series) -> pl.Series:
    """Decode binary values. A cast would fail if a sender had put invalid UTF-8 in one."""
    decode = operator.methodcaller("decode", errors="backslashreplace")
    return pl.Series(values.name, list(map(decode, values.fill_null(b"").to_list())), pl.String)
