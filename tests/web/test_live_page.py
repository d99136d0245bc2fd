"""The console's page while traffic flows: its warnings, its refreshes and its counted links."""

import contextlib
import random
import re
import time
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from tests.broker import free_ports
from tests.edge.live import combined, past, watching
from tests.web.conftest import start_console
from tests.web.hostile import hostile_log
from tests.web.test_console import get


def minutes(first, last):
    """The scraper runs from minute 45 to minute 48."""
    found = ((re.search(rb":09:(\d\d):", each), each) for each in hostile_log().splitlines())
    return [each for time, each in found if time and first <= int(time[1]) <= last]


@pytest.fixture
def calm():
    with contextlib.closing(start_console(minutes(0, 44))) as server:
        yield server


def visit(page, server, view=None, **question):
    if not page.url.startswith(server.url):
        page.goto(f"{server.url}/#token={server.token}")
        page.wait_for_selector("main[aria-busy=false]")
    if view:
        page.evaluate("document.querySelector('main').removeAttribute('aria-busy')")
        page.goto(f"{server.url}/#{view}?{urlencode(question)}")
        page.wait_for_selector("main[aria-busy=false]")


def test_every_counted_link_finds_its_count_even_after_more_has_come(calm, page):
    calm.add(minutes(45, 46))
    rng, stopped = random.Random(0), [each["id"] for each in calm.verdicts if each["action"] != "allow"]
    views = [
        (None, {}),
        ("search", {"query": "firefx OR status:404"}),
        ("search", {"query": "-action:allow", "by": rng.choice(["template", "network", "browser"])}),
        ("similar", {"request": rng.choice(stopped)}),
        ("similar", {"request": rng.choice(calm.verdicts)["id"], "measure": "cosine"}),
        ("explain", {"subject": "browser:Chrome"}),
        ("clusters", {"query": "time:10m", "limit": 4}),
        ("phrases", {"query": "NOT action:allow", "limit": 8}),
        ("phrases", {"field": "user_agent", "distinct": "true", "limit": 8}),
    ]
    links = set()
    for view, question in views:
        visit(page, calm, view, **question)
        page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
        page.wait_for_function(
            "() => [...document.querySelectorAll('details[open]')].every((each) => each.children[1])"
        )
        found = page.locator("a.count").evaluate_all("(all) => all.map((a) => [a.hash, a.textContent])")
        assert len(found) > 3, view
        links.update(map(tuple, found))
    calm.add(minutes(47, 47))
    for address, text in sorted(links):
        status, answer = get(calm, f"/api/{address[1:]}&limit=0")
        assert (status, f"{answer['matches']['total']:,}") == (200, text.split()[0]), address


def test_an_attack_shows_while_the_page_is_in_use_and_the_place_is_kept(calm, page):
    page.clock.install()
    page.set_viewport_size({"width": 1280, "height": 500})
    visit(page, calm)
    expect(page.locator("h1")).to_have_text("No attack was found")
    expect(page.locator("#pulse")).to_contain_text("last heard")
    page.evaluate("scrollTo(0, 200)")
    calm.add(minutes(45, 46))
    page.clock.fast_forward(3000)
    expect(page.locator("#pulse").get_by_text("An attack is going on")).to_be_in_viewport()
    expect(page.locator("h1")).to_contain_text("1 attack")
    assert page.evaluate("scrollY") == 200

    page.locator(".case summary", has_text="more").first.click()
    page.get_by_role("button", name="HAProxy").click()
    page.get_by_label("Filter incidents").fill("attac")
    top = page.locator("#incidents").bounding_box()["y"]
    calm.add(minutes(47, 47)[:50])
    page.clock.fast_forward(30_000)
    expect(page.locator(".tile b").first).to_have_text(f"{len(calm.verdicts):,}")
    page.keyboard.type("k")
    expect(page.get_by_label("Filter incidents")).to_have_value("attack")
    expect(page.get_by_role("button", name="HAProxy")).to_have_attribute("aria-pressed", "true")
    expect(page.locator(".case details[open]")).to_have_count(1)
    assert page.locator("#incidents").bounding_box()["y"] == pytest.approx(top, abs=1)
    # No record tells of so small a growth.
    incident = get(calm, "/api/overview")[1]["cases"][0]["incident"]
    flagged = sum(each.get("incident") == incident["id"] for each in calm.verdicts)
    assert incident["challenged"] + incident["blocked"] == flagged


def test_a_restart_in_mid_attack_and_a_detector_that_hangs(console, page):
    with contextlib.closing(start_console([], saved=console.engine.to_bytes())) as server:
        page.clock.install()
        visit(page, server)
        expect(page.locator("h1")).to_contain_text("1 attack")
        visit(page, server, "search", query="*")
        expect(page.locator("#pulse")).to_contain_text("An attack is going on")
        with server.scoring:
            page.clock.fast_forward(3000)
            expect(page.locator("#pulse")).to_contain_text("may be stuck: the engine has not answered")


def test_the_buttons_correct_a_watch_that_is_under_attack(tmp_path, page):
    def press(name):
        button = page.get_by_role("button", name=name).first
        button.click()
        expect(button).to_contain_text("Press again")
        button.click()
        expect(page.locator("#receipt")).to_contain_text(re.compile(f"{name}.*: done"), timeout=20_000)

    def in_force():
        return [each["kind"] for each in get(server, "/api/corrections")[1]]

    (tmp_path / "access.log").write_text(combined(past()))
    port, token = free_ports(1)[0], "a-token-of-this-test"
    server = SimpleNamespace(server_port=port, token=token, url=f"http://127.0.0.1:{port}")
    with watching(tmp_path, f"--set=console.listen={port}", f"--set=console.token={token}"):
        visit(page, server)
        expect(page.locator("#pulse")).to_contain_text("An attack is going on")
        expect(page.locator("#pulse")).not_to_contain_text("stuck")
        press("Pause")
        expect(page.locator("#pulse")).to_contain_text("Enforcement is paused")
        press("Resume")
        press("Allow")
        assert in_force() == ["allow"]
        page.get_by_role("button", name="Undo").click()
        expect(page.locator("#receipt")).to_contain_text(re.compile("Undo.*: done"), timeout=20_000)
        press("Dismiss")
        expect(page.locator("#pulse")).not_to_contain_text("going on")
        assert in_force() == ["dismiss"]
    expect(page.locator("#pulse")).to_contain_text("does not answer", timeout=20_000)


def test_a_list_goes_past_ten_and_back_returns_to_the_place_in_it(console, page):
    visit(page, console, "search", query="firefox")
    expect(page.locator("main")).to_contain_text("The index holds the requests from 2025-11-04 09:00")
    page.get_by_text("Show more").click()
    expect(page.locator(".request")).to_have_count(50)
    explain = page.locator(".request").nth(40).get_by_text("Explain")
    explain.scroll_into_view_if_needed()
    explain.click(trial=True)
    place = page.evaluate("scrollY")
    explain.click()
    expect(page.locator("main")).to_contain_text("Its terms")
    page.go_back()
    expect(page.locator(".request")).to_have_count(50)
    assert place > 1000
    deadline = time.monotonic() + 10  # The place is restored just after the list is drawn.
    while page.evaluate("scrollY") != place and time.monotonic() < deadline:
        page.wait_for_timeout(50)
    assert page.evaluate("scrollY") == place


def test_an_incidents_samples_and_terms_lead_to_requests(console, page):
    case = get(console, "/api/overview")[1]["cases"][0]
    for query, _ in case["terms"]:
        assert get(console, f"/api/search?{urlencode({'query': query})}")[0] == 200
    visit(page, console)
    page.locator(".case .request").get_by_text("Explain").first.click()
    expect(page.locator("main")).to_contain_text("Its terms")
    expect(page.locator(".request")).to_contain_text(case["incident"]["samples"][0]["ip"])
    visit(page, console, "search", query="chrome method:PURGE")
    expect(page.locator(".note")).to_contain_text("No request matches method:PURGE")
