"""Attacks and crowds drawn from independent choices, so that the tests meet what nobody wrote down.

An attack has a floor when the log shows three things:

- a mark: something in a request, known before it is served, that few of the site's people have;
- a machine: behaviour that no crowd of people has;
- harm: breadth over pages that people rarely read, failures, or a flood.

The floor is then 90%, less the thirty pages that a detector may need to see first. Without a mark the attack
cannot be stopped apart from people, and without the other two it need not be, so the floor is 0. The limits
on harm hold for every combination.
"""

from random import Random
from typing import NamedTuple

from tailsift.demo.identities import common_user_agent, proxy_address, random_user_agent, reader_address
from tailsift.demo.site import ORIGIN, Asset, Page
from tests.detection.world import SEARCH, chrome
from tests.engine.driving import HOUR, MINUTE

_SITES = {"quiet": (200, 12 * HOUR), "medium": (650, 70 * MINUTE), "busy": (1000, 20 * MINUTE)}
_RATES = {"trickle": 200, "steady": 600, "flood": 1500}  # arrivals, in a quarter of the log's time
_SHARED = {"rate": tuple(_RATES), "site": tuple(_SITES), "log": ("assets", "assets", "pages")}
_REFERERS = {"none": None, "search": SEARCH, "social": "https://social.example.com/", "own": ORIGIN + "/"}


def _arrivals(w, choices):
    w.resize(*_SITES[choices.site])
    return w.spread(_RATES[choices.rate], 0.55 * w.span, 0.8 * w.span)


class Attack(NamedTuple):
    addresses: str
    agents: str
    pages: str
    assets: str
    referer: str
    rate: str
    site: str
    log: str

    @staticmethod
    def options():
        return _SHARED | {
            "addresses": ("one", "subnet", "pool", "fresh"),
            "agents": ("library", "stale", "invented", "commonest", "peoples"),
            "pages": ("popular", "any", "filters", "unread", "missing"),
            "assets": ("none", "one", "all"),
            "referer": ("none", "search", "own"),
        }

    @property
    def floor(self):
        is_broad, is_spread = self.pages != "popular", self.addresses in ("pool", "fresh")
        has_mark = (
            not is_spread
            or self.agents in ("library", "stale", "invented")
            or self.pages in ("filters", "unread", "missing")
        )
        if self.agents == "library":
            # An app that calls its own endpoints looks the same, and one client's appetite is for a ceiling.
            is_machine = self.pages != "unread" and is_broad
        else:
            is_machine = (
                (self.log == "assets" and self.assets != "all")
                or self.agents == "invented"
                or self.pages == "missing"
                or (is_broad and is_spread and self.agents != "peoples")
                or (is_broad and self.addresses == "one" and self.rate != "trickle")
            )
        does_harm = is_broad or self.rate == "flood"
        return round(0.9 - 30 / _RATES[self.rate], 2) if has_mark and is_machine and does_harm else 0

    def __call__(self, w):
        times = _arrivals(w, self)
        count = {"one": 1, "subnet": 12, "pool": len(times) // 5, "fresh": len(times)}[self.addresses]
        fixed = {"library": "Scrapy/2.11.2", "stale": chrome("72.0.3626.121")}
        name = w.commonest_user_agent() if self.agents == "commonest" else fixed.get(self.agents)
        clients = [
            w.client(
                ip=f"203.0.113.{100 + number}" if self.addresses == "subnet" else proxy_address(w.chance),
                user_agent=name or common_user_agent(w.chance),
            )
            for number in range(count)
        ]
        for second in times:
            client = clients.pop() if self.addresses == "fresh" else w.chance.choice(clients)
            if self.agents == "invented":
                client = client | {"user_agent": random_user_agent(w.chance)}
            page, first = self._page(w), len(w.requests)
            w.view(second, client, page, _REFERERS[self.referer], {"none": 0, "one": 1}.get(self.assets))
            w.requests[first]["status"] = page.status
        if self.log == "pages":
            w.drop_assets()

    def _page(self, w):
        return {
            "popular": w.popular_page,
            "any": w.any_page,
            "filters": lambda: w.site.filtered(w.chance, 5),
            "unread": lambda: Page(f"/revisions/{w.token()}", 9000),
            "missing": lambda: Page(f"/{w.token(6)}.php", 310, status=404),
        }[self.pages]()


class Crowd(NamedTuple):
    """People gather on few pages, load the pictures that they have not seen, and sometimes read on."""

    addresses: str
    agents: str
    pages: str
    caches: str
    referer: str
    rate: str
    site: str
    log: str

    floor = None

    @staticmethod
    def options():
        return _SHARED | {
            "addresses": ("homes", "carrier", "campus"),
            "agents": ("peoples", "app"),
            "pages": ("one", "popular", "new"),
            "caches": ("cold", "mixed", "warm"),
            "referer": ("none", "search", "social"),
        }

    def __call__(self, w):
        times, article = _arrivals(w, self), w.any_page()
        new = [Page(f"/festive/{day}/", 9000, (Asset(f"/media/day{day}.jpg", 70_000),)) for day in range(24)]
        pages = {"one": lambda: article, "popular": w.popular_page, "new": lambda: w.chance.choice(new)}
        for number, second in enumerate(times):
            client, page = self._client(w) | {"visitor": number}, pages[self.pages]()
            is_warm = w.chance.random() < {"cold": 0, "mixed": 0.5, "warm": 0.95}[self.caches]
            referer, assets = _REFERERS[self.referer], () if is_warm else w.site.common_assets
            while True:
                w.add(second, client, page.url, referer=referer)
                referer = ORIGIN + page.url
                for asset in (*assets, *page.images):
                    w.add(second + 0.05 + w.chance.random(), client, asset.url, referer=referer)
                if w.chance.random() > 0.3:
                    break
                second, page, assets = second + w.chance.uniform(10, 90), w.popular_page(), ()
        if self.log == "pages":
            w.drop_assets()

    def _client(self, w):
        shared = {"carrier": f"198.51.100.{w.chance.randint(1, 40)}", "campus": "198.51.100.200"}
        client = w.client("user", ip=shared.get(self.addresses) or reader_address(w.chance))
        if self.agents == "app":
            phone = f"Linux; Android {w.chance.randint(13, 15)}; Model {w.chance.randrange(12)}; wv"
            client["user_agent"] = chrome("141.0.7390.97", phone) + " Chatter/402.1"
        return client


def draw(kind, count, seed):
    """Each choice is shuffled by itself, so that all its options come up, in equal shares."""
    chance, columns = Random(f"{kind.__name__} {seed}"), {}
    for name, options in kind.options().items():
        columns[name] = chance.sample([options[row % len(options)] for row in range(count)], count)
    return [kind(**{name: column[row] for name, column in columns.items()}) for row in range(count)]


def combinations(seed):
    return [*draw(Attack, 24, seed), *draw(Crowd, 10, seed)]


def name_of(combination):
    choices = ",".join(f"{name}={choice}" for name, choice in combination._asdict().items())
    return f"{type(combination).__name__.lower()}:{choices}"
