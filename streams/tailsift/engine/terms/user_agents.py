"""Finds the browser, its version, the platform and any robot's name in a user agent.

One pass over a trie looks for some 1,500 words. A regular expression took 50 microseconds a user agent.
"""

import functools
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailsift.engine.terms.known_robots import ROBOT_HINTS, known_robots
from tailsift.engine.terms.slots import Sender, Slot
from tailsift.engine.terms.urls import Spans, mark
from tailsift.kernels.compiler import step
from tailsift.kernels.intrinsics import word_at
from tailsift.kernels.text import Bytes, Record

# Edge also says Chrome, and Android also says Linux, so a later word in each list outranks an earlier one.
_BROWSERS = (
    "AppleWebKit/,Version/,Trident/,MSIE ,Firefox/,Chrome/,CriOS/,FxiOS/,Edge/,Edg/,EdgA/,EdgiOS/,"
    "OPR/,Opera/,SamsungBrowser/,YaBrowser/,UCBrowser/,Vivaldi/"
)
BROWSERS = _BROWSERS.split(",")
_PLATFORMS = ("Linux", "Macintosh", "Windows", "CrOS", "Android", "iPhone", "iPad")
_BROWSER_PREFIXES = ("^Mozilla/", "^Opera/")
_LIKE = np.frombuffer(b"like ", np.uint8)
_ZERO, _NINE = b"09"
_SPREAD = np.uint64(0x9E3779B1)  # Knuth's multiplier for hashing


class Meaning(IntEnum):
    BROWSER = 0
    PLATFORM = 1
    BROWSER_PREFIX = 2
    ROBOT_HINT = 3
    ROBOT = 4


class Vocabulary(NamedTuple):
    """A trie. Node 0 is the root, and no byte leads back to it."""

    letters: Bytes  # a byte's column in `children`
    children: NDArray[np.uint16]
    words: NDArray[np.void]  # the word that ends at each node
    may_start: NDArray[np.bool_]  # by the hash of four bytes: whether a word may begin with them


_WORD = np.dtype([("meaning", "i1"), ("at_start", "?"), ("rank", "i2")])


@functools.cache
def vocabulary() -> Vocabulary:
    entries = [
        (spelling, Meaning.ROBOT, number)
        for number, robot in enumerate(known_robots())
        for spelling in robot.spellings
    ]
    for meaning, listed in zip(Meaning, (BROWSERS, _PLATFORMS, _BROWSER_PREFIXES, ROBOT_HINTS), strict=False):
        entries += [(word, meaning, rank) for rank, word in enumerate(listed)]
    edges: dict[int, int] = {}  # from a node and a byte, as one number
    ends = {}
    for word, meaning, rank in entries:
        node = 0
        for byte in word.removeprefix("^").encode():
            node = edges.setdefault(node << 8 | byte, len(edges) + 1)
        ends[node] = (int(meaning), word.startswith("^"), rank)
    parents, used = np.divmod(np.fromiter(edges, np.int64), 256)
    is_used = np.bincount(used, minlength=256) > 0
    letters = (is_used.cumsum() * is_used).astype(np.uint8)
    children = np.zeros((len(edges) + 1, letters.max() + 1), np.uint16)
    children[parents, letters[used]] = np.arange(1, len(edges) + 1)
    words = np.zeros(len(children), _WORD)
    words["meaning"] = -1
    words[list(ends)] = list(ends.values())
    return Vocabulary(letters, children, words, _beginnings([word for word, _, _ in entries]))


def _beginnings(words: list[str]) -> NDArray[np.bool_]:
    """Few places in a user agent pass this test. At the others, a walk would soon end at a wrong branch."""
    heads = [word.removeprefix("^").encode()[:4] for word in words]
    may_start = np.zeros(2**16, np.bool_)
    for size in set(map(len, heads)):
        known = np.array([int.from_bytes(head, "little") for head in heads if len(head) == size], np.uint64)
        any_rest = np.arange(256 ** (4 - size), dtype=np.uint64) << np.uint64(8 * size)
        may_start[_hash_of_four(known[:, None] | any_rest)] = True
    return may_start


@step
def _hash_of_four(word: Any) -> Any:
    """Of a word's first four bytes, in 16 bits. Python may give it an array."""
    return (word << np.uint64(32)) * _SPREAD >> np.uint64(48)


@step
def _follows_like(text: Bytes, start: int, at: int) -> bool:
    """Feed readers say that they are "like" another robot, which is no claim to be it."""
    matches = at - start >= len(_LIKE)
    for place in range(len(_LIKE) * matches):
        matches &= text[at - len(_LIKE) + place] == _LIKE[place]
    return matches


@step
def split_agent(text: Bytes, start: int, end: int, known: Vocabulary, spans: Spans, facts: Record) -> None:
    browser = platform = -1
    poses_as_browser, hints_at_robot, robot_length = start == end, False, 0
    for first in range(start, end):
        if not known.may_start[_hash_of_four(word_at(text, first))]:  # `text` has room after its fields.
            continue
        node, at = np.uint16(0), first
        while at < end:
            node = known.children[node, known.letters[text[np.uint64(at)]]]
            at += 1
            if node == 0:
                break
            word = known.words[node]
            if word.meaning < 0 or (word.at_start and first > start):
                continue
            if word.meaning == Meaning.BROWSER and word.rank > browser:
                browser, digits = word.rank, at
                while digits < end and _ZERO <= text[digits] <= _NINE:
                    digits += 1
                mark(spans, Slot.BROWSER.value, first, at - 1)
                mark(spans, Slot.VERSION.value, first, digits)
            elif word.meaning == Meaning.PLATFORM and word.rank > platform:
                platform = word.rank
                mark(spans, Slot.PLATFORM.value, first, at)
            elif (
                word.meaning == Meaning.ROBOT
                and at - first > robot_length
                and not _follows_like(text, start, first)
            ):
                facts.robot, robot_length = word.rank, at - first
            poses_as_browser |= word.meaning == Meaning.BROWSER_PREFIX
            hints_at_robot |= word.meaning >= Meaning.ROBOT_HINT
    if hints_at_robot:
        facts.sender = Sender.ROBOT.value
    elif not poses_as_browser or (browser < 0 and start < end):
        facts.sender = Sender.APP.value
