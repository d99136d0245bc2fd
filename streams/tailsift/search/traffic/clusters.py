"""Clusters requests by their terms, and clients by the terms of all their requests."""

from collections.abc import Iterator

import numpy as np

from tailsift import stats
from tailsift.search.clustering import Clustering, cluster_rows
from tailsift.search.encoded_columns import Codes, Column, Integers
from tailsift.search.traffic.dataset import Dataset
from tailsift.search.traffic.questions import Cluster, Clusters, ClustersAnswer, ClusterTerm
from tailsift.search.traffic.request_index import RequestIndex
from tailsift.search.traffic.summaries import requests_at
from tailsift.search.vectors import Block, Vectors
from tailsift.stats.documents import Matrix

_TERMS_SHOWN = 5
_LEAST_SHARE = 0.3  # of a cluster's requests must have a term, for it to be shown


def find_clusters(dataset: Dataset, question: Clusters) -> ClustersAnswer:
    index = dataset.index
    matches = index.match(question.query)
    rows = matches.selection.rows
    if not len(rows):
        return ClustersAnswer(dataset.coverage, matches.corrections, 0, [], [])
    terms, ips = index.terms, index.column("ip")
    addresses, clients = np.unique(ips.codes[rows], return_inverse=True)
    everyone = np.arange(len(addresses), dtype=np.uint32)
    asked = terms.summed(rows, clients, len(addresses))
    # The idf is taken over requests, because a scraper that rotates addresses can be most of the clients.
    block = Block(Column(ips.values.gather(addresses), everyone), asked, terms.terms)
    by_client = Vectors([block], (terms.df, index.size))
    labels, scores = cluster_rows(by_client, everyone, question.likeness)

    of_requests = _describe(index, rows, clients, cluster_rows(terms, rows, question.likeness))
    of_clients = _describe(index, rows, clients, Clustering(labels[clients], scores))
    largest = sorted(of_requests, key=lambda cluster: -cluster.requests)[: question.limit]
    tightest = sorted(of_clients, key=lambda cluster: -cluster.community)[: question.limit]
    return ClustersAnswer(dataset.coverage, matches.corrections, len(rows), largest, tightest)


def _describe(index: RequestIndex, rows: Codes, clients: Integers, found: Clustering) -> Iterator[Cluster]:
    counts = index.terms.summed(rows, found.labels + 1, len(found.scores) + 1)
    for label, score in enumerate(found.scores.tolist()):
        if len(members := np.flatnonzero(found.labels == label)):
            yield Cluster(
                requests=len(members),
                clients=int(np.count_nonzero(np.bincount(clients[members]))),
                stopped=int(np.count_nonzero(index.actions[rows[members]])),
                community=round(score, 1),
                marks=_distinctive_terms(index, counts[[label + 1]], len(members)),
                example=requests_at(index, rows[members[[len(members) // 2]]])[0],
            )


def _distinctive_terms(index: RequestIndex, own: Matrix, size: int) -> list[ClusterTerm]:
    """The terms that are most significantly more common in a cluster than in all the traffic."""
    is_frequent = own.data >= _LEAST_SHARE * size
    terms, counts = own.indices[is_frequent], own.data[is_frequent]
    df = index.terms.df[terms]
    tails = np.asarray(stats.tail_score(df / index.size, size, counts))
    here, elsewhere = (counts / size).tolist(), ((df - counts) / max(index.size - size, 1)).tolist()
    return [
        ClusterTerm(index.terms.terms[int(terms[at])], round(here[at], 4), round(elsewhere[at], 4))
        for at in np.argsort(-tails, kind="stable")[:_TERMS_SHOWN]
        if here[at] > elsewhere[at]
    ]
