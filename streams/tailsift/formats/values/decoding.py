r"""Decodes logged text, so that it is unescaped, valid UTF-8, free of control characters, and short.

Bytes that are not UTF-8, and control characters but the tab, are spelled `\xNN`. Nothing that is
later built from a request can therefore move a terminal's cursor or start a line.
"""

from enum import IntEnum

import numpy as np

from tailsift.formats.byte_ops import (
    BACKSLASH,
    DASH,
    HEX_DIGITS,
    PLUS,
    QUOTE,
    SPACE,
    TAB,
    copy,
    hex_pair,
    starts_with,
)
from tailsift.formats.spans import Spans, written_by
from tailsift.kernels.compiler import fixed_kernel, kernel, step
from tailsift.kernels.intrinsics import fetch_text_ahead, find, is_plain
from tailsift.kernels.json import literal
from tailsift.kernels.text import Bytes, Text

_X, _U = b"xu"
_DELETE = 0x7F
_SPELLED = 4  # the length of \xNN

# Apache, nginx and JSON each use some of these escapes, and none gives one another meaning.
_ESCAPES = np.zeros(256, np.uint8)
_ESCAPES[list(b'"\\/bfnrtv')] = list(b'"\\/\b\f\n\r\t\v')


def clean_text(spans: Spans, limit: int, *, escaped: bool = True) -> Text:
    """Decode each span into at most `limit` bytes. The "-" of an unknown value becomes empty."""
    rows, scratch = len(spans.starts), np.empty(limit + 8, np.uint8)
    room = min(spans.total_bytes() * _SPELLED, rows * limit)
    return written_by(_clean, spans, limit, escaped, scratch, rows=rows, room=room)


@fixed_kernel
def _clean(spans: Spans, limit: int, escaped: bool, scratch: Bytes, out: Text) -> None:
    data = spans.data
    at = 0
    for row in range(len(spans.starts)):
        fetch_text_ahead(data, spans.starts, row)
        start, end = spans.starts[row], spans.ends[row]
        first, kept = at, min(end, start + limit)
        if is_plain(data, start, kept, BACKSLASH):
            at = copy(data, start, kept, out.data, at)
        else:
            if escaped:
                size = _unescape(data, start, end, scratch)
            else:
                size = copy(data, start, min(end, kept + _SPELLED), scratch, 0)
            at = _spell(scratch, size, out.data, at, at + limit)
        if at == first + 1 and out.data[first] == DASH:
            at = first
        out.offsets[row + 1] = at


@step
def _unescape(data: Bytes, at: int, end: int, out: Bytes) -> int:
    """Fills `out` as far as is safe, and returns the size. A stray backslash stands for itself."""
    size = 0
    while at < end and size + 4 < len(out):
        byte, taken = data[at], 1
        if byte == BACKSLASH and at + 1 < end:
            point = _hex(data, at + 1, end)
            if _ESCAPES[data[at + 1]]:
                byte, taken = _ESCAPES[data[at + 1]], 2
            elif point >= 0 and data[at + 1] == _X:
                byte, taken = np.uint8(point), 4
            elif point >= 0:
                low = _hex(data, at + 7, end) if at + 7 < end and data[at + 6] == BACKSLASH else -1
                if point >> 10 == 0x36 and low >> 10 == 0x37:  # a pair of surrogates
                    point, at = 0x10000 + ((point & 0x3FF) << 10 | low & 0x3FF), at + 6
                size, at = _encode(point, out, size), at + 6
                continue
        out[size] = byte
        size, at = size + 1, at + taken
    return size


@step
def _hex(data: Bytes, letter: int, end: int) -> int:
    """The value of `xNN` or `uNNNN`, or a negative number."""
    if data[letter] == _X:
        return hex_pair(data, letter + 1, end)
    high, low = hex_pair(data, letter + 1, end), hex_pair(data, letter + 3, end)
    return high << 8 | low if data[letter] == _U else -1


@step
def _encode(point: int, out: Bytes, at: int) -> int:
    more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000)
    out[at] = point >> 6 * more | (0xFF80 >> more & 0xFF if more else 0)
    while more:
        at, more = at + 1, more - 1
        out[at] = 0x80 | point >> 6 * more & 0x3F
    return at + 1


@step
def _spell(data: Bytes, end: int, out: Bytes, at: int, limit: int) -> int:
    """Copies whole characters for as long as they fit, spelling out the bytes that are not printable."""
    start = 0
    while start < end:
        size = _printable_size(data, start, end)
        if at + (size or _SPELLED) > limit:
            break
        if size:
            start, at = start + size, copy(data, start, start + size, out, at)
        else:
            out[at], out[at + 1] = BACKSLASH, _X
            out[at + 2], out[at + 3] = HEX_DIGITS[data[start] >> 4], HEX_DIGITS[data[start] & 15]
            start, at = start + 1, at + _SPELLED
    return at


@step
def _printable_size(data: Bytes, at: int, end: int) -> int:
    """The size of the UTF-8 character here (RFC 3629, section 4); 0 for a control or a malformed one."""
    lead = data[at]
    if lead < 0xC2 or lead > 0xF4:
        return 1 if SPACE <= lead < _DELETE or lead == TAB else 0
    size = 2 + (lead >= 0xE0) + (lead >= 0xF0)
    lowest = 0xA0 if lead == 0xC2 or lead == 0xE0 else 0x90 if lead == 0xF0 else 0x80
    highest = 0x9F if lead == 0xED else 0x8F if lead == 0xF4 else 0xBF
    if at + size > end or not lowest <= data[at + 1] <= highest:
        return 0
    return size if data[at + size - 1] >> 6 == 2 and data[at + (size + 1) // 2] >> 6 == 2 else 0


class Encoding(IntEnum):
    """The ways in which formats encode text."""

    PLUSES = 0  # IIS and Azure: + for a space, in a value that has none
    PERCENTS = 1  # CloudFront: %20, and in older logs %2520
    EXTRA_PERCENTS = 2  # CloudFront: %2520 in a URL that had %20
    HASHES = 3  # HAProxy: #22
    DOUBLED_QUOTES = 4
    GATEWAY_PARAMETERS = 5  # Azure: parameters of its own after the query
    BACKSLASHES = 6  # for a line in a JSON string; `clean_text` undoes those of a field


_MARKS = literal('+%%#"&\\')
_GATEWAY = literal("X-AzureApplicationGateway-CACHE-HIT=")
_HTTP = literal("http")
_PERCENT, _OPEN = b"%("


def decoded(spans: Spans, encoding: int) -> Spans:
    room = spans.total_bytes() + 2 * _SPELLED
    return Spans.over(written_by(_decode, spans, int(encoding), rows=len(spans.starts), room=room))


@kernel
def _decode(spans: Spans, encoding: int, out: Text) -> None:
    data, mark, size = spans.data, _MARKS[encoding], 0
    for row in range(len(spans.starts)):
        at, end = spans.starts[row], spans.ends[row]
        if encoding == Encoding.BACKSLASHES.value:
            size, at = size + _unescape(data, at, end, out.data[size:]), end
        elif encoding == Encoding.GATEWAY_PARAMETERS.value:
            size, at = copy(data, at, _before_gateway(data, at, end), out.data, size), end
        elif encoding == Encoding.PLUSES.value and find(data, at, end, SPACE) < end:
            size, at = copy(data, at, end, out.data, size), end
        while at < end:
            found = find(data, at, end, mark)
            size, at = copy(data, at, found, out.data, size), found
            if at < end:
                out.data[size], taken = _meaning(data, spans.starts[row], at, end, encoding)
                size, at = size + 1, at + taken
        out.offsets[row + 1] = size


@step
def _before_gateway(data: Bytes, start: int, end: int) -> int:
    for at in range(end - len(_GATEWAY), start, -1):
        if starts_with(data, at, end, _GATEWAY):
            return at - 1
    return end


@step
def _meaning(data: Bytes, start: int, at: int, end: int, encoding: int) -> tuple[int, int]:
    """The byte that the escape here stands for, and the length of the escape."""
    if encoding == Encoding.PLUSES.value:
        # Robots write "; +https://" and "(+https://" in their user agents.
        is_own = at > start and (data[at - 1] == PLUS or data[at - 1] == _OPEN)
        return PLUS if is_own and starts_with(data, at + 1, end, _HTTP) else SPACE, 1
    if encoding == Encoding.DOUBLED_QUOTES.value:
        return QUOTE, 2 if at + 1 < end and data[at + 1] == QUOTE else 1
    byte = hex_pair(data, at + 1, end)
    again = hex_pair(data, at + 3, end) if byte == _PERCENT else -1
    if encoding == Encoding.EXTRA_PERCENTS.value:
        return _PERCENT, 3 if again >= 0 else 1
    if encoding == Encoding.PERCENTS.value and again == SPACE:
        return SPACE, 5
    return (byte, 3) if byte >= 0 else (data[at] + 0, 1)
