"""`replay --report`, in Chromium."""

import json
import re
from collections import Counter

import pytest
from playwright.sync_api import expect

from tailsift.engine import Engine
from tailsift.settings import Settings
from tailsift.web import report
from tailsift.web.overview import by_importance
from tests.detection.closed_loop import Server
from tests.detection.solvers import TURN, swarm
from tests.formats.samples import line, parse
from tests.incidents import record, scanned
from tests.invoking import invoke
from tests.search.traffic import day
from tests.web.hostile import MARKUP, hostile_log


def replay(folder, log, *options, status=0):
    """The report's path, and the data in it."""
    (folder / "access.log").write_bytes(log)
    page = folder / "report.html"
    assert invoke("replay", folder / "access.log", "--report", page, *options).exit_code == status
    return page, json.loads(re.search(r'id="data">(.*?)</script>', page.read_text())[1])


@pytest.fixture(scope="module")
def attacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    page, data = replay(folder, hostile_log(), "--verdicts", folder / "verdicts")
    return page, data, [json.loads(each) for each in (folder / "verdicts").read_bytes().splitlines()]


def test_its_timeline_is_the_verdicts(attacked):
    _, data, verdicts = attacked
    assert (data["timeline"]["start"], data["timeline"]["step_seconds"]) == ("2025-11-04T09:00:00Z", 30)
    steps = Counter((v["action"], 2 * int(v["time"][14:16]) + int(v["time"][17:19]) // 30) for v in verdicts)
    for action in ("allow", "challenge", "block"):
        assert data["timeline"][action] == [steps[action, at] for at in range(120)]


def test_it_shows_how_many_challenges_were_passed(tmp_path, page):
    log = Server("rules", swarm(solving=0.1, end=TURN)).run_until(TURN).log
    path, data = replay(tmp_path, "".join(json.dumps(each) + "\n" for each in log).encode())
    passes = data["cases"][0]["incident"]["passes"]
    page.goto(path.as_uri())
    expect(page.locator(".case .figures").first).to_contain_text(
        f"of {passes['challenges']} challenges passed"
    )
    expect(page.locator(".case").first).to_contain_text(f"As measured in the log, {passes['passed']} of its")


def test_it_shows_everything_offline_and_log_text_stays_text(attacked, page):
    path, data, verdicts = attacked
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(path.as_uri())
    expect(page.locator("h1")).to_contain_text(
        f"{sum(v['action'] != 'allow' for v in verdicts):,} requests flagged"
    )
    expect(page.get_by_role("img", name="Requests over time").locator("rect.block").first).to_be_visible()
    case, card = data["cases"][0], page.locator(".case").first
    expect(card.locator("circle")).to_have_count(len(case["plot"]["points"]))
    card.locator("circle.block").last.hover()
    expect(card.locator(".readout")).to_contain_text("stopped: ")
    expect(card).to_contain_text(f"{case['reaches'][0]['stopped']:,} of {case['reaches'][0]['of_stopped']:,}")
    expect(card).to_contain_text(MARKUP + r"\u{202e}")
    expect(page.locator("section", has_text="Rejected")).to_contain_text("access.log, line 51")

    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    for copy in case["copies"]:
        card.get_by_role("button", name=copy["target"]).click()
        assert card.locator("pre").text_content() == copy["text"]
    card.get_by_role("button", name="Copy").click()
    expect(card.get_by_role("button", name="Copied")).to_be_visible()
    copied = page.evaluate("navigator.clipboard.readText()")
    assert list(map(json.loads, copied.splitlines())) == case["incident"]["rules"]
    assert "$tailsift_action" in case["copies"][0]["text"]
    assert fetched == [path.as_uri()]


def test_it_fits_a_phone(attacked, page):
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(attacked[0].as_uri())
    page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
    expect(page.locator("circle").first).to_be_attached()
    assert page.evaluate("document.documentElement.scrollWidth") == 360


@pytest.mark.parametrize(("log", "heading"), [(b"", "No requests"), (line() + b"\n", "No attack was found")])
def test_a_log_of_next_to_nothing(tmp_path, page, log, heading):
    page.goto(replay(tmp_path, log)[0].as_uri())
    expect(page.locator("h1")).to_have_text(heading)
    expect(page.locator("circle")).to_have_count(1 if log else 0)


def test_withheld_actions_are_shown_and_said_to_be(tmp_path):
    _, data = replay(tmp_path, day().log, "--set", "judge.count_only=true")
    assert sum(data["timeline"]["block"]) > 1000
    assert "nothing was stopped" in data["notes"][0]


def test_incidents_that_do_not_fit_are_counted(tmp_path, page, monkeypatch):
    monkeypatch.setattr(report, "_INCIDENT_BYTES", 1000)
    page.goto(replay(tmp_path, day().log)[0].as_uri())
    expect(page.locator(".note")).to_contain_text("Not shown: ")


def test_a_scan_has_a_badge_of_its_own_and_its_signs(tmp_path, page):
    path, data = replay(tmp_path, b"\n".join([*scanned(), b""]))
    assert (data["attacks"], data["scans"], data["crowds"]) == (0, 1, 0)
    page.goto(path.as_uri())
    expect(page.locator("h1")).to_contain_text("1 routine scan, ")
    expect(page.locator(".case .badge.scan")).to_have_text("Scan")
    expect(page.locator("svg rect.scan")).to_have_css("fill", "rgb(122, 85, 199)")
    expect(page.locator(".signs")).to_contain_text("It probes for scripts and secrets")
    expect(page.locator(".figures")).to_contain_text("requests an hour")


def test_scans_come_last_however_large():
    incidents = [
        record("scan", "open", 0, 900),
        record("crowd", "close", 0, 9),
        record("attack", "close", 0, 1),
    ]
    assert [each.kind for each in by_importance(incidents)] == ["attack", "crowd", "scan"]


def test_an_incident_that_resumes_after_its_view_was_made_is_shown_once_and_whole():
    engine, gathered, lines = Engine(Settings()), report.Report(Settings(), ["log"]), scanned()
    sizes = []
    for part in (lines[:150], lines[150:]):
        gathered.add(parsed := parse(part), engine.process(parsed.requests))
        gathered.add_incidents(engine.finish())
        data = json.loads(re.search(rb'id="data">(.*?)</script>', gathered.page([]))[1])
        sizes.append([case["incident"]["requests"] for case in data["cases"]])
    assert sizes == [[40], [80]]
