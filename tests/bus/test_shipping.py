import json
import re
import time
from collections import defaultdict

import polars as pl
import pytest
from kafka.partitioner import murmur2

from tailsift.bus.shipping import ship
from tailsift.engine import shard_of
from tailsift.errors import TailsiftError
from tailsift.formats import read_logs
from tests.bus.deployment import TAILSIFT, Worker
from tests.bus.traffic import SITES
from tests.conftest import ROOT
from tests.formats.samples import line


@pytest.mark.parametrize("partitions", [4, 5])
def test_a_shard_stays_in_one_partition_and_in_order(deployment, traffic, partitions):
    deployment.flags["kafka.partitions"] = partitions
    settings = deployment.settings
    ship(read_logs([traffic.part(0, 5000)], settings), settings)
    shards = dict(zip(SITES, shard_of(pl.Series(SITES), settings.state.shards), strict=True))
    expected = defaultdict(list)
    for event in map(json.loads, traffic.lines[:5000]):
        expected[shards[event.get("site", "")] % partitions].append(event)
    found = defaultdict(list)
    for record in deployment.records("requests"):
        found[record.partition].append(event := json.loads(record.value))
        assert record.key.decode() == event.get("site", "")
        if settings.state.shards % partitions == 0:
            assert record.partition == (murmur2(record.key) & 0x7FFFFFFF) % partitions
    assert found == expected


def test_a_broker_that_stops_answering_is_an_error(deployment, traffic, frozen_broker):
    deployment.flags["kafka.ship_wait_seconds"] = 4
    (batch,) = read_logs([traffic.part(0, 10)], deployment.settings)

    def batches():
        yield batch
        with frozen_broker():
            yield batch

    source = batches()
    try:
        with pytest.raises(TailsiftError, match="has not answered for 4 s"):
            ship(source, deployment.settings)
    finally:
        source.close()


def test_follow_loses_no_line_to_a_rotation_a_kill_or_a_broker_that_hangs(
    deployment, frozen_broker, tmp_path
):
    log, shippers = tmp_path / "access.log", []

    def write(numbers):
        with log.open("ab") as file:
            file.writelines(line(f"GET /{number} HTTP/1.1") + b"\n" for number in numbers)

    def follow(count):
        command = [TAILSIFT, "ship", "--follow", log, "--state", tmp_path / "state", *deployment._options()]
        shippers.append(Worker(command, tmp_path / f"shipper-{len(shippers)}.txt"))
        shippers[-1].until(lambda: len(shipped()) == count, f"{count} requests")
        return shippers[-1]

    def shipped():
        return {(each["url"], each["id"]) for each in deployment.values("requests")}

    deployment.create("requests")
    write(range(10))
    try:
        shipper = follow(10)
        with frozen_broker():
            write(range(10, 20))
            time.sleep(1)  # it reads these, and waits for the broker
            shipper.kill()
            shipper.wait()
        write(range(20, 30))
        log.rename(tmp_path / "access.log.1")
        write(range(30, 40))
        shipper = follow(40)
        write([40])
        shipper.until(lambda: len(shipped()) == 41, "a new line")
        shipper.stop()
        before = deployment.count("requests")
        write([41])
        follow(42).stop()
    finally:
        for shipper in shippers:
            shipper.kill()
    assert {url for url, _ in shipped()} == {f"/{number}" for number in range(42)}
    assert deployment.count("requests") == before + 1


@pytest.mark.parametrize(
    "key", ["backoff.init", "backoff.max", "prospector.scanner.check_interval", "queue.mem.flush.timeout"]
)
def test_filebeat_is_left_none_of_its_long_waits(key):
    text = (ROOT / "deploy" / "shippers" / "filebeat.yml").read_text()
    assert 0 < float(re.search(rf"^ *{re.escape(key)}: ([\d.]+)s$", text, re.MULTILINE)[1]) <= 1
