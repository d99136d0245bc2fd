"""What some requests are like: their counts over time, their commonest values, and a few of them in full."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

import msgspec
import numpy as np
import pyarrow as pa

from tailsift.search import row_kernels
from tailsift.search.encoded_columns import Selection
from tailsift.search.row_kernels import Codes, Integers, Scores
from tailsift.search.traffic.questions import Commonest, Coverage, Profile, Request, Timeline
from tailsift.search.traffic.request_index import Traffic

_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200, 86_400)
_MOST_STEPS = 180
_SAMPLE = 4096
_FIELDS = ("ip", "path", "user_agent", "status", "site")
_SHOWN = [name for name in Request.__struct_fields__ if name != "relevance"]
_EPOCH = datetime.fromtimestamp(0, UTC)


def moment(milliseconds: float) -> datetime:
    return _EPOCH + timedelta(milliseconds=int(milliseconds))


def milliseconds(time: datetime) -> int:
    return round(time.timestamp() * 1000)


def coverage_of(traffic: Traffic, shortfall: str | None = None) -> Coverage:
    if not traffic.size:
        return Coverage(0, None, None, shortfall)
    return Coverage(
        traffic.size, moment(traffic.sorted_times[0]), moment(traffic.sorted_times[-1]), shortfall
    )


def profile(
    traffic: Traffic, selection: Selection, values: int = 5, fields: Sequence[str] = _FIELDS
) -> Profile:
    columns = {name: traffic.column(name) for name in fields}
    commonest = [
        Commonest(name, *column.commonest(selection, values))
        for name, column in columns.items()
        if selection.size and column.values.head(2).to_list() != [""]
    ]
    return Profile(selection.size, timeline(traffic, selection.rows), commonest)


def timeline(traffic: Traffic, rows: Codes) -> Timeline:
    some = np.concatenate([rows[:: len(rows) // _SAMPLE + 1], rows[-1:]])
    start, step, steps = axis_for(traffic.times[some])
    counts = np.zeros((steps, 3), np.int64)
    row_kernels.count_over_time(traffic.times, traffic.actions, rows, start, step, counts)
    return Timeline(moment(start), step // 1000, *counts.T.tolist())


def axis_for(times: Integers, weights: Integers | None = None, least_step: int = 1) -> tuple[int, int, int]:
    """A start, a round step and a count of steps that span the times, apart from a few far from the rest."""
    if not len(times):
        return 0, 1000, 0
    low, high = np.quantile(times, [0.002, 0.998], weights=weights, method="inverted_cdf")
    reach = 4 * (high - low) + 86_400_000
    near = times[(times >= low - reach) & (times <= high + reach)]
    first, last = int(near.min()), int(near.max())
    wanted = max((last - first) / 1000 / _MOST_STEPS, least_step)
    step = 1000 * next((each for each in _STEPS if each >= wanted), 86_400 * int(wanted / 86_400 + 1))
    return first // step * step, step, last // step - first // step + 1


def requests_at(traffic: Traffic, rows: Codes | Integers, scores: Scores | None = None) -> list[Request]:
    places = pa.array(rows)
    taken = pa.table({name: traffic.table[name].take(places) for name in _SHOWN}).to_pylist()
    requests = msgspec.convert(taken, list[Request])
    for request, score in zip(requests, () if scores is None else scores.tolist(), strict=False):
        request.relevance = round(score, 4)
    return requests
