"""The compiled reader and writer of record batches, with aiokafka's as the oracle."""

import random

import pytest
from aiokafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder

from tailsift.bus.record_batches import CODECS, HEADER_BYTES, is_intact, nullable, read_batches, write_batches
from tailsift.errors import TailsiftError

HEADERS = [("name", b"value"), ("empty", b"")]


def text(rng):
    return rng.choice([None, b"x" * rng.choice([0, 1, 63, 64, 300, 8192]), rng.randbytes(rng.randrange(99))])


def texts(spans):
    return [
        None if spans.ends[row] < spans.starts[row] else spans.text(row) for row in range(len(spans.ends))
    ]


def their_batch(rng):
    builder, offset = DefaultRecordBatchBuilder(2, 0, 0, -1, -1, -1, 2**31 - 1), 0
    for _ in range(rng.randint(1, 100)):
        builder.append(offset, rng.randrange(2**42), text(rng), text(rng), rng.choice([[], HEADERS]))
        offset += rng.choice([1, 1, 500])
    batch = bytearray(builder.build())
    batch[:8] = rng.randrange(2**50).to_bytes(8)
    batch[22] |= rng.choice([0, 8])  # whether the time is the broker's
    return batch


@pytest.mark.parametrize("seed", range(10))
def test_reading(seed):
    rng = random.Random(seed)
    batches = [their_batch(rng) for _ in range(seed % 4)]
    offsets, timestamps, keys, values = read_batches(batches)
    assert list(zip(offsets, timestamps, texts(keys), texts(values), strict=True)) == [
        (each.offset, each.timestamp, each.key, each.value)
        for batch in batches
        for each in DefaultRecordBatch(bytes(batch))
    ]


def test_a_damaged_batch_is_refused_or_read_within_its_bounds():
    rng, refused = random.Random(0), 0
    for _ in range(300):
        batch = their_batch(rng)
        for _ in range(5):
            batch[rng.choice([8, 11, 57, 60, rng.randrange(HEADER_BYTES, min(len(batch), 99))])] = (
                rng.randrange(256)
            )
        try:
            columns = read_batches([batch])
        except TailsiftError:
            refused += 1
            continue
        assert all(0 <= end <= len(batch) for end in (*columns.keys.ends, *columns.values.ends))
    assert refused > 100


@pytest.mark.parametrize("compression", CODECS)
def test_writing(compression):
    rng = random.Random(compression)
    keys, values = ([text(rng) for _ in range(400)] for _ in range(2))
    for headers, limit in [([], 5000), (HEADERS, 1 << 20)]:
        written, found = write_batches(nullable(keys), nullable(values), headers, limit, compression), []
        for sealed in (bytes(batch.sealed(7, 8, 9)) for batch in written):
            batch = DefaultRecordBatch(sealed)
            assert batch.validate_crc()
            assert (batch.producer_id, batch.producer_epoch, batch.base_sequence) == (7, 8, 9)
            records = list(batch)
            assert [each.offset for each in records] == list(range(batch.next_offset))
            assert len(sealed) <= limit or len(records) == 1
            found += [(each.key, each.value, each.headers) for each in records]
        assert found == [(key, value, headers) for key, value in zip(keys, values, strict=True)]
    assert CODECS[batch.compression_type] == compression


def test_any_flipped_bit_that_the_checksum_covers_is_noticed():
    rng = random.Random(0)
    for _ in range(100):
        batch = their_batch(rng)
        batch[22] &= ~8  # That bit was set after the checksum was made.
        assert is_intact(memoryview(batch))
        batch[rng.randrange(17, len(batch))] ^= 1 << rng.randrange(8)
        assert not is_intact(memoryview(batch))
