"""Clusters requests by their terms, and clients by the terms of all their requests."""

from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl
from scipy import sparse

from tailsift import stats
from tailsift.search.clustering import Labels
from tailsift.search.index import corrections_of, find_typos
from tailsift.search.spilling import Spool, detached, tally
from tailsift.search.traffic.cluster_members import Matched, find_centres, label_clients, label_requests
from tailsift.search.traffic.dataset import Dataset
from tailsift.search.traffic.questions import Cluster, Clusters, ClustersAnswer, ClusterTerm
from tailsift.search.traffic.segments import Segments
from tailsift.search.traffic.summaries import requests_at
from tailsift.search.traffic.unmatched import unmatched_parts
from tailsift.search.vectors import TERM_KEY, TERM_SCHEMA
from tailsift.stats.arguments import Floats
from tailsift.stats.documents import Matrix

_TERMS_SHOWN = 5
_LEAST_SHARE = 0.3  # of a cluster's requests must have a term, for it to be shown


def find_clusters(dataset: Dataset, question: Clusters) -> ClustersAnswer:
    segments = dataset.segments
    typos = find_typos(segments, question.query)
    matched = Matched(segments, question.query, typos)
    found = ClustersAnswer(dataset.coverage, corrections_of(typos), matched.total, [], [])
    if question.query != "*":
        found.unmatched = unmatched_parts(segments, question.query, typos)
    if matched.total:
        found.sampled_requests, found.sampled_clients = len(matched.sampled_rows), len(matched.sampled_ips)
        requests, clients = find_centres(segments, matched, question.likeness)
        of_requests = _describe(segments, matched, label_requests(matched, requests), requests.scores)
        found.of_requests = sorted(of_requests, key=lambda cluster: -cluster.requests)[: question.limit]
        of_clients = _describe(
            segments, matched, label_clients(matched, clients, segments.budget), clients.scores
        )
        found.of_clients = sorted(of_clients, key=lambda cluster: -cluster.community)[: question.limit]
    return found


def _describe(
    segments: Segments, matched: Matched, labels: Iterable[Labels], scores: Floats
) -> Iterator[Cluster]:
    """Group 0 is the requests that are in no cluster, and each further group is a cluster."""
    count, grouped = len(scores) + 1, Spool[Labels]()
    sizes, stopped, clients = np.zeros((3, count), np.int64)
    spread, terms = tally(["first"], segments.budget, within="group"), TERM_SCHEMA.to_frame()
    for here, (index, members) in zip(labels, matched, strict=True):
        grouped.append(here + 1)
        groups = here.astype(np.int64) + 1
        sizes += (sizes_here := np.bincount(groups, minlength=count))
        stopped += np.bincount(groups[index.actions[members.rows] > 0], minlength=count)
        # A client that other segments have too is counted once they have all been seen.
        is_member = np.zeros((len(members.table), count), np.bool_)
        is_member[members.clients, groups] = True
        is_spread = members.table["segments"].to_numpy() > 1
        clients += is_member[~is_spread].sum(axis=0)
        places, of_spread = np.nonzero(is_member[is_spread])
        firsts = members.table["first"].to_numpy()[is_spread][places]
        spread.add(pl.DataFrame({"first": firsts, "group": of_spread}).with_columns(count=1))
        # A term that is frequent in a cluster is frequent in its part of some segment.
        counts = index.terms.summed(members.rows, groups, count).tocoo()
        is_frequent = (counts.row > 0) & (counts.data >= _LEAST_SHARE * sizes_here[counts.row] - 1e-6)
        terms = detached(pl.concat([terms, index.terms.term_table[counts.col[is_frequent]]]).unique())
    for part in spread.parts():
        clients += np.bincount(part["group"], minlength=count)

    terms = terms.sort(TERM_KEY)
    df = sum((index.terms.over(terms).df for index in segments), np.zeros(len(terms)))
    totals, examples, to_middle = sparse.csr_array((count, len(terms))), np.zeros(count, np.int64), sizes // 2
    queries: dict[int, str | None] = {}
    for (index, members), stored in zip(matched, grouped, strict=True):
        totals += index.terms.over(terms).summed(members.rows, stored.astype(np.int64), count)
        sizes_here = np.bincount(stored, minlength=count)
        for group in np.flatnonzero((to_middle >= 0) & (to_middle < sizes_here)):
            examples[group] = index.first + int(members.rows[stored == group][to_middle[group]])
            queries[int(group)] = index.query_for(members.rows[stored == group])
        to_middle -= sizes_here
    shown = np.flatnonzero(sizes[1:]) + 1
    for group, example in zip(shown, requests_at(segments, examples[shown]), strict=True):
        size, own = int(sizes[group]), totals[[group]].sorted_indices()
        marks = _distinctive_terms(terms["term"], df, segments.size, own, size)
        community = round(float(scores[group - 1]), 1)
        yield Cluster(
            size, int(clients[group]), int(stopped[group]), community, marks, example, queries[int(group)]
        )


def _distinctive_terms(texts: pl.Series, df: Floats, total: int, own: Matrix, size: int) -> list[ClusterTerm]:
    """The terms that are most significantly more common in a cluster than in all the traffic."""
    is_frequent = own.data >= _LEAST_SHARE * size
    terms, counts = own.indices[is_frequent], own.data[is_frequent]
    df = df[terms]
    tails = np.asarray(stats.tail_score(df / total, size, counts))
    here, elsewhere = (counts / size).tolist(), ((df - counts) / max(total - size, 1)).tolist()
    return [
        ClusterTerm(texts[int(terms[at])], round(here[at], 4), round(elsewhere[at], 4))
        for at in np.argsort(-tails, kind="stable")[:_TERMS_SHOWN]
        if here[at] > elsewhere[at]
    ]
