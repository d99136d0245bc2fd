"""Constants and small compiled functions that the kernels use to search and copy bytes."""

import numpy as np

from tailsift.kernels.compiler import inlined_step, step
from tailsift.kernels.intrinsics import copy_bytes, find
from tailsift.kernels.text import Bytes

TAB, NEWLINE, SPACE, QUOTE, BACKSLASH, DASH, PLUS, DOT, COMMA, COLON, SLASH, ZERO = b'\t\n "\\-+.,:/0'
OPEN_BRACKET, CLOSE_BRACKET, OPEN_BRACE = b"[]{"
LOWER_CASE = 0x20  # the bit that makes an ASCII letter small

HEX_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)
_HEX_VALUES = np.full(256, -(2**20), np.int64)  # any other byte makes the whole number negative
_HEX_VALUES[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]


def byte_set(members: bytes) -> np.ndarray[tuple[int], np.dtype[np.bool_]]:
    """A table that says of each byte whether it is a member."""
    table = np.zeros(256, np.bool_)
    table[list(members)] = True
    return table


@inlined_step
def copy(data: Bytes, start: int, end: int, out: Bytes, at: int) -> int:
    """Return the place in `out` after the copy."""
    copy_bytes(out, at, data, start, end - start)
    return at + end - start


@step
def starts_with(data: Bytes, start: int, end: int, prefix: Bytes) -> bool:
    same = 0
    while same < len(prefix) and start + same < end and data[start + same] == prefix[same]:
        same += 1
    return same == len(prefix)


@step
def find_quote(data: Bytes, at: int, end: int) -> int:
    """The next quote that no backslash escapes, or `end`."""
    while True:
        quote = find(data, at, end, QUOTE)
        escapes = quote
        while data[escapes - 1] == BACKSLASH:
            escapes -= 1
        if quote == end or (quote - escapes) % 2 == 0:
            return quote
        at = quote + 1


@step
def hex_pair(data: Bytes, at: int, end: int) -> int:
    """The value of two hex digits, or a negative number."""
    return 16 * _HEX_VALUES[data[at]] + _HEX_VALUES[data[at + 1]] if at + 1 < end else -1


@step
def write_hex(word: np.uint64, digits: int, out: Bytes, at: int) -> int:
    """Write the word's last digits, and return the place after them."""
    for place in range(digits):
        out[np.uint64(at + digits - 1 - place)] = HEX_DIGITS[word >> np.uint64(4 * place) & np.uint64(15)]
    return at + digits
