"""Puts the requests of several partitions in one order, by event time. It has no I/O and no clock.

A partition's own order is always kept. A request waits until every partition's watermark has passed its
time, but an idle partition holds the others up for a second at most.
"""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tailsift.bus.merge.blocks import ARRIVAL, TIME
from tailsift.columns import times_of

Times = NDArray[np.int64]  # in milliseconds

# A shipper that is sending old logs fills one partition after another. A partition that has just gone idle
# therefore holds back requests far ahead of it. Live traffic is never that far ahead, and never waits.
GRACE_SECONDS = 1.0
_FAR_MS = 2000
_DAY_MS = 86_400_000
ELSEWHERE = -1  # It stands for the partitions that other workers read, and is never given a request.


@dataclass
class _Queue:
    requests: pl.DataFrame = field(default_factory=pl.DataFrame)
    timestamps: Times = field(default_factory=lambda: np.empty(0, np.int64))  # from Kafka
    times: Times = field(default_factory=lambda: np.empty(0, np.int64))
    reached: float = -math.inf
    active_at: float = -math.inf
    arrival: int = 0  # the latest timestamp that has been released


class Aligner:
    def __init__(self, partitions: Iterable[int]) -> None:
        self._queues = {partition: _Queue() for partition in partitions}
        self.watermark = -math.inf  # of the last release
        self.active_at = -math.inf  # The caller may set it, to say that there is no silence.

    def waiting(self, partition: int) -> pl.DataFrame:
        return self._queues[partition].requests

    def add(self, partition: int, requests: pl.DataFrame, timestamps: Times, now: float) -> None:
        queue = self._queues[partition]
        queue.requests = pl.concat([queue.requests, requests]) if len(queue.times) else requests
        queue.timestamps = np.append(queue.timestamps, timestamps)
        queue.times = _smoothed(times_of(queue.requests), queue.timestamps)
        if now - self.active_at > GRACE_SECONDS:
            for each in self._queues.values():  # After a silence, any partition may be next.
                each.reached, each.active_at = float(queue.times[0]), now
        queue.reached, queue.active_at = float(queue.times[-1]), now
        self.active_at = now

    def release(self, behind: Collection[int], now: float) -> pl.DataFrame:
        """Take the requests up to the lowest watermark. The partitions `behind` have unread records."""
        self.watermark = min(self._watermark(each, each in behind, now) for each in self._queues)
        frames, all_times, all_arrivals = [], [], []
        for queue in self._queues.values():
            if count := int(np.searchsorted(queue.times, self.watermark, "right")):
                frames.append(queue.requests[:count])
                all_times.append(queue.times[:count])
                all_arrivals.append(np.maximum.accumulate(queue.timestamps[:count].clip(queue.arrival)))
                queue.requests, queue.arrival = queue.requests[count:], int(all_arrivals[-1][-1])
                queue.times, queue.timestamps = queue.times[count:], queue.timestamps[count:]
        if not frames:
            return pl.DataFrame()
        times, arrivals = np.concatenate(all_times), np.concatenate(all_arrivals)
        requests = pl.concat(frames).hstack([pl.Series(TIME, times), pl.Series(ARRIVAL, arrivals)])
        # Many logs have whole seconds. Within a second, the order of arrival is the best guess.
        return requests[np.lexsort((arrivals, times))] if len(frames) > 1 else requests

    def _watermark(self, partition: int, is_behind: bool, now: float) -> float:
        queue = self._queues[partition]
        if is_behind:
            # The last time may be wrong, and there is no next line yet to compare it with.
            return float(queue.times[-2]) if len(queue.times) > 1 else -math.inf
        return queue.reached + _FAR_MS if now - queue.active_at <= GRACE_SECONDS else math.inf


def _smoothed(times: Times, timestamps: Times) -> Times:
    """The event time that a partition has reached at each line. It never falls, and ignores lone bad dates.

    A line from the future would otherwise hold up every line behind it.
    """
    # A request cannot be later than its arrival in Kafka.
    times = np.where(timestamps > 0, np.minimum(times, timestamps), times)
    ending = np.sort(times[-9:])[(min(len(times), 9) - 1) // 2]
    times = np.where(times > ending + _DAY_MS, times.min(), times)
    # Each line counts as the median of itself and its neighbours.
    before, after = np.append(times.min(), times[:-1]), np.append(times[1:], times[-1])
    medians = np.clip(times, np.minimum(before, after), np.maximum(before, after))
    return np.maximum.accumulate(medians)
