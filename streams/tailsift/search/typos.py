"""Corrects a query word that no document has, to the nearest word by edit distance and then frequency."""

from collections import Counter
from collections.abc import Iterable

import msgspec
import polars as pl
from rapidfuzz import process
from rapidfuzz.distance import OSA

from tailsift.search.postings import Postings

_SHORTEST, _TWO_EDITS_FROM = 3, 5


class Correction(msgspec.Struct, frozen=True):
    typed: str
    corrected: str


def may_be_typo(word: str) -> bool:
    """A word with a digit is a number or an id."""
    return len(word) >= _SHORTEST and not any(map(str.isdigit, word))


def operator_like(word: str) -> str | None:
    """The operator that a word may be a slip for: it has the same letters, or capitals and one edit."""
    for operator in ("AND", "NOT", "OR"):
        if sorted(word.upper()) == sorted(operator) or (word.isupper() and OSA.distance(word, operator) == 1):
            return operator
    return None


class NearestWords:
    """The words at the least edit distance from one word, with their counts in the fields so far."""

    def __init__(self, word: str) -> None:
        self._word, self._edits = word, 1 if len(word) < _TWO_EDITS_FROM else 2
        self._counts = Counter[str]()

    def add(self, fields: Iterable[Postings]) -> None:
        for field in fields:
            near = field.spelling_candidates.filter(
                (pl.col("length").cast(int) - len(self._word)).abs() <= self._edits
            )
            words = near["word"].to_list()
            distances = process.cdist([self._word], words, scorer=OSA.distance, score_cutoff=self._edits)[0]
            if (least := int(distances.min(initial=self._edits))) < self._edits:
                self._edits, self._counts = least, Counter()
            self._counts.update(dict(near.filter(distances == self._edits).select("word", "count").rows()))

    def commonest(self) -> str | None:
        return min(self._counts, key=lambda word: (-self._counts[word], word), default=None)
