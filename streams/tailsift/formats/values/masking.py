"""Masks the secrets in URLs and in request lines that are not HTTP. Masking a second time changes nothing.

A secret becomes `masked-` and eight digits. Under the operator's own key they are a hash, so that different
values stay different. Anyone could test guesses against the default key, so under it they are zeros.

Secrets are found from their signs, `=` and `:`, which a URL inside a URL has percent-encoded once or twice.
"""

import string
from typing import NamedTuple

import numpy as np

from tailsift.formats.byte_ops import (
    BACKSLASH,
    COLON,
    COMMA,
    OPEN_BRACE,
    OPEN_BRACKET,
    PLUS,
    SLASH,
    SPACE,
    ZERO,
    byte_set,
    copy,
    hex_pair,
    starts_with,
    write_hex,
)
from tailsift.formats.spans import written_by
from tailsift.formats.values.secret_names import (
    MAYBE,
    ORDINARY,
    SECRET,
    SecretNames,
    kind_of_name,
    secret_names,
)
from tailsift.kernels.compiler import fixed_kernel, inlined_step, step
from tailsift.kernels.hashing import hash_bytes, seed_of
from tailsift.kernels.intrinsics import find
from tailsift.kernels.json import literal
from tailsift.kernels.text import Bytes, Text
from tailsift.settings import Settings

_MASK = literal("masked-")
_MASK_DIGITS = 8
_GROWTH = 7  # the most by which masks multiply a URL's size
_JWT = literal("eyJ")  # how every JSON web token starts
_JWT_BYTES = 40
_NAME_BYTES = 64  # read before a sign

_EQUALS, _AMPERSAND, _QUESTION, _PERCENT, _SEMICOLON, _AT, _CLOSE_BRACE = b"=&?%;@}"
_TO_CLOSE = _CLOSE_BRACE - OPEN_BRACE  # the same for square brackets
_IN_SCHEME = byte_set(string.ascii_letters.encode())
_IN_KEY = byte_set((string.ascii_letters + string.digits + "_-").encode())
_MAY_BE_SIGN = byte_set(b"=:%")
_IS_QUOTE = byte_set(b"\"'")
_BEFORE_NAME = byte_set(b"?&;#=/")
_AFTER_HOST = byte_set(b"/?#")
_AFTER_NESTED_HOST = byte_set(b'/?#& "{')
_PUBLIC_KEY = Settings().state.hash_key

_Found = tuple[int, int, bool]  # a value's bounds, and whether it is secret. The search goes on from its end.


class _Masking(NamedTuple):
    names: SecretNames
    seed: np.uint64
    hashes: bool


def mask_urls(urls: Text, limit: int, settings: Settings, *, keep_host: bool) -> Text:
    """`urls` must be decoded. An absolute URL loses its user and password, and its host unless kept."""
    key = settings.state.hash_key
    masking = _Masking(secret_names(settings.logs.secret_parameters), seed_of(key), key != _PUBLIC_KEY)
    rows = len(urls.offsets) - 1
    room = min(len(urls.data) * _GROWTH, rows * limit) + limit * _GROWTH
    return written_by(_mask_urls, urls, limit, keep_host, masking, rows=rows, room=room)


@fixed_kernel
def _mask_urls(urls: Text, limit: int, keep_host: bool, masking: _Masking, out: Text) -> None:
    data, at = urls.data, 0
    for row in range(len(urls.offsets) - 1):
        start, end = urls.offsets[row], urls.offsets[row + 1]
        full = at + limit
        user, host, path = _authority(data, start, end)
        if keep_host:
            at = copy(data, host, path, out.data, copy(data, start, user, out.data, at))
        elif path > start and (path == end or data[path] != SLASH):
            out.data[at], at = SLASH, at + 1
        start = after_secret = path
        sign = _first_sign(data, path, end)
        while sign < end:
            value, value_end, is_secret = _value_after(masking.names, data, after_secret, sign, end)
            after_secret = value_end if is_secret else after_secret
            if is_secret and value < value_end and not starts_with(data, value, end, _MASK):
                start, at = value, copy(data, start, value, out.data, at)
                if at + len(_MASK) + _MASK_DIGITS > full:
                    end = start
                else:
                    digest = (
                        hash_bytes(masking.seed, data, value, value_end) if masking.hashes else np.uint64(0)
                    )
                    at = copy(_MASK, 0, len(_MASK), out.data, at)
                    start, at = value_end, write_hex(digest, _MASK_DIGITS, out.data, at)
            sign = _next_sign(data, value_end, end)
        at = copy(data, start, end, out.data, at)
        if at > full:
            # Neither a character nor a percent-escape is split.
            at = full - 2 if out.data[full - 2] == _PERCENT else full - (out.data[full - 1] == _PERCENT)
            while out.data[at] >> 6 == 2:
                at -= 1
        out.offsets[row + 1] = at


@inlined_step
def _authority(data: Bytes, start: int, end: int) -> tuple[int, int, int]:
    """Where the user, the host and the path of `scheme://user@host/path` start; else `start` for each."""
    at = start
    while at < end and _IN_SCHEME[data[at]]:
        at += 1
    if not (start < at < end - 2 and data[at] == COLON and data[at + 1] == SLASH and data[at + 2] == SLASH):
        return start, start, start
    user = host = path = at + 3
    while path < end and not _AFTER_HOST[data[path]]:
        path += 1
        if data[path - 1] == _AT:
            host = path
    return user, host, path


@inlined_step
def _character(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """The byte that is written here, plainly or as in %3D or %253D, and the size of that; 0 at the end."""
    if at >= end:
        return 0, 0
    byte, size = data[at] + 0, 1
    while byte == _PERCENT and size < 5 and hex_pair(data, at + size, end) >= 0:
        byte, size = hex_pair(data, at + size, end), size + 2
    return byte, size


@step
def _character_before(data: Bytes, start: int, at: int) -> tuple[int, int]:
    for size in (5, 3, 1):
        if at - size >= start and _character(data, at - size, at)[1] == size:
            return _character(data, at - size, at)
    return 0, 0


@inlined_step
def _first_sign(data: Bytes, start: int, end: int) -> int:
    """The first space is one too, in a command of another protocol, such as `AUTH secret`."""
    at = start
    while at < end and _IN_SCHEME[data[at]]:
        at += 1
    if start < at < end and data[at] == SPACE:
        return at
    return _next_sign(
        data, find(data, at, find(data, at, find(data, at, end, _EQUALS), _PERCENT), COLON), end
    )


@inlined_step
def _next_sign(data: Bytes, at: int, end: int) -> int:
    while at < end:
        if _MAY_BE_SIGN[data[np.uint64(at)]] and _character(data, at, end)[0] in (_EQUALS, COLON):
            break
        at += 1
    return at


@step
def _value_after(names: SecretNames, data: Bytes, start: int, sign: int, end: int) -> _Found:
    """An ordinary value is given as empty, because it may have signs of its own."""
    byte, size = _character(data, sign, end)
    if byte == SPACE:
        is_secret = kind_of_name(names, data, start, sign) == SECRET
        return sign + 1, end if is_secret else sign + 1, is_secret
    if byte == _EQUALS:
        found = _parameter(names, data, start, sign, sign + size, end)
    else:
        found = _member(names, data, start, sign, sign + size, end)
    return found if found[1] > sign + size or found[2] else _user_and_password(data, sign + size, end)


@step
def _parameter(names: SecretNames, data: Bytes, start: int, sign: int, value: int, end: int) -> _Found:
    """The value in `name=value`. It ends at an ampersand that is encoded no more often than the sign."""
    name = sign
    while name > max(start, sign - _NAME_BYTES) and not _BEFORE_NAME[data[name - 1]]:
        if name - 3 >= start and data[name - 3] == _PERCENT and _ends_nested_name(data, name - 2):
            break
        name -= 1
    in_path = name > start and data[name - 1] == SLASH
    kind = ORDINARY if in_path else kind_of_name(names, data, name, sign)
    if kind == ORDINARY and not starts_with(data, value, end, _JWT):
        return value, value, False
    value_end, before_query = value, name > start and data[name - 1] == _SEMICOLON  # as in ;jsessionid=
    while value_end < end and not (before_query and data[value_end] == _QUESTION):
        byte, size = _character(data, value_end, end)
        if byte == _AMPERSAND and size <= value - sign:
            break
        value_end += 1
    return value, value_end, _is_secret(kind, data, value, value_end)


@step
def _ends_nested_name(data: Bytes, at: int) -> bool:
    """Whether these are the digits of an encoded & or of one of : ; < = > ?"""
    ends: bool = data[at] == ZERO + 3 or (data[at] == ZERO + 2 and data[at + 1] == ZERO + 6)
    return ends


@step
def _is_secret(kind: int, data: Bytes, value: int, end: int) -> bool:
    """A name that is not always a secret's counts if the value is long, and sooner if it has digits."""
    digits = False
    for at in range(value, end):
        digits |= ZERO <= data[at] <= ZERO + 9
    shortest = _JWT_BYTES if kind == ORDINARY else (6 if kind == MAYBE else 16) + (0 if digits else 10)
    return kind == SECRET or end - value >= shortest or starts_with(data, value, end, _MASK)


@step
def _member(names: SecretNames, data: Bytes, start: int, sign: int, after: int, end: int) -> _Found:
    """The value in JSON's `"name": value`, or all that follows a header's `Name: `."""
    name_end, is_quoted = sign, False
    byte, size = _character_before(data, start, name_end)
    while _IS_QUOTE[byte] or byte in (BACKSLASH, SPACE, PLUS):
        name_end, is_quoted = name_end - size, is_quoted or _IS_QUOTE[byte]
        byte, size = _character_before(data, start, name_end)
    name = name_end
    while _IN_KEY[byte] and size == 1 and name > name_end - _NAME_BYTES:
        name -= 1
        byte, size = _character_before(data, start, name)
    is_key, kind = is_quoted or byte == OPEN_BRACE, kind_of_name(names, data, name, name_end)
    value = after
    while _character(data, value, end)[0] in (SPACE, PLUS):
        value += _character(data, value, end)[1]
    if not is_key and kind != ORDINARY and value < end and (name == start or data[after] == SPACE):
        return value, end, True
    opener, size = _character(data, value, end)
    is_escaped = opener == BACKSLASH  # JSON in a JSON string
    if is_escaped:
        value += size
        opener, size = _character(data, value, end)
    is_enclosed = _IS_QUOTE[opener] or opener in (OPEN_BRACE, OPEN_BRACKET)
    value += size * is_enclosed
    if not (is_key or _IS_QUOTE[opener]) or (kind == ORDINARY and not starts_with(data, value, end, _JWT)):
        return after, after, False
    closer = opener if _IS_QUOTE[opener] else opener + _TO_CLOSE if is_enclosed else COMMA
    value_end = _member_end(data, value, end, closer, is_escaped)
    return value, value_end, _is_secret(kind, data, value, value_end)


@step
def _member_end(data: Bytes, at: int, end: int, closer: int, is_escaped: bool) -> int:
    """Where a JSON value ends. A bare one has a comma as its closer. `is_escaped` ones close with \\"."""
    escapes, last = 0, at
    while at < end:
        byte, size = _character(data, at, end)
        if byte == closer and (escapes % 4 == 1 if is_escaped else escapes % 2 == 0):
            return last if is_escaped else at
        if closer == COMMA and byte in (_CLOSE_BRACE, _AMPERSAND):
            break
        escapes, last, at = escapes + 1 if byte == BACKSLASH else 0, at, at + size
    return at


@step
def _user_and_password(data: Bytes, after: int, end: int) -> _Found:
    """What precedes the @ in `//user:password@host`. What is encoded more often than // is part of it."""
    user = after
    for _ in range(2):
        byte, depth = _character(data, user, end)
        if byte == BACKSLASH:  # JSON may escape a slash
            user += depth
            byte, depth = _character(data, user, end)
        if byte != SLASH:
            return after, after, False
        user += depth
    at, host, has_colon, has_parameter = user, after, False, False
    while at < end:
        byte, size = _character(data, at, end)
        if _AFTER_NESTED_HOST[byte] and (size <= depth or has_parameter):
            break
        has_colon |= byte == COLON
        has_parameter |= byte == _EQUALS and not has_colon
        host, at = at if byte == _AT else host, at + size
    return user if host > after else after, host, host > after
