"""Lapsed rules are deleted from the rules topic, and no others."""

import asyncio
import json
import time
from contextlib import asynccontextmanager, closing
from types import SimpleNamespace

import pytest

from tailsift.bus.context import Context
from tailsift.bus.corrections import CorrectionLog
from tailsift.bus.owners import OWNER_HEADER, TASK_HEADER, Owner
from tailsift.bus.producer import open_producer
from tailsift.bus.rules import RulesTopic
from tailsift.bus.tombstones import RuleCleaner
from tailsift.bus.topics import ensure_topics
from tests.bus.deployment import until
from tests.edge.samples import written

DAY = 86_400
KEEP_NOTHING = """
from tailsift.bus import tombstones
tombstones._KEPT_SECONDS, tombstones._CHECK_SECONDS, tombstones._DELETE_EVERY_SECONDS = 0, 0.2, 0
"""


def publish(deployment, name, lasts, age=0, writer="{group}/0", owner=None, **fields):
    """A rule that lapses in `lasts` seconds, written `age` seconds ago."""
    rule = written(("path", "prefix", ["/"]), id=name, seconds=lasts, **fields).encode()
    headers = [(TASK_HEADER, writer.format(group=deployment.group).encode())] if writer else []
    headers += [(OWNER_HEADER, owner)] if owner else []
    stamp = int(1000 * (time.time() - age))
    deployment.produce("rules", [rule], key=name.encode(), headers=headers, timestamp_ms=stamp)


def kept(deployment):
    """The ids that compaction would leave."""
    latest = {record.key.decode(): record.value for record in deployment.records("rules")}
    return {name for name, value in latest.items() if value}


@pytest.fixture
def clean(deployment):
    """Runs a new cleaner, as a worker that owns partition 0 of two. The hooks run at its critical moments."""
    deployment.flags["kafka.partitions"] = 2
    settings = deployment.settings
    topics = ensure_topics(settings.kafka, settings.kafka.topics)

    async def cleaning(before_lock=lambda: None, confirm=lambda: True):
        @asynccontextmanager
        async def exclusively():
            before_lock()
            yield

        async def still_owns(_):
            return confirm()

        async with open_producer(settings.kafka, topics) as producer:
            context = Context(settings, producer, None)
            with closing(context.admin):
                task = SimpleNamespace(owner=Owner(f"{deployment.group}/0", 5, 5000))
                scorer = SimpleNamespace(running={0: task}, exclusively=exclusively, still_owns=still_owns)
                scorer.corrections = CorrectionLog(context)
                await RuleCleaner(context, scorer).clean()
                await producer.flush()

    return lambda **hooks: asyncio.run(cleaning(**hooks))


def test_only_this_workers_long_lapsed_rules_are_deleted(deployment, clean):
    old = {"lasts": -2 * DAY, "age": 2 * DAY}
    publish(deployment, "lapsed", **old)
    for site in "abcdefgh":
        publish(deployment, f"0.1.0-{site}", **old, writer=None, incident="0.1.0", site=site)
    publish(deployment, "in-force", lasts=60, age=9 * DAY)
    publish(deployment, "just-lapsed", lasts=-3600, age=9 * DAY)
    publish(deployment, "from-an-old-log", lasts=-9 * DAY)
    publish(deployment, "renewed", **old)
    publish(deployment, "renewed", lasts=60)
    publish(deployment, "another-workers", **old, writer="{group}/1")
    publish(deployment, "another-groups", **old, writer="other/0")
    publish(deployment, "a-persons", **old, writer=None)
    deployment.produce("rules", [b"nonsense"], key=b"nonsense")
    before = kept(deployment)
    clean()
    deleted = before - kept(deployment)
    released = {name for name in deleted if name.startswith("0.1.0")}
    assert deleted - released == {"lapsed"}
    assert 0 < len(released) < 8, "the other sites are the other worker's"
    count = deployment.count("rules")
    clean()
    assert deployment.count("rules") == count, "a restart repeats no tombstone"


def test_a_renewal_or_a_rebalance_at_the_last_moment_stops_the_tombstone(deployment, clean):
    publish(deployment, "r", lasts=-2 * DAY, age=2 * DAY)
    clean(confirm=lambda: False)
    clean(before_lock=lambda: publish(deployment, "r", lasts=600))
    assert [bool(record.value) for record in deployment.records("rules")] == [True, True]


def test_a_paused_workers_tombstone_is_ignored_and_undone_but_a_persons_is_not(deployment, clean):
    def pause_while_the_next_owner_renews():
        publish(deployment, "r", lasts=600)
        return True

    publish(deployment, "r", lasts=-2 * DAY, age=2 * DAY)
    clean(confirm=pause_while_the_next_owner_renews)
    publish(deployment, "withdrawn", lasts=600)
    deployment.produce("rules", [None], key=b"withdrawn")
    assert kept(deployment) == set()
    with closing(RulesTopic(deployment.settings.kafka, pytest.fail)) as topic:
        assert [rule.id for rule in topic.book.in_force()] == ["r"]
    clean()
    assert kept(deployment) == {"r"}
    records = deployment.records("rules")
    assert records[-1].value == records[1].value


def test_a_paused_workers_rule_is_ignored_and_undone(deployment, clean):
    def in_force():
        with closing(RulesTopic(deployment.settings.kafka, pytest.fail)) as topic:
            return {rule.id for rule in topic.book.in_force()}

    for name, lasts in [("withdrawn", -1), ("renewed", 600), ("of-a-new-group", -1), ("by-a-slow-clock", -1)]:
        publish(deployment, name, lasts, owner=b"5/5000")
    publish(deployment, "withdrawn", lasts=600, owner=b"4/4000")
    publish(deployment, "renewed", lasts=-1, owner=b"4/4000")
    publish(deployment, "of-a-new-group", lasts=600, owner=b"1/6000")
    publish(deployment, "by-a-slow-clock", lasts=600, owner=b"6/4000")
    assert in_force() == {"renewed", "of-a-new-group", "by-a-slow-clock"}
    clean()
    clean()
    repairs = {each.key: json.loads(each.value) for each in deployment.records("rules")[8:]}
    assert repairs[b"renewed"] == deployment.values("rules")[1]
    assert repairs[b"withdrawn"]["until"] == repairs[b"withdrawn"]["from"]
    assert (deployment.count("rules"), in_force()) == (10, {"renewed", "of-a-new-group", "by-a-slow-clock"})


def test_a_worker_deletes_its_own_rules_and_kafka_then_drops_them(deployment, traffic):
    quick = {"segment.ms": "100", "min.cleanable.dirty.ratio": "0", "delete.retention.ms": "0"}
    deployment.create("rules", config={"cleanup.policy": "compact"} | quick)
    deployment.flags["kafka.partitions"] = 2
    publish(deployment, "in-force", lasts=3600)
    deployment.send_log(traffic.part(0, traffic.mid_attack))
    worker = deployment.worker(KEEP_NOTHING)
    worker.until(lambda: deployment.committed() == traffic.mid_attack, "the verdicts")
    assert deployment.count("rules") > 1
    worker.until(lambda: kept(deployment) == {"in-force"}, "the tombstones")
    worker.stop()

    def is_compacted():
        publish(deployment, "in-force", lasts=3600)  # Kafka leaves the newest segment alone.
        return {record.key for record in deployment.records("rules")} == {b"in-force"}

    until(is_compacted, "compaction")
