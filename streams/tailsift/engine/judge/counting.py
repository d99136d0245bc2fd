"""Counts a request that has been judged, now that its response may be used."""

from tailsift.engine.judge.behaviours import HARMS, VIEWS, floods, knocks, marks_of
from tailsift.engine.judge.campaigns import count_cost, count_member, count_sender, number_campaign
from tailsift.engine.judge.convictions import MANY_HARMS
from tailsift.engine.judge.decisions import take_short_keys
from tailsift.engine.judge.passes import follow_passer, note_refusal
from tailsift.engine.judge.people import amend_views, follow_client, learn_habits
from tailsift.engine.judge.samples import note_load, sample_view
from tailsift.engine.judge.segment_tests import examine
from tailsift.engine.judge.visits import has_pass
from tailsift.engine.layout import FIRST_CAMPAIGN, HOURS, Action, Pause, Scratch, State
from tailsift.engine.terms.slots import Client, PathKind, Policy
from tailsift.engine.windows.tallies import ADDRESS, WHOLE_SITE, add, keep, open_tally
from tailsift.kernels.compiler import inlined_step, step
from tailsift.kernels.text import Record

_BUSY_ADDRESS, _STRIDE = 30, 8  # past so many views, only one in so many is sampled
_WORTH_OF_HARM = 4  # in uses of a tally


@inlined_step
def count(
    state: State,
    index: int,
    scratch: Scratch,
    limits: Record,
    facts: Record,
    verdict: Record,
    progress: Record,
) -> bool:
    """True if the view was sampled, in which case the texts of its terms must be kept."""
    site, view, at = state.sites[index], scratch.page[0], scratch.context[0]
    view.status, view.bytes, view.duration_ms = facts.status, facts.bytes, facts.duration_ms
    view.action, view.requests, view.marks, view.vote, view.campaign_serial = verdict.action, 1, 0, 0, 0
    view.convicted, view.is_counted, view.is_pardoned = at.convicted, False, False
    is_judged = facts.policy == Policy.JUDGE and facts.path_kind != PathKind.CONVENTION
    is_view, is_sampled = is_judged and view.client != Client.LOADING_A_PAGE, False
    if is_judged:
        follow_client(state, index, scratch, facts)
    if at.campaign >= 0:
        _count_in_campaign(state, index, scratch, verdict, is_view, progress)
    if is_view:
        is_sampled = _count_view(state, index, scratch, limits, verdict, progress)
    elif is_judged:
        is_sampled = note_load(scratch, site, state.samples[index])
    if is_judged and has_pass(scratch.client[0], site):
        is_sampled |= follow_passer(state, index, scratch, limits, facts)
    if _is_refusal(view) and (is_view or (facts.policy == Policy.CHALLENGE and not verdict.is_load)):
        is_sampled |= note_refusal(scratch, site, state.samples[index])
    return is_sampled


@step
def _is_refusal(view: Record) -> bool:
    return bool(view.status == 403 or view.status == 429)


@inlined_step
def _count_in_campaign(
    state: State, index: int, scratch: Scratch, verdict: Record, is_view: bool, progress: Record
) -> None:
    site, view, at = state.sites[index], scratch.page[0], scratch.context[0]
    campaign = state.campaigns[index, at.campaign]
    if not campaign.serial:  # the first request under one of the operator's settings
        campaign.incident = verdict.incident
        number_campaign(campaign, site)
    view.campaign_serial = campaign.serial
    view.is_counted = verdict.action or view.membership > 0.5 or view.membership == 0
    if view.is_counted:
        count_cost(campaign, verdict.action, 1, view.bytes, view.duration_ms)
    if view.membership:
        view.is_pardoned = campaign.is_pardoned and view.is_counted
        if at.campaign < FIRST_CAMPAIGN:
            take_short_keys(scratch)
        if view.is_counted:
            count_sender(campaign, view)
        if count_member(campaign, site, view.membership, verdict.action > 0):
            progress.pause = Pause.DUE.value
    if at.convicted >= 0:
        state.tallies.rows[scratch.tally_places[at.convicted]].stopped += 1


@inlined_step
def _count_view(
    state: State, index: int, scratch: Scratch, limits: Record, verdict: Record, progress: Record
) -> bool:
    site, table, campaigns = state.sites[index], state.tallies, state.campaigns[index]
    client, view, at = scratch.client[0], scratch.page[0], scratch.context[0]
    _note_verdict(state, index, scratch, verdict)
    if view.client == Client.SAME_URL_AGAIN and view.is_read:
        return False
    # If the server enforced our verdict, the response is no evidence. It only shows that the sender goes on.
    is_refused = verdict.action and _is_refusal(view)
    known = client.marks | campaigns[max(at.campaign, 0)].marks
    view.marks = view.risks & known & HARMS if is_refused else marks_of(view, at)
    if has_pass(client, site) and not (is_refused or verdict.action == Action.BLOCK):
        return False  # `follow_passer` counts it.
    if view.marks >> knocks & 1 and (at.is_sent_back or (client.was_read and not view.is_read)):
        amend_views(state, index, scratch, 1 << knocks, 0)  # the previous request was part of the attempt

    if view.client == Client.BROWSING and client.is_example and view.rank > 0:
        learn_habits(site, view)
    address = table.rows[_open(state, scratch, site, ADDRESS)]
    earlier = address.counts[HOURS, VIEWS]
    is_explained = at.model >= 0 and view.is_counted and not campaigns[at.campaign].is_crowd
    is_handled = (is_explained and verdict.action) or is_refused or view.is_pardoned
    # Requests are not independent trials, so each further view from an address counts for less.
    view.vote = 0 if at.is_trusted or is_handled else 1 / (1 + earlier)
    view.weight = _STRIDE if earlier >= _BUSY_ADDRESS and not (view.from_proxy and at.is_trusted) else 1
    view.vote *= view.weight
    is_sampled = (view.weight == 1 or int(earlier) % _STRIDE == 0) and sample_view(
        scratch, site, state.samples[index], is_explained or at.convicted == ADDRESS
    )
    if not is_sampled and not at.is_trusted:
        client.last_view = 0
    if is_refused:
        return is_sampled
    _tally(state, scratch, site, ADDRESS, 1.0)
    segments = WHOLE_SITE if is_sampled and view.vote else ADDRESS + 1
    for segment in range(ADDRESS + 1, segments + (segments == WHOLE_SITE)):
        if scratch.segments[segment]:
            _open(state, scratch, site, segment)
            _tally(state, scratch, site, segment, view.vote)
    if view.marks & HARMS or segments == WHOLE_SITE:
        if segments != WHOLE_SITE:
            _open(state, scratch, site, WHOLE_SITE)
        if examine(table, scratch, site, campaigns, limits, segments):
            progress.pause = Pause.ALARM.value
    return is_sampled


@inlined_step
def _note_verdict(state: State, index: int, scratch: Scratch, verdict: Record) -> None:
    client, view, at = scratch.client[0], scratch.page[0], scratch.context[0]
    if at.campaign < 0 or view.membership:
        client.action, client.score = verdict.action, verdict.score
        client.campaign, client.campaign_serial = max(at.campaign, 0), view.campaign_serial * view.is_counted
    if 0 <= at.campaign < FIRST_CAMPAIGN:  # a setting applies afresh to each request
        client.campaign_serial = 0
    if at.model >= 0:
        client.is_held = state.models[index, at.model].loads_assets and view.is_counted
    elif at.convicted >= 0:
        client.is_held = not at.is_browser or (client.harms >= MANY_HARMS and not view.from_proxy)
    client.is_held &= client.campaign_serial != 0


@inlined_step
def _open(state: State, scratch: Scratch, site: Record, segment: int) -> int:
    place = open_tally(state.tallies, scratch.segments[segment], site.second)
    scratch.tally_places[segment] = place
    keep(state.tallies, place, state.shard[0].tallied, 64.0 * (segment == WHOLE_SITE))
    return place


@inlined_step
def _tally(state: State, scratch: Scratch, site: Record, segment: int, vote: float) -> None:
    place, marks = scratch.tally_places[segment], scratch.page[0].marks
    tally = state.tallies.rows[place]
    add(tally, marks | 1 << VIEWS, vote, 0)
    tally.unsettled += vote
    tally.untested += vote
    tally.unalarmed += vote
    state.shard[0].tallied += 1
    is_harmful = marks & HARMS & ~(1 << floods) != 0
    keep(
        state.tallies,
        place,
        state.shard[0].tallied,
        _WORTH_OF_HARM * is_harmful + 32.0 * (tally.until > site.clock or segment == WHOLE_SITE),
    )
