"""Password guessing and form spam. Many sites answer a failed post with 200 or a redirect."""

from tailsift.demo.site import ORIGIN, Page
from tests.detection.registry import stopped
from tests.detection.world import END, START, chrome
from tests.engine.driving import DAY, FIREFOX


def read_and_post(w, second, client, form, target=None, status=200):
    w.add(second, client, form, bytes=4100)
    posted = second + w.chance.uniform(0.3, 2.5)
    w.add(posted, client, target or form, method="POST", status=status, bytes=4300, referer=ORIGIN + form)
    return posted


def _members_sign_in(w, form, count):
    """People use the same form: they load its assets, are redirected, and read on."""
    for second in w.spread(count, 0, w.span):
        member = w.client("person")
        w.view(second, member, Page(form, 4100))
        second += w.chance.uniform(5, 25)
        w.add(second, member, form, method="POST", status=302, bytes=0, referer=ORIGIN + form)
        w.add(second + 0.2, member, "/my/recipes", referer=ORIGIN + form)
        w.view(second + 15, member, w.popular_page(), ORIGIN + "/my/recipes")


@stopped(0.9)
def login_botnet_under_one_user_agent(w):
    """It was there before the log began, and no address comes twice."""
    _members_sign_in(w, "/konto/anmelden", 25)
    for second in w.spread(1500, 0, w.span):
        read_and_post(w, second, w.client(user_agent=chrome("88.0.4324.150")), "/konto/anmelden")


@stopped(0.85)
def credential_stuffing_under_peoples_user_agents(w):
    """The form posts to another URL, and each failure is redirected back to the form."""
    for second in w.spread(900):
        client = w.client()
        posted = read_and_post(w, second, client, "/s/start", "/s/verify", status=302)
        w.add(posted + 0.2, client, "/s/start?e=1", bytes=4200, referer=ORIGIN + "/s/start")


@stopped(0.95)
def one_address_guesses_at_a_form_named_in_the_query(w):
    client, form = w.client(user_agent=w.commonest_user_agent()), "/index.php?route=u7"
    _members_sign_in(w, form, 25)
    for second in range(START, END, 3):
        read_and_post(w, second, client, form)


@stopped(0.9)
def guesses_at_a_json_endpoint(w):
    clients = [w.client(user_agent="okhttp/3.14.9") for _ in range(120)]
    for second in w.spread(1200):
        w.add(second, w.chance.choice(clients), "/api/v3/token", method="POST", status=400, bytes=61)


@stopped(0.8)
def comment_spam_under_every_article(w):
    """The form is on an ordinary article, so only the user agent and the address mark its reading."""
    clients = [w.client(user_agent=FIREFOX.replace("128", "91")) for _ in range(40)]
    for second in w.spread(500):
        url = w.any_page().url
        read_and_post(w, second, w.chance.choice(clients), url, url + "comments", status=302)


@stopped(0.85)
def one_address_guesses_for_months(w):
    w.resize(visits=900, span=90 * DAY)
    _members_sign_in(w, "/backoffice/", 60)
    client = w.client(user_agent=chrome("79.0.3945.88"))
    for second in w.spread(400, 10 * DAY, w.span):
        read_and_post(w, second, client, "/backoffice/")


@stopped(0.8)
def sign_up_spam_for_months(w):
    """Five new addresses a day, under three old user agents."""
    w.resize(visits=900, span=120 * DAY)
    _members_sign_in(w, "/community/new", 30)
    names = [chrome(version) for version in ("61.0.3163.100", "70.0.3538.77", "74.0.3729.169")]
    for second in w.spread(600, 0, w.span):
        read_and_post(w, second, w.client(user_agent=w.chance.choice(names)), "/community/new")


@stopped(0.85)
def contact_spam_on_a_site_with_no_people(w):
    w.resize(visits=0, span=14 * DAY)
    clients = [w.client(user_agent=chrome(f"{100 + number % 4}.0.0.0")) for number in range(150)]
    for second in w.spread(700, 0, w.span):
        read_and_post(w, second, w.chance.choice(clients), "/kontakt.html", "/cgi/mailer")
