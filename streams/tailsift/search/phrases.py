"""Finds pairs of words that occur together far more often than chance would have it."""

from collections.abc import Iterable
from typing import Literal

import msgspec
import numpy as np
import polars as pl
from scipy import sparse

from tailsift.search.encoded_columns import Integers
from tailsift.search.postings import Postings
from tailsift.search.spilling import Spool, Totals, detached, tally
from tailsift.search.vectors import Block
from tailsift.stats.arguments import Floats
from tailsift.stats.associations import phrase_score, pmi
from tailsift.stats.documents import Matrix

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
    words, (frequency, pairs) = postings.vocabulary, _count(postings, copies)
    first, second, counts = (each[pairs.data >= least] for each in (pairs.row, pairs.col, pairs.data))
    table = pl.DataFrame({"first": words.gather(first), "second": words.gather(second), "count": counts})
    return _best(table, frequency[first], frequency[second], frequency.sum(), by, limit)


def find_phrases_in_parts(
    parts: Iterable[tuple[Postings, Integers]], by: PhraseRank, least: int, limit: int, budget: float
) -> list[Phrase]:
    """The same as `find_phrases` gives for all the parts together, with the counts kept on disk."""
    all_words, all_pairs, total = tally(["word"], budget), tally(["first", "second"], budget), 0.0
    for postings, copies in parts:
        words, (frequency, pairs) = postings.vocabulary, _count(postings, copies)
        all_words.add(pl.DataFrame({"word": words, "count": frequency.astype(np.int64)}))
        named = {"first": words.gather(pairs.row), "second": words.gather(pairs.col), "count": pairs.data}
        all_pairs.add(pl.DataFrame(named))
        total += frequency.sum()

    # Each part of the pairs learns its words' counts by adding 0 to them.
    frequencies, kept = Totals(["word"], [pl.col("count").sum()], budget), Spool[pl.DataFrame]()
    for part in all_pairs.parts():
        if len(table := detached(part.filter(pl.col("count") >= least))):
            frequencies.add(_words_in(table))
            kept.append(table)
    for part in all_words.parts():
        frequencies.add(part.filter(pl.col("count") >= least))
    phrases: list[Phrase] = []
    for number, table in enumerate(kept):
        known = frequencies.of(number, _words_in(table))
        of_first, of_second = (
            table.select(word=name).join(known, on="word", maintain_order="left")["count"].to_numpy()
            for name in ("first", "second")
        )
        phrases = _in_order(phrases + _best(table, 1.0 * of_first, 1.0 * of_second, total, by, limit))[:limit]
    return phrases


def _count(postings: Postings, copies: Integers) -> tuple[Floats, Matrix]:
    """How often each word occurs, and each word after each other."""
    tokens, width, weights = postings.tokens, len(postings.vocabulary), copies[postings.value_ids]
    at = _neighbours(postings)
    pairs = sparse.csr_array((weights[at], (tokens[at], tokens[at + 1])), (width, width)).tocoo()
    return np.asarray(np.bincount(tokens, weights, width), np.float64), pairs


def _words_in(pairs: pl.DataFrame) -> pl.DataFrame:
    words = pl.concat([pairs["first"], pairs["second"]]).unique(maintain_order=True)
    return words.to_frame("word").with_columns(count=pl.lit(0, pl.Int64))


def _best(
    pairs: pl.DataFrame, of_first: Floats, of_second: Floats, total: float, by: PhraseRank, limit: int
) -> list[Phrase]:
    together, expected = pairs["count"].to_numpy(), of_first * of_second / max(total, 1)
    kept = np.flatnonzero(together > expected)
    counts = together[kept], of_first[kept], of_second[kept], total
    scores = np.asarray(phrase_score(*counts) if by == "tail" else pmi(*counts, power=_POWERS[by]))
    text = pl.concat_str("first", "second", separator=" ").alias("text")
    table = pairs[kept].select(text, "count", expected=expected[kept], score=scores.round(9))
    top = table.top_k(limit, by=["score", "count", "text"], reverse=[False, False, True])
    return _in_order(Phrase(*each) for each in top.rows())


def _in_order(phrases: Iterable[Phrase]) -> list[Phrase]:
    return sorted(phrases, key=lambda each: (-each.score, -each.count, each.text))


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
