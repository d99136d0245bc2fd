"""`ship` and then `worker`, as processes on a real broker."""

import gzip
import json
import re
from collections import Counter, defaultdict
from itertools import islice
from operator import itemgetter
from pathlib import Path

import jsonschema
import pytest

from tests.bus.deployment import KINDS, Deployment, listening_sockets, metric
from tests.bus.traffic import by_id, replay
from tests.conftest import ROOT

BAD_LINES = b'not a request\n{"time": "yesterday", "ip": "192.0.2.1", "method": "GET", "url": "/"}\n'
BAD_RECORDS = [b"\xff\xfe", b'{"time": ', b"", None, b"[" * 500_000]


@pytest.fixture(scope="module")
def scored(broker, traffic, tmp_path_factory):
    """The traffic, scored on a number of partitions that does not divide the shards."""
    folder = tmp_path_factory.mktemp("scored")
    log = folder / "with-bad-lines.jsonl"
    log.write_bytes(traffic.log.read_bytes() + BAD_LINES)
    with Deployment(broker.address, folder) as deployment:
        deployment.flags |= {"kafka.partitions": 3, "kafka.checkpoint_seconds": 3600}
        deployment.spares = None
        deployment.shipped = deployment.ship(log)
        deployment.produce("requests", BAD_RECORDS, key=b"", partition=1)
        get = deployment.listen()
        worker = deployment.worker()
        worker.until(lambda: deployment.count("verdicts") >= len(traffic.lines), "all verdicts")
        worker.until(lambda: deployment.count("rejects") >= 2 + len(BAD_RECORDS), "all rejects")
        worker.until(lambda: deployment.committed() == deployment.count("requests"), "a commit")
        worker.until(lambda: "tailsift_table_fill_ratio{" in get("/metrics")[1], "the gauges")
        worker.until(lambda: not metric(get("/metrics")[1], "tailsift_lag_records"), "a poll after the last")
        deployment.metrics = get("/metrics")[1]
        deployment.listening = Path("/proc/net/tcp").exists() and listening_sockets(worker.pid)
        worker.stop()
        deployment.said = worker.said
        yield deployment


def test_the_verdicts_are_a_replays_in_each_sites_order(scored, traffic):
    def by_site(verdicts):
        sites = defaultdict(list)
        for verdict in verdicts:
            sites[verdict["site"]].append(verdict)
        return sites

    assert by_site(scored.values("verdicts")) == by_site(traffic.verdicts)
    assert {record.partition for record in scored.records("verdicts")} == {0, 1, 2}


def test_the_incidents_are_a_replays(scored, traffic):
    def by_incident(incidents):
        return sorted(incidents, key=lambda incident: incident["id"])

    published = scored.values("incidents")
    assert any(incident["kind"] == "attack" for incident in published)
    # A replay adds a last record for what is open when its input ends. A topic does not end.
    assert by_incident(published) == by_incident(traffic.incidents[: len(published)])
    assert len(by_id(traffic.incidents[len(published) :])) == len(traffic.incidents) - len(published)


def test_the_rules_are_a_replays_in_each_ids_order(scored, traffic):
    assert traffic.rules
    assert sorted(scored.values("rules"), key=itemgetter("id")) == sorted(traffic.rules, key=itemgetter("id"))


@pytest.mark.parametrize(("kind", "field"), [("verdicts", "site"), ("incidents", "id"), ("rules", "id")])
def test_records_are_keyed(scored, kind, field):
    assert all(record.key.decode() == json.loads(record.value)[field] for record in scored.records(kind))


def test_what_cannot_be_read_goes_to_the_rejects_topic(scored, traffic):
    rejects = scored.values("rejects")
    lines = len(traffic.lines)
    assert [reject["line"] for reject in rejects[:2]] == [lines + 1, lines + 2]
    assert "time" in rejects[1]["cause"]
    assert rejects[1]["cause"] in scored.shipped
    assert f"{lines:,} requests" in scored.shipped
    end = sum(record.partition == 1 for record in scored.records("requests"))
    places = [(1, offset) for offset in range(end - len(BAD_RECORDS), end)]
    assert [(reject["partition"], reject["offset"]) for reject in rejects[2:]] == places
    assert "unreadable records are going to" in scored.said


@pytest.mark.parametrize("kind", [topic.removesuffix("s") for topic in KINDS[:5]])
def test_records_follow_their_schema(scored, kind):
    schema = json.loads((ROOT / "schemas" / f"{kind}.schema.json").read_text())
    validator = jsonschema.validators.validator_for(schema)(schema, format_checker=jsonschema.FormatChecker())
    values = [record.value for record in scored.records(f"{kind}s") if record.value not in BAD_RECORDS]
    assert values
    for value in values[:: len(values) // 1000 + 1]:
        validator.validate(json.loads(value))


def test_absent_topics_are_created_and_no_others(scored):
    ours = {name for name in scored.admin.list_topics() if scored.group in name}
    assert ours == set(map(scored.topic, KINDS))
    assert [len(scored.partitions(kind)) for kind in KINDS] == [3, 3, 1, 1, 1, 3, 3, 3, 1, 3, 1]
    compacted = [kind for kind in KINDS if scored.config(kind, "cleanup.policy") == "compact"]
    assert compacted == ["rules", "changelog"]


def test_a_clean_stop_commits_everything_and_says_little(scored):
    assert scored.committed() == scored.count("requests")
    assert sum(manifest["position"]["progress"] for manifest in scored.saved()) >= scored.count("requests")
    assert {json.loads(line)["level"] for line in scored.said.splitlines()} == {"info", "warning"}


def test_a_topic_keyed_by_site_is_not_merged(scored):
    assert scored.count("merged") == 0


def test_the_metrics_count_what_was_sent(scored, traffic):
    actions = Counter(verdict["action"] for verdict in traffic.verdicts)
    assert {
        name: metric(scored.metrics, "tailsift_verdicts_total", action=name) for name in actions
    } == actions
    for name, count in [
        ("requests_total", len(traffic.lines)),
        ("incidents_total", scored.count("incidents")),
        ("rules_total", len(traffic.rules)),
        ("rejects_total", len(BAD_RECORDS)),
        ("lag_records", 0),
        ("ready", 1),
    ]:
        assert f"\ntailsift_{name}" in scored.metrics
        assert metric(scored.metrics, f"tailsift_{name}") == count
    assert 0 < metric(scored.metrics, "tailsift_table_fill_ratio", table="terms") < 1
    assert metric(scored.metrics, "tailsift_checkpoint_age_seconds") > 0


@pytest.mark.skipif(not Path("/proc/net/tcp").exists(), reason="needs Linux's /proc")
def test_a_port_alone_means_loopback(scored):
    assert scored.listening == [f"0100007F:{scored.flags['worker.listen']:04X}"]


@pytest.mark.parametrize("file", ["prometheus/alerts.yml", "grafana/dashboard.json"])
def test_the_rules_and_the_dashboard_use_metrics_that_exist(scored, file):
    used = set(re.findall(r"\btailsift_\w+", (ROOT / "deploy" / file).read_text()))
    assert used
    assert used <= set(re.findall(r"^# TYPE (\w+)", scored.metrics, re.MULTILINE))


def test_a_real_log_gets_a_replays_verdicts(deployment, shared, tmp_path):
    with gzip.open(shared / "logs" / "sparkdeveloper.log.gz") as whole:
        (log := tmp_path / "real.log").write_bytes(b"".join(islice(whole, 50_000)))
    del deployment.flags["kafka.partitions"]
    deployment.send_log(log)
    worker = deployment.worker()
    expected, *_ = replay(log, tmp_path)
    worker.until(lambda: deployment.count("verdicts") >= len(expected), "all verdicts")
    assert {verdict["action"] for verdict in expected} > {"allow"}
    assert deployment.values("verdicts") == expected


def test_odd_times_on_any_topic_with_nothing_listening(deployment, tmp_path):
    deployment.flags["kafka.partitions"] = 2
    worker = deployment.worker()
    worker.until(lambda: "starting at" in worker.said, "its start")
    times = ["1999-01-01T00:00:00.000Z", "2099-01-01T00:00:00.000Z"]
    events = [json.dumps({"time": time, "ip": "192.0.2.1", "method": "GET", "url": "/"}) for time in times]
    # As a log shipper sends them: with no key, and stamped with the event's time.
    for event, stamp in zip(events, [915_148_800_000, 4_070_908_800_000], strict=True):
        deployment.produce("requests", [event.encode()], timestamp_ms=stamp, partition=0)
    worker.until(lambda: deployment.count("verdicts") == 2, "both verdicts")
    assert [verdict["time"] for verdict in deployment.values("verdicts")] == times
    stamps = [record.timestamp for kind in KINDS[:2] for record in deployment.records(kind)]
    assert all(abs(stamp / 1000 - tmp_path.stat().st_mtime) < 3600 for stamp in stamps)
    assert not listening_sockets(worker.pid)
    assert [path.name for path in tmp_path.iterdir()] == ["worker-0.log"]
