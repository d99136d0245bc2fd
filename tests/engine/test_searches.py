"""The review's compiled searches, against plain ones."""

from collections import Counter

import numpy as np
import pytest

from tailsift.engine.judge.visits import ENOUGH_PEOPLE
from tailsift.engine.layout import CAMPAIGN, SAMPLE_SIZE, VIEW
from tailsift.engine.review import searches
from tailsift.engine.review.frequent_terms import frequent_terms
from tailsift.engine.terms.slots import WEIGHED_SLOTS


def random_views(chance, count):
    views = np.zeros(count, VIEW)
    views["time"], views["visit"] = np.sort(chance.integers(100, size=count)), np.arange(count)
    views["keys"] = (chance.geometric(chance.uniform(0.02, 0.7), views["keys"].shape) - 1) * 512
    views["campaign_serial"], views["is_counted"] = chance.integers(3, size=count), chance.random(count) < 0.6
    return views


@pytest.mark.parametrize("taken", [0, 1, 300, SAMPLE_SIZE, SAMPLE_SIZE + 1, 3 * SAMPLE_SIZE - 7])
def test_a_ring_is_searched_from_its_oldest_view(taken):
    chance = np.random.default_rng(taken)
    views, ring, campaign = random_views(chance, taken), np.zeros(SAMPLE_SIZE, VIEW), np.zeros(1, CAMPAIGN)[0]
    ring[np.arange(taken) % SAMPLE_SIZE] = views
    campaign["slots"], campaign["halves"] = (2, 5, -1), (0, 512, 9)
    for since in (0.0, 90.0, 200.0):
        held = [each for each in views[-SAMPLE_SIZE:] if each["time"] >= since]
        members, places = np.empty(50, VIEW), np.empty(SAMPLE_SIZE, np.intp)
        members = members[searches.find_members(ring, taken, since, 1, members) :]
        ours = [each["visit"] for each in held if each["campaign_serial"] == 1 and each["is_counted"]]
        assert members["visit"].tolist() == ours[-50:]
        places = places[searches.find_uncounted(ring, taken, since, campaign, places) :]
        inside = [each for each in held if (each["keys"][2], each["keys"][5]) == (0, 512)]
        assert ring["visit"][places].tolist() == [each["visit"] for each in inside if not each["is_counted"]]


def test_views_are_found_by_key():
    chance = np.random.default_rng(1)
    for size in range(20):
        views, keys = (
            random_views(chance, 200),
            np.sort(chance.integers(30, size=size, dtype=np.uint32) * 512),
        )
        wanted = views["visit"][np.isin(views["keys"][:, 3], keys)]
        assert searches.with_keys(views, 3, keys)["visit"].tolist() == wanted.tolist()


@pytest.mark.parametrize("seed", range(12))
def test_frequent_terms_and_their_shares(seed):
    chance = np.random.default_rng(seed)
    members, people = (
        random_views(chance, [1, 5, 64, 256][seed % 4]),
        random_views(chance, [0, 30, 900][seed % 3]),
    )
    onset = float(chance.integers(100))
    earlier = people[people["time"] < onset]
    compared = (earlier if len(earlier) >= ENOUGH_PEOPLE else people)[-512:]
    wanted = []
    for slot in range(WEIGHED_SLOTS):
        ours, theirs = members["keys"][:, slot].tolist(), compared["keys"][:, slot].tolist()
        wanted += [
            (key, slot, ours.index(key), count / len(ours), theirs.count(key) / max(len(theirs), 1))
            for key, count in Counter(ours).items()
            if key and count >= 0.2 * len(ours)
        ]
    found, count = frequent_terms(members, people, onset, 0.2)
    assert (sorted(found), count) == (sorted(wanted), len(compared))
