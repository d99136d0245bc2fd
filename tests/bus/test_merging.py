"""Topics as log shippers write them, through real workers."""

import json
import re
from collections import Counter
from itertools import pairwise

from tests.bus.traffic import SITES, by_id, replay

FORGET_THE_COMMITS = """
from tailsift.bus.tasks import StreamTask
resume = StreamTask.resume
def forgetful(task, *offsets):
    is_new = resume(task, *offsets)
    task.delivered = dict.fromkeys(task.delivered, 0)
    return is_new
StreamTask.resume = forgetful
"""
# Otherwise the first to join could finish the backlog alone.
MERGE_ONLY_HALF = """
from tailsift.bus.merge.switchover import Switchover
share = Switchover.share
Switchover.share = lambda self: found if (found := share(self)) and found.others else None
"""


def wait_for_commits(deployment, worker, requests):
    def is_done():
        return deployment.committed() == requests and deployment.committed("merged") == deployment.count(
            "merged"
        )

    worker.until(is_done, f"{requests} verdicts")


def one_verdict_each(deployment, requests):
    verdicts = list(map(json.loads, {record.value for record in deployment.records("verdicts")}))
    assert sorted(verdict["id"] for verdict in verdicts) == sorted(f"r{number}" for number in range(requests))
    return by_id(verdicts)


def agreement(found, expected):
    """The shares of the flagged requests, and of the others, that are so in both."""
    pairs = Counter((each["action"] != "allow", found[each["id"]]["action"] != "allow") for each in expected)
    return [
        pairs[flagged, flagged] / (pairs[flagged, True] + pairs[flagged, False]) for flagged in (True, False)
    ]


def assert_scored_in_order_of_time(deployment, traffic, requests):
    """The order within a second depends on Kafka's timestamps, so the oracle replays the order as it was."""
    found = one_verdict_each(deployment, requests)
    order = list(by_id(deployment.values("verdicts")))
    (log := deployment.folder / "as-scored.jsonl").write_bytes(
        b"".join(traffic.lines[int(name[1:])] for name in order)
    )
    assert by_id(replay(log, deployment.folder)[0]) == found
    steps_back = 0
    for site in SITES:
        times = [found[name]["time"] for name in order if found[name]["site"] == site]
        steps_back += sum(later < earlier for earlier, later in pairwise(times))
    # Each task scores its own partition's requests at once, until it meets another's.
    assert steps_back <= len(SITES)


def attacks(incidents):
    return Counter(each["site"] for each in by_id(incidents).values() if each["kind"] == "attack")


def test_two_workers_share_a_backlog_on_six_unkeyed_partitions_and_give_a_replays_incidents(
    deployment, traffic
):
    deployment.flags["kafka.partitions"] = 6
    deployment.send_unkeyed([*traffic.lines, b"not a request"])
    workers = [deployment.worker(MERGE_ONLY_HALF) for _ in range(2)]
    wait_for_commits(deployment, workers[0], len(traffic.lines) + 1)
    merged = [json.loads(re.search(r"merging partitions (\[.*?\])", each.said)[1]) for each in workers]
    assert sorted(merged[0] + merged[1]) == list(range(6))
    assert deployment.count("verdicts") == len(traffic.lines)
    assert_scored_in_order_of_time(deployment, traffic, len(traffic.lines))
    assert attacks(deployment.values("incidents"))[SITES[0]] == attacks(traffic.incidents)[SITES[0]] > 0
    assert [reject["excerpt"] for reject in deployment.values("rejects")] == ["not a request"]


def test_a_keyed_topic_turns_unkeyed_and_grows_while_workers_die(deployment, traffic):
    deployment.flags |= {"kafka.partitions": 4, "kafka.checkpoint_seconds": 3600}
    bounds = [traffic.mid_attack + step for step in (-2000, -1000, 0, 1000)]
    deployment.send_log(traffic.part(0, bounds[0]))
    first, second = deployment.worker(), deployment.worker()
    first.until(lambda: len(first.partitions) == len(second.partitions) == 2, "their shares")
    wait_for_commits(deployment, first, bounds[0])
    assert deployment.count("merged") == 0
    deployment.send_unkeyed(traffic.lines[bounds[0] : bounds[1]])
    wait_for_commits(deployment, first, bounds[1])

    # Their successor has only the first checkpoints, so it must find the same switch offsets.
    deployment.kill_all()
    deployment.admin.create_partitions({deployment.topic("requests"): 5})
    deployment.send_log(traffic.part(bounds[1], bounds[2]))
    deployment.send_unkeyed(traffic.lines[bounds[2] : bounds[3]])
    # It is made to send everything again.
    third = deployment.worker(FORGET_THE_COMMITS)
    third.until(
        lambda: deployment.count("verdicts") >= bounds[1] + bounds[3], "every verdict, and the repeats"
    )
    third.until(lambda: len(by_id(deployment.values("verdicts"))) == bounds[3], "the last verdict")
    third.stop()
    found = one_verdict_each(deployment, bounds[3])
    assert [found[each["id"]] for each in traffic.verdicts[: bounds[0]]] == traffic.verdicts[: bounds[0]]
    assert_scored_in_order_of_time(deployment, traffic, bounds[3])


def test_a_split_site_is_scored_in_every_partition_with_each_client_in_one(deployment, traffic):
    deployment.flags |= {"kafka.partitions": 2, "kafka.split_sites": SITES[0], "worker.memory_mib": 2048}
    deployment.send_log(traffic.log)
    worker = deployment.worker()
    wait_for_commits(deployment, worker, len(traffic.lines))
    worker.stop()
    verdicts = [(record.partition, json.loads(record.value)) for record in deployment.records("verdicts")]
    places = {(partition, each["ip"]) for partition, each in verdicts if each["site"] == SITES[0]}
    assert {partition for partition, _ in places} == {0, 1}
    assert len(places) == len({address for _, address in places})
    incidents = {(partition, each["incident"]) for partition, each in verdicts if "incident" in each}
    assert len(incidents) == len({incident for _, incident in incidents}), "the parts' ids must differ"
    ours = [each for each in traffic.verdicts if each["site"] == SITES[0]]
    assert min(agreement(one_verdict_each(deployment, len(traffic.lines)), ours)) > 0.9
