"""Copies a request's rows out of the tables for scoring, and back into them when it is counted."""

import numpy as np
from numpy.typing import NDArray

from tailsift.engine.judge.visits import is_a_proxy
from tailsift.engine.layout import BLANK, Scratch, State, Table
from tailsift.engine.terms.slots import JUDGED_SLOTS, SLOTS, Slot, Terms
from tailsift.engine.windows.counts import Mark, bring_up, count_request, count_term, day_of
from tailsift.engine.windows.table import bucket, claim, find, worth_of
from tailsift.kernels.compiler import inlined_step, signed, step
from tailsift.kernels.hashing import combine
from tailsift.kernels.intrinsics import copy_record, prefetch
from tailsift.kernels.text import Record

AHEAD = 4  # requests
CLIENT_SLOT = SLOTS
_ALWAYS_READ = np.array(
    [
        Slot.IP,
        Slot.NETWORK,
        Slot.WIDE_NETWORK,
        Slot.VERSION,
        Slot.PATH,
        Slot.TEMPLATE,
        Slot.SECTION,
        Slot.REFERER_HOST,
    ],
    np.uint8,
)
_OFTEN_NEW = np.array(
    [Slot.IP, Slot.NETWORK, Slot.WIDE_NETWORK, Slot.USER_AGENT, Slot.PATH, Slot.REFERER], np.uint8
)


@inlined_step
def take_keys(keys: NDArray[np.uint64], site: Record, scratch: Scratch) -> int:
    """List the slots that hold a term, and return their number."""
    count, salt = 0, site.salt
    for slot in range(SLOTS):
        key = keys[slot]
        scratch.keys[slot] = key ^ salt * (key & np.uint64(1))  # every key is odd; a branch would cost more
        scratch.slots[np.uint64(count)] = slot
        count += signed(key & np.uint64(1))
    for slot in _ALWAYS_READ:
        copy_record(scratch.rows[slot], scratch.rows[BLANK])
    return count


@inlined_step
def fetch_ahead(state: State, terms: Terms, rows: NDArray[np.int64], at: int, salt: np.uint64) -> None:
    """Have the processor load, for the coming requests in turn, their rows, their buckets and their keys."""
    keys = terms.keys[rows[at + 1]]
    for slot in _OFTEN_NEW:
        prefetch(state.terms.rows, find(state.terms.keys, keys[slot] ^ salt))
    prefetch(state.clients.rows, find(state.clients.keys, _client_key_among(keys, salt)))
    keys = terms.keys[rows[at + 2]]
    for slot in _OFTEN_NEW:
        start = bucket(state.terms.keys, keys[slot] ^ salt)
        prefetch(state.terms.keys, start)
        prefetch(state.terms.worth, start)
    start = bucket(state.clients.keys, _client_key_among(keys, salt))
    prefetch(state.clients.keys, start)
    prefetch(state.clients.worth, start)
    prefetch(terms.facts, rows[at + AHEAD])
    for first in range(0, SLOTS, 8):
        prefetch(terms.keys, rows[at + AHEAD] * SLOTS + first)


@inlined_step
def fetch_spans(terms: Terms, row: int) -> None:
    """They are read if the view is sampled."""
    for first in range(0, 2 * JUDGED_SLOTS + 15, 16):
        prefetch(terms.spans, row * 2 * terms.spans.shape[1] + first)


@inlined_step
def load_terms(
    table: Table, scratch: Scratch, site: Record, limits: Record, slots: NDArray[np.uint8]
) -> None:
    window, day = site.window, day_of(site.clock)
    for slot in slots:
        scratch.places[slot] = place = find(table.keys, scratch.keys[slot])
        prefetch(table.rows, place)
        prefetch(table.worth, place)
    for slot in slots:
        row, place = scratch.rows[slot], scratch.places[slot]
        if place < 0:
            copy_record(row, scratch.rows[BLANK])
            row.window, row.day = window, day
            continue
        stored = table.rows[np.uint64(place)]
        copy_record(row, stored)
        if stored.window != window or stored.day != day:
            bring_up(row, site, day, limits)


@step
def load_client(table: Table, scratch: Scratch, site: Record, facts: Record) -> None:
    key = _client_key(scratch.keys[Slot.IP.value], scratch.keys[Slot.USER_AGENT.value])
    place = find(table.keys, key)
    if place < 0 and is_a_proxy(scratch, facts):
        # A CDN sends one visitor's requests from many addresses, so only the user agent is left to go by.
        key = _client_key(site.salt, scratch.keys[Slot.USER_AGENT.value])
        place = find(table.keys, key)
    scratch.keys[CLIENT_SLOT], scratch.places[CLIENT_SLOT] = key, place
    copy_record(scratch.client[0], table.rows[place] if place >= 0 else scratch.client[1])


@step
def store(state: State, scratch: Scratch, slots: NDArray[np.uint8], site: Record, mark: Mark) -> None:
    terms, clients, requests = state.terms, state.clients, state.shard[0].requests
    count_request(site, mark)
    for slot in slots:
        row = scratch.rows[slot]
        place = np.uint64(claim(terms.keys, terms.worth, scratch.keys[slot], scratch.places[slot]))
        terms.worth[place] = worth_of(
            requests,
            1 + row.tf + row.baseline + 16 * (row.people + row.is_served * row.is_form) + row.is_served,
            len(terms.keys),
        )
        copy_record(terms.rows[place], row)
        count_term(row, mark, terms.rows[place])
    client = scratch.client[0]
    place = np.uint64(
        claim(clients.keys, clients.worth, scratch.keys[CLIENT_SLOT], scratch.places[CLIENT_SLOT])
    )
    copy_record(clients.rows[place], client)
    is_known = client.is_person or client.harmless > 4 or client.passed_at > 0
    clients.worth[place] = worth_of(requests, min(client.views, 2) + 4.0 * is_known, len(clients.keys))


@step
def _client_key(address: np.uint64, agent: np.uint64) -> np.uint64:
    return combine(address, agent) | np.uint64(1)


@step
def _client_key_among(keys: NDArray[np.uint64], salt: np.uint64) -> np.uint64:
    return _client_key(keys[Slot.IP.value] ^ salt, keys[Slot.USER_AGENT.value] ^ salt)
