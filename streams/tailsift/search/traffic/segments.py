"""Requests in segments: runs of consecutive rows, each small enough to be indexed in memory.

A running tailsift has one segment, and so has a small log. A large log's segments wait on disk, and a
question visits them one at a time and merges what it finds. No answer depends on where they are cut.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from tailsift.records import Rule
from tailsift.search.encoded_columns import to_arrow
from tailsift.search.spilling import Spool
from tailsift.search.traffic.request_index import RequestIndex, event_time
from tailsift.search.traffic.request_table import Table, filled_fields, release_memory, times_of
from tailsift.search.vectors import Block


class Segments:
    """One segment, in memory."""

    budget = math.inf  # the bytes of partial results that one step of a question may keep in memory

    def __init__(self, index: RequestIndex) -> None:
        self._index, self.size, self.filled = index, index.size, index.filled
        self.firsts = [0]  # each one's first row
        # Each one's earliest and latest time.
        self.spans = [(int(index.sorted_times[0]), int(index.sorted_times[-1])) if index.size else (0, 0)]

    def __len__(self) -> int:
        return len(self.firsts)

    def __getitem__(self, number: int) -> RequestIndex:
        return self._index

    def __iter__(self) -> Iterator[RequestIndex]:
        return map(self.__getitem__, range(len(self)))

    def between(self, start: float, end: float) -> list[int]:
        """The numbers of those that may have a request between two times, with both included."""
        return [number for number, (first, last) in enumerate(self.spans) if first <= end and last >= start]

    def locate(self, row: int) -> tuple[RequestIndex, int]:
        """The segment that has a row, and the row's number within it."""
        index = self[int(np.searchsorted(self.firsts, row, "right")) - 1]
        return index, row - index.first


class SpilledSegments(Segments):
    """Any number of segments, on disk. A column is read back only when a question uses it."""

    def __init__(self, budget: float) -> None:
        self.budget, self.size, self.filled, self.firsts, self.spans = budget, 0, set(), [], []
        self.rules: Mapping[str, Rule] = {}
        self._spool, self._stored = Spool[Any](), list[dict[str, int]]()
        self._last_times = np.zeros(0, np.int64)
        self._latest: RequestIndex | None = None

    def append(self, table: Table) -> None:
        times = times_of(table)
        self.firsts.append(self.size)
        self.spans.append((int(times.min()), int(times.max())))
        self.size += len(times)
        self.filled |= filled_fields(table)
        self._last_times = np.append(self._last_times, times[-7:])[-7:]
        self._stored.append({name: self._spool.append(array) for name, array in table.items()})

    def __getitem__(self, number: int) -> RequestIndex:
        if self._latest is None or self._latest.first != self.firsts[number]:
            self._latest = index = _StoredIndex(_StoredTable(self._spool, self._stored[number]), self.rules)
            index.first, index.filled = self.firsts[number], self.filled
            index.now = event_time(self._last_times)
            release_memory()
        return self._latest


class _StoredTable(Table):
    def __init__(self, spool: Spool[Any], numbers: dict[str, int]) -> None:
        self.spool, self.numbers = spool, numbers

    def __missing__(self, name: str) -> pa.Array:
        return self.setdefault(name, self.spool[self.numbers[name]])


class _StoredIndex(RequestIndex):
    table: _StoredTable

    def word_block(self, name: str) -> Block:
        return self._stored("words", name, super().word_block)

    def _make_term_block(self, field: str) -> Block:
        return self._stored("terms", field, super()._make_term_block)

    def _stored(self, kind: str, field: str, make: Callable[[str], Block]) -> Block:
        """Words and terms are slow to extract and are used in several passes, so they are stored too."""
        name = f"{kind} of {field}"
        if name in self.table.numbers:
            counts, terms = self.table.spool[self.table.numbers[name]]
            return Block(self.column(field), counts, pl.Series(terms))
        block = make(field)
        self.table.numbers[name] = self.table.spool.append((block.counts, to_arrow(block.terms)))
        return block
