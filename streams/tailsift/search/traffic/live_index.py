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

from tailsift.engine import Outcome
from tailsift.records import Incident
from tailsift.search.encoded_columns import Mask
from tailsift.search.traffic.index_files import History, IndexFiles
from tailsift.search.traffic.request_index import RequestIndex, event_time
from tailsift.search.traffic.request_table import (
    Table,
    frame_of,
    indexed_size,
    merge,
    pack,
    release_memory,
    sliced,
    times_of,
)
from tailsift.search.traffic.summaries import to_datetime
from tailsift.wording import duration

# The parser's buffers are sized for its worst case. Copying them to fit would slow a worker by 3%.
_BATCH_BYTES, _BATCH_SLACK = 20_000, 7
_PART_ROWS = 16_384
_WORTH_PACKING = 64  # batches
_AFTER_TRIMMING = 0.8  # of the bound, so that trimming is not due again at once
_NEVER, _UNKNOWN = -(2**62), 2**62
_IDENTITY = ["id", "time", "ip", "url", "line"]  # The sender may have chosen the id.


class _Batch(NamedTuple):
    requests: pl.DataFrame
    outcome: Outcome
    size: int
    may_repeat: bool


@dataclass
class _Part:
    table: Table

    def __post_init__(self) -> None:
        self.times = times_of(self.table)
        self.last = int(self.times.max(initial=_NEVER))
        self.size = indexed_size(self.table)


class LiveIndex:
    def __init__(self, limit: int, window_seconds: int) -> None:
        self.limit, self._window = limit, window_seconds
        self._batches: deque[_Batch] = deque()
        self._parts: list[_Part] = []
        self._index: RequestIndex | None = None  # the index of the first part
        self.used_bytes = 0
        self._last_lost = _NEVER  # the time of the newest request that was dropped to save memory
        self._began: int | None = None
        self._damaged_until = _NEVER  # Some requests before this time were lost with a damaged file.
        # Requests are numbered from the time, so that a link from before a restart finds no newer ones.
        self._serial = self._saved_serial = time.time_ns() // 1000
        self.is_overrun = False  # Since the last save, requests were dropped before they could be packed.
        self._bytes_lock, self._parts_lock = threading.Lock(), threading.Lock()

    def add(self, requests: pl.DataFrame, outcome: Outcome, may_repeat: bool = False) -> None:
        """With `may_repeat`, as for requests that are scored again after a crash, those held are left out."""
        if not len(requests):
            return
        size = _BATCH_BYTES + _BATCH_SLACK * int(requests.estimated_size()) + len(outcome.lines)
        size += sum(records.nbytes for chunk in outcome.chunks for records in chunk)
        if self._began is None:
            self._began = int(requests["time"].to_physical()[0])
        with self._bytes_lock:
            self._batches.append(_Batch(requests, outcome, size, may_repeat))
            self.used_bytes += size
        while self.used_bytes > self.limit and self._drop_oldest():
            pass

    def compact(self) -> None:
        """Pack the queued batches if there are enough, and drop what has expired or does not fit."""
        with self._parts_lock:
            rows = sum(len(batch.requests) for batch in list(self._batches))
            if len(self._batches) >= _WORTH_PACKING or rows >= _PART_ROWS:
                self._pack()
            self._drop_surplus()

    def restore(self, files: IndexFiles) -> list[Incident]:
        """Take what was saved, before anything is added. Returns the incidents that were saved with it."""
        history = files.read_history()
        for table in files.read_requests():
            self._serial = self._saved_serial = max(self._serial, table["serial"][-1].as_py() + 1)
            self._append(table)
        if self._parts:
            self._began = history.began or int(self._parts[0].times[0])
            self._last_lost = max(self._last_lost, history.last_lost or _NEVER)
            self._damaged_until = _UNKNOWN if files.damaged else history.damaged_until or _NEVER
        return history.closed_incidents

    def save(self, files: IndexFiles, closed: list[Incident]) -> None:
        """Only one thread at a time may save."""
        with self._parts_lock:
            self.is_overrun = False
            self._pack()
            self._drop_surplus()
            history = History(self._began, self._last_lost, self._damaged_until, closed)
            serial, tables = self._serial, [dict(part.table) for part in self._parts]
        if serial != self._saved_serial:
            tails = (sliced(each, int(np.searchsorted(each["serial"], files.last_start))) for each in tables)
            if latest := [each for each in tails if len(each["serial"])]:
                files.write_requests(merge(latest), oldest=tables[0]["serial"][0].as_py())
            elif not tables:
                files.remove_requests()
        files.write_history(history)
        self._saved_serial = serial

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
        if self._began is None:
            return None
        start, window = index.now - 1000 * self._window, duration(self._window)
        if self._last_lost > start or not index.size:
            lost = to_datetime(max(self._last_lost, self._began))
            return (
                f"The index no longer covers the whole {window}: requests up to "
                f"{lost:%Y-%m-%d %H:%M:%S} UTC were dropped to keep it "
                f"within {self.limit >> 20} MiB. See the settings console.memory_mib and worker.memory_mib."
            )
        if self._damaged_until > start:
            until = to_datetime(min(self._damaged_until, index.now))
            return (
                f"A file of the index was damaged, so some requests up to {until:%Y-%m-%d %H:%M:%S} UTC"
                " may be missing."
            )
        if self._began > start:
            began = to_datetime(self._began)
            return f"The index does not yet cover {window}: it began at {began:%Y-%m-%d %H:%M:%S} UTC."
        return None

    def _drop_surplus(self) -> None:
        nearly_full = (1 + _AFTER_TRIMMING) / 2 * self.limit
        while self._parts and (self._parts[0].last <= self._expiry() or self.used_bytes > nearly_full):
            self._trim_first()
        # Cutting a part is slow, so it waits until an eighth of a window has expired.
        if self._parts and self._parts[0].times[0] < self._expiry() - 125 * self._window:
            self._join(1)

    def _expiry(self) -> int:
        if not self._parts:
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
            self._last_lost, self.is_overrun = int(batch.requests["time"].to_physical()[-1]), True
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
            table = pack(requests, [each.outcome for each in batches])
            if any(each.may_repeat for each in batches):
                may_repeat = np.concatenate(
                    [np.full(len(each.requests), each.may_repeat) for each in batches]
                )
                table = merge([table], self._are_new(table) | ~may_repeat)
            del batches, requests
            if rows := len(table["time"]):
                table["serial"] = pa.array(np.arange(self._serial, self._serial + rows))
                self._serial += rows
                if self._damaged_until == _UNKNOWN:
                    self._damaged_until = int(times_of(table)[0])
                self._append(table)

    def _are_new(self, table: Table) -> Mask:
        times = times_of(table)
        held = [(part.table, np.flatnonzero(part.times >= times.min())) for part in self._parts]
        frames = [frame_of(*each, _IDENTITY) for each in (*held, (table, np.arange(len(times))))]
        hashes = pl.concat(frame.hash_rows() for frame in frames)
        return hashes.is_first_distinct().to_numpy()[-len(times) :]

    def _append(self, table: Table) -> None:
        end = len(self._parts)
        if end and len(self._parts[-1].times) < _PART_ROWS:
            self._replace(slice(end - 1, end), [merge([self._parts[-1].table, table])])
        else:
            self._replace(slice(end, end), [table])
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

    def _trim_first(self) -> None:
        part = self._parts[0]
        excess = max(self.used_bytes - _AFTER_TRIMMING * self.limit, 0) / part.size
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
