"""Every correction in turn, on a real detector in mid-attack, seen from everything that enforces it."""

import contextlib
import json
import os
import shlex
import signal
import time
import urllib.request
from urllib.error import HTTPError

import pytest

from tailsift.edge.exports.common import Options
from tailsift.edge.exports.nginx import write
from tests.broker import HOST, free_ports
from tests.edge.live import TAILSIFT, as_asked, as_sent, coming
from tests.edge.servers import Client, Nginx, Request, running, until

SECRET = "0123456789abcdef"  # the bouncers' key and the console's token
STRANGER = "203.0.113.9"
# The promise is five seconds, and `EXPORT_PAUSE=3 pytest -s` prints each time. A busy machine is slower.
PATIENCE = 30


class Operator:
    def __init__(self, folder):
        self.folder, self.config = folder, folder / "tailsift.toml"
        self.check, self.decisions, self.console = free_ports(3)
        self.flags = {"edge.check_listen": self.check, "edge.check_ms": 2000, "console.listen": self.console}
        self.flags |= {"edge.decisions_listen": self.decisions, "edge.decisions_keys": SECRET}
        self.flags["console.token"] = SECRET
        self.config.write_text("")

    @contextlib.contextmanager
    def enforcing(self, command, source, rules):
        """`command` runs a command on the detector, and `source` is where `export` finds its rules."""
        (self.folder / "nginx").mkdir()
        self.command, self.rules, nginx = command, rules, Nginx(self.folder / "nginx")
        export = [*TAILSIFT, "export", "nginx", *source, "--follow", "--output", nginx.export]
        export += ["--pause", os.environ.get("EXPORT_PAUSE", "0")]
        export += ["--reload", f"{shlex.join(nginx.command)} -s reload"]
        with (
            contextlib.closing(rules),
            nginx.serving(write([], Options()).text) as self.nginx,
            running(export, self.folder / "export.out"),
        ):
            until(rules.in_force, "the rules")
            swarm = (
                each for each in coming("scraper") if rules.action(each) == self._checked(each) == "challenge"
            )
            # A line in the log changes what the check knows of its sender, so only the twin's is logged.
            self.one, self.other, self.twin = next(swarm), next(swarm), next(swarm)
            self.stranger = coming("person")[0] | {"ip": STRANGER}
            self.sees("the start", one="challenge", other="challenge", stranger="allow")
            yield

    def sees(self, step, since=None, **wanted):
        def agrees():
            for name, action in wanted.items():
                each = getattr(self, name)
                seen = {self.nginx.action(as_sent(each)), self._checked(each), self.rules.action(each)}
                if seen != {action} or self._is_banned(each) != (action == "block"):
                    return False
            return True

        until(agrees, step, PATIENCE)
        if since:
            print(f"{step}: {time.monotonic() - since:.1f} s")

    def does(self, words, **wanted):
        """Returns the correction's id."""
        since, said = time.monotonic(), self.command(*shlex.split(words))
        assert "It has taken effect" in said
        self.sees(words, since, **wanted)
        return said.partition(":")[0]

    def api(self, path, body=None, token=SECRET):
        data = None if body is None else json.dumps(body).encode()
        asked = urllib.request.Request(f"http://{HOST}:{self.console}/api/{path}", data)
        asked.add_header("Authorization", f"Bearer {token}")
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(asked) as answer:
            return json.load(answer)

    def tries_everything(self, process, verdicts_of):
        """No line comes, apart from those that `verdicts_of` logs. It leaves `stranger` blocked."""
        one, other = self.one, self.other
        status = self.command("status")
        assert "Enforcement is on" in status
        assert "Open incidents: 1" in status
        (incident,) = (each["id"] for each in self.api("status")["incidents"] if each["is_open"])
        assert f"Why: incident {incident}. Traffic from about" in self.command("rules")

        allowed = self.does(
            f"allow {one['ip']} {self.twin['ip']} --note 'our monitor'", one="allow", other="challenge"
        )
        self.does(f"block {STRANGER}", stranger="block")
        verdicts = verdicts_of([self.twin, self.stranger])
        assert [each["action"] for each in verdicts] == ["allow", "block"]
        for verdict, reason in zip(verdicts, ("correction welcomes it", "block matches it"), strict=True):
            assert reason in self.api(f"explain?subject={verdict['id']}")["why"][-1]
        assert "our monitor" in self.command("corrections")
        assert f"the address is in {STRANGER}" in self.command("rules")

        self.does("pause", other="allow", stranger="allow")
        assert "Enforcement is paused" in self.command("status")
        (verdict,) = verdicts_of([self.stranger])
        assert (verdict["action"], verdict["intended"]) == ("allow", "block")
        self.does("resume", one="allow", other="challenge", stranger="block")
        self.does(f"undo {allowed}", one="challenge")

        since = time.monotonic()
        self.config.write_text(f"[allow]\naddresses = ['{other['ip']}']\n")
        process.send_signal(signal.SIGHUP)
        self.sees("SIGHUP", since, one="challenge", other="allow")
        self.config.write_text("[allow]\naddresses = ['nonsense']\n")
        process.send_signal(signal.SIGHUP)

        for body, token, code in [({"kind": "pause"}, "wrong", 401), ({"kind": "block"}, SECRET, 400)]:
            with pytest.raises(HTTPError) as refusal:
                self.api("corrections", body, token)
            with refusal.value:
                assert refusal.value.code == code
        since, receipt = time.monotonic(), self.api("corrections", {"kind": "dismiss", "incident": incident})
        assert (receipt["is_applied"], receipt["correction"]["by"]) == (True, f"the token from {HOST}")
        self.sees("dismiss", since, one="allow", stranger="block")
        assert {each["action"] for each in verdicts_of(coming("scraper"))} == {"allow"}
        assert incident not in self.command("status")

        self.command("block", "--path", one["url"].partition("?")[0], "--for", "2s")
        until(lambda: "its time ran out" in self.command("corrections", "--all"), "the expiry", PATIENCE)
        self.sees("the expiry", one="allow")
        assert [each["kind"] for each in self.api("corrections")] == ["block", "dismiss"]
        self.config.write_text("")

    def _checked(self, each):
        with Client(self.check) as client:
            return {204: "allow", 401: "challenge", 403: "block"}[client.ask(as_asked(each)).status]

    def _is_banned(self, each):
        with Client(self.decisions) as bouncer:
            asked = Request(url=f"/v1/decisions?ip={each['ip']}", more=(("X-Api-Key", SECRET),))
            return b'"ban"' in bouncer.ask(asked).body


def just_now(requests):
    return [each | {"time": round(1000 * time.time())} for each in requests]
