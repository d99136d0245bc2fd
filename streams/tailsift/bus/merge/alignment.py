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

from tailsift.columns import times_of

Times = NDArray[np.int64]  # in milliseconds

# A shipper that is sending old logs fills one partition after another. A partition that has just gone idle
# therefore holds back requests far ahead of it. Live traffic is never that far ahead, and never waits.
GRACE_SECONDS = 1.0
_FAR_MS = 2000
_DAY_MS = 86_400_000


@dataclass
class _Queue:
    requests: pl.DataFrame = field(default_factory=pl.DataFrame)
    timestamps: Times = field(default_factory=lambda: np.empty(0, np.int64))  # from Kafka
    times: Times = field(default_factory=lambda: np.empty(0, np.int64))
    reached: float = -math.inf
    active_at: float = -math.inf


class Aligner:
    def __init__(self, partitions: Iterable[int]) -> None:
        self._queues = {partition: _Queue() for partition in partitions}

    def waiting(self, partition: int) -> pl.DataFrame:
        return self._queues[partition].requests

    def add(self, partition: int, requests: pl.DataFrame, timestamps: Times, now: float) -> None:
        queue = self._queues[partition]
        queue.requests = pl.concat([queue.requests, requests]) if len(queue.times) else requests
        queue.timestamps = np.append(queue.timestamps, timestamps)
        queue.times = _smoothed(times_of(queue.requests), queue.timestamps)
        if all(now - each.active_at > GRACE_SECONDS for each in self._queues.values()):
            for each in self._queues.values():  # After a silence, any partition may be next.
                each.reached, each.active_at = float(queue.times[0]), now
        queue.reached, queue.active_at = float(queue.times[-1]), now

    def release(self, behind: Collection[int], now: float) -> pl.DataFrame:
        """Take the requests up to the lowest watermark. The partitions `behind` have unread records."""
        watermark = min(self._watermark(partition, partition in behind, now) for partition in self._queues)
        frames, times, timestamps = [], [], []
        for queue in self._queues.values():
            if count := int(np.searchsorted(queue.times, watermark, "right")):
                frames.append(queue.requests[:count])
                times.append(queue.times[:count])
                timestamps.append(np.maximum.accumulate(queue.timestamps[:count]))
                queue.requests = queue.requests[count:]
                queue.times, queue.timestamps = queue.times[count:], queue.timestamps[count:]
        if len(frames) < 2:
            return frames[0] if frames else pl.DataFrame()
        # Many logs have whole seconds. Within a second, the order of arrival is the best guess.
        return pl.concat(frames)[np.lexsort((np.concatenate(timestamps), np.concatenate(times)))]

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
