"""Convicts a guilty segment that has no people in it, and says which of its next requests are stopped."""

from tailsift.engine.judge.behaviours import (
    COUNTERS,
    HARMS,
    PROVED,
    UNLED,
    VIEWS,
    false_referer,
    floods,
    hurried,
    impostor,
    knocks,
)
from tailsift.engine.judge.campaigns import is_current, open_campaign
from tailsift.engine.layout import BEST, DAYS, HORIZONS, HOURS, WINDOW, Action, Records, Scratch, Table
from tailsift.engine.terms.slots import SEGMENTS, Arrival, Rarity, Reach, Sender, Slot
from tailsift.engine.windows.table import find
from tailsift.engine.windows.tallies import ADDRESS, PARTS, REACH, WHOLE_SITE, views_now
from tailsift.kernels.compiler import signed, step
from tailsift.kernels.text import Record

FEW_HARMS, MANY_HARMS = 3, 20  # that stop a client at a shared address: a stranger, a trusted one
# The segments that tell who sent a request, and not what it asked for.
IS_SENDER = (PARTS[:, 0] <= Slot.HEADERS.value) & (PARTS[:, 0] != Slot.AGENT_RARITY.value)
USER_AGENT = SEGMENTS.index((Reach.FEW, Slot.USER_AGENT))
USER_AGENT_AT_PAGE = SEGMENTS.index((Reach.FEW, Slot.USER_AGENT, Slot.PATH))
_PURITY, _SWARMS_PURITY = 200, 40  # the views for each person that a convicted segment needs
_SMALL_SHARE = 0.02  # of people's visits
_UNDER_WAY = 5  # recent views
_STOPS_TO_BLOCK = 100
_OWN_CAMPAIGN = 50  # views in the last hours


@step
def is_convicted(tally: Record, site: Record, campaigns: Records) -> bool:
    return bool(tally.until > site.clock and is_current(tally, campaigns))


@step
def is_free_of_people(scratch: Scratch, tally: Record, site: Record, segment: int) -> bool:
    """Whether so few people are in the segment that it may be stopped whole."""
    people, views = tally.counts[DAYS, PROVED], tally.counts[DAYS, VIEWS]
    is_swarm = REACH[segment] == Reach.MANY and not scratch.context[0].is_probe
    if people < max(0.5, views / (_SWARMS_PURITY if is_swarm else _PURITY)):
        return True
    # While a flood swamps a small segment, the few people expected in it are a tiny share of its views.
    expected = people * site.seconds[0, WINDOW] / site.seconds[0, DAYS]
    is_small = people <= _SMALL_SHARE * site.visits and segment == USER_AGENT_AT_PAGE
    return bool(is_small and views_now(tally, site.second, WINDOW, floods) >= _SWARMS_PURITY * expected + 1)


@step
def action_for(table: Table, scratch: Scratch, site: Record, campaigns: Records, segment: int) -> int:
    """The action for this view under the segment's conviction, if it has one."""
    place = _place_of(table, scratch, segment)
    if place < 0 or not is_convicted(table.rows[place], site, campaigns):
        return Action.ALLOW.value
    tally, client, view, at = table.rows[place], scratch.client[0], scratch.page[0], scratch.context[0]
    is_address = segment == ADDRESS and not view.from_proxy
    has_no_people = is_free_of_people(scratch, tally, site, segment)
    if not (
        _is_the_culprit(tally, scratch)
        if is_address
        else has_no_people and _resembles(tally, scratch, site, segment)
    ):
        return Action.ALLOW.value
    at.convicted, at.campaign, scratch.tally_places[segment] = segment, tally.campaign, place
    # A robot that declares itself is challenged, and never blocked.
    is_known = client.harms >= FEW_HARMS if at.is_browser else not _is_declared(view)
    # So is a browser that only reads, where the log has no assets by which a person could be cleared.
    is_known &= at.has_assets or not at.is_browser or tally.marks >> knocks & 1 == 1
    is_certain = (is_address or tally.marks >> impostor & 1) and has_no_people and is_known
    if (
        campaigns[tally.campaign].is_escalated
        and has_no_people
        and not (_is_declared(view) or view.from_proxy)
    ):
        return Action.BLOCK.value
    return Action.BLOCK.value if is_certain and tally.stopped >= _STOPS_TO_BLOCK else Action.CHALLENGE.value


@step
def _is_the_culprit(tally: Record, scratch: Scratch) -> bool:
    """An address can be a campus's or a phone network's, so a client there must act like the culprit."""
    client, at = scratch.client[0], scratch.context[0]
    is_alike = scratch.page[0].risks & tally.marks != 0
    if at.is_trusted or tally.counts[DAYS, PROVED] >= 1:
        return bool(client.harms >= (MANY_HARMS if at.is_trusted else FEW_HARMS))
    if client.harms or client.harmless:
        return bool(client.harms > 0 and (is_alike or client.harms >= client.harmless // 4))
    return bool(is_alike)


@step
def _resembles(tally: Record, scratch: Scratch, site: Record, segment: int) -> bool:
    """Whether a stranger's request could do the segment's harm, and arrives as the segment's do."""
    view, at = scratch.page[0], scratch.context[0]
    # Reading a form is part of submitting it again and again, wherever the form is.
    is_the_form = IS_SENDER[segment] or PARTS[segment, 1] == Slot.PATH.value
    may_knock = tally.marks >> knocks & 1 and is_the_form and view.arrival != Arrival.EXTERNAL
    if at.is_trusted or not (view.risks & tally.marks or may_knock):
        return False
    is_broad = REACH[segment] == Reach.MANY or not IS_SENDER[segment]
    if is_broad and tally.marks >> false_referer & 1 and view.arrival != Arrival.NEVER_FETCHED:
        return False
    if not IS_SENDER[segment]:  # then anything in the client's favour is enough
        client = scratch.client[0]
        is_slower = _share(tally, DAYS, 1 << hurried) > 0.8 and at.is_linked
        if (
            client.has_loaded
            or is_slower
            or _is_declared(view)
            or (at.is_probe and client.harmless > client.harms + 1)
        ):
            return False
    if (view.arrival == Arrival.EXTERNAL or at.is_linked) and _share(tally, DAYS, UNLED) > 0.6:
        return False
    is_by_user_agent = PARTS[segment, 0] == Slot.USER_AGENT.value and PARTS[segment, 1] < 0
    if at.is_browser and view.is_read and (is_by_user_agent or not IS_SENDER[segment]) and not at.is_probe:
        # Anyone may ask for that page or have that user agent, so the request needs a further sign.
        is_likely = (
            is_by_user_agent
            or view.arrival != Arrival.NONE
            or views_now(tally, site.second, HOURS, VIEWS) >= _UNDER_WAY
        )
        if not (is_likely and view.agent >= Rarity.COLD_VERSION):
            return False
    # People may start using the segment at any time. The conviction is set aside while they do.
    return bool(tally.counts[WINDOW, VIEWS] < _UNDER_WAY or _share(tally, WINDOW, HARMS) > 0.3)


@step
def convict(table: Table, scratch: Scratch, site: Record, campaigns: Records, segment: int) -> None:
    """Convict the segment on the best finding, and attach it to a campaign."""
    tally, best = table.rows[scratch.tally_places[segment]], scratch.findings[BEST]
    place = _campaign_for(table, scratch, site, campaigns, segment)
    if place < 0:
        set_finding_terms(best, scratch, segment)
        place = open_campaign(site, campaigns, best, not scratch.context[0].is_browser)
        if place < 0:
            return
    campaign = campaigns[place]
    name = _place_of(table, scratch, USER_AGENT)
    if segment == USER_AGENT_AT_PAGE and name >= 0 and not is_current(table.rows[name], campaigns):
        # The same user agent's flood of another page will then join this campaign.
        table.rows[name].campaign, table.rows[name].campaign_serial = place, campaign.serial
    campaign.has_news |= not is_convicted(tally, site, campaigns)
    tally.campaign, tally.campaign_serial, tally.horizon = place, campaign.serial, best.horizon
    tally.marks, tally.evidence = best.marks, best.evidence
    tally.until = max(tally.until, site.clock + HORIZONS[max(best.horizon, WINDOW)])
    for counter in range(COUNTERS):
        tally.scores[counter] = best.scores[counter]


@step
def _campaign_for(table: Table, scratch: Scratch, site: Record, campaigns: Records, segment: int) -> int:
    """The campaign of another convicted segment of this view, or -1. The sender's segments come first."""
    tally, at = table.rows[scratch.tally_places[segment]], scratch.context[0]
    place = signed(tally.campaign) if is_current(tally, campaigns) else -1
    for other in range(WHOLE_SITE):
        found = _place_of(table, scratch, other)
        if place < 0 and found >= 0 and is_convicted(table.rows[found], site, campaigns):
            # Senders share a user agent or a network by chance, so they must share their harm too.
            is_related = other == ADDRESS or table.rows[found].marks & scratch.findings[BEST].marks & HARMS
            place = signed(table.rows[found].campaign) if is_related else -1
    if place < 0 and segment == USER_AGENT_AT_PAGE and user_agent_floods(table, scratch, site, campaigns):
        return signed(table.rows[_place_of(table, scratch, USER_AGENT)].campaign)
    if place < 0:
        return (
            signed(at.campaign)
            if at.model >= 0 and scratch.page[0].is_counted and not campaigns[at.campaign].is_crowd
            else -1
        )
    # A sender that comes to outweigh the rest of a campaign is an actor of its own.
    is_apart = IS_SENDER[segment] and tally.counts[HOURS, VIEWS] >= max(
        _OWN_CAMPAIGN, campaigns[place].recent / 2
    )
    for other in range(WHOLE_SITE):
        is_apart &= not (IS_SENDER[other] and scratch.segments[other] == campaigns[place].key)
    return -1 if is_apart and not campaigns[place].has_model else place


@step
def user_agent_floods(table: Table, scratch: Scratch, site: Record, campaigns: Records) -> bool:
    """Whether the view's user agent has lately been convicted of flooding some page."""
    place = _place_of(table, scratch, USER_AGENT)
    if place < 0 or not is_current(table.rows[place], campaigns):
        return False
    campaign = campaigns[table.rows[place].campaign]
    return bool(campaign.marks >> floods & 1 and site.clock - campaign.seen_at < HORIZONS[HOURS])


@step
def set_finding_terms(finding: Record, scratch: Scratch, segment: int) -> None:
    view, finding.key = scratch.page[0], scratch.segments[segment]
    for part in range(3):
        is_hidden = segment == ADDRESS and part == 0 and view.from_proxy
        finding.slots[part] = slot = Slot.USER_AGENT.value if is_hidden else PARTS[segment, part]
        finding.halves[part] = view.keys[slot] if slot >= 0 else 0


@step
def _is_declared(view: Record) -> bool:
    return bool(view.sender == Sender.ROBOT or view.sender == Sender.SEARCH_ENGINE)


@step
def _place_of(table: Table, scratch: Scratch, segment: int) -> int:
    return find(table.keys, scratch.segments[segment]) if scratch.segments[segment] else -1


@step
def _share(tally: Record, horizon: int, counters: int) -> float:
    total = 0.0
    for counter in range(COUNTERS):
        total += (counters >> counter & 1) * tally.counts[horizon, counter]
    return total / max(tally.counts[horizon, VIEWS], 1e-3)
