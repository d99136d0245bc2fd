"""The console's API, its guards, and its page in Chromium."""

import contextlib
import http.client
import json
import logging
import re
import socket
import stat
import subprocess
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from tailsift.errors import TailsiftError
from tailsift.service.endpoints import serve_console
from tailsift.settings import console as console_settings
from tailsift.web.live_console import Host
from tailsift.web.tokens import kept_token
from tests.broker import free_ports
from tests.edge.live import TAILSIFT, watching
from tests.formats.samples import line, settings_with
from tests.invoking import invoke
from tests.web.conftest import start_console
from tests.web.hostile import MARKUP

TOKEN = "a-token-of-this-test"


def get(server, path, **headers):
    headers = {"Authorization": f"Bearer {server.token}"} | headers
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


def test_an_attack_whose_partition_has_gone_is_no_longer_going_on(console, monkeypatch):
    def open_attacks():
        rows = get(console, "/api/overview")[1]["incidents"]
        return len(get(console, "/api/pulse")[1]["attacks"]), [each["is_open"] for each in rows]

    assert open_attacks() == (1, [True])
    monkeypatch.setattr(console.engine, "_shards", {})
    assert open_attacks() == (0, [False])


def test_it_answers_no_other_sites_page(console):
    assert get(console, "/api/search?query=a", Sec_Fetch_Site="cross-site")[0] == 403


def test_every_answer_needs_the_token(console, guarded):
    kinds = ("overview", "pulse", "search", "similar", "explain", "clusters", "phrases")
    for server, other in ((console, guarded), (guarded, console)):
        for given in ("", "Bearer ", "Bearer é", f"Bearer {other.token}"):
            assert {get(server, f"/api/{kind}", Authorization=given)[0] for kind in kinds} == {401}


def test_a_token_is_made_kept_for_its_owner_and_sent_only_to_its_console(
    console, monkeypatch, tmp_path, state_home
):
    (file,) = state_home.glob(f"tailsift/*-{console.server_port}.token")
    assert (file.read_text(), stat.S_IMODE(file.stat().st_mode)) == (console.token, 0o600)
    assert kept_token(("127.0.0.1", console.server_port + 1)) != console.token
    assert kept_token(("tailsift.example", console.server_port)) == ""
    assert invoke("search", "*", "--worker", f"localhost:{console.server_port}").exit_code == 0
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))  # as for another user
    assert "needs its token" in tailsift(console, "search", "*").stderr


def test_with_nowhere_to_keep_it_the_link_still_has_it_and_a_given_one_is_not_logged(
    monkeypatch, tmp_path, caplog
):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "file"))
    caplog.set_level(logging.INFO, "tailsift.worker")
    with contextlib.closing(start_console([line()], {"console.token": TOKEN})):
        assert "token" not in "".join(caplog.messages)
    with contextlib.closing(start_console([line()])) as server:
        assert get(server, "/api/overview")[0] == 401
        server.token = re.search(r"#token=(\w+)", caplog.text)[1]
        assert get(server, "/api/overview")[0] == 200


def test_a_given_token_serves_under_any_name(guarded):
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


def test_every_view_fits_a_phone(console, page):
    def shows(text):
        expect(page.locator("main[aria-busy=false]")).to_contain_text(text)
        assert page.evaluate("document.documentElement.scrollWidth") == 360

    page.set_viewport_size({"width": 360, "height": 800})
    page.goto(f"{console.url}/#token={console.token}")
    shows("Attack, going on")
    assert console.token not in page.url
    page.locator(".case a.count").first.click()
    shows(f"of {len(console.verdicts):,} requests match")
    shows(MARKUP)
    page.locator(".request").get_by_text("Explain").first.click()
    shows("as part of incident")
    page.locator(".request").get_by_text("Similar").click()
    shows("resembled it")
    page.locator("tr", has_text="marquee").locator("a").first.click()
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
        server.token = re.search(r"/#token=(\w+)", (tmp_path / "watch.out").read_text())[1]
        command = [*TAILSIFT, "search", "curl", "--count", f"--set=console.listen={server.server_port}"]
        assert subprocess.run(command, capture_output=True).stdout == b"1\n"
        assert get(server, "/api/search?query=curl")[1]["requests"][0]["line"] == 2
        assert "method:GET" in [each["term"] for each in get(server, "/api/explain?subject=2")[1]["terms"]]
        assert get(server, "/api/overview")[1]["rejected"]["total"] == 1
