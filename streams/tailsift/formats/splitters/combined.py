"""The combined log format of Apache and nginx, and its relatives:

[site] client ident user [time] "request" status bytes ["referer" ["user agent" [anything]]]

The user's name and the quoted fields are the sender's text. Servers escape any quote in them, so
only unescaped quotes are trusted to show where a field ends.
"""

import string

import numpy as np
from numpy.typing import NDArray

from tailsift.formats.byte_ops import (
    CLOSE_BRACKET,
    COLON,
    COMMA,
    DASH,
    OPEN_BRACKET,
    QUOTE,
    SLASH,
    SPACE,
    byte_set,
    find,
    find_quote,
)
from tailsift.formats.log_fields import Matches, Style
from tailsift.formats.spans import Integers, Spans
from tailsift.kernels.compiler import fixed_kernel, step
from tailsift.kernels.text import Bytes

_STYLE = Style("combined")
_FIELDS = ("site", "ip", "time", "request", "status", "bytes", "referer", "user_agent", "tail")

_WHOLE, _TRUNCATED, _NO_MATCH = range(3)

_IN_ADDRESS = byte_set(string.hexdigits.encode() + b".:[]")
_SEPARATES = byte_set(b".:")
_ZONE, _H = b"%H"  # as in fe80::1%eth0, and in HTTP


def match_combined(lines: Spans) -> Matches:
    """Split the lines. The extra field `tail` holds whatever follows the user agent."""
    starts, ends = np.zeros((2, len(_FIELDS), len(lines.starts)), np.int64)
    outcomes = np.empty(len(lines.starts), np.uint8)
    _split_lines(lines, starts, ends, outcomes)
    fields = {name: Spans(lines.data, starts[at], ends[at]) for at, name in enumerate(_FIELDS)}
    if not ends[_FIELDS.index("site")].any():
        del fields["site"]
    found = Matches(_STYLE, np.arange(len(outcomes)), fields, outcomes == _TRUNCATED)
    return found.keep(outcomes != _NO_MATCH)


@fixed_kernel
def _split_lines(lines: Spans, starts: Integers, ends: Integers, outcomes: NDArray[np.uint8]) -> None:
    data = lines.data
    for row in range(len(outcomes)):
        start, end = lines.starts[row], lines.ends[row]
        opening, quote = _time_and_request(data, start, end)
        site_end, client, client_end = _client(data, start, opening)
        if quote == end or client == client_end:
            outcomes[row] = _NO_MATCH
            continue
        _, close = _next_quoted(data, quote, end)
        status, status_end = _next_word(data, close + 1, end)
        size, size_end = _next_word(data, status_end, end)
        referer, referer_end = _next_quoted(data, size_end, end)
        agent, agent_end = _next_quoted(data, referer_end + 1, end)
        found = (
            (start, site_end * (site_end > start)),
            (client, client_end),
            (opening + 1, quote - 2),
            (quote + 1, close),
            (status, status_end),
            (size, size_end),
            (referer, referer_end),
            (agent, agent_end),
            (agent_end + 1, end),
        )
        for column in range(len(found)):
            first, last = found[column]
            starts[column, row], ends[column, row] = min(first, last), last
        # A syslog daemon cuts long lines. That must not hide the request.
        truncated = size >= end or referer <= referer_end == end or agent <= agent_end == end
        outcomes[row] = _TRUNCATED if truncated else _WHOLE


@step
def _time_and_request(data: Bytes, start: int, end: int) -> tuple[int, int]:
    """The bracket that opens the time, and the quote that opens the request, or `end` for none."""
    quote = find(data, start + 2, end, QUOTE)
    while quote < end and (data[quote - 1] != SPACE or data[quote - 2] != CLOSE_BRACKET):
        quote = find(data, quote + 1, end, QUOTE)
    opening = quote - 1
    while opening > start and data[np.uint64(opening)] != OPEN_BRACKET:
        opening -= 1
    return opening, quote if data[opening] == OPEN_BRACKET else end


@step
def _client(data: Bytes, start: int, end: int) -> tuple[int, int, int]:
    """The end of the site's name, before any port, and the client's bounds, which may be empty."""
    word, word_end = start, find(data, start, end, SPACE)
    # Some servers log X-Forwarded-For here.
    while word < word_end < end and data[word_end - 1] == COMMA:
        word, word_end = word_end + 1, find(data, word_end + 1, end, SPACE)
    if word_end + 1 < end and data[word_end + 1] != DASH:
        second_end = find(data, word_end + 1, end, SPACE)
        if _is_address(data, word_end + 1, second_end):
            port = find(data, word, word_end, COLON)
            if data[word] == OPEN_BRACKET:
                port = find(data, find(data, word, word_end, CLOSE_BRACKET), word_end, COLON)
            if find(data, port + 1, word_end, COLON) == word_end:  # or it is a timestamp, not a site
                return port, word_end + 1, second_end
        elif _is_address(data, word, word_end):
            return start, start, word_end
    elif find(data, word, word_end - 1, COLON) == word_end - 1 or _is_address(data, word, word_end):
        return start, start, word_end  # before the ident "-", a host's name will do, or nginx's "unix:"
    return start, start, start


@step
def _is_address(data: Bytes, start: int, end: int) -> bool:
    first, separators = start, 0
    while start < end and _IN_ADDRESS[data[np.uint64(start)]]:
        separators += _SEPARATES[data[np.uint64(start)]]
        start += 1
    is_clock = start - first == 8 and separators == 2 and data[first + 2] == data[first + 5] == COLON
    return separators > 1 and not is_clock and (start == end or data[start] == _ZONE)


@step
def _closing_quote(data: Bytes, start: int, end: int) -> int:
    quote = find_quote(data, start, end)
    while quote < end:
        # Traefik escapes nothing, so a URL that ends in a quote must not end the request: /?a=" HTTP/1.1"
        is_in_url = quote + 10 < end and (data[quote + 6] == SLASH) & (data[quote + 10] == QUOTE) & (
            data[quote + 2] == _H
        )
        if (quote + 1 == end or data[quote + 1] <= SPACE) and not is_in_url:
            break
        quote = find_quote(data, quote + 1, end)
    return quote


@step
def _next_word(data: Bytes, at: int, end: int) -> tuple[int, int]:
    while at < end and data[at] <= SPACE:
        at += 1
    word_end = at
    while word_end < end and data[np.uint64(word_end)] > SPACE:
        word_end += 1
    return at, min(word_end, end)


@step
def _next_quoted(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """The bounds of the next quoted text. If there is none, the start is greater than the end."""
    while at < end and data[at] <= SPACE:
        at += 1
    if at < end and data[at] == QUOTE:
        return at + 1, _closing_quote(data, at + 1, end)
    return end + 1, end
