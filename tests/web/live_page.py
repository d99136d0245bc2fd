"""The console's page in Chromium while traffic flows. `watch` and a worker each take these tests.

They share one process, and follow one attack in order. Each can also be run alone.
"""

import random
import re
from collections import Counter
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from tailsift.search.traffic.engine_terms import TRAIT_TERMS
from tailsift.search.traffic.request_index import NO_VALUE
from tests.web.hostile import MARKUP


def visit(page, detector, view=None, **question):
    if not page.url.startswith(detector.url):
        page.goto(f"{detector.url}/#token={detector.token}")
        page.wait_for_selector("main[aria-busy=false]")
    if view:
        page.evaluate("document.querySelector('main').removeAttribute('aria-busy')")
        page.goto(f"{detector.url}/#{view}?{urlencode(question)}")
        page.wait_for_selector("main[aria-busy=false]")


def shows(page, text):
    expect(page.locator("main[aria-busy=false]")).to_contain_text(text)


def counted_links(page):
    """With everything unfolded. Each is a question for the API, and the number that the page shows."""
    page.wait_for_function(
        "() => ![...document.querySelectorAll('details')]"
        ".filter((each) => (each.open = true) && !each.children[1]).length"
    )
    found = page.locator("a.count").evaluate_all("(all) => all.map((a) => [a.hash.slice(1), a.textContent])")
    return {(address, int(text.split()[0].replace(",", ""))) for address, text in found}


def flagged(detector):
    return [each for each in detector.verdicts() if each["action"] != "allow"]


class LivePage:
    def test_an_attack_shows_while_the_page_is_in_use_and_the_place_is_kept(self, detector, page):
        detector.reach(45)
        page.clock.install()
        page.set_viewport_size({"width": 1280, "height": 500})
        visit(page, detector)
        expect(page.locator("h1")).to_have_text("No attack was found")
        expect(page.locator("#pulse")).to_contain_text("last heard")
        page.evaluate("scrollTo(0, 200)")
        detector.reach(47)
        page.clock.fast_forward(3000)
        expect(page.locator("#pulse").get_by_text("An attack is going on")).to_be_in_viewport()
        expect(page.locator("h1")).to_contain_text("1 attack")
        assert page.evaluate("scrollY") == 200
        drawn = page.locator("main > div").element_handle()
        page.clock.fast_forward(30_000)  # The page may have heard of the attack before all of it had come.
        # The figures may be right already, and the refresh must not replace what is clicked or measured next.
        drawn.wait_for_element_state("hidden")
        expect(page.locator(".tile b").first).to_have_text(f"{detector.sent:,}")

        page.locator(".case summary", has_text="more").first.click()
        page.get_by_role("button", name="HAProxy").click()
        page.get_by_label("Filter incidents").fill("attac")
        top = page.locator("#incidents").bounding_box()["y"]
        detector.add(50)
        page.clock.fast_forward(30_000)
        expect(page.locator(".tile b").first).to_have_text(f"{detector.sent:,}")
        page.keyboard.type("k")
        expect(page.get_by_label("Filter incidents")).to_have_value("attack")
        expect(page.get_by_role("button", name="HAProxy")).to_have_attribute("aria-pressed", "true")
        expect(page.locator(".case details[open]")).to_have_count(1)
        assert page.locator("#incidents").bounding_box()["y"] == pytest.approx(top, abs=1)
        # No record tells of so small a growth.
        incident = detector.ask("overview")["cases"][0]["incident"]
        its_own = sum(each["incident"] == incident["id"] for each in flagged(detector))
        assert incident["challenged"] + incident["blocked"] == its_own

    def test_every_counted_link_finds_its_count_even_after_more_has_come(self, detector, page):
        detector.reach(47)
        rng, stopped = random.Random(0), [each["id"] for each in flagged(detector)]
        views = [
            (None, {}),
            ("search", {"query": "firefx OR status:404"}),
            ("search", {"query": "-action:allow", "by": rng.choice(["template", "network", "browser"])}),
            ("similar", {"request": rng.choice(stopped)}),
            ("similar", {"request": rng.choice(detector.verdicts())["id"], "measure": "cosine"}),
            ("explain", {"subject": "browser:Chrome"}),
            ("explain", {"subject": rng.choice(stopped)}),
            ("clusters", {"query": "time:10m", "limit": 4}),
            ("phrases", {"query": "NOT action:allow", "limit": 8}),
            ("phrases", {"field": "user_agent", "distinct": "true", "limit": 8}),
        ]
        links = set()
        for view, question in views:
            visit(page, detector, view, **question)
            found = counted_links(page)
            assert len(found) > 3, view
            links |= found
        overview = detector.ask("overview")
        plot, upto = overview["cases"][0]["plot"], overview["coverage"]["upto"]
        for point, query in rng.sample(list(zip(plot["points"], plot["queries"], strict=True)), 20):
            links.add((f"search?{urlencode({'query': query, 'upto': upto})}", point[1]))
        detector.add(300)
        for address, count in sorted(links):
            assert detector.ask(f"{address}&limit=0")["matches"]["total"] == count, address

    def test_an_incidents_figures_a_tf_a_group_and_a_charts_marks_are_links(self, detector, page):
        def follow(link):
            count = link.inner_text().split()[0]
            link.click()
            shows(page, f"{count} of {detector.sent:,} requests match")
            page.go_back()

        def choose(chart, pattern):
            chart.press("End")
            counts = re.findall(pattern, chart.locator("+ .readout").inner_text())
            chart.press("Enter")
            total = sum(int(each.replace(",", "")) for each in counts)
            expect(page.locator("h2").first).to_have_text(f"{total:,} of {detector.sent:,} requests match")

        detector.reach(47)
        stopped = flagged(detector)
        page.add_init_script("setInterval = () => {}")  # A refresh would lose a chart's chosen mark.
        visit(page, detector)
        follow(page.locator("#incidents tbody a.count").first)
        follow(page.locator(".usage tr", has_text="Browsers that were not flagged").locator("a").first)
        page.get_by_role("link", name=f"{len({each['ip'] for each in stopped}):,} addresses").click()
        shows(page, "By ip")
        page.go_back()
        choose(page.locator(".case .chart").first, r"^TF ([\d,]+)")
        visit(page, detector, "search", query="firefox")
        choose(page.locator(".chart"), r"([\d,]+) (?:allowed|challenged|blocked)")
        visit(page, detector, "explain", subject=stopped[-1]["id"])
        reasons = page.locator("section", has_text="Its reasons").locator("tbody td:nth-child(3)")
        whole = {each["term"] for each in stopped[-1]["reasons"]} - (TRAIT_TERMS - set(NO_VALUE))
        assert 0 < reasons.locator("> a.count").count() == len(whole)
        cell = page.locator("tr", has_text="method:GET").last.locator("td").nth(2)
        expect(cell).to_have_text(re.compile(r"^[\d,]+ \+ 1$"))
        follow(cell.locator("a"))

    def test_from_an_incident_to_its_requests_and_their_reasons(self, detector, page):
        detector.reach(47)
        case = detector.ask("overview")["cases"][0]
        for query, _ in case["terms"]:
            assert detector.ask(f"search?{urlencode({'query': query})}")
        visit(page, detector)
        page.locator(".case .request").get_by_text("Explain").first.click()
        shows(page, "Its terms")
        expect(page.locator(".request")).to_contain_text(case["incident"]["samples"][0]["ip"])
        shows(page, MARKUP)
        page.locator(".request").get_by_text("Similar").click()
        shows(page, "resembled it")

    def test_a_query_gives_what_was_meant_or_says_why_not(self, detector, page):
        def total(query):
            return detector.ask(f"search?{urlencode({'query': query})}")["matches"]["total"]

        detector.reach(47)
        visit(page, detector, "search")
        for query, answer in [
            ("chrome -android", f"{total('chrome') - total('chrome android'):,} of {detector.sent:,}"),
            ("status>=400", f"{total('status:4xx OR status:5xx'):,} of {detector.sent:,}"),
            ("referer:none", f"{detector.sent - total('referer:*'):,} of {detector.sent:,}"),
            ("time:2025-11-04 09:45:04", f"{total('time:2025-11-04T09:45:04')} of {detector.sent:,}"),
            ("user-agent:chrome", "At character 1"),
            ("chrome ADN firefox", "did you mean AND?"),
            ("chrome method:PURGE", "No request matches method:PURGE"),
        ]:
            page.get_by_label("query").fill(query)
            page.keyboard.press("Enter")
            shows(page, answer)

    def test_a_list_goes_past_ten_and_back_returns_to_the_place_in_it(self, detector, page):
        detector.reach(47)
        visit(page, detector, "search", query="firefox")
        shows(page, "The index holds the requests from 2025-11-04 09:00")
        page.get_by_text("Show more").click()
        expect(page.locator(".request")).to_have_count(50)
        explain = page.locator(".request").nth(40).get_by_text("Explain")
        place = explain.evaluate("(link) => (link.scrollIntoView(), link.click(), scrollY)")
        shows(page, "Its terms")
        # The browser may tell of a scroll only after the address has changed.
        page.evaluate("addEventListener('popstate', () => dispatchEvent(new Event('scroll')))")
        page.go_back()
        expect(page.locator(".request")).to_have_count(50)
        assert page.evaluate("scrollY") == place > 1000

    def test_a_detector_that_hangs_is_shown_in_every_view(self, detector, page):
        detector.reach(47)
        page.clock.install()
        visit(page, detector, "search", query="*")
        expect(page.locator("#pulse")).to_contain_text("An attack is going on")
        expect(page.locator("#pulse")).not_to_contain_text("stuck")
        (detector.folder / "in-the-engine").touch()
        try:
            detector.send(10)
            detector.process.until((detector.folder / "hanging").exists, "the engine to hang")
            page.clock.fast_forward(3000)
            expect(page.locator("#pulse")).to_contain_text("may be stuck: the engine has not answered")
            expect(page.locator("#pulse")).to_contain_text("An attack is going on")
        finally:
            (detector.folder / "in-the-engine").unlink()
        detector.catch_up()

    def test_after_a_crash_in_mid_attack_each_request_is_found_once(self, detector, page):
        detector.reach(47)
        page.clock.install()
        visit(page, detector, "search", query="NOT action:allow")
        earlier = counted_links(page)
        (detector.folder / "hanging").unlink(missing_ok=True)
        (detector.folder / "after-a-save").write_text(str(detector.sent))
        detector.send(200)  # These are in the saved index, and will be scored again.
        detector.process.until((detector.folder / "hanging").exists, "the index to be saved")
        detector.send(200)  # These are not.
        detector.settle()
        detector.process.kill()
        detector.process.wait()
        page.clock.fast_forward(3000)
        expect(page.locator("#pulse")).to_contain_text("does not answer")

        (detector.folder / "after-a-save").unlink()
        detector.start()
        detector.add(100)
        detector.process.until(lambda: len(detector.verdicts()) == detector.sent, "every verdict")
        found = detector.ask("search?query=*&by=ip&limit=10000")["grouping"]["groups"]
        assert {each["value"]: each["requests"] for each in found} == Counter(
            each["ip"] for each in detector.verdicts()
        )
        for address, count in earlier:
            assert detector.ask(f"{address}&limit=0")["matches"]["total"] == count, address
        visit(page, detector, "overview")
        expect(page.locator("h1")).to_have_text(f"1 attack, {len(flagged(detector)):,} requests flagged")
        shows(page, "2025-11-04 09:00")
        expect(page.locator("#pulse")).to_contain_text("An attack is going on")

    def test_a_click_counts_though_news_comes_while_the_mouse_is_down(self, detector, page):
        page.clock.install()
        visit(page, detector)
        (button := page.get_by_role("button", name="Pause")).hover()
        with page.expect_response("**/api/pulse*") as answer:
            page.mouse.down()
            page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 3)
        answer.value.finished()
        page.wait_for_timeout(200)  # Nothing should happen, so there is nothing else to wait for.
        page.mouse.up()
        expect(button).to_contain_text("Press again")

    def test_the_buttons_correct_it_and_a_closed_incident_outlasts_a_restart(self, detector, page):
        def press(name):
            button = page.get_by_role("button", name=name).first
            button.click()
            expect(button).to_contain_text("Press again")
            button.click()
            expect(page.locator("#receipt")).to_contain_text(re.compile(f"{name}.*: (done|stored)"))

        def in_force():
            return [each["kind"] for each in detector.ask("corrections")]

        detector.reach(47)
        visit(page, detector)
        expect(page.locator("#pulse")).to_contain_text("An attack is going on")
        press("Pause")
        expect(page.locator("#pulse")).to_contain_text("Enforcement is paused")
        press("Resume")
        press("Allow")
        assert in_force() == ["allow"]
        page.get_by_role("button", name="Undo").click()
        expect(page.locator("#receipt")).to_contain_text(re.compile("Undo.*: (done|stored)"))
        press("Dismiss")
        expect(page.locator("#pulse")).not_to_contain_text("going on")
        assert in_force() == ["dismiss"]

        detector.process.stop()
        detector.start()
        detector.catch_up()
        page.reload()
        expect(page.locator(".tile b").first).to_have_text(f"{detector.sent:,}")
        expect(page.locator("#incidents .badge.attack")).to_have_text("Attack")
