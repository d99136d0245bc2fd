"""Ordinary people, in logs that show them badly: at a cold start, through proxies, or with wrong times."""

from random import Random

from tailsift.demo.site import ORIGIN
from tests.detection.registry import spared
from tests.detection.world import START, is_asset
from tests.engine.driving import HOUR, MINUTE


@spared
def cold_start_of_a_busy_site(w):
    w.resize(visits=1500, span=MINUTE)
    w.people_are_guests()


@spared
def cold_start_among_open_tabs(w):
    """The log opens on people who loaded their page earlier, and whose tabs save and poll."""
    w.resize(visits=150, span=2 * MINUTE)
    for _ in range(900):
        client, board = w.client("user"), w.token(6)
        tab = {"referer": f"{ORIGIN}/boards/{board}", "bytes": 120}
        for second in range(w.chance.randrange(15), w.span, 15):
            w.add(second + w.chance.random(), client, "/presence", method="POST", **tab)
            if w.chance.random() < 0.5:
                w.add(second + w.chance.random(), client, f"/boards/{board}/changes?after={second}", **tab)


@spared
def cold_start_of_a_shop_with_warm_caches(w):
    """Most people are in the middle of a visit, and see pages whose pictures are served elsewhere."""
    w.resize(visits=200, span=3 * MINUTE)
    for _ in range(1200):
        client, page, second = w.client("user"), w.popular_page(), w.chance.uniform(0, 40)
        for _ in range(w.chance.randint(1, 6)):
            referer, page = ORIGIN + page.url, w.popular_page()
            w.add(second, client, page.url, referer=referer)
            second += w.chance.uniform(8, 50)


@spared
def chromes_prefetch_proxy(w):
    """It takes the pages in search results for people who may open them, and takes no assets."""
    for second in [*w.spread(60, 0, START), *w.spread(900)]:
        client = w.client("user")
        while "Chrome" not in client["user_agent"]:
            client = w.client("user")
        page = w.popular_page() if w.chance.random() < 0.6 else w.any_page()
        proxy = f"162.120.{w.chance.choice((184, 185))}.{w.chance.randint(1, 254)}"
        w.add(second, client | {"ip": proxy}, page.url, referer="https://www.google.co.uk/")
        if w.chance.random() < 0.25:
            for asset in (*w.site.common_assets, *page.images):
                w.add(second + 4 + w.chance.random(), client, asset.url, referer=ORIGIN + page.url)


@spared
def each_request_comes_through_another_cdn_server(w):
    w.people_are_guests()
    w.behind_a_cdn(edges=200)


@spared
def a_cdn_keeps_the_pages_and_passes_on_cold_pictures(w):
    """The log shows pictures whose pages it never saw."""
    for second in w.spread(1200):
        client, page = w.client("user"), w.any_page()
        for picture in page.images:
            w.add(second + w.chance.random(), client, picture.url, referer=ORIGIN + page.url)
    w.behind_a_cdn()


@spared
def assets_alone_come_through_a_cdn(w):
    def pulled(each):
        return {"ip": f"198.19.100.{w.chance.randint(1, 30)}", "from_proxy": True} if is_asset(each) else {}

    w.people_are_guests()
    w.change(pulled)


@spared
def people_move_to_a_new_host_name(w):
    w.people_are_guests()
    w.change(lambda _: {"site": "www.example.com"}, start=0)
    w.change(lambda _: {"site": "recipes.example.org"})


@spared
def each_customer_has_a_subdomain(w):
    w.people_are_guests()
    w.change(lambda each: {"site": f"team{Random(each['ip']).randrange(300)}.example.com"}, start=0)


@spared
def one_server_of_two_is_an_hour_ahead(w):
    w.people_are_guests()
    w.change(lambda _: {"clock_error": w.chance.choice((0, HOUR))}, start=0)


@spared
def the_clock_is_put_back_an_hour(w):
    w.people_are_guests()
    w.change(lambda _: {"clock_error": -HOUR})
