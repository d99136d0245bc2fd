"""A table of fixed size. A new key takes the place of the least valuable of the eight in its bucket.

Keys are compared whole, so a row is never another key's: the only error is that an evicted key
starts again from nothing.
"""

import numpy as np
from numpy.typing import NDArray

from tailsift.kernels.compiler import short_kernel, signed, step
from tailsift.kernels.intrinsics import among_eight

WAYS = 8
_HALF = np.uint64(32)


@step
def short_key(key: np.uint64) -> np.uint32:
    """A key's upper 32 bits, which are all that samples keep of it."""
    return np.uint32(key >> _HALF)


@step
def bucket(keys: NDArray[np.uint64], key: np.uint64) -> np.uint64:
    """Where a key's bucket starts. It depends on the upper half alone."""
    return ((key >> _HALF) * np.uint64(len(keys) // WAYS) >> _HALF) * np.uint64(WAYS)


@step
def find(keys: NDArray[np.uint64], key: np.uint64) -> int:
    """The key's place, or -1."""
    start = bucket(keys, key)
    way: int = among_eight(keys, start, key)
    return signed(start) + way if way < WAYS else -1


@step
def claim(keys: NDArray[np.uint64], worth: NDArray[np.float64], key: np.uint64, found_at: int) -> int:
    """Return a place for the key, evicting a row if need be. Another key may have taken `found_at`."""
    if found_at >= 0 and keys[np.uint64(found_at)] == key:
        return found_at
    start = least = signed(bucket(keys, key))
    for place in range(start + 1, start + WAYS):
        if worth[place] < worth[least]:
            least = place
    keys[least] = key
    return least


@step
def worth_of(requests: int, uses: float, capacity: int) -> float:
    """Recency, plus a grace for each further use that lets a row outlive floods of single-use keys."""
    return 1.0 + requests + capacity * min(max(uses - 1.0, 0.0), 64.0)


@step
def find_short(keys: NDArray[np.uint64], short: np.uint32) -> int:
    """Like `find`, for a short key."""
    start = signed(bucket(keys, np.uint64(short) << _HALF))
    for place in range(start, start + WAYS):
        if keys[place] >> _HALF == short:
            return place
    return -1


def places_of(keys: NDArray[np.uint64], short_keys: NDArray[np.uint32]) -> NDArray[np.int64]:
    places = np.empty(len(short_keys), np.int64)
    _find_short_keys(keys, np.array(short_keys), places)
    return places


@short_kernel
def _find_short_keys(
    keys: NDArray[np.uint64], short_keys: NDArray[np.uint32], places: NDArray[np.int64]
) -> None:
    for number in range(len(short_keys)):
        places[number] = find_short(keys, short_keys[number])
