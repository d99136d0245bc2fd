"""Gives a query to a set of requests that no other query describes, such as a cluster.

Asking the question again would not do, because a running tailsift's clusters change with every request.
"""

import hashlib

import cramjam
import numpy as np

from tailsift.search.encoded_columns import Integers, Mask

_MOST_BYTES, _BYTES_AN_ENTRY = 8 << 20, 256


class SavedSets:
    """A set is kept as the gaps between its requests' serial numbers. The least recently saved go first."""

    def __init__(self) -> None:
        self._packed, self._size = dict[str, bytes](), 0

    def save(self, serials: Integers) -> str:
        """Return its name. `serials` are in order."""
        packed = bytes(cramjam.zstd.compress(np.diff(serials, prepend=0).tobytes(), 1))
        name = hashlib.sha256(packed).hexdigest()[:12]
        if self._packed.pop(name, None) is None:
            self._size += len(packed) + _BYTES_AN_ENTRY
        while self._packed and self._size > _MOST_BYTES:
            self._size -= len(self._packed.pop(next(iter(self._packed)))) + _BYTES_AN_ENTRY
        self._packed[name] = packed
        return name

    def holds(self, name: str, serials: Integers) -> Mask | None:
        """Which of these requests are in the set, or None if it is not kept."""
        if (packed := self._packed.get(name)) is None:
            return None
        return np.isin(serials, np.frombuffer(bytes(cramjam.zstd.decompress(packed)), np.int64).cumsum())
