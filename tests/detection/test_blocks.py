"""A person can pass a challenge, but not a block. These visitors never get to prove that they are people."""

from tailsift.demo.site import ORIGIN
from tests.detection.scoring import SEED, play, score
from tests.detection.world import SPAN, START, is_asset


def open_tabs_and_a_mimic(w):
    """Tabs that were left open report back, and load nothing. The mimic copies them with the rest."""
    w.resize(visits=1500)
    tabs = [(w.any_page().url, w.client()["user_agent"]) for _ in range(3)]
    for second in w.spread(60, 0, SPAN):
        url, user_agent = w.chance.choice(tabs)
        w.add(second, w.client("user", user_agent=user_agent), f"{url}?seen=1", referer=ORIGIN + url)
    firsts = list({each["ip"]: each for each in reversed(w.requests) if not is_asset(each)}.values())
    for second in w.spread(8000, START, SPAN):
        first, is_copy = w.chance.choice(firsts), w.chance.random() < 0.4
        url = first["url"] if is_copy else f"{w.any_page().url}?page={w.token(4)}"
        w.add(second, w.client(user_agent=first["user_agent"]), url, referer=first["referer"])


def test_a_request_that_was_usual_before_the_attack_is_not_blocked():
    requests, result = play(open_tabs_and_a_mimic, seed=SEED)
    assert result.actions.count("block") > 1000
    assert score(requests, result.actions).blocked == 0


def test_a_reader_is_not_blocked_where_the_log_has_no_assets_to_clear_them():
    def hasty_reader(w):
        w.drop_assets()
        reader = w.client("user")
        for number in range(400):
            w.add(START + number, reader, f"/recipes/number-{number}/")

    requests, result = play(hasty_reader, seed=SEED)
    pairs = zip(requests, result.actions, strict=True)
    assert {action for each, action in pairs if each["label"] == "user"} == {"allow", "challenge"}
