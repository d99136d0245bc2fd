"""Figures for an incident's page: whom its rule would hit, and a plot of its terms' TF and DF."""

from datetime import datetime

import numpy as np
import polars as pl
from msgspec import Struct

from tailsift.records import Incident, Rule
from tailsift.search.encoded_columns import Selection
from tailsift.search.traffic.questions import TopValues
from tailsift.search.traffic.request_index import RequestIndex
from tailsift.search.traffic.summaries import to_datetime, to_milliseconds
from tailsift.settings.engine import WindowSettings

_ROWS_PER_DOUBLING = 3
_LONGEST_TEXT = 160


class RuleImpact(Struct):
    """The requests of a period that a rule matches, whether or not it was in force."""

    start: datetime
    end: datetime
    stopped: int
    of_stopped: int  # all of the incident's requests that were stopped in the period
    allowed: int
    of_allowed: int
    commonest: list[TopValues]  # among the allowed ones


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
    allowed_matches, times = Selection(matched & allowed), index.times[period]
    top = []
    for name in ("ip", "user_agent", "path") if allowed_matches.size else ():
        distinct, values = index.column(name).commonest(allowed_matches, 4)
        top.append(TopValues(name, distinct, [(value[:_LONGEST_TEXT], count) for value, count in values]))
    stopped, of_stopped, of_allowed = (int(mask.sum()) for mask in (matched & ours, ours, allowed))
    first, last = to_datetime(times.min()), to_datetime(times.max())
    return RuleImpact(first, last, stopped, of_stopped, allowed_matches.size, of_allowed, top)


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
