"""Plots the terms of a window by TF and DF.

Incidents often share past windows, so each window's terms are counted once for all of their plots.
"""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta

import numpy as np
from msgspec import Struct

from tailsift.records import Incident
from tailsift.search.encoded_columns import Integers, Mask
from tailsift.search.query import quoted
from tailsift.search.traffic.request_index import RequestIndex, query_for_term
from tailsift.search.traffic.request_table import merge
from tailsift.search.traffic.summaries import to_datetime, to_milliseconds
from tailsift.search.vectors import Vectors
from tailsift.settings.engine import WindowSettings
from tailsift.stats.documents import Matrix

_ROWS_PER_DOUBLING = 3
_LONGEST_TEXT = 160


class TermPlot(Struct):
    """A point stands for terms with the same DF, a similar TF and the same majority verdict."""

    start: datetime
    seconds: int
    past: int  # the windows before it that are in the index
    points: list[tuple[int, int, int, float, str]]  # df, tf, terms; the top term's share stopped and text
    queries: list[str] = []  # each finds the requests that a point's tf counts, in a running tailsift


def term_plots(
    index: RequestIndex, incidents: Sequence[Incident | None], windows: WindowSettings
) -> list[TermPlot | None]:
    """Plot each incident's busiest window or, for None, the busiest recent one."""
    numbers = index.times // (1000 * windows.seconds)
    by_site, plots = defaultdict[str, dict[int, int]](dict), dict[int, TermPlot]()
    for place, incident in enumerate(incidents):
        seen, sizes = np.unique(numbers[_rows_of(index, incident, numbers, windows)], return_counts=True)
        if len(seen):
            by_site[incident.site if incident else ""][place] = int(seen[sizes.argmax()])
    for site, chosen in by_site.items():
        wanted = np.unique([np.arange(each - windows.past, each + 1) for each in chosen.values()])
        ranks = np.minimum(wanted.searchsorted(numbers), len(wanted) - 1)
        is_wanted = (wanted[ranks] == numbers) & index.rows_of_site(site)
        # Each window has two groups: the requests that were stopped, and then the others.
        groups = 2 * ranks[is_wanted] + (index.actions[is_wanted] == 0)
        # Terms are slow to extract, so a small part of the index is taken out first.
        if 2 * len(groups) < index.size and len(by_site) <= 2:
            vectors, rows = (
                _holders(RequestIndex(merge([dict(index.table)], is_wanted))),
                np.arange(len(groups)),
            )
        else:
            vectors, rows = _holders(index), np.flatnonzero(is_wanted)
        counts = vectors.summed(rows.astype(np.uint32), groups, 2 * len(wanted))
        for window in set(chosen.values()):
            rank = int(wanted.searchsorted(window))
            plot, texts = _plot(vectors, counts[2 * (rank - windows.past) : 2 * rank + 2], window, windows)
            plot.queries = _queries(plot, texts, site) if index.sets else []
            plots |= {place: plot for place, its_window in chosen.items() if its_window == window}
    return [plots.get(place) for place in range(len(incidents))]


def _rows_of(
    index: RequestIndex, incident: Incident | None, numbers: Integers, windows: WindowSettings
) -> Mask:
    if incident is None:
        return (index.times <= index.now) & (numbers > index.now // (1000 * windows.seconds) - windows.past)
    if (flagged := index.column("incident").rows_equal_to(incident.id)).any():
        return flagged
    first, last = map(to_milliseconds, (incident.start, incident.last_seen))
    return index.rows_of_site(incident.site) & (index.times >= first) & (index.times <= last)


def _holders(index: RequestIndex) -> Vectors:
    """A term counts once in a request that has it twice."""
    return Vectors([block._replace(counts=block.counts.sign()) for block in index.terms.blocks])


def _plot(
    vectors: Vectors, counts: Matrix, window: int, windows: WindowSettings
) -> tuple[TermPlot, list[str]]:
    """With its points' whole terms. `counts` has the groups of the past windows, and then this one's."""
    present, allowed = counts.indptr[-3:-1]
    terms, places = np.unique(counts.indices[present:], return_inverse=True)
    tf, stopped = (
        np.bincount(places[:end], counts.data[present:][:end], len(terms)).astype(np.int64)
        for end in (len(places), allowed - present)
    )
    past = counts[0:-2:2] + counts[1:-2:2]
    df = np.bincount(past.indices, minlength=counts.shape[1])[terms]
    oldest = np.count_nonzero(past.indptr[1:])

    # A point shows the most frequent term of its cell.
    order = np.lexsort((terms, -tf))
    row = np.round(np.log2(tf) * _ROWS_PER_DOUBLING).astype(np.int64)
    cells = ((df * (row.max(initial=0) + 1) + row) * 2 + (2 * stopped >= tf))[order]
    _, firsts, sizes = np.unique(cells, return_index=True, return_counts=True)
    shown, sizes = order[np.sort(firsts)], sizes[firsts.argsort()]
    texts = vectors.terms.gather(terms[shown]).to_list()
    shares = np.floor(stopped[shown] / tf[shown] * 100) / 100
    figures = (each.tolist() for each in (df[shown], tf[shown], sizes, shares))
    points = list(zip(*figures, (text[:_LONGEST_TEXT] for text in texts), strict=True))
    return TermPlot(to_datetime(1000 * windows.seconds * window), windows.seconds, int(oldest), points), texts


def _queries(plot: TermPlot, terms: list[str], site: str) -> list[str]:
    within = f"time:{plot.start:%FT%T}..{plot.start + timedelta(seconds=plot.seconds):%FT%T}"
    within += "" if site in ("", "*") else f" site={quoted(site)}"
    return [f"{query_for_term(term)} {within}" for term in terms]
