"""The Faust app for users' own agents, by way of examples/alert_rule.py on a real broker."""

import json
import os
import re
import sys
from collections import Counter
from contextlib import contextmanager

import pytest

from tailsift import faust_app
from tailsift.bus.topics import ensure_topics
from tailsift.errors import TailsiftError
from tailsift.settings import Settings
from tests.bus.deployment import PATIENCE, Worker, listening_sockets
from tests.conftest import ROOT
from tests.edge.samples import written

KINDS = ("verdicts", "incidents", "rules")


@contextmanager
def running_example(deployment, script=ROOT / "examples" / "alert_rule.py"):
    variables = {f"TAILSIFT_KAFKA_{kind.upper()}_TOPIC": deployment.topic(kind) for kind in KINDS}
    variables["TAILSIFT_KAFKA_BROKER"] = deployment.address
    command = [sys.executable, script, "worker"]
    with Worker(command, deployment.folder / "example.log", env=os.environ | variables) as example:
        try:
            yield example
        finally:
            example.kill()


def test_the_example_alerts_on_a_workers_output_and_skips_other_records(deployment, traffic):
    kafka = deployment.settings.kafka
    ensure_topics(kafka, [kafka.requests_topic, *kafka.output_topics])
    for kind in KINDS:
        deployment.produce(kind, [b"nonsense", b'{"id": 1}', None], key=b"\xff")
    risky = json.loads(written(("path", "prefix", ["/"]), id="risky")) | {"collateral": 0.25}
    deployment.produce("rules", [json.dumps(risky).encode()], key=b"risky")
    # Faust takes a verdict at a time, so after the attack's start come just enough lines for it to end.
    start, end = traffic.mid_attack - 7000, traffic.mid_attack
    lines = traffic.lines[start:end] + traffic.lines[end::100]
    (log := deployment.folder / "thinned.jsonl").write_bytes(b"".join(lines))
    deployment.send_log(log)
    worker = deployment.worker()
    with running_example(deployment) as example:
        worker.until(lambda: deployment.committed() == len(lines), "all verdicts")
        for kind in KINDS:
            example.until(
                lambda kind=kind: deployment.committed(kind, "scraper-alerts") == deployment.count(kind), kind
            )
        example.stop()

    verdicts = [json.loads(record.value) for record in deployment.records("verdicts")[3:]]
    stopped = Counter((each["site"], each["time"][:16]) for each in verdicts if each["action"] != "allow")
    busy = [(site, minute.replace("T", " ")) for (site, minute), count in stopped.items() if count >= 100]
    assert busy
    assert (
        re.findall(r"ALERT 100 requests to '(.*)' were stopped in a minute, at (.{16})", example.said) == busy
    )
    incidents = [json.loads(record.value) for record in deployment.records("incidents")[3:]]
    ended = [each["id"] for each in incidents if (each["kind"], each["state"]) == ("attack", "close")]
    assert ended
    assert re.findall(r"ALERT attack (\S+) ended", example.said) == ended
    assert "ALERT rule risky may hit 25.0%" in example.said
    assert example.said.count("skipping offset") == 2 * len(KINDS), "a tombstone is skipped in silence"
    assert "Traceback" not in example.said


def test_the_manuals_script_runs_and_opens_no_port(deployment, traffic):
    kafka, script = deployment.settings.kafka, deployment.folder / "alerts.py"
    script.write_text(re.search(r"```python\n(.*?)```", (ROOT / "docs" / "faust.md").read_text(), re.S)[1])
    ensure_topics(kafka, [kafka.requests_topic, *kafka.output_topics])
    attack = next(each for each in traffic.incidents if each["kind"] == "attack")
    deployment.produce("incidents", [json.dumps(attack).encode()])
    with running_example(deployment, script) as example:
        example.until(lambda: f"{attack['id']}: {attack['state']}" in example.said, "the incident")
        assert listening_sockets(example.pid) == []
        example.stop()


def test_an_absent_topic_is_named_and_not_created(deployment):
    with running_example(deployment) as example:
        assert example.wait(PATIENCE) != 0
    assert f"there is no topic {deployment.topic('verdicts')}" in example.said
    assert not [name for name in deployment.admin.list_topics() if deployment.group in name]


@pytest.mark.parametrize("group", ["tailsift", "tailsift.merger"])
def test_the_workers_groups_are_refused(group):
    with pytest.raises(TailsiftError, match="choose another"):
        faust_app(group, Settings())
