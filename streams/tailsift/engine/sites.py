"""Finds a request's site in its shard. Past the limit, the smallest sites share the overflow site."""

import numpy as np

from tailsift.engine.layout import Records
from tailsift.kernels.compiler import step

OVERFLOW, OVERFLOW_NAME = 0, "*"
HALVING = 2**16  # a site's size is halved after this many of the shard's requests
_LEAD = 200  # what a contender needs beyond twice the smallest site's size


@step
def known_site(sites: Records, key: np.uint64) -> int:
    """The site's index, or -1 if it has not been seen. This changes nothing."""
    for place in range(1, len(sites)):
        if sites[place].key == key:
            return place
    return OVERFLOW if sites[OVERFLOW].requests else -1


@step
def find_site(sites: Records, contenders: Records, key: np.uint64) -> int:
    """The site's index. It is negative if the site is new there, and the caller must set it up."""
    smallest = 1
    for place in range(1, len(sites)):
        if sites[place].key == key:
            return place
        if sites[place].key == 0:
            return -place
        if sites[place].size < sites[smallest].size:
            smallest = place
    # A majority vote in each slot, so that made-up names cannot keep a real site out.
    contender = contenders[(key >> np.uint64(1)) % np.uint64(len(contenders))]
    if contender.key != key and contender.size >= 1:
        contender.size -= 1
        return OVERFLOW
    contender.key, contender.size = key, contender.size + 1
    if contender.size < 2 * sites[smallest].size + _LEAD:
        return OVERFLOW
    sites[smallest].size, contender.size = contender.size, 0
    return -smallest


@step
def halve_sizes(sites: Records, contenders: Records) -> None:
    for place in range(len(sites)):
        sites[place].size /= 2
    for place in range(len(contenders)):
        contenders[place].size /= 2
