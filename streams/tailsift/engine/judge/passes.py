"""Follows challenges and the clients that pass them, and amends verdicts by what has come of them.

A pass shows that a client runs a browser's code, and nothing more. So its holder is neither a person to learn
from nor evidence against a segment: it is served while it does no more than a person does, and then blocked.
"""

from tailsift.engine.judge.behaviours import AUTOMATION, HARMS
from tailsift.engine.judge.campaigns import open_campaign
from tailsift.engine.judge.convictions import set_finding_terms
from tailsift.engine.judge.decisions import take_short_keys
from tailsift.engine.judge.samples import index_in_sample, offer
from tailsift.engine.judge.visits import VISIT_GAP, goes_on, has_pass, renders
from tailsift.engine.layout import CURRENT, SAMPLE_SIZE, Action, Records, Sample, Scratch, State
from tailsift.engine.terms.slots import JUDGED_SLOTS, Arrival, Client
from tailsift.engine.windows.tallies import ADDRESS
from tailsift.kernels.compiler import inlined_step, signed, step
from tailsift.kernels.intrinsics import clear_record
from tailsift.kernels.text import Record

TERM = 1800  # seconds that a block, an escalation or a first pardon lasts
LOOK_SECONDS = 10  # between the review's looks at a site's passes
_MOST_TAKEN, _PERSONS_PACE = 150, 5  # views beyond one in so many seconds
_CARELESS, _CARELESS_IN_A_FLEET = 4, 12  # the views that a careless one counts as


@step
def note_pass(scratch: Scratch, site: Record, samples: Records) -> None:
    """The client starts afresh, since its refused views showed nothing of what it is."""
    client = scratch.client[0]
    site.passed_at = client.seen_at = site.clock
    _look_within(site, 1 if site.has_fleet else LOOK_SECONDS)  # A rule that blocks must spare it at once.
    if scratch.page[0].from_proxy:  # Then a client is everyone who has its user agent.
        return
    held = index_in_sample(site, Sample.CHALLENGED.value, client.challenge)
    if held >= 0 and not samples[Sample.CHALLENGED.value, held].passed:
        view = samples[Sample.CHALLENGED.value, held]
        view.passed, view.went_on, view.marks, view.requests = True, False, 0, 0
    client.passed_at, client.refusals, client.passer = site.clock, 0, 0
    client.action, client.is_held = Action.ALLOW.value, False
    client.url = client.marks = client.first_view = client.last_view = 0
    client.viewed_at = 0  # The page loads again at once, which is no hurry.


@step
def note_refusal(scratch: Scratch, site: Record, samples: Records) -> bool:
    """Sample a view that the server has refused, by a verdict or a rule. True if it was taken."""
    client, view = scratch.client[0], scratch.page[0]
    if view.from_proxy or (has_pass(client, site) and site.clock - client.passed_at < VISIT_GAP):
        return False
    client.refusals = min(client.refusals + 1, 255)
    take_short_keys(scratch)
    view.time, view.visit, view.followed, view.weight = site.clock, client.visit, False, 1
    client.challenge = offer(site, samples, Sample.CHALLENGED.value, view)
    if client.challenge and client.challenge % (SAMPLE_SIZE // 4) == 0:
        site.due_at = 0  # The review counts them before they are overwritten.
    if site.passed_at:
        _look_within(site, LOOK_SECONDS)
    return bool(client.challenge > 0)


@inlined_step
def follow_passer(state: State, index: int, scratch: Scratch, limits: Record, facts: Record) -> bool:
    """Count what a client that has passed goes on to take. True if the texts of its terms must be kept."""
    site, samples = state.sites[index], state.samples[index]
    client, view, at = scratch.client[0], scratch.page[0], scratch.context[0]
    is_view, is_new = view.client != Client.LOADING_A_PAGE, False
    is_served = view.status != 403 and view.status != 429
    if is_view and is_served and (view.client != Client.SAME_URL_AGAIN or not view.is_read):
        _take(scratch, site, state.campaigns[index])
    is_over = client.taken >= _MOST_TAKEN and limits.may_stop
    if is_over or (is_view and index_in_sample(site, Sample.PASSED.value, client.passer) < 0):
        client.passer, is_new = _list_passer(scratch, site, samples), True
    if is_over:
        _block(scratch, site, state.campaigns[index])
        samples[Sample.PASSED.value, (client.passer - 1) % SAMPLE_SIZE].action = Action.BLOCK.value
    shows_life = renders(scratch, site, facts) if at.is_asset else goes_on(scratch, site, facts)
    for sample, place in ((Sample.CHALLENGED.value, client.challenge), (Sample.PASSED.value, client.passer)):
        held = index_in_sample(site, sample, place)
        if held >= 0 and samples[sample, held].passed:
            outcome = samples[sample, held]
            outcome.followed |= shows_life and at.is_browser and outcome.requests > 0
            outcome.went_on |= at.is_asset and view.arrival == Arrival.FETCHED
            outcome.taken = max(outcome.taken, client.taken)
            if is_view and is_served:
                outcome.marks |= view.marks * (outcome.requests == 0)
                outcome.requests = min(outcome.requests + 1, 2**16 - 1)
    return is_new


@step
def _take(scratch: Scratch, site: Record, campaigns: Records) -> None:
    """A leaky bucket, which a reader never fills."""
    client, view, at = scratch.client[0], scratch.page[0], scratch.context[0]
    is_unled = view.arrival != Arrival.FETCHED and at.has_referers and not at.is_trusted
    cost = 1
    if view.marks & HARMS & AUTOMATION or (view.marks & HARMS and is_unled):
        is_in_a_fleet = at.campaign >= 0 and campaigns[at.campaign].is_escalated
        cost = _CARELESS_IN_A_FLEET if is_in_a_fleet else _CARELESS
    client.taken = max(client.taken - (site.clock - client.taken_at) / _PERSONS_PACE, 0.0) + cost
    client.taken_at = site.clock


@step
def _list_passer(scratch: Scratch, site: Record, samples: Records) -> int:
    """Unlike the other samples, this one takes every client, because rules must name each of them."""
    take_short_keys(scratch)
    listed = samples[Sample.PASSED.value, site.sampled[Sample.PASSED.value] % SAMPLE_SIZE]
    clear_record(listed)
    listed.time, listed.passed = site.clock, True
    for slot in range(JUDGED_SLOTS):
        listed.keys[slot] = scratch.page[0].keys[slot]
    site.sampled[Sample.PASSED.value] += 1
    return signed(site.sampled[Sample.PASSED.value])


@step
def _block(scratch: Scratch, site: Record, campaigns: Records) -> None:
    """All of a site's blocked solvers are one campaign, which outlives the ones that had them challenged."""
    client, finding = scratch.client[0], scratch.findings[CURRENT]
    client.blocked_until, client.taken = site.clock + TERM, 0
    if not campaigns[site.solvers].of_solvers:
        clear_record(finding)
        set_finding_terms(finding, scratch, ADDRESS)
        finding.key = 0  # No segment's conviction or alarm is related to it.
        place = open_campaign(site, campaigns, finding, False)
        if place >= 0:
            site.solvers, campaigns[place].of_solvers = place, True
    _look_within(site, 1)


@step
def _look_within(site: Record, seconds: float) -> None:
    if not 0 < site.look_at <= site.clock + seconds:
        site.look_at = site.clock + seconds
        site.due_at = min(site.due_at, site.look_at)
