"""The demo's site on a quiet day, and the parts from which scenarios are built.

A scenario takes a `World` and adds to its requests or changes them, from `START`. Labels are the
generators': "attack", "person", "robot", and "user" for guests: the innocent clients that a scenario is
about. What an attacker did "earlier" to look like a person is not scored. A request's time is when it was
served, until `in_order` adds its server's `clock_error` in seconds.
"""

import functools
import itertools
from collections import Counter
from random import Random

from tailsift.demo import Simulation, calm_day
from tailsift.demo.identities import common_user_agent, proxy_address
from tailsift.demo.scenarios import readers
from tailsift.demo.site import ORIGIN
from tests.engine.driving import EPOCH, HOUR, MINUTE, request, requests_of

START, END, SPAN = 40 * MINUTE, 55 * MINUTE, 70 * MINUTE
SEARCH = "https://search.example.com/"
ASSETS = (".css", ".js", ".woff2", ".svg", ".ico", ".webp", ".jpg", ".png")


def _with_visitors(hits):
    """Some scenarios hide addresses, so each request remembers whose it is."""
    return [each | {"visitor": each["ip"]} for each in requests_of(hits)]


@functools.cache
def _calm(seed):
    sim = Simulation(seed, scale=0.6, seconds=SPAN)
    return sim.site, _with_visitors(calm_day(sim))


def chrome(version, platform="Windows NT 10.0; Win64; x64", product="Chrome"):
    engine = "AppleWebKit/537.36 (KHTML, like Gecko)"
    return f"Mozilla/5.0 ({platform}) {engine} {product}/{version} Safari/537.36"


def is_asset(each):
    return each["url"].endswith(ASSETS) and not each.get("is_disguised")


def second_of(each):
    return each["time"] / 1000 - EPOCH


class World:
    VISITS = 0.16  # by people, a second

    def __init__(self, seed=0):
        self.site, calm = _calm(seed)
        self.requests, self.chance = list(calm), Random(seed)
        self.seed, self.span = seed, SPAN

    def resize(self, visits, span=SPAN):
        """Start again with a log of `span` seconds that holds about so many visits by people."""
        # Readers' default rate swells over a day, from 0.6 of its peak to a mean of 0.8.
        sim = Simulation(self.seed, visits / span / (0.6 if span < 6 * HOUR else 0.8), span, self.site)
        self.span = span
        self.requests = _with_visitors(sim.combine(readers(sim, visits_per_second=1))) if visits else []

    def spread(self, count, start=START, end=END):
        """So many arrivals at random times, in order."""
        return sorted(self.chance.uniform(start, end) for _ in range(count))

    def times(self, load, start=START, end=END):
        """Arrivals at `load` times the rate of people's visits."""
        gaps = (self.chance.expovariate(load * self.VISITS) for _ in itertools.count())
        return itertools.takewhile(lambda second: second < end, itertools.accumulate(gaps, initial=start))

    def client(self, label="attack", **fields):
        """A new address, with a browser as people have them."""
        usual = {"ip": proxy_address(self.chance), "user_agent": common_user_agent(self.chance)}
        return usual | {"label": label, "protocol": "HTTP/2.0"} | fields

    def commonest_user_agent(self):
        people = (each["user_agent"] for each in self.requests if each["label"] == "person")
        return Counter(people).most_common(1)[0][0]

    def token(self, digits=10):
        return f"{self.chance.getrandbits(4 * digits):0{digits}x}"

    def any_page(self):
        return self.chance.choice(self.site.articles.items)

    def popular_page(self):
        return self.site.articles.draw(self.chance)

    def add(self, second, client, url, **fields):
        self.requests.append(request(second, **{"url": url, "status": 200, "bytes": 9000} | client | fields))

    def view(self, second, client, page, referer=None, assets=None):
        """A page, and the first so many of its assets; by default, all."""
        self.add(second, client, page.url, referer=referer)
        for asset in (*self.site.common_assets, *page.images)[:assets]:
            self.add(second + 0.05 + self.chance.random(), client, asset.url, referer=ORIGIN + page.url)

    def walk(self, second, client, pages, assets):
        referer = None
        for _ in range(pages):
            page = self.any_page()
            self.view(second, client, page, referer, assets)
            second, referer = second + self.chance.uniform(4, 15), ORIGIN + page.url

    def change(self, changes, start=START):
        """`changes` gives a request's new fields, or None to drop it."""
        changed = ((each, changes(each) if second_of(each) >= start else {}) for each in self.requests)
        self.requests = [each | fields for each, fields in changed if fields is not None]

    def log_transport(self):
        """Give requests the fields that JSON events can have, unless their scenario chose them."""

        def fields(each):
            family = next(
                (word for word in ("Firefox", "Chrome", "Safari") if word in each["user_agent"]), ""
            )
            country = Random(each["ip"]).choices(("GB", "US", "DE", "IE"), (6, 3, 1, 1))[0]
            return {
                "ja4": f"t13d_{family}",
                "headers": f"host,accept,x-{family.lower()}",
                "country": country,
            } | each

        self.change(fields, start=0)

    def drop_assets(self, start=0):
        self.change(lambda each: None if is_asset(each) else {}, start)

    def people_are_guests(self):
        self.change(lambda each: {"label": "user"} if each["label"] == "person" else {}, start=0)

    def behind_a_cdn(self, edges=60):
        """The log has the addresses of the CDN's servers, and knows that they are a proxy's."""
        addresses = [f"198.19.{100 + number % 5}.{1 + number}" for number in range(edges)]

        def hidden(each):
            visitor = each.get("visitor", each["ip"])
            return {"ip": self.chance.choice(addresses), "from_proxy": True, "visitor": visitor}

        self.change(hidden, start=0)

    def in_order(self):
        served = sorted((each for each in self.requests if second_of(each) < self.span), key=second_of)
        return [each | {"time": each["time"] + 1000 * each.get("clock_error", 0)} for each in served]
