"""Scanners, which try URLs that mostly fail. A short scan's first requests cannot be known for one."""

from itertools import product

from tailsift.demo.site import ORIGIN
from tests.detection.registry import stopped
from tests.detection.world import START, chrome
from tests.engine.driving import DAY, HOUR, MINUTE

_FOLDERS = ("", "/old", "/backup", "/dev", "/test", "/api", "/app", "/shop", "/cms", "/v1", "/web", "/tmp")
_FILES = (
    *(".env", ".git/HEAD", "config.yml", "dump.sql", "site.zip", "info.php", "shell.php", "web.config"),
    *("actuator/env", "server-status", "console/", "settings.py", "composer.lock", "debug/vars", "id_rsa"),
)
_PROBES = [f"{folder}/{name}" for folder, name in product(_FOLDERS, _FILES)]


def scan(w, second, client, count, gap=0.3, status=404):
    for number, url in enumerate(w.chance.sample(_PROBES, count)):
        w.add(second + gap * number, client, url, status=status, bytes=310)


@stopped(0.95)
def word_list_after_one_asset(w):
    client = w.client(user_agent=w.commonest_user_agent())
    w.view(START, client, w.site.front, assets=1)
    for number in range(1200):
        url = f"{w.chance.choice(_FOLDERS)}/{w.token(5)}{w.chance.choice(('', '/', '.php', '.bak'))}"
        w.add(START + 2 + number / 8, client, url, status=404, bytes=310)


@stopped(0.85)
def injection_tries_in_a_real_browser(w):
    """It loads every asset of the pages that it opens, and the search answers most tries with 200."""
    client = w.client()
    for second in range(START, START + 10 * MINUTE, 40):
        page = w.popular_page()
        w.view(second, client, page)
        for number in range(60):
            url = f"/search?q=pie%22+OR+{w.token(4)}%3D{number}--"
            status = w.chance.choice((200, 200, 500, 400))
            w.add(second + 2 + number / 2, client, url, status=status, referer=ORIGIN + page.url)


@stopped(0.85)
def scan_that_changes_its_user_agent_each_time(w):
    address = w.client()["ip"]
    for number, url in enumerate(_PROBES):
        w.add(START + number, w.client(ip=address), url, status=w.chance.choice((403, 404, 404)), bytes=310)


@stopped(0.8)
def scan_shared_among_many_addresses(w):
    for second in w.spread(900):
        scan(w, second, w.client(user_agent=chrome("95.0.4638.69")), 1)


@stopped(0.6)
def short_scans(w):
    """Thirty requests each, under people's user agents. About ten failures must be seen first."""
    for second in w.spread(12):
        scan(w, second, w.client(), 30)


@stopped(0.75)
def very_short_scans_by_one_tool(w):
    """Six requests each, over a week. The user agent carries what was learnt to the next address."""
    w.resize(visits=500, span=7 * DAY)
    for second in w.spread(80, 0, w.span):
        client = w.client(user_agent="Mozilla/5.0 (compatible; surveyor/0.9)")
        for number, url in enumerate(_PROBES[:6]):
            w.add(second + number, client, url, status=404, bytes=310)


@stopped(0.75)
def scans_of_a_site_with_no_people(w):
    w.resize(visits=0, span=3 * DAY)
    monitor = w.client("user", user_agent="Pingwatch/2.3")
    for second in range(0, w.span, 5 * MINUTE):
        w.add(second, monitor, "/")
    for second in w.spread(15, 0, w.span - HOUR):
        scan(w, second, w.client(), w.chance.randint(50, 150))


@stopped(0.75)
def scans_of_a_site_with_few_people(w):
    w.resize(visits=25, span=5 * DAY)
    for second in w.spread(10, 0, w.span - HOUR):
        scan(w, second, w.client(), w.chance.randint(50, 150), gap=1.5)


@stopped(0.8)
def scan_through_the_address_of_the_sites_own_job(w):
    """A local tunnel gives both the same address. The job must run on, during the scan and for days."""
    w.resize(visits=400, span=4 * DAY)
    local = {"ip": "127.0.0.1", "from_proxy": True}
    job = w.client("user", user_agent="curl/8.9.1", **local)
    for second in range(0, w.span, MINUTE):
        w.add(second, job, "/tasks/run?queue=mail", bytes=2)
    scan(w, DAY, w.client(user_agent=chrome("104.0.0.0"), **local), 180, gap=2)


@stopped(0.85)
def crawl_and_scan_from_the_address_of_a_webhook(w):
    """A gateway that is not known for a proxy carries both. The webhook begins shortly before the scan."""
    w.resize(visits=600, span=DAY)
    gateway = "203.0.113.7"
    hook = w.client("user", ip=gateway, user_agent="Stockroom-Hooks/1.2")
    for second in range(8 * HOUR, w.span, MINUTE):
        w.add(second, hook, f"/hooks/stock?sent={second}", method="POST", bytes=2)
    for second in w.spread(2500, 8 * HOUR + 5 * MINUTE, 9 * HOUR):
        client = w.client(ip=gateway, user_agent=chrome(f"{w.chance.randint(50, 99)}.0.0.0"))
        if w.chance.random() < 0.5:
            w.add(second, client, w.any_page().url)
        else:
            scan(w, second, client, 1)


@stopped(0.8)
def scan_from_an_office_where_people_read(w):
    office = "198.51.100.44"
    for second in w.spread(60, 0, w.span):
        w.view(second, w.client("user", ip=office, visitor=second), w.popular_page())
    scan(w, START, w.client(ip=office, user_agent=chrome("104.0.0.0")), 180, gap=2)


@stopped(0.85)
def guesser_at_the_address_of_a_feed_reader(w):
    """Both are on one shared host."""
    host = "203.0.113.90"
    reader = w.client("user", ip=host, user_agent="Tinyfeeds/21.4")
    for second in range(0, w.span, 2 * MINUTE):
        w.add(second, reader, "/feed.xml", status=304, bytes=0)
    guesser = w.client(ip=host, user_agent=chrome("92.0.4515.107"))
    for second in w.spread(600):
        w.add(second, guesser, "/rpc", method="POST", status=403, bytes=410)
