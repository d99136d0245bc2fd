"""Clusters documents by similarity, and gives each cluster a community score.

A sample is clustered by average linkage on cosines. Every document then joins the cluster with which it has
the highest mean cosine, if that is high enough.
"""

from collections.abc import Iterable

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import sparse

from tailsift.search.encoded_columns import Codes, Integers
from tailsift.search.spilling import detached, tally
from tailsift.search.vectors import TERM_KEY, Vectors, unit_rows, weigh
from tailsift.stats.arguments import Floats
from tailsift.stats.associations import community_scores
from tailsift.stats.documents import Matrix

Labels = NDArray[np.int8]  # each document's cluster, or -1

SAMPLE = 2000
_MOST_CLUSTERS = 40
_NEIGHBOURS = 10
_LEAST_SHARE = 0.003
_MOST_ENTRIES = 500_000  # of a sample's matrix; a few crawlers can share millions of URLs
_ROWS_AT_ONCE = 100


def sample_of(keys: pl.Series) -> pl.Series:
    """The distinct keys with the lowest hashes. So a sample of samples is the sample of the whole."""
    frame = keys.to_frame("key")
    order = pl.col("key").hash(), "key"
    return detached(frame.bottom_k(SAMPLE, by=order).sort(order))["key"]


class SampleTerms:
    """Gathers the term counts of a sample, whose members may be spread over several sets of vectors."""

    def __init__(self, size: int, budget: float) -> None:
        self._size, self._entries = size, tally(TERM_KEY, budget, within="member")

    def add(self, vectors: Vectors, rows: Codes, members: Integers) -> None:
        """`members` says to which member of the sample each row belongs."""
        counts = vectors.summed(rows, members, self._size).tocoo()
        figures = {"member": counts.row.astype(np.int32), "count": counts.data.astype(np.float64)}
        self._entries.add(vectors.term_table[counts.col].with_columns(**figures))

    def shared(self) -> tuple[pl.DataFrame, Matrix]:
        """The terms that several members have, and each member's counts of them.

        Terms that hardly repeat have a high idf, and would outweigh what documents share.
        """
        kept: list[pl.DataFrame] = []
        for part in self._entries.parts():
            part = part.with_columns(holders=pl.len().over(TERM_KEY))
            kept.append(part.filter(pl.col("holders") >= max(2, _LEAST_SHARE * self._size)))
            if sum(map(len, kept)) > _MOST_ENTRIES:
                entries = pl.concat(kept).sort("holders", *TERM_KEY, descending=[True, False, False])
                kept = [entries.filter(pl.int_range(pl.len()).min().over(TERM_KEY) < _MOST_ENTRIES)]
            kept[-1] = detached(kept[-1])
        entries = pl.concat(kept)
        terms = entries.select(TERM_KEY).unique().sort(TERM_KEY)
        entries = entries.join(terms.with_row_index(), on=TERM_KEY)
        counts, members, columns = (entries[name].to_numpy() for name in ("count", "member", "index"))
        return terms, sparse.csr_array((counts, (members, columns)), (self._size, len(terms)))


class Centres:
    """The clusters of a sample, from its `counts` of `terms`. `collection` gives their df, and its size."""

    def __init__(
        self, terms: pl.DataFrame, counts: Matrix, collection: tuple[Floats, int], likeness: float
    ) -> None:
        from scipy.cluster import hierarchy  # slow to import, and needed nowhere else

        self.terms, self._collection, self._likeness = terms, collection, likeness
        self._centres = sparse.csr_array((0, len(terms)))
        self.scores: Floats = np.zeros(0)  # each one's community score, among the sample's nearest neighbours
        if counts.shape[0] < 2:
            return
        units = unit_rows(weigh(counts, *collection))
        distances, graph = _compare(units, np.random.default_rng(0))
        clusters = hierarchy.fcluster(hierarchy.linkage(distances, "average"), 1 - likeness, "distance")
        sizes = np.bincount(clusters)
        largest = np.argsort(-sizes, kind="stable")[:_MOST_CLUSTERS]
        largest = largest[sizes[largest] > 1, None]
        self._centres = sparse.csr_array((clusters == largest) / sizes[largest]) @ units
        scores = community_scores(graph, self.label_counts(counts))
        self.scores = np.pad(scores, (0, len(largest) - len(scores)))

    def label_rows(self, vectors: Vectors, rows: Codes) -> Labels:
        vectors = vectors.over(self.terms, self._collection)
        centres = (self._centres[[label]] for label in range(self._centres.shape[0]))
        return self._nearest((vectors.along(centre, rows) for centre in centres), len(rows))

    def label_counts(self, counts: Matrix) -> Labels:
        """For documents that are given as counts of `terms`."""
        units = unit_rows(weigh(counts.sorted_indices(), *self._collection))
        return self._nearest(
            (units @ self._centres.T.toarray()).T.astype(np.float32, order="C"), counts.shape[0]
        )

    def _nearest(self, means: Iterable[NDArray[np.float32]], size: int) -> Labels:
        labels, highest = np.full(size, -1, np.int8), np.full(size, self._likeness, np.float32)
        for label, cosines in enumerate(means):
            np.putmask(labels, cosines > highest, label)
            np.maximum(highest, cosines, out=highest)
        return labels


def cluster_documents(vectors: Vectors, likeness: float) -> tuple[Labels, Floats]:
    """Each document's cluster, and each cluster's community score."""
    rows = np.arange(vectors.size, dtype=np.uint32)
    chosen = sample_of(pl.Series(rows)).to_numpy()
    sample = SampleTerms(len(chosen), np.inf)
    sample.add(vectors, chosen, np.arange(len(chosen)))
    terms, counts = sample.shared()
    centres = Centres(terms, counts, (vectors.over(terms).df, vectors.size), likeness)
    return centres.label_rows(vectors, rows), centres.scores


def _compare(units: Matrix, random: np.random.Generator) -> tuple[Floats, Matrix]:
    """The condensed distance matrix that `linkage` takes, and the nearest-neighbour graph."""
    size, by_term = units.shape[0], units.T.tocsr()
    distances, filled, edges = np.empty(size * (size - 1) // 2), 0, []
    for start in range(0, size, _ROWS_AT_ONCE):
        cosines = (units[start : start + _ROWS_AT_ONCE] @ by_term).toarray()
        for row, line in enumerate(cosines, start):
            distances[filled : (filled := filled + size - row - 1)] = np.maximum(1 - line[row + 1 :], 0)
            line[row] = 0
        # Ties are broken at random, or many copies of one document would all point at the same few.
        order = np.argsort(1e-9 * random.random(cosines.shape) - cosines)
        np.put_along_axis(cosines, order[:, _NEIGHBOURS:], 0, axis=1)
        edges.append(sparse.csr_array(cosines))
    return distances, sparse.vstack(edges)
