"""Crawls that borrow part of a person's behaviour, or go where no person does."""

from tailsift.demo.site import ORIGIN, Page
from tests.detection.registry import stopped
from tests.detection.world import END, SEARCH, SPAN, START, chrome
from tests.engine.driving import DAY, HOUR, MINUTE


def _crawl(w, clients, count, assets):
    for second in w.spread(count):
        w.view(second, w.chance.choice(clients), w.any_page(), assets=assets())


@stopped(0.9)
def crawl_that_loads_the_favicon_with_each_page(w):
    clients = [w.client() for _ in range(3)]
    for second in w.spread(1500):
        client, page = w.chance.choice(clients), w.any_page()
        w.add(second, client, page.url)
        w.add(second + 0.1, client, "/favicon.ico", referer=ORIGIN + page.url)


@stopped(0.85)
def swarm_that_takes_each_pages_pictures(w):
    for second in w.spread(1200):
        client, page = w.client(user_agent=chrome("118.0.0.0")), w.any_page()
        w.add(second, client, page.url)
        for picture in page.images:
            w.add(second + w.chance.random(), client, picture.url, referer=ORIGIN + page.url)


@stopped(0.5)
def pool_that_loads_some_assets(w):
    _crawl(w, [w.client() for _ in range(12)], 1800, lambda: w.chance.choice((0, 0, 1, 3)))


@stopped(0.8)
def one_browser_renders_the_whole_site(w):
    _crawl(w, [w.client()], 1200, lambda: None)


@stopped(0.9)
def reader_who_turns_into_a_crawler(w):
    client = w.client()
    for second in range(10 * MINUTE, 14 * MINUTE, MINUTE):
        w.view(second, client | {"label": "earlier"}, w.popular_page(), SEARCH)
    _crawl(w, [client], 1000, lambda: 0)


@stopped(0.8)
def pool_that_made_full_visits_the_day_before(w):
    w.resize(visits=800, span=2 * DAY)
    clients = [w.client() for _ in range(40)]
    for client, second in zip(clients, w.spread(40, 0, 12 * HOUR), strict=True):
        w.view(second, client | {"label": "earlier"}, w.popular_page(), SEARCH)
    for second in w.spread(3000, 36 * HOUR, 38 * HOUR):
        w.add(second, w.chance.choice(clients), w.any_page().url, referer=SEARCH)


@stopped(0.8)
def real_browsers_in_an_endless_calendar(w):
    """Every address is new and loads every asset. They share one user agent."""
    for second in w.spread(1000):
        day = f"{w.chance.randint(1950, 2090)}-{w.chance.randint(1, 12):02}-{w.chance.randint(1, 28):02}"
        w.view(second, w.client(user_agent=chrome("139.0.0.0")), Page(f"/events/day/{day}", 9000))


@stopped(0.6)
def real_browsers_on_deep_filters(w):
    """They run one current build. Under people's mix of user agents they would pass for a crowd."""
    for second in w.spread(1400):
        w.view(
            second,
            w.client(user_agent=chrome("141.0.0.0", "X11; Linux x86_64")),
            w.site.filtered(w.chance, 5),
        )


@stopped(0.9)
def headless_browser_under_its_own_user_agent(w):
    name = chrome("140.0.7339.16", "X11; Linux x86_64", "HeadlessChrome")
    _crawl(w, [w.client(user_agent=name) for _ in range(60)], 700, lambda: None)


@stopped(0.9)
def one_address_counts_through_profiles(w):
    client = w.client(user_agent=w.commonest_user_agent())
    for number, second in enumerate(range(START, END)):
        w.add(second, client, f"/cooks/{4000 + number}/about")


@stopped(0.8)
def slow_crawl_of_an_archive_with_referers(w):
    w.resize(visits=700, span=12 * HOUR)
    client, referer = w.client(), None
    for second in range(4 * HOUR, 10 * HOUR, 20):
        url = f"/lists/archive/{w.chance.randint(2004, 2020)}/msg{w.chance.randrange(10**5):05}.html"
        w.add(second, client, url, referer=referer)
        referer = ORIGIN + url


@stopped(0.85)
def crawl_of_a_site_with_no_people(w):
    w.resize(visits=0)
    for second in w.spread(2000):
        w.add(second, w.client(user_agent=chrome(f"{w.chance.randint(60, 110)}.0.0.0")), w.any_page().url)


def _disguised(w, ending, clients):
    for second in w.spread(1500):
        w.add(second, w.chance.choice(clients), w.any_page().url + ending(), is_disguised=True)


@stopped(0.9)
def pages_disguised_by_a_path_parameter(w):
    _disguised(w, lambda: ";v=2.css", [w.client(user_agent=chrome("112.0.0.0")) for _ in range(1000)])


@stopped(0.9)
def pages_disguised_by_a_fragment_or_a_query(w):
    endings = ("#top.png", "?theme=dark.css", "%23.woff2")
    _disguised(w, lambda: w.chance.choice(endings), [w.client() for _ in range(4)])


@stopped(0.85)
def pages_disguised_by_a_file_name_that_the_router_ignores(w):
    _disguised(w, lambda: f"{w.token(4)}.jpg", [w.client()])


def _stale_versions(w):
    platforms = ("Windows NT 6.1; WOW64", "Macintosh; Intel Mac OS X 10_12_6", "X11; Linux i686")
    for second in w.spread(3000):
        version = f"{w.chance.randint(30, 80)}.0.{w.chance.randint(1500, 3999)}.{w.chance.randrange(200)}"
        w.add(second, w.client(user_agent=chrome(version, w.chance.choice(platforms))), w.any_page().url)
    w.behind_a_cdn()


@stopped(0.9)
def stale_versions_behind_a_cdn(w):
    _stale_versions(w)


@stopped(0.85)
def stale_versions_behind_a_cdn_that_keeps_the_assets(w):
    _stale_versions(w)
    w.drop_assets()


@stopped(0.8)
def stale_firefoxes_behind_a_cdn_on_a_quiet_site(w):
    w.resize(visits=100, span=DAY)
    for second in w.spread(3000, 0, w.span):
        system = f"Windows NT {w.chance.choice(('5.1', '6.0', '6.2'))}; {w.chance.choice(('en-US', 'fr'))}"
        built = f"{w.chance.randint(2010, 2019)}{w.chance.randint(1, 12):02}{w.chance.randint(1, 28):02}"
        name = f"Mozilla/5.0 ({system}; rv:1.9.2) Gecko/{built} Firefox/{w.chance.randint(3, 15)}.0"
        w.add(second, w.client(user_agent=name), w.site.filtered(w.chance, 3).url)
    w.behind_a_cdn()


@stopped(0.9)
def flood_with_some_requests_like_an_apps(w):
    for second in w.spread(200, 0, SPAN):
        w.add(
            second, w.client("robot", user_agent="FeedReader/2.1"), w.chance.choice(("/status", "/files/1"))
        )
    client, pages = w.client(), [w.popular_page().url for _ in range(20)]
    for number in range(3000):
        others = ("/status", f"/files/{number}")
        w.add(
            START + 60 + number / 10, client, others[number % 5] if number % 5 < 2 else w.chance.choice(pages)
        )
