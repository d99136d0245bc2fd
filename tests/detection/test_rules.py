from collections import Counter

import numpy as np
import pytest

from tailsift.engine import Engine
from tailsift.engine.review import conditions
from tailsift.engine.review.rules import _best
from tailsift.engine.terms.slots import Slot
from tests.detection.attacks import facet_swarm, loads_one_asset, one_ja4_with_all_assets
from tests.detection.scoring import enforce, matches, milliseconds, play, score
from tests.detection.world import END, World, is_asset
from tests.engine.driving import EPOCH, FIREFOX, MINUTE, frame, records, settings


def ends(rules):
    """In seconds after the attack's end."""
    return [milliseconds(rule["until"]) / 1000 - EPOCH - END for rule in {r["id"]: r for r in rules}.values()]


def test_rules_stop_an_attack_as_far_as_they_say_and_end_with_it():
    requests, result = play(facet_swarm)
    assert score(requests, enforce(result.rules, requests)).caught > 0.97
    pages = [each for each in requests if each["label"] == "attack"]
    for rule in result.rules[2:]:
        assert rule["coverage"] == pytest.approx(
            sum(matches(rule, each) for each in pages) / len(pages), abs=0.1
        )
    assert 0 < max(ends(result.rules)) < 15 * MINUTE


def test_a_rule_names_the_field_that_gives_an_attack_away():
    _, result = play(one_ja4_with_all_assets)
    assert {"field": "ja4", "op": "in", "values": ["t13d_library"], "not": False} in result.rules[-1]["match"]


def test_where_no_rule_is_safe_there_is_none_and_the_incident_says_why():
    _, result = play(loads_one_asset)
    attack = [each for each in result.incidents if each["kind"] == "attack"][-1]
    assert attack["rules"] == []
    assert "tells it from people" in attack["no_rule"]


@pytest.mark.parametrize("from_one_address", [False, True])
def test_borrowing_the_commonest_browser_name_does_not_get_its_users_stopped(from_one_address):
    name = Counter(each["user_agent"] for each in World().requests).most_common(1)[0][0]

    def borrower(w):
        for second in w.times(30):
            address = {"ip": "198.51.100.7"} if from_one_address else {}
            w.add(second, w.client(user_agent=name, **address), w.any_page().url)

    requests, result = play(borrower)
    theirs = [each["user_agent"] == name and each["label"] == "person" for each in requests]
    for actions in (result.actions, enforce(result.rules, requests)):
        assert score(requests, actions).caught > 0.9
        fates = Counter(action for action, is_theirs in zip(actions, theirs, strict=True) if is_theirs)
        assert fates["block"] == 0
        assert fates["challenge"] < 0.02 * fates.total()


def test_no_rule_names_a_proxys_address():
    def behind_a_proxy(w):
        for second in w.times(20):
            client = w.client(ip="10.0.0.7", user_agent=FIREFOX.replace("128", "47"), from_proxy=True)
            w.add(second, client, w.any_page().url)

    requests, result = play(behind_a_proxy)
    assert score(requests, result.actions).caught > 0.9
    assert "ip" not in {test["field"] for rule in result.rules for test in rule["match"]}
    assert "proxy" in result.incidents[-1]["no_rule"]


@pytest.mark.parametrize("refusal", [403, 429, 200])
def test_enforced_rules_last_as_long_as_the_attack_and_do_not_widen(refusal):
    """The refused get that status, and so load no assets. 200 is a challenge page."""
    world, engine, rules, served, refused = World(), Engine(settings()), [], [], set()
    facet_swarm(world)
    requests = world.in_order()
    for start in range(0, len(requests), 40):
        batch, logged = requests[start : start + 40], []
        for each, action in zip(batch, enforce(rules, batch), strict=True):
            served.append(action)
            if action != "allow":
                refused.add(each["ip"])
                logged.append(each | {"status": refusal})
            elif not (is_asset(each) and each["ip"] in refused):
                logged.append(each)
        rules += records(engine.process(frame(logged)).rules)
    found = score(requests, served)
    assert found.caught > 0.97
    assert found.hit < 0.01
    assert len({rule["incident"] for rule in rules}) == 1
    assert 0 < max(ends(rules)) < 15 * MINUTE


def test_with_nobody_in_the_sample_no_rule_is_chosen():
    everyone, nobody = np.ones(20, np.bool_), np.ones(0, np.bool_)
    candidate = conditions.Candidate(everyone, nobody, Slot.REFERER, False, list)
    assert _best([candidate], everyone, np.ones(0, np.uint32), np.ones(0), 0.1, 0.3) == []
