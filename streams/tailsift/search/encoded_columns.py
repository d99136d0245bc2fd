"""Dictionary-encoded columns: a field's distinct values, and each row's code among them.

The loops over rows are compiled, because NumPy would take several passes for each of them.
"""

from functools import cached_property

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from tailsift.kernels.compiler import kernel

Codes = NDArray[np.uint32]  # unsigned, so that numba does not look for negative indexes
Mask = NDArray[np.bool_]
Scores = NDArray[np.float32]
Integers = NDArray[np.int64]

_MOST_WITHOUT_SORTING = 100


class Selection:
    """A set of rows, as a mask and, on demand, as row numbers."""

    def __init__(self, mask: Mask) -> None:
        self.mask, self.size = mask, int(np.count_nonzero(mask))

    @classmethod
    def of(cls, rows: Codes, size: int) -> "Selection":
        """`rows` are distinct and in order."""
        mask = np.zeros(size, np.bool_)
        mask[rows] = True
        selection = cls(mask)
        selection.rows = rows
        return selection

    @cached_property
    def rows(self) -> Codes:
        return np.flatnonzero(self.mask).astype(np.uint32)

    @cached_property
    def other_rows(self) -> Codes:
        return Selection(~self.mask).rows


class Column:
    def __init__(self, values: pl.Series, codes: Codes) -> None:
        self.values, self.codes = values, np.ascontiguousarray(codes, np.uint32).view()
        self.codes.flags.writeable = False  # like Arrow's arrays, so that numba compiles for one type

    @classmethod
    def of(cls, texts: pl.Series) -> "Column":
        return cls.from_arrow(to_arrow(texts).dictionary_encode())

    @classmethod
    def from_arrow(cls, array: pa.DictionaryArray) -> "Column":
        """Values become text, and nulls empty."""
        values, codes = pl.Series(array.dictionary).cast(pl.String), array.indices
        if codes.null_count:
            if (empty := values.index_of("")) is None:
                empty, values = len(values), values.extend_constant("", 1).rechunk()
            codes = codes.fill_null(empty)
        return cls(values, codes.to_numpy().view(np.uint32))

    def derive(self, results: pl.Series) -> "Column":
        """A column that is a function of this one. `results` has the result for each distinct value."""
        derived = Column.of(results)
        return Column(derived.values, derived.codes[self.codes])

    @cached_property
    def totals(self) -> Integers:
        """The number of rows that have each value."""
        return np.bincount(self.codes, minlength=len(self.values))

    def rows_with(self, is_wanted: Mask | pl.Series) -> Mask:
        if isinstance(is_wanted, pl.Series):
            is_wanted = is_wanted.fill_null(False).to_numpy(writable=True)
        marks = np.zeros(len(self.codes), np.bool_)
        if is_wanted.any():
            _mark_rows(is_wanted, self.codes, marks)
        return marks

    def rows_equal_to(self, value: str) -> Mask:
        return self.rows_with(self.values == value)

    def count(self, selection: Selection) -> Integers:
        """The number of selected rows that have each value."""
        if 2 * selection.size > len(self.codes):
            counts, rows, step = self.totals.copy(), selection.other_rows, -1
        else:
            counts, rows, step = np.zeros(len(self.values), np.int64), selection.rows, 1
        _count_values(self.codes, rows, step, counts)
        return counts

    def commonest(self, selection: Selection, limit: int) -> tuple[int, list[tuple[str, int]]]:
        """How many values the selected rows have, and the commonest with their counts."""
        counts = self.count(selection)
        return int(np.count_nonzero(counts)), top_values(self.values, counts, limit)


def top_values(values: pl.Series, counts: Integers, limit: int) -> list[tuple[str, int]]:
    """The commonest values, with their counts. In a tie, the first in the alphabet comes first."""
    codes = best(counts.astype(np.float64), limit)
    if not len(codes := codes[counts[codes] > 0]):
        return []
    least = int(counts[codes[-1]])
    above = codes[counts[codes] > least]
    tied = values.gather(np.flatnonzero(counts == least)).bottom_k(len(codes) - len(above))
    top = [*zip(values.gather(above), counts[above].tolist(), strict=True), *((each, least) for each in tied)]
    return sorted(top, key=lambda each: (-each[1], each[0]))


def to_arrow(series: pl.Series) -> pa.Array:
    return series.to_arrow(compat_level=pl.CompatLevel.oldest())


def best(scores: NDArray[np.floating], limit: int) -> Integers:
    """The positions of the highest scores, in order. In a tie, the earlier comes first."""
    if not 0 < (limit := min(limit, len(scores))) <= _MOST_WITHOUT_SORTING:
        return np.argsort(-scores, kind="stable")[:limit] if limit else np.zeros(0, np.int64)
    places = np.zeros(limit, np.int64)
    _find_best(scores, places)
    return places


@kernel
def _mark_rows(is_wanted: Mask, codes: Codes, marks: Mask) -> None:
    for row in range(len(codes)):
        marks[row] = is_wanted[codes[row]]


@kernel
def _count_values(codes: Codes, rows: Codes, step: int, counts: Integers) -> None:
    for row in rows:
        counts[codes[row]] += step


@kernel
def _find_best(scores: NDArray[np.floating], best: Integers) -> None:
    """An insertion sort that keeps only as many as `best` has room for."""
    held, bar = 0, -np.inf
    for place in range(len(scores)):
        if scores[place] > bar:
            held = min(held + 1, len(best))
            at = held - 1
            while at and scores[best[at - 1]] < scores[place]:
                best[at] = best[at - 1]
                at -= 1
            best[at] = place
            if held == len(best):
                bar = scores[best[-1]]
