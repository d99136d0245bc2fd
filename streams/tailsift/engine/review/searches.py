"""Compiled searches of a site's views and campaigns, which every review makes.

A record is larger than a line of the cache, so NumPy would fetch each one again for every field it tests.
"""

import numpy as np
from numpy.typing import NDArray

from tailsift.engine.layout import SAMPLE_SIZE, Records
from tailsift.kernels.compiler import short_kernel, step
from tailsift.kernels.intrinsics import copy_record
from tailsift.kernels.text import Record

Places = NDArray[np.intp]


@short_kernel
def find_members(ring: Records, taken: int, since: float, serial: int, out: Records) -> int:
    """Fill the end of `out` with a campaign's latest views, and return where they begin."""
    first = len(out)
    for number in range(taken - 1, max(taken - SAMPLE_SIZE, 0) - 1, -1):
        view = ring[number % SAMPLE_SIZE]
        if first == 0 or view.time < since:
            break
        if view.campaign_serial == serial and view.is_counted:
            first -= 1
            copy_record(out[first], view)
    return first


@short_kernel
def find_uncounted(ring: Records, taken: int, since: float, campaign: Record, out: Places) -> int:
    """The same for the places of the views in a campaign's segment that no campaign has counted."""
    first = len(out)
    for number in range(taken - 1, max(taken - SAMPLE_SIZE, 0) - 1, -1):
        view = ring[number % SAMPLE_SIZE]
        if view.time < since:
            break
        is_wanted = not view.is_counted
        for part, slot in enumerate(campaign.slots):
            is_wanted &= slot < 0 or view.keys[slot] == campaign.halves[part]
        if is_wanted:
            first -= 1
            out[first] = number % SAMPLE_SIZE
    return first


def with_keys(views: Records, slot: int, ordered: NDArray[np.uint32]) -> Records:
    """The views whose term in this slot is one of the keys."""
    places = np.empty(len(views), np.intp)
    return views.take(places[: _find_keys(views, int(slot), ordered, places)])


@short_kernel
def _find_keys(views: Records, slot: int, ordered: NDArray[np.uint32], out: Places) -> int:
    count = 0
    for place in range(len(views) if len(ordered) else 0):
        key, low, size = views[place].keys[slot], 0, len(ordered)
        while size > 1:
            low += size // 2 * (ordered[low + size // 2] <= key)
            size -= size // 2
        out[count] = place
        count += ordered[low] == key
    return count


def due_places(campaigns: Records, clock: float) -> list[int]:
    places = np.empty(len(campaigns), np.intp)
    return places[: _find_due(campaigns, clock, places)].tolist()  # type: ignore[no-any-return]


@short_kernel
def _find_due(campaigns: Records, clock: float, out: Places) -> int:
    count = 0
    for place in range(len(campaigns)):
        out[count], campaign = place, campaigns[place]
        count += campaign.is_due or (is_watched(campaign) and campaign.due_at <= clock)
    return count


@short_kernel
def next_due(campaigns: Records, latest: float) -> float:
    for place in range(len(campaigns)):
        if is_watched(campaigns[place]):
            latest = min(latest, campaigns[place].due_at)
    return latest


@step
def is_watched(campaign: Record) -> bool:
    """Python may give it an array of campaigns."""
    return campaign["is_open"] | campaign["has_model"]  # type: ignore[no-any-return]
