"""`history` and `warm`."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from tailsift.bus.history import score_history
from tests.bus.deployment import Deployment
from tests.bus.traffic import by_id, replay


def lines_of(path):
    return list(map(json.loads, path.read_bytes().splitlines()))


@pytest.fixture(scope="module")
def shipped(broker, traffic, tmp_path_factory):
    with Deployment(broker.address, tmp_path_factory.mktemp("history")) as deployment:
        deployment.flags["kafka.partitions"] = 3
        deployment.send_log(traffic.log)
        deployment.produce("requests", [b"not a request"], partition=2)
        yield deployment


def test_a_range_is_scored_with_other_settings_as_its_replay_is(shipped, traffic, tmp_path):
    start, end = (traffic.verdicts[traffic.mid_attack + step]["time"] for step in (-9000, 500))
    log = tmp_path / "range.jsonl"
    pairs = zip(traffic.lines, traffic.verdicts, strict=True)
    log.write_bytes(b"".join(line for line, verdict in pairs if start <= verdict["time"] < end))
    expected = replay(log, tmp_path, "--set=windows.seconds=60")
    assert expected[2]

    topics, prefix = set(shipped.admin.list_topics()), f"{shipped.group}.trial"
    files = {kind: tmp_path / f"past-{kind}.jsonl" for kind in ("verdicts", "incidents", "rules")}
    options = [f"--from={start}", f"--to={end}", f"--topics={prefix}", "--set=windows.seconds=60"]
    said = shipped.run("history", *options, *(f"--{kind}={path}" for kind, path in files.items()))
    assert f"{len(expected[0]):,} requests" in said
    assert "not a request" in said
    for (kind, path), records in zip(files.items(), expected, strict=True):
        for found in (lines_of(path), shipped.values(f"trial.{kind}")):
            assert len(found) == len(records)
            assert by_id(found) == by_id(records)
    made = {name for name in set(shipped.admin.list_topics()) - topics if shipped.group in name}
    assert made == {f"{prefix}.{kind}" for kind in (*files, "rejects")}
    assert not [group for group in shipped.admin.list_groups() if shipped.group in group["group_id"]]


def test_a_log_that_was_shipped_late_is_in_its_range(deployment):
    def event(hours_ago):
        time = (datetime.now(UTC) - timedelta(hours=hours_ago)).isoformat()
        return json.dumps({"time": time, "ip": "192.0.2.1", "method": "GET", "url": "/"}).encode()

    def count(end):
        sizes = []
        score_history(deployment.settings, (None, end), None, lambda some, _: sizes.append(len(some)), list)
        return sum(sizes)

    deployment.send_unkeyed([event(3)] * 10 + [event(0)] * 40_000 + [event(3)])
    assert count(datetime.now(UTC) - timedelta(hours=2)) == 11


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["--topics=tailsift"], 1, "is a topic of the live workers"),
        (["--set=kafka.requests_topic=absent"], 1, "there is no topic absent"),
        (["--from=yesterday"], 2, "expected a time such as"),
        (["--from=2025-01-02", "--to=2025-01-01"], 2, "must be before"),
    ],
)
def test_a_mistake_is_named(shipped, options, status, message):
    assert message in shipped.run("history", *options, status=status)


def test_warmed_workers_go_on_as_if_they_had_scored_the_old_logs(deployment, traffic):
    deployment.flags["kafka.partitions"] = 3
    old = traffic.part(0, traffic.mid_attack)
    deployment.send_log(traffic.part(traffic.mid_attack))
    assert f"{traffic.mid_attack:,} requests" in deployment.run("warm", old)
    worker = deployment.worker()
    worker.until(lambda: deployment.committed() == deployment.count("requests"), "the last commit")
    worker.stop()
    assert by_id(deployment.values("verdicts")) == by_id(traffic.verdicts[traffic.mid_attack :])
    assert "has state already" in deployment.run("warm", old, status=1)
