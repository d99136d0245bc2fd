"""Terms that the judge makes: how rare a request's values are, and how its client behaves.

A scraper that rotates a header has no frequent value, but it makes rare values frequent.
"""

import functools

import numpy as np

from tailsift.engine.layout import Records, Scratch, State, Table
from tailsift.engine.terms.slots import Arrival, Client, PathKind, Rarity, Slot
from tailsift.engine.windows.table import find_short, short_key
from tailsift.kernels.compiler import short_kernel, step
from tailsift.kernels.hashing import combine
from tailsift.kernels.text import Record

# For each trait: the field of a view that holds its value, how its text begins, and its values.
TRAITS: dict[Slot, tuple[str, str, type[Arrival | Client | Rarity]]] = {
    Slot.CLIENT: ("client", "client", Client),
    Slot.ARRIVAL: ("arrival", "referer", Arrival),
    Slot.AGENT_RARITY: ("agent", "agent", Rarity),
    Slot.PATH_RARITY: ("path", "path", Rarity),
    Slot.QUERY_RARITY: ("query", "query", Rarity),
    Slot.PAGE_RARITY: ("page", "page", Rarity),
}
_SLOTS, _KINDS = np.array(list(TRAITS)), np.array([slot.kind for slot in TRAITS])
_FIRST_RARITY = list(TRAITS).index(Slot.AGENT_RARITY)
_COMMON_SHARE, _RARE_SHARE = 0.01, 0.02


@step
def add_traits(scratch: Scratch, site: Record, facts: Record, listed: int) -> int:
    """Work out the request's traits, append them to its `listed` terms, and return their number."""
    view, at, rows, traits = scratch.page[0], scratch.context[0], scratch.rows, scratch.traits
    agent, path, url = rows[Slot.USER_AGENT.value], rows[Slot.PATH.value], rows[Slot.URL.value]
    view.agent = _rarity(agent.people, agent.days > 0, site.visits)
    if view.agent >= Rarity.COLD and rows[Slot.VERSION.value].people < 0.5:
        view.agent += Rarity.COLD_VERSION.value - Rarity.COLD.value
    view.path = Rarity.ASSET.value if at.is_asset else _rarity(path.people, path.days > 0, site.people)
    view.query = (
        _rarity(url.people, url.days > 0, site.people) if scratch.keys[Slot.URL.value] else Rarity.NONE.value
    )
    if facts.is_only_tagged:
        view.query = Rarity.NEW_TAG.value if view.query == Rarity.UNSEEN else Rarity.REUSED_TAG.value
    view.page = view.query if view.query < Rarity.NONE else view.path
    readers = rows[Slot.URL.value if view.query < Rarity.NONE else Slot.PATH.value].people
    at.is_rare = Rarity.RARE <= view.page <= Rarity.UNSEEN and readers <= _RARE_SHARE * site.people
    if at.is_probe and (facts.path_kind == PathKind.PRIVATE or path.days):
        view.page = Rarity.PROBE.value

    traits[Slot.CLIENT.value], traits[Slot.ARRIVAL.value] = view.client, view.arrival
    traits[Slot.AGENT_RARITY.value], traits[Slot.PAGE_RARITY.value] = view.agent, view.page
    traits[Slot.PATH_RARITY.value], traits[Slot.QUERY_RARITY.value] = view.path, view.query
    # What is loaded with a page is not judged for itself, so it has only the first trait.
    count = 1 if view.client == Client.LOADING_A_PAGE else len(_SLOTS)
    for place in range(count):
        scratch.slots[listed + place] = slot = _SLOTS[place]
        scratch.keys[slot] = trait_key(site, _KINDS[place], traits[slot])
    return count


@short_kernel
def update_traits(state: State, index: int, views: Records) -> None:
    """Give sampled views the rarity that they would have now.

    Values grow more common as people use them, quickly so on a new site. Left as it was, a sample of usual
    traffic would make the same traffic look new.
    """
    site = state.sites[index]
    for number in range(len(views)):
        view = views[number]
        view.agent = _present_rarity(state.terms, view, Slot.USER_AGENT.value, site.visits)
        if view.agent >= Rarity.COLD:
            is_new = _present_rarity(state.terms, view, Slot.VERSION.value, site.visits) >= Rarity.COLD
            view.agent += is_new * (Rarity.COLD_VERSION.value - Rarity.COLD.value)
        if view.path != Rarity.ASSET:
            view.path = _present_rarity(state.terms, view, Slot.PATH.value, site.people)
        if view.query < Rarity.NONE:
            view.query = _present_rarity(state.terms, view, Slot.URL.value, site.people)
        if view.page != Rarity.PROBE:
            view.page = view.query if view.query < Rarity.NONE else view.path
        for place, value in enumerate((view.agent, view.path, view.query, view.page), _FIRST_RARITY):
            view.keys[_SLOTS[place]] = short_key(trait_key(site, _KINDS[place], value))


@step
def _present_rarity(terms: Table, view: Record, slot: int, people: float) -> int:
    """The view's own part in the counts is left out, as it was when the view was judged."""
    place = find_short(terms.keys, view.keys[slot]) if view.keys[slot] else -1
    if place < 0:
        return Rarity.UNSEEN.value
    row = terms.rows[place]
    return _rarity(row.people - view.followed, row.day_tf > 1 or row.days > 1, people)


@step
def trait_key(site: Record, kind: int, value: int) -> np.uint64:
    return combine(site.salt, np.uint64(kind << 16 | value)) | np.uint64(1)


@step
def _rarity(users: float, is_seen: bool, people: float) -> int:
    if users >= max(5.5, _COMMON_SHARE * people):
        return Rarity.COMMON.value
    if users >= max(2.5, _COMMON_SHARE / 5 * people):
        return Rarity.UNCOMMON.value
    if users >= 0.5:
        return Rarity.RARE.value
    return Rarity.COLD.value if is_seen else Rarity.UNSEEN.value


@functools.cache
def trait_texts() -> dict[Slot, list[str]]:
    """Each trait's text, by its number."""
    return {
        slot: [f"{label}:{value.name.lower().replace('_', '-')}" for value in values]
        for slot, (_, label, values) in TRAITS.items()
    }
