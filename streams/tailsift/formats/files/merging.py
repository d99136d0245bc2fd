"""Merges files by time. Each keeps its own order, and is opened only when its first line is nearly due.

The result depends on the files alone, not on where their batches are cut.
"""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view

from tailsift.columns import ORIGIN_COLUMNS, REQUEST_COLUMNS, times_of
from tailsift.formats.parsing import Parsed
from tailsift.formats.spans import Integers

# A line sorts at the earliest time of the next few, itself included, so one wrong date holds no file back.
LOOKAHEAD = 4
NO_REQUESTS = pl.DataFrame(schema={**REQUEST_COLUMNS, **ORIGIN_COLUMNS})
_SMALLEST_BATCH = 8192
_NEVER = 2**62


class Source(NamedTuple):
    start: int  # none of its requests sorts before this time
    batches: Iterator[Parsed]


class _Queue:
    def __init__(self, rank: int, source: Source) -> None:
        self.rank, self.is_read = rank, False
        # The last few requests get no sort time until the lines after them have been read.
        self.sort_times: Integers = np.empty(0, np.int64)
        self._latest, self._batches = source
        self._requests = NO_REQUESTS

    def refill(self) -> Iterator[Parsed]:
        """Read until a request has a sort time, and yield the batches that were read."""
        while not len(self.sort_times) and not self.is_read:
            if parsed := next(self._batches, None):
                self._requests = pl.concat([self._requests, parsed.requests])
                yield parsed
            self.is_read = parsed is None
            times = np.append(times_of(self._requests), np.full((LOOKAHEAD - 1) * self.is_read, _NEVER))
            if len(times) >= LOOKAHEAD:
                earliest = sliding_window_view(times, len(times) - LOOKAHEAD + 1).min(axis=0)
                self.sort_times = np.maximum.accumulate(np.maximum(earliest, self._latest))
                self._latest = int(self.sort_times[-1])

    def due(self, time: int, rank: int) -> int:
        """How many requests come no later than one at this time from the source of this rank."""
        return int(self.sort_times.searchsorted(time, "right" if self.rank <= rank else "left"))

    def pop(self, count: int) -> tuple[pl.DataFrame, Integers]:
        taken = self._requests[:count], self.sort_times[:count]
        self._requests, self.sort_times = self._requests[count:], self.sort_times[count:]
        return taken


def merged(sources: Sequence[Source]) -> Iterator[Parsed]:
    """Merge by time. Ties go to the source that starts first, and then to the one that is listed first."""
    if len(sources) == 1:
        yield from sources[0].batches
        return
    waiting = deque(enumerate(sorted(sources, key=lambda source: source.start)))
    queues: list[_Queue] = []
    without_zone, formats, unnamed = 0, Counter[str](), list[str]()
    while True:
        for queue in queues:
            for parsed in queue.refill():
                without_zone, formats = without_zone + parsed.times_without_zone, formats + parsed.formats
                unnamed += parsed.files_without_site
                if parsed.rejects:
                    yield Parsed(NO_REQUESTS, parsed.rejects)
        queues = [queue for queue in queues if len(queue.sort_times)]
        if not queues and not waiting:
            return
        unread = [(int(queue.sort_times[-1]), queue.rank) for queue in queues if not queue.is_read]
        unopened = [(waiting[0][1].start, waiting[0][0])] if waiting else []
        horizon = min(unread + unopened, default=(_NEVER, 0))
        counts = [queue.due(*horizon) for queue in queues]
        if horizon in unopened and sum(counts) < _SMALLEST_BATCH:
            queues.append(_Queue(*waiting.popleft()))
            continue
        frames, sort_times = zip(
            *(queue.pop(count) for queue, count in zip(queues, counts, strict=True) if count), strict=True
        )
        requests = pl.concat(frames)
        if len(frames) > 1:
            requests = requests[np.concatenate(sort_times).argsort(kind="stable")]
        yield Parsed(requests.rechunk(), [], without_zone, formats, files_without_site=unnamed)
        without_zone, formats, unnamed = 0, Counter[str](), list[str]()
