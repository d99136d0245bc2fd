"""`tailsift search` and `explain`, on a worker on a real broker."""

import json
import subprocess

from tailsift.web.tokens import headers_with, kept_token
from tests.broker import HOST, free_ports
from tests.bus.deployment import TAILSIFT, get


def test_a_worker_answers_for_what_it_has_scored(deployment, traffic):
    (port,) = free_ports(1)
    deployment.flags |= {"kafka.partitions": 2, "console.listen": port}
    start, end = traffic.mid_attack - 8000, traffic.mid_attack
    deployment.send_log(traffic.part(start, end))
    deployment.produce("requests", [b"not a request"], key=b"", partition=1)
    worker = deployment.worker()
    worker.until(
        lambda: deployment.count("verdicts") + deployment.count("rejects") > end - start, "all results"
    )

    stopped = [verdict for verdict in deployment.values("verdicts") if verdict["action"] != "allow"]
    command = [TAILSIFT, "search", "NOT action:allow", "--count", "--set", f"console.listen={port}"]
    assert int(subprocess.run(command, capture_output=True, check=True).stdout) == len(stopped) > 0
    assert get(port, "/api/overview")[0] == 401
    token = headers_with(kept_token((HOST, port)))
    explained = json.loads(get(port, f"/api/explain?subject={stopped[-1]['id']}", **token)[1])
    assert (explained["action"], len(explained["terms"]) > 10) == (stopped[-1]["action"], True)
    overview = json.loads(get(port, "/api/overview", **token)[1])
    assert (overview["coverage"]["requests"], overview["rejected"]["total"]) == (end - start, 1)
    attacks = {case["incident"]["id"] for case in overview["cases"] if case["incident"]["kind"] == "attack"}
    assert attacks
    assert attacks <= {verdict["incident"] for verdict in stopped}
    worker.stop()
