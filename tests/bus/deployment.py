"""A group and topics of a test's own, and real `tailsift` processes that use them."""

import asyncio
import contextlib
import functools
import http.client
import json
import re
import secrets
import subprocess
import sysconfig
import time
from pathlib import Path

import aiokafka
import pytest
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.admin import ConfigResource, MemberToRemove
from kafka.errors import KafkaError
from prometheus_client.parser import text_string_to_metric_families

from tailsift.bus import shipping
from tailsift.bus.producer import open_producer
from tailsift.bus.topics import ensure_topics
from tailsift.formats import read_logs
from tailsift.settings import load_settings
from tests.broker import HOST, free_ports

TAILSIFT = str(Path(sysconfig.get_path("scripts"), "tailsift"))
KINDS = ("requests", "verdicts", "incidents", "rules", "rejects", "merged", "changelog", "checkpoints")
KINDS += ("corrections", "status", "watermarks")
PATIENCE = 180  # Only a failing test waits this long. A worker may have to compile, on a busy machine.


def until(condition, what, patience=PATIENCE):
    deadline = time.monotonic() + patience
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return result


def get(port, path, **headers):
    """(None, "") while nothing listens."""
    with contextlib.closing(http.client.HTTPConnection(HOST, port, timeout=PATIENCE)) as connection:
        try:
            connection.request("GET", path, headers=headers)
        except ConnectionRefusedError:
            return None, ""
        answer = connection.getresponse()
        return answer.status, answer.read().decode()


def metric(text, name, **labels):
    """The sum of the samples that have these labels."""
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    return sum(each.value for each in samples if each.name == name and labels.items() <= each.labels.items())


def listening_sockets(pid):
    if not Path("/proc/net/tcp").exists():
        pytest.skip("needs Linux's /proc")
    tables = [path.read_text().splitlines()[1:] for path in Path(f"/proc/{pid}/net").glob("tcp*")]
    rows = [line.split() for table in tables for line in table]
    held = set()
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):  # The process may have closed it since.
            held.add(path.readlink().name)
    ours = [row for row in rows if f"socket:[{row[9]}]" in held]
    assert ours, "the worker's connections to the broker should show"
    return [row[1] for row in ours if row[3] == "0A"]


class Worker(subprocess.Popen):
    def __init__(self, command, log, **options):
        self.log = log
        with log.open("wb") as output:
            super().__init__(command, stdout=output, stderr=output, cwd=log.parent, **options)

    @property
    def said(self):
        return self.log.read_text()

    @property
    def partitions(self):
        """Those that it was last assigned."""
        return json.loads(["[]", *re.findall(r"assigned partitions (\[.*?\])", self.said)][-1])

    def until(self, condition, what):
        """A condition that has held is not asked again, because it may hold for only a while."""

        def holds():
            has_ended, result = self.poll() is not None, condition()
            assert result or not has_ended, f"the worker ended before {what}:\n{self.said}"
            return result

        until(holds, f"{what}; see {self.log}")

    def stop(self):
        self.terminate()
        assert self.wait(PATIENCE) == 0, self.said

    def failure(self):
        assert self.wait(PATIENCE) == 1, self.said
        return self.said


class Deployment:
    spares = None  # With none, each worker is the installed command.

    def __init__(self, address, folder):
        self.address, self.folder, self.group = address, folder, f"test-{secrets.token_hex(4)}"
        self.flags = {"kafka.group": self.group, "kafka.partitions": 1, "kafka.connect_seconds": 60}
        self.flags["kafka.session_seconds"] = 30  # A busy machine must not cause a rebalance.
        self.flags["console.listen"] = "off"  # Its default port is fixed.
        self.flags |= {f"kafka.{kind}_topic": self.topic(kind) for kind in KINDS[:5]}
        self._workers = []
        self._connect()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for worker in self._workers:
            worker.kill()
            worker.wait()
        with contextlib.suppress(KafkaError):  # A broker with few topics is quicker to answer and to restart.
            self.admin.delete_topics([name for name in self.admin.list_topics() if self.group in name])
        self._disconnect()

    def reconnect(self):
        """After a broker's restart."""
        self._disconnect()
        self._connect()

    def _connect(self):
        self.admin = KafkaAdminClient(bootstrap_servers=self.address)
        self._consumer = KafkaConsumer(bootstrap_servers=self.address, allow_auto_create_topics=False)

    def _disconnect(self):
        self._consumer.close()
        self.admin.close()

    @property
    def settings(self):
        return load_settings(None, {"kafka.broker": self.address} | self.flags, {})

    def topic(self, kind):
        return f"{self.group}.{kind}"

    def ship(self, *files):
        return self.run("ship", *files)

    def run(self, *arguments, status=0):
        command = [TAILSIFT, arguments[0], *self._options(), *arguments[1:]]
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        assert done.returncode == status, done.stdout
        return done.stdout

    def send_log(self, log):
        """As `ship`, without the time that a process takes to start."""
        shipping.ship(read_logs([log], self.settings), self.settings)

    def send_unkeyed(self, lines):
        """As a log shipper sends them: with no key, and to each partition in turn."""

        async def send():
            async with open_producer(kafka, {topic.name: topic}) as producer:
                for start in range(0, len(lines), step := 500 * topic.partitions):
                    for number in range(topic.partitions):
                        values = lines[start + number : start + step : topic.partitions]
                        await producer.send(topic.name, number, values)
                    await producer.flush()

        kafka = self.settings.kafka
        (topic,) = ensure_topics(kafka, [kafka.requests_topic]).values()
        asyncio.run(send())

    def listen(self):
        """Give the next worker a port, and return a function that gets a path's status and text from it."""
        (port,) = free_ports(1)
        self.flags["worker.listen"] = port
        return functools.partial(get, port)

    def worker(self, prelude=""):
        """`prelude` is Python that the process runs first."""
        arguments, log = ["worker", *self._options()], self.folder / f"worker-{len(self._workers)}.log"
        if self.spares or prelude:
            self._workers.append(self.spares.take(arguments, prelude, log))
        else:
            self._workers.append(Worker([TAILSIFT, *arguments], log))
        return self._workers[-1]

    def kill_all(self):
        """With `kill -9`. The group is then told, so that no successor waits out their sessions."""
        for worker in self._workers:
            worker.kill()
            worker.wait()
        members = self.admin.describe_groups([self.group])[self.group]["members"]
        if members:
            self.admin.remove_group_members(
                self.group, [MemberToRemove(each["member_id"]) for each in members]
            )

    def create(self, kind, partitions=1, config=None):
        topic = {"num_partitions": partitions, "replication_factor": 1, "configs": config or {}}
        self.admin.create_topics({self.topic(kind): topic}, wait_for_metadata=True)

    def delete(self, kind):
        self.admin.delete_topics([self.topic(kind)])
        until(lambda: not self.partitions(kind), "the topic's deletion")

    def produce(self, kind, values, **fields):
        # A new partition may refuse the first batch and take the second, and then the first can never follow.
        options = {"linger_ms": 20, "batch_size": 500_000, "max_in_flight_requests_per_connection": 1}
        producer = KafkaProducer(bootstrap_servers=self.address, **options)
        deliveries = [producer.send(self.topic(kind), value, **fields) for value in values]
        producer.close()
        assert all(delivery.succeeded() for delivery in deliveries)

    def config(self, kind, name):
        resource = ConfigResource("topic", self.topic(kind), [name])
        return self.admin.describe_configs([resource], config_filter="all")["topic"][resource.name][name][
            "value"
        ]

    def partitions(self, kind):
        (found,) = self.admin.describe_topics([self.topic(kind)])
        return [TopicPartition(found["name"], number) for number in range(len(found["partitions"]))]

    def ends(self, kind):
        partitions = self.partitions(kind)
        return self._consumer.end_offsets(partitions) if partitions else {}

    def count(self, kind):
        return sum(self.ends(kind).values())

    def committed(self, kind="requests", group=None):
        group = group or self.group
        try:
            offsets = self.admin.list_group_offsets({group: None})[group]
        except KafkaError as error:
            if not error.retriable:
                raise
            return -1  # the broker has yet to load the group
        return sum(
            committed.offset for place, committed in offsets.items() if place.topic == self.topic(kind)
        )

    def members(self):
        """How many the group has, once it has settled."""
        try:
            found = self.admin.describe_groups([self.group])[self.group]
        except KafkaError as error:
            if not error.retriable:
                raise
            return 0
        return len(found["members"]) if found["group_state"] == "Stable" else 0

    def saved(self):
        """The manifests that are in force, oldest first."""
        latest = {record.key: record.value for record in self.records("changelog")}
        return [json.loads(value) for value in latest.values() if value]

    def records(self, kind):
        """All of a topic, partition by partition."""
        return asyncio.run(_read(self.address, self.ends(kind)))

    def values(self, kind):
        return [json.loads(record.value) for record in self.records(kind)]

    def _options(self):
        return [
            "--broker",
            self.settings.kafka.broker,
            *(f"--set={key}={value}" for key, value in self.flags.items()),
        ]


async def _read(address, ends):
    # aiokafka reads several times faster than kafka-python.
    if not ends:
        return []
    found = {aiokafka.TopicPartition(*partition): [] for partition in sorted(ends)}
    options = {"auto_offset_reset": "earliest", "fetch_max_wait_ms": 10}
    async with aiokafka.AIOKafkaConsumer(bootstrap_servers=address, **options) as consumer:
        consumer.assign(list(found))
        for partition, records in found.items():
            while await consumer.position(partition) < ends[partition]:
                records += (await consumer.getmany(partition, timeout_ms=100)).get(partition, [])
    return [record for records in found.values() for record in records]
