"""Machine operations that numba lacks or does slowly, among them SIMD tests of many bytes or keys.

In a kernel, each call becomes the instructions in `instructions.py`. The bodies here say what those do.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailsift.kernels.compiler import inlined_step, step
from tailsift.kernels.text import Bytes, Record

VECTOR_BYTES = 32
_ROWS_AHEAD = 12
_SPACE, _BACKSLASH, _DELETE = b" \\\x7f"


def copy_record(target: Record, source: Record) -> None:
    """numba's own assignment goes byte by byte."""
    for name in source.dtype.names:
        target[name] = source[name]


def clear_record(target: Record) -> None:
    copy_record(target, np.zeros(1, target.dtype)[0])


def copy_bytes(target: Bytes, at: int, source: Bytes, start: int, count: int) -> None:
    """The two must not overlap."""
    target[at : at + count] = source[start : start + count]


def word_at(data: Bytes, at: int) -> np.uint64:
    """Eight bytes, little-endian, at any alignment."""
    return np.uint64(int.from_bytes(data[at : at + 8].tobytes(), "little"))


def prefetch(array: NDArray[Any], at: int | np.uint64) -> None:
    """Start to bring an element into the processor's cache."""


def odd_bytes(data: Bytes, at: int, also: int) -> int:
    """A bit for each of the next `VECTOR_BYTES`, set where it is not plain."""
    some = data[at : at + VECTOR_BYTES].tolist()
    return sum((not _is_plain_byte(byte, also)) << place for place, byte in enumerate(some))


def among_eight(keys: NDArray[np.uint64], at: int | np.uint64, key: np.uint64) -> int:
    """Which of the next eight keys it is, or 8."""
    return [*keys[at : at + 8], key].index(key)


def find(data: Bytes, start: int, end: int, byte: int) -> int:
    """The first place of the byte, or `end`. This is the C library's memchr."""
    return next((at for at in range(start, end) if data[at] == byte), end)


def folded_product(first: np.uint64, second: np.uint64) -> np.uint64:
    """The two halves of a 128-bit product, XORed."""
    high, low = divmod(int(first) * int(second), 2**64)
    return np.uint64(high ^ low)


@inlined_step
def fetch_text_ahead(data: Bytes, starts: NDArray[np.int64], row: int) -> None:
    """One field of a block of lines is too scattered for the processor to load ahead by itself."""
    prefetch(data, starts[np.uint64(min(row + _ROWS_AHEAD, len(starts) - 1))])


@step
def is_plain(data: Bytes, start: int, end: int, also: int) -> bool:
    """Whether it is all printable ASCII, with neither a backslash nor the byte `also`."""
    while start < end and start + VECTOR_BYTES <= len(data):
        if odd_bytes(data, start, also) & ((1 << min(end - start, VECTOR_BYTES)) - 1):
            return False
        start += VECTOR_BYTES
    while start < end and _is_plain_byte(data[start], also):
        start += 1
    return start >= end


@step
def _is_plain_byte(byte: int, also: int) -> bool:
    return _SPACE <= byte < _DELETE and byte != _BACKSLASH and byte != also
