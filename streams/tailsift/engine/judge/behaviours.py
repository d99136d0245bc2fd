"""The table of behaviours. Each is a question about one page view, and its rate among people.

A segment is acted on when its views are automated *and* do harm, so each behaviour is evidence of one or
both. To add one, write its function at the end, since saved state knows it by its place.
"""

from collections.abc import Callable
from enum import IntEnum, IntFlag, auto
from typing import NamedTuple

import numpy as np

from tailsift.engine.terms.slots import SEGMENTS, Arrival, PathKind, Sender, Slot
from tailsift.kernels.compiler import step
from tailsift.kernels.text import Record

Question = Callable[[Record, Record], bool]  # of a view and its context

# A tally counts views, those whose clients proved to be people, and those with each behaviour.
VIEWS, PROVED, FIRST_BEHAVIOUR = range(3)
LONG_VISIT = 30  # views
_TIRELESS = 300
SMALLEST_PAGE = 2000  # bytes


class Shows(IntFlag):
    AUTOMATION = auto()
    HARM = auto()
    BOTH = AUTOMATION | HARM


class Known(IntEnum):
    """When a behaviour can be trusted."""

    AT_ONCE = 0
    UNLESS_A_PERSON = auto()  # it is taken back if the client loads the page's assets within seconds
    UNLESS_IT_GOES_ON = auto()  # or if it goes on to another page, as people do after a form
    AFTER_A_WHILE = auto()  # the same, where people take their time


class Behaviour(NamedTuple):
    name: str
    shows: Shows
    known: Known
    prior: float  # its rate among people, until the site's own are known
    least: float  # the least rate that people are credited with, whatever is learnt
    sentence: str  # "{}" stands for the target
    implied_by: tuple[Slot, ...]  # it is not tested in a segment that one of these terms defines
    holds: Question
    risk: Question | None = None


BEHAVIOURS: list[Behaviour] = []


def _behaviour(
    shows: Shows, known: Known, prior: float, least: float, sentence: str, *implied_by: Slot
) -> Callable[[Question], int]:
    """Add a row to the table. The decorated function's name is bound to the number of its counter."""

    def declare(holds: Question) -> int:
        name = holds.__name__.replace("_", "-")
        BEHAVIOURS.append(Behaviour(name, shows, known, prior, least, sentence, implied_by, holds))
        return FIRST_BEHAVIOUR + len(BEHAVIOURS) - 1

    return declare


def _risk(could: Question) -> Callable[[int], int]:
    """Say which requests could do a harm, as far as is known before they are served."""

    def declare(counter: int) -> int:
        BEHAVIOURS[-1] = BEHAVIOURS[-1]._replace(risk=could)
        return counter

    return declare


@step
def _is_a_page(view: Record) -> bool:
    """Whether the response is a page, and not a WebSocket, a range of a download or a 404."""
    return view.status not in (101, 206, 404)


# Harms, the gravest first.


@_risk(lambda view, at: not view.is_read or (at.is_form and view.arrival != Arrival.EXTERNAL))
@_behaviour(Shows.BOTH, Known.UNLESS_IT_GOES_ON, 0.3, 0.3, "keeps submitting the form{}")
def knocks(view: Record, at: Record) -> bool:
    is_account = at.path_kind == PathKind.ACCOUNT
    # A form is answered with a page or a redirect, and a page's own call with a few bytes.
    is_shown_again = view.bytes >= SMALLEST_PAGE and view.status < 500
    if at.is_trusted or (at.is_call and not (is_account or at.names_itself)):
        is_failure = view.status == 401 or (at.is_known_form and is_shown_again)
        return bool(is_account and not view.is_read and is_failure)
    is_forged = view.arrival == Arrival.NEVER_FETCHED or (
        view.sender == Sender.APP and view.arrival == Arrival.FETCHED
    )
    if view.is_read:
        return bool((is_account and is_forged) or (at.is_sent_back and at.is_browser))
    if is_forged and at.names_itself:
        return True
    if not at.is_browser:
        return bool(at.is_form and (is_shown_again or 300 <= view.status < (500 if is_account else 400)))
    if view.arrival == Arrival.NONE and at.has_referers:  # a browser names the page that it posts from
        return True
    if 300 <= view.status < 400:  # a person's successful post is redirected too
        return bool(at.has_knocked or at.is_hurried or is_forged)
    return bool(is_shown_again or view.status == 401 or (at.is_form and (view.rank <= 1 or at.has_knocked)))


@_risk(lambda view, at: at.is_probe)
@_behaviour(Shows.BOTH, Known.AT_ONCE, 0.03, 0.03, "probes for scripts and secrets{}")
def probes(view: Record, at: Record) -> bool:
    # A site that redirects everything to HTTPS answers a probe that way too.
    least = 300 if at.path_kind == PathKind.PRIVATE and not at.is_trusted else 400
    return bool(at.is_probe and least <= view.status < 500 and view.status not in (304, 401))


@_risk(lambda view, at: not at.is_served)
@_behaviour(
    Shows.BOTH,
    Known.AT_ONCE,
    0.2,
    0.2,
    "keeps asking for what is not there{}",
    Slot.PATH,
    Slot.TEMPLATE,
    Slot.PAGE_RARITY,
)
def fails(view: Record, at: Record) -> bool:
    # Crawlers and apps meet dead links and missing records in the course of their work.
    is_suspect = at.is_browser or (view.sender in (Sender.APP, Sender.UNVERIFIED) and at.trust <= 0)
    is_suspect &= not (at.is_same_path and view.is_read) or at.is_browser
    is_suspect &= view.arrival != Arrival.FETCHED or at.is_hurried  # a broken link is the site's fault
    return bool(400 <= view.status < 500 and view.status not in (401, 429, 499) and is_suspect)


@_risk(lambda view, at: view.sender == Sender.UNVERIFIED)
@_behaviour(Shows.BOTH, Known.AT_ONCE, 0.01, 0.01, "crawls{} under a search engine's name")
def impostor(view: Record, at: Record) -> bool:
    # The real one may have a few networks that are not on its list yet.
    return bool(view.sender == Sender.UNVERIFIED and at.is_new_network and not view.from_proxy)


@_risk(lambda view, at: at.is_rare and view.is_read and not at.is_call)
@_behaviour(Shows.HARM, Known.AT_ONCE, 0.5, 0.25, "takes pages that people rarely read{}", Slot.PATH)
def rare_pages(view: Record, at: Record) -> bool:
    is_page = at.is_browser or at.is_document or view.sender in (Sender.UNVERIFIED, Sender.HEADLESS)
    return bool(
        at.is_rare and at.is_fresh and view.is_read and not at.is_call and is_page and _is_a_page(view)
    )


@_risk(lambda view, at: True)
@_behaviour(Shows.HARM, Known.AFTER_A_WHILE, 0.8, 0.8, "floods the site{}")
def floods(view: Record, at: Record) -> bool:
    # Without assets in the log, a crowd that reads one page and leaves looks just the same.
    return bool(
        at.is_doubtful
        and not (at.path_kind == PathKind.ACCOUNT or at.is_call)
        and (at.has_assets or not at.is_hot)
        and _is_a_page(view)
    )


# Signs of automation. Most catch a client that claims to be a browser and does not act like one.


@_behaviour(Shows.AUTOMATION, Known.UNLESS_A_PERSON, 0.35, 0.35, "loads no assets")
def no_assets(view: Record, at: Record) -> bool:
    # Someone whose cache holds every asset still follows links, and at a person's pace.
    is_excused = at.is_call or (at.is_linked and view.rank < LONG_VISIT)
    return bool(at.is_doubtful and at.has_assets and view.is_read and view.status < 500 and not is_excused)


@_behaviour(Shows.AUTOMATION, Known.UNLESS_IT_GOES_ON, 0.75, 0.4, "arrives from nowhere", Slot.ARRIVAL)
def no_referer(view: Record, at: Record) -> bool:
    return bool(
        at.is_doubtful
        and at.has_referers
        and view.arrival == Arrival.NONE
        and view.rank == 0
        and not at.is_call
    )


@_behaviour(Shows.AUTOMATION, Known.AT_ONCE, 0.75, 0.3, "follows no links", Slot.ARRIVAL, Slot.CLIENT)
def no_links(view: Record, at: Record) -> bool:
    return bool(at.is_browser and at.has_referers and view.arrival <= Arrival.EXTERNAL and view.rank > 0)


@_behaviour(
    Shows.AUTOMATION, Known.UNLESS_A_PERSON, 0.4, 0.25, "names referers that it never fetched", Slot.ARRIVAL
)
def false_referer(view: Record, at: Record) -> bool:
    return bool(view.arrival == Arrival.NEVER_FETCHED and not (at.is_trusted or at.is_call))


@_behaviour(
    Shows.AUTOMATION,
    Known.AT_ONCE,
    0.6,
    0.25,
    "uses browser versions that visitors do not have",
    Slot.AGENT_RARITY,
    Slot.USER_AGENT,
    Slot.IP,
)
def strange_user_agent(view: Record, at: Record) -> bool:
    return bool(at.is_browser and at.has_people and at.is_strange)


@_behaviour(Shows.AUTOMATION, Known.AT_ONCE, 0.4, 0.4, "goes faster or for longer than a person can")
def hurried(view: Record, at: Record) -> bool:
    return bool(
        not view.from_proxy
        and ((at.is_browser and (at.is_hurried or at.is_wandering)) or view.rank >= _TIRELESS)
    )


@_risk(lambda view, at: view.sender == Sender.HEADLESS)
@_behaviour(Shows.AUTOMATION, Known.AT_ONCE, 0.3, 0.3, "is one program at work, by its user agent")
def one_program(view: Record, at: Record) -> bool:
    # One client under a library's user agent is left to the ceilings. The same from many addresses is not.
    return bool(
        view.sender == Sender.HEADLESS or (view.sender == Sender.APP and at.is_new_address and at.is_document)
    )


# This one is evidence only in a flood from one source, where it tells a crawl from a crowd.


@_behaviour(Shows(0), Known.AT_ONCE, 0.3, 0.3, "")
def scatters(view: Record, at: Record) -> bool:
    return bool(not at.is_hot)


def _as_bits(questions: list[Question | None]) -> Callable[[Record, Record], int]:
    """One compiled function that asks each behaviour's question, and sets its counter's bit for a yes."""
    if not questions:
        return step(lambda view, at: 0)
    earlier, bit = _as_bits(questions[:-1]), 1 << FIRST_BEHAVIOUR + len(questions) - 1
    if questions[-1] is None:
        return earlier
    holds = step(questions[-1])
    return step(lambda view, at: earlier(view, at) | (bit if holds(view, at) else 0))


def _mask(wanted: Callable[[Behaviour], object]) -> int:
    return sum(1 << counter for counter, each in enumerate(BEHAVIOURS, FIRST_BEHAVIOUR) if wanted(each))


COUNTERS = FIRST_BEHAVIOUR + len(BEHAVIOURS)
SIGN_NAMES = ["", "one-source", *(each.name for each in BEHAVIOURS)]  # by counter
marks_of = _as_bits([each.holds for each in BEHAVIOURS])
risks_of = _as_bits([each.risk for each in BEHAVIOURS])
HARMS = _mask(lambda each: each.shows & Shows.HARM)
AUTOMATION = _mask(lambda each: each.shows & Shows.AUTOMATION)
CLEARED_BY_ASSETS = _mask(lambda each: each.known >= Known.UNLESS_A_PERSON)
CLEARED_BY_GOING_ON = _mask(lambda each: each.known >= Known.UNLESS_IT_GOES_ON)
SLOW = _mask(lambda each: each.known == Known.AFTER_A_WHILE)
IMPLIED = np.array([_mask(lambda each: set(each.implied_by) & set(slots)) for _, *slots in SEGMENTS])  # noqa: B023
# The behaviours of a request that no link has led to.
UNLED = 1 << no_referer | 1 << no_links | 1 << false_referer
PRIORS = np.array([0] * FIRST_BEHAVIOUR + [each.prior for each in BEHAVIOURS])
LEAST_RATES = np.array([0] * FIRST_BEHAVIOUR + [each.least for each in BEHAVIOURS])
