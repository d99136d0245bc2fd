"""Plain attacks, in logs whose host names or times could hide them."""

from tests.detection.attacks.forms import read_and_post
from tests.detection.attacks.scanners import scan
from tests.detection.registry import stopped
from tests.detection.world import START, chrome, second_of
from tests.engine.driving import DAY, HOUR, MINUTE


def _swarm(w, site=lambda: ""):
    for second in w.spread(1500):
        w.add(second, w.client(user_agent=chrome("83.0.4103.61"), site=site()), w.any_page().url)


def _name_the_site(w):
    w.change(lambda _: {"site": "www.example.com"}, start=0)


@stopped(0.9)
def swarm_under_an_alias(w):
    _name_the_site(w)
    _swarm(w, lambda: "origin.example.net")


@stopped(0.6)
def swarm_under_random_subdomains(w):
    _name_the_site(w)
    _swarm(w, lambda: f"{w.token(6)}.example.com")


@stopped(0.9)
def guessing_under_a_trailing_dot(w):
    _name_the_site(w)
    clients = [w.client(user_agent=chrome("90.0.4430.85"), site="www.example.com.") for _ in range(200)]
    for second in w.spread(800):
        read_and_post(w, second, w.chance.choice(clients), "/door")


@stopped(0.85)
def scan_under_the_servers_address(w):
    _name_the_site(w)
    scan(w, START, w.client(site="192.0.2.80"), 180)


@stopped(0.9)
def swarm_after_a_few_lines_from_next_month(w):
    probe = w.client("robot", user_agent="lb-probe/1.0", clock_error=30 * DAY)
    for number in range(8):
        w.add(START - 5 * MINUTE + number / 1000, probe, "/ready")
    _swarm(w)


@stopped(0.9)
def swarm_after_a_few_lines_from_forty_minutes_ahead(w):
    for number in range(6):
        w.add(START - 2 * MINUTE + number / 1000, w.client("person", clock_error=40 * MINUTE), "/")
    _swarm(w)


@stopped(0.9)
def swarm_while_a_fast_clock_writes_now_and_then(w):
    job = w.client("robot", user_agent="cache-warmer/3", clock_error=20 * MINUTE)
    for second in range(10 * MINUTE, w.span, 4 * MINUTE):
        for number, page in enumerate(w.site.listings.items[:5]):
            w.add(second + number / 1000, job, page.url)
    _swarm(w)


def _one_server_of_three(w, error):
    w.change(lambda _: {"clock_error": error} if w.chance.random() < 1 / 3 else {}, start=0)


@stopped(0.9)
def swarm_with_one_server_two_hours_ahead(w):
    _swarm(w)
    _one_server_of_three(w, 2 * HOUR)


@stopped(0.9)
def swarm_with_one_server_five_hours_behind(w):
    _swarm(w)
    _one_server_of_three(w, -5 * HOUR)


@stopped(0.9)
def swarm_in_a_log_whose_first_line_is_a_day_early(w):
    w.requests = [each for each in w.requests if second_of(each) > 0]
    w.add(0, w.client("person", clock_error=-DAY), "/events/stream")
    _swarm(w)
