"""A site's clock, against the time at which its lines were really written."""

from random import Random

import numpy as np
import pytest

from tailsift.engine.layout import DAYS, SITE
from tailsift.engine.windows.clock import IN_FULL, LINES_TO_LEAP, count_seconds, tick
from tests.engine.driving import DAY, EPOCH, HOUR, MINUTE, YEAR


def follow(seconds):
    """The site after these lines, and the real time that its clock stood for after each."""
    site, shown = np.zeros(1, SITE).view(np.recarray)[0], []
    for second in seconds:
        tick(site, float(EPOCH + second))
        if site.clock >= site.second + 1 or site.requests == 0:
            count_seconds(site, (1.0, 1.0))
        site.requests += 1
        shown.append(site.clock - site.shift - EPOCH)
    return site, np.array(shown)


def watched(site):
    return site.seconds[IN_FULL, DAYS]


@pytest.mark.parametrize("error", [10 * MINUTE, 40 * MINUTE, 2 * HOUR, 30 * DAY])
@pytest.mark.parametrize("lines", [3, 4, 50])
def test_a_few_lines_from_a_fast_clock_leave_the_clock_right(lines, error):
    after = range(600, 1200)
    site, shown = follow([*range(600), *[600 + error] * lines, *after])
    assert np.abs(shown[-len(after) :] - after)[LINES_TO_LEAP:].max() <= 1
    assert watched(site) < 1.1 * 1200, "the leap is no quiet past"


def test_after_lines_that_are_only_a_little_fast_the_clock_waits_for_the_right_time():
    """The right lines cannot be told from late ones."""
    after = range(600, 1200)
    _, shown = follow([*range(600), *[600 + 2 * MINUTE] * 8, *after])
    assert shown[-len(after) :].tolist() == [max(second, 600 + 2 * MINUTE) for second in after]


@pytest.mark.parametrize("error", [HOUR, 9 * HOUR, -HOUR, -8 * HOUR])
@pytest.mark.parametrize("share", [0.1, 1 / 3])
@pytest.mark.parametrize("seed", range(2))
def test_one_server_in_the_wrong_time_zone_leaves_the_clock_right(seed, share, error):
    chance, true = Random(seed), np.arange(2000)
    site, shown = follow([second + error * (second > 0 and chance.random() < share) for second in true])
    assert np.mean(np.abs(shown - true) <= 30) > 0.98
    assert watched(site) == pytest.approx(len(true), rel=0.1)


@pytest.mark.parametrize("early", [10 * MINUTE, HOUR, DAY, 5 * YEAR])
def test_an_early_first_line_leaves_the_clock_right_and_is_no_quiet_past(early):
    true = range(600)
    site, shown = follow([-early, *true])
    assert shown[1:][LINES_TO_LEAP:].tolist() == list(true[LINES_TO_LEAP:])
    assert watched(site) == pytest.approx(len(true), rel=0.1)
