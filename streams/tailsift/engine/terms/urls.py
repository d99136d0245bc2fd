"""Finds the terms in a URL and in a referer. New text, such as a template, is written at `free`."""

import numpy as np
from numpy.typing import NDArray

from tailsift.engine.terms.slots import Slot
from tailsift.kernels.compiler import step
from tailsift.kernels.intrinsics import copy_bytes
from tailsift.kernels.text import Bytes

Spans = NDArray[np.int32]

_SLASH, _QUESTION, _AND, _EQUALS, _STAR, _HYPHEN = b"/?&=*-"
# Links in mail and adverts carry these, with a value that is new for every reader. Compared by prefix.
_TAGS = (
    "utm_ mc_cid mc_eid fbclid gclid gclsrc gbraid wbraid gad_ dclid msclkid twclid ttclid yclid igshid "
    "srsltid mkt_tok _hsenc _hsmi _ga= _gl= _kx= ck_subsc vero_ oly_ mtm_ pk_"
)
TRACKING_KEYS = _TAGS.split()
_LONGEST_NAME = 20  # a longer segment is a title or an id
# How far a byte goes towards making its segment a variable one; 2 is enough.
_VARIABILITY = np.array([2 * (chr(c) in "0123456789%,") + (c == _HYPHEN) for c in range(256)])


def packed(words: list[str]) -> NDArray[np.int64]:
    """Words of up to eight bytes as numbers, which a kernel compares at once."""
    return np.array([int.from_bytes(word.encode()) for word in words])


_TRACKING = packed(TRACKING_KEYS)


@step
def find(text: Bytes, start: int, end: int, byte: int) -> int:
    while start < end and text[start] != byte:
        start += 1
    return start


@step
def mark(spans: Spans, slot: int, start: int, end: int) -> None:
    spans[slot, 0], spans[slot, 1] = start, end


@step
def split_path(text: Bytes, start: int, end: int, spans: Spans, free: int) -> int:
    """Mark the first four segments, and the template: `/shop/4711/reviews` gives `/shop/*/reviews`."""
    template, found = free, 0
    while start < end:
        stop = find(text, start, end, _SLASH)
        if stop > start and found < 4:
            mark(spans, Slot.SEGMENT_2.value + found - 1 if found else Slot.SECTION.value, start, stop)
            found += 1
        free = _write_shape(text, start, stop, free)
        if stop < end:
            text[free] = _SLASH
            free += 1
        start = stop + 1
    mark(spans, Slot.TEMPLATE.value, template, free)
    return free


@step
def split_query(text: Bytes, path: int, question: int, end: int, spans: Spans, free: int) -> int:
    """Mark the first four keys, and the URL without tracking parameters if any others are left."""
    url, found, start = free, 0, question + 1
    free = _copy(text, path, question, free)
    while start < end:
        stop = find(text, start, end, _AND)
        if stop > start and not _is_tracking(text, start, stop):
            text[free] = _AND if found else _QUESTION
            free = _copy(text, start, stop, free + 1)
            mark(spans, Slot.URL.value, url, free)
            if found < 4:
                slot = Slot.QUERY_KEY_2.value + found - 1 if found else Slot.QUERY_KEY.value
                mark(spans, slot, start, find(text, start, stop, _EQUALS))
            found += 1
        start = stop + 1
    return free


@step
def _is_tracking(text: Bytes, start: int, end: int) -> bool:
    prefix = 0
    for at in range(start, min(end, start + 8)):
        prefix = prefix << 8 | text[at]
        if at >= start + 2 and is_among(prefix, _TRACKING):
            return True
    return False


@step
def is_among(word: int, words: NDArray[np.int64]) -> bool:
    found = False
    for place in range(len(words)):
        found |= words[place] == word
    return found


@step
def _write_shape(text: Bytes, start: int, end: int, free: int) -> int:
    variability = 2 if end - start > _LONGEST_NAME else 0
    for at in range(start, min(end, start + _LONGEST_NAME)):
        variability += _VARIABILITY[text[at]]
    if variability < 2:
        return _copy(text, start, end, free)
    text[free] = _STAR
    return free + 1


@step
def _copy(text: Bytes, start: int, end: int, free: int) -> int:
    copy_bytes(text, free, text, start, end - start)
    return free + end - start
