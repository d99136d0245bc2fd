import pytest

from tests.detection.combinations import combinations, name_of
from tests.detection.scoring import SEED, faults, play, score


@pytest.mark.parametrize("combination", combinations(SEED), ids=name_of)
def test_a_drawn_scenario_keeps_its_floor_and_the_limits_on_harm(combination):
    requests, result = play(combination, seed=SEED)
    found = score(requests, result.actions)
    assert not faults(found, combination.floor), found


def test_most_drawn_attacks_have_a_floor():
    assert sum(bool(combination.floor) for combination in combinations(SEED)) > 12
