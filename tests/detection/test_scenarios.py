import pytest

from tests.detection.attacks import ATTACKS, link_walk
from tests.detection.innocents import INNOCENTS
from tests.detection.innocents.sign_ins import first_rush_ever_at_a_quiet_sites_form
from tests.detection.scoring import SEED, faults, play, score


@pytest.mark.parametrize("attack", ATTACKS)
def test_an_attack_is_stopped_and_few_people_with_it(attack):
    requests, result = play(attack, seed=SEED)
    found = score(requests, result.actions)
    assert not faults(found, ATTACKS[attack]), found


@pytest.mark.parametrize("event", INNOCENTS)
def test_an_innocent_event_is_left_alone(event):
    requests, result = play(event, seed=SEED)
    found = score(requests, result.actions)
    assert not faults(found), found


def test_less_harm_accepted_means_less_harm_done():

    bold, careful = (play(link_walk, judge={"harm": harm}) for harm in (0.3, 0.005))
    bold, careful = (score(requests, result.actions) for requests, result in (bold, careful))
    assert careful.hit < 0.005 < bold.hit
    assert 0 < careful.caught < bold.caught


def test_a_forms_first_few_readers_are_no_crawl():
    """On this seed they come within seconds, while the page is still rare."""
    requests, result = play(first_rush_ever_at_a_quiet_sites_form, seed=14)
    assert score(requests, result.actions).guests == 0
