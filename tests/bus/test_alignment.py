"""The merge's parts that need no broker."""

import random

import numpy as np
import polars as pl
import pytest

from tailsift.bus.fetches import Records
from tailsift.bus.merge.alignment import GRACE_SECONDS, Aligner
from tailsift.bus.merge.blocks import OFFSET, PARTITION, SIZE, from_blocks, to_blocks
from tailsift.formats.spans import Spans

HOUR, YEAR = 3_600_000, 365 * 86_400_000


def add(aligner, partition, times, now=0.0, timestamps=None, first=0):
    frame = pl.DataFrame({"time": times, "partition": partition, "offset": range(first, first + len(times))})
    aligner.add(partition, frame, np.array(timestamps or [0] * len(times)), now)


def times_of(frame):
    return frame["time"].to_list() if len(frame) else []


def drain(logs, rng):
    """Add the partitions' lines in pieces of any size and order, as a backlog arrives."""
    aligner, taken, released = Aligner(range(len(logs))), [0] * len(logs), []
    while behind := [number for number, log in enumerate(logs) if taken[number] < len(log)]:
        released.append(aligner.release(behind, 1e9))
        number = rng.choice(behind)
        piece = logs[number][taken[number] :][: rng.randint(20, 60)]
        add(aligner, number, piece, first=taken[number])
        taken[number] += len(piece)
    return pl.concat([frame for frame in (*released, aligner.release([], 1e9)) if len(frame)])


@pytest.mark.parametrize("seed", range(20))
def test_a_backlog_comes_out_sorted_however_it_was_spread(seed):
    rng = random.Random(seed)
    times, run = sorted(rng.randrange(6 * HOUR) for _ in range(1500)), rng.choice([1, 7, 200])
    logs = [[] for _ in range(rng.randint(1, 6))] + [[]]
    for start in range(0, len(times), run):
        rng.choice(logs[:-1]).extend(times[start : start + run])
    assert times_of(drain(logs, rng)) == times


@pytest.mark.parametrize("seed", range(20))
def test_wrong_dates_disturb_little_and_a_partitions_order_is_kept(seed):
    rng = random.Random(seed)
    logs = [list(range(YEAR + number, YEAR + 1500, 3)) for number in range(3)]
    for log in logs:
        for place in range(rng.randrange(40), len(log), 40):
            log[place] += rng.choice([-YEAR, -HOUR // 3, HOUR, 9 * YEAR])
    merged = drain(logs, rng)
    for number, log in enumerate(logs):
        assert times_of(merged.filter(partition=number)) == log
    # No line is further from its place than one piece of each partition.
    places = 3 * merged["offset"] + merged["partition"]
    assert (places - pl.int_range(len(merged), eager=True)).abs().max() <= 3 * 60


def test_a_host_whose_clock_is_ahead_is_ordered_by_when_kafka_got_its_lines():
    aligner = Aligner([0, 1])
    add(aligner, 0, [HOUR + 10] * 20 + [30] * 20, timestamps=[10] * 20 + [30] * 20)
    add(aligner, 1, [20, 40], timestamps=[20, 40])
    assert times_of(aligner.release([], 1e9)) == [HOUR + 10] * 20 + [20] + [30] * 20 + [40]


def test_a_partition_that_is_behind_holds_the_others_and_an_idle_one_does_not():
    aligner = Aligner([0, 1, 2])
    add(aligner, 0, [1000, 1500])
    assert times_of(aligner.release([1], 100)) == []
    assert times_of(aligner.release([], 0)) == [1000, 1500], "live traffic does not wait"


def test_old_logs_wait_a_moment_for_the_partition_that_their_shipper_fills_next():
    aligner = Aligner([0, 1, 2])
    add(aligner, 0, [0, HOUR, 3 * HOUR])
    assert times_of(aligner.release([], 0.1)) == [0]
    add(aligner, 1, [2 * HOUR], now=0.2)
    assert times_of(aligner.release([], 0.3)) == []
    assert times_of(aligner.release([], 0.3 + GRACE_SECONDS)) == [HOUR, 2 * HOUR, 3 * HOUR]


@pytest.mark.parametrize("seed", range(10))
def test_a_task_takes_each_request_once_from_mergers_that_overlap(seed):
    rng = random.Random(seed)
    every = {(partition, offset) for partition in range(3) for offset in range(0, 600, 3)}

    def merger(starts):
        partitions = [number for number, start in enumerate(starts) for _ in range(start, 600, 3)]
        rng.shuffle(partitions)
        offsets = [iter(range(start, 600, 3)) for start in starts]
        rows = [(number, next(offsets[number]), 1, rng.randbytes(50).hex()) for number in partitions]
        blocks = list(to_blocks(pl.DataFrame(rows, [PARTITION, OFFSET, SIZE, "url"], orient="row"), 5000))
        assert len(blocks) > 4
        assert max(map(len, blocks)) <= 5000
        return blocks

    def take(blocks, key=b"topic"):
        part = Records(0, 0, 0, np.arange(len(blocks)), [key] * len(blocks), [], Spans.of(blocks))
        requests, size = from_blocks(part, "topic", next_offsets)
        assert size == len(requests)
        return requests.select(PARTITION, OFFSET).rows() if size else []

    next_offsets, old = [], merger([0, 0, 0])
    assert take(old, key=b"an earlier topic") == []
    taken = take(old[:3])
    new = merger([rng.randrange(0, mark, 3) for mark in next_offsets])
    writers = [old[3:], new]
    while writers := [blocks for blocks in writers if blocks]:
        blocks = rng.choice(writers)
        taken += take([blocks.pop(0) for _ in blocks[:2]])
    assert sorted(taken) == sorted(every)
