"""Decides a request, and picks the terms that are its reasons. It only reads the state."""

from tailsift.engine.judge.behaviours import COUNTERS, risks_of
from tailsift.engine.judge.campaigns import incident_of, is_current
from tailsift.engine.judge.convictions import FEW_HARMS, action_for
from tailsift.engine.judge.odds import belief, deciding_slot, weigh_view
from tailsift.engine.judge.visits import VISIT_GAP, has_pass
from tailsift.engine.layout import (
    CEILING,
    PEOPLE,
    REASONS,
    ROBOT_POLICY,
    Action,
    Output,
    Records,
    Scratch,
    State,
)
from tailsift.engine.terms.slots import (
    GROUP_STARTS,
    GROUPS,
    JUDGED_SLOTS,
    SLOTS,
    Client,
    PathKind,
    Policy,
    Sender,
    Slot,
)
from tailsift.engine.windows.scores import read_term
from tailsift.engine.windows.table import short_key
from tailsift.engine.windows.tallies import ADDRESS, PARTS, WHOLE_SITE, fetch_tallies, set_segment_keys
from tailsift.kernels.compiler import inlined_step, step
from tailsift.kernels.text import Record

_REGULAR = 4  # harmless views or polls
_SOLVING = 3  # refused views, within which a client may yet pass
_MENTION = 1e-9  # the weight of a term that is shown for context


@inlined_step
def judge(
    state: State, index: int, scratch: Scratch, limits: Record, facts: Record, verdict: Record, is_check: bool
) -> None:
    """Fill in the verdict, and in the context the campaign that the request belongs to."""
    site, campaigns = state.sites[index], state.campaigns[index]
    client, view, at = scratch.client[0], scratch.page[0], scratch.context[0]
    view.membership, at.campaign, at.model, at.convicted = 0, -1, -1, -1
    verdict.is_load = is_load = view.client == Client.LOADING_A_PAGE
    is_member = client.views > 0 and is_current(client, campaigns)
    if facts.policy != Policy.JUDGE:
        if facts.policy != Policy.ALLOW:
            at.campaign, verdict.action, view.membership = ROBOT_POLICY, facts.policy, 1
    elif is_load or facts.path_kind == PathKind.CONVENTION:
        # No challenge can be shown in an asset, so one is stopped only where loading it proves nothing.
        if is_member and is_load and (client.is_held or not (at.is_asset or client.has_loaded)):
            verdict.action, verdict.score = client.action, client.score
    else:
        _judge_view(state, index, scratch, verdict)
        # A client stays stopped until it acts like a person, though only some of its requests look guilty.
        # One that has done little harm is let go when its incident closes, and so cannot open it again.
        is_free = (
            view.from_proxy
            or view.sender == Sender.ROBOT
            or view.sender == Sender.SEARCH_ENGINE
            or at.is_app
            or (at.is_trusted and not client.is_held)
            or view.client == Client.SAME_URL_AGAIN
            or (client.harms < FEW_HARMS and not (client.is_held or campaigns[client.campaign].is_open))
        )
        if is_member and client.action > verdict.action == Action.ALLOW and not is_free:
            verdict.action = client.action if client.is_held else Action.CHALLENGE.value
            verdict.score = client.score
            at.campaign, at.model, view.membership = client.campaign, -1, 1
    if (
        at.campaign < 0
        and is_member
        and (client.action or campaigns[client.campaign].is_crowd)
        and (is_load or at.is_trusted)
    ):
        at.campaign = client.campaign
    if (
        (site.passed_at or is_check)
        and facts.policy == Policy.JUDGE
        and facts.path_kind != PathKind.CONVENTION
    ):
        _heed_passes(scratch, site, campaigns, verdict)
    is_limited = limits.has_ceilings and not verdict.action and facts.policy == Policy.JUDGE
    if is_limited and over_ceiling(scratch, limits) >= 0:
        at.campaign, at.model, verdict.action, view.membership = CEILING, -1, Action.CHALLENGE.value, 1
    if at.campaign >= 0:
        verdict.incident = incident_of(campaigns[at.campaign], site, at.campaign)


@step
def _heed_passes(scratch: Scratch, site: Record, campaigns: Records, verdict: Record) -> None:
    """Where challenges can be passed, a browser is blocked only once a challenge has proved too little."""
    client, view, at = scratch.client[0], scratch.page[0], scratch.context[0]
    if client.blocked_until > site.clock and campaigns[site.solvers].of_solvers:
        verdict.action, verdict.score, view.membership = Action.BLOCK.value, 1.0, not verdict.is_load
        at.campaign, at.model, at.convicted = site.solvers, -1, -1
    elif verdict.action:
        campaign, is_passer = campaigns[at.campaign], has_pass(client, site)
        is_by_weights = at.convicted < 0 and at.is_browser and campaign.has_model
        # The line of a pass may reach the engine later than the next request reaches the check.
        is_solving = at.is_browser and 0 < client.refusals <= _SOLVING
        is_served = is_passer and site.clock - client.passed_at < VISIT_GAP
        if campaign.is_pardoned or campaign.of_solvers or is_served:
            verdict.action = Action.ALLOW.value
        elif is_passer or is_solving or (is_by_weights and (view.from_proxy or not campaign.is_escalated)):
            verdict.action = Action.CHALLENGE.value


@inlined_step
def _judge_view(state: State, index: int, scratch: Scratch, verdict: Record) -> None:
    site, campaigns = state.sites[index], state.campaigns[index]
    client, view, at = scratch.client[0], scratch.page[0], scratch.context[0]
    take_short_keys(scratch)
    view.risks = risks_of(view, at)
    set_segment_keys(view, not at.is_browser, site.salt, scratch.segments)
    if not at.is_trusted and view.client != Client.SAME_URL_AGAIN:
        fetch_tallies(state.tallies, scratch.segments)
    action = action_for(state.tallies, scratch, site, campaigns, ADDRESS)
    is_regular = view.client == Client.SAME_URL_AGAIN and (
        client.harmless >= _REGULAR or (view.is_read and not client.harms and not at.is_form)
    )
    if not (action or at.is_trusted or is_regular or (at.is_app and at.is_browser)):
        if at.is_browser and site.models:
            weigh_view(scratch, site, campaigns, state.models[index], verdict)
        for segment in range(ADDRESS + 1, WHOLE_SITE):
            if not (action or verdict.action):
                action = action_for(state.tallies, scratch, site, campaigns, segment)
    if action:
        tally = state.tallies.rows[scratch.tally_places[at.convicted]]
        verdict.action = action
        verdict.score = belief(10 * min(tally.evidence, 6.0))
        view.membership = 1
        at.model = -1
        for counter in range(COUNTERS):
            verdict.signs[counter] = tally.scores[counter]


@step
def take_short_keys(scratch: Scratch) -> None:
    view = scratch.page[0]
    for slot in range(JUDGED_SLOTS):
        view.keys[slot] = short_key(scratch.keys[slot])


@step
def over_ceiling(scratch: Scratch, limits: Record) -> int:
    """The first slot whose term is past the operator's ceiling on its TF, or -1."""
    for slot in range(SLOTS):
        if scratch.keys[slot] and 0 < limits.ceilings[slot] <= scratch.rows[slot].tf:
            return slot
    return -1


@step
def explain(scratch: Scratch, site: Record, models: Records, limits: Record, row: int, out: Output) -> None:
    progress = out.progress[0]
    for slot in range(SLOTS):
        scratch.weights[slot] = 0
    if out.verdicts[row].action:
        _note_reasons(scratch, models, limits, out.verdicts[row])
    for slot in range(SLOTS if len(out.readings) else 0):
        if scratch.keys[slot]:
            _read(scratch, site, limits, row, slot, out.readings[progress.readings])
            progress.readings += 1
    for rank in range(REASONS if out.verdicts[row].action else 0):
        heaviest = Slot.CLIENT.value
        for slot in range(SLOTS):
            if scratch.weights[slot] > scratch.weights[heaviest]:
                heaviest = slot
        if rank == 0 or scratch.weights[heaviest] > 0:
            _read(scratch, site, limits, row, heaviest, out.reasons[progress.reasons])
            progress.reasons += 1
            scratch.weights[heaviest] = 0


@step
def _read(scratch: Scratch, site: Record, limits: Record, row: int, slot: int, reading: Record) -> None:
    read_term(scratch.rows[slot], site, limits, reading)
    reading.row = row
    reading.slot = slot
    reading.trait = scratch.traits[slot]
    reading.weight = scratch.weights[slot]


@step
def _note_reasons(scratch: Scratch, models: Records, limits: Record, verdict: Record) -> None:
    """Give each term that counted its weight."""
    at = scratch.context[0]
    if at.campaign == CEILING or at.campaign == ROBOT_POLICY:
        scratch.weights[
            over_ceiling(scratch, limits) if at.campaign == CEILING else Slot.USER_AGENT.value
        ] = _MENTION
    elif at.convicted >= 0:
        evidence = 0.0
        for counter in range(COUNTERS):
            evidence += verdict.signs[counter]
        scratch.weights[Slot.CLIENT.value] = _MENTION
        for slot in PARTS[at.convicted]:
            if slot >= 0:
                is_hidden = at.convicted == ADDRESS and scratch.page[0].from_proxy
                scratch.weights[Slot.USER_AGENT.value if is_hidden else slot] = evidence
    elif at.model < 0:  # it shares its client's last verdict
        scratch.weights[Slot.CLIENT.value] = _MENTION
    for group in range(GROUPS if at.model >= 0 else 0):
        slot = deciding_slot(scratch, at.model, PEOPLE, group)
        if slot >= 0:
            scratch.weights[slot] = scratch.rows[slot].weights[at.model, PEOPLE]
            continue
        for slot in range(GROUP_STARTS[group], GROUP_STARTS[group + 1]):
            if scratch.keys[slot]:
                scratch.weights[slot] = models[at.model].defaults[group, PEOPLE]  # as for any unlisted value
                break
