"""Tests the segments of a page view, and convicts one or raises an alarm.

A guilty segment with no people in it is convicted, and its next requests are stopped. One that people
share raises an alarm if it surges or swarms, and the review then fits weights to it.
"""

import numpy as np

from tailsift.engine.judge.behaviours import (
    AUTOMATION,
    HARMS,
    PRIORS,
    VIEWS,
    floods,
    no_assets,
    rare_pages,
    scatters,
)
from tailsift.engine.judge.campaigns import is_current
from tailsift.engine.judge.convictions import (
    IS_SENDER,
    USER_AGENT_AT_PAGE,
    convict,
    is_convicted,
    is_free_of_people,
    set_finding_terms,
    user_agent_floods,
)
from tailsift.engine.judge.evidence import (
    ALARM_EVIDENCE,
    LEAST_EVIDENCE,
    LEAST_SIDE,
    LEAST_SURGE,
    LEAST_TFIDF,
    ONE_SOURCE,
    add_score,
    decide,
    one_source,
    one_user_agent,
    peoples_rate,
    proposal,
    score_of,
    surge,
    swarms,
    weigh,
)
from tailsift.engine.layout import (
    ALARM,
    BEST,
    BURST,
    CURRENT,
    DAYS,
    HORIZONS,
    HOURS,
    WINDOW,
    Records,
    Scratch,
    Table,
)
from tailsift.engine.terms.slots import SEGMENTS, Rarity, Reach, Slot
from tailsift.engine.windows.scores import term_tfidf
from tailsift.engine.windows.tallies import ADDRESS, PARTS, REACH, WHOLE_SITE
from tailsift.kernels.compiler import signed, step
from tailsift.kernels.intrinsics import copy_record
from tailsift.kernels.text import Record

CROWD = 100  # visits
GRANT = 200_000  # requests' worth of reviews that a site may have before it has paid for any
LEAST_VIEWS = 3.5
_SUBTLE_VIEWS = 20  # needed of a surge that loads its assets and causes no errors
_RETEST, _REALARM = 0.1, 0.3  # growth, in a segment's views
_DEBT_FOR_A_VIEW = 5000  # while the reviews are in debt, an alarm needs more views
_BLATANT = HARMS & AUTOMATION | 1 << no_assets
_PAGE = SEGMENTS.index((Reach.FEW, Slot.METHOD, Slot.PATH, Slot.ARRIVAL))
_IS_SOURCE = IS_SENDER & (PARTS[:, 1] < 0)
_HAS_PAGE_RARITY = np.array([Slot.PAGE_RARITY in slots for slots in PARTS.tolist()])


@step
def examine(
    table: Table, scratch: Scratch, site: Record, campaigns: Records, limits: Record, count: int
) -> bool:
    """Test the first `count` of the view's segments. True if that raises an alarm."""
    at, best, alarm = scratch.context[0], scratch.findings[BEST], scratch.findings[ALARM]
    # Without people to compare with there are no weights, and so a swarm's segment is stopped whole.
    can_weigh, is_handled, alarm.rank = at.is_browser and at.has_people, at.convicted >= 0, 0.0
    for segment in range(count):
        if not _is_proposed(table, scratch, site, campaigns, limits, segment):
            continue
        tally = table.rows[scratch.tally_places[segment]]
        is_probing = _HAS_PAGE_RARITY[segment] and scratch.page[0].page == Rarity.PROBE
        is_narrow, is_guilty = REACH[segment] != Reach.MANY or is_probing, False
        if segment != ADDRESS and _surges(table, scratch, site, campaigns, segment):
            debt = min(max(site.reviewed - site.requests - GRANT, 0) / _DEBT_FOR_A_VIEW, CROWD)
            has_grown = tally.unalarmed >= _REALARM * tally.counts[best.horizon, VIEWS] + debt
            best.rank = best.surge + best.evidence + 1000 * best.is_guilty
            if has_grown and can_weigh and best.rank > alarm.rank:
                copy_record(alarm, best)
                set_finding_terms(alarm, scratch, segment)
            is_guilty = best.is_guilty and (is_narrow or not can_weigh)
        if not limits.may_stop or not (
            segment == ADDRESS or is_free_of_people(scratch, tally, site, segment)
        ):
            continue
        if is_guilty or (is_narrow and _is_guilty(tally, scratch, site, segment)):
            convict(table, scratch, site, campaigns, segment)
            is_handled |= segment != ADDRESS
    alarm.rank *= not is_handled  # whatever the conviction misses will raise its own alarm
    if alarm.rank:
        table.rows[scratch.tally_places[alarm.segment]].unalarmed = 0
    return bool(alarm.rank)


@step
def _is_proposed(
    table: Table, scratch: Scratch, site: Record, campaigns: Records, limits: Record, segment: int
) -> bool:
    """Whether the segment has grown since its last test, and its tf-idf makes it worth another."""
    if not scratch.segments[segment]:
        return False
    tally, window_tfidf = table.rows[scratch.tally_places[segment]], 0.0
    is_settled = is_convicted(tally, site, campaigns) and tally.until > site.clock + HORIZONS[WINDOW]
    views = tally.counts[min(signed(tally.horizon), HOURS) if is_settled else WINDOW, VIEWS]
    if tally.counts[DAYS, VIEWS] < LEAST_VIEWS - 1 or tally.untested < _RETEST * views:
        return False
    tally.untested = 0
    for slot in PARTS[segment]:
        window_tfidf += term_tfidf(scratch.rows[slot], site, limits) if slot >= 0 else 0.0
    return proposal(tally, table.rows[scratch.tally_places[WHOLE_SITE]], window_tfidf) >= LEAST_TFIDF


@step
def _is_guilty(tally: Record, scratch: Scratch, site: Record, segment: int) -> bool:
    """Test the segment at each horizon, longest first. The first guilty finding is kept as the best."""
    best, of_others = scratch.findings[BEST], not scratch.context[0].is_browser
    for horizon in range(DAYS, -1, -1):
        views = tally.counts[horizon, VIEWS]
        if views < LEAST_VIEWS - 1:
            break
        may_flood = segment == ADDRESS and horizon == WINDOW and views > CROWD
        if horizon < DAYS and views > (1 - _RETEST) * tally.counts[horizon + 1, VIEWS] and not may_flood:
            continue  # the longer horizon held the same views
        is_flood = may_flood and surge(tally, site, of_others, horizon) >= LEAST_SURGE
        weigh(
            tally,
            site,
            segment,
            horizon,
            score_of(tally, horizon, floods, PRIORS[floods]) * is_flood,
            False,
            best,
        )
        if best.is_guilty and best.evidence >= LEAST_EVIDENCE:
            return True
    return False


@step
def _surges(table: Table, scratch: Scratch, site: Record, campaigns: Records, segment: int) -> bool:
    """Whether the segment is far larger than usual. If the finding is not guilty, that is a crowd."""
    at = scratch.context[0]
    found = scratch.findings[CURRENT]
    tally = table.rows[scratch.tally_places[segment]]
    is_found = is_swarm = False
    for horizon in range(DAYS):
        views = tally.counts[horizon, VIEWS]
        if views < LEAST_VIEWS:
            continue
        is_swarm |= swarms(tally, site, not at.is_browser, horizon)
        rise = surge(tally, site, not at.is_browser, horizon)
        has_risen = rise >= LEAST_SURGE
        if not (has_risen or (horizon > BURST and (is_swarm or is_current(tally, campaigns)))):
            continue
        _weigh_surge(table, scratch, site, campaigns, segment, horizon, has_risen, is_swarm)
        found.surge = rise
        found.is_guilty &= found.evidence + min(rise, LEAST_EVIDENCE) >= ALARM_EVIDENCE
        found.is_guilty &= found.marks & _BLATANT != 0 or views >= _SUBTLE_VIEWS or not at.is_browser
        is_crowd = horizon == WINDOW and views >= CROWD and rise >= ALARM_EVIDENCE and not site.has_crowd
        if found.is_guilty or is_crowd:
            copy_record(scratch.findings[BEST], found)
            is_found = True
        if found.is_guilty:
            break
    return is_found


@step
def _weigh_surge(
    table: Table,
    scratch: Scratch,
    site: Record,
    campaigns: Records,
    segment: int,
    horizon: int,
    has_risen: bool,
    is_swarm: bool,
) -> None:
    """Call `weigh`, and add the evidence of the surge's volume and of its having one source."""
    at, found, flood, source = scratch.context[0], scratch.findings[CURRENT], 0.0, 0.0
    tally, whole = table.rows[scratch.tally_places[segment]], table.rows[scratch.tally_places[WHOLE_SITE]]
    is_source = _IS_SOURCE[segment] and at.is_browser and at.has_people
    if is_swarm and has_risen:
        flood = score_of(tally, horizon, floods, PRIORS[floods])
        # A crowd can come from one place too, but it gathers on a few pages and loads their assets.
        counter = scatters if PARTS[segment, 0] >= Slot.JA4.value else floods
        if is_source and one_source(tally, whole, horizon, counter) >= LEAST_EVIDENCE:
            flood, source = max(flood, score_of(tally, horizon, counter, PRIORS[scatters])), LEAST_EVIDENCE
    if (
        is_source
        and score_of(tally, horizon, rare_pages, peoples_rate(site, rare_pages, False)) >= LEAST_SIDE
    ):
        source = max(source, one_source(tally, whole, horizon, rare_pages))
    if segment == USER_AGENT_AT_PAGE and at.has_assets and scratch.segments[_PAGE]:
        is_known = user_agent_floods(table, scratch, site, campaigns)
        page = table.rows[scratch.tally_places[_PAGE]]
        if is_known or at.is_document:
            flood = max(flood, one_user_agent(tally, page, max(horizon, WINDOW), is_known))
    weigh(tally, site, segment, horizon, flood, has_risen, found)
    add_score(found, ONE_SOURCE, source)
    decide(found)
