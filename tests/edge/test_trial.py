"""On a trial log, real servers with the exported rules refuse what the trial's own model of a server does."""

import json
import os
import subprocess
import sys
from collections import Counter

import pytest

from tests.broker import HOST
from tests.edge.servers import Haproxy, Nginx, Request

# TRIAL_SCENARIOS names others, with spaces between.
SCENARIOS = os.environ.get("TRIAL_SCENARIOS", "rotating_headers").split()
# The model has modules of its own called `edge` and `traffic`, so it runs apart.
MODEL = """
import json, sys
from pathlib import Path
import edge, scenarios, traffic, trial

requests = trial.build(traffic.Site(trial.SITES[2]), getattr(scenarios, sys.argv[1]), seed=0)
trial.write(requests, Path(sys.argv[2]))
print(json.dumps([(r.ip, r.url, r.agent, r.referer, r.method, r.protocol) for r in requests]), flush=True)
for line in sys.stdin:
    always = {"from": "2000-01-01T00:00Z", "until": "2100-01-01T00:00Z"}
    print(json.dumps(edge.enforce([rule | always for rule in json.loads(line)], requests)), flush=True)
"""


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_servers_refuse_exactly_what_the_rules_describe(shared, tailsift, tmp_path, scenario):
    command, pipes = [sys.executable, "-B", "-c", MODEL, scenario, tmp_path / "trial.log"], subprocess.PIPE
    with subprocess.Popen(command, cwd=shared / "trials", stdin=pipes, stdout=pipes, text=True) as model:
        requests = [Request(*fields) for fields in json.loads(model.stdout.readline())]
        assert tailsift("replay", "trial.log", "--rules=rules.jsonl", "--incidents=incidents").exit_code == 0
        records, incidents = lines(tmp_path / "rules.jsonl"), lines(tmp_path / "incidents")
        ruled = {record["incident"] for record in records}
        largest = max((each for each in incidents if each["id"] in ruled), key=lambda each: each["requests"])
        moments = [record["from"] for record in records if record["incident"] == largest["id"]]
        at = moments[len(moments) // 2]
        wanted = json.loads(model.communicate(json.dumps(in_force(records, at)))[0])
    is_open = (each.url.startswith(("/robots.txt", "/.well-known/")) for each in requests)  # never challenged
    wanted = [
        "allow" if spared and each == "challenge" else each
        for each, spared in zip(wanted, is_open, strict=True)
    ]
    assert 100 < wanted.count("allow") < len(wanted) - 100

    for name, server in {"nginx": Nginx(tmp_path), "haproxy": Haproxy(tmp_path)}.items():
        export = tailsift("export", name, "rules.jsonl", "--at", at, "--set", f"proxies.trusted={HOST}")
        assert (export.exit_code, export.stderr) == (0, "")
        with server.serving(export.stdout) as client:
            pairs = Counter(zip(wanted, map(client.action, requests), strict=True))
        print(scenario, name, dict(pairs))
        # A real log has a few lines that a server refuses as malformed, before any rule.
        assert sum(count for (_, found), count in pairs.items() if found in (400, 405)) < len(wanted) / 200
        assert [pair for pair in pairs if pair[0] != pair[1] and pair[1] not in (400, 405)] == []


def lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def in_force(records, at):
    def time(text):
        return text.removesuffix("Z")  # so that a whole second sorts before its fractions

    latest = {record["id"]: record for record in records if time(record["from"]) <= time(at)}
    return [record for record in latest.values() if time(record["until"]) > time(at)]
