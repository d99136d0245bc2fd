"""Each override of Faust's consumer, with a handler that only records what it is given."""

import asyncio
import contextlib
import threading

import aiokafka
import pytest
from kafka import KafkaConsumer, KafkaProducer, TopicPartition

from tailsift.bus.consumers import build_app
from tailsift.bus.topics import ensure_topics
from tailsift.errors import TailsiftError
from tests.bus.deployment import PATIENCE, until

VALUES = [b"%d" % number for number in range(500)]


class RecordingHandler:
    topic = None

    def __init__(self, start=0):
        self.start, self.offset, self.fetches, self.slices, self.is_busy = start, None, [], [], False

    def assign(self, table, partitions, generation):
        self.assigned, self.offset = (dict(table), partitions), self.start

    async def suspend(self):
        self.offset = None

    async def salvage(self):
        self.is_salvaged = True

    def next_offsets(self):
        return {} if self.offset is None else {aiokafka.TopicPartition(self.topic, 0): self.offset}

    def on_poll(self, lags, is_connected):
        pass

    async def handle(self, fetch):
        self.slices += fetch.slices()
        self.fetches.append(fetch)
        self.offset = fetch.end

    @property
    def values(self):
        return [value for part in self.slices for value in part.values]


@pytest.fixture
def run(deployment, tmp_path, monkeypatch):
    """Runs the app until the condition holds or it crashes, and then awaits `then`."""
    monkeypatch.chdir(tmp_path)
    kafka = deployment.settings.kafka
    ensure_topics(kafka, [kafka.requests_topic, *kafka.own_topics])

    async def serve(handler, condition, then):
        app, handler.topic = build_app(kafka, handler), kafka.requests_topic
        starting = asyncio.create_task(app.start())
        try:
            async with asyncio.timeout(PATIENCE):
                while not (condition() or app.crash_reason):
                    await asyncio.sleep(0.02)
                if then:
                    await then(app)
        finally:
            await app.stop()
            starting.cancel()
        return app

    return lambda handler, condition, then=None: asyncio.run(serve(handler, condition, then))


def test_a_whole_fetch_is_one_event_and_faust_commits_nothing(deployment, run, tmp_path, monkeypatch):
    monkeypatch.setenv("BROKER_SESSION_TIMEOUT", "not for Faust")
    deployment.produce("requests", [*VALUES, None], key=b"site")
    handler = RecordingHandler()
    run(handler, lambda: handler.fetches, then=lambda app: app.consumer.commit())
    (fetch,) = handler.fetches
    assert (fetch.start, fetch.end, list(handler.slices[0].offsets)) == (0, 501, list(range(501)))
    assert handler.values == [*VALUES, b""]
    assert deployment.committed() == 0
    assert list(tmp_path.iterdir()) == []


def test_reading_starts_where_the_recovered_state_says_not_at_the_commit(deployment, run):
    deployment.produce("requests", VALUES)
    deployment.produce("changelog", [b"first"] * 300 + [b"last"], key=b"key")
    first = RecordingHandler()
    run(
        first,
        lambda: first.fetches,
        then=lambda app: app.commit_sources({aiokafka.TopicPartition(first.topic, 0): (400, "")}),
    )
    assert deployment.committed() == 400
    second = RecordingHandler(start=100)
    run(second, lambda: second.fetches)
    assert second.assigned == ({b"key": b"last"}, {0})
    assert second.values == VALUES[100:]


def test_a_fetch_that_the_handler_did_not_take_comes_again(deployment, run):
    class Forgetful(RecordingHandler):
        async def handle(self, fetch):
            await super().handle(fetch)
            self.offset = {1: 0, 2: 250, 3: 100}.get(len(self.fetches), fetch.end)

    deployment.produce("requests", VALUES)
    handler = Forgetful()
    run(handler, lambda: len(handler.fetches) == 4)
    assert handler.values == VALUES + VALUES + VALUES[250:] + VALUES[100:]


def test_nothing_more_is_taken_in_while_the_handler_is_busy(deployment, run):
    class Stuck(RecordingHandler):
        async def handle(self, fetch):
            self.is_busy = True
            self.fetches.append(fetch)
            await released.wait()

    async def linger(app):
        await asyncio.sleep(1.5)
        handed.append(app.consumer.last_fetch)
        handed.append(await app.consumer.position(TopicPartition(deployment.topic("requests"), 0)))
        await handler.suspend()
        released.set()  # Otherwise Faust waits ten seconds for the agent when it stops.

    deployment.produce("requests", [bytes(100_000)] * 200)
    handler, handed, released = Stuck(), [], asyncio.Event()
    run(handler, lambda: handler.fetches, then=linger)
    (fetch,) = handler.fetches
    assert handed == [fetch, fetch.end]
    assert fetch.end < 50


def test_aborted_transactions_are_left_out_and_their_markers_passed(deployment, run):
    producer = KafkaProducer(bootstrap_servers=deployment.address, transactional_id=deployment.group)
    producer.init_transactions()
    for value, keep in [(b"a", True), (b"b", False), (b"c", True), (b"d", False)]:
        producer.begin_transaction()
        producer.send(deployment.topic("requests"), value).get()
        producer.commit_transaction() if keep else producer.abort_transaction()
    producer.close()
    handler = RecordingHandler()
    run(handler, lambda: handler.offset == 8)
    assert handler.values == [b"a", b"c"]
    assert [offset for part in handler.slices for offset in part.offsets] == [0, 4]


def test_records_that_kafka_deleted_unread_are_reported(deployment, run):
    deployment.produce("requests", VALUES[:300])
    deployment.produce("requests", VALUES[300:])
    deployment.admin.delete_records({TopicPartition(deployment.topic("requests"), 0): 300})
    handler = RecordingHandler(start=100)
    run(handler, lambda: handler.offset == 500)
    assert handler.values == VALUES[300:]
    assert sum(fetch.lost for fetch in handler.fetches) == 200


def test_a_topic_shorter_than_the_state_is_a_fault(deployment, run):
    deployment.produce("requests", VALUES)
    handler = RecordingHandler(start=900)
    app = run(handler, lambda: handler.fetches)
    assert isinstance(app.crash_reason, TailsiftError)
    assert "no longer reaches offset 900" in str(app.crash_reason)
    assert handler.is_salvaged


def test_every_compression_is_read_and_unpacked_a_slice_at_a_time(deployment, run):
    codecs, values = ["gzip", "lz4", "snappy", "zstd"], [b"%05d" % number * 400 for number in range(1000)]

    async def send(codec):
        options = {
            "bootstrap_servers": deployment.address,
            "compression_type": codec,
            "max_batch_size": 4 << 20,
        }
        async with aiokafka.AIOKafkaProducer(**options) as producer:
            for _ in range(2):
                batch = producer.create_batch()
                assert all(batch.append(key=None, value=value, timestamp=None) for value in values)
                await (await producer.send_batch(batch, deployment.topic("requests"), partition=0))

    for codec in codecs:
        asyncio.run(send(codec))
    handler = RecordingHandler()
    run(handler, lambda: handler.offset == 8000)
    assert handler.values == values * 8
    assert len(handler.fetches) == 1
    assert [part.value_bytes <= (4 << 20) + 2000 for part in handler.slices] == [True] * 4


def test_a_coordinator_error_is_a_fault_not_a_silence(deployment, run):
    """A member that speaks another protocol makes the coordinator refuse the worker."""
    finished = threading.Event()

    def other_member():
        options = {"bootstrap_servers": deployment.address, "group_id": deployment.group}
        with contextlib.closing(KafkaConsumer(deployment.topic("requests"), **options)) as consumer:
            while not finished.is_set():
                consumer.poll(100)

    thread = threading.Thread(target=other_member)
    thread.start()
    try:
        # Only its membership matters. If it joins before it knows the topic, it is assigned nothing.
        until(lambda: deployment.members() == 1, "the other member")
        app = run(RecordingHandler(), lambda: False)
    finally:
        finished.set()
        thread.join()
    assert "InconsistentGroupProtocol" in str(app.crash_reason)
