"""Scenarios for the closed loop: people whom a rule meets, and scrapers that solve challenges or do not."""

from tailsift.demo.site import ORIGIN
from tests.detection.world import SEARCH, START, second_of
from tests.engine.driving import FIREFOX, MINUTE

STALE = FIREFOX.replace("128", "47")
LONE_ADDRESS = "198.51.100.7"
TURN = START + MINUTE  # when the traffic that taught a rule gives way to something else
END = START + 7 * MINUTE


def swarm(solving=0.0, start=START, end=END, load=20):
    def scenario(w):
        for second in w.times(load, start, end):
            w.add(second, w.client(solves=w.chance.random() < solving), w.site.filtered(w.chance, 4).url)

    return scenario


def well_behaved_solvers(start, end, load):
    """The swarm's own, which solve and then load a page's assets as a person does."""

    def scenario(w):
        for second in w.times(load, start, end):
            w.view(second, w.client("decoy", solves=True), w.site.filtered(w.chance, 4))

    return scenario


def framing(w):
    """Teaches a rule on a browser that people are about to use."""
    for second in w.times(20, START, TURN):
        w.add(second, w.client(user_agent=STALE), w.any_page().url)


def framed_people(assets):
    def scenario(w):
        for second in w.times(3, TURN, END):
            client, page = w.client("user", user_agent=STALE), w.popular_page()
            w.view(second, client, page, assets=assets)
            if w.chance.random() < 0.4:
                w.view(second + w.chance.uniform(5, 40), client, w.popular_page(), ORIGIN + page.url, assets)

    return scenario


def lone_solver(gap, assets, links):
    def scenario(w):
        client, referer = w.client(ip=LONE_ADDRESS, user_agent=STALE, solves=True), None
        for number in range(int((END - START) / gap)):
            page = w.any_page()
            w.view(START + number * gap, client, page, referer, assets * (number > 30))
            referer = ORIGIN + page.url if links and number > 30 else None

    return scenario


def reader(start, **fields):
    """Meets the swarm's rule, and goes on meeting it, among many pages at a brisk pace."""

    def scenario(w):
        client, referer, second = w.client("user", **fields), None, start
        while second < END:
            page = w.site.filtered(w.chance, 4) if referer is None else w.any_page()
            w.view(second, client, page, referer, assets=0)
            second += w.chance.uniform(3, 12)
            referer = ORIGIN + page.url if w.chance.random() < 0.9 else None

    return scenario


def copy_of_people(start, end, label="attack"):
    """Repeats people's own first requests from new addresses."""

    def scenario(w):
        earlier = [each for each in w.requests if each["label"] == "person" and second_of(each) < START]
        firsts = list({each["ip"]: each for each in reversed(earlier)}.values())
        firsts = [each for each in firsts if not (each["referer"] or SEARCH).startswith(ORIGIN)]
        for second in w.times(30, start, end):
            model = w.chance.choice(firsts)
            copied = {name: model[name] for name in ("user_agent", "referer", "protocol", "status")}
            w.add(second, w.client(label, **copied), model["url"])

    return scenario


def one_person_passes(w):
    w.view(START + 40, w.client("person"), w.site.filtered(w.chance, 4))


def nobody_solves(w):
    w.change(lambda each: {"solves": False})
