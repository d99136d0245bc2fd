"""The merge's parts that need no broker."""

import math
import random
from collections import deque

import numpy as np
import polars as pl
import pytest

from tailsift.bus.admin import Commit
from tailsift.bus.fetches import Records
from tailsift.bus.merge.alignment import GRACE_SECONDS, Aligner
from tailsift.bus.merge.blocks import (
    ARRIVAL,
    OFFSET,
    PARTITION,
    SIZE,
    TIME,
    Release,
    blocks_in,
    to_arrow,
    to_blocks,
)
from tailsift.bus.merge.runs import Run, SentRuns
from tailsift.bus.merge.sort_buffer import SortBuffer
from tailsift.bus.tasks import SourceTopic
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


def take(buffer, blocks, next_offsets, key=b"topic"):
    part = Records(0, 0, 0, np.arange(len(blocks)), Spans.of([key] * len(blocks)), [], Spans.of(blocks))
    requests = buffer.take(blocks_in(part, "topic"), next_offsets)
    return requests.select("time", PARTITION, OFFSET).rows() if len(requests) else []


class Merger:
    """The steps of `merge`, with lists for topics."""

    def __init__(self, logs, starts, rng):
        self.logs, self.read, self.rng = logs, dict(starts), rng
        self.aligner, self.runs = Aligner(starts), SentRuns(dict(starts), 60, math.inf)
        self.watermark = -math.inf

    @property
    def is_done(self):
        return all(offset == len(self.logs[number]) for number, offset in self.runs.released.items())

    def step(self, others):
        requests, reached = pl.DataFrame(), -math.inf
        if not self.runs.is_full:
            for number, start in self.read.items():
                if times := self.logs[number][start:][: self.rng.randint(10, 30)]:
                    self.read[number] += len(times)
                    columns = {"time": times, PARTITION: number, OFFSET: range(start, self.read[number])}
                    self.aligner.add(number, pl.DataFrame(columns), np.zeros(len(times), int), 0)
            behind = [number for number, offset in self.read.items() if offset < len(self.logs[number])]
            requests, reached = self.aligner.release(behind, 1e9), self.aligner.watermark
        offsets = {number: end - len(self.aligner.waiting(number)) for number, end in self.read.items()}
        self.runs.add(Run(requests[TIME][-1] if len(requests) else 0, len(requests), 0, [0], offsets))
        self.watermark = self.runs.watermark(reached)
        release, waiting = self.runs.release(min(self.watermark, others))
        return to_blocks(requests, release, 1700) if len(requests) or waiting else []


def merge_all(logs, rng, crashes):
    """Mergers run at any pace. One that is replaced may go on for a while, as if it had been paused."""
    mergers, replaced, blocks = [], [], []
    for first in range(count := rng.randint(1, 3)):
        mergers.append(Merger(logs, dict.fromkeys(range(first, len(logs), count), 0), rng))
    for _ in range(5000):
        if all(each.is_done for each in mergers):
            return blocks
        merger = rng.choice(mergers + replaced[-1:])
        blocks += merger.step(
            min((each.watermark for each in mergers if each is not merger), default=math.inf)
        )
        if merger in mergers and rng.random() < 0.1 and len(replaced) < crashes:
            mergers[mergers.index(merger)] = Merger(logs, merger.runs.released, rng)
            replaced.append(merger)
    raise AssertionError("the mergers wait for each other")


@pytest.mark.parametrize("seed", range(12))
def test_a_task_sorts_what_several_mergers_send_and_holds_little(seed):
    rng = random.Random(seed)
    times, logs = sorted(rng.sample(range(6 * HOUR), 1200)), [[] for _ in range(4)]
    for start in range(0, len(times), run := rng.choice([1, 7, 200])):
        rng.choice(logs).extend(times[start : start + run])
    buffer, next_offsets, taken = SortBuffer(), [], []
    for block in merge_all(logs, rng, crashes=0):
        taken += take(buffer, [block], next_offsets)
        assert sum(next_offsets) - len(taken) < 600
    assert [time for time, *_ in taken] == times


@pytest.mark.parametrize("seed", range(20))
def test_crashes_and_wrong_dates_lose_nothing_and_a_restored_task_takes_the_same_order(seed):
    rng = random.Random(seed)
    logs = [
        [YEAR + rng.choice([9 * n] * 20 + [-HOUR, HOUR]) % (600 + seed * 999) for n in range(200)]
        for _ in range(4)
    ]
    blocks = merge_all(logs, rng, crashes=3)
    assert take(SortBuffer(), blocks, [], key=b"an earlier topic") == []
    whole = take(buffer := SortBuffer(), blocks, [])
    assert buffer.first_offset is None
    for number in range(4):
        assert [offset for _, partition, offset in whole if partition == number] == list(range(200))
    packed, next_offsets, taken, left = b"", [], [], deque(blocks)
    while some := [left.popleft() for _ in range(min(rng.randint(1, 9), len(left)))]:
        taken += take(buffer := SortBuffer(packed), some, next_offsets)
        packed = buffer.pack()
    assert taken == whole


def test_a_block_of_an_earlier_version_is_scored_as_it_stands():
    old = pl.DataFrame({"time": [5, 3], PARTITION: [1, 0], OFFSET: [0, 0], SIZE: 9})
    new = old.with_columns(pl.col(OFFSET) + 1, **{name: pl.Series([7, 8]) for name in (TIME, ARRIVAL)})
    blocks = [to_arrow(old), *to_blocks(new, Release(7), 10**6)]
    assert take(SortBuffer(), blocks, []) == [(5, 1, 0), (3, 0, 0), (5, 1, 1)]


def test_a_task_without_state_reads_again_the_blocks_that_were_waiting():
    commits = {0: Commit(9, "1:1:5:2 from=4"), 1: Commit(9, "1:1:5:2")}
    assert list(map(SourceTopic("merged", "id", commits, [range(20)] * 2).start, commits)) == [4, 9]
