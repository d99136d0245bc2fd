"""Unpacks Kafka's compressed record batches a piece at a time.

A batch of a few kilobytes can unpack to gigabytes, and aiokafka would unpack it whole. Here it is a stream,
which is cut between records into small plain batches. A record that is too large is passed over as it
streams by. Messages in the formats before Kafka 0.11 become plain batches too.
"""

import io
import struct
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, BinaryIO, NamedTuple

import cramjam
import pyarrow as pa
from aiokafka.record.util import decode_varint

from tailsift.bus.record_batches import (
    APPEND_TIME_BIT,
    CODEC_BITS,
    CODECS,
    HEADER_BYTES,
    LENGTH_END,
    BatchHeader,
    varint,
)
from tailsift.errors import TailsiftError
from tailsift.formats.files.lines import LONGEST_LINE

PIECE_BYTES = 2 << 20  # Producers' batches are smaller than this by default, so they are not cut.
_MAGIC_AT = 16  # The format's version is here in every format.
_OLD_HEADER = struct.Struct(">qi4xbb")  # offset, length, version and attributes; version 1 adds a timestamp
_XERIAL_MAGIC, _XERIAL_HEADER_BYTES = b"\x82SNAPPY\0", 16  # Java's way of cutting Snappy into blocks
_SNAPPY_WINDOW = 8 << 20  # Snappy's own encoder never refers back more than 64 KiB.
_MOST_VARINT_BYTES = 10
_NO_FIELDS = b"\1\1\0"  # a null key, a null value and no headers


class Piece(NamedTuple):
    batch: bytearray | memoryview  # in today's format, and not compressed
    refusal: str = ""  # If it is set, the batch has one record, and this is why that has no value.


class _Record(NamedTuple):
    body: bytes  # without its length
    refusal: str = ""


class _Scratch(threading.local):
    def __init__(self) -> None:
        self.buffer = bytearray(PIECE_BYTES)


_scratch = _Scratch()


def unpack(raw: memoryview) -> Iterator[Piece]:
    """The records of one batch, as the broker sent it."""
    if raw[_MAGIC_AT] < 2:
        yield from _cut(BatchHeader(), _old_records(raw))
        return
    header, packed = BatchHeader.of(raw), raw[HEADER_BYTES:]
    codec = CODECS[header.attributes & CODEC_BITS]
    header = header._replace(attributes=header.attributes & ~CODEC_BITS)
    if codec == "none":
        yield Piece(raw)
    elif parts := _unpack_if_small(packed, codec):
        yield _piece(header, parts, header.records)
    else:
        stream = _unpacked(packed, codec)
        yield from _cut(header, (_next_record(stream) for _ in range(header.records)))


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


def _cut(header: BatchHeader, records: Iterable[_Record]) -> Iterator[Piece]:
    parts, size = list[bytes](), 0
    for body, refusal in records:
        if parts and (refusal or size + len(body) > PIECE_BYTES):
            yield _piece(header, parts, len(parts))
            size = 0
        parts.append(varint(len(body)) + body)
        size += len(parts[-1])
        del body
        if refusal:
            yield _piece(header, parts, 1)._replace(refusal=refusal)
            size = 0
    yield _piece(header, parts, len(parts))


def _piece(header: BatchHeader, parts: list[bytes], count: int) -> Piece:
    """It empties `parts`, so that the bytes are not held twice."""
    batch = header._replace(records=count).before(parts)
    parts.clear()
    return Piece(batch)


def _next_record(stream: BinaryIO) -> _Record:
    length = decode_varint(bytearray(_varint_bytes(stream)), 0)[0]
    if 0 <= length <= LONGEST_LINE:
        return _Record(stream.read(length))
    place = stream.read(1) + _varint_bytes(stream) + _varint_bytes(stream)
    _skip(stream, length - len(place))
    return _refused(place, length)


def _refused(place: bytes, length: int) -> _Record:
    """`place` is a record's attributes, time and offset."""
    refusal = f"it unpacks to {length:,} bytes, and a record may have {LONGEST_LINE >> 20} MiB"
    return _Record(place + _NO_FIELDS, refusal)


def _skip(stream: BinaryIO, size: int) -> None:
    for left in range(size, 0, -PIECE_BYTES):
        stream.read(min(left, PIECE_BYTES))


class _Message(NamedTuple):
    offset: int
    timestamp: int
    attributes: int
    length: int
    fields: list[bytes | None]  # its key and its value, unless it is too large


def _old_records(raw: memoryview) -> Iterator[_Record]:
    """A compressed message's value is a series of messages."""
    outer = next(_messages(io.BytesIO(raw), len(raw)))
    messages, shift, codec = iter([outer]), 0, CODECS[outer.attributes & CODEC_BITS]
    if codec != "none":
        packed = memoryview(outer.fields[1] or b"")
        messages = _messages(_unpacked(packed, codec), LONGEST_LINE)
        if raw[_MAGIC_AT]:  # In version 1 the offsets inside are relative, and the outer one is the last's.
            (last,) = deque(_messages(_unpacked(packed, codec), 0), maxlen=1)
            shift = max(outer.offset - last.offset, 0)
    for message in messages:
        timestamp = (outer if outer.attributes & APPEND_TIME_BIT else message).timestamp
        place = b"\0" + varint(timestamp) + varint(message.offset + shift)
        fields = (varint(-1) if each is None else varint(len(each)) + each for each in message.fields)
        yield (
            _Record(b"".join([place, *fields, b"\0"])) if message.fields else _refused(place, message.length)
        )


def _messages(stream: BinaryIO, longest: int) -> Iterator[_Message]:
    def number(size: int) -> int:
        return int.from_bytes(stream.read(size), signed=True)

    while head := stream.read(_OLD_HEADER.size):
        offset, length, version, attributes = _OLD_HEADER.unpack(head)
        timestamp, fields = number(8) if version else -1, []
        if length > longest:
            _skip(stream, LENGTH_END + length - len(head) - 8 * version)
        else:
            fields = [None if (size := number(4)) < 0 else stream.read(min(size, length)) for _ in range(2)]
        yield _Message(offset, timestamp, attributes, length, fields)


def _varint_bytes(stream: BinaryIO) -> bytes:
    found = stream.read(1)
    for _ in range(_MOST_VARINT_BYTES):
        if found[-1] < 0x80:
            return found
        found += stream.read(1)
    raise TailsiftError("a record batch is damaged")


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


def _unpacked(packed: memoryview, codec: str) -> BinaryIO:
    return io.BufferedReader(_Stream(_chunks(packed, codec)))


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
