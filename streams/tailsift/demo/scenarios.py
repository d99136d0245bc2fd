"""The kinds of traffic: readers, a flash crowd, honest robots and a scraper, and the demo's day of them."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random

from tailsift.demo.identities import common_user_agent, proxy_address, random_user_agent, reader_address
from tailsift.demo.simulation import HOUR, MINUTE, Client, Hit, Simulation, write_log
from tailsift.demo.site import ORIGIN, Asset, Page, Site, Zipf

_SOCIAL = "https://social.example.com/"
_SOURCES = Zipf(("https://search.example.com/", "-", _SOCIAL, "https://mail.example.com/"), steepness=1.5)

_CRAWLERS = (  # name, network, machines, pages a second
    ("ExampleSearchBot/2.1; +https://search.example.com/bot", "198.18.4", 12, 0.06),
    ("ExampleNewsCrawler/1.4; +https://news.example.com/crawler", "198.18.77", 3, 0.02),
    ("ExampleArchiveBot/3.0; +https://archive.example.com/bot", "198.19.20", 1, 0.01),
)


def readers(sim: Simulation, visits_per_second: float = 0.45) -> Iterator[Hit]:
    rng, site = sim.rng("readers"), sim.site
    earlier: list[tuple[Client, set[Asset]]] = []

    def daily_cycle(elapsed: float) -> float:
        return 0.8 - 0.2 * math.cos(2 * math.pi * elapsed / (24 * HOUR))

    # Visits begin before the log does, which therefore opens in the middle of some, as a real one would.
    for second in sim.arrivals(rng, visits_per_second, -15 * MINUTE, sim.seconds, daily_cycle):
        if earlier and rng.random() < 0.1:
            client, cache = rng.choice(earlier)
        else:
            client = _person(rng, "person")
            cache = {*site.common_assets, *site.front.images} if rng.random() < 0.2 else set()
            earlier.append((client, cache))
        page, source = _landing_page(rng, site), _SOURCES.draw(rng)
        yield from _visit(rng, sim, client, cache, second, page, source, stay=0.6)


def flash_crowd(
    sim: Simulation, start: float, visits_per_second: float = 4, rank: int = 700
) -> Iterator[Hit]:
    """A link to a little-read article goes round. Arrivals peak within two minutes, and then fade."""
    rng, article = sim.rng(f"crowd {start}"), sim.site.articles.items[rank]

    def surge(elapsed: float) -> float:
        return min(elapsed / 90, math.exp((90 - elapsed) / (6 * MINUTE)))

    for second in sim.arrivals(rng, visits_per_second, start, start + 30 * MINUTE, surge):
        source = _SOCIAL if rng.random() < 0.7 else "-"  # apps send no referer
        yield from _visit(rng, sim, _person(rng, "crowd"), set(), second, article, source, stay=0.25)


def _person(rng: Random, label: str) -> Client:
    protocol = "HTTP/2.0" if rng.random() < 0.93 else "HTTP/1.1"
    return Client(label, reader_address(rng), common_user_agent(rng), protocol)


def _visit(
    rng: Random,
    sim: Simulation,
    client: Client,
    cache: set[Asset],
    second: float,
    page: Page,
    referer: str,
    stay: float,
) -> Iterator[Hit]:
    """Pages, each with the assets that are not yet in `cache`. `stay` is the chance of one page more."""
    while True:
        yield Hit(second, client, page.url, page.size, referer, page.status)
        referer = ORIGIN + page.url
        for asset in (*sim.site.common_assets, *page.images):
            asked = second + 0.05 + rng.expovariate(3)
            if asset not in cache:
                cache.add(asset)
                yield Hit(asked, client, asset.url, asset.size, referer)
            elif rng.random() < 0.04:
                yield Hit(asked, client, asset.url, 0, referer, status=304)
        second += 2 + rng.lognormvariate(3.2, 1)
        if rng.random() < 0.02:
            yield Hit(second - 1, client, "/api/ratings", 27, referer, status=201, method="POST")
        if rng.random() > stay:
            return
        page = _next_page(rng, sim.site)


def _landing_page(rng: Random, site: Site) -> Page:
    draw = rng.random()
    if draw < 0.01:
        return site.moved(rng)
    return site.front if draw < 0.25 else site.articles.draw(rng)


def _next_page(rng: Random, site: Site) -> Page:
    draw = rng.random()
    if draw < 0.6:
        return site.articles.draw(rng)
    if draw < 0.75:
        return site.listings.draw(rng)
    if draw < 0.85:
        return site.search(rng)
    return site.filtered(rng, rng.choice((1, 1, 2, 3))) if draw < 0.93 else site.front


def regulars(sim: Simulation) -> Iterator[Hit]:
    """An uptime monitor and a feed reader, each on its own timer."""
    monitor = _robot("192.0.2.10", "ExampleMonitor/1.0; +https://status.example.com/")
    feed_reader = _robot("203.0.113.25", "ExampleFeedFetcher/5.2; +https://feeds.example.com/")
    for second in range(7, int(sim.seconds), 30):
        yield Hit(second, monitor, sim.site.front.url, sim.site.front.size)
    for second in range(200, int(sim.seconds), 10 * MINUTE):
        yield Hit(second, feed_reader, "/feed.xml", 0, status=304)


def crawlers(sim: Simulation) -> Iterator[Hit]:
    rng = sim.rng("crawlers")
    for name, network, machines, per_second in _CRAWLERS:
        fleet = [_robot(f"{network}.{machine + 1}", name) for machine in range(machines)]
        for hourly in range(rng.randrange(MINUTE), int(sim.seconds), HOUR):
            yield Hit(hourly, fleet[0], "/robots.txt", 96)
        for second in sim.arrivals(rng, per_second, MINUTE, sim.seconds):
            page = rng.choice(sim.site.articles.items)
            yield Hit(second, rng.choice(fleet), page.url, page.size)


def _robot(address: str, name: str) -> Client:
    return Client("robot", address, f"Mozilla/5.0 (compatible; {name})", "HTTP/1.1")


def rotating_scraper(sim: Simulation, start: float, seconds: float, per_second: float = 10) -> Iterator[Hit]:
    """Walks the facets and the articles, with a new address and user agent on every request."""
    rng, site = sim.rng(f"rotating scraper {start}"), sim.site
    addresses, agents = _fresh(rng, proxy_address), _fresh(rng, random_user_agent)
    for second in sim.arrivals(rng, per_second, start, start + seconds):
        if rng.random() < 0.8:
            page = site.filtered(rng, rng.randint(2, 5))
        else:
            page = rng.choice(site.articles.items)
        yield Hit(second, Client("scraper", next(addresses), next(agents)), page.url, page.size)


def _fresh(rng: Random, invent: Callable[[Random], str]) -> Iterator[str]:
    used = set()
    while True:
        if (value := invent(rng)) not in used:
            used.add(value)
            yield value


def calm_day(sim: Simulation) -> Iterator[Hit]:
    """Readers and welcome robots: the background for any other scenario."""
    return sim.combine(readers(sim), regulars(sim), crawlers(sim))


def demo_day(sim: Simulation) -> Iterator[Hit]:
    """A calm day from 09:00, with a flash crowd at 10:10 and a scraper from 11:15 to 11:35."""
    crowd = flash_crowd(sim, start=70 * MINUTE)
    scraper = rotating_scraper(sim, start=135 * MINUTE, seconds=20 * MINUTE)
    return sim.combine(calm_day(sim), crowd, scraper)


def write_demo_log(path: Path, seed: int = 0, scale: float = 1.0) -> list[str]:
    """Write the demo's day, and return each line's label: person, crowd, robot or scraper."""
    return write_log(path, demo_day(Simulation(seed, scale)))
