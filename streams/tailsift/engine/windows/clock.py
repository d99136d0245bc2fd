"""A site's event time. It follows small steps at once, and a leap only when several lines agree.

The clock never runs backwards. When it proves to be ahead, later lines are shifted forwards to meet it.
"""

import math

import numpy as np

from tailsift.engine.layout import DAY, HORIZONS, WINDOW
from tailsift.kernels.compiler import step
from tailsift.kernels.text import Record

# A step forwards is believed up to 30 seconds, and on a quiet site up to 16 mean gaps, or 20 minutes at most.
TRUSTED_STEP, LONGEST_STEP, TRUSTED_GAPS = 30, 1200, 16
LINES_TO_LEAP = 4
# Time has gone back, as when an older file follows a newer one, if this many lines in a row say so.
LINES_TO_REWIND = 256
LONGEST_DELAY = 300
IN_FULL = 2  # the row of `site.seconds` that no sample has thinned
# On a quiet site nearly every request begins a new second, so these are worked out once.
_LISTED_SECONDS, _HORIZONS = 128, HORIZONS.tolist()
_FADINGS = np.array([[math.exp(-each / span) for span in _HORIZONS] for each in range(_LISTED_SECONDS)])
_FADED_SUMS = np.array(
    [[span * -math.expm1(-each / span) for span in _HORIZONS] for each in range(_LISTED_SECONDS)]
)


@step
def tick(site: Record, real_time: float) -> None:
    if site.requests == 0:
        site.clock = site.born = real_time
    time = real_time + site.shift
    site.lines_on_clock += 1
    if time > site.clock + TRUSTED_STEP and time > site.clock + _quiet_step(site):
        site.agreed_time = min(site.agreed_time, time) if site.agreeing > 0 else time
        site.agreeing = max(site.agreeing, 0) + 1
        # A server whose clock is wrong goes on writing, so each false leap makes the next one harder.
        if site.agreeing >= LINES_TO_LEAP << 2 * site.false_leaps:
            site.left_at, site.left_behind, site.lines_on_clock = site.clock, 0, LINES_TO_LEAP
            site.clock, site.agreeing = site.agreed_time, 0
    elif time < site.clock - LONGEST_DELAY:
        site.agreeing = min(site.agreeing, 0) - 1
        site.left_behind += abs(time - site.left_at) <= LONGEST_DELAY
        is_refuted = site.left_behind >= LINES_TO_LEAP
        # A clock that few lines have confirmed is given up sooner.
        confirmed = max(LINES_TO_LEAP, min(LINES_TO_REWIND, site.lines_on_clock + site.agreeing))
        if is_refuted or -site.agreeing >= confirmed:
            unit = DAY if site.clock - time > DAY / 2 else LONGEST_DELAY  # these keep windows aligned
            site.shift += unit * math.ceil((site.clock - time) / unit)
            site.clock, site.agreeing, site.lines_on_clock = real_time + site.shift, 0, LINES_TO_LEAP
            site.false_leaps, site.left_at, site.left_behind = min(site.false_leaps + is_refuted, 4), 0, 0
    else:
        site.clock, site.agreeing = max(site.clock, time), 0


@step
def count_seconds(site: Record, thinning: tuple[float, float]) -> None:
    """Add the time that has been watched, on which every rate rests.

    A gap counts for no more than a few of the usual ones. An early first line, a pause in the log or a
    wrong date would otherwise pass for a quiet past, against which any traffic is a surge.
    """
    passed = math.floor(site.clock) - site.second
    watched = min(passed, 1 + 2 * TRUSTED_GAPS * site.gap) if site.requests else 0.0
    site.gap += (watched - site.gap) / min(site.requests + 1, 4 * TRUSTED_GAPS)
    site.second += passed
    site.mid_visits *= _fading(passed, WINDOW)
    for horizon in range(len(HORIZONS)):
        fading = _fading(passed, horizon)
        added = _faded_sum(watched, horizon)
        site.arrivals[horizon] *= fading
        for row in range(IN_FULL + 1):
            site.seconds[row, horizon] *= fading
            site.seconds[row, horizon] += added / thinning[row] if row < IN_FULL else added


@step
def _fading(seconds: int, horizon: int) -> float:
    is_listed = 0 <= seconds < _LISTED_SECONDS
    return _FADINGS[seconds, horizon] if is_listed else math.exp(-seconds / HORIZONS[horizon])


@step
def _faded_sum(seconds: float, horizon: int) -> float:
    """What so many seconds add up to, if each has faded since."""
    if 0 <= seconds < _LISTED_SECONDS and seconds == int(seconds):
        return _FADED_SUMS[int(seconds), horizon]  # type: ignore[no-any-return]
    return HORIZONS[horizon] * -math.expm1(-seconds / HORIZONS[horizon])  # type: ignore[no-any-return]


@step
def _quiet_step(site: Record) -> float:
    """A quiet site's lines would otherwise all be leaps. A new site is taken for a quiet one."""
    gaps: float = (TRUSTED_GAPS * (site.clock - site.born) + LONGEST_STEP) / site.requests
    return min(gaps, LONGEST_STEP)
