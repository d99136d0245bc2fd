"""Finds pairs of words that occur together far more often than chance would have it."""

from collections.abc import Iterable
from typing import Literal

import msgspec
import numpy as np
import polars as pl
from scipy import sparse

from tailsift.search.encoded_columns import Integers
from tailsift.search.postings import Postings
from tailsift.search.vectors import Block
from tailsift.stats.associations import phrase_score, pmi

PhraseRank = Literal["tail", "pmi", "pmi2", "pmi3"]
_POWERS = {"pmi": 1, "pmi2": 2, "pmi3": 3}


class Phrase(msgspec.Struct, frozen=True):
    text: str
    count: int
    expected: float  # the count if the two words were independent
    score: float


def find_phrases(
    postings: Postings, copies: Integers, by: PhraseRank, least: int, limit: int
) -> list[Phrase]:
    """`copies` says how often each distinct value counts. A phrase must occur at least `least` times."""
    tokens, words, weights = postings.tokens, postings.vocabulary, copies[postings.value_ids]
    frequency, at = np.bincount(tokens, weights, len(words)), _neighbours(postings)
    pairs = sparse.csr_array((weights[at], (tokens[at], tokens[at + 1])), (len(words), len(words))).tocoo()
    expected = frequency[pairs.row] * frequency[pairs.col] / max(frequency.sum(), 1)
    kept = np.flatnonzero((pairs.data >= least) & (pairs.data > expected))
    counts = pairs.data[kept], frequency[pairs.row[kept]], frequency[pairs.col[kept]], frequency.sum()
    scores = np.asarray(phrase_score(*counts) if by == "tail" else pmi(*counts, power=_POWERS[by]))
    order = np.lexsort((-counts[0], -scores.round(9)))[:limit]
    texts = words.gather(pairs.row[kept[order]]) + " " + words.gather(pairs.col[kept[order]])
    figures = (each.tolist() for each in (counts[0][order], expected[kept[order]], scores[order]))
    return list(map(Phrase, texts, *figures))


def biword_block(postings: Postings, biwords: Iterable[tuple[str, str]]) -> Block:
    """Count each pair of words as one more term. Pairs that never occur are left out."""
    width, at = len(postings.vocabulary), _neighbours(postings)
    wanted = [a * width + b for one, two in biwords for a in postings.find(one) for b in postings.find(two)]
    keys = postings.tokens[at].astype(np.int64) * width + postings.tokens[at + 1]
    is_wanted = np.isin(keys, wanted)
    found, numbers = np.unique(keys[is_wanted], return_inverse=True)
    shape = len(postings.column.values), len(found)
    counts = sparse.csr_array((np.ones(len(numbers)), (postings.value_ids[at[is_wanted]], numbers)), shape)
    firsts, seconds = (postings.vocabulary.gather(each) for each in np.divmod(found, max(width, 1)))
    return Block(postings.column, counts, pl.Series(firsts + " " + seconds))


def _neighbours(postings: Postings) -> Integers:
    """The positions that have a next word in the same value."""
    return np.flatnonzero(postings.value_ids[:-1] == postings.value_ids[1:])
