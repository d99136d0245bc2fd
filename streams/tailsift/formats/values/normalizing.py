"""Splits and joins a format's fields into those of a request.

For example, a request line becomes a method, a URL and a protocol, and a path and a query become a URL.
"""

import string

import numpy as np

from tailsift.formats.byte_ops import (
    BACKSLASH,
    CLOSE_BRACKET,
    COLON,
    COMMA,
    DOT,
    OPEN_BRACKET,
    QUOTE,
    SLASH,
    SPACE,
    ZERO,
    byte_set,
    copy,
    starts_with,
)
from tailsift.formats.log_fields import Fields, Style, add
from tailsift.formats.spans import Flags, Spans, written_by
from tailsift.formats.values.decoding import decoded
from tailsift.kernels.compiler import fixed_kernel, kernel, step
from tailsift.kernels.intrinsics import find
from tailsift.kernels.json import literal
from tailsift.kernels.text import Bytes, Text

_QUESTION_MARK, _SPACE, _HTTP = literal("?"), literal(" "), literal("HTTP/")
_ENDS_HOST = byte_set(b":/?# ")

_IN_METHOD = byte_set(string.ascii_uppercase.encode() + b"-_")
_IN_DATA = byte_set(b"=:{")
_AUTH, _PASS = literal("AUTH "), literal("PASS ")  # Redis, SMTP, FTP and POP3 send a password after these.

HEADERS_BYTES = 1024

_IN_NAME = (string.ascii_letters + string.digits + "!#$%&'*+-.^_`|~").encode()  # RFC 9110, section 5.6.2
_LOWERED = np.zeros(256, np.uint8)  # 0 for a byte that no name has
_LOWERED[list(_IN_NAME)] = list(_IN_NAME.lower())
_DEEPER = np.zeros(256, np.int64)
_DEEPER[list(b"[{]}")] = (1, 1, -1, -1)


def normalize(found: Fields, style: Style, lines: Spans) -> Fields:
    """Give the fields the shape of a request's. `lines` are the lines in which they were found."""
    fields, nothing = dict(found), Spans(lines.data, lines.starts, lines.starts)
    for name in ("time", "ip"):
        fields.setdefault(name, nothing)
    if style.peer_in_forwarded and "forwarded_for" in fields:
        add(fields, "ip", fields["forwarded_for"])
    if "request" in fields:
        for name, part in _split_requests(fields["request"]).items():
            add(fields, name, part)
    if style.host_in_url and "url" in fields:
        add(fields, "host", fields["url"].only(_is_absolute(fields["url"])))
    if "host" in fields:
        add(fields, "site", host_names(fields["host"]))
    if "path" in fields:
        url, query = fields.get("url", nothing), fields.get("query", nothing).without(first=b"?")
        query = query.only(query.has_value() & ~url.has_value())
        fields["url"] = _joined(url.otherwise(fields["path"]), _QUESTION_MARK, query)
    if "date" in fields:
        time, is_clock = fields["time"], fields["time"].byte(2) == COLON
        is_clock &= fields["date"].has_value()
        fields["time"] = _joined(
            time.where(time.has_value() & ~is_clock, fields["date"]), _SPACE, time.only(is_clock)
        )
    if style.json and not style.exact and "protocol" in fields:
        protocol = fields["protocol"]
        if (is_bare := protocol.byte(0) - np.uint8(ZERO) <= 9).any():  # ECS has only the version
            fields["protocol"] = _joined(protocol.only(~is_bare), _HTTP, protocol.only(is_bare))
    if "headers" in fields:
        rows, room = len(lines.starts), fields["headers"].total_bytes()
        fields["headers"] = Spans.over(
            written_by(_join_header_names, fields["headers"], rows=rows, room=room)
        )
    return undo_encodings(fields, style)


def undo_encodings(fields: Fields, style: Style) -> Fields:
    for name, encoding in style.encodings:
        if name in fields:
            fields[name] = decoded(fields[name], encoding)
    return fields


def _is_absolute(urls: Spans) -> Flags:
    """Which URLs start with a scheme, from ws:/ to https:/."""
    heads = np.array([urls.byte(place) for place in range(2, 7)])
    absolute: Flags = ((heads[:-1] == COLON) & (heads[1:] == SLASH)).any(axis=0) & (urls.byte(0) != SLASH)
    return absolute


def _joined(firsts: Spans, between: Bytes, seconds: Spans) -> Spans:
    """Join each pair. The second part is left out if it is empty, or if the first has the separator."""
    rows = len(firsts.starts)
    room = firsts.total_bytes() + rows * len(between) + seconds.total_bytes()
    return Spans.over(written_by(_join, firsts, between, seconds, rows=rows, room=room))


@kernel
def _join(firsts: Spans, between: Bytes, seconds: Spans, out: Text) -> None:
    for row in range(len(firsts.starts)):
        start, end = firsts.starts[row], firsts.ends[row]
        size = copy(firsts.data, start, end, out.data, out.offsets[row])
        if seconds.starts[row] < seconds.ends[row] and find(firsts.data, start, end, between[0]) == end:
            size = copy(between, 0, len(between), out.data, size)
            size = copy(seconds.data, seconds.starts[row], seconds.ends[row], out.data, size)
        out.offsets[row + 1] = size


def host_names(hosts: Spans) -> Spans:
    """The hosts in Host headers or URLs, without a port or last dot, which would make one site many."""
    names = hosts.copy()
    _narrow_to_names(names)
    return names


@kernel
def _narrow_to_names(hosts: Spans) -> None:
    data = hosts.data
    for row in range(len(hosts.starts)):
        start, end = hosts.starts[row], hosts.ends[row]
        slash = find(data, start, end, SLASH)
        if start < slash < end - 1 and data[slash - 1] == COLON and data[slash + 1] == SLASH:
            start = slash + 2
        at = find(data, start, end, CLOSE_BRACKET) if start < end and data[start] == OPEN_BRACKET else start
        while at < end and not _ENDS_HOST[data[at]]:
            at += 1
        while at > start and data[at - 1] == DOT:
            at -= 1
        hosts.starts[row], hosts.ends[row] = start, at


def _split_requests(lines: Spans) -> Fields:
    method, url, protocol = lines.copy(), lines.copy(), lines.copy()
    _narrow_to_parts(method, url, protocol)
    return {"method": method, "url": url, "protocol": protocol}


@fixed_kernel
def _narrow_to_parts(method: Spans, url: Spans, protocol: Spans) -> None:
    for row in range(len(url.starts)):
        parts = request_parts(url.data, url.starts[row], url.ends[row])
        method.ends[row], url.starts[row], url.ends[row], protocol.starts[row] = parts


@step
def request_parts(data: Bytes, start: int, end: int) -> tuple[int, int, int, int]:
    """The method's end, the URL's bounds and the protocol's start. Text that is not HTTP is all URL."""
    method_end = start
    while method_end < end and _IN_METHOD[data[method_end]]:
        method_end += 1
    protocol = end
    while protocol > start and data[np.uint64(protocol - 1)] != SPACE:
        protocol -= 1
    if protocol > start and starts_with(data, protocol, end, _HTTP):
        while data[method_end] != SPACE:
            if _IN_DATA[data[method_end]]:  # A header or a body is no method, and only URLs are masked.
                return start, start, end, end
            method_end += 1
    elif start < method_end < end and data[method_end] == SPACE and not _is_login(data, start, end):
        protocol = end
    else:
        return start, start, end, end
    url, url_end = method_end, protocol
    while url < url_end and data[url] == SPACE:
        url += 1
    while url < url_end and data[url_end - 1] == SPACE:
        url_end -= 1
    return method_end, url, url_end, protocol


@step
def _is_login(data: Bytes, start: int, end: int) -> bool:
    return starts_with(data, start, end, _AUTH) or starts_with(data, start, end, _PASS)


@kernel
def _join_header_names(lists: Spans, out: Text) -> None:
    """Header names, in lower case and joined by commas, from JSON lists or objects. Values are dropped."""
    data, size = lists.data, 0
    for row in range(len(lists.starts)):
        first, at, depth, is_value = size, lists.starts[row], 0, False
        while at < lists.ends[row]:
            if data[at] == QUOTE:
                at += 1
                if depth == 1 and not is_value:
                    name = size + (size > first)
                    out.data[size] = COMMA
                    name_end = _copy_name(data, at, out.data, name)
                    if name < name_end <= first + HEADERS_BYTES:
                        size = name_end
                while data[at] != QUOTE:
                    at += 2 if data[at] == BACKSLASH else 1
            elif data[at] > SPACE:
                depth, is_value = depth + _DEEPER[data[at]], data[at] == COLON
            at += 1
        out.offsets[row + 1] = size


@step
def _copy_name(data: Bytes, at: int, out: Bytes, size: int) -> int:
    """Stops at the first byte that no name has, such as the colon of "Cookie: a=b"."""
    if data[at] == COLON:  # as in HTTP/2's :authority
        out[size], size, at = COLON, size + 1, at + 1
    while _LOWERED[data[at]]:
        out[size], size, at = _LOWERED[data[at]], size + 1, at + 1
    return size
