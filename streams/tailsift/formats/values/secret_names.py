"""Tells from a parameter's or a key's name how secret its value is.

Names are compared by their letters alone, in either case, so `apikey` also stands for `api_key`,
`X-Api-Key` and `user[apiKey]`. A listed name must reach to the end of a word: `auth` is not in `author`.
"""

import functools
import re
import string
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailsift.formats.byte_ops import LOWER_CASE, ZERO, byte_set
from tailsift.kernels.compiler import step
from tailsift.kernels.json import literal
from tailsift.kernels.text import Bytes

# The kinds of name, from the least secret to the most.
ORDINARY = 0
MAYBE_PART = 1  # one word of the name sometimes means a secret, as in sort_key
MAYBE = 2  # the whole name sometimes does, as code does not in code=US
SECRET = 3
_EXEMPT = 4  # a word that only ends like a secret's name

# These count after any letters, as in csrfmiddlewaretoken.
_ENDINGS = """pass passphrase passcode passhash pw pwd psw pswd pword pincode newpin oldpin userpin otp
    kennwort motdepasse contrasena senha token secret apikey accesskey authkey secretkey privatekey licensekey
    sessionkey resetkey authcode signature credential credentials sessid sessionid jwt authorization
    samlresponse"""
# These count only as words.
_WORDS = "pin cvv cvc auth bearer csrf xsrf hmac sig"
_MAYBE_WORDS = "key code ticket session sid nonce cookie"
_EXEMPT_WORDS = "bypass compass encompass overpass underpass surpass trespass lowpass highpass bandpass"

ALWAYS_SECRET = (*_ENDINGS.split(), "auth", "pin", "cvv", "cvc")

_IS_LETTER = byte_set(string.ascii_letters.encode())

_PERCENT, _A = b"%a"
_PASSW = literal("passw")  # counts anywhere, as in passwordconfirm


class SecretNames(NamedTuple):
    """A trie of the names, spelled backwards. Node 0 is the root, and no node's child."""

    children: NDArray[np.int32]  # by node and letter
    as_ending: NDArray[np.int64]  # by node: the kind of secret, if the name need not start a word
    as_word: NDArray[np.int64]


@functools.cache
def secret_names(own: tuple[str, ...]) -> SecretNames:
    endings = dict.fromkeys(_ENDINGS.split(), SECRET)
    words = dict.fromkeys(_MAYBE_WORDS.split(), MAYBE) | dict.fromkeys(_EXEMPT_WORDS.split(), _EXEMPT)
    words |= dict.fromkeys([*_WORDS.split(), *(re.sub("[^a-z]", "", name.lower()) for name in own)], SECRET)
    most = 1 + sum(map(len, [*endings, *words]))
    trie = SecretNames(np.zeros((most, 26), np.int32), np.zeros(most, np.int64), np.zeros(most, np.int64))
    nodes = 1
    for kinds, listed in ((trie.as_ending, endings), (trie.as_word, words)):
        for name, kind in listed.items():
            node = 0
            for letter in reversed(name.encode()):
                if not trie.children[node, letter - _A]:
                    trie.children[node, letter - _A], nodes = nodes, nodes + 1
                node = trie.children[node, letter - _A]
            kinds[node] = kind
    return trie


@step
def kind_of_name(names: SecretNames, data: Bytes, start: int, end: int) -> int:
    kind = ORDINARY
    for word_end in range(start + 1, end + 1):
        if _spells_passw(data, word_end - 1, end):
            return SECRET
        if not _is_letter(data, start, word_end - 1) or _continues(data, start, word_end, end):
            continue
        node, at, word_kind, is_one_word = 0, word_end, ORDINARY, True
        while at > start:
            at -= 1
            if _is_letter(data, start, at):
                node = names.children[node, (data[at] | LOWER_CASE) - _A]
                if node == 0:
                    break
                as_word = ORDINARY if _continues(data, start, at, end) else names.as_word[node]
                if as_word == MAYBE and (at > start or word_end < end):
                    as_word = MAYBE_PART
                if as_word != _EXEMPT or is_one_word:  # by_pass is not bypass
                    word_kind = max(word_kind, max(names.as_ending[node], as_word))
            is_one_word &= _continues(data, start, at, end)
        kind = kind if word_kind == _EXEMPT else max(kind, word_kind)
    return kind


@step
def _spells_passw(data: Bytes, at: int, end: int) -> bool:
    same = 0
    while same < len(_PASSW) and at + same < end and data[at + same] | LOWER_CASE == _PASSW[same]:
        same += 1
    return same == len(_PASSW)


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
