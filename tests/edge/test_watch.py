"""`tailsift watch`, as a real process on a log that grows."""

import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.broker import HOST, free_ports
from tests.edge.live import TAILSIFT, combined, coming, past, results, ticking, watching
from tests.edge.servers import Client, Request, until
from tests.engine.driving import HOUR

KEY = "0123456789abcdef"


def lines(path):
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]]


def placeless(verdicts):
    return [{k: v for k, v in each.items() if k not in ("id", "file", "line")} for each in verdicts]


@pytest.fixture
def webhook():
    posts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield f"http://{HOST}:{server.server_port}/", posts
        server.shutdown()


def test_it_agrees_with_a_replay_across_a_crash_a_stop_and_a_rotation(tmp_path, tailsift, webhook):
    requests, log, verdicts = past(), tmp_path / "access.log", tmp_path / "verdicts"
    (tmp_path / "whole.log").write_text(combined(requests))
    assert tailsift("replay", "whole.log", "--verdicts", "wanted", "--rules", "wanted-rules").exit_code == 0
    first, second, third = (len(requests) - left for left in (2000, 1500, 1000))
    options = ["--verdicts=verdicts", "--rules=rules", "--incidents=incidents", "--rejects=rejects"]

    log.write_text(combined(requests[:first]))
    with watching(tmp_path, *options) as process:
        twin = subprocess.run([*TAILSIFT, "watch", log, "--state", tmp_path / "state"], capture_output=True)
        assert b"another tailsift watch is using" in twin.stderr
    assert process.returncode == 0

    log.write_text(combined(requests[:second]))
    with watching(tmp_path, *options) as process:
        process.kill()  # before it has saved
    assert len(lines(verdicts)) == second

    (port,) = free_ports(1)
    options += [f"--set=alerts.webhook={webhook[0]}", f"--set=edge.decisions_listen={port}"]
    options += [f"--set=edge.decisions_keys={KEY}"]
    with watching(tmp_path, *options) as process, Client(port) as bouncer:
        assert results(process.port, requests[:1]) != ["failed"]  # so it next counts in small slices
        with log.open("a") as file:
            file.write(combined(requests[second:third]) + "nonsense\n")
        log.rename(tmp_path / "access.log.1")
        log.write_text(combined(requests[third:]))
        until(lambda: verdicts.read_bytes().count(b"\n") == len(requests) + second - first, "the verdicts")
        latest = {each["id"]: each for each in lines(tmp_path / "wanted-rules")}
        wanted = [each for each in latest.values() if each["until"] > each["from"]]
        until(lambda: lines(tmp_path / "rules") == wanted, "the rules")
        attacks = sorted({each["id"] for each in lines(tmp_path / "incidents") if each["kind"] == "attack"})
        until(lambda: sorted(post["incident"]["id"] for post in webhook[1]) == attacks, "the alerts", 10)
        assert f"tailsift_requests_total {len(requests) - first}.0".encode() in process.probe("/metrics").body
        pulled = bouncer.ask(Request(url="/v1/decisions/stream", more=(("X-Api-Key", KEY),)))
        assert pulled.status == 200
        assert "left out of the decisions" in (tmp_path / "watch.out").read_text(), "so it has the rules"

    found = lines(verdicts)
    assert found[first:second] == found[second : 2 * second - first], "what a crash repeats is the same"
    assert placeless(found[:first] + found[second:]) == placeless(lines(tmp_path / "wanted"))
    assert len(lines(tmp_path / "rejects")) == 1
    assert {post["status"] for post in webhook[1]} == {"firing"}


def test_a_live_log_whose_clock_is_slow_gets_rules_and_checks_also_after_a_restart(tmp_path, tailsift):
    (log := tmp_path / "access.log").write_text(combined(past(-HOUR)))

    def is_enforced():
        is_exported = "until" in tailsift("export", "nginx", "rules").stdout
        return is_exported, set(results(process.port, coming("scraper")[:20])) != {"allow"}

    def writes_until_enforced():
        with log.open("a") as file:
            file.write(combined(next(live)))
        return is_enforced() == (True, True)

    with watching(tmp_path, "--rules=rules") as process:
        assert is_enforced() == (False, False), "so far it is only an old log"
        live = ticking(-HOUR)
        until(writes_until_enforced, "the rules")
    assert "s behind this machine's clock" in (tmp_path / "watch.out").read_text()
    with watching(tmp_path, "--rules=rules") as process:
        assert is_enforced() == (True, True)


def test_it_overwrites_no_log_and_uses_no_state_that_it_cannot_trust(tmp_path):
    (tmp_path / "access.log").write_text(text := combined(past()[:10]))

    def complaint(*options):
        command = [*TAILSIFT, "watch", "access.log", "--state=state", *options]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
        assert done.returncode == 1
        return done.stderr

    assert "would overwrite access.log" in complaint("--rules=access.log")
    assert (tmp_path / "access.log").read_text() == text
    (tmp_path / "state" / "watch-state").write_bytes(b"\x83")
    assert "To start afresh, delete that file" in complaint()
