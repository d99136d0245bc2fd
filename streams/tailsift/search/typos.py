"""Corrects a query word that no document has, to the nearest word by edit distance and then frequency."""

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


def correct(word: str, fields: Iterable[Postings]) -> str:
    """Return the word itself if nothing is near, or if it has a digit and so is a number or an id."""
    if len(word) < _SHORTEST or any(map(str.isdigit, word)):
        return word
    edits = 1 if len(word) < _TWO_EDITS_FROM else 2
    near = pl.concat(
        field.spelling_candidates.filter(pl.col("length").is_between(len(word) - edits, len(word) + edits))
        for field in fields
    )
    distances = process.cdist([word], near["word"].to_list(), scorer=OSA.distance, score_cutoff=edits)[0]
    ranked = (
        near.with_columns(distance=pl.Series(distances))
        .filter(pl.col("distance") <= edits)
        .group_by("word", "distance")
        .agg(pl.col("count").sum())
        .sort("distance", "count", "word", descending=[False, True, False])
    )
    return str(ranked["word"][0]) if len(ranked) else word
