"""Unpacks Kafka's compressed record batches a piece at a time.

A batch of a few kilobytes can unpack to gigabytes, and aiokafka would unpack it whole. Here it is a stream,
which is cut between records into small plain batches. A record that is too large is passed over as it
streams by. The format is at https://kafka.apache.org/documentation/#recordbatch.
"""

import io
import struct
import threading
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, BinaryIO, NamedTuple

import cramjam
import pyarrow as pa
from aiokafka.record.default_records import DefaultRecordBatch
from aiokafka.record.util import decode_varint

from tailsift.formats.files.lines import LONGEST_LINE

PIECE_BYTES = 2 << 20  # Producers' batches are smaller than this by default, so they are not cut.
_HEADER = struct.Struct(">qi9sh34si")  # offset, length, ..., attributes, ..., number of records
_CODEC_BITS = 0x07
_CODECS = {1: "gzip", 2: "snappy", 3: "lz4", 4: "zstd"}
_XERIAL_MAGIC, _XERIAL_HEADER_BYTES = b"\x82SNAPPY\0", 16  # Java's way of cutting Snappy into blocks
_SNAPPY_WINDOW = 8 << 20  # Snappy's own encoder never refers back more than 64 KiB.
_MOST_VARINT_BYTES = 10


class LargeRecord(NamedTuple):
    """Like aiokafka's records, but without headers, which could take thirty times their size."""

    offset: int
    timestamp: int
    key: bytes | None = None
    value: bytes | None = None
    refusal: str = ""  # why it has no value


Piece = tuple[Iterable[Any], int]  # records, and their size


class _Scratch(threading.local):
    def __init__(self) -> None:
        self.buffer = bytearray(PIECE_BYTES)


_scratch = _Scratch()


def unpack(batch: Any, raw: memoryview) -> Iterator[Piece]:
    """The records of aiokafka's compressed `batch`, whose bytes are `raw`."""
    header, codec, packed = _HEADER.unpack_from(raw), _CODECS[batch.compression_type], raw[_HEADER.size :]
    if parts := _unpack_if_small(packed, codec):
        size = sum(map(len, parts))
        yield _plain_batch(header, parts, header[-1]), size
    else:
        yield from _cut(batch, header, io.BufferedReader(_Stream(_chunks(packed, codec))))


def _unpack_if_small(packed: memoryview, codec: str) -> list[Any]:
    """The usual case, which needs no Python for each record. Returns nothing for more than a piece."""
    if codec == "snappy":
        blocks = list(_snappy_blocks(packed))
        is_small = sum(map(cramjam.snappy.decompress_raw_len, blocks)) <= PIECE_BYTES
        return list(map(cramjam.snappy.decompress_raw, blocks)) if is_small else []
    try:
        size = getattr(cramjam, codec).decompress_into(packed, _scratch.buffer)
    except cramjam.DecompressionError:
        return []
    return [memoryview(_scratch.buffer)[:size]] if size <= PIECE_BYTES else []


def _cut(batch: Any, header: tuple[Any, ...], stream: BinaryIO) -> Iterator[Piece]:
    records, size = list[bytes](), 0
    for _ in range(header[-1]):
        prefix = _varint_bytes(stream)
        length = decode_varint(bytearray(prefix), 0)[0]
        if records and size + length > PIECE_BYTES:
            yield _plain_batch(header, records, len(records)), size
            size = 0
        if length > PIECE_BYTES:
            yield [_large_record(batch, stream, length)], length
        else:
            records.append(prefix + stream.read(length))
            size += len(prefix) + length
    yield _plain_batch(header, records, len(records)), size


def _plain_batch(header: tuple[Any, ...], parts: list[bytes], count: int) -> Any:
    """It empties `parts`, so that the bytes are not held twice."""
    offset, _, before, attributes, after, _ = header
    length = _HEADER.size - 12 + sum(map(len, parts))
    data = b"".join([_HEADER.pack(offset, length, before, attributes & ~_CODEC_BITS, after, count), *parts])
    parts.clear()
    return DefaultRecordBatch(data)


def _large_record(batch: Any, stream: BinaryIO, length: int) -> LargeRecord:
    is_refused = length > LONGEST_LINE
    body = io.BytesIO(head := stream.read(1 + 2 * _MOST_VARINT_BYTES if is_refused else length))
    for left in range(length - len(head), 0, -PIECE_BYTES):
        stream.read(min(left, PIECE_BYTES))

    def number() -> int:
        return int(decode_varint(bytearray(_varint_bytes(body)), 0)[0])

    def field() -> bytes | None:
        return None if (size := number()) < 0 else body.read(size)

    body.seek(1)
    delay, offset = number(), batch.base_offset + number()
    timestamp = batch.max_timestamp if batch.timestamp_type else batch.first_timestamp + delay
    if is_refused:
        refusal = f"it unpacks to {length:,} bytes, and a record may have {LONGEST_LINE >> 20} MiB"
        return LargeRecord(offset, timestamp, refusal=refusal)
    return LargeRecord(offset, timestamp, field(), field())


def _varint_bytes(stream: BinaryIO) -> bytes:
    found = stream.read(1)
    for _ in range(_MOST_VARINT_BYTES):
        if found[-1] < 0x80:
            return found
        found += stream.read(1)
    raise ValueError("a record batch is damaged")


class _Stream(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._current = chunks, io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (count := self._current.readinto(buffer)):
            if (chunk := next(self._chunks, None)) is None:
                break
            self._current = io.BytesIO(chunk)
        return count


def _chunks(packed: memoryview, codec: str) -> Iterator[bytes]:
    if codec == "snappy":
        return chain.from_iterable(map(_snappy_chunks, _snappy_blocks(packed)))
    stream = pa.CompressedInputStream(pa.BufferReader(packed), codec)
    return iter(lambda: stream.read(1 << 20), b"")


def _snappy_blocks(packed: memoryview) -> Iterator[memoryview]:
    if packed[: len(_XERIAL_MAGIC)] != _XERIAL_MAGIC:
        yield packed
        return
    at = _XERIAL_HEADER_BYTES
    while at < len(packed):
        end = at + 4 + int.from_bytes(packed[at : at + 4])
        yield packed[at + 4 : end]
        at = end


def _snappy_chunks(block: memoryview) -> Iterator[bytes]:
    """librdkafka makes a whole batch one block, and Snappy has no way to stream one.

    So a large block is cut between its elements, and each part becomes a block that starts with the output
    so far as a literal. See https://github.com/google/snappy/blob/main/format_description.txt.
    """
    if cramjam.snappy.decompress_raw_len(block) <= _SNAPPY_WINDOW:
        yield bytes(cramjam.snappy.decompress_raw(block))
        return
    at, window = len(_varint_bytes(io.BytesIO(block[:5]))), b""
    while at < len(block):
        end, size = _snappy_elements(block, at)
        literal = b"\xfc" + (len(window) - 1).to_bytes(4, "little") if window else b""
        total = len(window) + size
        length = bytes(total >> shift & 0x7F | 0x80 * (shift < 28) for shift in range(0, 35, 7))
        part = cramjam.snappy.decompress_raw(b"".join([length, literal, window, block[at:end]]))
        at, window, chunk = end, bytes(memoryview(part)[-_SNAPPY_WINDOW:]), bytes(memoryview(part)[-size:])
        del part
        yield chunk


def _snappy_elements(block: memoryview, at: int) -> tuple[int, int]:
    """Where the elements from `at` end once they make a piece, and the size that they make."""
    size, end = 0, len(block)
    while at < end and size < PIECE_BYTES:
        kind, number = block[at] & 3, block[at] >> 2
        if kind == 1:
            at, size = at + 2, size + 4 + (number & 7)
        elif kind:
            at, size = at + 2 * kind - 1, size + number + 1
        else:  # This is a literal. A long one has its length in the bytes that follow.
            extra = max(number - 59, 0)
            length = 1 + (int.from_bytes(block[at + 1 : at + 1 + extra], "little") if extra else number)
            at, size = at + 1 + extra + length, size + length
    return at, size
