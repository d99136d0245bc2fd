"""Finds the fields of JSON objects in any dialect, in one pass and in constant memory.

Values are not decoded here, and those under unknown keys, such as cookies, are skipped. Unlike a strict
parser it accepts what a sender can make a careless server write: any bytes in a string, or a missing value.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailsift.formats.byte_ops import COLON, COMMA, DASH, DOT, OPEN_BRACE, QUOTE, SPACE, byte_set, find_quote
from tailsift.formats.log_fields import REQUIRED_FIELDS, Dialect, Matches, drop_if_truncated, rejected
from tailsift.formats.spans import Flags, Integers, Spans
from tailsift.kernels.compiler import fixed_kernel, step
from tailsift.kernels.text import Bytes
from tailsift.settings.logs import FIELDS

DEEPEST = 64
# Nodes of the trie of keys. 0 is where every other key leads, and a dot leads from TOP to ROOT.
TOP, ROOT = 1, 2
WHOLE, TRUNCATED, _MALFORMED, _TRAILING, _TOO_DEEP = range(5)
CAUSES = {
    TRUNCATED: "its JSON is truncated",
    _MALFORMED: "its JSON is malformed",
    _TRAILING: "its JSON has trailing text",
    _TOO_DEEP: f"its JSON is nested too deeply, past {DEEPEST} levels",
}

_OPENS, _CLOSES = byte_set(b"{["), byte_set(b"}]")
_TO_CLOSE = ord("}") - ord("{")  # the same for square brackets
_ENDS_WORD = byte_set(b'{}[],"' + bytes(range(SPACE + 1)))

_ONE, _ALL, _NESTED = range(3)  # what a field takes of a list: its first string, its inside, or the whole
_TAKES = {"ip": _ALL, "forwarded_for": _ALL, "client_header": _ALL, "headers": _NESTED}
_REQUIREMENTS = len(REQUIRED_FIELDS) + 1
_NULL = ord("n")
_IS_NESTED, _IS_BOOLEAN = byte_set(b"[{"), byte_set(b"tf")
_WRONG_TYPE = -1


class _Values(NamedTuple):
    keys: Integers  # the keys that were found, each once
    places: Integers  # by key: its index in `keys`, if it was found
    starts: Integers  # by key. A string has its quotes, and one that is cut short ends past the line
    ends: Integers
    open_nodes: Integers  # by depth: the key of the object or list that is open there
    open_starts: Integers


@step
def _walk(
    data: Bytes, at: int, end: int, children: NDArray[np.int16], numbers: Integers, values: _Values
) -> tuple[int, int]:
    """Note where the known keys' values lie in one object. Return the outcome and the number of keys."""
    node, count, depth, wants_key, wants_comma = TOP, 0, 0, False, False
    while at < end:
        byte, start = data[np.uint64(at)], at
        at += 1
        if byte == COMMA:
            node, wants_key, wants_comma = 0, data[values.open_starts[depth]] == OPEN_BRACE, False
            continue
        if byte <= SPACE:
            continue
        if _CLOSES[byte]:
            node, start = values.open_nodes[depth], values.open_starts[depth]
            depth -= 1
            if byte != data[start] + _TO_CLOSE:
                return _MALFORMED, count
            if depth == 0:
                return WHOLE if at == end else _TRAILING, count
        elif wants_comma:
            return _MALFORMED, count
        elif byte == QUOTE and wants_key:
            node = children[values.open_nodes[depth], DOT]
            while node and at < end and data[np.uint64(at)] != QUOTE:
                node, at = children[np.uint64(node), data[np.uint64(at)]], at + 1
            at = find_quote(data, at, end) + 1
            while at < end and data[at] <= SPACE:
                at += 1
            if at < end and data[at] != COLON:
                return _MALFORMED, count
            at, wants_key = at + 1, False
            continue
        elif byte == QUOTE:
            at = find_quote(data, at, end) + 1
        elif _OPENS[byte]:
            if depth == DEEPEST or wants_key:
                return _MALFORMED if wants_key else _TOO_DEEP, count
            depth += 1
            values.open_nodes[depth], values.open_starts[depth] = node, start
            node, wants_key = 0, byte == OPEN_BRACE
            continue
        else:
            while at < end and not _ENDS_WORD[data[np.uint64(at)]]:
                at += 1
        key, node = numbers[node], 0
        if key >= 0:
            if values.places[key] >= count or values.keys[values.places[key]] != key:
                values.keys[count], values.places[key], count = key, count, count + 1
            values.starts[key], values.ends[key] = start, at
        # nginx lists the times of several upstreams as in `0.1, 0.2 : 0.3`, quoted or not.
        wants_comma = byte == QUOTE or _CLOSES[byte]
    return TRUNCATED, count


class _Keys(NamedTuple):
    children: NDArray[np.int16]  # a trie, by node and byte
    numbers: Integers  # by node: the key that ends there, or -1
    required: Integers  # by key and requirement: a bit for each dialect that it satisfies
    fields: Integers  # by dialect and key, or -1
    ranks: Integers
    takes: Integers  # by field


class _Out(NamedTuple):
    outcomes: Integers
    dialects: Integers  # or, from -1 downwards, the requirement that was not met
    wrong_types: Integers  # a field whose value is of the wrong type, or -1
    starts: Integers  # by field and row
    ends: Integers
    present: Flags  # by dialect and field


class JsonSplitter:
    def __init__(self, dialects: Sequence[Dialect]) -> None:
        self._dialects, self._keys = dialects, _index(dialects)

    def __call__(self, lines: Spans) -> list[Matches]:
        rows = (lines.data[lines.starts] == OPEN_BRACE).nonzero()[0]
        if not len(rows):
            return []
        outcomes, dialects, wrong_types = np.full((3, len(rows)), -1)
        starts, ends = np.zeros((2, len(FIELDS), len(rows)), np.int64)
        present = np.zeros((len(self._dialects), len(FIELDS)), np.bool_)
        out = _Out(outcomes, dialects, wrong_types, starts, ends, present)
        lines, best = lines.take(rows), np.empty(len(FIELDS), np.int64)
        values = _Values(
            *np.zeros((len(_Values._fields), max(len(self._keys.required), DEEPEST + 1)), np.int64)
        )
        _split_objects(lines, self._keys, values, best, out)
        found, truncated = list(_faults(rows, out)) if dialects.min() < 0 else [], outcomes == TRUNCATED
        for number in np.bincount(dialects[dialects >= 0]).nonzero()[0].tolist():
            style, kept = self._dialects[number].style, dialects == number
            for at in sorted(set(wrong_types[kept & (wrong_types >= 0)].tolist())) if style.exact else ():
                wanted = "a list of names" if FIELDS[at] == "headers" else "text or a number"
                found.append(rejected(rows[kept & (wrong_types == at)], f"`{FIELDS[at]}` must be {wanted}"))
                kept &= wrong_types != at
            fields = {
                FIELDS[at]: drop_if_truncated(
                    FIELDS[at], Spans(lines.data, starts[at], ends[at]), lines, truncated
                )
                for at in present[number].nonzero()[0].tolist()
            }
            found.append(Matches(style, rows, fields, truncated).keep(kept))
        return found


def _faults(rows: Integers, out: _Out) -> Iterator[Matches]:
    for requirement, need in enumerate((*REQUIRED_FIELDS, "request")):
        yield rejected(rows[out.dialects == -1 - requirement], f"its JSON has no {need} under a known key")
    for outcome, cause in CAUSES.items():
        yield rejected(rows[(out.dialects < 0) & (out.outcomes == outcome)], cause)


def _index(dialects: Sequence[Dialect]) -> _Keys:
    names = sorted({key for each in dialects for keys in (each.keys, *each.required) for key in keys})
    edges, ends = {(TOP, DOT): ROOT}, []
    for name in names:
        node = ROOT
        for byte in name.encode(errors="surrogateescape"):
            node = edges.setdefault((node, byte), ROOT + len(edges))
        ends.append(node)
    children, numbers = np.zeros((ROOT + len(edges), 256), np.int16), np.full(ROOT + len(edges), -1)
    children[tuple(np.array(list(edges)).T)] = list(edges.values())
    children[:, ord("A") : ord("Z") + 1] = children[:, ord("a") : ord("z") + 1]
    numbers[ends] = range(len(names))
    required = np.zeros((len(names), _REQUIREMENTS), np.int64)
    fields, ranks = np.full((2, len(dialects), len(names)), -1)
    number_of = {name: number for number, name in enumerate(names)}
    for at, each in enumerate(dialects):
        for key, (field, rank) in each.keys.items():
            fields[at, number_of[key]], ranks[at, number_of[key]] = FIELDS.index(field), rank
        for requirement, keys in enumerate(each.required):
            required[[number_of[key] for key in keys], requirement] |= 1 << at
    takes = np.array([_TAKES.get(field, _ONE) for field in FIELDS])
    return _Keys(children, numbers, required, fields, ranks, takes)


@fixed_kernel
def _split_objects(lines: Spans, keys: _Keys, values: _Values, best: Integers, out: _Out) -> None:
    data = lines.data
    for row in range(len(lines.starts)):
        end = lines.ends[row]
        outcome, count = _walk(data, lines.starts[row], end, keys.children, keys.numbers, values)
        out.outcomes[row] = outcome
        if outcome != WHOLE and outcome != TRUNCATED:
            continue
        out.dialects[row] = dialect = _dialect(keys.required, values.keys, count)
        if dialect < 0:
            continue
        for field in range(len(best)):
            best[field] = len(keys.numbers)
        for at in range(count):
            key = values.keys[at]
            field, rank = keys.fields[dialect, key], keys.ranks[dialect, key]
            if field >= 0 and rank < best[field]:
                first, last = _inside(data, values.starts[key], values.ends[key], keys.takes[field])
                if last == _WRONG_TYPE:
                    out.wrong_types[row] = field
                elif last - first > 1 or (first < last and data[first] != DASH):
                    out.starts[field, row], out.ends[field, row] = first, last
                    best[field], out.present[dialect, field] = rank, True


@step
def _dialect(required: Integers, found: Integers, count: int) -> int:
    candidates = -1
    for requirement in range(_REQUIREMENTS):
        satisfied = 0
        for at in range(count):
            satisfied |= required[found[at], requirement]
        candidates &= satisfied
        if candidates == 0:
            return -1 - requirement
    dialect = 0
    while not candidates >> dialect & 1:
        dialect += 1
    return dialect


@step
def _inside(data: Bytes, start: int, end: int, takes: int) -> tuple[int, int]:
    """The part of a value that a field takes."""
    first = data[start]
    if first == _NULL:
        return start, start
    if _IS_NESTED[first]:
        if takes == _NESTED:
            return start, end
        if first == OPEN_BRACE:
            return start, _WRONG_TYPE
        start, end = start + 1, end - 1
        while start < end and data[start] <= SPACE:
            start += 1
        if takes == _ALL or start == end:
            return start, end
        return start + 1, find_quote(data, start + 1, end) if data[start] == QUOTE else _WRONG_TYPE
    if first == QUOTE:
        start, end = start + 1, end - 1
    unknown = start == end or (start + 1 == end and data[start] == DASH)
    return start, _WRONG_TYPE if _IS_BOOLEAN[first] or (takes == _NESTED and not unknown) else end
