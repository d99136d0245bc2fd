"""Clusters documents by similarity, and gives each cluster a community score.

A sample is clustered by average linkage on cosines. Every document then joins the cluster with which it has
the highest mean cosine, if that is high enough.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from tailsift.search.encoded_columns import Codes, Integers
from tailsift.search.vectors import Vectors, unit_rows
from tailsift.stats.arguments import Floats
from tailsift.stats.associations import community_scores
from tailsift.stats.documents import Matrix

SAMPLE = 2000
_MOST_CLUSTERS = 40
_NEIGHBOURS = 10
_LEAST_SHARE = 0.003
_ROWS_AT_ONCE = 100


class Clustering(NamedTuple):
    labels: Integers  # each row's cluster, or -1
    scores: Floats  # each cluster's community score, in the sample's nearest-neighbour graph


def cluster_rows(vectors: Vectors, rows: Codes, likeness: float) -> Clustering:
    from scipy.cluster import hierarchy  # slow to import, and needed nowhere else

    labels = np.full(len(rows), -1)
    if len(rows) < 2:
        return Clustering(labels, np.zeros(0))
    random = np.random.default_rng(0)
    sample = random.choice(len(rows), min(SAMPLE, len(rows)), replace=False)
    # Terms that hardly repeat have a high idf, and would outweigh what documents share.
    holders = np.bincount(vectors.counts(rows[sample]).indices, minlength=vectors.offsets[-1])
    vectors = vectors.only(holders >= max(2, _LEAST_SHARE * len(sample)))
    units = unit_rows(vectors.weigh(vectors.counts(rows[sample])))
    distances, graph = _compare(units, random)
    clusters = hierarchy.fcluster(hierarchy.linkage(distances, "average"), 1 - likeness, "distance")
    sizes = np.bincount(clusters)
    largest = [each for each in np.argsort(-sizes, kind="stable")[:_MOST_CLUSTERS] if sizes[each] > 1]

    highest = np.full(len(rows), likeness, np.float32)
    for label, cluster in enumerate(largest):
        centre = sparse.csr_array((clusters == cluster)[None] / sizes[cluster]) @ units
        means = vectors.along(centre, rows)
        is_nearer = means > highest
        labels[is_nearer], highest[is_nearer] = label, means[is_nearer]
    scores = community_scores(graph, labels[sample])
    return Clustering(labels, np.pad(scores, (0, len(largest) - len(scores))))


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
