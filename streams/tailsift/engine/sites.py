"""Finds a site's shard, and its place in that shard. Past the limit, the smallest sites share one.

The hash that picks the shard is Kafka's, so that a topic keyed by site agrees with it.
"""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tailsift.engine.layout import Records
from tailsift.kernels.compiler import fixed_kernel, signed, step
from tailsift.kernels.text import Text

_SEED, _FACTOR, _WORD = 0x9747B28C, 0x5BD1E995, 0xFFFFFFFF
OVERFLOW, OVERFLOW_NAME = 0, "*"
HALVING = 2**16  # a site's size is halved after this many of the shard's requests
_LEAD = 200  # what a contender needs beyond twice the smallest site's size


def shard_of(sites: pl.Series, shards: int) -> NDArray[np.int64]:
    numbers = np.empty(len(sites), np.int64)
    _murmur2(Text.of(sites), shards, numbers)
    return numbers


@fixed_kernel
def _murmur2(names: Text, shards: int, out: NDArray[np.int64]) -> None:
    for row in range(len(out)):
        start, end = names.offsets[row], names.offsets[row + 1]
        state = _SEED ^ end - start
        for first in range(start, end, 4):
            word = 0
            for at in range(first, min(first + 4, end)):
                word |= signed(names.data[at]) << 8 * (at - first)
            if first + 4 <= end:
                word = word * _FACTOR & _WORD
                state = (state * _FACTOR ^ (word ^ word >> 24) * _FACTOR) & _WORD
            else:
                state = (state ^ word) * _FACTOR & _WORD
        state = (state ^ state >> 13) * _FACTOR & _WORD
        out[row] = np.uint32((state ^ state >> 15) & 0x7FFFFFFF) % np.uint32(shards)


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
