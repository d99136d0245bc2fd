"""Divides the sampled visits into parts, in each of which the limit on harm must hold.

A sender can fill the sample of people with fake visits, which would hide the harm done to real ones. But
the fakes come at some time, or have something in common, and so some part is nearly free of them.
"""

import math

import numpy as np

from tailsift.engine.layout import Records
from tailsift.engine.review.views import Mask, column, distinct, share
from tailsift.engine.terms.layout import Slot

_PERIODS = 8
_LEAST_PART = 30  # visits
_DEVIATIONS = 2.5
_SHARED = (Slot.WIDE_NETWORK, Slot.VERSION, Slot.TEMPLATE, Slot.PATH, Slot.REFERER_HOST)


def strata(firsts: Records) -> list[Mask]:
    """Given each visit's first view: each period, and all that lack the commonest value of a term."""
    if len(firsts) <= _LEAST_PART:
        return []
    times = firsts["time"] - firsts["time"].min()
    periods = (times * (_PERIODS / (times.max() + 1))).astype(np.intp)
    # The first is left out: pages and browsers were still rare when its visits came, so it always looks odd.
    parts = [periods == period for period in range(1, _PERIODS)]
    for slot in _SHARED:
        values = column(firsts, slot)
        keys, counts = distinct(values)
        parts.append(values != keys[counts.argmax()])
    return [part for part in parts if np.count_nonzero(part) >= _LEAST_PART]


def is_overhit(hit: Mask, part: Mask, limit: float) -> bool:
    """Whether more of its visits are hit than chance explains, at the sample's rate or half the limit."""
    usual = max(limit / 2, share(hit)) * int(part.sum())
    return int((hit & part).sum()) > usual + _DEVIATIONS * math.sqrt(usual)
