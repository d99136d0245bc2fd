"""Figures for the page: whom a rule would hit, who sent an incident, and whether people were flagged."""

from datetime import datetime

import numpy as np
from msgspec import Struct

from tailsift.records import Incident, Rule, SampleRequest
from tailsift.search.encoded_columns import Mask, Selection
from tailsift.search.traffic.questions import Count, TopValues
from tailsift.search.traffic.request_index import RequestIndex
from tailsift.search.traffic.summaries import count_of, to_datetime, to_milliseconds
from tailsift.settings.engine import WindowSettings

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


def rule_impact(
    index: RequestIndex, incident: Incident, rule: Rule, windows: WindowSettings
) -> RuleImpact | None:
    """Try a rule on the requests from the start of the incident's baseline to its last request."""
    start = to_milliseconds(incident.start) - 1000 * windows.seconds * windows.past
    end = to_milliseconds(incident.last_seen)
    index, period = index.around((index.times >= start) & (index.times <= end))
    period &= index.rows_of_site(rule.site)
    if not (ours := period & index.column("incident").rows_equal_to(incident.id)).any():
        return None
    matched, allowed = index.rows_of_rule(rule, period), period & (index.actions == 0)
    own = allowed & _same_address(index, ours)
    is_before, others = index.times < to_milliseconds(incident.start), allowed & ~own
    kinds = {"flagged": ours, "own": own, "before": others & is_before, "during": others & ~is_before}
    shares = {
        name: Share(count_of(index, matched & rows), count_of(index, rows)) for name, rows in kinds.items()
    }
    hit = Selection(matched & others)
    fields = ("ip", "user_agent", "path") if hit.size else ()
    top = [TopValues(name, *index.column(name).commonest(hit, 4)) for name in fields]
    counts = [int(np.count_nonzero(mask)) for mask in (matched & ours, ours, matched & allowed, allowed)]
    first, last = (
        to_datetime(index.times.min(where=period, initial=end)),
        to_datetime(index.times.max(where=period, initial=start)),
    )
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
