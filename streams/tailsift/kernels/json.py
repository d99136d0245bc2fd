"""Writes JSON values into a buffer that has room for them. Each step returns where it ended."""

import numpy as np

from tailsift.kernels.compiler import signed, step
from tailsift.kernels.intrinsics import copy_bytes, is_plain
from tailsift.kernels.text import Bytes

MOST_BYTES_PER_BYTE = 6
_QUOTE, _BACKSLASH, _POINT, _MINUS = b'"\\.-'
_HEX = np.frombuffer(b"0123456789abcdef", np.uint8)
_UNICODE_ESCAPE = np.frombuffer(b"\\u00", np.uint8)
_TIME = np.frombuffer(b"0000-00-00T00:00:00.000Z", np.uint8)
_NEEDS_ESCAPE = np.array([byte < 0x20 or byte in b'"\\\x7f' for byte in range(256)])
_PLACES = 4
TIME_BYTES = len(_TIME)


def literal(text: str) -> Bytes:
    """Text as a constant that kernels can read."""
    return np.frombuffer(text.encode(), np.uint8)


@step
def put(out: Bytes, at: int, piece: Bytes) -> int:
    copy_bytes(out, at, piece, 0, len(piece))
    return at + len(piece)


@step
def put_text(out: Bytes, at: int, text: Bytes, start: int, end: int) -> int:
    """The inside of a string."""
    if is_plain(text, start, end, _QUOTE):
        copy_bytes(out, at, text, start, end - start)
        return at + end - start
    for place in range(start, end):
        byte = text[np.uint64(place)]
        if not _NEEDS_ESCAPE[byte]:
            out[np.uint64(at)] = byte
            at += 1
        elif byte in (_QUOTE, _BACKSLASH):
            out[at], out[at + 1] = _BACKSLASH, byte
            at += 2
        else:
            at = put(out, at, _UNICODE_ESCAPE) + 2
            out[at - 2], out[at - 1] = _HEX[byte >> 4], _HEX[byte & 15]
    return at


@step
def put_count(out: Bytes, at: int, count: int) -> int:
    digits, limit = 1, 10
    while count >= limit and digits < 18:
        digits, limit = digits + 1, limit * 10
    return _put_digits(out, at, count, digits)


@step
def put_hex(out: Bytes, at: int, word: np.uint64) -> int:
    for place in range(16):
        out[at + place] = _HEX[word >> np.uint64(60 - 4 * place) & np.uint64(15)]
    return at + 16


@step
def put_number(out: Bytes, at: int, number: float) -> int:
    """Rounded to four places."""
    scaled = np.uint64(abs(number) * 10**_PLACES + 0.5)
    whole, rest = signed(scaled // np.uint64(10**_PLACES)), scaled % np.uint64(10**_PLACES)
    out[np.uint64(at)] = _MINUS
    at = put_count(out, at + signed(number < 0 and scaled > 0), whole)
    out[np.uint64(at)] = _POINT
    end = _put_digits(out, at + 1, signed(rest), _PLACES)
    for power in (10, 100, 1000):  # without zeros at the end
        end -= rest % np.uint64(power) == 0
    return end


@step
def put_time(out: Bytes, at: int, milliseconds: int) -> int:
    """RFC 3339, in UTC. The calendar's arithmetic is Howard Hinnant's: years start in March."""
    days, moment = milliseconds // 86_400_000 + 719_468, milliseconds % 86_400_000
    era, day = days // 146_097, days % 146_097
    year = (day - day // 1460 + day // 36_524 - day // 146_096) // 365
    day -= 365 * year + year // 4 - year // 100
    month = (5 * day + 2) // 153
    end = put(out, at, _TIME)
    _put_digits(out, at, 400 * era + year + (month >= 10), 4)
    _put_digits(out, at + 5, (month + 2) % 12 + 1, 2)
    _put_digits(out, at + 8, day - (153 * month + 2) // 5 + 1, 2)
    _put_digits(out, at + 11, moment // 3_600_000, 2)
    _put_digits(out, at + 14, moment // 60_000 % 60, 2)
    _put_digits(out, at + 17, moment // 1000 % 60, 2)
    _put_digits(out, at + 20, moment % 1000, 3)
    return end


@step
def _put_digits(out: Bytes, at: int, number: int, digits: int) -> int:
    rest = np.uint64(number)
    for place in range(digits):
        out[np.uint64(at + digits - 1 - place)] = _HEX[rest % np.uint64(10)]
        rest //= np.uint64(10)
    return at + digits
