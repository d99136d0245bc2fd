"""Figures for the page: whom a rule would hit, whether people were flagged, and terms by TF and DF."""

from datetime import datetime

import numpy as np
from msgspec import Struct

from tailsift.records import Incident, Rule, SampleRequest
from tailsift.search.encoded_columns import Integers, Mask, Selection
from tailsift.search.query import quoted
from tailsift.search.traffic.questions import Count, TopValues
from tailsift.search.traffic.request_index import RequestIndex, query_for_term
from tailsift.search.traffic.summaries import count_of, to_datetime, to_milliseconds
from tailsift.settings.engine import WindowSettings
from tailsift.stats.documents import Matrix

_ROWS_PER_DOUBLING = 3
_LONGEST_TEXT = 160
_PAGE_PART = r"(?i)\.(css|m?js|woff2?)$"


class Share(Struct):
    matched: Count
    of: Count


class FlaggedPeople(Struct):
    """A browser goes on to load a page's styles and scripts, and most scrapers do not."""

    addresses: int  # that were flagged
    browsing: int  # those of them that did so
    flagged: Count  # the flagged requests of those
    has_assets: bool  # If nobody in the log does so, this says nothing.
    among: int  # the latest requests, which were looked at


class Senders(Struct):
    """Whom an incident's flagged requests in the index came from."""

    addresses: int
    user_agents: int
    allowed: Count  # the requests of those addresses that were allowed


class RuleImpact(Struct):
    """The requests of a period that a rule matches, whether or not it was in force."""

    start: datetime
    end: datetime
    stopped: int
    of_stopped: int  # all of the incident's requests that were stopped in the period
    allowed: int
    of_allowed: int
    commonest: list[TopValues]  # among `others`
    # The flagged ones; and the allowed ones from its own addresses, and from others before it and during it.
    shares: dict[str, Share]
    others: Count


class TermPlot(Struct):
    """A point stands for terms with the same DF, a similar TF and the same majority verdict."""

    start: datetime
    seconds: int
    past: int  # the windows before it that are in the index
    points: list[tuple[int, int, int, float, str]]  # df, tf, terms; the top term's share stopped and text
    queries: list[str] = []  # each finds the requests that a point's tf counts, in a running tailsift


def rule_impact(
    index: RequestIndex, incident: Incident, rule: Rule, windows: WindowSettings
) -> RuleImpact | None:
    """Try a rule on the requests from the start of the incident's baseline to its last request."""
    start = to_milliseconds(incident.start) - 1000 * windows.seconds * windows.past
    end = to_milliseconds(incident.last_seen)
    index = index.around(index.between(start - 1, end + 1).mask)
    period = index.between(start - 1, end + 1).mask & index.rows_of_site(rule.site)
    if not (ours := period & index.column("incident").rows_equal_to(incident.id)).any():
        return None
    matched, allowed = index.rows_of_rule(rule, period), period & (index.actions == 0)
    own = allowed & _same_address(index, ours)
    is_before, others = index.times < to_milliseconds(incident.start), allowed & ~own
    kinds = {"flagged": ours, "own": own, "before": others & is_before, "during": others & ~is_before}
    shares = {
        name: Share(count_of(index, matched & rows), count_of(index, rows)) for name, rows in kinds.items()
    }
    hit, times = Selection(matched & others), index.times[period]
    fields = ("ip", "user_agent", "path") if hit.size else ()
    top = [TopValues(name, *index.column(name).commonest(hit, 4)) for name in fields]
    counts = [int(mask.sum()) for mask in (matched & ours, ours, matched & allowed, allowed)]
    first, last = to_datetime(times.min()), to_datetime(times.max())
    return RuleImpact(
        first, last, counts[0], counts[1], counts[2], counts[3], top, shares, count_of(index, hit.mask)
    )


def senders_of(index: RequestIndex, incident: Incident) -> Senders:
    flagged = Selection(index.column("incident").rows_equal_to(incident.id))
    addresses, agents = (np.count_nonzero(index.column(name).count(flagged)) for name in ("ip", "user_agent"))
    allowed = _same_address(index, flagged.mask) & (index.actions == 0) & index.rows_of_site(incident.site)
    return Senders(int(addresses), int(agents), count_of(index, allowed))


def flagged_people(index: RequestIndex) -> FlaggedPeople | None:
    if not (flagged := index.actions > 0).any():
        return None
    ips, paths, referers = map(index.column, ("ip", "path", "referer"))
    is_part = paths.rows_with(paths.values.str.contains(_PAGE_PART)) & ~referers.rows_equal_to("")
    doubtful = flagged & _same_address(index, is_part)
    addresses, browsing = (int(np.count_nonzero(ips.count(Selection(rows)))) for rows in (flagged, doubtful))
    return FlaggedPeople(addresses, browsing, count_of(index, doubtful), bool(is_part.any()), index.size)


def id_of_sample(index: RequestIndex, sample: SampleRequest) -> str | None:
    """A sample keeps no id, and its URL may lack the tracking parameters."""
    rows = np.flatnonzero(index.column("ip").rows_equal_to(sample.ip))
    gaps, path = np.abs(index.times[rows] - to_milliseconds(sample.time)), sample.url.partition("?")[0]
    near = rows[np.argsort(gaps, kind="stable")][: np.count_nonzero(gaps <= 1000)]
    urls = index.table["url"].take(near).to_pylist()
    alike = [at for at, url in enumerate(urls) if url.partition("?")[0] == path]
    best = min(alike, key=lambda at: urls[at] != sample.url, default=None)
    return None if best is None else str(index.table["id"][near[best]].as_py())


def _same_address(index: RequestIndex, rows: Mask) -> Mask:
    ips = index.column("ip")
    return ips.rows_with(ips.count(Selection(rows)) > 0)


def term_plot(index: RequestIndex, incident: Incident | None, windows: WindowSettings) -> TermPlot | None:
    """Plot the incident's busiest window or, with no incident, the busiest recent one."""
    window_ms, name = 1000 * windows.seconds, incident.site if incident else ""
    site = index.rows_of_site(name)
    if incident is None:
        first = (index.now // window_ms - windows.past + 1) * window_ms
        chosen = index.between(first - 1, index.now + 1).mask
    elif not (chosen := index.column("incident").rows_equal_to(incident.id)).any():
        first, last = map(to_milliseconds, (incident.start, incident.last_seen))
        chosen = site & index.between(first - 1, last + 1).mask
    if not chosen.any():
        return None
    seen, sizes = np.unique(index.times[chosen] // window_ms, return_counts=True)
    window = int(seen[sizes.argmax()])
    start, end = window * window_ms, (window + 1) * window_ms
    rows = Selection(site & index.between(start - windows.past * window_ms - 1, end).mask).rows
    # Group 0 is what was stopped in the window, 1 the rest of it, and each further one a past window.
    ages = window - index.times[rows] // window_ms
    groups = ages + ((ages > 0) | (index.actions[rows] == 0))
    counts = index.term_holders.summed(rows, groups, windows.past + 2)
    terms, stopped, tf, df = _by_term(counts)
    # A point shows the most frequent term of its cell.
    order = np.lexsort((terms, -tf))
    cells = np.stack([df, np.round(np.log2(tf) * _ROWS_PER_DOUBLING), 2 * stopped >= tf])[:, order]
    _, firsts, sizes = np.unique(cells.T @ [512, 2, 1], return_index=True, return_counts=True)
    shown, sizes = order[np.sort(firsts)], sizes[firsts.argsort()]
    texts = index.term_holders.terms.gather(terms[shown]).to_list()
    shares = np.floor(stopped[shown] / tf[shown] * 100) / 100
    figures = (each.tolist() for each in (df[shown], tf[shown], sizes, shares))
    points = list(zip(*figures, (text[:_LONGEST_TEXT] for text in texts), strict=True))
    plot = TermPlot(to_datetime(start), windows.seconds, int(ages.max()), points)
    if index.sets:
        within = f"time:{plot.start:%FT%T}..{to_datetime(end):%FT%T}"
        within += "" if name in ("", "*") else f" site={quoted(name)}"
        plot.queries = [f"{query_for_term(text)} {within}" for text in texts]
    return plot


def _by_term(counts: Matrix) -> tuple[Integers, Integers, Integers, Integers]:
    """The terms of the window, and for each the stopped requests, all the requests, and the past windows."""
    allowed, past = counts.indptr[1:3]
    terms, places = np.unique(counts.indices[:past], return_inverse=True)
    stopped, tf = (
        np.bincount(places[:end], counts.data[:end], len(terms)).astype(np.int64) for end in (allowed, past)
    )
    return terms, stopped, tf, np.bincount(counts.indices[past:], minlength=counts.shape[1])[terms]
