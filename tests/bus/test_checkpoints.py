import asyncio
import contextlib
import dataclasses
import json

import msgspec
import pytest

from tailsift.bus.admin import Admin
from tailsift.bus.checkpoints import CheckpointStore, Manifest, Position
from tailsift.bus.producer import open_producer
from tailsift.bus.topics import ensure_topics
from tailsift.engine import Engine, saving
from tailsift.errors import TailsiftError
from tailsift.formats import parse_records
from tests.engine import version_1
from tests.engine.driving import frame, share_stopped


def table_of(records):
    """What recovery makes of a changelog."""
    latest = {record.key: record.value for record in records}
    return {key: value for key, value in latest.items() if value is not None}


class Writer:
    """A worker whose state after `n` steps is that of the first `500 n` requests."""

    def __init__(self, store, lines):
        self.store, self.saved, self._lines = store, None, lines

    def engine(self, steps):
        engine, lines = Engine(self.store.settings), self._lines[: 500 * steps]
        engine.process(
            parse_records(lines, self.store.settings, partition=0, offsets=range(len(lines))).requests
        )
        return engine

    async def begin(self, steps):
        manifest = self.store.begin(0, Position(steps))
        for number, shard in self.engine(steps).shards.items():
            await self.store.add(0, manifest, saving.snapshot(number, shard, self.store.settings))
        return manifest

    async def save(self, steps, begun=None):
        manifest = begun or await self.begin(steps)
        await self.store.finish(0, manifest, self.saved)
        self.saved = manifest

    async def load(self):
        """The number of steps, which the state must bear out."""
        self.saved, engine, _ = await self.store.load(0)
        steps = self.saved.position.progress
        for shard, expected in zip(engine.shards.values(), self.engine(steps).shards.values(), strict=True):
            assert shard.state.terms.rows.tobytes() == expected.state.terms.rows.tobytes()
        return steps


@pytest.fixture
def run(deployment, traffic):
    """Runs a scenario, which is given a function that makes a writer with the table as it then is."""
    deployment.flags |= {"kafka.batch_bytes": 16_384, "state.shards": 2, "state.terms_per_shard": 8192}
    deployment.flags |= {"state.clients_per_shard": 1024, "state.sites_per_shard": 3}
    settings = deployment.settings
    topics = ensure_topics(settings.kafka, [settings.kafka.requests_topic, *settings.kafka.own_topics])

    async def running(scenario):
        async with open_producer(settings.kafka, topics) as producer:
            with contextlib.closing(Admin(settings.kafka)) as admin:

                async def writer():
                    table = table_of(await asyncio.to_thread(deployment.records, "changelog"))
                    return Writer(CheckpointStore(settings, producer, admin, table), traffic.lines)

                await scenario(writer)

    return lambda scenario: asyncio.run(running(scenario))


def test_a_manifest_keeps_its_stored_field_names():
    stored = {"progress": 9, "identity": "a", "offsets": [4], "cut": 3, "merged_identity": "b", "merged": 5}
    stored = {"format": 1, "key": "0/9/x", "position": stored, "shards": [[7, "ab"]], "first": 1, "end": 2}
    manifest = msgspec.convert(stored, Manifest)
    assert manifest.position == Position(
        progress=9, requests_topic_id="a", offsets=[4], switch_offset=3, merged_topic_id="b", merged_offset=5
    )
    written = json.loads(msgspec.json.encode(manifest))
    written["position"] = {
        name: written["position"][name] for name in stored["position"]
    }  # it has new ones too
    assert written == stored | {"settings": None}


def test_the_latest_finished_checkpoint_counts_and_two_are_kept(deployment, run):
    async def scenario(writer):
        first = await writer()
        assert await first.store.load(0) is None
        for steps in (1, 2, 3, 4):
            await first.save(steps)
        await first.begin(5)  # and then it is killed
        assert await (await writer()).load() == 4

    run(scenario)
    third, fourth = deployment.saved()
    assert fourth["end"] - fourth["first"] > len(fourth["shards"]) == 2, "a shard should need several chunks"
    assert deployment.records("checkpoints")[0].offset == third["first"]
    assert deployment.records("changelog")[-1].value is not None


def test_a_writer_that_lost_the_partition_spoils_nothing(deployment, run):
    async def scenario(writer):
        old_owner = await writer()
        await old_owner.save(1)
        paused = await old_owner.begin(9)
        new_owner = await writer()
        await new_owner.load()
        mixed = await new_owner.begin(2)
        await new_owner.save(2, mixed)
        await new_owner.save(3)
        await old_owner.save(9, paused)  # its chunks are gone by now
        successor = await writer()
        assert await successor.load() == 3
        for steps in (10, 11):
            await successor.save(steps)

    run(scenario)
    assert [manifest["position"]["progress"] for manifest in deployment.saved()] == [10, 11]


def test_two_writers_chunks_may_alternate(run):
    async def scenario(writer):
        one, other = await writer(), await writer()
        begun = [one.store.begin(0, Position(3)), other.store.begin(0, Position(2))]
        engines = [one.engine(3), other.engine(2)]
        for number in engines[0].shards:  # They keep in step, or one could finish before the other began.
            await asyncio.gather(
                *(
                    each.store.add(
                        0, manifest, saving.snapshot(number, engine.shards[number], engine.settings)
                    )
                    for each, manifest, engine in zip((one, other), begun, engines, strict=True)
                )
            )
        await asyncio.gather(one.save(3, begun[0]), other.save(2, begun[1]))
        assert one.saved.first < other.saved.end
        assert other.saved.first < one.saved.end
        assert await (await writer()).load() == 3

    run(scenario)


def test_requests_that_wait_for_another_merger_are_saved_and_their_blocks_kept(deployment, run):
    deployment.produce("merged", [b"block"] * 9)

    async def scenario(writer):
        owner = await writer()
        merged_id = owner.store.producer.topics[deployment.topic("merged")].id
        for steps in (1, 2):
            manifest = await owner.begin(steps)
            manifest.position = Position(steps, merged_topic_id=merged_id, merged_offset=7, waiting_from=4)
            await owner.store.add_packed(0, manifest, b"waiting" * 5000)
            await owner.save(steps, manifest)
        assert (await owner.load(), (await owner.store.load(0)).waiting) == (2, b"waiting" * 5000)

    run(scenario)
    assert deployment.records("merged")[0].offset == 4


def test_damage_is_noticed_and_never_taken_for_an_empty_state(run):
    async def scenario(writer):
        owner = await writer()
        await owner.save(1)
        await owner.save(2)
        table = owner.store.table
        older, newer = sorted(table)
        manifest = json.loads(table[newer])
        manifest["shards"][-1][1] = "0" * 64
        table[newer] = json.dumps(manifest).encode()
        assert await owner.load() == 1
        table[older] = b"{"
        with pytest.raises(TailsiftError, match="damaged"):
            await owner.load()
        table[older] = b'{"format": 2}'
        with pytest.raises(TailsiftError, match="format 2"):
            await owner.load()

    run(scenario)


def test_a_checkpoint_of_version_1_opens_and_its_attack_goes_on_being_stopped(deployment, run):
    deployment.flags |= {f"state.{key}": value for key, value in version_1.STATE.items()}
    deployment.flags |= {"state.sites_per_shard": 5}

    async def scenario(writer):
        store = dataclasses.replace((await writer()).store, settings=deployment.settings)
        manifest = store.begin(0, Position(version_1.CUT))
        for packed in version_1.saved()["shards"]:
            await store.add_packed(0, manifest, packed)
        await store.finish(0, manifest, None)

        manifest, engine, _ = await dataclasses.replace((await writer()).store, settings=store.settings).load(
            0
        )
        rest = version_1.requests()[manifest.position.progress :][:100]
        assert share_stopped(rest, engine.process(frame(rest)).verdicts["action"], "scraper") > 0.95

    run(scenario)
