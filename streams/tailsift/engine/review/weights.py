"""Learns weights of evidence: 10 log10 of a term's share in a campaign over its share in a reference.

Most values are too rare for a share of their own. They are sorted into tiers by how much more the
campaign uses them, and a tier has one weight. Each view is sorted with its own count left out, so a
tier's shares are those that new views will meet, and the estimate of harm is not flattered.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailsift.engine.layout import Records
from tailsift.engine.review.sampled_views import Floats
from tailsift.engine.terms.slots import GROUP_STARTS, GROUPS, TRAIT_SLOTS, WEIGHED_SLOTS, Slot
from tailsift.kernels.compiler import short_kernel, signed
from tailsift.kernels.text import Bytes

Codes = NDArray[np.intp]

SLOTS = WEIGHED_SLOTS
_TRAITS = [slot for slot in TRAIT_SLOTS if slot.group]
# Each trait has a byte of one word, to count its values in.
_TRAIT_SHIFTS = np.array([8 * _TRAITS.index(slot) if slot in _TRAITS else -1 for slot in list(Slot)[:SLOTS]])
_TIERS = 8  # a slot's share of the category numbers; a trait's values take the place of tiers
_DEFAULTS = SLOTS * _TIERS
_CATEGORIES = _DEFAULTS + GROUPS
_IS_TIER = np.append(np.repeat(_TRAIT_SHIFTS < 0, _TIERS), np.zeros(GROUPS + 1, np.bool_))
_MOST_VOTES = 3
_COMMON = (8, 2)  # members and reference views with a value, from which it is sorted by its whole counts
_PRIOR_VIEWS = 1.5  # made-up members that look like the reference
_PRIOR_PEOPLE = 0.5  # made-up reference views in every category


class Coded(NamedTuple):
    """A sample's terms, by their numbers in a vocabulary."""

    codes: Codes  # [slot, view]
    counts: Floats  # by code; neighbouring views of one visit count once


class Vocabulary:
    """Numbers the terms of some samples from 1, in order of appearance, with 0 for no term."""

    def __init__(self, *samples: Records) -> None:
        room = SLOTS * sum(map(len, samples)) + 1
        keys, slot_of, count = np.empty(room, np.uint32), np.empty(room, np.uint8), 1
        keys[0] = slot_of[0] = 0
        table, parts = np.zeros(2 ** room.bit_length(), np.uint32), []
        for views in samples:
            codes, counts = np.empty((SLOTS, len(views)), np.intp), np.empty(room)
            counts[:count] = 0
            count = _number(views, table, keys, slot_of, count, codes, counts)
            parts.append((codes, counts, count))
        for _, counts, filled in parts:
            counts[filled:count] = 0
        self.samples = [Coded(codes, counts[:count]) for codes, counts, _ in parts]
        self.keys, self.slot_of = keys[:count], slot_of[:count]
        self.in_first = parts[0][2]  # the codes below this are those of the first sample

    def count(self, codes: Codes, weights: Floats | None = None) -> Floats:
        """How often each term occurs; `weights` are by view."""
        flat = None if weights is None else np.tile(weights, SLOTS)
        return np.bincount(codes.ravel(), flat, len(self.keys)).astype(np.float64, copy=False)


@short_kernel
def _number(
    views: Records,
    table: NDArray[np.uint32],
    keys: NDArray[np.uint32],
    slot_of: Bytes,
    count: int,
    codes: Codes,
    counts: Floats,
) -> int:
    mask = np.uint64(len(table) - 1)
    for view in range(len(views)):
        is_same_visit = view > 0 and views[view].visit == views[view - 1].visit
        for slot in range(SLOTS):
            key, code = views[view].keys[slot], np.uint32(0)
            if key:
                place = key & mask
                while table[place] and keys[table[place]] != key:
                    place = (place + np.uint64(1)) & mask
                if not table[place]:
                    table[place], keys[count], slot_of[count], counts[count] = count, key, slot, 0
                    count += 1
                code = table[place]
            codes[slot, view] = code
            counts[code] += not (is_same_visit and views[view - 1].keys[slot] == key)
    return count


class Members(NamedTuple):
    codes: Codes
    votes: Floats  # by view: a client has a few at most, however many views it makes
    counts: Floats  # of clients

    @classmethod
    def of(cls, vocabulary: Vocabulary, codes: Codes, membership: Floats, visit_views: Codes) -> "Members":
        votes = membership * np.minimum(1, _MOST_VOTES / visit_views)
        return cls(codes, votes, vocabulary.count(codes, membership / visit_views))


class Weights(NamedTuple):
    by_code: NDArray[np.int8]  # 0 for none
    defaults: NDArray[np.int8]  # by group
    of_members: Floats  # each view's total, with its own count left out
    of_reference: Floats


def learn(vocabulary: Vocabulary, campaign: Members, reference: Coded) -> Weights:
    members, others = float(campaign.votes.sum()), reference.codes.shape[1]
    scale = (others + 1) / (members + 1)

    def categories(less_ours: float, less_theirs: float) -> Bytes:
        found = np.empty(len(vocabulary.keys), np.uint8)
        _categorise(
            vocabulary.slot_of, campaign.counts, reference.counts, less_ours, less_theirs, scale, found
        )
        return found

    def sorted_views(codes: Codes, votes: Floats, by_code: Bytes) -> tuple[Bytes, Floats]:
        chosen, totals = np.empty((GROUPS, len(votes)), np.uint8), np.zeros(_CATEGORIES + 1)
        _choose(codes, votes, by_code, chosen, totals)
        return chosen, totals

    of_members, in_campaign = sorted_views(campaign.codes, campaign.votes, categories(1.0, 0.0))
    of_reference, in_reference = sorted_views(reference.codes, np.ones(others), categories(0.0, 1.0))
    # A campaign whose own values are split over several tiers should not pay the whole prior in each.
    prior = _PRIOR_PEOPLE * np.where(_IS_TIER, np.sqrt((in_campaign + 1) / (members + 1)), 1)
    share = (in_reference + prior) / (others + _PRIOR_PEOPLE)
    weight = np.rint(10 * np.log10((in_campaign / share + _PRIOR_VIEWS) / (members + _PRIOR_VIEWS)))
    weight[_IS_TIER] = np.maximum(weight[_IS_TIER], 1)
    weight[weight == 0] = -1
    weight[_CATEGORIES] = 0
    defaults = weight[_DEFAULTS:_CATEGORIES]
    defaults[np.abs(defaults) == 1] = 0
    return Weights(
        weight.astype(np.int8).take(categories(0.0, 0.0)),
        defaults.astype(np.int8),
        weight.take(of_members).sum(0),
        weight.take(of_reference).sum(0),
    )


@short_kernel
def _categorise(
    slot_of: Bytes,
    ours: Floats,
    theirs: Floats,
    less_ours: float,
    less_theirs: float,
    scale: float,
    out: Bytes,
) -> None:
    """Each term's tier, from its counts in the campaign and the reference. A trait's values go in turn."""
    out[0], traits_met = _CATEGORIES, 0
    for code in range(1, len(out)):
        slot = signed(slot_of[code])
        # A common value at a tier's edge would have its members in one tier and its people in the next.
        is_rare = ours[code] < _COMMON[0] or theirs[code] < _COMMON[1]
        in_campaign = ours[code] - less_ours * is_rare
        in_reference = theirs[code] - less_theirs * is_rare
        out[code] = _CATEGORIES
        if _TRAIT_SHIFTS[slot] >= 0:
            out[code] = slot * _TIERS + (traits_met >> _TRAIT_SHIFTS[slot] & 0xFF)
            traits_met += 1 << _TRAIT_SHIFTS[slot]
        elif in_campaign >= 1.5 and in_reference < 0.5:
            out[code] = slot * _TIERS + 3
        elif in_campaign >= 2.5:
            ratio = in_campaign / (in_reference + _PRIOR_PEOPLE) * scale
            if ratio >= 3:
                out[code] = slot * _TIERS + 1 + (ratio >= 12)


@short_kernel
def _choose(codes: Codes, votes: Floats, categories: Bytes, chosen: Bytes, totals: Floats) -> None:
    """Categories rise with the slot, so the least in a group is its most specific."""
    for group in range(GROUPS):
        for view in range(len(votes)):
            least = _DEFAULTS + group
            for slot in range(GROUP_STARTS[group], GROUP_STARTS[group + 1]):
                least = min(least, signed(categories[np.uint64(codes[np.uint64(slot), view])]))
            chosen[group, view] = least
            totals[np.uint64(least)] += votes[view]
