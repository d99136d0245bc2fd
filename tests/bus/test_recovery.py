"""Workers that are stopped, killed, frozen or refused. Every request still gets its one verdict."""

import json
import signal
import time
from itertools import pairwise

import pytest
from kafka import OffsetAndMetadata, TopicPartition
from kafka.errors import NoError

from tests.bus.chaos import FAULTS, run_chaos
from tests.bus.deployment import metric, until
from tests.bus.traffic import by_id

FAIL_AFTER_SCORING = """
from tailsift.engine import Engine
score = Engine.score
def failing(self, batch):
    outcome = score(self, batch)
    if "r%d" in batch.requests["id"]:
        raise ZeroDivisionError("a bug")
    return outcome
Engine.score = failing
"""
# Its watchdog holds off until the test has seen it stuck.
SLOW_AND_THEN_STUCK = """
import pathlib, time
from tailsift.bus.fetches import Fetch
from tailsift.engine import Engine
from tailsift.service.health import Health
Fetch.slices.__defaults__ = (10, 1 << 20)
score, watch = Engine.score, Health.watch
def slow(self, batch):
    time.sleep(600 if "r99" in batch.requests["id"] else 0.5)
    return score(self, batch)
def watch_later(self, give_up):
    watch(self, lambda cause: give_up(cause) if pathlib.Path("seen").exists() else watch_later(self, give_up))
Engine.score, Health.watch = slow, watch_later
"""
NEVER_COMMIT = """
from tailsift.bus.scoring import Scorer
async def nothing(self): pass
Scorer.commit = nothing
"""


def score(deployment, worker, verdicts):
    """Wait until the topic holds that many, repeats included."""
    worker.until(lambda: deployment.count("verdicts") >= verdicts, f"{verdicts} verdicts")


def settle(deployment, worker):
    worker.until(lambda: deployment.committed() == deployment.count("requests"), "the last commit")


def finish(deployment, worker):
    settle(deployment, worker)
    worker.stop()


def assert_a_replays_output(deployment, traffic):
    """Nothing is missing, and a repeat has the same bytes."""
    distinct = {record.value for record in deployment.records("verdicts")}
    assert by_id(map(json.loads, distinct)) == by_id(traffic.verdicts)
    assert len(distinct) == len(traffic.verdicts)
    assert by_id(deployment.values("rules")) == by_id(traffic.rules)
    assert all(rule in traffic.rules for rule in deployment.values("rules"))
    assert all(incident in traffic.incidents for incident in deployment.values("incidents"))


def test_only_what_was_not_committed_is_repeated_and_nothing_changes(deployment, traffic):
    deployment.flags |= {"kafka.partitions": 2, "kafka.checkpoint_seconds": 3600}
    bounds = [0, traffic.mid_attack - 300, traffic.mid_attack + 300, None]
    parts = [traffic.part(start, end) for start, end in pairwise(bounds)]
    deployment.send_log(parts[0])
    worker = deployment.worker()
    score(deployment, worker, bounds[1])
    worker.stop()

    deployment.send_log(parts[1])
    worker = deployment.worker(NEVER_COMMIT)
    score(deployment, worker, bounds[2])
    deployment.kill_all()
    assert "restored" in worker.said
    assert deployment.count("verdicts") == bounds[2]

    # With its checkpoint incomplete, a partition is scored again from the very start.
    manifest = max(deployment.saved(), key=lambda each: each["position"]["progress"])
    manifest["first"] += 1
    partition, key = int(manifest["key"].split("/")[0]), manifest["key"].encode()
    deployment.produce("changelog", [json.dumps(manifest).encode()], key=key, partition=partition)
    deployment.send_log(parts[2])
    finish(deployment, worker := deployment.worker())
    assert "incomplete or damaged" in worker.said
    assert deployment.count("verdicts") == len(traffic.lines) + bounds[2] - bounds[1]
    assert_a_replays_output(deployment, traffic)

    deployment.flags["windows.past"] = 12
    said = deployment.worker().failure()
    assert "windows.past set to 24, not 12" in said
    assert f"delete the topic {deployment.topic('changelog')}" in said
    assert "Traceback" not in said

    deployment.delete("changelog")
    verdicts = deployment.count("verdicts")
    deployment.send_log(traffic.part(0, 10))
    finish(deployment, deployment.worker())
    assert deployment.count("verdicts") == verdicts + 10, "starting afresh goes on from the committed offsets"


def test_a_worker_that_wakes_after_losing_its_partitions_changes_nothing(deployment, traffic):
    deployment.flags |= {"kafka.partitions": 4, "kafka.session_seconds": 5}
    bounds = [0, traffic.mid_attack - 300, traffic.mid_attack, None]
    parts = [traffic.part(start, end) for start, end in pairwise(bounds)]
    deployment.send_log(parts[0])
    first, second = deployment.worker(), deployment.worker()
    for worker in (first, second):
        worker.until(lambda worker=worker: len(worker.partitions) == 2, "its share")
    settle(deployment, first)
    assert deployment.count("verdicts") == bounds[1], "a rebalance should repeat nothing"

    first.send_signal(signal.SIGSTOP)
    deployment.send_log(parts[1])
    second.until(lambda: len(second.partitions) == 4, "its taking over")
    settle(deployment, second)
    first.send_signal(signal.SIGCONT)
    deployment.send_log(parts[2])
    second.until(lambda: len(second.partitions) == 2, "the other's return")
    finish(deployment, first)
    assert_a_replays_output(deployment, traffic)


def test_each_kind_of_fault_at_random_moments(deployment, local_broker, traffic):
    tally = run_chaos(deployment, local_broker, traffic.log, sites=4, faults=len(FAULTS), seed=0, seconds=3)
    assert tally.requests == len(traffic.lines)
    assert tally.incidents
    assert tally.rules
    assert tally.flaws == dict.fromkeys(tally.flaws, 0)


@pytest.mark.parametrize("fault", ["exception", "refusal"])
def test_a_fault_ends_the_worker_with_nothing_committed_or_saved_past_it(deployment, traffic, fault):
    deployment.flags["kafka.checkpoint_seconds"] = 0.01
    deployment.send_log(traffic.part(0, 2000))
    if fault == "exception":
        assert "a bug" in deployment.worker(FAIL_AFTER_SCORING % 1999).failure()
    else:
        deployment.create("verdicts", config={"max.message.bytes": "1000"})
        assert f"did not take records for {deployment.topic('verdicts')}" in deployment.worker().failure()
    assert deployment.committed() <= deployment.count("verdicts") < 2000
    assert all(each["position"]["offsets"][0] <= deployment.count("verdicts") for each in deployment.saved())


def test_a_topic_made_again_is_read_from_its_start_with_the_old_state(deployment, traffic):
    deployment.flags["kafka.checkpoint_seconds"] = 3600
    deployment.send_log(traffic.part(0, 1000))
    settle(deployment, worker := deployment.worker())
    make_again(deployment, worker, lambda: deployment.send_log(traffic.part(1000, 3000)))
    assert deployment.count("verdicts") == 1000, "nothing is read from the old offset"
    # Kafka drops a deleted topic's commits, but then takes any that a worker still sends.
    place = TopicPartition(deployment.topic("requests"), 0)
    stale = {place: OffsetAndMetadata(1000, "", None)}
    until(
        lambda: deployment.admin.alter_group_offsets(deployment.group, stale)[place] is NoError, "the commit"
    )
    finish(deployment, worker := deployment.worker())
    assert "is a new topic, and is read from its start" in worker.said
    assert deployment.values("verdicts") == traffic.verdicts[:3000]


def test_the_mergers_offsets_in_an_earlier_topic_are_not_used(deployment, traffic):
    deployment.flags["kafka.partitions"] = 2
    deployment.send_unkeyed(traffic.lines[:1000])
    settle(deployment, worker := deployment.worker())
    group = f"{deployment.group}.merger"
    stale = deployment.admin.list_group_offsets(group)[group]
    make_again(deployment, worker, lambda: deployment.send_unkeyed(traffic.lines[1000:3000]))
    assert set(deployment.admin.alter_group_offsets(group, stale).values()) == {NoError}
    worker = deployment.worker()
    settle(deployment, worker)
    worker.until(lambda: deployment.committed("merged") == deployment.count("merged"), "the last commit")
    assert by_id(deployment.values("verdicts")).keys() == by_id(traffic.verdicts[:3000]).keys()


def make_again(deployment, worker, fill):
    """The new requests topic passes the old offsets before the worker can see it."""
    worker.send_signal(signal.SIGSTOP)
    deployment.delete("requests")
    fill()
    deployment.reconnect()
    time.sleep(0.25)
    worker.send_signal(signal.SIGCONT)
    assert "made again" in worker.failure()


def test_a_consumer_that_is_stuck_fails_its_probes_and_then_ends(deployment, traffic):
    deployment.flags["worker.stuck_seconds"] = 4
    get = deployment.listen()
    worker = deployment.worker(SLOW_AND_THEN_STUCK)
    worker.until(lambda: get("/readyz")[0] == 200, "readiness")
    time.sleep(4.5)
    assert get("/healthz") == get("/readyz") == (200, "ok\n"), "an idle topic is no fault"
    deployment.send_log(traffic.part(0, 100))
    worker.until(lambda: get("/healthz")[0] == 503, "a failed probe")
    assert metric(get("/metrics")[1], "tailsift_requests_total") == 90, "nor is a long fetch"
    assert get("/readyz")[0] == 503
    assert metric(get("/metrics")[1], "tailsift_ready") == 0
    (deployment.folder / "seen").touch()
    assert "the consumer has made no progress" in worker.failure()
