"""Saved state and ids depend on the hash, so it must never change."""

import hashlib
from random import Random

import numpy as np
import pytest

from tailsift.kernels.compiler import kernel
from tailsift.kernels.hashing import hash_bytes, seed_of

GOLDEN, ROOT_3 = 0x9E3779B97F4A7C15, 0xBB67AE8584CAA73B


@pytest.fixture(scope="module")
def hash_of():
    compiled = kernel(hash_bytes)

    def hash_of(data, key="key", before=b"", after=b""):
        padded = np.frombuffer(before + data + after, np.uint8)
        return int(compiled(seed_of(key), padded, len(before), len(before) + len(data)))

    return hash_of


def plain_hash(data, key):
    def fold(first, second):
        high, low = divmod(first * second, 2**64)
        return high ^ low

    seed = int.from_bytes(hashlib.sha256(key.encode()).digest()[:8], "little")
    *words, rest = (int.from_bytes(data[at : at + 8], "little") for at in range(0, len(data) + 1, 8))
    state = seed ^ len(data)
    for at in range(0, len(words), 2):
        state = fold(words[at] ^ state, words[at + 1] ^ seed ^ ROOT_3 if at + 1 < len(words) else GOLDEN)
    return fold(fold(state, GOLDEN) ^ rest, ROOT_3)


def test_it_follows_its_definition_wherever_the_bytes_lie(hash_of):
    chance = Random(1)
    for length in range(70):
        for margin in (0, 1, 7, 8, 13):
            data, key = chance.randbytes(length), str(chance.random())
            found = hash_of(data, key, chance.randbytes(margin), chance.randbytes(margin))
            assert found == plain_hash(data, key)


@pytest.mark.parametrize("length", [3, 8, 16, 29])
def test_each_bit_of_the_text_changes_half_of_the_hash(hash_of, length):
    chance = Random(length)
    for bit in range(8 * length):
        texts = [chance.getrandbits(8 * length) for _ in range(20)]
        changes = [
            hash_of(text.to_bytes(length)) ^ hash_of((text ^ 1 << bit).to_bytes(length)) for text in texts
        ]
        assert 27 < np.mean([change.bit_count() for change in changes]) < 37


def test_similar_texts_spread_evenly_over_a_table(hash_of):
    hashes = [hash_of(f"/product/{number}".encode()) for number in range(2**14)]
    hashes += [hash_of(bytes(length)) for length in range(64)]
    assert len(set(hashes)) == len(hashes)
    buckets = np.bincount([each >> 56 for each in hashes], minlength=256)
    assert buckets.var() / buckets.mean() < 1.3  # 1 for random hashes
