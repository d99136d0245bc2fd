"""HAProxy's HTTP log. It holds the headers that the operator had captured, but not their names."""

import string

import numpy as np

from tailsift.formats.byte_ops import DOT, OPEN_BRACE, SLASH, ZERO, byte_set, starts_with
from tailsift.formats.log_fields import Matches, Style, add
from tailsift.formats.spans import Integers, Spans
from tailsift.formats.splitters.templates import Template, tokens_of
from tailsift.formats.values.decoding import Encoding
from tailsift.kernels.compiler import kernel, step
from tailsift.kernels.intrinsics import find
from tailsift.kernels.json import literal
from tailsift.kernels.text import Bytes

_ENCODED = tuple((field, Encoding.HASHES) for field in ("url", "referer", "user_agent"))
_TEMPLATE = Template(
    Style("haproxy", escaped=False, encodings=_ENCODED, host_in_url=True),
    tokens_of(
        "{ip}:{:number} [{time}] {} {} {:number}/{:number}/{:number}/{:number}/{duration_ms} "
        "{status} {bytes} {:any} {:number}/{:number}/{:number}/{:number}/{:number} {:number}/{:number} "
        '{captures:text}"{request:text}"{:any}'
    ),
)
_GUESSED = ("user_agent", "referer")
_AGENT, _REFERER = range(2)

_BAR, _CLOSE_BRACE = b"|}"
_HTTP, _HTTPS = literal("http://"), literal("https://")
_IN_PRODUCT = byte_set((string.ascii_letters + string.digits + "-_. ").encode())


def split_haproxy(captured: list[str], lines: Spans) -> list[Matches]:
    """`captured` has the field of each captured header, or "" for one that is not read."""
    found = _TEMPLATE.match(lines)
    fields, names = found.fields, captured or _GUESSED
    for name in ("duration_ms", "bytes"):  # `option logasap` marks them as unfinished
        fields[name] = fields[name].without(first=b"+")
    starts, ends = np.zeros((2, len(names), len(found.rows)), np.int64)
    _split_captures(fields.pop("captures"), not captured, starts, ends)
    for slot, name in enumerate(names):
        if name:
            add(fields, name, Spans(lines.data, starts[slot], ends[slot]))
    return [found]


@kernel
def _split_captures(captures: Spans, guess: bool, starts: Integers, ends: Integers) -> None:
    """Split the request's captures, `{a|b}`, by position, or with `guess` by what each looks like."""
    data = captures.data
    for row in range(len(captures.starts)):
        at, place = captures.starts[row], 0
        if at == captures.ends[row] or data[at] != OPEN_BRACE:
            continue
        end = find(data, at, captures.ends[row], _CLOSE_BRACE)
        while at < end:
            start, at = at + 1, find(data, at + 1, end, _BAR)
            slot = _guess(data, start, at) if guess else place
            if slot < len(starts) and starts[slot, row] == ends[slot, row]:
                starts[slot, row], ends[slot, row] = start, at
            place += 1


@step
def _guess(data: Bytes, start: int, end: int) -> int:
    """A user agent starts with a product and a version with a dot, which base64 and cookies do not."""
    if starts_with(data, start, end, _HTTP) or starts_with(data, start, end, _HTTPS):
        return _REFERER
    at = start
    while at < end and _IN_PRODUCT[data[at]]:
        at += 1
    version = at + 1
    while version < end and ZERO <= data[version] <= ZERO + 9:
        version += 1
    is_agent = start < at < version - 1 and version < end and data[at] == SLASH and data[version] == DOT
    return _AGENT if is_agent else len(_GUESSED)
