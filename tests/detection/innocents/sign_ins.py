"""Many people at one form. Their caches are warm, so they load no assets; unlike guessers, they go on."""

from tailsift.demo.site import ORIGIN
from tests.detection.registry import spared
from tests.detection.world import START
from tests.engine.driving import MINUTE


def _sign_in(w, second, client, form, pages, target=None, mistypes=0.0, refusal=200):
    post = {"method": "POST", "referer": ORIGIN + form}
    w.add(second, client, form, bytes=4100)
    second += w.chance.uniform(2, 15)
    while w.chance.random() < mistypes:
        w.add(second, client, target or form, status=refusal, bytes=4300, **post)
        second += w.chance.uniform(4, 20)
    w.add(second, client, target or form, status=302, bytes=0, **post)
    second, referer = second + 0.15, form
    for url in pages:
        w.add(second, client, url, referer=ORIGIN + referer)
        second, referer = second + w.chance.uniform(3, 45), url


@spared
def ticket_sale_opens(w):
    for second in w.spread(1500, START, START + 4 * MINUTE):
        pages = ("/tickets", f"/tickets/block/{w.chance.randrange(12)}", "/basket")[: w.chance.randint(1, 3)]
        _sign_in(w, second, w.client("user"), "/login", pages)


@spared
def everyone_signs_in_again_and_many_mistype(w):
    """All sessions were ended, and a quarter of the tries fail. Each member has pages of their own."""
    for second in w.spread(1200):
        pages = ("/home", f"/orders/{w.token()}")
        _sign_in(w, second, w.client("user"), "/account/signin", pages, "/session", 0.25, refusal=401)


@spared
def shift_starts_behind_one_address(w):
    """Staff have the same few managed browsers, and a failed try is answered with the form again."""
    names = [w.client()["user_agent"] for _ in range(4)]
    for number, second in enumerate(w.spread(400, START, START + 8 * MINUTE)):
        client = w.client("user", ip="198.51.100.30", user_agent=w.chance.choice(names), visitor=number)
        _sign_in(w, second, client, "/staff/", ("/staff/rota", "/staff/messages"), mistypes=0.12)


@spared
def members_forget_their_passwords(w):
    """Each fails a few times, asks for a link, and comes back with it."""
    for second in w.spread(40, 0, START):
        client, post = w.client("user"), {"method": "POST", "referer": ORIGIN + "/login"}
        w.add(second, client, "/login")
        for _ in range(w.chance.randint(2, 5)):
            second += w.chance.uniform(6, 25)
            w.add(second, client, "/login", status=401, **post)
        w.add(second + 8, client, "/password/forgot", referer=ORIGIN + "/login")
        w.add(second + 20, client, "/password/forgot", method="POST", referer=ORIGIN + "/password/forgot")
        _sign_in(w, second + 90, client, f"/password/reset/{w.token(24)}", ("/home",))


@spared
def first_rush_ever_at_a_quiet_sites_form(w):
    w.resize(visits=250, span=4 * 3600)
    for second in w.spread(200, 3 * 3600, 3 * 3600 + 400):
        student, posted = w.client("user"), second + w.chance.uniform(12, 20)
        w.add(second, student, "/members/enter")
        w.add(posted, student, "/members/enter", method="POST", status=303, referer=f"{ORIGIN}/members/enter")
        w.add(posted + 0.2, student, "/exam", referer=f"{ORIGIN}/members/enter")


@spared
def rush_at_a_form_just_after_a_few_probes(w):
    for number in range(3):
        w.add(START + number, w.client("earlier"), f"/backup{number}.sql", status=404)
    for second in w.spread(1500, START + 2, START + 10 * MINUTE):
        _sign_in(w, second, w.client("user"), "/members/enter", ["/exam"])
