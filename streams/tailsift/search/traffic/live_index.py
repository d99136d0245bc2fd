"""The latest requests, within a window of time and a bound on memory.

Adding a batch only queues it. It is packed into columns and indexed when traffic is light or a question
comes. The scoring thread adds, and never waits for the threads that do the rest, one at a time.
Sizes are estimates, which bench/console.py compares with the memory that the process really takes.
"""

import threading
import time
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from tailsift.search.traffic.request_index import RequestIndex, event_time
from tailsift.search.traffic.request_table import Table, indexed_size, merge, pack, release_memory, times_of
from tailsift.search.traffic.summaries import to_datetime
from tailsift.wording import duration

# The parser's buffers are sized for its worst case. Copying them to fit would slow a worker by 3%.
_BATCH_BYTES, _BATCH_SLACK = 20_000, 7
_PART_ROWS = 16_384
_WORTH_PACKING = 64  # batches
_AFTER_TRIMMING = 0.8  # of the bound, so that trimming is not due again at once
_NEVER = -(2**62)


class _Batch(NamedTuple):
    requests: pl.DataFrame
    verdicts: bytes
    size: int


@dataclass
class _Part:
    table: Table

    def __post_init__(self) -> None:
        self.times = times_of(self.table)
        self.last = int(self.times.max(initial=_NEVER))
        self.size = indexed_size(self.table)


class LiveIndex:
    def __init__(self, limit: int, window_seconds: int | None) -> None:
        self.limit, self._window = limit, window_seconds
        self._batches: deque[_Batch] = deque()
        self._parts: list[_Part] = []
        self._index: RequestIndex | None = None  # the index of the first part
        self.used_bytes = 0
        self._last_lost = _NEVER  # the time of the newest request that was dropped to save memory
        self._began: int | None = None
        # Requests are numbered from the time, so that a link from before a restart finds none of them.
        self._serial = time.time_ns() // 1000
        self._bytes_lock, self._parts_lock = threading.Lock(), threading.Lock()

    def add(self, requests: pl.DataFrame, verdicts: bytes) -> None:
        if not len(requests):
            return
        size = _BATCH_BYTES + _BATCH_SLACK * int(requests.estimated_size()) + len(verdicts)
        if self._began is None:
            self._began = int(requests["time"].to_physical()[0])
        with self._bytes_lock:
            self._batches.append(_Batch(requests, verdicts, size))
            self.used_bytes += size
        while self.used_bytes > self.limit and self._drop_oldest():
            pass

    def compact(self) -> None:
        """Pack the queued batches if there are enough, and drop what has expired or does not fit."""
        with self._parts_lock:
            rows = sum(len(batch.requests) for batch in list(self._batches))
            if len(self._batches) >= _WORTH_PACKING or rows >= _PART_ROWS:
                self._pack()
            nearly_full = (1 + _AFTER_TRIMMING) / 2 * self.limit
            while self._parts and (self._parts[0].last <= self._expiry() or self.used_bytes > nearly_full):
                self._trim_first()
            # Cutting a part is slow, so it waits until an eighth of a window has expired.
            if self._window and self._parts and self._parts[0].times[0] < self._expiry() - 125 * self._window:
                self._join(1)

    def shrink(self, size: int) -> None:
        with self._parts_lock:
            while self._parts and self.used_bytes > size:
                self._trim_first(size)

    def snapshot(self, fresh: bool = True) -> RequestIndex:
        """An index of all that is held. Unless `fresh`, the last snapshot may be returned again."""
        with self._parts_lock:
            if self._index is None or (fresh and (self._batches or self._parts[1:])):
                self._pack()
                self._join(len(self._parts))
                while self._parts and self.used_bytes > self.limit:
                    self._trim_first()
                self._index = RequestIndex(dict(self._parts[0].table) if self._parts else merge([]))
            return self._index

    def shortfall(self, index: RequestIndex) -> str | None:
        """Why the snapshot is less than the whole window, if it is."""
        if not self._window or self._began is None:
            return None
        start, window = index.now - 1000 * self._window, duration(self._window)
        if self._last_lost > start or not index.size:
            lost = to_datetime(max(self._last_lost, self._began))
            return (
                f"The index no longer covers the whole {window}: requests up to "
                f"{lost:%Y-%m-%d %H:%M:%S} UTC were dropped to keep it "
                f"within {self.limit >> 20} MiB. See the settings console.memory_mib and worker.memory_mib."
            )
        if self._began > start:
            began = to_datetime(self._began)
            return f"The index does not yet cover {window}: it began at {began:%Y-%m-%d %H:%M:%S} UTC."
        return None

    def _expiry(self) -> int:
        if not (self._window and self._parts):
            return _NEVER
        latest = np.concatenate([part.times[-7:] for part in self._parts[-7:]])
        return event_time(latest) - 1000 * self._window

    def _drop_oldest(self) -> bool:
        if self._parts_lock.acquire(blocking=False):
            try:
                if self._parts:
                    self._last_lost = self._parts[0].last
                    self._replace(slice(1), [])
                    return True
            finally:
                self._parts_lock.release()
        if batch := self._next_batch():
            self._last_lost = int(batch.requests["time"].to_physical()[-1])
        return batch is not None

    def _next_batch(self) -> _Batch | None:
        with self._bytes_lock:
            batch = self._batches.popleft() if self._batches else None
            self.used_bytes -= batch.size if batch else 0
        return batch

    def _pack(self) -> None:
        waiting = len(self._batches)  # batches that arrive meanwhile are left, or this might never end
        while waiting:
            batches, rows = [], 0
            while waiting and rows < _PART_ROWS:
                waiting -= 1
                if batch := self._next_batch():
                    batches.append(batch)
                    rows += len(batch.requests)
            if not batches:
                return
            requests = pl.concat((each.requests for each in batches), how="diagonal")
            table = pack(requests, b"".join(each.verdicts for each in batches))
            table["serial"] = pa.array(np.arange(self._serial, self._serial + rows))
            self._serial += rows
            end = len(self._parts)
            if end and len(self._parts[-1].times) < _PART_ROWS:
                self._replace(slice(end - 1, end), [merge([self._parts[-1].table, table])])
            else:
                self._replace(slice(end, end), [table])
                del batches, requests
                release_memory()
            while self._parts and self.used_bytes > self.limit:
                self._trim_first()

    def _join(self, count: int, first: int = 0) -> None:
        """Merge the first `count` parts, dropping expired rows and those before row `first`."""
        if parts := self._parts[:count]:
            kept = np.concatenate([part.times for part in parts]) > self._expiry()
            kept[:first] = False
            self._index = None
            self._replace(slice(count), [merge([part.table for part in parts], kept)] if kept.any() else [])
            release_memory()

    def _trim_first(self, size: float = 0) -> None:
        part = self._parts[0]
        excess = max(self.used_bytes - (size or _AFTER_TRIMMING * self.limit), 0) / part.size
        first = min(int(np.ceil(excess * len(part.times))), len(part.times))
        if first:
            self._last_lost = int(part.times[first - 1])
        self._join(1, first)

    def _replace(self, which: slice, tables: list[Table]) -> None:
        parts = list(map(_Part, tables))
        growth = sum(part.size for part in parts) - sum(part.size for part in self._parts[which])
        with self._bytes_lock:
            self.used_bytes += growth
        self._parts[which] = parts
        if not which.start:
            self._index = None
