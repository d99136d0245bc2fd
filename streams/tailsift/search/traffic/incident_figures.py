"""What the requests say of an incident: whom its rule would hit, and its terms' TF and DF."""

from datetime import datetime

import numpy as np
import polars as pl
from msgspec import Struct

from tailsift.records import Incident, Rule
from tailsift.search.encoded_columns import Selection
from tailsift.search.row_kernels import Mask
from tailsift.search.traffic.questions import Commonest
from tailsift.search.traffic.request_index import Traffic
from tailsift.search.traffic.summaries import milliseconds, moment
from tailsift.settings.engine import WindowSettings

_ROWS_PER_DOUBLING = 3
_LONGEST_TEXT = 160


class Reach(Struct):
    """The requests of a period that a rule matches, whether or not it was in force."""

    start: datetime
    end: datetime
    stopped: int
    of_stopped: int  # all that the incident had stopped, in the period
    allowed: int
    of_allowed: int
    commonest: list[Commonest]  # among the allowed ones


class Plot(Struct):
    """A point is the terms with one DF, nearly one TF and mostly one fate. It names the most frequent."""

    start: datetime
    seconds: int
    past: int  # the windows before it that are in the index
    points: list[tuple[int, int, int, float, str]]  # df, tf, terms, the named one's share stopped, its text


def reach_of(traffic: Traffic, incident: Incident, rule: Rule, windows: WindowSettings) -> Reach | None:
    """From the start of the past that the incident was compared with, to its last request."""
    start = milliseconds(incident.start) - 1000 * windows.seconds * windows.past
    period = (traffic.times >= start) & (traffic.times <= milliseconds(incident.last_seen))
    period &= traffic.rows_of_site(rule.site)
    if not (ours := period & _members(traffic, incident)).any():
        return None
    matched, allowed = traffic.rows_of_rule(rule), period & (traffic.actions == 0)
    bystanders, times = Selection(matched & allowed), traffic.times[period]
    commonest = []
    for name in ("ip", "user_agent", "path") if bystanders.size else ():
        distinct, values = traffic.column(name).commonest(bystanders, 4)
        commonest.append(
            Commonest(name, distinct, [(value[:_LONGEST_TEXT], count) for value, count in values])
        )
    stopped, of_stopped, of_allowed = (int(mask.sum()) for mask in (matched & ours, ours, allowed))
    return Reach(
        moment(times.min()), moment(times.max()), stopped, of_stopped, bystanders.size, of_allowed, commonest
    )


def plot_of(traffic: Traffic, incident: Incident | None, windows: WindowSettings) -> Plot | None:
    """Of the incident's busiest window, or else of the busiest of the last `past`."""
    numbers, site = (
        traffic.times // (1000 * windows.seconds),
        traffic.rows_of_site(incident.site if incident else ""),
    )
    if incident is None:
        chosen = (traffic.times <= traffic.now) & (
            numbers > traffic.now // (1000 * windows.seconds) - windows.past
        )
    elif not (chosen := _members(traffic, incident)).any():
        chosen = site & (traffic.times >= milliseconds(incident.start))
        chosen &= traffic.times <= milliseconds(incident.last_seen)
    if not chosen.any():
        return None
    seen, sizes = np.unique(numbers[chosen], return_counts=True)
    window = int(seen[sizes.argmax()])
    rows = Selection(site & (numbers <= window) & (numbers >= window - windows.past)).rows
    # Group 0 is what was stopped in the window, 1 the rest of it, and each further one a past window.
    ages = window - numbers[rows]
    counts = traffic.terms.summed(rows, ages + ((ages > 0) | (traffic.actions[rows] == 0)), windows.past + 2)
    stopped, tf = counts[:1].sum(axis=0), counts[:2].sum(axis=0)
    df, terms = np.bincount(counts[2:].indices, minlength=len(tf)), np.flatnonzero(tf)
    row, share = (pl.col("tf").log(2) * _ROWS_PER_DOUBLING).round(), pl.col("stopped") / pl.col("tf")
    cells = (
        pl.DataFrame(
            {"df": df[terms], "tf": tf[terms].astype(np.int64), "stopped": stopped[terms], "term": terms}
        )
        .sort("tf", "term", descending=[True, False])
        .group_by("df", row=row, is_stopped=share >= 0.5, maintain_order=True)
        .agg(pl.col("tf", "stopped", "term").first(), terms=pl.len())
    )
    texts = traffic.terms.terms.gather(cells["term"]).str.slice(0, _LONGEST_TEXT)
    points = cells.select("df", "tf", "terms", (share * 100).floor() / 100, texts.alias("text"))
    return Plot(moment(window * 1000 * windows.seconds), windows.seconds, int(ages.max()), points.rows())


def _members(traffic: Traffic, incident: Incident) -> Mask:
    incidents = traffic.column("incident")
    return incidents.rows_with(incidents.values == incident.id)
