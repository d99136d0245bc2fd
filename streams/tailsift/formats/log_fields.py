"""What a format declares about its fields, and what a splitter finds in lines: fields, not yet decoded."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tailsift.formats.spans import Flags, Integers, Spans

Faults = dict[int, str]  # the cause of each rejected row
Fields = dict[str, Spans]  # by names from `settings.logs.FIELDS`, all in the same bytes; empty is unknown

# A record is in a dialect if it has a key for each of these, and one of the dialect's markers.
REQUIRED_FIELDS = {"time": ("time", "date"), "client's address": ("ip",), "URL": ("url", "request", "path")}


class Style(NamedTuple):
    """How a format writes its values."""

    name: str
    escaped: bool = True  # with backslashes, as Apache, nginx and JSON do
    encodings: tuple[tuple[str, int], ...] = ()  # fields, each with a `values.decoding.Encoding`
    utc: bool = False  # its times are in UTC even if they name no zone
    host_in_url: bool = False
    method: str = ""  # assumed, in a format that logs none
    peer_in_forwarded: bool = False  # the server adds its peer to the list before it logs it
    exact: bool = False  # our own events: values are kept as they are, or refused
    json: bool = False
    envelope: bool = False  # its one field, `line`, is a line in some other format


class Matches(NamedTuple):
    style: Style
    rows: Integers  # which of the offered lines matched, in order
    fields: Fields  # with a span for each of those rows
    truncated: Flags  # which of them were cut short
    fault: str = ""  # if given, the lines are rejected with this cause

    def keep(self, kept: Flags) -> "Matches":
        if kept.all():
            return self
        rows = kept.nonzero()[0]
        fields = {name: spans.take(rows) for name, spans in self.fields.items()}
        return Matches(self.style, self.rows[rows], fields, self.truncated[rows])


def rejected(rows: Integers, cause: str) -> Matches:
    return Matches(Style(""), rows, {}, np.zeros(len(rows), np.bool_), cause)


# A splitter looks at each line alone, and no line is empty. What it leaves is offered to the next one.
Splitter = Callable[[Spans], list[Matches]]


def add(fields: Fields, name: str, spans: Spans) -> None:
    """Add a source of a field. It is used only in rows where the earlier sources have no value."""
    fields[name] = fields[name].otherwise(spans) if name in fields else spans


def drop_if_truncated(field: str, spans: Spans, lines: Spans, truncated: Flags) -> Spans:
    """A truncated URL is still useful, but a truncated time or address is wrong, perhaps on purpose."""
    is_exact = field in ("time", "ip", "forwarded_for", "client_header")
    return spans.only(~truncated | (spans.ends != lines.ends)) if is_exact and truncated.any() else spans


def faults_where(faulty: Flags, cause: str) -> Faults:
    return dict.fromkeys(faulty.nonzero()[0].tolist(), cause)


class Dialect(NamedTuple):
    """The keys or columns under which a format keeps each field.

    Keys are in lower case, and match in any case. A dot also steps into a nested object.
    """

    style: Style
    keys: Mapping[str, tuple[str, int]]  # each with its field and its rank, where the lowest wins
    required: Sequence[frozenset[str]]  # keys for each of REQUIRED_FIELDS, and then the markers


def dialect(style: Style, keys: Mapping[str, Sequence[str]], markers: Sequence[str] = ()) -> Dialect:
    """`keys` lists each field's keys, the best first."""
    ranked = {key.lower(): (field, rank) for field, some in keys.items() for rank, key in enumerate(some)}
    needs = [(*fields, "line") for fields in REQUIRED_FIELDS.values()]
    if style.peer_in_forwarded:
        needs = [(*fields, "forwarded_for") if "ip" in fields else fields for fields in needs]
    required = [frozenset(key for key, (field, _) in ranked.items() if field in fields) for fields in needs]
    return Dialect(style, ranked, [*required, frozenset(map(str.lower, markers)) or required[0]])


def dialect_of(names: Iterable[str], dialects: Iterable[Dialect]) -> Dialect | None:
    known = set(map(str.lower, names))
    return next(
        (each for each in dialects if all(requirement & known for requirement in each.required)), None
    )
