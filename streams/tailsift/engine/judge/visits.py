"""Follows each client through its visit: what is a page view, and how far the client acts like a person.

A client is an address and a user agent. It earns trust by loading what a page pulls in or, where the log
has no assets, by following a link. It spends that trust on pages that it takes carelessly.
"""

import numpy as np

from tailsift.engine.judge.behaviours import AUTOMATION, HARMS, SMALLEST_PAGE, knocks, rare_pages
from tailsift.engine.layout import DAY, DAYS, Scratch
from tailsift.engine.terms.slots import Arrival, Client, PathKind, Sender, Slot
from tailsift.engine.windows.clock import IN_FULL
from tailsift.engine.windows.table import short_key
from tailsift.kernels.compiler import step
from tailsift.kernels.text import Record

VISIT_GAP = 1800
LOAD_GAP = 3  # seconds between the requests that make up one page
MOST_LOADS = 200  # for one page; further requests are views
FEW_PAGES = 3
HUNDREDS = 100
FULL_TRUST = 12
ENOUGH_PEOPLE = 12
LEAST_ASSET_SHARE = 0.15  # below this, the log has no assets to go by
ASSETS_GONE = 8  # nor has it after this many of the usual gaps between visits that load them
PROXY_VISITS = 6  # that are split between addresses, before their network is taken for a CDN's
_OPENING = 12  # seconds that a page may take to pull in all that it needs
_HUMAN_PACE = 2  # seconds between pages
_OWN_SHARE = 0.02
_KNOWN_VERSION = 1.5  # people who must have used a browser version
_HOT_SHARE = 0.05
_FRESH = 4  # requests, in this window and the past ones
_FAILURE, _MANY_FAILURES = 4, 16  # a failure weighs as much as so many successes, or rare pages
_LONG_WALK = 12  # rare pages, with few others between
_APP_USE = 8  # a section is an app's while one in so many of its visits is
_APP = 3  # both bits of a client's `app_calls`
_ONE = np.uint64(1)


@step
def classify(scratch: Scratch, site: Record, facts: Record) -> None:
    """Fill in how the request arrived and where its client stands, starting a visit if need be."""
    client, view, at = scratch.client[0], scratch.page[0], scratch.context[0]
    idle = site.clock - client.seen_at
    if idle > VISIT_GAP:
        client.visit, client.trust, client.harms = site.requests + 1, client.trust / 2, client.harms // 2
        client.failed_calls = client.breadth = client.refusals = 0
        client.views = client.loads = client.assets = client.first_view = client.last_view = 0
        client.has_loaded = client.has_shown_life = client.is_example = client.is_held = False
    view.arrival = _arrival(scratch, site, facts)
    is_young = site.seconds[IN_FULL, DAYS] < VISIT_GAP / 2
    at.is_in_mid_visit = idle > VISIT_GAP and view.arrival == Arrival.NEVER_FETCHED and is_young
    if at.is_in_mid_visit:  # its visit began before the log did
        client.trust = FULL_TRUST
    _describe(scratch, site, facts)

    if _is_load(scratch, site, facts, idle):
        view.client = Client.LOADING_A_PAGE.value
    elif (
        short_key(_page(scratch, facts)) == client.url
        and facts.is_read == client.was_read
        and (idle >= _HUMAN_PACE or not at.is_browser)
    ):
        view.client = Client.SAME_URL_AGAIN.value
    elif client.is_person:
        view.client = Client.BROWSING.value if client.views < HUNDREDS else Client.HUNDREDS_OF_PAGES.value
    elif client.views > FEW_PAGES:
        view.client = Client.MANY_PAGES_NO_ASSETS.value
    else:
        view.client = Client.FEW_PAGES_NO_ASSETS.value if client.views else Client.FIRST_REQUEST.value
    view.sender, view.rank, view.is_read = facts.sender, client.views, facts.is_read
    view.from_proxy = facts.from_proxy or is_a_proxy(scratch, facts)


@step
def _describe(scratch: Scratch, site: Record, facts: Record) -> None:
    client, view, at, rows = scratch.client[0], scratch.page[0], scratch.context[0], scratch.rows
    path, template, section = rows[Slot.PATH.value], rows[Slot.TEMPLATE.value], rows[Slot.SECTION.value]
    page = rows[Slot.URL.value] if _page(scratch, facts) != scratch.keys[Slot.PATH.value] else path
    at.is_browser, at.trust, at.path_kind = facts.sender == Sender.BROWSER, client.trust, facts.path_kind
    at.is_doubtful, at.is_trusted = at.is_browser and client.trust <= 0, at.is_browser and client.trust > 0
    # The sender chooses a URL's ending, so it is not believed in a section that has only had pages.
    follows_a_page = client.views > 0 and view.arrival >= Arrival.NEVER_FETCHED
    is_believed = section.is_loaded or not section.is_document or follows_a_page
    at.is_asset = facts.path_kind >= PathKind.MEDIA and facts.is_read and is_believed
    at.is_document, at.is_served = template.is_document, path.is_served
    at.is_same_path = client.views > 0 and client.path == scratch.keys[Slot.PATH.value]
    is_private = PathKind.ACCOUNT <= facts.path_kind <= PathKind.PRIVATE
    at.is_probe = is_private and not (path.is_served or at.is_same_path) and view.arrival != Arrival.FETCHED
    at.names_itself = facts.referer_path ^ site.salt == scratch.keys[Slot.PATH.value]
    is_posted_back = not facts.is_read and at.is_same_path
    at.is_known_form = path.is_form or (is_posted_back and client.got_a_page)
    at.is_form = at.is_known_form or facts.path_kind == PathKind.ACCOUNT
    # A tab that was left open goes on making its calls, long after its page was fetched.
    at.is_call = view.arrival == Arrival.NEVER_FETCHED and template.is_loaded and not template.is_document
    at.is_app = view.arrival == Arrival.NONE and section.app_use > 0 and not section.is_document
    at.is_call |= at.is_app
    has_posted = client.views > 0 and not client.was_read and client.was_redirected and facts.is_read
    at.is_sent_back = has_posted and short_key(scratch.keys[Slot.PATH.value]) == client.read_path
    at.has_knocked = client.views > 0 and client.marks >> knocks & 1
    at.is_wandering = client.breadth >= _LONG_WALK
    at.is_fresh = page.tf + page.baseline < _FRESH
    at.is_hot = page.tf >= max(_FRESH, _HOT_SHARE * site.views_in_window)
    at.is_hurried = (
        client.views > 0 and site.clock - client.viewed_at < _HUMAN_PACE and not client.was_redirected
    )
    at.is_linked = view.arrival == Arrival.FETCHED and not at.is_hurried
    at.is_strange = rows[Slot.VERSION.value].people < _KNOWN_VERSION
    at.is_new_network = not rows[Slot.NETWORK.value].days
    at.is_new_address = not rows[Slot.IP.value].tf
    at.has_referers = site.has_user_agents or scratch.keys[Slot.BROWSER.value] != 0
    at.has_assets, at.has_people = has_assets(site), site.visits >= ENOUGH_PEOPLE


@step
def _is_load(scratch: Scratch, site: Record, facts: Record, idle: float) -> bool:
    """Whether the request is for something that a page or an app pulls in, and not for a page."""
    client, view, at = scratch.client[0], scratch.page[0], scratch.context[0]
    if at.is_asset or client.failed_calls >= _MANY_FAILURES:
        return bool(at.is_asset)
    is_at_a_form = at.path_kind == PathKind.ACCOUNT or (at.is_form and not facts.is_read)
    named = facts.referer_path ^ site.salt
    # Only a page can be a referer, so whatever a client names as one was no call.
    walks = view.arrival != Arrival.NONE and short_key(named) == client.last_path and named != client.path
    if not at.is_browser or walks or is_at_a_form or at.is_probe or (at.names_itself and not at.is_trusted):
        return False
    is_own_call = view.arrival == Arrival.FETCHED and scratch.rows[Slot.TEMPLATE.value].is_loaded
    is_click = view.arrival == Arrival.FETCHED and facts.is_read and idle > LOAD_GAP
    is_opening = client.is_on_a_usual_page and site.clock - client.viewed_at <= _OPENING and client.views > 0
    may_call = client.trust > 0 or client.has_loaded or (is_opening and facts.is_read)
    may_call &= facts.is_read or view.arrival != Arrival.NONE
    if not at.is_document and (is_own_call or (may_call and not is_click)):
        return True
    is_same_page = named == client.path or short_key(scratch.keys[Slot.REFERER.value]) == client.referer
    in_burst = view.arrival == Arrival.FETCHED and is_same_page and idle <= LOAD_GAP
    return bool(
        in_burst and client.loads < MOST_LOADS and facts.is_read and (client.trust > 0 or not at.is_document)
    )


@step
def has_assets(site: Record) -> bool:
    is_recent = site.clock - site.loaded_at <= ASSETS_GONE * site.load_gap + LOAD_GAP
    return bool(site.asset_share >= LEAST_ASSET_SHARE and is_recent)


@step
def has_pass(client: Record, site: Record) -> bool:
    """Whether the client may hold a valid pass. The log does not say when one expires."""
    return bool(client.passed_at and site.clock - client.passed_at < DAY)


@step
def renders(scratch: Scratch, site: Record, facts: Record) -> bool:
    """Whether, with this asset, the client has loaded a fair part of what the site's pages pull in."""
    client, visits = scratch.client[0], site.first_loads[0] + 1
    has_code = client.has_code or facts.path_kind == PathKind.CODE or site.first_loads[2] < visits / 2
    is_enough = client.assets + 1 >= min(site.first_loads[1] / visits / 4, 5.0)
    is_named = scratch.page[0].arrival != Arrival.NONE or client.assets > 0
    return bool(scratch.context[0].is_asset and client.views > 0 and is_named and has_code and is_enough)


@step
def goes_on(scratch: Scratch, site: Record, facts: Record) -> bool:
    """Whether the client has moved on from its last view as a person or an app would."""
    client, view, at = scratch.client[0], scratch.page[0], scratch.context[0]
    if (
        client.views == 0
        or at.path_kind == PathKind.ACCOUNT
        or at.is_sent_back
        or not facts.is_read
        or facts.status >= 400
    ):
        return False
    is_redirect = client.was_redirected and site.clock - client.viewed_at <= LOAD_GAP
    is_led = at.is_linked and not facts.referer_is_bare
    follows_a_write = not client.was_read and (is_redirect or not at.is_browser or is_led)
    return bool(
        view.client != Client.SAME_URL_AGAIN and (at.is_linked if client.was_read else follows_a_write)
    )


@step
def is_a_proxy(scratch: Scratch, facts: Record) -> bool:
    """Whether an address, met with a new user agent, is a CDN's or a load balancer's."""
    return bool(facts.from_proxy or scratch.rows[Slot.WIDE_NETWORK.value].split_visits >= PROXY_VISITS)


@step
def remember(scratch: Scratch, site: Record, facts: Record) -> None:
    client, view, at, rows = scratch.client[0], scratch.page[0], scratch.context[0], scratch.rows
    path, is_load = scratch.keys[Slot.PATH.value], view.client == Client.LOADING_A_PAGE
    is_link = not facts.referer_is_bare and _has_fetched(client, facts.referer_path ^ site.salt)
    if view.arrival != Arrival.NONE and client.views == 1 and client.loads == 0 and (at.is_asset or is_link):
        # The site's own host is the one that its assets and links name.
        rows[Slot.REFERER_HOST.value].own += 1
        site.own += 1
    succeeds = facts.status < 300 or facts.status == 304
    rows[Slot.PATH.value].is_served |= (
        succeeds or facts.status == 401 or (facts.path_kind == PathKind.ACCOUNT and facts.status < 400)
    )
    site.mid_visits += at.is_in_mid_visit
    site.has_user_agents |= scratch.keys[Slot.BROWSER.value] != 0
    is_hurried = site.clock - client.seen_at < _HUMAN_PACE and client.loads > client.assets
    is_again = _has_fetched(client, path)
    client.seen_at, client.referer = site.clock, short_key(scratch.keys[Slot.REFERER.value])
    if not at.is_asset:
        client.last_path = short_key(path)
        for half in range(2):
            client.fetched[half] |= _bit(path, half)
    if is_load:
        _remember_load(scratch, site, facts, is_hurried)
        return
    rows[Slot.PATH.value].is_form = at.is_known_form
    if view.client != Client.SAME_URL_AGAIN or client.views == 0:
        client.views += 1
        site.views_in_window += 1
        client.breadth = min(max(client.breadth + (1 if view.marks >> rare_pages & 1 else -2), 0), 255)
    if view.client != Client.SAME_URL_AGAIN or not (facts.is_read or at.is_browser):
        _spend_trust(scratch, facts, succeeds, is_again)
    is_grave = view.marks & HARMS & AUTOMATION
    if is_grave or (view.marks & HARMS and (at.is_wandering or not at.is_linked)):
        client.harms = min(client.harms + (_FAILURE if is_grave else 1), 255)
        client.harmless = 0 if is_grave else client.harmless
    elif not view.action:
        client.harms, client.harmless = max(client.harms - at.is_trusted, 0), min(client.harmless + 1, 255)
    client.url, client.path = short_key(_page(scratch, facts)), path
    client.viewed_at, client.marks = site.clock, view.marks
    client.was_read, client.was_redirected = facts.is_read, 300 <= facts.status < 400 and not succeeds
    client.template = short_key(scratch.keys[Slot.TEMPLATE.value])
    client.section = short_key(scratch.keys[Slot.SECTION.value])
    client.is_on_a_usual_page = at.is_document and not at.is_rare and succeeds
    client.read_path = short_key(path) if facts.is_read else client.read_path
    client.got_a_page = facts.is_read and facts.bytes >= SMALLEST_PAGE
    client.loads, client.assets, client.has_code = 0, 0, False


@step
def _remember_load(scratch: Scratch, site: Record, facts: Record, is_hurried: bool) -> None:
    client, at = scratch.client[0], scratch.context[0]
    client.loads = min(client.loads + 1, 255)
    is_prompt = site.clock - client.viewed_at <= _OPENING
    if client.is_person and scratch.page[0].arrival == Arrival.FETCHED and facts.status < 300:
        scratch.rows[Slot.TEMPLATE.value].is_loaded = True
    if not at.is_asset and at.is_served and scratch.keys[Slot.URL.value]:
        is_rejected = 400 <= facts.status < 500 and facts.status not in (401, 429, 499) and not client.action
        client.failed_calls = max(client.failed_calls + (_FAILURE if is_rejected and is_hurried else -1), 0)
    # Only a client that has read a page knows its assets, whether they still exist or not.
    client.has_loaded |= at.is_asset and scratch.page[0].arrival == Arrival.FETCHED
    if not at.is_asset or facts.status >= 400 or client.views == 0:
        return
    scratch.rows[Slot.SECTION.value].is_loaded |= is_prompt
    if client.views == 1 and at.is_browser and is_prompt and not client.action and client.assets < 20:
        if client.assets == 0:
            for place in range(3):
                site.first_loads[place] *= 1 - 1 / 1000
        site.first_loads[0] += client.assets == 0
        site.first_loads[1] += 1
        site.first_loads[2] += facts.path_kind == PathKind.CODE and not client.has_code
    client.has_loaded |= scratch.page[0].arrival != Arrival.NONE
    client.assets = min(client.assets + 1, 255)
    client.has_code = client.has_code or facts.path_kind == PathKind.CODE
    if client.is_person:
        client.trust = min(client.trust + 1, FULL_TRUST)


@step
def _spend_trust(scratch: Scratch, facts: Record, succeeds: bool, is_again: bool) -> None:
    client, view, at = scratch.client[0], scratch.page[0], scratch.context[0]
    section = scratch.rows[Slot.SECTION.value]
    if not at.is_browser:  # a program gains trust by its successes, and loses it by its failures
        client.trust = min(max(client.trust + (2 if succeeds else -1) * (client.views > 1), 0), FULL_TRUST)
        return
    if at.is_document and view.arrival == Arrival.NONE and at.is_hurried:
        # No app hurries through the site's pages, so what looked like its calls were pages too.
        client.trust *= client.is_person or client.app_calls != _APP
        client.app_calls = _APP + 1
    if not at.is_document and not section.is_document and succeeds and at.path_kind != PathKind.ACCOUNT:
        # An app with a browser's user agent starts with calls that all its users make, then asks for records.
        is_record = scratch.rows[Slot.TEMPLATE.value].tf > scratch.rows[Slot.PATH.value].tf
        section.app_use = max(section.app_use - (view.rank == 0), 0)
        is_shared = scratch.rows[Slot.PATH.value].tf > 0 and not (is_again or scratch.keys[Slot.URL.value])
        client.app_calls |= 2 if is_record else is_shared
        if client.app_calls == _APP and at.has_people and view.arrival == Arrival.NONE:
            section.app_use = min(section.app_use + _APP_USE * (client.trust <= 0), 100)
            client.trust = FULL_TRUST
    if client.trust > 0:
        is_careless = view.marks & HARMS and not at.is_linked
        client.trust = max(client.trust - (1 if is_careless else 1 / 50), 0)
        client.is_person &= client.trust > 0


@step
def count_human_visit(site: Record, by_asset: bool) -> None:
    """Track whether the log has assets, from how each visit first acts like a person: an asset or a link."""
    waited, memory = site.clock - site.loaded_at, min(site.own + 1, 64.0)
    if by_asset:
        site.load_gap += (waited - site.load_gap) / min(memory, 16) if site.loaded_at else VISIT_GAP
        site.loaded_at = site.clock
    elif not has_assets(site):
        memory = min(memory, 4)
    site.asset_share += (by_asset - site.asset_share) / memory


@step
def _page(scratch: Scratch, facts: Record) -> np.uint64:
    has_query = scratch.keys[Slot.URL.value] and not facts.is_only_tagged
    return np.uint64(scratch.keys[Slot.URL.value if has_query else Slot.PATH.value])


@step
def _arrival(scratch: Scratch, site: Record, facts: Record) -> int:
    host, client, named = Slot.REFERER_HOST.value, scratch.client[0], facts.referer_path ^ site.salt
    if not scratch.keys[Slot.REFERER.value]:
        return Arrival.NONE.value
    is_own = scratch.rows[host].own > _OWN_SHARE * site.own or scratch.keys[host] == facts.site ^ site.salt
    if not (is_own or (named == scratch.keys[Slot.PATH.value] and not facts.referer_is_bare)):
        return Arrival.EXTERNAL.value
    return Arrival.FETCHED.value if _has_fetched(client, named) else Arrival.NEVER_FETCHED.value


@step
def _has_fetched(client: Record, path: np.uint64) -> bool:
    return bool(client.fetched[0] & _bit(path, 0) and client.fetched[1] & _bit(path, 1))


@step
def _bit(key: np.uint64, half: int) -> np.uint64:
    return _ONE << (key >> np.uint64(8 + 8 * half) & np.uint64(63))
