"""Corrects the counts of a client's earlier views once it acts like a person, and learns from people."""

import numpy as np
from numpy.typing import NDArray

from tailsift.engine.judge.behaviours import (
    CLEARED_BY_ASSETS,
    CLEARED_BY_GOING_ON,
    COUNTERS,
    PROVED,
    VIEWS,
    hurried,
)
from tailsift.engine.judge.campaigns import is_current
from tailsift.engine.judge.decisions import take_short_keys
from tailsift.engine.judge.samples import index_in_sample, is_drawn, offer
from tailsift.engine.judge.visits import (
    FULL_TRUST,
    PROXY_VISITS,
    count_human_visit,
    goes_on,
    has_pass,
    renders,
)
from tailsift.engine.layout import (
    DAYS,
    DISCARDED,
    HORIZONS,
    HOURS,
    MODELS,
    SAMPLE_SIZE,
    WINDOW,
    Action,
    Sample,
    Scratch,
    State,
)
from tailsift.engine.terms.slots import Arrival, Client, Slot
from tailsift.engine.windows.clock import IN_FULL
from tailsift.engine.windows.table import find, find_short, short_key
from tailsift.engine.windows.tallies import ADDRESS, WHOLE_SITE, add, address_key, fade, set_segment_keys
from tailsift.kernels.compiler import inlined_step, short_kernel, step
from tailsift.kernels.text import Record

COUNTED_VIEWS = 10  # of one visit, towards what people read
_WALK = 3  # rare pages in a row
_INTAKE, _LEAST_INTAKE = 2, 10  # examples in a window: a multiple of the usual number, and a floor
_MOST_FROM_AN_ADDRESS = 4  # examples in the last hours
_HABIT_VIEWS = 500  # over which people's rates are taken
_VISITOR_SLOTS = np.array([Slot.IP, Slot.USER_AGENT, Slot.VERSION, Slot.PATH, Slot.URL])


@inlined_step
def follow_client(state: State, index: int, scratch: Scratch, facts: Record) -> None:
    site, client, view, at = state.sites[index], scratch.client[0], scratch.page[0], scratch.context[0]
    if client.views == 0:
        if at.is_asset and at.is_browser and client.loads == 0 and view.arrival == Arrival.NEVER_FETCHED:
            _note_split_visit(state, index, scratch, facts)
        return
    is_shown = client.assets == 0 if at.is_asset else at.is_linked and client.loads == 0 and not at.has_assets
    if is_shown and facts.referer_path ^ site.salt == client.path:
        _note_document(state, scratch)
    if client.breadth == _WALK and view.client != Client.LOADING_A_PAGE:
        held = index_in_sample(site, Sample.RECENT.value, client.first_view)
        # A visit's first view has the largest vote, so the crawl is counted against that view too.
        if held >= 0 and at.is_browser and not view.from_proxy:
            amend_view(
                state, scratch, site, state.samples[index, Sample.RECENT.value, held], False, 1 << hurried, 0
            )
            set_segment_keys(view, False, site.salt, scratch.segments)
    if client.is_person and client.has_shown_life:
        if view.client == Client.BROWSING and client.is_example and client.views < COUNTED_VIEWS:
            scratch.rows[Slot.PATH.value].people += 1
            scratch.rows[Slot.URL.value].people += 1
            site.people += 1
        return
    has_rendered = at.is_browser and renders(scratch, site, facts)
    has_gone_on = not at.is_asset and goes_on(scratch, site, facts)
    follows_a_link = has_gone_on and at.is_browser and at.is_linked and not facts.referer_is_bare
    if (
        (has_rendered or follows_a_link)
        and not client.has_shown_life
        and not client.action
        and (has_rendered or not (client.assets or (client.breadth and at.has_assets)))
    ):
        count_human_visit(site, has_rendered)
    client.has_shown_life |= has_rendered or follows_a_link
    if has_rendered or (follows_a_link and not at.has_assets):
        _admit(state, index, scratch)
    elif has_gone_on:
        if at.is_browser and client.was_redirected and not client.was_read:  # it has signed in
            client.trust = max(client.trust, FULL_TRUST / 2)
        if client.action and not client.was_read and is_current(client, state.campaigns[index]):
            _count_cleared(state, index, client)
            client.action = Action.ALLOW.value
        amend_views(state, index, scratch, 0, CLEARED_BY_GOING_ON)
    elif at.is_browser and client.trust > 0 and client.marks & CLEARED_BY_ASSETS:
        amend_views(state, index, scratch, 0, CLEARED_BY_ASSETS)


@step
def _note_document(state: State, scratch: Scratch) -> None:
    client = scratch.client[0]
    _row_of(state, scratch, Slot.TEMPLATE.value, client.template).is_document = True
    if client.section:
        _row_of(state, scratch, Slot.SECTION.value, client.section).is_document = True


@step
def _admit(state: State, index: int, scratch: Scratch) -> None:
    site, client = state.sites[index], scratch.client[0]
    if client.is_held:
        amend_views(state, index, scratch, 0, CLEARED_BY_ASSETS)
        return
    if client.action and is_current(client, state.campaigns[index]):
        _count_cleared(state, index, client)
    was_trusted = client.trust > 0
    client.is_person, client.trust, client.action, client.harms = True, FULL_TRUST, Action.ALLOW.value, 0
    if has_pass(client, site):  # A few solvers must not teach the site that their campaign is people.
        client.is_example = False
        return
    take_short_keys(scratch)
    place = find(state.tallies.keys, address_key(scratch.page[0], site.salt))
    is_shared = place >= 0 and state.tallies.rows[place].counts[HOURS, PROVED] >= _MOST_FROM_AN_ADDRESS
    # A sender can fake visits, so neither one address nor one burst may fill the sample, and a
    # pardon, which a sender can earn, adds nothing to it.
    intake = _INTAKE * HORIZONS[WINDOW] * site.visits / (site.seconds[IN_FULL, DAYS] + 1) + _LEAST_INTAKE
    campaigns = state.campaigns[index]
    client.is_example = (
        client.views <= COUNTED_VIEWS
        and not (is_current(client, campaigns) and campaigns[client.campaign].is_pardoned)
        and not (is_shared and not scratch.page[0].from_proxy)
        and is_drawn(site, Sample.ARRIVALS.value, intake / (site.arrivals[WINDOW] + 1))
    )
    for horizon in range(len(HORIZONS)):
        site.arrivals[horizon] += 1
    for place in (client.first_view, client.last_view if client.last_view != client.first_view else 0):
        held = index_in_sample(site, Sample.RECENT.value, place)
        if held < 0 or was_trusted:
            continue
        view = state.samples[index, Sample.RECENT.value, held]
        if client.is_example and not view.followed:
            _learn_from(state, index, scratch, view, place == client.first_view)
        view.followed = True
        held = index_in_sample(site, Sample.PAST.value, view.past_place)
        if held >= 0:
            state.samples[index, Sample.PAST.value, held].followed = True
    amend_views(state, index, scratch, 1 << PROVED, CLEARED_BY_ASSETS)


@step
def amend_views(state: State, index: int, scratch: Scratch, gained: int, lost: int) -> None:
    """Add the `gained` counters to the client's last view, and take the `lost` ones from its last few."""
    site, client, at = state.sites[index], scratch.client[0], scratch.context[0]
    if has_pass(client, site):  # Its views are in no tally.
        return
    take_short_keys(scratch)
    age = int(site.clock - client.viewed_at)
    _amend(state, address_key(scratch.page[0], site.salt), site, client.marks, gained, lost, 1.0, age)
    client.marks = client.marks & ~lost | gained
    sample = Sample.RECENT.value + (not at.is_browser)
    place, address = client.last_view, address_key(scratch.page[0], site.salt)
    for step_back in range(COUNTED_VIEWS if lost else 1):
        held = index_in_sample(site, sample, place)
        if held < 0:
            break
        view = state.samples[index, sample, held]
        if step_back:
            _amend(state, address, site, view.marks, 0, lost, 1.0, int(site.clock - view.time))
        view.went_on |= lost == CLEARED_BY_GOING_ON
        is_entrance = step_back == 0 or view.rank == 0
        amend_view(state, scratch, site, view, not at.is_browser, gained if is_entrance else 0, lost)
        place = place - view.previous if view.previous else 0
    set_segment_keys(scratch.page[0], not at.is_browser, site.salt, scratch.segments)


@step
def amend_view(
    state: State, scratch: Scratch, site: Record, view: Record, of_others: bool, gained: int, lost: int
) -> None:
    if view.vote and (view.marks & lost or gained & ~view.marks):
        set_segment_keys(view, of_others, site.salt, scratch.segments)
        for segment in range(ADDRESS + 1, WHOLE_SITE + 1):
            age = int(site.clock - view.time)
            _amend(
                state, scratch.segments[segment], site, view.marks | 1 << VIEWS, gained, lost, view.vote, age
            )
    view.marks = view.marks & ~lost | gained


@short_kernel
def withdraw_views(state: State, index: int, scratch: Scratch, places: NDArray[np.intp]) -> None:
    """Take recent views out of their segments' tallies, now that a campaign explains them."""
    for place in places:
        view = state.samples[index, Sample.RECENT.value, place]
        view.marks |= 1 << VIEWS
        marks = view.marks
        amend_view(state, scratch, state.sites[index], view, False, 0, marks)
        view.marks, view.vote = marks, 0


@step
def _amend(
    state: State, key: np.uint64, site: Record, marks: int, gained: int, lost: int, vote: float, age: int
) -> None:
    place = find(state.tallies.keys, key) if key else -1
    if place >= 0:
        fade(state.tallies.rows[place], site.second)
        add(state.tallies.rows[place], marks & lost, -vote, age)
        add(state.tallies.rows[place], gained & ~marks, vote, age)


@step
def _learn_from(state: State, index: int, scratch: Scratch, view: Record, is_first: bool) -> None:
    site = state.sites[index]
    offer(site, state.samples[index], Sample.ARRIVALS.value, view)
    site.visits += is_first
    site.people += 1
    for slot in _VISITOR_SLOTS[0 if is_first else 3 :]:
        if view.keys[slot]:
            _row_of(state, scratch, slot, view.keys[slot]).people += 1
    if is_first:
        learn_habits(site, view)


@step
def _row_of(state: State, scratch: Scratch, slot: int, short: np.uint32) -> Record:
    """The row of an earlier view's term. If the current request has that term too, it is the copy."""
    if short_key(scratch.keys[slot]) == short:
        return scratch.rows[slot]
    place = find_short(state.terms.keys, short)
    if place < 0:
        return scratch.rows[DISCARDED]
    state.terms.worth[place] += 4.0 * len(state.terms.keys)
    return state.terms.rows[place]


@step
def learn_habits(site: Record, view: Record) -> None:
    habits = site.habits[int(view.rank > 0)]
    for counter in range(COUNTERS):
        habits[counter] += ((view.marks | 1 << VIEWS) >> counter & 1) - habits[counter] / _HABIT_VIEWS


@step
def _count_cleared(state: State, index: int, client: Record) -> None:
    for number in range(MODELS):
        model = state.models[index, number]
        if state.sites[index].models >> number & 1 and model.campaign == client.campaign:
            model.cleared += 1
            if model.cleared >= model.due_cleared:
                state.campaigns[index, client.campaign].is_due, state.sites[index].due_at = True, 0


@step
def _note_split_visit(state: State, index: int, scratch: Scratch, facts: Record) -> None:
    """Behind a CDN that nobody has declared, a page and its assets come from different addresses."""
    site = state.sites[index]
    ring, network = state.samples[index, Sample.RECENT.value], scratch.rows[Slot.WIDE_NETWORK.value]
    taken = site.sampled[Sample.RECENT.value]
    for place in range(taken - 1, max(taken - 1 - 2 * PROXY_VISITS, -1), -1):
        view = ring[place % SAMPLE_SIZE]
        is_its_page = view.keys[Slot.PATH.value] == short_key(facts.referer_path ^ site.salt)
        if (
            is_its_page
            and view.keys[Slot.USER_AGENT.value] == short_key(scratch.keys[Slot.USER_AGENT.value])
            and site.clock - view.time < 10
        ):
            network.split_visits = min(network.split_visits + 1, PROXY_VISITS)
            amend_view(state, scratch, site, view, False, 1 << PROVED, CLEARED_BY_ASSETS)
            return
