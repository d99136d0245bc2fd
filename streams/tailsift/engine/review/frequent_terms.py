"""Finds the terms that many of a campaign's members have, and how many people have them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailsift.engine.judge.visits import ENOUGH_PEOPLE
from tailsift.engine.layout import Records
from tailsift.engine.terms.slots import WEIGHED_SLOTS
from tailsift.kernels.compiler import short_kernel, signed, step

_MOST_PEOPLE = 512
_KEY, _SLOT, _EXAMPLE, _MEMBERS, _PEOPLE = range(5)
_Rows = NDArray[np.int64]


class FrequentTerm(NamedTuple):
    key: int  # a short key
    slot: int
    example: int  # the first member that has it
    ours: float  # its share among the members
    theirs: float  # and among the people


def frequent_terms(
    members: Records, people: Records, onset: float, least: float
) -> tuple[list[FrequentTerm], int]:
    """The weighed terms with at least this share, and the number of people who were compared."""
    table = np.empty((2 << len(members).bit_length(), len(FrequentTerm._fields)), np.int64)
    found = np.empty((int(WEIGHED_SLOTS / least) + 1, table.shape[1]), np.int64)
    count, compared = _find(members, people, onset, least * len(members), table, found)
    return [
        FrequentTerm(key, slot, example, ours / len(members), theirs / max(compared, 1))
        for key, slot, example, ours, theirs in found[:count].tolist()
    ], compared


@short_kernel
def _find(
    members: Records, people: Records, onset: float, least: float, table: _Rows, found: _Rows
) -> tuple[int, int]:
    count = 0
    for slot in range(WEIGHED_SLOTS):
        _count_keys(members, slot, table)
        for row in table:
            if row[_KEY] and row[_MEMBERS] >= least:
                for column in range(len(row)):
                    found[count, column] = row[column]
                count += 1
    compared = _count_people(people, onset, found[:count])  # A crowd is itself among the later ones.
    if compared < ENOUGH_PEOPLE:
        compared = _count_people(people, np.inf, found[:count])
    return count, compared


@step
def _count_keys(members: Records, slot: int, table: _Rows) -> None:
    for row in table:
        row[_KEY] = row[_MEMBERS] = 0
    for number in range(len(members)):
        key = signed(members[number].keys[slot])
        place = key & len(table) - 1
        while table[place, _MEMBERS] and table[place, _KEY] != key:
            place = place + 1 & len(table) - 1
        if not table[place, _MEMBERS]:
            table[place, _KEY], table[place, _SLOT], table[place, _EXAMPLE] = key, slot, number
        table[place, _MEMBERS] += 1


@step
def _count_people(people: Records, before: float, terms: _Rows) -> int:
    compared = 0
    for term in terms:
        term[_PEOPLE] = 0
    for number in range(len(people) - 1, -1, -1):
        if compared < _MOST_PEOPLE and people[number].time < before:
            compared += 1
            for term in terms:
                term[_PEOPLE] += people[number].keys[term[_SLOT]] == term[_KEY]
    return compared
