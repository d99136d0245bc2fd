"""Ids for requests that have none: 96 bits, hashed from their fields and their position in the input.

They are made from the masked fields, not from the raw line, so that an id cannot be used to test
guesses at a password. The first 64 bits cover everything; the other 32 cover the position and the time.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from tailsift.formats.byte_ops import write_hex
from tailsift.formats.spans import Integers
from tailsift.kernels.compiler import fixed_kernel, kernel
from tailsift.kernels.hashing import combine, hash_bytes, seed_of
from tailsift.kernels.text import Bytes, Text

_DIGITS = 24
_SEED = seed_of("id")  # not the operator's key: ids must outlive a change of settings
_ODD = seed_of("multiplier") | np.uint64(1)

Words = NDArray[np.uint64]


def make_ids(
    texts: Iterable[Text], numbers: Iterable[Integers], times: Integers, source: int, positions: Integers
) -> Text:
    digests = np.full(len(times), _SEED)
    for column in numbers:
        # An unknown number, like an empty text, changes nothing: some batches lack its column altogether.
        digests = np.where(column < 0, digests, (digests ^ column.view(np.uint64)) * _ODD)
    for text in texts:
        _absorb(text, digests)
    ids = Text(np.empty(_DIGITS * len(times), np.uint8), np.arange(len(times) + 1) * _DIGITS)
    _write_ids(digests, times, source, positions, ids.data)
    return ids


@fixed_kernel
def _absorb(text: Text, digests: Words) -> None:
    for row in range(len(digests)):
        if text.offsets[row] < text.offsets[row + 1]:
            digests[row] = hash_bytes(digests[row], text.data, text.offsets[row], text.offsets[row + 1])


@kernel
def _write_ids(digests: Words, times: Integers, source: int, positions: Integers, out: Bytes) -> None:
    for row in range(len(digests)):
        position, time = combine(np.uint64(source), np.uint64(positions[row])), np.uint64(times[row])
        at = write_hex(combine(combine(digests[row], position), time), 16, out, row * _DIGITS)
        write_hex(combine(position, time), _DIGITS - 16, out, at)
