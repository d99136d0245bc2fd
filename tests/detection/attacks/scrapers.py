"""Scrapers and floods of the shapes that operators report."""

from tailsift.demo.identities import random_user_agent
from tailsift.demo.site import ORIGIN
from tests.detection.registry import stopped
from tests.detection.world import END, SEARCH, START
from tests.engine.driving import FIREFOX, MINUTE


@stopped(0.97)
def facet_swarm(w):
    for second in w.times(40):
        w.add(second, w.client(), w.site.filtered(w.chance, 4).url)


@stopped(0.9)
def git_trickle(w):
    """On pages that no visitor reads, under visitors' own browser names."""
    for second in w.times(4):
        w.add(second, w.client(), f"/code/{w.chance.choice(('blame', 'log'))}/{w.chance.getrandbits(60):x}")


@stopped(0.85)
def generated_names(w):
    for second in w.times(8):
        w.add(second, w.client(user_agent=random_user_agent(w.chance)), w.any_page().url, referer=SEARCH)


@stopped(0.97)
def one_stale_browser(w):
    for second in w.times(20):
        w.add(second, w.client(user_agent=FIREFOX.replace("128", "47")), w.any_page().url)


@stopped(0.85)
def wiki_bursts(w):
    for start in range(START, END, 5 * MINUTE):
        for second in w.times(150, start, start + 40):
            w.add(second, w.client(), f"/index.php?diff={w.chance.randrange(10**6)}", referer=SEARCH)


@stopped(0.85)
def adaptive_flood(w):
    """Changes its whole disguise every five minutes."""
    for second in w.times(40):
        stage = (second - START) // (5 * MINUTE)
        if stage == 0:
            w.add(second, w.client(user_agent=FIREFOX.replace("128", "60")), w.any_page().url)
        elif stage == 1:
            w.add(second, w.client(user_agent=random_user_agent(w.chance)), "/", referer=SEARCH)
        else:
            w.add(second, w.client(), w.any_page().url, referer=ORIGIN + "/")


@stopped(0.95)
def password_guessing(w):
    for second in w.times(6):
        w.add(second, w.client(), "/login", method="POST", status=401, referer=ORIGIN + "/login")


@stopped(0.9)
def http_libraries(w):
    names = ("python-requests/2.31.0", "Go-http-client/1.1", "okhttp/4.9.0")
    for second in w.times(8):
        w.add(second, w.client(user_agent=w.chance.choice(names)), w.any_page().url)


@stopped(0.7)
def link_walk(w):
    """Follows links honestly, but loads no assets."""
    for second in w.times(3):
        w.walk(second, w.client(), w.chance.randint(3, 8), assets=0)


@stopped(0.25)
def loads_one_asset(w):
    """Its first request is a person's in all but the choice of page, so little of it can be stopped."""
    for second in w.times(10):
        w.view(second, w.client(), w.any_page(), SEARCH, assets=1)


@stopped(0.8)
def some_load_assets(w):
    for second in w.times(12):
        client = w.client(user_agent=random_user_agent(w.chance))
        w.view(second, client, w.any_page(), assets=w.chance.choice((0, 0, None)))


@stopped(0.25)
def headless_sessions(w):
    """Real browsers on home addresses, several pages each."""
    for second in w.times(4):
        w.walk(second, w.client(), w.chance.randint(6, 12), assets=3)


def _mimic(w, assets, **giveaway):
    for second in w.times(10):
        w.view(second, w.client(**giveaway), w.popular_page(), SEARCH, assets)
    w.log_transport()


@stopped(0.9)
def one_ja4_with_all_assets(w):
    _mimic(w, assets=None, ja4="t13d_library")


@stopped(0.9)
def one_header_set_without_assets_in_the_log(w):
    _mimic(w, assets=0, headers="host,user-agent,accept-encoding")
    w.drop_assets()


@stopped(0.9)
def one_country_without_assets_in_the_log(w):
    _mimic(w, assets=0, country="AQ")
    w.drop_assets()
