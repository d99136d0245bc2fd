"""`tailsift export cloudflare --zone`, against a stand-in for the Rulesets API on the free plan."""

import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from tests.broker import HOST
from tests.edge.live import TAILSIFT
from tests.edge.samples import written
from tests.edge.servers import running, until

ZONE, TOKEN, PHASE = "ab" * 16, "token-0123456789", "http_request_firewall_custom"
THEIRS = [
    {
        "id": "1",
        "ref": "1",
        "action": "skip",
        "expression": "ip.src eq 192.0.2.1",
        "description": "tailsift host",
    },
    {"id": "2", "ref": "2", "action": "block", "expression": "(ssl and http.request.timestamp.sec lt 5)"},
]


class Api(BaseHTTPRequestHandler):
    def answer(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        status, error = self.act(self.path.removeprefix(f"/zones/{ZONE}/rulesets").split("/")[1:], body)
        ruleset = {"id": "set"} | ({"rules": self.server.rules} if self.server.rules else {})
        answer = {"success": not error, "errors": [{"message": error}] * bool(error)}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer | {"result": None if error else ruleset}).encode())

    def act(self, path, body):
        rules = self.server.rules
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return 403, "Authentication error"
        self.server.writes += self.command != "GET"
        match self.command, path:
            case "GET", ["phases", phase, "entrypoint"] if phase == PHASE:
                return (404, "could not find entrypoint ruleset") if rules is None else (200, "")
            case "POST", [] if rules is None and (body["kind"], body["phase"]) == ("zone", PHASE):
                self.server.rules = []
            case "POST", ["set", "rules"] if len(rules) < 5 and all(r["ref"] != body["ref"] for r in rules):
                rules.append({"id": uuid.uuid4().hex, "enabled": True} | body)
            case "PATCH", ["set", "rules", name]:
                rules[[each["id"] for each in rules].index(name)] = {"id": name, "enabled": True} | body
            case "DELETE", ["set", "rules", name]:
                del rules[[each["id"] for each in rules].index(name)]
            case _:
                return 400, "refused"
        return 200, ""

    def log_message(self, *_):
        pass


Api.do_GET = Api.do_POST = Api.do_PATCH = Api.do_DELETE = Api.answer


@pytest.fixture
def zone(monkeypatch):
    with HTTPServer((HOST, 0), Api) as server:
        server.rules, server.writes = list(THEIRS), 0
        monkeypatch.setenv("CLOUDFLARE_BASE_URL", f"http://{HOST}:{server.server_port}")
        monkeypatch.setenv("CLOUDFLARE_API_TOKEN", TOKEN)
        monkeypatch.setenv("no_proxy", HOST)
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


@pytest.fixture
def upload(zone, tailsift):
    def run(*rules, file="rules"):
        Path(file).write_text("".join(rules))
        return tailsift("export", "cloudflare", file, "--zone", ZONE)

    return run


def on(name, length=1, **fields):
    return written(("path", "in", [f"/{name * length}"]), id=name, **fields)


def described(zone):
    return [each["description"].removeprefix("tailsift ") for each in zone.rules if each not in THEIRS]


def test_rules_come_change_and_go_beside_the_zones_own(zone, upload):
    rules = on("a"), on("b", action="challenge")
    assert upload(*rules).exit_code == 0
    assert [each["action"] for each in zone.rules[2:]] == ["block", "managed_challenge"]
    assert (upload(*rules).exit_code, zone.writes) == (0, 2)
    zone.rules[2]["enabled"] = False
    upload(on("c"))
    assert (described(zone), zone.rules[2]["enabled"]) == (["c"], False)
    upload()
    assert zone.rules == THEIRS


def test_it_takes_only_the_room_that_is_left(zone, upload):
    result = upload(*(on(name, 3000) for name in "abcd"))
    assert (result.exit_code, zone.rules[:2], described(zone)) == (0, THEIRS, ["a", "b", "c"])
    assert "Rule d is left out: the 5 rules of the free plan are full, and the zone uses 2" in result.stderr


def test_two_exports_add_up_and_a_lapsed_rule_gives_up_its_place(zone, upload):
    lapsed = {"id": "3", "ref": "3", "action": "block", "description": "tailsift old"}
    zone.rules.append(lapsed | {"expression": "(ssl and http.request.timestamp.sec lt 5)"})
    upload(on("a"), file="wiki")
    upload(on("b"), file="shop")
    assert described(zone) == ["a", "b"]
    upload(file="wiki")
    assert (zone.rules[:2], described(zone)) == (THEIRS, ["b"])


def test_a_zone_without_custom_rules_gets_a_ruleset(zone, upload):
    zone.rules = None
    assert (upload().exit_code, zone.rules) == (0, None)
    assert (upload(on("a")).exit_code, described(zone)) == (0, ["a"])


@pytest.mark.parametrize(
    ("token", "cause"), [("", "CLOUDFLARE_API_TOKEN"), ("secret", "Authentication error")]
)
def test_a_refusal_is_explained_without_the_token(zone, upload, monkeypatch, token, cause):
    monkeypatch.setenv("CLOUDFLARE_API_TOKEN", token)
    result = upload(on("a"))
    assert (result.exit_code, cause in result.stderr, "secret" in result.stderr) == (1, True, False)
    assert zone.rules == THEIRS


def test_following_keeps_a_rule_that_the_operator_adds_meanwhile(zone, tmp_path):
    (rules := tmp_path / "rules").write_text(on("a"))
    command = [*TAILSIFT, "export", "cloudflare", rules, "--zone", ZONE, "--follow", "--pause=0"]
    with running(command, tmp_path / "export.out"):
        until(lambda: described(zone) == ["a"], "the first rule")
        zone.rules.append(
            {"id": "4", "ref": "4", "action": "block", "expression": "ssl", "description": "new"}
        )
        rules.write_text(on("b"))
        until(lambda: described(zone) == ["b", "new"], "the change")
