"""Requests grouped by their terms, and clients by the terms of all that they asked for."""

import numpy as np

from tailsift import stats
from tailsift.search.clustering import Groups, find_groups
from tailsift.search.encoded_columns import Column
from tailsift.search.row_kernels import Codes, Integers
from tailsift.search.traffic.dataset import Source
from tailsift.search.traffic.questions import Clusters, Group, Grouped, Mark
from tailsift.search.traffic.request_index import Traffic
from tailsift.search.traffic.summaries import requests_at
from tailsift.search.vectors import Block, Vectors

_MARKS = 5
_LEAST_SHARE = 0.3  # of a group's requests, for a term to mark it


def find_clusters(source: Source, question: Clusters) -> Grouped:
    traffic = source.traffic
    matches = traffic.match(question.query)
    rows = matches.selection.rows
    if not len(rows):
        return Grouped(source.coverage, matches.corrections, 0, [], [])
    terms, ips = traffic.terms, traffic.column("ip")
    addresses, clients = np.unique(ips.codes[rows], return_inverse=True)
    everyone = np.arange(len(addresses), dtype=np.uint32)
    asked = terms.summed(rows, clients, len(addresses))
    # Rarity is among requests: a scraper that rotates can be most of the clients, and would look usual.
    block = Block(Column(ips.values.gather(addresses), everyone), asked, terms.terms)
    by_client = Vectors([block], (terms.df, traffic.size))
    labels, scores = find_groups(by_client, everyone, question.likeness)

    of_requests = _described(traffic, rows, clients, find_groups(terms, rows, question.likeness))
    of_clients = _described(traffic, rows, clients, Groups(labels[clients], scores))
    return Grouped(
        source.coverage,
        matches.corrections,
        len(rows),
        sorted(of_requests, key=lambda group: -group.requests)[: question.limit],
        sorted(of_clients, key=lambda group: -group.community)[: question.limit],
    )


def _described(traffic: Traffic, rows: Codes, clients: Integers, groups: Groups) -> list[Group]:
    counts = traffic.terms.summed(rows, groups.labels + 1, len(groups.scores) + 1)
    described = []
    for label, score in enumerate(groups.scores.tolist()):
        if len(members := np.flatnonzero(groups.labels == label)):
            own = counts[[label + 1]]
            described.append(
                Group(
                    requests=len(members),
                    clients=int(np.count_nonzero(np.bincount(clients[members]))),
                    stopped=int(np.count_nonzero(traffic.actions[rows[members]])),
                    community=round(score, 1),
                    marks=_marks(traffic, own.indices, own.data, len(members)),
                    example=requests_at(traffic, rows[members[[len(members) // 2]]])[0],
                )
            )
    return described


def _marks(traffic: Traffic, terms: Integers, counts: Integers, size: int) -> list[Mark]:
    """The terms that the group has most surely more of than all the traffic."""
    is_frequent = counts >= _LEAST_SHARE * size
    terms, counts = terms[is_frequent], counts[is_frequent]
    df = traffic.terms.df[terms]
    tails = np.asarray(stats.tail_score(df / traffic.size, size, counts))
    elsewhere = (df - counts) / max(traffic.size - size, 1)
    return [
        Mark(
            traffic.terms.terms[int(terms[at])],
            round(float(counts[at] / size), 4),
            round(float(elsewhere[at]), 4),
        )
        for at in np.argsort(-tails, kind="stable")[:_MARKS]
        if counts[at] / size > elsewhere[at]
    ]
