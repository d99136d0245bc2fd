"""TF, DF and streak. A document is a window; each term has a bit for each window that it was in.

A row is brought up to date when it is next read, so opening a window costs nothing.
"""

import math
from typing import NamedTuple

import numpy as np

from tailsift.engine.layout import DAY
from tailsift.kernels.compiler import step
from tailsift.kernels.text import Record

PEOPLE_MEMORY = 168  # what people did is remembered this many times longer than the baseline
_ONE = np.uint64(1)


@step
def open_window(site: Record, limits: Record) -> None:
    """Move the site on to the window of its clock, or of its count of requests."""
    if limits.window_requests:
        window = site.requests // limits.window_requests
    else:
        window = math.floor(site.clock / limits.window_seconds)
    if site.requests == 0:
        site.window = site.first_window = window
        site.first_day = day_of(site.clock)
    if window > site.window:
        fast, slow = _fading(window - site.window, limits)
        site.baseline = (site.baseline + site.allowed) * fast
        site.visits, site.people, site.own = site.visits * slow, site.people * slow, site.own * slow
        site.window, site.in_window, site.views_in_window, site.allowed = window, 0, 0, 0


@step
def bring_up(row: Record, site: Record, day: int, limits: Record) -> None:
    if row.window != site.window:
        passed = site.window - row.window
        fast, slow = _fading(passed, limits)
        row.baseline = (row.baseline + row.allowed) * fast
        row.people, row.own = row.people * slow, row.own * slow
        row.windows = _shifted(row.windows, passed, limits.past)
        row.window, row.tf, row.allowed = site.window, 0, 0
    if row.day != day:
        row.days = _shifted(np.uint64(row.days), day - row.day, limits.past_days)
        row.day, row.day_tf = day, 0


class Mark(NamedTuple):
    """What one request adds to each of its terms."""

    window_bit: np.uint64
    day_bit: np.uint64
    tf: bool
    day_tf: bool
    allowed: bool
    baseline: float


@step
def mark_of(site: Record, time: float, allowed: bool, limits: Record) -> Mark:
    """A late line belongs some windows and days back. One from the future belongs to the present."""
    time, windows = min(time, site.clock), 0
    days = day_of(site.clock) - max(day_of(time), site.first_day)
    if not limits.window_requests:
        windows = site.window - max(math.floor(time / limits.window_seconds), site.first_window)
    return Mark(
        _shifted(_ONE, windows, limits.past),
        _shifted(_ONE, days, limits.past_days),
        windows == 0,
        days == 0,
        allowed and windows == 0,
        _fading(windows, limits)[0] if allowed and windows else 0.0,
    )


@step
def count_term(row: Record, mark: Mark, into: Record) -> None:
    """`into` is a copy of the row. Reading that back so soon would stall the processor."""
    into.windows, into.days = row.windows | mark.window_bit, row.days | mark.day_bit
    into.tf = row.tf + mark.tf
    into.day_tf = row.day_tf + mark.day_tf
    into.allowed = row.allowed + mark.allowed
    if mark.baseline:
        into.baseline = row.baseline + mark.baseline


@step
def count_request(site: Record, mark: Mark) -> None:
    site.requests += 1
    site.in_window += mark.tf
    site.allowed += mark.allowed
    site.baseline += mark.baseline


@step
def frequency(bits: np.uint64) -> int:
    """DF: the past windows that hold the term."""
    count, bits = 0, bits >> _ONE
    while bits:  # LLVM makes this one instruction
        bits &= bits - _ONE
        count += 1
    return count


@step
def streak(bits: np.uint64) -> int:
    """The windows in a row that hold the term, ending with the present one."""
    bits |= _ONE
    return 1 + frequency(bits & ~(bits + _ONE))


@step
def day_of(time: float) -> int:
    return math.floor(time / DAY)


@step
def _shifted(bits: np.uint64, by: int, past: int) -> np.uint64:
    return (bits << np.uint64(by)) & (~np.uint64(0) >> np.uint64(63 - past)) if by <= past else np.uint64(0)


@step
def _fading(windows: int, limits: Record) -> tuple[float, float]:
    if 0 <= windows < len(limits.fadings):
        return limits.fadings[windows, 0], limits.fadings[windows, 1]
    return fading_over(windows, limits.past)


@step
def fading_over(windows: int, past: int) -> tuple[float, float]:
    """What is left of the baseline, and of what people did, after so many windows."""
    horizons = windows / past
    return math.exp(-horizons), math.exp(-horizons / PEOPLE_MEMORY)
