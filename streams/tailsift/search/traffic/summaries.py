"""Summarizes a set of requests: their counts over time, their top values, and a few of them in full."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta

import msgspec
import numpy as np
import polars as pl
import pyarrow as pa

from tailsift.kernels.compiler import kernel
from tailsift.search.encoded_columns import Codes, Integers, Mask, Scores, Selection, best, top_values
from tailsift.search.spilling import Spool, tally
from tailsift.search.traffic.questions import Count, Coverage, Request, Summary, Timeline, TopValues
from tailsift.search.traffic.request_index import RequestIndex
from tailsift.search.traffic.segments import Segments

_Timed = tuple[Integers, Codes, Codes]  # a segment's times and actions, and the rows to count

_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200, 86_400)
_MOST_STEPS = 180
_SAMPLE = 4096
_TOP_VALUES = 5
_FIELDS = ("ip", "path", "user_agent", "status", "site")
_SHOWN = [name for name in Request.__struct_fields__ if name != "relevance"]
_EPOCH = datetime.fromtimestamp(0, UTC)


def to_datetime(milliseconds: float) -> datetime:
    return _EPOCH + timedelta(milliseconds=int(milliseconds))


def to_milliseconds(time: datetime) -> int:
    return round(time.timestamp() * 1000)


def coverage_of(segments: Segments, shortfall: str | None = None) -> Coverage:
    if not segments.size:
        return Coverage(0, None, None, shortfall)
    starts, ends = zip(*segments.spans, strict=True)
    return Coverage(segments.size, to_datetime(min(starts)), to_datetime(max(ends)), shortfall)


def count_of(index: RequestIndex, rows: Mask) -> Count:
    count = int(np.count_nonzero(rows))
    return Count(count, index.query_for(rows) if count else None)


class Summarizer:
    """Takes the selected rows of each segment in turn."""

    def __init__(self, segments: Segments, with_values: bool = True) -> None:
        shown = segments.filled | ({"path"} if "url" in segments.filled else set())
        self._tallies = {
            name: tally(["value"], segments.budget) for name in _FIELDS if with_values and name in shown
        }
        self._is_whole, self._top = len(segments) == 1, list[TopValues]()
        self._total, self._timed = 0, Spool[_Timed]()

    def add(self, index: RequestIndex, selection: Selection) -> None:
        if not selection.size:
            return
        self._total += selection.size
        self._timed.append((index.times, index.actions, selection.rows))
        for name, values in self._tallies.items():
            column = index.column(name)
            if self._is_whole:
                self._top.append(TopValues(name, *column.commonest(selection, _TOP_VALUES)))
            else:
                counted = pl.DataFrame({"value": column.values, "count": column.count(selection)})
                values.add(counted.filter(pl.col("count") > 0))

    def summary(self, query: str | None) -> Summary:
        if self._total and not self._is_whole:
            self._top = [_top_of(name, values.parts()) for name, values in self._tallies.items()]
        return Summary(self._total, timeline(self._timed, self._total), self._top, query)


def _top_of(field: str, parts: Iterable[pl.DataFrame]) -> TopValues:
    distinct, top = 0, []
    for part in parts:
        distinct += len(part)
        top += top_values(part["value"], part["count"].to_numpy(), _TOP_VALUES)
    values, counts = zip(*top, strict=True)
    return TopValues(field, distinct, top_values(pl.Series(values), np.array(counts), _TOP_VALUES))


def timeline(segments: Spool[_Timed] | Sequence[_Timed], total: int) -> Timeline:
    """Every one of the `total` rows is counted, on an axis that fits a sample of them and the last."""
    stride, passed, sample, last = total // _SAMPLE + 1, 0, [], np.zeros(0, np.int64)
    for times, _, rows in segments:
        sample.append(times[rows[-passed % stride :: stride]])
        passed, last = passed + len(rows), times[rows[-1:]]
    start, step, steps = axis_for(np.concatenate([*sample, last]))
    counts = np.zeros((steps, 3), np.int64)
    for times, actions, rows in segments:
        _count_over_time(times, actions, rows, start, step, counts)
    return Timeline(to_datetime(start), step // 1000, *counts.T.tolist())


def axis_for(times: Integers, weights: Integers | None = None, least_step: int = 1) -> tuple[int, int, int]:
    """The start, step and number of steps of an axis that spans the times, apart from distant outliers."""
    if not len(times):
        return 0, 1000, 0
    low, high = np.quantile(times, [0.002, 0.998], weights=weights, method="inverted_cdf")
    reach = 4 * (high - low) + 86_400_000
    near = times[(times >= low - reach) & (times <= high + reach)]
    first, last = int(near.min()), int(near.max())
    wanted = max((last - first) / 1000 / _MOST_STEPS, least_step)
    step = 1000 * next((each for each in _STEPS if each >= wanted), 86_400 * int(wanted / 86_400 + 1))
    return first // step * step, step, last // step - first // step + 1


def requests_at(segments: Segments, rows: Codes | Integers) -> list[Request]:
    """The rows may be in any order."""
    numbers, found = np.searchsorted(segments.firsts, rows, "right") - 1, dict[int, Request]()
    for number in np.unique(numbers).tolist():
        index, here = segments[number], rows[numbers == number]
        places = pa.array(here - index.first)
        taken = pa.table({name: index.table[name].take(places) for name in _SHOWN})
        found.update(zip(here.tolist(), msgspec.convert(taken.to_pylist(), list[Request]), strict=True))
    return [found[row] for row in rows.tolist()]


class Ranking:
    """The rows with the highest scores, from each segment in turn. In a tie, the earlier comes first."""

    def __init__(self, limit: int) -> None:
        self._limit, self._rows, self._scores = limit, np.zeros(0, np.int64), np.zeros(0, np.float32)

    def add(self, index: RequestIndex, rows: Codes, scores: Scores) -> None:
        places = best(scores, self._limit)
        all_rows = np.append(self._rows, rows[places].astype(np.int64) + index.first)
        all_scores = np.append(self._scores, scores[places])
        places = best(all_scores, self._limit)
        self._rows, self._scores = all_rows[places], all_scores[places]

    def requests(self, segments: Segments) -> list[Request]:
        requests = requests_at(segments, self._rows)
        for request, score in zip(requests, self._scores.tolist(), strict=True):
            request.relevance = round(score, 4)
        return requests


@kernel
def _count_over_time(
    times: Integers, actions: Codes, rows: Codes, start: int, step: int, counts: Integers
) -> None:
    """`counts` is [step, action]. A time outside the axis counts in the first or last step."""
    place, first = 0, start
    for row in rows:
        if not first <= times[row] < first + step:  # rows are nearly in order, and dividing is slow
            place = min(max((times[row] - start) // step, 0), len(counts) - 1)
            first = start + place * step
        counts[place, actions[row]] += 1
