"""The other spellings that a server resolves to a path: `//login`, `/%6cogin` and `/x/../login` for `/login`.

A regular expression cannot resolve `..`. So a path counts if a `..` is followed by the prefix's last
segments, wherever that leads. Browsers send no such path.
"""

import re
from collections.abc import Callable, Iterable
from urllib.parse import unquote

MAY_BE_RESPELT = r"%|/\.{0,2}/"  # Any other path is already as a server resolves it.
_may_be_respelt = re.compile(MAY_BE_RESPELT).search
# A longer run of slashes could use up PCRE's stack, and so escape. It counts for every prefix instead.
_LONGEST_RUN = 9
_RUN, _LONG_RUN = re.compile(r"/(?:\.?/)+"), re.compile(rf"/(?:\.?/){{{_LONGEST_RUN}}}")
_SLASH, _DOT = "(?:/|%2[Ff])", r"(?:\.|%2[Ee])"


def respelling_test(prefixes: Iterable[str]) -> Callable[[str], bool]:
    """A function that says whether a path has any of the prefixes, in any spelling."""
    segments = _segments_of(prefixes)
    wholes = tuple("/" + "/".join(each) for each in segments)
    tails = tuple({"/".join(each[at:]) for each in segments for at in _tail_starts(each)})

    def holds(path: str) -> bool:
        if not _may_be_respelt(path):
            return path.startswith(wholes)
        decoded = unquote(path, errors="surrogateescape")
        plain = _RUN.sub("/", decoded)
        return (
            plain.startswith(wholes)
            or any(plain.startswith(tails, found.end() + 1) for found in re.finditer(r"/\.\.(?=/)", plain))
            or bool(wholes and _LONG_RUN.search(decoded))
        )

    return holds


def respelling_patterns(prefixes: Iterable[str]) -> list[str]:
    """The same test as regular expressions, to be tried in this order."""
    patterns = []
    for segments in _segments_of(prefixes):
        spelt = [f"{_SLASH}(?:{_DOT}?{_SLASH})*" + "".join(map(_either_way, each)) for each in segments]
        last, optional = _tail_starts(segments)[-1], ""
        for each in spelt[:last]:
            optional = f"(?:{optional}{each})?"
        patterns += ["^" + "".join(spelt), _SLASH + _DOT * 2 + optional + "".join(spelt[last:])]
    return [f"{_SLASH}(?:{_DOT}?{_SLASH}){{{_LONGEST_RUN}}}", *patterns] if patterns else []


def _segments_of(prefixes: Iterable[str]) -> list[list[str]]:
    plain = (_RUN.sub("/", unquote(each, errors="surrogateescape")) for each in prefixes if each[:1] == "/")
    return [each.split("/")[1:] for each in plain]


def _tail_starts(segments: list[str]) -> range:
    """The nothing after a last slash is no tail, since every `..` would lead to it."""
    return range(max(len(segments) - (not segments[-1]), 1))


def _either_way(character: str) -> str:
    digits = "%" + character.encode(errors="surrogateescape").hex("%")
    escape = re.sub("[a-f]", lambda found: f"[{found[0]}{found[0].upper()}]", digits)
    return escape if "\udc80" <= character <= "\udcff" else f"(?:{re.escape(character)}|{escape})"
