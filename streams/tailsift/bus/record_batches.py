"""Reads and writes Kafka's record batches as columns, with no Python for each record.

The format is at https://kafka.apache.org/documentation/#recordbatch.
"""

import struct
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import google_crc32c
import numpy as np
from aiokafka import codec
from aiokafka.record.util import encode_varint

from tailsift.errors import TailsiftError
from tailsift.formats.spans import Integers, Spans
from tailsift.kernels.compiler import inlined_step, kernel
from tailsift.kernels.intrinsics import copy_bytes
from tailsift.kernels.text import Bytes

Headers = Iterable[tuple[str, bytes]]
CODECS = ("none", "gzip", "snappy", "lz4", "zstd")  # by their numbers in a batch's attributes
CODEC_BITS, APPEND_TIME_BIT = 0x07, 0x08

_HEADER = struct.Struct(">qiibIhiqqqhii")
HEADER_BYTES = _HEADER.size
LENGTH_END = 12  # A batch's length counts from here.
_CRC_AT, _ATTRIBUTES_AT, _FIRST_TIME_AT, _LAST_TIME_AT, _COUNT_AT = 17, 21, 27, 35, 57
_SMALLEST_RECORD, _MOST_VARINT_BYTES = 7, 10


class BatchHeader(NamedTuple):
    base_offset: int = 0
    length: int = 0
    leader_epoch: int = -1
    magic: int = 2
    crc: int = 0
    attributes: int = 0
    last_offset_delta: int = 0
    first_timestamp: int = 0
    max_timestamp: int = 0
    producer_id: int = -1
    producer_epoch: int = -1
    base_sequence: int = 0
    records: int = 0

    @classmethod
    def of(cls, batch: bytes | memoryview) -> "BatchHeader":
        return cls(*_HEADER.unpack_from(batch))

    def before(self, parts: Sequence[bytes | memoryview]) -> bytearray:
        """The batch of this header and these bytes, with its length set but not its checksum."""
        length = HEADER_BYTES - LENGTH_END + sum(map(len, parts))
        return bytearray().join([_HEADER.pack(*self._replace(length=length)), *parts])


class Columns(NamedTuple):
    """A null key or value ends before it starts."""

    offsets: Integers
    timestamps: Integers
    keys: Spans
    values: Spans


class NewBatch(NamedTuple):
    """Records that only lack the producer's id and sequence number."""

    records: int
    body: memoryview
    compression: str

    def sealed(self, producer_id: int, producer_epoch: int, base_sequence: int) -> bytearray:
        body, number = self.body, CODECS.index(self.compression)
        if number and len(packed := getattr(codec, f"{self.compression}_encode")(bytes(body))) < len(body):
            body = memoryview(packed)
        # The timestamp is not the event's time: Kafka deletes old records at once, and refuses future ones.
        now_ms = int(1000 * time.time())
        batch = BatchHeader(
            attributes=0 if body is self.body else number,
            last_offset_delta=self.records - 1,
            first_timestamp=now_ms,
            max_timestamp=now_ms,
            producer_id=producer_id,
            producer_epoch=producer_epoch,
            base_sequence=base_sequence,
            records=self.records,
        ).before([body])
        batch[_CRC_AT:_ATTRIBUTES_AT] = _checksum(memoryview(batch))
        return batch


def is_intact(batch: memoryview) -> bool:
    """Whether a batch in today's format has the right checksum."""
    return batch[_CRC_AT:_ATTRIBUTES_AT] == _checksum(batch)


def _checksum(batch: memoryview) -> bytes:
    """This library uses the processor's instruction for it, which is five times as fast as aiokafka's."""
    return int(google_crc32c.value(batch[_ATTRIBUTES_AT:])).to_bytes(4)


def nullable(texts: Sequence[bytes | None]) -> Spans:
    spans = Spans.of([text or b"" for text in texts])
    return spans._replace(ends=spans.ends - np.array([text is None for text in texts], np.int64))


def read_batches(batches: Sequence[bytes | bytearray | memoryview]) -> Columns:
    """The records of batches that are not compressed, without their headers."""
    data = np.frombuffer(b"".join(batches), np.uint8)
    room = sum(int.from_bytes(batch[_COUNT_AT:HEADER_BYTES]) for batch in batches)
    offsets, timestamps, *bounds = np.empty((6, min(room, len(data) // _SMALLEST_RECORD)), np.int64)
    columns = Columns(offsets, timestamps, Spans(data, *bounds[:2]), Spans(data, *bounds[2:]))
    if _read(data, columns) != room:
        raise TailsiftError("a record batch is damaged")
    return columns


def write_batches(
    keys: Spans, values: Spans, headers: Headers, max_bytes: int, compression: str
) -> Iterator[NewBatch]:
    """Every record gets the same `headers`. One that is larger than `max_bytes` has a batch to itself."""
    fields = [field for name, value in headers for field in (name.encode(), value)]
    trailer = varint(len(fields) // 2) + b"".join(varint(len(field)) + field for field in fields)
    keys, values, row = keys.copy(), values.copy(), 0  # The copies have the one type that is compiled.
    sizes = (keys.ends - keys.starts + values.ends - values.starts) + len(trailer) + 4 * _MOST_VARINT_BYTES
    while row < len(sizes):
        out = np.empty(max(min(max_bytes, sizes[row:].sum()), sizes[row]), np.uint8)
        end, size = _write(keys, values, np.frombuffer(trailer, np.uint8), row, max_bytes - HEADER_BYTES, out)
        yield NewBatch(end - row, out[:size].data, compression)
        row = end


def varint(number: int) -> bytes:
    out = bytearray()
    encode_varint(number, out.append)
    return bytes(out)


@kernel
def _read(data: Bytes, out: Columns) -> int:
    """Returns the number of records, or -1 at one that does not fit where it stands."""
    start = row = 0
    while start + HEADER_BYTES <= len(data):
        end = min(start + LENGTH_END + _big_endian(data, start + 8, 4), len(data))
        has_append_time = data[start + _ATTRIBUTES_AT + 1] & APPEND_TIME_BIT
        stamp = _big_endian(data, start + (_LAST_TIME_AT if has_append_time else _FIRST_TIME_AT), 8)
        base_offset, at = _big_endian(data, start, 8), start + HEADER_BYTES
        for _ in range(_big_endian(data, start + _COUNT_AT, 4)):
            length, at = _read_varint(data, at, end)
            if row == len(out.offsets) or not 0 < length <= end - at:
                return -1
            record_end = at + length
            delay, at = _read_varint(data, at + 1, record_end)
            delta, at = _read_varint(data, at, record_end)
            out.offsets[row] = base_offset + delta
            out.timestamps[row] = stamp if has_append_time else stamp + delay
            for field in (out.keys, out.values):
                size, at = _read_varint(data, at, record_end)
                if not -1 <= size <= record_end - at:
                    return -1
                field.starts[row], field.ends[row] = at, at + size
                at += max(size, 0)
            at, row = record_end, row + 1
        start = max(end, at)
    return row


@kernel
def _write(keys: Spans, values: Spans, trailer: Bytes, first: int, room: int, out: Bytes) -> tuple[int, int]:
    """Returns the first row that did not fit, and the size of those that did."""
    at = 0
    for row in range(first, len(values.starts)):
        length = 2 + _varint_size(row - first) + len(trailer)
        for field in (keys, values):
            size = field.ends[row] - field.starts[row]
            length += _varint_size(size) + max(size, 0)
        if row > first and at + _varint_size(length) + length > room:
            return row, at
        at = _write_varint(length, out, at)
        out[at] = out[at + 1] = 0  # its attributes, and its time from the batch's
        at = _write_varint(row - first, out, at + 2)
        for field in (keys, values):
            size = field.ends[row] - field.starts[row]
            at = _write_varint(size, out, at)
            copy_bytes(out, at, field.data, field.starts[row], max(size, 0))
            at += max(size, 0)
        copy_bytes(out, at, trailer, 0, len(trailer))
        at += len(trailer)
    return len(values.starts), at


@inlined_step
def _big_endian(data: Bytes, at: int, size: int) -> int:
    number = 0
    for place in range(at, at + size):
        number = number << 8 | data[place]
    return number


@inlined_step
def _read_varint(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """The number, and the place after it. That is past `end` if the number is cut short."""
    number = 0
    for place in range(at, min(at + _MOST_VARINT_BYTES, end)):
        number |= (data[place] & 0x7F) << 7 * (place - at)
        if data[place] < 0x80:
            return (number >> 1 & 2**63 - 1) ^ -(number & 1), place + 1
    return 0, end + 1


@inlined_step
def _varint_size(number: int) -> int:
    size, rest = 1, (number << 1 ^ number >> 63) >> 7
    while rest:
        size, rest = size + 1, rest >> 7
    return size


@inlined_step
def _write_varint(number: int, out: Bytes, at: int) -> int:
    rest = number << 1 ^ number >> 63
    while rest >= 0x80:
        out[at] = rest & 0x7F | 0x80
        at, rest = at + 1, rest >> 7
    out[at] = rest
    return at + 1
