"""Turns a batch of requests into terms: a span of text in each slot, and a key hashed from it."""

from collections.abc import Mapping

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tailsift.columns import times_of
from tailsift.engine.terms.slots import FACTS, KINDS, SLOTS, Policy, Slot, Terms, slots_of
from tailsift.engine.terms.urls import (
    Spans,
    is_among,
    is_own_path,
    is_pass_path,
    kind_of_path,
    mark,
    split_path,
    split_query,
)
from tailsift.engine.terms.user_agents import Vocabulary, split_agent, vocabulary
from tailsift.kernels.addresses import LONGEST_NETWORK, read_address, write_network
from tailsift.kernels.compiler import fixed_kernel, inlined_step, signed, step
from tailsift.kernels.hashing import hash_bytes
from tailsift.kernels.intrinsics import copy_bytes, find
from tailsift.kernels.text import Bytes, Record, Text

_SITE = SLOTS  # a slot beyond the terms, while they are being found
_WHOLE_FIELDS = {slot.field: slots_of(slot.field)[0].value for slot in Slot if slot.field} | {"site": _SITE}
_SPLIT_FIELDS = ("ip", "url", "user_agent", "referer")
_OF_ADDRESS, _OF_URL, _OF_AGENT, _OF_REFERER = (np.array(slots_of(name), np.uint8) for name in _SPLIT_FIELDS)
_OF_THE_REST = np.array([slot for slot in Slot if slot.field not in ("", *_SPLIT_FIELDS)], np.uint8)
_SLASH, _QUESTION = b"/?"
_WRITES = np.array([int.from_bytes(start) for start in (b"PO", b"PU", b"PA", b"DE")])
_MOST_RECENT = 8192


def extract_terms(requests: pl.DataFrame, seed: np.uint64) -> Terms:
    count = len(requests)
    known = {
        column.name: column
        for column in requests.get_columns()
        if column.null_count() < count or column.name in ("ip", "url", "from_proxy")
    }
    texts = {
        name: Text.of(known[name].cast(pl.String) if name in ("status", "asn") else known[name])
        for name in _WHOLE_FIELDS
        if name in known
    }
    facts = np.zeros(count, FACTS)
    facts["time"] = times_of(requests) / 1000
    facts["from_proxy"] = known["from_proxy"].to_numpy()
    for name in ("status", "bytes", "duration_ms"):
        if name in known:
            facts[name] = np.fmax(known[name].to_numpy(), 0)  # a null comes as NaN
    return terms_of(texts, facts, seed)


def terms_of(texts: Mapping[str, Text], facts: NDArray[np.void], seed: np.uint64) -> Terms:
    """`texts` has the fields that are known, among them `ip` and `url`."""
    count, free = len(facts), 0
    room = sum(len(field.data) for field in texts.values()) + 2 * len(texts["url"].data)
    text = np.empty(room + 3 * LONGEST_NETWORK * count, np.uint8)
    offsets = np.empty((len(texts), count + 1), np.int64)
    for number, field in enumerate(texts.values()):
        text[free : free + len(field.data)] = field.data
        np.add(field.offsets, free, out=offsets[number])
        free += len(field.data)
    terms = Terms(np.empty((count, SLOTS), np.uint64), np.empty((count, SLOTS + 1, 2), np.int32), text, facts)
    slots = np.array([_WHOLE_FIELDS[name] for name in texts])
    recent = np.zeros((min(8 << count.bit_length(), _MOST_RECENT), 2), np.uint64)
    _extract(offsets, slots, free, vocabulary(), recent, seed, terms)
    return terms


@fixed_kernel
def _extract(
    offsets: NDArray[np.int64],
    slots: NDArray[np.int64],
    free: int,
    known: Vocabulary,
    recent: NDArray[np.uint64],
    seed: np.uint64,
    terms: Terms,
) -> None:
    """Most values recur within a batch, and are read once."""
    text = terms.text
    for row in range(len(terms.facts)):
        spans, keys, facts = terms.spans[row], terms.keys[row], terms.facts[row]
        for slot in range(SLOTS):  # here, since NumPy's zeros would have left the cache by now
            keys[slot] = spans[slot, 0] = spans[slot, 1] = 0
        mark(spans, _SITE, 0, 0)
        for field in range(len(slots)):
            mark(spans, slots[field], offsets[field, row], offsets[field, row + 1])

        earlier = _recall(terms, row, _OF_ADDRESS, recent, seed)
        if earlier >= 0:
            copy_bytes(facts.address, 0, terms.facts[earlier].address, 0, 16)
        else:
            free = _split_address(text, spans, facts, free)
            _hash(text, spans, keys, _OF_ADDRESS, seed)

        earlier = _recall(terms, row, _OF_URL, recent, seed)
        if earlier >= 0:
            facts.path_kind = terms.facts[earlier].path_kind
            facts.is_only_tagged = terms.facts[earlier].is_only_tagged
        else:
            free = _split_url(text, spans, facts, free)
            _hash(text, spans, keys, _OF_URL, seed)

        earlier = _recall(terms, row, _OF_REFERER, recent, seed)
        if earlier >= 0:
            facts.referer_path = terms.facts[earlier].referer_path
            facts.referer_is_bare = terms.facts[earlier].referer_is_bare
        else:
            _split_referer(text, spans, facts, seed)
            _hash(text, spans, keys, _OF_REFERER, seed)

        earlier = _recall(terms, row, _OF_AGENT, recent, seed)
        if earlier >= 0:
            facts.sender, facts.robot = terms.facts[earlier].sender, terms.facts[earlier].robot
        else:
            facts.robot, (start, end) = -1, _span(spans, Slot.USER_AGENT.value)
            split_agent(text, start, end, known, spans, facts)
            _hash(text, spans, keys, _OF_AGENT, seed)
            # An empty user agent is a term too.
            keys[Slot.USER_AGENT.value] = _key(seed, Slot.USER_AGENT.value, text, start, end)

        _hash(text, spans, keys, _OF_THE_REST, seed)
        start, end = _span(spans, _SITE)
        facts.site = _key(seed, Slot.REFERER_HOST.value, text, start, end)
        start, end = _span(spans, Slot.METHOD.value)
        if start == end and facts.status >= 400:  # a connection that browsers open in advance
            facts.policy = Policy.ALLOW.value
        facts.is_read = end - start < 2 or not is_among(signed(text[start]) << 8 | text[start + 1], _WRITES)
        start, end = _span(spans, Slot.PATH.value)
        facts.is_own = is_own_path(text, start, end)
        # Many sites answer OPTIONS with 204, whatever the path.
        facts.is_pass = facts.status == 204 and not facts.is_read and is_pass_path(text, start, end)


@inlined_step
def _recall(terms: Terms, row: int, slots: Bytes, recent: NDArray[np.uint64], seed: np.uint64) -> int:
    """Copy a field's terms from a recent row with the same value, and return that row. Else -1."""
    start, end = _span(terms.spans[row], signed(slots[0]))
    key = _key(seed, signed(slots[0]), terms.text, start, end)
    place = key >> np.uint64(1) & np.uint64(len(recent) - 1)
    if recent[place, 0] != key:
        recent[place, 0], recent[place, 1] = key, row
        return -1
    here, earlier = np.uint64(row), recent[place, 1]
    for slot in slots:
        terms.keys[here, slot] = terms.keys[earlier, slot]
        terms.spans[here, slot, 0] = terms.spans[earlier, slot, 0]
        terms.spans[here, slot, 1] = terms.spans[earlier, slot, 1]
    return signed(earlier)


@step
def _hash(text: Bytes, spans: Spans, keys: NDArray[np.uint64], slots: Bytes, seed: np.uint64) -> None:
    for place in range(len(slots)):
        slot = signed(slots[place])
        start, end = _span(spans, slot)
        if end > start:
            keys[slot] = _key(seed, slot, text, start, end)
            if slot > Slot.SEGMENT_2:
                _drop_repeat(keys, slot)


@step
def _split_address(text: Bytes, spans: Spans, facts: Record, free: int) -> int:
    start, end = _span(spans, Slot.IP.value)
    for width in range(3 * read_address(text, start, end, facts.address)):
        start, free = free, write_network(facts.address, width, text, free)
        mark(spans, Slot.IP.value + width, start, free)
    return free


@step
def _split_url(text: Bytes, spans: Spans, facts: Record, free: int) -> int:
    start, end = _span(spans, Slot.PATH.value)
    question = find(text, start, end, _QUESTION)
    mark(spans, Slot.PATH.value, start, question)
    facts.path_kind = kind_of_path(text, start, question)
    free = split_path(text, start, question, spans, free)
    if question + 1 < end:
        free = split_query(text, start, question, end, spans, free)
        facts.is_only_tagged = spans[Slot.URL.value, 1] == 0
        if facts.is_only_tagged:
            mark(spans, Slot.URL.value, start, end)
    return free


@step
def _split_referer(text: Bytes, spans: Spans, facts: Record, seed: np.uint64) -> None:
    start, end = _span(spans, Slot.REFERER.value)
    host = find(text, start, end, _SLASH) + 2
    if host < end and text[host - 1] == _SLASH:
        end = find(text, host, end, _QUESTION)
        path = find(text, host, end, _SLASH)
        mark(spans, Slot.REFERER_HOST.value, host, path)
        # A bare "/" is what search engines and strict referrer policies send: it names no page.
        facts.referer_path = _key(seed, Slot.PATH.value, text, path, end)
        facts.referer_is_bare = end - path <= 1


@step
def _span(spans: Spans, slot: int) -> tuple[int, int]:
    return signed(spans[slot, 0]), signed(spans[slot, 1])


@step
def _key(seed: np.uint64, slot: int, text: Bytes, start: int, end: int) -> np.uint64:
    return hash_bytes(seed + np.uint64(KINDS[slot] << 32), text, start, end) | np.uint64(1)


@step
def _drop_repeat(keys: NDArray[np.uint64], slot: int) -> None:
    for other in range(Slot.SEGMENT_2.value, slot + 1):
        if keys[other if other < slot else Slot.QUERY_KEY.value] == keys[slot]:
            keys[slot] = 0
