"""Compressed batches that unpack to far more than they take in Kafka."""

import asyncio
import random
import struct
import tracemalloc
from collections import deque
from itertools import chain
from pathlib import Path

import aiokafka
import cramjam
import pytest
from aiokafka import codec
from aiokafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder
from aiokafka.record.legacy_records import LegacyRecordBatchBuilder
from aiokafka.record.memory_records import MemoryRecords
from aiokafka.record.util import calc_crc32c

from tailsift.bus import compression
from tailsift.bus.fetches import Fetch
from tailsift.settings import Settings

MIB = 1 << 20
# Each has its number in Kafka, and a function that packs. Java cuts Snappy into blocks; librdkafka does not.
CODECS = {
    "gzip": (1, lambda data: codec.gzip_encode(data, 1)),
    "snappy in blocks": (2, codec.snappy_encode),
    "snappy": (2, cramjam.snappy.compress_raw),
    "lz4": (3, lambda data: codec.lz4_encode(bytes(data), 0)),
    "zstd": (4, lambda data: codec.zstd_encode(data, 1)),
}


def batch_of(name, records):
    """The bytes of a batch of (key, value, headers)."""
    builder = DefaultRecordBatchBuilder(2, 0, 0, -1, -1, -1, 2**31 - 1)
    for offset, record in enumerate(records):
        builder.append(offset, 1000 + offset, *record)
    return packed(name, (plain := builder.build())[:61], memoryview(plain)[61:])


def packed(name, header, body):
    number, pack = CODECS[name]
    data = bytearray(header) + bytes(pack(body))
    data[22] |= number
    struct.pack_into(">i", data, 8, len(data) - 12)
    struct.pack_into(">I", data, 17, calc_crc32c(bytes(data[21:])))
    return bytes(data)


def fetch_of(data, start=0):
    batch = MemoryRecords(data).next_batch()
    pieces = deque([compression.unpack(memoryview(data))])
    return Fetch("requests", 0, start, batch.next_offset, 0, True, pieces)


@pytest.mark.parametrize("name", CODECS)
def test_a_batch_in_pieces_has_the_records_of_the_whole(name, monkeypatch):
    monkeypatch.setattr(compression, "PIECE_BYTES", 3000)
    monkeypatch.setattr(compression, "LONGEST_LINE", 80_000)
    monkeypatch.setattr(compression, "_SNAPPY_WINDOW", 1 << 16)
    rng = random.Random(0)

    def text():
        size = rng.choice([0, 1, 70, 300, 2990, 5000, 35_000])
        return rng.choice([None, rng.randbytes(size), bytes(rng.choices(b"ab", k=size)), b"x" * size])

    for count in [1, 2, 5, 40, 40, 40]:
        records = [(text(), text(), rng.choice([[], [("name", b"value")]])) for _ in range(count)]
        huge = rng.randrange(2 * count)
        records[huge : huge + 1] = [(b"key", b"y" * 90_000, [])] * (huge < count)
        data, start = batch_of(name, records), rng.randrange(count)
        expected = [
            (each.offset, each.timestamp, *((None, None) if each.offset == huge else (each.key, each.value)))
            for each in DefaultRecordBatch(data)
        ]
        found = [
            (each.offset, each.timestamp, each.key, each.value) for each in fetch_of(data, start).records()
        ]
        assert found == expected[start:]


def old_batch(version, name, records):
    """A message in a format from before Kafka 0.11, whose first record has offset 100."""
    builder = LegacyRecordBatchBuilder(version, CODECS[name][0] if name else 0, 2**31 - 1)
    for number, (key, value) in enumerate(records):
        builder.append(number + (0 if version and name else 100), 1000 + number, key, value)
    return struct.pack(">q", 99 + len(records)) + bytes(builder.build())[8:]


@pytest.mark.parametrize("version", [0, 1])
@pytest.mark.parametrize("name", [None, "gzip", "snappy in blocks"])
def test_an_old_message_set_has_the_records_that_aiokafka_finds(version, name, monkeypatch):
    monkeypatch.setattr(compression, "PIECE_BYTES", 3000)
    records = [(key, value) for key in (b"key", None) for value in (b"x" * 2000, b"", None, b"y" * 5000)]
    data = old_batch(version, name, records if name else records[:1])
    expected = [
        (each.offset, each.timestamp or -1, each.key, each.value) for each in MemoryRecords(data).next_batch()
    ]
    assert [
        (each.offset, each.timestamp, each.key, each.value) for each in fetch_of(data).records()
    ] == expected
    assert expected[0][0] == 100


def test_a_huge_record_in_an_old_message_set_is_never_held():
    fetch = fetch_of(old_batch(1, "gzip", [(None, b"a"), (None, bytes(40 * MIB)), (None, b"b")]), start=100)
    slices, peak = slices_and_peak(fetch, lambda records: (records.values, list(records.refusals)))
    assert (slices, peak < 20 * MIB) == ([([b"a", b"", b"b"], [101])], True)


def slices_and_peak(fetch, summarise):
    list(fetch_of(batch_of("zstd", [(None, b"", [])])).slices())  # The compiler's memory must not count.
    tracemalloc.start()
    try:
        return list(map(summarise, fetch.slices())), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("part", ["value", "key", "header"])
def test_many_large_records_after_small_ones_are_read_a_few_at_a_time(part):
    def record(number):
        large = bytes([number]) * 1_500_000
        return {"value": (None, large, []), "key": (large, b"", []), "header": (None, b"", [("a", large)])}[
            part
        ]

    fetch = fetch_of(
        batch_of("zstd", [(None, b"small", [])] * 100 + [record(number) for number in range(60)])
    )
    offsets, peak = slices_and_peak(fetch, lambda records: list(records.offsets))
    assert list(chain(*offsets)) == list(range(160))
    assert peak < 40 * MIB


def test_a_refused_record_keeps_its_cause_when_its_slice_is_split():
    data = batch_of("zstd", [(None, b"", []), (None, b" " * 9 * MIB, []), (None, b"", [])])
    (records,) = fetch_of(data).slices()
    causes = [reject.cause for half in records.split(1) for reject in half.parse(Settings())[1]]
    assert ["may have 8 MiB" in cause for cause in causes] == [False, True, False]


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="needs Linux's /proc")
def test_a_worker_rejects_a_huge_record_in_each_codec_and_scores_the_rest(deployment, traffic):
    def peak_mib():
        return int(Path(f"/proc/{worker.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) >> 10

    async def send(data):
        async with aiokafka.AIOKafkaProducer(bootstrap_servers=deployment.address) as producer:
            batch = producer.create_batch()
            batch.append(key=None, value=b"", timestamp=None)
            batch._build = lambda: data
            await (await producer.send_batch(batch, deployment.topic("requests"), partition=0))

    deployment.create("requests", config={"max.message.bytes": str(16 * MIB)})
    deployment.send_log(traffic.part(0, 10))
    worker = deployment.worker()
    worker.until(lambda: deployment.count("verdicts") == 10, "the first verdicts")
    before, huge = peak_mib(), bytes(150 * MIB)
    for number, name in enumerate(CODECS):
        first, last = traffic.lines[10 + 2 * number : 12 + 2 * number]
        asyncio.run(send(batch_of(name, [(None, value, []) for value in (first, huge, last)])))
    deployment.send_log(traffic.part(20, 30))
    worker.until(lambda: deployment.committed() == 35, "the rest")
    assert peak_mib() - before < 100
    assert deployment.values("verdicts") == traffic.verdicts[:30]
    rejects = deployment.values("rejects")
    assert [reject["offset"] for reject in rejects] == [11, 14, 17, 20, 23]
    assert {reject["cause"] for reject in rejects} == {
        "it unpacks to 157,286,410 bytes, and a record may have 8 MiB"
    }
