"""Feed readers say that they are "like" a search engine's fetcher, which is no claim to be it."""

import pytest

from tests.engine.driving import request, run

GOOGLES_ADDRESS = "66.249.66.1"
LIKENED = {
    "Leaflet/1.0 (+http://leaflet.example/fetcher; like FeedFetcher-Google)": "Feedfetcher-Google",
    "Mozilla/5.0 (compatible; Leaflet/2; like Googlebot/2.1)": "Googlebot",
    "like bingbot/2.0": "bingbot",
}


def verdict_on(user_agent, ip="192.0.2.1", **sections):
    return run([request(), request(user_agent=user_agent, ip=ip)], **sections).verdicts[-1]


@pytest.mark.parametrize(("user_agent", "robot"), LIKENED.items())
def test_it_is_neither_named_nor_refused_as_the_robot_that_it_is_like(user_agent, robot):
    likened, claimed = (
        verdict_on(text, robots={"block": [robot]}) for text in (user_agent, user_agent.replace("like ", ""))
    )
    assert (likened.get("robot"), likened["action"]) == (None, "allow")
    assert (claimed["robot"], claimed["action"]) == (robot, "block")


def test_it_is_not_welcomed_as_that_robot_even_at_its_address():
    """The ceiling stops every request after the first, unless its sender is welcome."""
    actions = [
        verdict_on(f"Leaflet/2 ({words})", GOOGLES_ADDRESS, ceilings={"method": 1})["action"]
        for words in ("like Googlebot/2.1", "Googlebot/2.1")
    ]
    assert actions == ["challenge", "allow"]


def test_a_known_reader_keeps_its_own_name_though_the_other_is_longer():
    user_agent = "Feedly/1.0 (+http://www.feedly.com/fetcher.html; 3 subscribers; like FeedFetcher-Google)"
    assert verdict_on(user_agent)["robot"] == "Feedly"


def test_like_gecko_does_not_hide_a_claim_that_follows_it():
    user_agent = "Mozilla/5.0 AppleWebKit/537.36 (KHTML, like Gecko; compatible; Googlebot/2.1)"
    assert verdict_on(user_agent)["robot"] == "Googlebot"
