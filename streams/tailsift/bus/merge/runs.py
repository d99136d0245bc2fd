"""What a merger has sent that tasks may not yet score, because another merger is further behind. No I/O."""

import math
from collections import deque
from collections.abc import Collection
from typing import NamedTuple

from tailsift.bus.merge.blocks import Release

_MOST_RUNS = 64


class Run(NamedTuple):
    """Requests in order, sent together."""

    last_time: float
    requests: int
    size: int
    tasks: Collection[int]
    offsets: dict[int, int]  # It and the runs before it have all the requests before these.


class SentRuns:
    def __init__(self, offsets: dict[int, int], max_requests: int, max_bytes: int) -> None:
        self._runs, self._limits, self._last_time = deque[Run](), (max_requests, max_bytes), -math.inf
        self.released = offsets  # A successor must send the rest again, so that it releases them.

    @property
    def is_full(self) -> bool:
        """The merger must then wait, which bounds what the tasks hold."""
        requests, size = sum(run.requests for run in self._runs), sum(run.size for run in self._runs)
        return len(self._runs) >= _MOST_RUNS or requests >= self._limits[0] or size >= self._limits[1]

    def add(self, run: Run) -> None:
        if run.requests:
            self._last_time = max(run.last_time, self._last_time) if self._runs else run.last_time
            self._runs.append(run._replace(last_time=self._last_time))
        elif self._runs:
            self._runs[-1] = self._runs[-1]._replace(offsets=run.offsets)
        else:
            self.released = run.offsets

    def watermark(self, reached: float) -> float:
        """It is never before a run that waits, so the merger that is furthest behind can always go on."""
        if reached > -math.inf and not self._runs:
            self._last_time = -math.inf if reached == math.inf else min(self._last_time, reached)
        return max(reached, self._last_time)

    def release(self, watermark: float) -> tuple[Release, set[int]]:
        """Also returns the tasks that must be told."""
        tasks = set[int]()
        while self._runs and self._runs[0].last_time <= watermark:
            run = self._runs.popleft()
            tasks.update(run.tasks)
            self.released = run.offsets
        return Release(watermark, self.released), tasks
