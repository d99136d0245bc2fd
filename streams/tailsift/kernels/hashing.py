"""A keyed 64-bit hash that is the same in every process and release: saved state depends on it.

It folds 128-bit products, as wyhash does. It is fast and well mixed, but not cryptographic.
"""

import hashlib

import numpy as np

from tailsift.kernels.compiler import step
from tailsift.kernels.intrinsics import folded_product, word_at
from tailsift.kernels.text import Bytes

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # the fractions of the golden ratio and of the root of 3
_ROOT_3 = np.uint64(0xBB67AE8584CAA73B)


def seed_of(key: str) -> np.uint64:
    return np.uint64(int.from_bytes(hashlib.sha256(key.encode()).digest()[:8], "little"))


@step
def combine(first: np.uint64, second: np.uint64) -> np.uint64:
    """The hash of an ordered pair of words."""
    return folded_product(folded_product(first, _GOLDEN) ^ second, _ROOT_3)


@step
def hash_bytes(seed: np.uint64, data: Bytes, start: int, end: int) -> np.uint64:
    state = seed ^ np.uint64(end - start)
    secret = seed ^ _ROOT_3
    at = start
    while at + 16 <= end:
        state = folded_product(word_at(data, at) ^ state, word_at(data, at + 8) ^ secret)
        at += 16
    if at + 8 <= end:
        state = folded_product(word_at(data, at) ^ state, _GOLDEN)
        at += 8
    rest = np.uint64(0)
    if at < end and end >= 8:
        rest = word_at(data, end - 8) >> np.uint64(8 * (8 - end + at))
    else:
        for last in range(at, end):
            rest |= np.uint64(data[last]) << np.uint64(8 * (last - at))
    return combine(state, rest)
