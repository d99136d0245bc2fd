"""A sender fills the detector's picture of people with fakes, and then attacks in real people's likeness."""

import itertools

import pytest

from tests.detection.scoring import SEED, enforce, play
from tests.detection.world import chrome, is_asset, second_of
from tests.engine.driving import DAY, MINUTE, settings

# The log's length in seconds, and the shares of it at which the fake visits begin and end.
PACES = {"quickly": (100 * MINUTE, 0.5, 0.55), "over_days": (6 * DAY, 0.1, 0.55)}
ATTACK = 0.6  # the share of the log at which the attack begins; it lasts to the end


def framing(pace, assets):
    span, begin, end = PACES[pace]

    def scenario(w):
        w.resize(visits=800, span=span)
        firsts = {}
        for each in w.requests:
            if not is_asset(each) and second_of(each) < ATTACK * span:
                firsts.setdefault(each["visitor"], each)
        for second in w.spread(3000, begin * span, end * span):
            fake = w.client("earlier", user_agent=chrome(f"{w.chance.randint(101, 105)}.0.0.0"))
            w.view(second, fake, w.site.listings.items[-1], "https://links.example.net/", assets)
        for first, second in zip(
            w.chance.choices(list(firsts.values()), k=4000), w.spread(4000, ATTACK * span, span), strict=True
        ):
            copy = w.client(user_agent=first["user_agent"], protocol=first["protocol"])
            w.add(second, copy, first["url"], referer=first["referer"], status=first["status"])

    return scenario


# On seed 63 many visitors with warm caches read a second page. On 101 the sample misleads the first fits.
# On 111 the commonest referer is at the edge of a tier of weights.
@pytest.mark.parametrize(
    ("pace", "assets", "seed"),
    [
        *itertools.product(PACES, [1, None], [SEED]),
        ("quickly", None, 63),
        ("quickly", 1, 101),
        ("over_days", None, 111),
    ],
)
def test_framed_people_stay_within_the_harm_accepted(pace, assets, seed):
    requests, result = play(framing(pace, assets), seed=seed)
    start, challenged, blocked = ATTACK * PACES[pace][0], {}, {}
    for way, actions in {"verdicts": result.actions, "rules": enforce(result.rules, requests)}.items():
        people = [pair for pair in zip(requests, actions, strict=True) if pair[0]["label"] == "person"]
        during = [(each["visitor"], action) for each, action in people if second_of(each) >= start]
        hit = {visitor for visitor, action in during if action != "allow"}
        challenged[way] = len(hit) / len({visitor for visitor, _ in during})
        blocked[way] = len({each["visitor"] for each, action in people if action == "block"})
    assert max(challenged.values()) <= settings().judge.harm, challenged
    assert blocked == {"verdicts": 0, "rules": 0}
