"""Finds the terms in a URL, and what its path's spelling suggests, which the judge takes only as a hint.

New text, such as a template, is written at `free`.
"""

import numpy as np
from numpy.typing import NDArray

from tailsift.engine.terms.slots import PathKind, Slot
from tailsift.kernels.compiler import signed, step
from tailsift.kernels.intrinsics import copy_bytes, find
from tailsift.kernels.text import Bytes

Spans = NDArray[np.int32]


def packed(words: list[str]) -> NDArray[np.int64]:
    """Words of up to eight bytes as numbers, which a kernel compares at once."""
    return np.array([int.from_bytes(word.encode()) for word in words])


_SLASH, _QUESTION, _AND, _EQUALS, _STAR, _HYPHEN = b"/?&=*-"
_DOT, _HASH, _SEMICOLON, _PERCENT, _TWO, _THREE = b".#;%23"
# Links in mail and adverts carry these, with a value that is new for every reader. Compared by prefix.
_TAGS = (
    "utm_ mc_cid mc_eid fbclid gclid gclsrc gbraid wbraid gad_ dclid msclkid twclid ttclid yclid igshid "
    "srsltid mkt_tok _hsenc _hsmi _ga= _gl= _kx= ck_subsc vero_ oly_ mtm_ pk_"
)
TRACKING_KEYS = _TAGS.split()
_LONGEST_NAME = 20  # a longer segment is a title or an id
# How far a byte goes towards making its segment a variable one; 2 is enough.
_VARIABILITY = np.array([2 * (chr(c) in "0123456789%,") + (c == _HYPHEN) for c in range(256)])

_CODE_ENDINGS = "css js mjs"
_MEDIA_ENDINGS = "avif bmp eot gif ico jpeg jpg map otf png svg swf ttf wasm webp woff woff2"
_PRIVATE_ENDINGS = (
    "php asp aspx ashx jsp cgi pl action env ini cfg conf config yml yaml sql bak old swp key pem"
)
# A word of a path is compared by its first eight letters.
_ACCOUNT_WORDS = "login logon signin signup sign register registra join auth password admin administ session"
_CONVENTIONS = "robots ads sitemap favicon manifest browserc"

ASSET_EXTENSIONS = sorted(f"{_CODE_ENDINGS} {_MEDIA_ENDINGS}".split())
# Its group repeats for each escape. One that repeated for each character would use up PCRE's stack.
UNCUT = r"(?i)^[^#;%]*(%([^23#;%]|2[^3#;%]|3[^b#;%])[^#;%]*)*"
# The same test as a regular expression, for rules. An escaped "#" or ";" makes a path a page too.
ASSET_PATTERN = rf"{UNCUT}\.({'|'.join(ASSET_EXTENSIONS)})$"
_CODE, _MEDIA, _PRIVATE, _ACCOUNT, _CONVENTION = (
    packed(words.split())
    for words in (_CODE_ENDINGS, _MEDIA_ENDINGS, _PRIVATE_ENDINGS, _ACCOUNT_WORDS, _CONVENTIONS)
)
_LEAST_ACCOUNT = int(_ACCOUNT.min())  # An escaped alphabet is all short words, which need no search.
_WELL, _AJAX = packed(["well", "ajax"])
_LETTERS = np.array([ord(chr(byte).lower()) if chr(byte).isalnum() else 0 for byte in range(128)] + [0] * 128)
_ESCAPED = packed(["23", "3b"])
_TRACKING = packed(TRACKING_KEYS)
_OWN_FOLDER, _PASS_PATH = (np.array(list(path), np.uint8) for path in (b"/.tailsift/", b"/.tailsift/pass"))


@step
def mark(spans: Spans, slot: int, start: int, end: int) -> None:
    spans[slot, 0], spans[slot, 1] = start, end


@step
def split_path(text: Bytes, start: int, end: int, spans: Spans, free: int) -> int:
    """Mark the first four segments, and the template: `/shop/4711/reviews` gives `/shop/*/reviews`."""
    template, found = free, 0
    while start < end:
        stop = find(text, start, end, _SLASH)
        if stop > start and found < 4:
            mark(spans, Slot.SEGMENT_2.value + found - 1 if found else Slot.SECTION.value, start, stop)
            found += 1
        free = _write_shape(text, start, stop, free)
        if stop < end:
            text[free] = _SLASH
            free += 1
        start = stop + 1
    mark(spans, Slot.TEMPLATE.value, template, free)
    return free


@step
def split_query(text: Bytes, path: int, question: int, end: int, spans: Spans, free: int) -> int:
    """Mark the first four keys, and the URL without tracking parameters if any others are left."""
    url, found, start = free, 0, question + 1
    free = _copy(text, path, question, free)
    while start < end:
        stop = find(text, start, end, _AND)
        if stop > start and not _is_tracking(text, start, stop):
            text[free] = _AND if found else _QUESTION
            free = _copy(text, start, stop, free + 1)
            mark(spans, Slot.URL.value, url, free)
            if found < 4:
                slot = Slot.QUERY_KEY_2.value + found - 1 if found else Slot.QUERY_KEY.value
                mark(spans, slot, start, find(text, start, stop, _EQUALS))
            found += 1
        start = stop + 1
    return free


@step
def _is_tracking(text: Bytes, start: int, end: int) -> bool:
    prefix = 0
    for at in range(start, min(end, start + 8)):
        prefix = prefix << 8 | text[at]
        if at >= start + 2 and is_among(prefix, _TRACKING):
            return True
    return False


@step
def is_among(word: int, words: NDArray[np.int64]) -> bool:
    found = False
    for place in range(len(words)):
        found |= words[place] == word
    return found


@step
def _write_shape(text: Bytes, start: int, end: int, free: int) -> int:
    variability = 2 if end - start > _LONGEST_NAME else 0
    for at in range(start, min(end, start + _LONGEST_NAME)):
        variability += _VARIABILITY[text[np.uint64(at)]]
    if variability < 2:
        return _copy(text, start, end, free)
    text[free] = _STAR
    return free + 1


@step
def _copy(text: Bytes, start: int, end: int, free: int) -> int:
    copy_bytes(text, free, text, start, end - start)
    return free + end - start


@step
def is_own_path(text: Bytes, start: int, end: int) -> bool:
    """Whether the path is tailsift's. A server may resolve one with ".." or an escape to the site's pages."""
    if not _starts_with(text, start, end, _OWN_FOLDER):
        return False
    is_plain = True
    for at in range(start + len(_OWN_FOLDER), end):
        is_plain &= text[at] != _PERCENT and not (text[at] == _DOT and text[at - 1] == _DOT)
    return is_plain


@step
def is_pass_path(text: Bytes, start: int, end: int) -> bool:
    return end - start == len(_PASS_PATH) and _starts_with(text, start, end, _PASS_PATH)


@step
def _starts_with(text: Bytes, start: int, end: int, prefix: Bytes) -> bool:
    same = 0
    while same < min(len(prefix), end - start) and text[start + same] == prefix[same]:
        same += 1
    return same == len(prefix)


@step
def _has_broken_escape(text: Bytes, start: int, dot: int) -> bool:
    """Whether an escape runs into another, or into the ending's dot. `UNCUT` matches no such path."""
    is_broken = False
    for at in range(start, dot):
        if text[at] == _PERCENT:
            after = at + 2 if _TWO <= text[at + 1] <= _THREE else at + 1
            is_broken |= after == dot or text[after] == _PERCENT
    return is_broken


@step
def kind_of_path(text: Bytes, start: int, end: int) -> int:
    kind, is_cut, at, word, before, hyphens = PathKind.PAGE.value, False, start, 0, 0, 0
    is_call, has_escape, first = False, False, start
    while at < end:
        if not _LETTERS[text[at]]:
            # A server drops what follows a "#" or a ";", so an ending there says nothing.
            is_cut |= text[at] == _HASH or text[at] == _SEMICOLON
            if text[at] == _PERCENT and at + 2 < end:
                has_escape = True
                is_cut |= is_among(_LETTERS[text[at + 1]] << 8 | _LETTERS[text[at + 2]], _ESCAPED)
            hyphens += text[at] == _HYPHEN
            at += 1
            continue
        first, word, before = at, 0, signed(text[at - 1]) if at > start else 0
        while at < end and _LETTERS[text[np.uint64(at)]]:
            word = word << 8 | _LETTERS[text[np.uint64(at)]] if at < first + 8 else word
            at += 1
        if before == _DOT and first - 2 >= start and text[first - 2] == _SLASH:
            kind = max(kind, PathKind.CONVENTION.value if word == _WELL else PathKind.PRIVATE.value)
        elif first == start + 1 and at < end and text[at] == _DOT and is_among(word, _CONVENTION):
            kind = PathKind.CONVENTION.value
        elif word == _AJAX:  # a page's own call, wherever it lives
            is_call = True
        elif kind == PathKind.PAGE and word >= _LEAST_ACCOUNT and is_among(word, _ACCOUNT):
            kind = PathKind.ACCOUNT.value
    if kind == PathKind.ACCOUNT and (is_call or hyphens > 2):  # so many make an article's title
        kind = PathKind.PAGE.value
    if before != _DOT or not _LETTERS[text[end - 1]] or is_cut:
        return kind
    may_be_an_asset = not (has_escape and _has_broken_escape(text, start, first - 1))
    if may_be_an_asset and is_among(word, _CODE):
        return PathKind.CODE.value
    if may_be_an_asset and is_among(word, _MEDIA):
        return PathKind.MEDIA.value
    return PathKind.PRIVATE.value if kind != PathKind.ACCOUNT and is_among(word, _PRIVATE) else kind
