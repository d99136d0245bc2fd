"""Events that resemble attacks, and ways in which a site's own shape shifts."""

from tailsift.demo.site import ORIGIN, Page, Zipf
from tests.detection.registry import spared
from tests.detection.world import SEARCH, SPAN, START, is_asset

_WEB_VIEW = "Mozilla/5.0 (Linux; Android 14; {}; wv) AppleWebKit/537.36 Version/4.0 Chrome/119.0 Recipes/4"


def _app(w, names):
    for second in w.times(4):
        client = w.client("user", user_agent=w.chance.choice(names))
        for call in range(w.chance.choice((2, 5, 12, 57))):
            item = f"/v2/items/{w.chance.randrange(10**5)}"
            url = w.chance.choice(("/v2/me", "/v2/feed", item, item + "/photo"))
            w.add(second + 0.4 * call, client, url, method="POST" if w.chance.random() < 0.1 else "GET")


@spared
def native_app(w):
    _app(w, ["okhttp/4.12.0", *(f"Recipes/4.{minor} CFNetwork/1490 Darwin/23.2" for minor in range(4))])


@spared
def app_with_a_browsers_name(w):
    _app(w, [_WEB_VIEW.format(f"Phone {model}") for model in range(20)])


@spared
def desktop_sync(w):
    for name in ("Mozilla/5.0 (Windows) SyncClient/3.9", "DesktopSync/2.0"):
        client = w.client("user", user_agent=name)
        for number in range(4000):
            w.add(START + number / 5, client, f"/dav/files/{number // 50}/{number}.pdf")


@spared
def feed_readers(w):
    for second in w.times(0.5):
        client = w.client("user", user_agent="Mozilla/5.0 (Macintosh) AppleWebKit/605.1.15 Feeds/5")
        for poll in range(6):
            w.add(second + 300 * poll, client, "/feed.xml")


@spared
def crowd_with_warm_caches(w):
    page = w.any_page()
    for second in w.times(15):
        w.view(second, w.client("user"), page, assets=None if w.chance.random() < 0.35 else 0)


@spared
def launch_of_many_pages(w):
    pages = Zipf((Page(f"/shop/item-{number}", 9000, ()) for number in range(300)), steepness=0.8)
    for second in w.times(10):
        w.view(second, w.client("user"), pages.draw(w.chance), w.chance.choice((None, SEARCH, SEARCH)))


@spared
def personal_links_in_a_mail(w):
    for second in w.times(10):
        w.view(second, w.client("user"), Page(f"/invoice/{w.chance.getrandbits(48):x}", 9000, ()))


@spared
def crowd_from_abroad_in_one_app(w):
    page, name = w.any_page(), _WEB_VIEW.format("Social")
    for second in w.times(15):
        w.view(second, w.client("user", user_agent=name, country="BR", ja4="t13d_social"), page)
    w.log_transport()


@spared
def lecture_hall(w):
    for second in w.times(3):
        w.view(second, w.client("user", ip="198.51.100.9"), w.popular_page(), SEARCH)


@spared
def every_path_changes(w):
    def moved(each):
        referer = each["referer"] and each["referer"].replace(ORIGIN, ORIGIN + "/en")
        return {"url": each["url"] if is_asset(each) else "/en" + each["url"], "referer": referer}

    w.change(moved)


@spared
def assets_move_to_a_cdn(w):
    w.drop_assets(START)


@spared
def referers_are_withheld(w):
    w.change(lambda _: {"referer": None})


@spared
def an_undeclared_cdn_takes_over(w):
    edges = [f"203.{w.chance.randrange(3)}.{number}.7" for number in range(150)]
    w.change(lambda _: {"ip": w.chance.choice(edges)})


@spared
def a_load_balancer_hides_addresses(w):
    w.change(lambda _: {"ip": "10.0.0.7", "from_proxy": True})


@spared
def busy_hour_without_assets_in_the_log(w):
    for second in w.times(4, end=SPAN):
        client, page = w.client("user"), w.popular_page()
        w.view(second, client, page, SEARCH)
        if w.chance.random() < 0.5:
            w.view(second + 20, client, w.popular_page(), ORIGIN + page.url)
    w.drop_assets()


@spared
def mail_with_a_few_links_on_a_site_without_assets(w):
    """Each page takes a while to become hot, and until then its readers are dead ends from nowhere."""
    pages = [w.any_page() for _ in range(16)]
    for second in w.times(20):
        w.add(second, w.client("user"), f"{w.chance.choice(pages).url}?utm_source=mail&mc_eid={w.token(10)}")
    w.drop_assets()


@spared
def usual_robots_after_one_early_line(w):
    """A slow request is logged under its start, so that the site seems to have had a quiet past."""
    robots = [w.client("robot", user_agent=f"Archive{number % 30}Bot/1.0") for number in range(200)]
    w.add(-90, robots[0], "/")
    for second in w.times(8, start=0, end=SPAN):
        w.add(second, w.chance.choice(robots), w.any_page().url)


@spared
def lasting_crowd_and_a_few_robots_without_assets_in_the_log(w):
    w.drop_assets()
    pages = [w.any_page() for _ in range(2)]
    for second in w.times(8, 0, SPAN):
        w.add(second, w.client("user"), w.chance.choice(pages).url)
    for second in w.times(8, 0, SPAN):
        w.add(second, w.client("earlier"), w.any_page().url)
