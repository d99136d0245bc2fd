"""Finds the cluster of each request that matches a query, and the cluster of its client.

A client is the sum of its requests' terms, and those requests may be in many segments.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from tailsift.search.clustering import Centres, Labels, SampleTerms, sample_of
from tailsift.search.encoded_columns import Codes, Integers
from tailsift.search.index import Typos
from tailsift.search.spilling import Grouped, Spool, Totals, detached, tally
from tailsift.search.traffic.request_index import RequestIndex
from tailsift.search.traffic.segments import Segments

_CLIENTS_AT_ONCE = 2**15


class Members(NamedTuple):
    """The requests of one segment that match."""

    rows: Codes
    clients: Integers  # each one's row in `table`
    table: pl.DataFrame  # each client's `ip`, the `first` of all its rows, and how many `segments` have it


class Matched:
    """The requests that match a query, their clients, and a sample of each."""

    def __init__(self, segments: Segments, query: str, typos: Typos) -> None:
        self._segments, self.total = segments, 0
        self.sampled_rows, self.sampled_ips = pl.Series(dtype=pl.Int64), pl.Series(dtype=pl.String)
        totals = Totals(["ip"], [pl.col("first").min(), pl.col("segments").sum()], segments.budget)
        found = Spool[Members]()
        for index in segments:
            rows, ips = index.match(query, typos).selection.rows, index.column("ip")
            numbers = rows.astype(np.int64) + index.first
            codes, firsts, clients = np.unique(ips.codes[rows], return_index=True, return_inverse=True)
            table = pl.DataFrame({"ip": ips.values.gather(codes), "first": numbers[firsts]})
            table = detached(table.with_columns(segments=pl.lit(1, pl.Int32)))
            totals.add(table)
            found.append(Members(rows, clients, table))
            self.total += len(rows)
            self.sampled_rows = sample_of(pl.concat([self.sampled_rows, pl.Series(numbers)]))
            self.sampled_ips = sample_of(pl.concat([self.sampled_ips, sample_of(table["ip"])]).unique())
        self._members = Spool[Members]()
        for number, members in enumerate(found):
            self._members.append(members._replace(table=totals.of(number, members.table)))

    def __iter__(self) -> Iterator[tuple[RequestIndex, Members]]:
        """The segments that have any."""
        return (
            (self._segments[at], members) for at, members in enumerate(self._members) if len(members.rows)
        )


def find_centres(segments: Segments, matched: Matched, likeness: float) -> list[Centres]:
    """The clusters of the sample of requests, and those of the sample of clients."""
    samples = [
        SampleTerms(len(each), segments.budget) for each in (matched.sampled_rows, matched.sampled_ips)
    ]
    for index, (rows, clients, table) in matched:
        of_rows = _places(pl.Series(rows.astype(np.int64) + index.first), matched.sampled_rows)
        for sample, places in zip(
            samples, (of_rows, _places(table["ip"], matched.sampled_ips)[clients]), strict=True
        ):
            sample.add(index.terms, rows[places >= 0], places[places >= 0])
    shared = [sample.shared() for sample in samples]
    # The idf is taken over requests, because a scraper that rotates addresses can be most of the clients.
    frequencies = [np.zeros(len(terms)) for terms, _ in shared]
    for index in segments:
        for df, (terms, _) in zip(frequencies, shared, strict=True):
            df += index.terms.over(terms).df
    return [
        Centres(*sample, (df, segments.size), likeness)
        for sample, df in zip(shared, frequencies, strict=True)
    ]


def label_requests(matched: Matched, centres: Centres) -> Iterator[Labels]:
    return (centres.label_rows(index.terms, members.rows) for index, members in matched)


def label_clients(matched: Matched, centres: Centres, budget: float) -> Iterator[Labels]:
    """For each segment of `matched`, the cluster of each request's client."""
    spread, labelled = tally(["first"], budget, within="term"), Spool[pl.DataFrame]()
    highest = Totals(["first"], [pl.col("label").max()], budget)
    is_spread = pl.col("segments") > 1
    for index, members in matched:
        table = members.table.select(
            "first", "segments", label=_label_or_add(index, members, centres, spread)
        )
        labelled.append(table)
        highest.add(table.filter(is_spread))
    for part in spread.parts():
        firsts, clients = np.unique(part["first"].to_numpy(), return_inverse=True)
        entries = part["count"].to_numpy(), (clients, part["term"].to_numpy())
        counts = sparse.csr_array(entries, (len(firsts), len(centres.terms)))
        highest.add(pl.DataFrame({"first": firsts, "label": centres.label_counts(counts)}))
    for number, ((_, members), table) in enumerate(zip(matched, labelled, strict=True)):
        labels = table["label"].to_numpy(writable=True)
        labels[table["segments"].to_numpy() > 1] = highest.of(number, table.filter(is_spread))["label"]
        yield labels[members.clients]


def _label_or_add(index: RequestIndex, members: Members, centres: Centres, spread: Grouped) -> Labels:
    """Label the clients that only this segment has. The others get -1, and their counts go to `spread`."""
    vectors, labels = index.terms.over(centres.terms), np.full(len(members.table), -1, np.int8)
    for start in range(0, len(labels), _CLIENTS_AT_ONCE):
        table = members.table.slice(start, _CLIENTS_AT_ONCE)
        is_here = (members.clients >= start) & (members.clients < start + len(table))
        counts = vectors.summed(members.rows[is_here], members.clients[is_here] - start, len(table))
        whole, partial = (np.flatnonzero(each) for each in (table["segments"] == 1, table["segments"] > 1))
        labels[start + whole] = centres.label_counts(counts[whole])
        if (entries := counts[partial].tocoo()).nnz:
            firsts, terms = table["first"].gather(partial[entries.row]), entries.col.astype(np.int32)
            spread.add(
                pl.DataFrame({"first": firsts, "term": terms, "count": entries.data.astype(np.float64)})
            )
    return labels


def _places(keys: pl.Series, sample: pl.Series) -> Integers:
    """Each key's place in the sample, or -1."""
    return keys.replace_strict(sample, np.arange(len(sample)), default=-1, return_dtype=pl.Int64).to_numpy()
