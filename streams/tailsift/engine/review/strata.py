"""Divides the sampled visits into parts, in each of which the limit on harm must hold.

A sender can fill the sample of people with fake visits, which would hide the harm done to real ones. But
the fakes come at some time, or have something in common, and so some part is nearly free of them.
"""

import math

import numpy as np

from tailsift.engine.layout import Records
from tailsift.engine.review.views import Mask, column, distinct
from tailsift.engine.terms.layout import Slot

_PERIODS = 8
_LEAST_PART = 30  # visits
_SURE = 0.7  # of the limit, since each part is only a sample
_SHARED = (Slot.WIDE_NETWORK, Slot.VERSION, Slot.TEMPLATE, Slot.PATH, Slot.REFERER_HOST)


def strata(firsts: Records) -> list[Mask]:
    """Given each visit's first view: each period, and all that lack the commonest value of a term."""
    if len(firsts) <= _LEAST_PART:
        return []
    times = firsts["time"] - firsts["time"].min()
    periods = (times * (_PERIODS / (times.max() + 1))).astype(np.intp)
    parts = [periods == period for period in range(_PERIODS)]
    for slot in _SHARED:
        values = column(firsts, slot)
        keys, counts = distinct(values)
        parts.append(values != keys[counts.argmax()])
    return [part for part in parts if np.count_nonzero(part) >= _LEAST_PART]


def most_hit(part: Mask, limit: float, deviations: float) -> int:
    """How many of its visits may be hit. A small part can exceed the usual half of the limit by chance."""
    size = int(np.count_nonzero(part))
    usual = limit * size / 2
    return min(int(max(_SURE * limit * size, usual + deviations * math.sqrt(usual))), size - 1)
