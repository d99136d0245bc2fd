"""Weighs the terms of each segment of a collection by their frequencies in the whole of it."""

import numpy as np
import polars as pl
from scipy import sparse

from tailsift.search.spilling import Totals, detached
from tailsift.search.vectors import TERM_KEY, Block, Vectors
from tailsift.stats.documents import Matrix

_SUMS = [pl.col("df").sum(), pl.col("cf").sum()]


class Frequencies:
    """Add every segment's vectors, in order, and then take a `view` of any of them.

    `query` has a row for each time that a term occurs in it. Most scores depend only on the frequencies of
    those terms. Those of all terms take far longer to find, and are found only if `of_all` is set.
    """

    def __init__(self, query: pl.DataFrame, of_all: bool, budget: float) -> None:
        self._query, self._all = query, Totals(TERM_KEY, _SUMS, budget) if of_all else None
        self._asked = query.clear().with_columns(df=0.0, cf=0.0)
        self._documents, self._tokens = 0, np.zeros(1)  # the tokens of each block

    def add(self, vectors: Vectors) -> None:
        table = _table_of(vectors)
        found = table.join(self._query, on=TERM_KEY, how="semi")
        self._asked = detached(pl.concat([self._asked, found]).group_by(TERM_KEY).agg(_SUMS))
        self._documents += vectors.size
        self._tokens = self._tokens + np.bincount(table["block"], vectors.cf, len(vectors.blocks))
        if self._all:
            self._all.add(table)

    def view(self, number: int, vectors: Vectors) -> tuple[Vectors, Matrix]:
        """Vectors that score a segment's rows as those of the whole collection would, and the query.

        Each block gains the query's terms that it lacks, and one term that stands for all the other tokens.
        """
        table = self._all.of(number, _table_of(vectors)) if self._all else _table_of(vectors)
        lacking = self._asked.join(table, on=TERM_KEY, how="anti").sort(TERM_KEY)
        table = pl.concat([table.update(self._asked, on=TERM_KEY, maintain_order="left"), lacking])
        others = self._tokens - np.bincount(table["block"], table["cf"], len(self._tokens))
        rest = {"block": range(len(others)), "term": "", "df": 0.0, "cf": others}
        table = pl.concat([table, pl.DataFrame(rest, table.schema)]).sort("block", maintain_order=True)
        blocks = []
        for (column, counts, _), terms in zip(vectors.blocks, table.partition_by("block"), strict=True):
            wider = sparse.csr_array(
                (counts.data, counts.indices, counts.indptr), (counts.shape[0], len(terms))
            )
            blocks.append(Block(column, wider, terms["term"]))
        view = Vectors(blocks, (table["df"].to_numpy(), self._documents))
        view.cf = table["cf"].to_numpy()
        return view, view.bag_of(self._query)


def _table_of(vectors: Vectors) -> pl.DataFrame:
    return vectors.term_table.with_columns(df=vectors.df.astype(np.float64), cf=vectors.cf.astype(np.float64))
