import asyncio
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from kafka import errors

from tailsift.bus.admin import Admin
from tailsift.bus.topics import ensure_topics
from tailsift.errors import TailsiftError
from tailsift.settings import load_settings
from tests.bus.deployment import TAILSIFT


def ensure_all(deployment):
    return ensure_topics(deployment.settings.kafka, deployment.settings.kafka.topics)


def test_workers_that_start_together_agree_and_follow_an_existing_topic(deployment):
    deployment.create("requests", partitions=5)
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(ensure_all, [deployment] * 2)
    assert first == second
    assert first[deployment.topic("changelog")].partitions == 5


@pytest.mark.parametrize(
    ("kind", "partitions", "config", "message"),
    [
        ("changelog", 2, {"cleanup.policy": "compact"}, "must have as many"),
        ("changelog", 1, {"cleanup.policy": "compact,delete"}, "set it to compact"),
        ("checkpoints", 1, {}, "retention.ms=604800000.*set it to -1"),
        ("corrections", 1, {}, "retention.ms=604800000.*set it to -1"),
        ("merged", 1, {"cleanup.policy": "compact"}, "set it to delete"),
    ],
)
def test_a_topic_that_would_lose_state_is_refused(deployment, kind, partitions, config, message):
    deployment.create(kind, partitions, config)
    with pytest.raises(TailsiftError, match=message):
        ensure_all(deployment)


def test_an_admin_request_is_retried_for_a_missing_leader_but_not_for_a_refusal(deployment):
    faults = [
        errors.TopicAuthorizationFailedError(),
        errors.NotCoordinatorError(),
        errors.UnknownBrokerIdError(-1),
    ]

    def request(_):
        raise faults.pop()

    with (
        closing(Admin(deployment.settings.kafka)) as admin,
        pytest.raises(TailsiftError, match="Authorization"),
    ):
        asyncio.run(admin.call(request))


def test_a_managed_broker_gets_the_settings_that_it_accepts(deployment, local_broker, traffic):
    deployment.flags["kafka.group"] = f"{deployment.group}.managed"
    deployment.send_log(traffic.part(0, 10))
    worker = deployment.worker()
    worker.until(lambda: deployment.count("verdicts") == 10, "the verdicts")
    worker.stop()
    assert "in place of segment.ms=3600000, which it refused" in worker.said
    assert deployment.config("managed.changelog", "cleanup.policy") == "compact"
    assert deployment.config("managed.changelog", "min.cleanable.dirty.ratio") == "0.1"
    assert deployment.config("managed.checkpoints", "retention.ms") == "-1"


def test_no_topic_is_made_without_a_setting_that_keeps_the_state(deployment, local_broker):
    deployment.flags["kafka.group"] = f"{deployment.group}.locked"
    with pytest.raises(TailsiftError, match=r"would not create.*does not let you set cleanup.policy"):
        ensure_all(deployment)
    assert not [name for name in deployment.admin.list_topics() if f"{deployment.group}.locked" in name]


def test_a_refused_creation_gives_the_brokers_reason(deployment):
    deployment.flags["kafka.replicas"] = 3
    with pytest.raises(TailsiftError, match=r"would not create.*only 1 broker"):
        ensure_all(deployment)


@pytest.mark.parametrize(("command", "listens"), [("ship", False), ("worker", True)])
def test_a_broker_that_refuses_or_never_answers_is_one_clear_line(command, listens, tmp_path):
    log = tmp_path / "access.log"
    log.write_text('192.0.2.1 - - [04/Nov/2025:09:00:00 +0000] "GET / HTTP/1.1" 200 5 "-" "curl"\n')
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        if listens:
            ours.listen()
        address = f"127.0.0.1:{ours.getsockname()[1]}"
        files = [log] if command == "ship" else []
        options = ["--broker", address, "--set=kafka.connect_seconds=0.5"]
        done = subprocess.run([TAILSIFT, command, *files, *options], capture_output=True, text=True)
    assert done.returncode == 1
    assert f"no Kafka broker answered at {address}" in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("broker", "kafka.example", "HOST:PORT"),
        ("broker", "kafka://kafka.example:9092", "HOST:PORT"),
        ("broker", "kafka.example:9092,kafka.example:99999", "99999"),
        ("verdicts_topic", "tailsift.requests", "both called"),
        ("username", "worker", "kafka.password or kafka.password_file"),
        ("key_file", "key.pem", "needs kafka.cert_file"),
        ("rules_topic", "my rules", "kafka.rules_topic"),
    ],
)
def test_settings_that_cannot_work_are_refused(key, value, message):
    with pytest.raises(TailsiftError, match=message):
        load_settings(None, {f"kafka.{key}": value}, {})
