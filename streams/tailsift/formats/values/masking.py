"""Masks the secrets in URLs. Masking a URL a second time changes nothing.

A secret value becomes `masked-` and a short keyed hash, so that different values stay different.
A password could be guessed from such a hash, so it gets one only if the operator has chosen the key.

Parameter names are compared by their letters alone, in either case, so `apikey` also stands for `api_key`,
`X-Api-Key` and `user[apiKey]`. A listed name must reach to the end of a word: `auth` is not in `author`.
"""

import functools
import re
import string
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailsift.formats.byte_ops import (
    COLON,
    LOWER_CASE,
    SLASH,
    ZERO,
    byte_set,
    copy,
    find,
    starts_with,
    write_hex,
)
from tailsift.formats.spans import written_by
from tailsift.kernels.compiler import fixed_kernel, step
from tailsift.kernels.hashing import hash_bytes, seed_of
from tailsift.kernels.json import literal
from tailsift.kernels.text import Bytes, Text
from tailsift.settings import Settings

# The kinds of parameter name, from the least secret to the most.
ORDINARY = 0
MAYBE_PART = 1  # one word of the name sometimes means a secret, as in sort_key
MAYBE = 2  # the whole name sometimes does, as code does not in code=US
TOKEN = 3
PASSWORD = 4  # chosen by a person, or short, and so open to guessing

# These count after any letters, as in csrfmiddlewaretoken.
_PASSWORD_ENDINGS = "password passwd passphrase passcode pwd"
_TOKEN_ENDINGS = """token secret apikey accesskey authkey secretkey privatekey licensekey sessionkey resetkey
    authcode signature credential credentials sessid sessionid jwt authorization samlresponse"""
# These count only as words.
_PASSWORD_WORDS = "pass pw pin otp totp cvv cvc"
_TOKEN_WORDS = "auth bearer csrf xsrf hmac sig"
_MAYBE_WORDS = "key code ticket session sid nonce cookie"

ALWAYS_SECRET = (*_PASSWORD_ENDINGS.split(), *_TOKEN_ENDINGS.split(), "auth")

_IS_LETTER = byte_set(string.ascii_letters.encode())

_MASK = literal("masked-")
_MASK_DIGITS = 8
_GROWTH = 7  # the most by which masks multiply a URL's size
_JWT = literal("eyJ")  # how every JSON web token starts
_JWT_BYTES = 40
_NAME_BYTES = 64  # read before an equals sign

_EQUALS, _AMPERSAND, _QUESTION, _PERCENT, _SEMICOLON, _AT, _A, _D = b"=&?%;@ad"
_ENCODED_AMPERSAND = literal("%26")
_IN_SCHEME = byte_set(string.ascii_letters.encode())
_BEFORE_NAME = byte_set(b"?&;#=/")
_AFTER_HOST = byte_set(b"/?#")
_PUBLIC_KEY = Settings().state.hash_key


class _SecretNames(NamedTuple):
    """A trie of the names, spelled backwards. Node 0 is the root, and no node's child."""

    children: NDArray[np.int32]  # by node and letter
    as_ending: NDArray[np.int64]  # by node: the kind of secret, if the name need not start a word
    as_word: NDArray[np.int64]


@functools.cache
def _secret_names(own: tuple[str, ...]) -> _SecretNames:
    endings = dict.fromkeys(_TOKEN_ENDINGS.split(), TOKEN) | dict.fromkeys(
        _PASSWORD_ENDINGS.split(), PASSWORD
    )
    words = dict.fromkeys(_MAYBE_WORDS.split(), MAYBE)
    words |= dict.fromkeys([*_TOKEN_WORDS.split(), *(re.sub("[^a-zA-Z]", "", name) for name in own)], TOKEN)
    words |= dict.fromkeys(_PASSWORD_WORDS.split(), PASSWORD)
    most = 1 + sum(map(len, [*endings, *words]))
    trie = _SecretNames(np.zeros((most, 26), np.int32), np.zeros(most, np.int64), np.zeros(most, np.int64))
    nodes = 1
    for kinds, listed in ((trie.as_ending, endings), (trie.as_word, words)):
        for name, kind in listed.items():
            node = 0
            for letter in reversed(name.lower().encode()):
                if not trie.children[node, letter - _A]:
                    trie.children[node, letter - _A], nodes = nodes, nodes + 1
                node = trie.children[node, letter - _A]
            kinds[node] = max(kinds[node], kind)
    return trie


@step
def _kind_of_name(names: _SecretNames, data: Bytes, start: int, end: int) -> int:
    kind = ORDINARY
    for word_end in range(start + 1, end + 1):
        if not _is_letter(data, start, word_end - 1) or _continues(data, start, word_end, end):
            continue
        node, at = 0, word_end
        while at > start:
            at -= 1
            if _is_letter(data, start, at):
                node = names.children[node, (data[at] | LOWER_CASE) - _A]
                if node == 0:
                    break
                as_word = ORDINARY if _continues(data, start, at, end) else names.as_word[node]
                if as_word == MAYBE and (at > start or word_end < end):
                    as_word = MAYBE_PART
                kind = max(kind, max(names.as_ending[node], as_word))
    return kind


@step
def _is_letter(data: Bytes, start: int, at: int) -> bool:
    """Whether this byte is a letter. A hex digit in an escape, such as the B of %5B, is not."""
    escaped = at - 2 >= start and data[at - 2] == _PERCENT and ZERO <= data[at - 1] <= ZERO + 9
    return _IS_LETTER[data[at]] and not escaped


@step
def _continues(data: Bytes, start: int, at: int, end: int) -> bool:
    """Whether this byte is in the same word as the last. A capital after a small letter is not."""
    if not start < at < end or not _IS_LETTER[data[at]] or not _is_letter(data, start, at - 1):
        return False
    same_word: bool = data[at] >= _A or data[at - 1] < _A
    return same_word


class _Masking(NamedTuple):
    names: _SecretNames
    seed: np.uint64
    hash_passwords: bool


def mask_urls(urls: Text, limit: int, settings: Settings, *, keep_host: bool) -> Text:
    """`urls` must be decoded. An absolute URL loses its user and password, and its host unless kept."""
    key = settings.state.hash_key
    masking = _Masking(_secret_names(settings.logs.secret_parameters), seed_of(key), key != _PUBLIC_KEY)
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
        start, sign = path, find(data, path, end, _EQUALS)
        while sign < end:
            value, value_end, kind = _parameter(masking.names, data, path, sign, end)
            if kind >= TOKEN:
                start, at = value, copy(data, start, value, out.data, at)
                if at + len(_MASK) + _MASK_DIGITS > full:
                    end = start
                else:
                    hashed = kind == TOKEN or masking.hash_passwords
                    digest = hash_bytes(masking.seed, data, value, value_end) if hashed else np.uint64(0)
                    at = copy(_MASK, 0, len(_MASK), out.data, at)
                    start, at = value_end, write_hex(digest, _MASK_DIGITS, out.data, at)
            sign = value_end
            while sign < end and data[sign] != _EQUALS and not _is_encoded_equals(data, sign, end):
                sign += 1
        at = copy(data, start, end, out.data, at)
        if at > full:
            # Neither a character nor a percent-escape is split.
            at = full - 2 if out.data[full - 2] == _PERCENT else full - (out.data[full - 1] == _PERCENT)
            while out.data[at] >> 6 == 2:
                at -= 1
        out.offsets[row + 1] = at


@step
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


@step
def _parameter(names: _SecretNames, data: Bytes, start: int, sign: int, end: int) -> tuple[int, int, int]:
    """The value after an equals sign, and its kind. An ordinary value is given as empty, because it may
    be a URL with parameters of its own, whose signs are `%3D` and whose values end at `%26`."""
    nested = data[sign] != _EQUALS
    value = sign + (3 if nested else 1)
    name = sign
    while name > max(start, sign - _NAME_BYTES) and not _BEFORE_NAME[data[name - 1]]:
        if name - 3 >= start and data[name - 3] == _PERCENT and _ends_nested_name(data, name - 2):
            break
        name -= 1
    in_path = name > start and data[name - 1] == SLASH
    kind = ORDINARY if in_path else _kind_of_name(names, data, name, sign)
    jwt = starts_with(data, value, end, _JWT)
    if kind == ORDINARY and not jwt:
        return value, value, ORDINARY
    value_end, digits = value, False
    before_query = name > start and data[name - 1] == _SEMICOLON
    while value_end < end and data[value_end] != _AMPERSAND:
        byte = data[value_end]
        if nested and byte == _PERCENT and starts_with(data, value_end, end, _ENCODED_AMPERSAND):
            break
        if before_query and byte == _QUESTION:  # as after ;jsessionid=
            break
        value_end, digits = value_end + 1, digits or ZERO <= byte <= ZERO + 9
    size = value_end - value
    if kind < TOKEN:
        shortest = _JWT_BYTES if kind == ORDINARY else (6 if kind == MAYBE else 16) + (0 if digits else 10)
        kind = TOKEN if size >= shortest else ORDINARY
    return value, value_end, kind if size and not starts_with(data, value, end, _MASK) else ORDINARY


@step
def _is_encoded_equals(data: Bytes, at: int, end: int) -> bool:
    return (
        data[at] == _PERCENT and at + 2 < end and data[at + 1] == ZERO + 3 and data[at + 2] | LOWER_CASE == _D
    )


@step
def _ends_nested_name(data: Bytes, at: int) -> bool:
    """Whether these are the digits of an encoded & or of one of : ; < = > ?"""
    ends: bool = data[at] == ZERO + 3 or (data[at] == ZERO + 2 and data[at + 1] == ZERO + 6)
    return ends
