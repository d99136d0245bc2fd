"""Summarizes a set of requests: their counts over time, their top values, and a few of them in full."""

from datetime import UTC, datetime, timedelta

import msgspec
import numpy as np
import pyarrow as pa

from tailsift.kernels.compiler import kernel
from tailsift.search.encoded_columns import Codes, Integers, Scores, Selection
from tailsift.search.traffic.questions import Coverage, Request, Summary, Timeline, TopValues
from tailsift.search.traffic.request_index import RequestIndex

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


def coverage_of(index: RequestIndex, shortfall: str | None = None) -> Coverage:
    start, end = map(to_datetime, index.sorted_times[[0, -1]]) if index.size else (None, None)
    return Coverage(index.size, start, end, shortfall)


def summarize(index: RequestIndex, selection: Selection) -> Summary:
    columns = {name: index.column(name) for name in _FIELDS}
    commonest = [
        TopValues(name, *column.commonest(selection, _TOP_VALUES))
        for name, column in columns.items()
        if selection.size and column.values.head(2).to_list() != [""]
    ]
    return Summary(selection.size, timeline(index, selection.rows), commonest)


def timeline(index: RequestIndex, rows: Codes) -> Timeline:
    some = np.concatenate([rows[:: len(rows) // _SAMPLE + 1], rows[-1:]])
    start, step, steps = axis_for(index.times[some])
    counts = np.zeros((steps, 3), np.int64)
    _count_over_time(index.times, index.actions, rows, start, step, counts)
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


def requests_at(index: RequestIndex, rows: Codes | Integers, scores: Scores | None = None) -> list[Request]:
    taken = pa.table({name: index.table[name].take(rows) for name in _SHOWN})
    requests = msgspec.convert(taken.to_pylist(), list[Request])
    for request, score in zip(requests, () if scores is None else scores.tolist(), strict=False):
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
