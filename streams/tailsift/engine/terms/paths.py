"""What a path's spelling suggests. The sender chooses it, so the judge takes it only as a hint."""

import numpy as np

from tailsift.engine.terms.slots import PathKind
from tailsift.engine.terms.urls import is_among, packed
from tailsift.kernels.compiler import signed, step
from tailsift.kernels.text import Bytes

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
_WELL, _AJAX = packed(["well", "ajax"])
_LETTERS = np.array([ord(chr(byte).lower()) if chr(byte).isalnum() else 0 for byte in range(128)] + [0] * 128)
_SLASH, _DOT, _HASH, _SEMICOLON, _PERCENT, _HYPHEN, _TWO, _THREE = b"/.#;%-23"
_ESCAPED = packed(["23", "3b"])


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
        while at < end and _LETTERS[text[at]]:
            word = word << 8 | _LETTERS[text[at]] if at < first + 8 else word
            at += 1
        if before == _DOT and first - 2 >= start and text[first - 2] == _SLASH:
            kind = max(kind, PathKind.CONVENTION.value if word == _WELL else PathKind.PRIVATE.value)
        elif first == start + 1 and at < end and text[at] == _DOT and is_among(word, _CONVENTION):
            kind = PathKind.CONVENTION.value
        elif word == _AJAX:  # a page's own call, wherever it lives
            is_call = True
        elif kind == PathKind.PAGE and is_among(word, _ACCOUNT):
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
