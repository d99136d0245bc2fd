"""Keeps the texts of sampled terms in a ring buffer, so that a term's hash can be turned back into text."""

import numpy as np
from numpy.typing import NDArray

from tailsift.engine.layout import Scratch, State
from tailsift.engine.terms.slots import JUDGED_SLOTS
from tailsift.engine.windows.table import places_of
from tailsift.kernels.compiler import step
from tailsift.kernels.intrinsics import copy_bytes
from tailsift.kernels.text import Bytes, Record

LONGEST_TEXT = 511  # a longer one is kept as its prefix
_MARGIN = LONGEST_TEXT + 2


@step
def keep_texts(scratch: Scratch, spans: NDArray[np.int32], text: Bytes, shard: Record, ring: Bytes) -> None:
    size = len(ring) - _MARGIN
    for slot in range(JUDGED_SLOTS):
        row, start = scratch.rows[slot], spans[slot, 0]
        length = min(spans[slot, 1] - start, LONGEST_TEXT)
        if length and (row.text_at == 0 or shard.text_end - row.text_at > size // 2):
            at = shard.text_end % size
            ring[at], ring[at + 1] = length >> 8, length & 255
            copy_bytes(ring, at + 2, text, start, length)
            row.text_at = shard.text_end + 1
            shard.text_end += length + 2


def texts_of(state: State, short_keys: NDArray[np.uint32]) -> list[str | None]:
    """None where the text is no longer known."""
    places = places_of(state.terms.keys, short_keys)
    size, end = len(state.texts) - _MARGIN, int(state.shard["text_end"][0])
    ring, texts = state.texts.data, list[str | None]()
    for place, position in zip(places.tolist(), state.terms.rows["text_at"][places].tolist(), strict=True):
        if place < 0 or position == 0 or end - position >= size - _MARGIN:
            texts.append(None)
            continue
        at = (position - 1) % size + 2
        texts.append(str(ring[at : at + (ring[at - 2] << 8 | ring[at - 1])], "utf-8", "ignore"))
    return texts
