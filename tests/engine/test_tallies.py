"""Faded counts, against a list of every view that is summed afresh each time."""

import math
from random import Random

import numpy as np
import pytest

from tailsift.engine.judge.behaviours import COUNTERS
from tailsift.engine.layout import HORIZONS, TALLY
from tailsift.engine.windows.tallies import add, fade, views_now
from tests.engine.driving import DAY, EPOCH, HOUR

# Fading is looked up below 1,024 seconds, and computed from there.
GAPS = (0, 0, 0, 1, 1, 2, 7, 19, 300, 1023, 1024, 1025, 3 * HOUR, 5 * DAY)


def blank_tally():
    tally = np.zeros(1, TALLY).view(np.recarray)[0]
    tally.second = EPOCH
    return tally


def counts_of(views, now):
    counts = np.zeros((len(HORIZONS), COUNTERS))
    for second, marks, vote in views:
        for horizon, span in enumerate(HORIZONS.tolist()):
            for counter in range(COUNTERS):
                if marks & 1 << counter:
                    counts[horizon, counter] += vote * math.exp((second - now) / span)
    return pytest.approx(counts, rel=1e-4, abs=2e-5)


def count_views(chance, tally, count):
    """Yields each view once it is counted."""
    for _ in range(count):
        now = int(tally.second) + chance.choice(GAPS)
        marks, vote = chance.getrandbits(COUNTERS), chance.choice((1, 1 / 2, 1 / 7, 8))
        fade(tally, now)
        add(tally, marks, vote, 0)
        yield now, marks, vote


@pytest.mark.parametrize("seed", range(4))
def test_each_count_fades_at_the_pace_of_its_horizon(seed):
    tally, views = blank_tally(), []
    for view in count_views(Random(seed), tally, 60):
        views.append(view)
        assert tally.counts == counts_of(views, view[0])


@pytest.mark.parametrize("later", sorted(set(GAPS)))
def test_a_count_can_be_read_at_a_later_time_without_a_write(later):
    tally = blank_tally()
    views = list(count_views(Random(later), tally, 30))
    before, now = tally.tobytes(), views[-1][0] + later
    found = [[views_now(tally, now, h, c) for c in range(COUNTERS)] for h in range(len(HORIZONS))]
    assert np.array(found) == counts_of(views, now)
    assert tally.tobytes() == before


@pytest.mark.parametrize("seed", range(4))
def test_what_is_taken_back_is_as_if_it_had_never_been_counted(seed):
    chance, tally, views = Random(seed), blank_tally(), []
    for view in count_views(chance, tally, 60):
        views.append(view)
        now, place = view[0], chance.randrange(max(len(views) - 6, 0), len(views))
        second, marks, vote = views[place]
        disproved = marks & chance.choice((marks, chance.getrandbits(COUNTERS)))
        add(tally, disproved, -vote, now - second)
        views[place] = second, marks & ~disproved, vote
        assert tally.counts == counts_of(views, now)


def test_a_long_silence_leaves_exact_zeros():
    tally = blank_tally()
    add(tally, 2**COUNTERS - 1, 1.0, 0)
    fade(tally, EPOCH + 20 * int(HORIZONS[-1]))
    assert not tally.counts.any()
