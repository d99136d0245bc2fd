"""Ranking and similarity, with documents as vectors of terms.

No matrix of all documents is built. Each term belongs to one field, so a document's vector is its values'
vectors side by side. A sum over terms is computed once for each distinct value, and then added up by row.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from tailsift.kernels.compiler import kernel
from tailsift.search.encoded_columns import Codes, Column, Integers, Scores
from tailsift.stats.arguments import Floats
from tailsift.stats.documents import Matrix, document_view, tfidf_weights
from tailsift.stats.similarity import tail_similarity
from tailsift.stats.weights import idf, log_tf

Measure = Literal["cosine", "jaccard", "summin", "tail"]
Scoring = Literal["tfidf", "tail", "cosine", "jaccard", "summin"]
_Gain = Callable[[Floats, Floats], Floats]  # a shared term's score, from its document and query weights

# A term is named by its block and its text. Its number holds only within one set of vectors.
TERM_SCHEMA = pl.Schema({"block": pl.UInt8(), "term": pl.String()})
TERM_KEY = TERM_SCHEMA.names()

_ROWS_AT_ONCE = 5000
_TINY = np.float32(1e-30)


class Block(NamedTuple):
    """The term counts of one field."""

    column: Column
    counts: Matrix  # [value, term]
    terms: pl.Series


class Vectors:
    """Terms are numbered across all blocks. A query is one row of counts, and weights are tf-idf."""

    def __init__(self, blocks: Sequence[Block], collection: tuple[Floats, int] | None = None) -> None:
        """`collection` gives the df and size of another set of documents, from which to take the idf."""
        self.blocks, self.size = blocks, len(blocks[0].column.codes)
        self._documents = self.size
        if collection:
            self.df, self._documents = collection
        self.offsets = np.cumsum([0, *(len(block.terms) for block in blocks)])

    @cached_property
    def terms(self) -> pl.Series:
        return pl.concat([block.terms for block in self.blocks], rechunk=True)

    @cached_property
    def term_table(self) -> pl.DataFrame:
        blocks = np.repeat(np.arange(len(self.blocks), dtype=np.uint8), np.diff(self.offsets))
        return pl.DataFrame({"block": blocks, "term": self.terms}, TERM_SCHEMA)

    @cached_property
    def df(self) -> Floats:
        return np.concatenate([block.column.totals @ block.counts.sign() for block in self.blocks])

    @cached_property
    def cf(self) -> Floats:
        return np.concatenate([block.column.totals @ block.counts for block in self.blocks])

    def summed(self, rows: Codes, groups: Integers, count: int) -> Matrix:
        """Sum the rows' term counts into `count` groups. The result is [group, term]."""

        def of_block(block: Block) -> Matrix:
            codes, shape = block.column.codes.take(rows), (count, block.counts.shape[0])
            if shape[0] * shape[1] > 4 * len(rows):
                return sparse.csr_array((np.ones(len(rows)), (groups, codes)), shape) @ block.counts
            cells = np.bincount(groups * shape[1] + codes, minlength=shape[0] * shape[1])  # avoids a sort
            return sparse.csr_array(cells.reshape(shape)) @ block.counts

        return sparse.hstack(list(map(of_block, self.blocks)), "csr")

    def over(self, terms: pl.DataFrame, collection: tuple[Floats, int] | None = None) -> "Vectors":
        """The same documents, with these terms and no others. They must be in the order of their blocks."""
        blocks = []
        for number, (column, counts, known) in enumerate(self.blocks):
            wanted = terms.filter(block=number).select("term")
            pairs = known.to_frame("term").with_row_index("old").join(wanted.with_row_index("new"), on="term")
            entries = np.ones(len(pairs), np.float32), (pairs["old"].to_numpy(), pairs["new"].to_numpy())
            choice = sparse.csr_array(entries, (len(known), len(wanted)))
            blocks.append(Block(column, counts @ choice, wanted["term"]))
        return Vectors(blocks, collection)

    def counts(self, rows: Codes | Integers) -> Matrix:
        return sparse.hstack([block.counts[block.column.codes[rows]] for block in self.blocks], "csr")

    def row(self, row: int) -> Matrix:
        """The same as `counts` for one document, but ten times as fast."""
        parts = [_stored_entries(block.counts, block.column.codes[[row]]) for block in self.blocks]
        terms = np.concatenate([part[0] + offset for part, offset in zip(parts, self.offsets, strict=False)])
        counts = np.concatenate([part[1] for part in parts])
        return sparse.csr_array((counts, terms, [0, len(terms)]), (1, self.offsets[-1]))

    def bag(self, terms: Iterable[int]) -> Matrix:
        """A query with these terms, each as often as it is given."""
        numbers, counts = np.unique(np.fromiter(terms, np.int64), return_counts=True)
        return sparse.csr_array((counts, numbers, [0, len(numbers)]), (1, self.offsets[-1]), np.float64)

    def bag_of(self, terms: pl.DataFrame) -> Matrix:
        """The same, for terms that are given by name. Unknown ones are left out."""
        return self.bag(self.term_table.with_row_index().join(terms, on=TERM_KEY)["index"])

    def weigh(self, counts: Matrix) -> Matrix:
        return weigh(counts, self.df, self._documents)

    def score(self, query: Matrix, by: Scoring, rows: Codes) -> Scores:
        """How well each of the rows answers the query."""
        if by in ("tfidf", "tail"):
            weights = self._tfidf if by == "tfidf" else self._document_view
            return self._overlap(query, weights, lambda theirs, _: theirs, rows)
        if by == "summin":
            return self._overlap(self.weigh(query), self._tfidf, np.minimum, rows)
        if by == "jaccard":
            shared = self._overlap(query, self._tfidf, lambda theirs, _: np.ones(len(theirs)), rows)
            either = self._of_rows(self._distinct_terms, rows) + max(query.nnz, 1) - shared
            return np.asarray(shared / either)
        return self.along(unit_rows(self.weigh(query)), rows)

    def along(self, direction: Matrix, rows: Codes) -> Scores:
        """The dot product of each row's unit vector with a row of weights."""
        products = self._overlap(direction, self._tfidf, np.multiply, rows)
        products /= self._of_rows(self._norms, rows)
        return products

    def similarity(self, query: Matrix, by: Measure, rows: Codes) -> Scores:
        if by != "tail":
            return self.score(query, by, rows)
        _, examples, kinds = np.unique(self._signatures(query, rows), return_index=True, return_inverse=True)
        scores = np.zeros(len(examples), np.float32)
        for start in range(0, len(examples), _ROWS_AT_ONCE):
            some = slice(start, start + _ROWS_AT_ONCE)
            scores[some] = tail_similarity(query, self.counts(rows[examples[some]]), self.cf)
        return scores[kinds]

    def _signatures(self, query: Matrix, rows: Codes) -> Integers:
        """Rows with the same signature have the same tail similarity, so one of each is scored.

        They differ only in terms that the query lacks and that are equally common.
        """
        kinds = self.cf.copy()
        kinds[query.indices] = -1.0 - query.indices
        signatures = np.zeros(len(rows), np.uint64)
        for block, offset in zip(self.blocks, self.offsets, strict=False):
            counts = block.counts
            entries = pl.DataFrame({"kind": kinds[offset + counts.indices], "count": counts.data})
            sums = np.concatenate([np.zeros(1, np.uint64), entries.hash_rows().to_numpy().cumsum()])
            signatures += np.diff(sums[counts.indptr])[block.column.codes[rows]]
        return signatures.view(np.int64)

    def _overlap(self, query: Matrix, weights: list[Matrix], gain: _Gain, rows: Codes) -> Scores:
        fields = []
        for block, by_term, offset in zip(self.blocks, weights, self.offsets, strict=False):
            is_here = (query.indices >= offset) & (query.indices < offset + len(block.terms))
            if is_here.any():
                values, theirs, lengths = _stored_entries(by_term, query.indices[is_here] - offset)
                gains = gain(theirs, np.repeat(query.data[is_here], lengths))
                weight = np.bincount(values, gains, by_term.shape[0]).astype(np.float32)
                fields += [(weight, block.column.codes)] if weight.any() else []
        while len(fields) % 3:
            fields.append((np.zeros_like(fields[-1][0]), fields[-1][1]))
        sums = np.zeros(len(rows), np.float32)
        for first in range(0, len(fields), 3):
            weights, codes = zip(*fields[first : first + 3], strict=True)
            _add_values(weights, codes, rows, sums)
        return sums

    def _of_rows(self, values: Scores, rows: Codes) -> Scores:
        return values if len(rows) == self.size else values.take(rows)  # rows are distinct and in order

    def _by_row(self, by_value: Iterable[Floats]) -> Scores:
        sums = np.zeros(self.size, np.float32)
        for block, weight in zip(self.blocks, by_value, strict=True):
            sums += weight.astype(np.float32)[block.column.codes]
        return sums

    def _by_term(self, weigh: Callable[[Matrix, Floats], Matrix], frequencies: Floats) -> list[Matrix]:
        parts = np.split(frequencies, self.offsets[1:-1])
        pairs = zip(self.blocks, parts, strict=True)
        return [weigh(block.counts, part).astype(np.float32).tocsc() for block, part in pairs]

    @cached_property
    def _tfidf(self) -> list[Matrix]:
        return self._by_term(lambda counts, df: tfidf_weights(counts, df, self._documents), self.df)

    @cached_property
    def _document_view(self) -> list[Matrix]:
        return self._by_term(document_view, self.cf)

    @cached_property
    def _norms(self) -> Scores:
        squares = self._by_row(weights.power(2, np.float64).sum(axis=1) for weights in self._tfidf)
        return np.maximum(np.sqrt(squares), _TINY)

    @cached_property
    def _distinct_terms(self) -> Scores:
        return self._by_row(np.diff(block.counts.indptr) for block in self.blocks)


def weigh(counts: Matrix, df: Floats, documents: int) -> Matrix:
    """The tf-idf weights. The cost depends on the rows' own terms, not on the vocabulary's size."""
    weights = log_tf(counts.data) * np.asarray(idf(df[counts.indices], documents))
    return sparse.csr_array((weights, counts.indices, counts.indptr), counts.shape)


def unit_rows(weights: Matrix) -> Matrix:
    rows = np.repeat(np.arange(weights.shape[0]), np.diff(weights.indptr))
    scaled = weights.data / np.maximum(np.sqrt(np.bincount(rows, weights.data**2)), _TINY)[rows]
    return sparse.csr_array((scaled, weights.indices, weights.indptr), weights.shape)


def _stored_entries(matrix: Matrix, lines: Codes | Integers) -> tuple[Integers, Floats, Integers]:
    """The indices, values and lengths of some CSR rows or CSC columns, without SciPy's slow checks."""
    starts, ends = matrix.indptr[lines], matrix.indptr[lines + 1]
    spans = list(map(slice, starts.tolist(), ends.tolist()))
    indices = np.concatenate([matrix.indices[span] for span in spans])
    return indices, np.concatenate([matrix.data[span] for span in spans]), ends - starts


@kernel
def _add_values(weights: tuple[Scores, ...], codes: tuple[Codes, ...], rows: Codes, sums: Scores) -> None:
    """Add three fields in one pass, because memory bandwidth is the limit.

    They are added from left to right, so that a field with no weight changes no rounding by being left out.
    """
    (one, two, three), (ones, twos, threes) = weights, codes
    for place in range(len(rows)):
        row = rows[place]
        sums[place] = sums[place] + one[ones[row]] + two[twos[row]] + three[threes[row]]
