"""A column of byte strings, held as start and end positions in one array so that nothing is copied."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailsift.kernels.text import Bytes, Text

Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]

_DASH = ord("-")
_NUL = np.frombuffer(b"\0", np.uint8)  # stands in for no data, from which `take` cannot read


class Spans(NamedTuple):
    """Span `i` is `data[starts[i]:ends[i]]`. `data` is read-only and all three are contiguous."""

    data: Bytes
    starts: Integers
    ends: Integers

    @classmethod
    def of(cls, texts: Sequence[bytes]) -> "Spans":
        sizes = np.fromiter(map(len, texts), np.int64, len(texts))
        ends = sizes.cumsum()
        return cls(np.frombuffer(b"".join(texts) or b"\0", np.uint8), ends - sizes, ends)

    @classmethod
    def over(cls, text: Text) -> "Spans":
        return cls(text.data if len(text.data) else _NUL, text.offsets[:-1], text.offsets[1:])

    def total_bytes(self) -> int:
        return int((self.ends - self.starts).sum())

    def text(self, row: int) -> bytes:
        return self.data[self.starts[row] : self.ends[row]].tobytes()

    def take(self, rows: Integers | slice) -> "Spans":
        return Spans(self.data, self.starts[rows], self.ends[rows])

    def copy(self) -> "Spans":
        """The same spans of the same bytes, with bounds that may be changed in place."""
        return Spans(self.data, self.starts.copy(), self.ends.copy())

    def put(self, rows: Integers, others: "Spans") -> None:
        self.starts[rows], self.ends[rows] = others.starts, others.ends

    def where(self, kept: Flags, others: "Spans") -> "Spans":
        """These spans where `kept`, and elsewhere the others, which lie in the same bytes."""
        starts, ends = np.where(kept, self.starts, others.starts), np.where(kept, self.ends, others.ends)
        return Spans(self.data, starts, ends)

    def only(self, kept: Flags) -> "Spans":
        """These spans where `kept`, and empty ones elsewhere."""
        return Spans(self.data, self.starts, np.where(kept, self.ends, self.starts))

    def otherwise(self, others: "Spans") -> "Spans":
        return self.where(self.has_value(), others)

    def has_value(self) -> Flags:
        """Which spans are neither empty nor "-"."""
        present: Flags = self.ends - self.starts > (self.byte(0) == _DASH)
        return present

    def byte(self, place: int) -> Bytes:
        """Each span's byte at this place, from its end if negative; 0 if it is too short."""
        found = self.data.take((self.ends if place < 0 else self.starts) + place, mode="clip")
        return np.where(self.ends - self.starts > max(place, ~place), found, np.uint8(0))

    def without(self, *, first: bytes) -> "Spans":
        """The spans with this first byte stripped, where they have it."""
        return Spans(self.data, self.starts + (self.byte(0) == ord(first)), self.ends)


def read_only(data: Bytes) -> Bytes:
    view = data.view()
    view.flags.writeable = False
    return view


def written_by(kernel: Callable[..., None], *arguments: object, rows: int, room: int) -> Text:
    """Run a kernel that fills its last argument with `rows` texts, of at most `room` bytes in all."""
    out = Text(np.empty(room, np.uint8), np.zeros(rows + 1, np.int64))
    kernel(*arguments, out)
    return Text(read_only(out.data[: out.offsets[-1]]), out.offsets)
