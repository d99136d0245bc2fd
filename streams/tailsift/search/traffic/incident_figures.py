"""Figures for the page: whom a rule would hit, whether people were flagged, and terms by TF and DF."""

from datetime import datetime

import numpy as np
import polars as pl
from msgspec import Struct

from tailsift.records import Incident, Rule, SampleRequest
from tailsift.search.encoded_columns import Mask, Selection
from tailsift.search.traffic.questions import TopValues
from tailsift.search.traffic.request_index import RequestIndex
from tailsift.search.traffic.summaries import to_datetime, to_milliseconds
from tailsift.settings.engine import WindowSettings

_ROWS_PER_DOUBLING = 3
_LONGEST_TEXT = 160
_PAGE_PART = r"(?i)\.(css|m?js|woff2?)$"


class Count(Struct):
    requests: int
    query: str | None  # finds exactly those, in a running tailsift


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


def rule_impact(
    index: RequestIndex, incident: Incident, rule: Rule, windows: WindowSettings
) -> RuleImpact | None:
    """Try a rule on the requests from the start of the incident's baseline to its last request."""
    start = to_milliseconds(incident.start) - 1000 * windows.seconds * windows.past
    period = (index.times >= start) & (index.times <= to_milliseconds(incident.last_seen))
    period &= index.rows_of_site(rule.site)
    if not (ours := period & index.column("incident").rows_equal_to(incident.id)).any():
        return None
    matched, allowed = index.rows_of_rule(rule), period & (index.actions == 0)
    own = allowed & _same_address(index, ours)
    is_before, others = index.times < to_milliseconds(incident.start), allowed & ~own
    kinds = {"flagged": ours, "own": own, "before": others & is_before, "during": others & ~is_before}
    shares = {name: Share(_count(index, matched & rows), _count(index, rows)) for name, rows in kinds.items()}
    hit, times = Selection(matched & others), index.times[period]
    fields = ("ip", "user_agent", "path") if hit.size else ()
    top = [TopValues(name, *index.column(name).commonest(hit, 4)) for name in fields]
    counts = [int(mask.sum()) for mask in (matched & ours, ours, matched & allowed, allowed)]
    first, last = to_datetime(times.min()), to_datetime(times.max())
    return RuleImpact(
        first, last, counts[0], counts[1], counts[2], counts[3], top, shares, _count(index, hit.mask)
    )


def flagged_people(index: RequestIndex) -> FlaggedPeople | None:
    if not (flagged := index.actions > 0).any():
        return None
    ips, paths, referers = map(index.column, ("ip", "path", "referer"))
    is_part = paths.rows_with(paths.values.str.contains(_PAGE_PART)) & ~referers.rows_equal_to("")
    doubtful = flagged & _same_address(index, is_part)
    addresses, browsing = (int(np.count_nonzero(ips.count(Selection(rows)))) for rows in (flagged, doubtful))
    return FlaggedPeople(addresses, browsing, _count(index, doubtful), bool(is_part.any()), index.size)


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


def _count(index: RequestIndex, rows: Mask) -> Count:
    return Count(int(rows.sum()), index.query_for(rows) if rows.any() else None)


def term_plot(index: RequestIndex, incident: Incident | None, windows: WindowSettings) -> TermPlot | None:
    """Plot the incident's busiest window or, with no incident, the busiest recent one."""
    window_ms = 1000 * windows.seconds
    numbers, site = index.times // window_ms, index.rows_of_site(incident.site if incident else "")
    if incident is None:
        chosen = (index.times <= index.now) & (numbers > index.now // window_ms - windows.past)
    elif not (chosen := index.column("incident").rows_equal_to(incident.id)).any():
        chosen = site & (index.times >= to_milliseconds(incident.start))
        chosen &= index.times <= to_milliseconds(incident.last_seen)
    if not chosen.any():
        return None
    seen, sizes = np.unique(numbers[chosen], return_counts=True)
    window = int(seen[sizes.argmax()])
    rows = Selection(site & (numbers <= window) & (numbers >= window - windows.past)).rows
    # Group 0 is what was stopped in the window, 1 the rest of it, and each further one a past window.
    ages = window - numbers[rows]
    counts = index.terms.summed(rows, ages + ((ages > 0) | (index.actions[rows] == 0)), windows.past + 2)
    stopped, tf = counts[:1].sum(axis=0), counts[:2].sum(axis=0)
    df = np.bincount(counts[2:].indices, minlength=len(tf))
    row, share = (pl.col("tf").log(2) * _ROWS_PER_DOUBLING).round(), pl.col("stopped") / pl.col("tf")
    table = pl.DataFrame({"df": df, "tf": tf.astype(np.int64), "stopped": stopped}).with_row_index("term")
    cells = (
        table.filter(pl.col("tf") > 0)
        .sort("tf", "term", descending=[True, False])
        .group_by("df", row=row, is_stopped=share >= 0.5, maintain_order=True)
        .agg(pl.col("tf", "stopped", "term").first(), terms=pl.len())
    )
    texts = index.terms.terms.gather(cells["term"]).str.slice(0, _LONGEST_TEXT)
    points = cells.select("df", "tf", "terms", (share * 100).floor() / 100, texts.alias("text"))
    return TermPlot(to_datetime(window * window_ms), windows.seconds, int(ages.max()), points.rows())
