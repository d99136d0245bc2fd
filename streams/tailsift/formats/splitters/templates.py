"""Matches lines to a template: fields of some kind, each followed by fixed text.

Each field ends at the first place from which the rest of the line matches. Whether the rest does depends
on nothing but that place, so no field tries a place twice, and no line can make the search slow.
"""

import string
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailsift.formats.byte_ops import BACKSLASH, byte_set
from tailsift.formats.log_fields import Fields, Matches, Style, add, drop_if_truncated
from tailsift.formats.spans import Flags, Integers, Spans
from tailsift.kernels.compiler import fixed_kernel, step
from tailsift.kernels.text import Bytes, Record

_LETTERS_AND_DIGITS = (string.ascii_letters + string.digits).encode()
KINDS = {
    "nothing": byte_set(b""),
    "number": byte_set(b"0123456789.+-"),
    "count": byte_set(b"0123456789.+-,'n/aNA"),  # also 1,234 and n/a
    "hash": byte_set(string.hexdigits.encode()),
    "time": byte_set(_LETTERS_AND_DIGITS + b"/:+-., "),
    "address": byte_set(_LETTERS_AND_DIGITS + b".:[]%-_"),
    "host": ~byte_set(b" \t/"),
    "word": ~byte_set(b" \t"),
    "text": ~byte_set(b'"'),  # but for escaped quotes, in a style that has them
    "any": ~byte_set(b""),
}
FREE_KINDS = ("text", "any")
_KIND_OF = {"time": "time", "ip": "address", "status": "count", "bytes": "count"}
_KIND_OF |= {"duration_s": "number", "duration_ms": "number"}
_SHORTEST = {"time": 19, "hash": 32}

_STEP = np.dtype(
    [
        ("first", "i8"),  # the fixed text's place in `_Program.text`
        ("size", "i8"),
        ("least", "i8"),
        ("most", "i8"),
        ("escapes", "?"),
        ("may_stop", "?"),  # a line that is cut short here is still a request
        ("is_final", "?"),  # nothing need follow the fixed text
    ],
    align=True,
)
_NO_MATCH, _WHOLE, _TRUNCATED, _GOES_ON = range(4)


class Token(NamedTuple):
    field: str  # "" for one that is passed over
    kind: str
    then: str = ""  # the fixed text after it
    least: int = 0  # bytes
    most: int = 2**32
    rank: int = 0  # among tokens of one field, the lowest that has a value wins


class _Program(NamedTuple):
    steps: NDArray[np.void]
    text: Bytes
    allowed: Flags  # by step and byte
    stops: Flags  # bytes at which a field might end


def tokens_of(template: str) -> list[Token]:
    """Parse a template such as `{ip} {:word} "{request:text}"`. If a field recurs, the later one wins."""
    tokens = [Token("", "nothing")]
    for text, field, kind, _ in string.Formatter().parse(template):
        tokens[-1] = tokens[-1]._replace(then=tokens[-1].then + text)
        if field is not None:
            kind = kind or _KIND_OF.get(field, "word")
            tokens.append(Token(field, kind, least=_SHORTEST.get(kind, 0), rank=-len(tokens)))
    return tokens


class Template:
    def __init__(self, style: Style, tokens: Sequence[Token]) -> None:
        self.style, self.tokens = style, tokens
        self._kept = np.array([at for at, token in enumerate(tokens) if token.field], np.int64)
        self._program = _compile(tokens, style.escaped)

    @property
    def swallows_prefixes(self) -> bool:
        """Whether the first field would take in a syslog prefix. An address list is safe: its end is read."""
        opening, first = self.tokens[:2]
        return not opening.then and first.kind in FREE_KINDS and first.field not in ("ip", "forwarded_for")

    def __call__(self, lines: Spans) -> list[Matches]:
        return [self.match(lines)]

    def match(self, lines: Spans) -> Matches:
        count = len(lines.starts)
        starts, ends = np.zeros((2, len(self._kept), count), np.int64)
        outcomes = np.empty(count, np.uint8)
        scratch = np.empty((2, len(self.tokens)), np.int64)
        _match_lines(lines, self._program, self._kept, scratch, starts, ends, outcomes)
        fields: Fields = {}
        truncated = outcomes == _TRUNCATED
        for column, at in sorted(enumerate(self._kept), key=lambda pair: self.tokens[pair[1]].rank):
            name, spans = self.tokens[at].field, Spans(lines.data, starts[column], ends[column])
            add(fields, name, drop_if_truncated(name, spans, lines, truncated))
        return Matches(self.style, np.arange(count), fields, truncated).keep(outcomes != _NO_MATCH)


def _compile(tokens: Sequence[Token], escaped: bool) -> _Program:
    def first(*fields: str) -> int:
        return next((at for at, token in enumerate(tokens) if token.field in fields), len(tokens))

    has_client = first("ip") < len(tokens)
    enough = max(first("request", "url", "path"), first("time") + 1, has_client * (first("ip") + 1))
    steps, text = np.zeros(len(tokens), _STEP), b""
    allowed = np.array([KINDS[token.kind] for token in tokens])
    stops = ~allowed
    for at, token in enumerate(tokens):
        then, escapes = token.then.encode(errors="surrogateescape"), escaped and token.kind == "text"
        # Outside quotes, free text would swallow a line of some other shape and call it cut short.
        is_bounded = token.kind not in FREE_KINDS or text.count(b'"') % 2 == 1
        is_final = not any(later.then or later.least for later in tokens[at + 1 :])
        may_stop = at >= enough and is_bounded
        steps[at] = len(text), len(then), token.least, token.most, escapes, may_stop, is_final
        stops[at, list(then[:1] + b"\\" * escapes)] = True
        text += then
    return _Program(steps, np.frombuffer(text + b"\0", np.uint8), allowed, stops)


@fixed_kernel
def _match_lines(
    lines: Spans,
    program: _Program,
    kept: Integers,
    scratch: Integers,
    starts: Integers,
    ends: Integers,
    outcomes: NDArray[np.uint8],
) -> None:
    data, begun, tried = lines.data, scratch[0], scratch[1]
    for row in range(len(outcomes)):
        for place in range(len(tried)):
            tried[place] = -1
        begun[0], end = lines.starts[row], lines.ends[row]
        place, outcome = 0, _NO_MATCH
        while place >= 0:
            token, at = program.steps[place], max(begun[place], tried[place])
            earliest = max(begun[place] + token.least, tried[place] + 1)
            last = min(begun[place] + token.most, end)
            while True:
                while at < last and not program.stops[np.uint64(place), data[np.uint64(at)]]:
                    at += 1
                stuck = at >= last or not program.allowed[place, data[at]]
                outcome = _NO_MATCH
                if earliest <= at <= last and (stuck or token.size > 0):
                    outcome = _ending(token, program.text, data, at, end)
                    if outcome == _GOES_ON and place + 1 == len(tried):
                        outcome = _NO_MATCH
                if stuck or outcome != _NO_MATCH:
                    break
                at += 2 if token.escapes and data[at] == BACKSLASH and at + 1 < end else 1
            tried[place] = at
            if outcome == _NO_MATCH:
                place -= 1
            elif outcome == _GOES_ON:
                place += 1
                begun[place] = at + token.size
            else:
                break
        outcomes[row] = outcome
        for column in range(len(kept)):
            if kept[column] <= place:
                starts[column, row], ends[column, row] = begun[kept[column]], tried[kept[column]]


@step
def _ending(token: Record, text: Bytes, data: Bytes, at: int, end: int) -> int:
    """Whether the line is complete, truncated, continues or fails to match, if a field ends here."""
    same = 0
    while same < token.size and at + same < end and data[at + same] == text[token.first + same]:
        same += 1
    if at + same == end:
        if same == token.size and token.is_final:
            return _WHOLE
        if token.may_stop:
            return _TRUNCATED
    return _GOES_ON if same == token.size else _NO_MATCH
