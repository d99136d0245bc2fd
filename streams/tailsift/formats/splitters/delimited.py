"""Cuts lines into the cells that a header names: CSV, and the W3C's extended format.

Polars and Arrow are slower here (docs/speed.md). They also let a quoted cell span lines, so one sender's
stray quote could swallow the requests after it.
"""

import csv
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tailsift.formats.byte_ops import QUOTE, SPACE, TAB
from tailsift.formats.log_fields import Dialect, Fields, Matches, add, dialect_of
from tailsift.formats.spans import Integers, Spans
from tailsift.formats.values.decoding import Encoding
from tailsift.kernels.compiler import kernel, step
from tailsift.kernels.intrinsics import find
from tailsift.kernels.text import Bytes

W3C_HEADER = "#Fields:"
_LONGEST_HEADER = 2**15
_QUOTED_FIELDS = ("url", "referer", "user_agent")


class _Syntax(NamedTuple):
    separator: int
    quotes: bool


_BLANK = 0  # as a separator: tabs if a line has one before any space, and otherwise runs of spaces
# IIS leaves a sender's quotes as they came, so quotes count only if the cells do not add up without them.
_W3C_SYNTAXES = (_Syntax(_BLANK, False), _Syntax(_BLANK, True))


class DelimitedSplitter:
    def __init__(self, names: Sequence[str], dialect: Dialect, syntaxes: Sequence[_Syntax]) -> None:
        keys = {at: dialect.keys[name] for at, name in enumerate(names) if name in dialect.keys}
        kept = sorted((at for at in keys if keys[at][0] != "headers"), key=lambda at: keys[at][1])
        self.style = dialect.style._replace(escaped=False, json=False)
        self._syntaxes, self._fields = syntaxes, [keys[at][0] for at in kept]
        self._slots = np.full(len(names), -1)
        self._slots[kept] = range(len(kept))
        # Empty cells at a line's end may be gone, and CloudFront has added columns over the years.
        self._fewest = 1 + max(
            min(at for at, name in enumerate(names) if name in requirement)
            for requirement in dialect.required
        )

    def __call__(self, lines: Spans) -> list[Matches]:
        found, rows = [], np.arange(len(lines.starts))
        for syntax in self._syntaxes:
            if len(rows):
                found.append(self._split(lines.take(rows), rows, syntax))
                rows = np.setdiff1d(rows, found[-1].rows, assume_unique=True)
        return found

    def _split(self, lines: Spans, rows: Integers, syntax: _Syntax) -> Matches:
        starts, ends = np.zeros((2, len(self._fields), len(rows)), np.int64)
        counts = np.empty(len(rows), np.int64)
        doubled = _split_lines(lines, syntax.separator, syntax.quotes, self._slots, starts, ends, counts)
        fields: Fields = {}
        for slot, name in enumerate(self._fields):
            add(fields, name, Spans(lines.data, starts[slot], ends[slot]))
        style = self.style
        if doubled:
            undone = ((name, Encoding.DOUBLED_QUOTES) for name in (*_QUOTED_FIELDS, "line"))
            style = style._replace(encodings=(*undone, *style.encodings))
        fits = (counts >= self._fewest) & (counts <= len(self._slots))
        return Matches(style, rows, fields, counts < len(self._slots)).keep(fits)


def splitter_for_header(header: str, dialects: Sequence[Dialect]) -> DelimitedSplitter | None:
    """A splitter for the lines below this one, if it is a header that names a time, a client and a URL."""
    if len(header) > _LONGEST_HEADER or "\r" in header or "\n" in header:
        return None
    usable = [each for each in dialects if not each.style.exact]
    known = {key for each in usable for key in each.keys}
    for written, syntaxes in _layouts(header):
        names = [name if name in known else name.replace(" ", "_") for name in map(str.lower, written)]
        if len(names) > 1 and (dialect := dialect_of(names, usable)):
            # CloudFront's real-time logs have tabs, however their fields were listed.
            tabs = [_Syntax(TAB, False)] if dialect.style.name == "cloudfront" else []
            return DelimitedSplitter(names, dialect, [*syntaxes, *tabs])
    return None


def _layouts(header: str) -> Iterator[tuple[list[str], Sequence[_Syntax]]]:
    if header.startswith(W3C_HEADER):
        yield header.removeprefix(W3C_HEADER).split(), _W3C_SYNTAXES
        return
    for separator in ",;\t|":
        names = next(csv.reader([header], delimiter=separator, skipinitialspace=True), [])
        yield [name.strip() for name in names], (_Syntax(ord(separator), True),)


@kernel
def _split_lines(
    lines: Spans,
    declared: int,
    quotes: bool,
    slots: Integers,
    starts: Integers,
    ends: Integers,
    counts: Integers,
) -> bool:
    """Fill in the cells' bounds, and return whether any wanted cell holds a doubled quote."""
    data, doubled = lines.data, False
    for row in range(len(counts)):
        at, end, count, filled = lines.starts[row], lines.ends[row], 0, 0
        separator = declared
        if declared == _BLANK:
            space = find(data, at, end, SPACE)
            separator = TAB if find(data, at, space, TAB) < space else SPACE
        while at <= end:
            while at < end and data[at] == SPACE:
                at += 1
            first, inner = at, False
            if quotes and at < end and data[at] == QUOTE:
                first, (last, inner) = at + 1, _quoted(data, at + 1, end)
                at = find(data, last, end, separator)
            else:
                last = at = find(data, at, end, separator)
                while last > first and data[last - 1] == SPACE:
                    last -= 1
                if last - first > 1 and data[first] == QUOTE and data[last - 1] == QUOTE:
                    first, last = first + 1, last - 1
            if count < len(slots) and slots[count] >= 0:
                starts[slots[count], row], ends[slots[count], row] = first, last
                doubled |= inner
            at, count = at + 1, count + 1
            filled = count if first < last else filled
        counts[row] = max(filled, min(count, len(slots)))  # spreadsheets add empty cells
        if separator == SPACE and count < len(slots):
            counts[row] = 0
    return doubled


@step
def _quoted(data: Bytes, start: int, end: int) -> tuple[int, bool]:
    """The closing quote, or `end`; and whether doubled quotes come before it."""
    first = quote = find(data, start, end, QUOTE)
    while quote + 1 < end and data[quote + 1] == QUOTE:
        quote = find(data, quote + 2, end, QUOTE)
    return quote, quote > first
