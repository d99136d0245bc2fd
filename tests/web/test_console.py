"""The console's API, its guards, and its page in Chromium."""

import contextlib
import http.client
import json
import socket
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from tailsift.errors import TailsiftError
from tailsift.service.endpoints import serve_console
from tailsift.settings import console as console_settings
from tailsift.web.live_console import Host
from tests.broker import free_ports
from tests.edge.live import watching
from tests.formats.samples import line, settings_with
from tests.invoking import invoke
from tests.web.conftest import start_console
from tests.web.hostile import MARKUP

TOKEN = "a-token-of-this-test"


def get(server, path, **headers):
    with contextlib.closing(
        http.client.HTTPConnection("127.0.0.1", server.server_port, timeout=60)
    ) as connection:
        connection.request(
            "GET", path, headers={name.replace("_", "-"): value for name, value in headers.items()}
        )
        response = connection.getresponse()
        return response.status, json.loads(response.read())


def tailsift(server, *words):
    return invoke(*words, "--worker", server.url)


@pytest.fixture(scope="module")
def guarded():
    server = start_console([line()], {"console.token": TOKEN})
    yield server
    server.close()


def test_the_commands_ask_the_api(console):
    blocked = [verdict for verdict in console.verdicts if verdict["action"] == "block"]
    result = tailsift(console, "search", "action:block", "--count")
    assert (result.stdout, "does not yet cover 2 hours" in result.stderr) == (f"{len(blocked)}\n", True)
    assert "resembled it" in tailsift(console, "similar", blocked[-1]["id"]).stdout
    assert "community score" in tailsift(console, "clusters", "--query", "time:2m").stdout
    assert '"537 36"' in tailsift(console, "phrases", "--in", "user_agent", "--distinct").stdout
    assert "at character 4: ip takes an address" in tailsift(console, "search", "ip:é").stderr


def test_explaining_reads_the_running_engine_and_leaves_it_as_it_was(console):
    verdict, before = (
        next(v for v in reversed(console.verdicts) if v["action"] == "block"),
        console.engine.to_bytes(),
    )
    _, found = get(console, f"/api/explain?subject={verdict['id']}")
    assert [each["tf"] for each in found["reasons"]] == [each["tf"] for each in verdict["reasons"]]
    _, window = get(console, "/api/search?query=method:GET+time:>=2025-11-04T09:45")
    assert (
        next(each["tf"] for each in found["terms"] if each["term"] == "method:GET")
        == window["matches"]["total"] + 1
    )
    assert (found["counted"], console.engine.to_bytes()) == ("now", before)


@pytest.mark.parametrize(
    ("path", "status", "said"),
    [
        ("/api/search?query=(a", 400, "never closed"),
        ("/api/search", 400, "`query`"),
        ("/api/search?query=a&limit=99999", 400, "`limit`"),
        ("/api/search?query=a&colour=red", 400, "`colour`"),
        ("/api/similar?request=1&least=nan", 400, "`least`"),
        ("/api/explain?subject=%00%ff", 400, "no request here"),
        ("/api/absent", 404, "/api/search"),
    ],
)
def test_a_bad_question_gets_its_cause(console, path, status, said):
    found, body = get(console, path)
    assert (found, said in body["error"]) == (status, True), body


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1"}, 200),
        ({"Host": "[::1]:1"}, 200),
        ({"Host": "127.0.0.1.example"}, 403),
        ({"Host": "["}, 403),
        ({"Sec_Fetch_Site": "cross-site"}, 403),
    ],
)
def test_without_a_token_it_answers_only_its_own_page_on_loopback(console, headers, status):
    assert get(console, "/api/search?query=a", **headers)[0] == status


def test_with_a_token_every_answer_needs_it(guarded):
    for kind in ("overview", "search", "similar", "explain", "clusters", "phrases"):
        assert (
            get(guarded, f"/api/{kind}")[0]
            == get(guarded, f"/api/{kind}", Authorization="Bearer é")[0]
            == 401
        )
    assert get(guarded, "/api/overview", Authorization=f"Bearer {TOKEN}", Host="tailsift.example")[0] == 200
    assert "console.token" in tailsift(guarded, "search", "*").stderr
    assert tailsift(guarded, "search", "*", "--count", "--set", f"console.token={TOKEN}").stdout == "1\n"


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ({"console.listen": "0.0.0.0:1"}, "console.token must be set"),
        ({"console.listen": "[::]:1"}, "console.token must be set"),
        ({"console.listen": "tailsift.example:1"}, "console.token must be set"),
        ({"console.listen": "nowhere"}, "console.listen must be"),
        ({"console.token": "short"}, "at least 16"),
    ],
)
def test_unsafe_settings_are_refused(flags, said):
    with pytest.raises(TailsiftError, match=said):
        settings_with(flags)


def test_a_taken_port_is_a_fault_only_if_it_was_asked_for(monkeypatch):
    assert settings_with({}).console.address[0] == "127.0.0.1"
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port, host = taken.getsockname()[1], Host(list, lambda work: work())
        monkeypatch.setattr(console_settings, "USUAL_PLACE", str(port))
        assert serve_console(settings_with({}), host) is None
        with pytest.raises(TailsiftError, match="cannot listen"):
            serve_console(settings_with({"console.listen": port}), host)


@pytest.mark.parametrize("width", [1280, 360])
def test_from_an_incident_to_its_requests_and_their_reasons(console, page, width):
    def shows(text):
        expect(page.locator("main[aria-busy=false]")).to_contain_text(text, timeout=20_000)
        assert page.evaluate("document.documentElement.scrollWidth") == width

    page.set_viewport_size({"width": width, "height": 800})
    page.goto(console.url)
    shows("Attack, going on")
    page.locator(".figures a").first.click()
    shows(f"of {len(console.verdicts):,} requests match")
    shows(MARKUP)
    page.locator(".request").get_by_text("Explain").first.click()
    shows("as part of incident")
    page.locator(".request").get_by_text("Similar").click()
    shows("resembled it")
    page.locator("td a", has_text="marquee").first.click()
    shows("requests match")
    for query, answer in [("firefx", "searched for “firefox”"), (f"({MARKUP[:18]}", "At character 1")]:
        page.get_by_label("query").fill(query)
        page.keyboard.press("Enter")
        shows(answer)
    for view, text in [("Clusters", "Clients, by community score"), ("Phrases", "Expected")]:
        page.locator("nav").get_by_text(view).click()
        shows(text)


def test_the_page_asks_for_the_token(guarded, page):
    page.goto(guarded.url)
    for token, shown in [("wrong", "That token was refused"), (TOKEN, "No attack was found")]:
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.locator("main")).to_contain_text(shown)


def test_watch_serves_it_too(tmp_path):
    (tmp_path / "access.log").write_bytes(b"\n".join([line(), line(agent="curl"), b"nonsense", b""]))
    server = SimpleNamespace(server_port=free_ports(1)[0])
    with watching(tmp_path, f"--set=console.listen={server.server_port}"):
        assert get(server, "/api/search?query=curl")[1]["requests"][0]["line"] == 2
        assert "method:GET" in [each["term"] for each in get(server, "/api/explain?subject=2")[1]["terms"]]
        assert get(server, "/api/overview")[1]["rejected"]["total"] == 1
