"""How each segment's views turned out: the same counters at four horizons, each fading at its own pace.

A view is counted as soon as it is logged, with every behaviour that it shows. Those that a later request
disproves, such as loading no assets, are taken back then.
"""

import math

import numpy as np
from numpy.typing import NDArray

from tailsift.engine.judge.behaviours import COUNTERS, VIEWS
from tailsift.engine.layout import DAYS, HORIZONS, Table
from tailsift.engine.terms.slots import SEGMENTS, Reach, Slot
from tailsift.engine.windows.table import bucket, claim, find, worth_of
from tailsift.kernels.compiler import signed, step
from tailsift.kernels.hashing import combine
from tailsift.kernels.intrinsics import clear_record, prefetch
from tailsift.kernels.text import Record

SETTLING = 2  # seconds that a browser is given to load a page's assets
ADDRESS, WHOLE_SITE = 0, len(SEGMENTS)  # the first segment, and one more that holds every view
REACH = np.array([reach for reach, *_ in SEGMENTS])
PARTS = np.array([[*slots, -1, -1][:3] for _, *slots in SEGMENTS])
# A segment's number goes into its keys, so it depends on its terms and not on its place in the table.
_NUMBERS = np.array(
    [sum(Slot(slot).kind + 1 << 8 * part + 1 for part, slot in enumerate(slots)) for _, *slots in SEGMENTS]
)
_SPANS = np.append(HORIZONS, SETTLING)
_FADING = np.exp(-np.arange(1024)[:, None] / _SPANS).astype(np.float32)
_VANISHED = 104  # e to the minus this is 0 in 32 bits
assert SEGMENTS[ADDRESS] == (Reach.ONE, Slot.IP)


@step
def set_segment_keys(view: Record, of_others: bool, salt: np.uint64, keys: NDArray[np.uint64]) -> None:
    """Fill in the keys of the view's segments. Browsers and others are tallied apart, except by address."""
    keys[ADDRESS] = address_key(view, salt)
    for segment in range(ADDRESS + 1, len(PARTS)):
        # A proxy's networks are not the sender's.
        is_hidden = view.from_proxy and PARTS[segment, 0] <= Slot.COUNTRY.value
        key = np.uint64(0) if is_hidden else salt + np.uint64(_NUMBERS[segment] + of_others)
        for part in range(3):
            if PARTS[segment, part] >= 0 and key:
                short = view.keys[PARTS[segment, part]]
                key = combine(key, np.uint64(short)) | np.uint64(1) if short else np.uint64(0)
        keys[segment] = key
    keys[WHOLE_SITE] = combine(salt, np.uint64(of_others) << np.uint64(32)) | np.uint64(1)


@step
def fetch_tallies(table: Table, keys: NDArray[np.uint64]) -> None:
    """Have the processor load a view's tallies all at once, and not each in its turn."""
    for key in keys:
        prefetch(table.keys, bucket(table.keys, key))
    for key in keys:
        if key:
            prefetch(table.worth, bucket(table.keys, key))
            prefetch(table.rows, find(table.keys, key))


@step
def address_key(view: Record, salt: np.uint64) -> np.uint64:
    """Behind a proxy, only the user agent is left to go by."""
    short = view.keys[Slot.USER_AGENT.value if view.from_proxy else Slot.IP.value]
    return combine(salt, np.uint64(short)) | np.uint64(1)


@step
def open_tally(table: Table, key: np.uint64, second: int) -> int:
    """The place of a segment's tally, which is made if need be and faded to the present."""
    place = find(table.keys, key)
    if place < 0:
        place = claim(table.keys, table.worth, key, place)
        clear_record(table.rows[place])
        table.rows[place].second = second
    fade(table.rows[place], second)
    return place


@step
def keep(table: Table, place: int, views: int, uses: float) -> None:
    """Tallies with more `uses` outlast the others when the table is full."""
    uses += min(table.rows[place].counts[DAYS, VIEWS], 4.0) / 4
    table.worth[place] = worth_of(views, uses, len(table.keys))


@step
def fade(tally: Record, second: int) -> None:
    passed = second - tally.second
    if passed:
        for horizon in range(len(HORIZONS)):
            factor = _fading(passed, horizon)
            for counter in range(COUNTERS):
                # Flushed to zero, since the processor is slow with the tiniest numbers.
                count = tally.counts[horizon, counter] * factor
                tally.counts[horizon, counter] = count if count > np.float32(1e-6) else np.float32(0)
        tally.unsettled *= _fading(passed, len(HORIZONS)) if passed < 10 * SETTLING else np.float32(0)
        tally.second = second


@step
def views_now(tally: Record, second: int, horizon: int, counter: int) -> float:
    """One count, faded without a write."""
    return tally.counts[horizon, counter] * _fading(second - tally.second, horizon)  # type: ignore[no-any-return]


@step
def add(tally: Record, marks: int, vote: float, age: int) -> None:
    """Count a view of `age` seconds ago towards the counters in `marks`. A negative vote takes it back."""
    for horizon in range(len(HORIZONS)):
        amount = np.float32(vote) * _fading(age, horizon)
        for counter in range(COUNTERS):
            tally.counts[horizon, counter] += amount * np.float32(marks >> counter & 1)


@step
def _fading(seconds: int, span: int) -> np.float32:
    if seconds < len(_FADING):
        return _FADING[np.uint64(max(seconds, 0)), span]  # type: ignore[no-any-return]
    if seconds > _VANISHED * _SPANS[span]:
        return np.float32(0)
    return np.float32(math.exp(-seconds / signed(_SPANS[span])))
