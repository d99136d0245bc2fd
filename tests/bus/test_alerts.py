"""Alerts and their rules, with the real Prometheus and Alertmanager."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlencode

import msgspec
import pytest

from tailsift.records import Incident
from tailsift.service.alerts import Attacks
from tests.broker import HOST, free_ports
from tests.bus.deployment import get, until
from tests.conftest import ROOT

DEPLOY = ROOT / "deploy"


def program(*names):
    found = next(filter(None, map(shutil.which, names)), None)
    return found or (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {names[0]}")


@contextlib.contextmanager
def serving(command, folder, config, *options):
    """Gives the port of a Prometheus or an Alertmanager."""
    (port,) = free_ports(1)
    (folder / f"{port}.yml").write_text(json.dumps(config))
    options = [
        f"--config.file={port}.yml",
        f"--web.listen-address={HOST}:{port}",
        "--log.level=error",
        *options,
    ]
    with subprocess.Popen([command, *options], cwd=folder) as server:
        try:
            until(lambda: get(port, "/-/ready")[0] == 200, command)
            yield port
        finally:
            server.kill()


@pytest.fixture
def inbox():
    """A web server that keeps what is posted, by path. It refuses the first post to each path."""
    posts = {}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200 if self.path in posts else 503)
            posts[self.path] = [*posts[self.path], body] if self.path in posts else []
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://{HOST}:{server.server_port}", posts
        server.shutdown()


def test_an_attack_is_told_once_and_so_is_its_end(deployment, traffic, inbox, tmp_path):
    url, posts = inbox
    route = {"receiver": "inbox", "group_by": ["incident"], "group_wait": "0s", "group_interval": "1s"}
    config = {"route": route, "receivers": [{"name": "inbox", "webhook_configs": [{"url": f"{url}/routed"}]}]}
    command = program("prometheus-alertmanager", "alertmanager")

    def told():
        return Counter((post["incident"]["id"], post["status"]) for post in posts.get("/open-sesame", []))

    def due():
        attacks = [each for each in deployment.values("incidents") if each["kind"] == "attack"]
        return Counter(
            {(each["id"], "resolved" if each["state"] == "close" else "firing") for each in attacks}
        )

    def routed(status):
        return {
            post["groupLabels"]["incident"] for post in posts.get("/routed", []) if post["status"] == status
        }

    with serving(
        command, tmp_path, config, "--cluster.listen-address=", f"--storage.path={tmp_path}"
    ) as port:
        deployment.flags |= {
            "alerts.webhook": f"{url}/open-sesame",
            "alerts.alertmanager": f"http://{HOST}:{port}",
        }
        deployment.send_log(traffic.part(0, traffic.mid_attack))
        worker = deployment.worker()
        worker.until(
            lambda: deployment.committed() == traffic.mid_attack and told() == due(), "the first alerts"
        )
        still_open = {name for name, _ in told() if (name, "resolved") not in told()}
        assert still_open
        worker.until(lambda: routed("firing") >= still_open, "Alertmanager's own notifications")
        # A crash just after a delivery would repeat it.
        attacks, records = Attacks(), deployment.records("incidents")
        news = [
            each.offset for each in records if attacks.note(msgspec.json.decode(each.value, type=Incident))
        ]
        group = f"{deployment.group}.webhook"
        worker.until(
            lambda: deployment.committed("incidents", group) > news[-1], "its note of the deliveries"
        )
        deployment.kill_all()
        assert "status 503" in worker.said
        assert "open-sesame" not in worker.said

        # A restart, a repeat of every record so far, and the rest of the day.
        deployment.produce("incidents", [record.value for record in deployment.records("incidents")])
        deployment.send_log(traffic.part(traffic.mid_attack))
        worker = deployment.worker()
        worker.until(lambda: deployment.committed() == len(traffic.lines), "the rest")
        worker.until(lambda: told().keys() == due().keys(), "the other alerts")
        ended = {name for name in still_open if (name, "resolved") in told()}
        assert ended
        worker.until(lambda: routed("resolved") >= ended, "Alertmanager's notice of the end")
        worker.stop()
    assert told() == due()


def test_crowds_and_repeats_are_no_news(traffic):
    attacks, model = Attacks(), msgspec.convert(traffic.incidents[0], Incident)
    scenario = [
        ("a", "crowd", "open", False),
        ("a", "attack", "update", True),
        ("a", "attack", "update", False),
        ("b", "crowd", "close", False),
        ("a", "crowd", "close", True),
        ("a", "attack", "open", False),
        ("a", "attack", "close", False),
    ]
    for name, kind, state, is_news in scenario:
        assert attacks.note(msgspec.structs.replace(model, id=name, kind=kind, state=state)) == is_news
    assert not attacks.firing


def test_prometheus_scrapes_a_worker_fires_a_rule_and_answers_the_dashboard(deployment, traffic, tmp_path):
    deployment.listen()
    job = {
        "job_name": "tailsift",
        "static_configs": [{"targets": [f"{HOST}:{deployment.flags['worker.listen']}"]}],
    }
    config = {"global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"}, "scrape_configs": [job]}
    config["rule_files"] = [str(DEPLOY / "prometheus" / "alerts.yml")]
    worker = deployment.worker()
    with serving(program("prometheus"), tmp_path, config, "--storage.tsdb.path=series") as port:

        def ask(query):
            return json.loads(get(port, f"/api/v1/query?{urlencode({'query': query})}")[1])["data"]["result"]

        worker.until(lambda: ask("tailsift_ready == 1"), "a scrape")
        deployment.send_log(traffic.log)
        worker.until(lambda: ask('ALERTS{alertname="TailsiftAttackSeen",alertstate="firing"}'), "the alert")
        for panel in json.loads((DEPLOY / "grafana" / "dashboard.json").read_text())["panels"]:
            if "alerts_total" not in str(panel):  # this worker has no receiver
                for query in (
                    target["expr"].replace("$__rate_interval", "1m") for target in panel["targets"]
                ):
                    until(lambda query=query: ask(query), f"an answer to {query}")


@pytest.mark.parametrize("command", ["check config prometheus.yml", "test rules alerts.test.yml"])
def test_promtool_passes_the_rules(command):
    subprocess.run([program("promtool"), *command.split()], cwd=DEPLOY / "prometheus", check=True)


def test_every_rule_is_tested_and_in_the_runbook():
    names = re.findall(r"alert: (\w+)", (DEPLOY / "prometheus" / "alerts.yml").read_text())
    assert names
    for file in (DEPLOY / "prometheus" / "alerts.test.yml", ROOT / "docs" / "runbook.md"):
        assert [name for name in names if name not in file.read_text()] == []
