"""What a run of challenges shows of those who met them: people, or a fleet that solves them and takes."""

import numpy as np

from tailsift.engine.judge.behaviours import AUTOMATION, HARMS, floods
from tailsift.engine.layout import Records
from tailsift.engine.review.sampled_views import Mask, pick, share

LEAST_SPAN = 30  # seconds of challenges that anything is concluded from
_DEVIATIONS = 2.5  # above a half
_GREEDY = 12  # views beyond a person's pace
_FLEET = 20  # clients
_LOADS, _TAKERS = (1, 6), (0.9, 0.5)  # The share of takers that people can explain falls as their load rises.
# A warm cache looks like a flood, so that harm says nothing here.
TAKING, _GRAVE = HARMS & ~(1 << floods), HARMS & AUTOMATION


def passed_by_people(views: Records, until: float, visit_rate: float, trusts_assets: bool) -> Records:
    """The latest challenges, if they were mostly passed by clients that then acted like people. Else none."""
    latest = _latest_run(views, views["passed"] & (views["taken"] < _GREEDY), until)
    if not len(latest):
        return latest
    passers = pick(latest, latest["passed"])
    takers = _are_takers(passers, TAKING, trusts_assets)
    return latest[:0] if _are_too_many(takers, _load(passers, takers, until, visit_rate)) else latest


def is_a_fleet(views: Records, until: float, visit_rate: float, has_assets: bool) -> bool:
    """Whether those who passed lately are mostly takers, and take more pages than people make visits."""
    # Where no assets are logged, readers of a mail with a link for each would look just the same.
    passers, harms = pick(views, views["passed"]), TAKING if has_assets else _GRAVE
    # A block leaves no way in, so one asset clears a client here: its cache may have held the others.
    passers["followed"] |= passers["went_on"]
    latest = _latest_run(passers, _are_takers(passers, harms, True), until)
    if len(latest) < _FLEET:
        return False
    takers = _are_takers(latest, harms, True)
    load = _load(latest, takers, until, visit_rate)
    return load >= _LOADS[0] and _are_too_many(takers, load)


def _load(passers: Records, takers: Mask, until: float, visit_rate: float) -> float:
    """The takers' pages for each visit by a person."""
    return float((passers["weight"] * takers) @ passers["requests"]) / span_of(passers, until) / visit_rate


def _are_too_many(takers: Mask, load: float) -> bool:
    """A reader may want a rare page and have its assets already, and such readers are challenged most."""
    return share(takers) > float(np.interp(load, _LOADS, _TAKERS))


def span_of(views: Records, until: float) -> float:
    return max(until - float(views["time"][0]), LEAST_SPAN)


def _are_takers(passers: Records, harms: int, trusts_assets: bool) -> Mask:
    is_harmful = (passers["marks"] & harms != 0) & ~(passers["followed"] & trusts_assets)
    return is_harmful | (passers["taken"] >= _GREEDY)  # type: ignore[no-any-return]


def _latest_run(views: Records, holds: Mask, until: float) -> Records:
    """The latest views, of `LEAST_SPAN` or more, if it clearly holds for most of them. Else none."""
    counts = np.arange(len(views), 0, -1)
    deviations = (2 * np.cumsum(holds[::-1])[::-1] - counts) / np.sqrt(counts)
    deviations = deviations[: int(views["time"].searchsorted(until - LEAST_SPAN)) + 1]
    return views[deviations.argmax() :] if len(views) and deviations.max() >= _DEVIATIONS else views[:0]
