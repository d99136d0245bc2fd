"""The combined log format of Apache and nginx, and its relatives:

[site] client ident user [time] "request" status bytes ["referer" ["user agent" [tail]]]

The user's name and the quoted fields are the sender's text. Servers escape any quote in them, so
only unescaped quotes are trusted to show where a field ends. No line is turned away for what its sender
wrote; `formats.layouts` judges whether a whole log is in this format.
"""

import string

import numpy as np
from numpy.typing import NDArray

from tailsift.formats.byte_ops import (
    CLOSE_BRACKET,
    COLON,
    COMMA,
    DASH,
    DOT,
    OPEN_BRACKET,
    QUOTE,
    SLASH,
    SPACE,
    ZERO,
    byte_set,
    find_quote,
)
from tailsift.formats.log_fields import Matches, Style
from tailsift.formats.spans import Integers, Spans
from tailsift.formats.values.normalizing import request_parts
from tailsift.kernels.compiler import fixed_kernel, step
from tailsift.kernels.intrinsics import find
from tailsift.kernels.text import Bytes

_STYLE = Style("combined")
_FIELDS = (
    *("site", "forwarded_for", "ip", "time", "method", "url", "protocol"),
    *("status", "bytes", "referer", "user_agent", "tail"),
)

_WHOLE, _TRUNCATED, _NO_MATCH = range(3)

_IN_ADDRESS = byte_set(string.hexdigits.encode() + b".:[]")
_SEPARATES = byte_set(b".:")
_ZONE, _H, _BAR = b"%H|"  # as in fe80::1%eth0, in HTTP, and between Bunny's fields


def match_combined(lines: Spans) -> Matches:
    """Split the lines. The extra field `tail` holds whatever follows the user agent."""
    starts, ends = np.zeros((2, len(_FIELDS), len(lines.starts)), np.int64)
    outcomes = np.empty(len(lines.starts), np.uint8)
    _split_lines(lines, starts, ends, outcomes)
    fields = {name: Spans(lines.data, starts[at], ends[at]) for at, name in enumerate(_FIELDS)}
    for name in ("site", "forwarded_for"):
        if not fields[name].ends.any():
            del fields[name]
    found = Matches(_STYLE, np.arange(len(outcomes)), fields, outcomes == _TRUNCATED)
    return found.keep(outcomes != _NO_MATCH)


@fixed_kernel
def _split_lines(lines: Spans, starts: Integers, ends: Integers, outcomes: NDArray[np.uint8]) -> None:
    data = lines.data
    for row in range(len(outcomes)):
        start, end = _unwrapped(data, lines.starts[row], lines.ends[row])
        opening, quote = _time_and_request(data, start, end)
        site_end, list_end, client, client_end = _client(data, start, opening)
        if quote == end or client == client_end or _has_bars(data, start, end):
            outcomes[row] = _NO_MATCH
            continue
        _, close = _next_quoted(data, quote, end)
        method_end, url, url_end, protocol = request_parts(data, quote + 1, close)  # while it is in the cache
        status, status_end = _next_word(data, close + 1, end)
        size, size_end = _next_word(data, status_end, end)
        referer, referer_end = _next_quoted(data, size_end, end)
        agent, agent_end = _next_quoted(data, referer_end + 1, end)
        if agent > agent_end and size_end < end:
            # The operator may have added unquoted fields before the referer or the user agent.
            opens, has_count = _after_words(data, size_end, end)
            first, first_end = _next_quoted(data, opens, end)
            second, second_end = _next_quoted(data, _after_words(data, first_end + 1, end)[0], end)
            if second <= second_end:
                referer, referer_end, agent, agent_end = first, first_end, second, second_end
                if has_count:  # Any of the numbers could be the size, and any of three digits the status.
                    status_end, size_end = status if size_end - size == 3 else status_end, size
        found = (
            (start, site_end * (site_end > start)),
            (start, list_end * (list_end > start)),
            (client, client_end),
            (opening + 1, quote - 2),
            (quote + 1, method_end),
            (url, url_end),
            (protocol, close),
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
def _unwrapped(data: Bytes, start: int, end: int) -> tuple[int, int]:
    """OpenLiteSpeed puts quotes around the whole line."""
    if data[start] == QUOTE:
        word_end = find(data, start, end, SPACE)
        if word_end < end and data[word_end - 1] != QUOTE and data[word_end - 1] != COMMA:
            return start + 1, end - (data[end - 1] == QUOTE)
    return start, end


@step
def _has_bars(data: Bytes, start: int, end: int) -> bool:
    """Whether the line starts and ends as Bunny's do. A sender could write a combined line inside one."""
    if data[end - 2] != _BAR and data[end - 3] != _BAR:
        return False
    word_end = find(data, start, end, SPACE)
    return data[end - 1] != QUOTE and bool(find(data, start, word_end, _BAR) < word_end)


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
def _client(data: Bytes, start: int, end: int) -> tuple[int, int, int, int]:
    """The end of the site's name, before any port, or of forwarded addresses; and the client's bounds.

    The client may be a list too, where the server logs X-Forwarded-For in its place.
    """
    word, word_end = _last_in_list(data, start, end)
    if word_end + 1 < end and data[word_end + 1] != DASH:
        second, second_end = _last_in_list(data, word_end + 1, end)
        if _is_address(data, second, second_end):
            if word > start:
                return start, word_end, word_end + 1, second_end
            port = find(data, word, word_end, COLON)
            if data[word] == OPEN_BRACKET:
                port = find(data, find(data, word, word_end, CLOSE_BRACKET), word_end, COLON)
            if find(data, port + 1, word_end, COLON) == word_end:
                return port, start, word_end + 1, second_end
            if _is_address(data, word, word_end):  # or it is a timestamp, not a site
                return word_end, start, word_end + 1, second_end
        elif _is_address(data, word, word_end):
            return start, start, start, word_end
    elif find(data, word, word_end - 1, COLON) == word_end - 1 or _is_address(data, word, word_end):
        return (
            start,
            start,
            start,
            word_end,
        )  # before the ident "-", a host's name will do, or nginx's "unix:"
    return start, start, start, start


@step
def _last_in_list(data: Bytes, start: int, end: int) -> tuple[int, int]:
    """The bounds of the last entry of `a, b` or `a,b`, or of a word that is no list."""
    entry, entry_end = start, find(data, start, end, SPACE)
    while entry < entry_end < end and data[entry_end - 1] == COMMA:
        entry, entry_end = entry_end + 1, find(data, entry_end + 1, end, SPACE)
    if find(data, entry, entry_end, COMMA) == entry_end:
        return entry, entry_end
    last = entry_end
    while data[last - 1] != COMMA:
        last -= 1
    return last if _is_address(data, entry, find(data, entry, last, COMMA)) else entry, entry_end


@step
def _is_address(data: Bytes, start: int, end: int) -> bool:
    first, separators = start, 0
    while start < end and _IN_ADDRESS[data[np.uint64(start)]]:
        separators += _SEPARATES[data[np.uint64(start)]]
        start += 1
    is_clock = start - first >= 8 and data[first + 2] == data[first + 5] == COLON
    is_clock = is_clock and (
        separators == 2 if start - first == 8 else separators == 3 and data[first + 8] == DOT
    )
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
def _after_words(data: Bytes, at: int, end: int) -> tuple[int, bool]:
    """Where the next word that starts with a quote is, and whether a whole number comes before it."""
    has_count = False
    word, word_end = _next_word(data, at, end)
    while word < end and data[word] != QUOTE:
        while word < word_end and ZERO <= data[word] <= ZERO + 9:
            word += 1
        has_count |= word == word_end
        word, word_end = _next_word(data, word_end, end)
    return word, has_count


@step
def _next_quoted(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """The bounds of the next quoted text. If there is none, the start is greater than the end."""
    while at < end and data[at] <= SPACE:
        at += 1
    if at < end and data[at] == QUOTE:
        return at + 1, _closing_quote(data, at + 1, end)
    return end + 1, end
