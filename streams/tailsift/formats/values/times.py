"""Reads times: the common log format's, RFC 3339 and its looser relatives, and epoch numbers.

Polars only applies time zones, because its parser is too slow for the rest (docs/speed.md).
"""

import numpy as np
import polars as pl

from tailsift.formats.byte_ops import (
    COLON,
    COMMA,
    DASH,
    DOT,
    LOWER_CASE,
    PLUS,
    SLASH,
    SPACE,
    ZERO,
    byte_set,
    starts_with,
)
from tailsift.formats.spans import Flags, Integers, Spans
from tailsift.formats.values.numbers import INVALID, read_numbers
from tailsift.kernels.compiler import fixed_kernel, step
from tailsift.kernels.intrinsics import fetch_text_ahead
from tailsift.kernels.json import literal
from tailsift.kernels.text import Bytes

_LAST_MS = 253_402_300_799_999  # of the year 9999
_EPOCH_MS = (10**11, 10**13)  # 1973 to 2286: narrow enough that a number's size tells its unit
_NOT_DIGITS = -(10**6)  # so negative that any sum with it is invalid
_NO_ZONE = 10**6

_LOWER_CASES = LOWER_CASE * 0x010101
_MONTH_NAMES = np.array(
    [int.from_bytes(name) for name in b"- jan feb mar apr may jun jul aug sep oct nov dec".split()]
)
_MONTHS = np.zeros(31, np.int64)  # by the remainder of the name, which differs for all twelve
_MONTHS[_MONTH_NAMES[1:] % len(_MONTHS)] = range(1, 13)
_DAYS_BEFORE = np.cumsum([0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
_Z = ord("z")
_IN_DATE, _BEFORE_CLOCK = byte_set(b"-/"), byte_set(b"Tt: ")
_UTC = literal("UTC")


def read_times(spans: Spans, timezone: str) -> tuple[Integers, Flags]:
    """Return milliseconds since 1970, negative where unreadable, and where `timezone` was assumed."""
    times, zoneless = np.empty(len(spans.starts), np.int64), np.zeros(len(spans.starts), np.bool_)
    _read_dates(spans, times, zoneless)
    for decimals in (3, 0, -3, -6):  # seconds, milliseconds, microseconds, nanoseconds
        if not len(rows := (times == INVALID).nonzero()[0]):
            break
        epoch = read_numbers(spans.take(rows), decimals)
        times[rows] = np.where((epoch >= _EPOCH_MS[0]) & (epoch < _EPOCH_MS[1]), epoch, INVALID)
    if timezone != "UTC" and zoneless.any():
        local = pl.Series(times[zoneless]).cast(pl.Datetime("ms"))
        zoned = local.dt.replace_time_zone(timezone, ambiguous="earliest", non_existent="null")
        times[zoneless] = zoned.dt.epoch("ms").fill_null(INVALID).to_numpy()
    times[times > _LAST_MS] = INVALID
    return times, zoneless


@fixed_kernel
def _read_dates(spans: Spans, times: Integers, zoneless: Flags) -> None:
    data = spans.data
    for row in range(len(times)):
        fetch_text_ahead(spans.data, spans.starts, row)
        end = spans.ends[row]
        days, at = _date(data, spans.starts[row], end)
        times[row] = INVALID
        if days < 0 or data[at + 2] != COLON or data[at + 5] != COLON:
            continue
        hour, minute, second = _two_digits(data, at), _two_digits(data, at + 3), _two_digits(data, at + 6)
        at += 8
        milliseconds, worth = 0, 100
        if at < end and (data[at] == DOT or data[at] == COMMA):
            at += 1
            while at < end and ZERO <= data[at] <= ZERO + 9:
                milliseconds += worth * (data[at] - ZERO)
                at, worth = at + 1, worth // 10
        ahead = _zone_minutes(data, at, end)
        if 0 <= hour < 24 and 0 <= minute < 60 and 0 <= second <= 60 and ahead != _NOT_DIGITS:
            zoneless[row] = ahead == _NO_ZONE
            minutes = (days * 24 + hour) * 60 + minute - (0 if ahead == _NO_ZONE else ahead)
            times[row] = (minutes * 60 + second) * 1000 + milliseconds


@step
def _date(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """Days since 1970 of `02/Jan/2006:` or `2006-01-02T`, or -1; and where the time of day starts."""
    if end - at >= 20 and data[at + 2] == SLASH and data[at + 6] == SLASH:
        year_at, day, clock = at + 7, _two_digits(data, at), at + 12
        name = (data[at + 3] << 16 | data[at + 4] << 8 | data[at + 5]) | _LOWER_CASES
        month = _MONTHS[name % len(_MONTHS)]
        month *= _MONTH_NAMES[month] == name
    elif end - at >= 19 and data[at + 4] == data[at + 7] and _IN_DATE[data[at + 4]]:
        year_at, month, day, clock = at, _two_digits(data, at + 5), _two_digits(data, at + 8), at + 11
    else:
        return -1, at
    year = 100 * _two_digits(data, year_at) + _two_digits(data, year_at + 2)
    if year < 1970 or not 1 <= month <= 12 or not _BEFORE_CLOCK[data[clock - 1]]:
        return -1, at
    leap = year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
    first, after = _DAYS_BEFORE[month - 1] + (leap and month > 2), _DAYS_BEFORE[month] + (leap and month > 1)
    leap_days = (year - 1969) // 4 - (year - 1901) // 100 + (year - 1601) // 400
    return 365 * (year - 1970) + leap_days + first + day - 1 if 1 <= day <= after - first else -1, clock


@step
def _zone_minutes(data: Bytes, at: int, end: int) -> int:
    """How far ahead of UTC `Z`, `UTC`, `+01`, `+0100` or `+01:00` is, with or without a space before it."""
    if at == end:
        return _NO_ZONE
    at += data[at] == SPACE
    size = end - at
    if (size == 1 and data[at] | LOWER_CASE == _Z) or (size == 3 and starts_with(data, at, end, _UTC)):
        return 0
    if not (size == 3 or size == 5 or (size == 6 and data[at + 3] == COLON)):
        return _NOT_DIGITS
    hours, minutes = _two_digits(data, at + 1), _two_digits(data, end - 2) if size > 3 else 0
    if not (0 <= hours < 24 and 0 <= minutes < 60 and (data[at] == PLUS or data[at] == DASH)):
        return _NOT_DIGITS
    return (60 * hours + minutes) * (1 if data[at] == PLUS else -1)


@step
def _two_digits(data: Bytes, at: int) -> int:
    tens, units = data[np.uint64(at)] - ZERO, data[np.uint64(at + 1)] - ZERO
    return 10 * tens + units if 0 <= tens <= 9 and 0 <= units <= 9 else _NOT_DIGITS
