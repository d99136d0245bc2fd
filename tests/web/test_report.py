"""`replay --report`, in Chromium."""

import json
import re
import shlex
import subprocess
import time
from collections import Counter
from datetime import datetime, timedelta

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from tailsift.engine import Engine
from tailsift.formats import Parsed
from tailsift.settings import Settings
from tailsift.web import report
from tailsift.web.overview import by_importance
from tests.detection.closed_loop import Server
from tests.detection.solvers import TURN, swarm
from tests.edge.pasting import lines_to_add, pasted
from tests.edge.servers import Nginx, Request, patient, until
from tests.formats.samples import line, parse
from tests.incidents import SCANNER, START, record, scanned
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
    expect(card.locator(".readout")).to_contain_text("flagged: ")
    expect(card).to_contain_text(f"{case['reaches'][0]['stopped']:,} of {case['reaches'][0]['of_stopped']:,}")
    expect(card).to_contain_text(MARKUP + r"\u{202e}")
    expect(page.locator("section", has_text="Rejected")).to_contain_text("access.log, line 51")

    expect(page.locator("main")).to_contain_text("This is a replay of the log, so nothing was stopped")
    expect(page.locator(".tiles")).to_contain_text("Would be blocked")
    expect(page.locator("main")).to_contain_text("People are unlikely to be among the flagged")
    expect(page.locator("main")).not_to_contain_text("had not ended")
    assert fetched == [path.as_uri()]


def test_the_copied_text_stops_the_attack_in_nginx_and_lets_a_browser_in(attacked, page, tmp_path):
    path, data, _ = attacked
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(path.as_uri())

    def copied(target):
        page.get_by_role("button", name=target).click()
        page.get_by_role("button", name="Copy").click()
        expect(page.get_by_role("button", name="Copied")).to_be_visible()
        return page.evaluate("navigator.clipboard.readText()")

    page.get_by_label("For how long").select_option("1 week")
    rules, wanted = list(map(json.loads, copied("JSON").splitlines())), data["cases"][0]["incident"]["rules"]
    assert [each["match"] for each in rules] == [each["match"] for each in wanted]
    assert datetime.fromisoformat(rules[0]["until"]).timestamp() == pytest.approx(
        time.time() + 7 * 86400, abs=60
    )

    # Only the places of the programs and files differ from a real server's.
    text = copied("nginx")
    http, server, location, nested, error_page = lines_to_add(text)
    serve = "try_files /nothing @page;"
    inside = f"{location} {error_page} error_page 404 /a; {serve} location /a {{ {nested} }}"
    site = f"{server} location / {{ {inside} }}"
    nginx = Nginx(tmp_path, site="location / { try_files /nothing @page; }")
    text = text.replace("/etc/nginx/conf.d", "/etc/nginx").replace(
        "'nginx -", f"'{shlex.join(nginx.command)} -"
    )
    sample = data["cases"][0]["incident"]["samples"][0]
    scraper = Request(sample["ip"], sample["url"], sample["user_agent"], sample["referer"])
    main = tmp_path / "nginx.conf"
    main.write_text(main.read_text().replace("include http.conf;", "# http"))
    with nginx.serving("# Written by tailsift export\n") as client, pasted(text, "/etc/nginx", tmp_path):
        assert client.action(scraper) == "allow"
        (tmp_path / "snippets/nginx-server.conf").write_text(
            patient("nginx-server.conf", tmp_path / "snippets")
        )
        main.write_text(main.read_text().replace("# http", http).replace(f"location / {{ {serve} }}", site))
        subprocess.run([*nginx.command, "-s", "reload"], check=True)
        until(lambda: client.action(scraper) == "challenge", "the rules to apply", patience=30)
        assert client.action(Request()) == "allow"
        assert client.action(scraper.having(Cookie=f"tailsift={scraper.ip}")) == "challenge"
        # A rule that challenges everyone.
        nginx.export.write_text('map "" $tailsift_action { default challenge; }')
        subprocess.run([*nginx.command, "-s", "reload"], check=True)
        until(lambda: client.action(Request()) == "challenge", "the challenge", patience=10)
        page.goto(f"http://127.0.0.1:{nginx.port}/", wait_until="commit")
        expect(page.locator("body")).to_have_text("served")


def test_an_attack_at_the_end_of_the_log_and_an_address_of_it_that_browses(attacked, tmp_path, page):
    ip = next(each["ip"] for each in attacked[2] if each["action"] != "allow")
    lines = [each for each in day().log.splitlines() if re.search(rb"2025:(\S+)", each)[1] < b"09:47"]
    asset = next(each for each in reversed(lines) if b".css" in each)
    page.goto(
        replay(tmp_path, b"\n".join([*lines, ip.encode() + asset[asset.index(b" ") :], b""]))[0].as_uri()
    )
    expect(page.locator(".note.fault")).to_contain_text("1 attack had not ended when the log did")
    expect(page.locator("main")).to_contain_text(re.compile("People may be among the flagged: .*, 1 also"))
    expect(page.locator("tr", has_text="Allowed, from its own addresses").first).to_contain_text("0 of 1")


def test_a_log_that_is_mostly_unreadable_gets_no_all_clear(tmp_path, page):
    bad = [line(time="yesterday"), *[b"nonsense"] * 30]
    page.goto(replay(tmp_path, b"\n".join([*[line()] * 20, *bad, b""]))[0].as_uri())
    expect(page.locator("h1")).to_have_text("Most of the log could not be read")
    expect(page.locator("section", has_text="Rejected").locator("table")).to_contain_text("line 21")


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


def test_every_incident_is_in_a_table_that_is_sorted_filtered_and_reached_by_keyboard(
    tmp_path, page, monkeypatch
):
    monkeypatch.setattr(report, "_INCIDENTS_SHOWN", 5)
    gathered, incidents = report.Report(Settings(), ["log"]), []
    for number in range(8):
        time = START + timedelta(days=30 * number)
        parsed = parse([line(time=f"{time:%d/%b/%Y:%T %z}")])
        gathered.add(parsed, Engine(Settings()).process(parsed.requests))
        scan = record("scan", "close", 0, 100 - number, name=f"s{number}")
        incidents.append(replace(scan, start=time, last_seen=time))
    gathered.add_incidents(incidents)
    (tmp_path / "report.html").write_bytes(gathered.page([]))
    page.goto((tmp_path / "report.html").as_uri())
    rows, chart = page.locator("#incidents tbody tr"), page.locator(".chart").first
    expect(rows).to_have_count(8)
    expect(chart).to_contain_text("2024-")
    for date in ("2024-09-27", "2024-03-01"):
        page.get_by_role("button", name="Began").click()
        expect(rows.first).to_contain_text(date)
    page.get_by_label("Filter incidents").fill("scan 2024-06")
    rows.get_by_role("button").click()
    expect(page.locator("#incident-s4 .figures")).to_be_in_viewport()
    page.get_by_label("Filter incidents").fill("")
    chart.press("End")
    expect(page.locator(".readout").first).to_contain_text("1 allowed")
    chart.press("Enter")
    expect(rows).to_have_count(1)
    expect(rows).to_contain_text("2024-09-27")


def probed_from_a_shared_address(agent):
    visit = [
        line(
            f"GET {url} HTTP/1.1",
            head=f"{SCANNER} - -",
            agent="Mozilla/5.0 Chrome/120.0",
            time="01/Mar/2024:12:09:00 +0000",
        ).replace(b'"-"', b'"https://example.com/"')
        for url in ("/", "/a.css", "/b.js", "/c.png", "/about")
    ]
    probes = [each.rsplit(b' "', 1)[0] + b' "%b"' % agent for each in scanned() if b".php" in each]
    return b"\n".join([*visit, *probes, b""])


def test_a_user_agent_that_is_not_ascii_gets_a_rule_that_nginx_enforces(tmp_path):
    agent = "Mozilla/5.0 (X11; Linux é 語\u200b) Firefox/128.0"
    logged = re.sub(rb"[^ -~]", lambda byte: rb"\x%02X" % ord(byte[0]), agent.encode())  # as nginx writes it
    rules = replay(tmp_path, probed_from_a_shared_address(logged))[1]["cases"][0]["incident"]["rules"]
    assert rules
    (tmp_path / "rules").write_text(json.dumps(rules[0] | {"until": "2200-01-01T00:00:00Z"}) + "\n")
    with Nginx(tmp_path).serving(invoke("export", "nginx", tmp_path / "rules").stdout) as client:
        assert client.action(Request(SCANNER, "/a.php", agent)) != "allow"
        assert client.action(Request(SCANNER, "/a.php", agent.replace("é", "e"))) == "allow"


def test_a_user_agent_that_is_no_text_is_the_reason_for_no_rule(tmp_path):
    _, data = replay(tmp_path, probed_from_a_shared_address(rb"Mozilla/5.0 (X11; Linux \xE9) Firefox/128.0"))
    assert "has bytes that are no text" in data["cases"][0]["incident"]["no_rule"]


def test_figures_come_from_the_latest_requests_once_they_fill_their_memory(attacked, monkeypatch):
    monkeypatch.setattr(report, "_MEMORY", 3 << 20)
    gathered, engine = report.Report(Settings(), ["log"]), Engine(Settings())
    for requests in parse(hostile_log().splitlines()).requests.iter_slices(1000):
        gathered.add(Parsed(requests, []), engine.process(requests))
    gathered.add_incidents(engine.finish())
    data = json.loads(re.search(rb'id="data">(.*?)</script>', gathered.page([]))[1])
    assert data["timeline"] == attacked[1]["timeline"]
    assert 2000 < data["people"]["among"] < data["coverage"]["requests"] / 1.2
    reach = data["cases"][0]["reaches"][0]
    assert (reach["start"] > data["coverage"]["start"], reach["stopped"] > 0) == (True, True)


def test_the_copied_command_trusts_the_same_proxies(tmp_path):
    _, data = replay(tmp_path, b"\n".join([*scanned(), b""]), "--trust", "10.9.0.0/16")
    rule = data["cases"][0]["incident"]["rules"][0]
    (tmp_path / "rules").write_text(json.dumps(rule) + "\n")
    options = ["--at", rule["from"], *shlex.split(data["export_options"])]
    assert "proxy 10.9.0.0/16;" in invoke("export", "nginx", tmp_path / "rules", *options).stdout


def test_a_scan_has_a_badge_of_its_own_and_its_signs(tmp_path, page):
    path, data = replay(tmp_path, b"\n".join([*scanned(), b""]))
    assert (data["attacks"], data["scans"], data["crowds"]) == (0, 1, 0)
    page.goto(path.as_uri())
    expect(page.locator("h1")).to_contain_text("1 routine scan, ")
    expect(page.locator(".case .badge.scan")).to_contain_text("Scan")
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
