"""Reads decimal numbers exactly, as scaled integers."""

import numpy as np

from tailsift.formats.byte_ops import DASH, DOT, LOWER_CASE, PLUS, ZERO
from tailsift.formats.spans import Integers, Spans
from tailsift.kernels.compiler import fixed_kernel, kernel, step
from tailsift.kernels.intrinsics import fetch_text_ahead
from tailsift.kernels.text import Bytes

UNKNOWN, INVALID = -1, -2

_E, _S = b"es"
_MICRO_LEAD, _MICRO = "µ".encode()
_SECONDS, _FRACTIONS = np.zeros(256, np.int64), np.full(256, -1)  # by a unit's first letter
_SECONDS[list(b"hms")] = 3600, 60, 1
_FRACTIONS[[*b"mun", _MICRO]] = 6, 3, 0, 3
_FULL = 10**17  # one more digit still fits in 64 bits


def read_numbers(spans: Spans, decimals: int) -> Integers:
    """Each number times `10 ** decimals`; UNKNOWN for "", "-" and negatives, such as -1; or INVALID."""
    numbers = np.empty(len(spans.starts), np.int64)
    _read_numbers(spans, decimals, numbers)
    return numbers


@fixed_kernel
def _read_numbers(spans: Spans, decimals: int, numbers: Integers) -> None:
    data = spans.data
    for row in range(len(numbers)):
        fetch_text_ahead(data, spans.starts, row)
        start, end = spans.starts[row], spans.ends[row]
        negative = start < end and data[start] == DASH
        if start + negative == end:
            numbers[row] = UNKNOWN
            continue
        digits, power, at = _decimal(data, start + negative, end)
        if at + 1 < end and data[at] | LOWER_CASE == _E:
            sign = data[at + 1]
            exponent, shift, at = _decimal(data, at + 1 + (sign in (PLUS, DASH)), end)
            power += _FULL if shift else -exponent if sign == DASH else exponent
        number = _scaled(digits, power + decimals)
        numbers[row] = INVALID if at != end or number == INVALID else UNKNOWN if negative else number


def read_durations(spans: Spans, decimals: int) -> Integers:
    """Nanoseconds, from a number that has them in this decimal place, or from units, as in 1m2.5s or 30µs."""
    numbers = read_numbers(spans, decimals)
    if (numbers == INVALID).any():
        _read_with_units(spans, numbers)
    return numbers


@kernel
def _read_with_units(spans: Spans, numbers: Integers) -> None:
    for row in range(len(numbers)):
        at, end, total = spans.starts[row], spans.ends[row], 0
        while numbers[row] == INVALID and at < end:
            digits, power, at = _decimal(spans.data, at, end)
            factor, decimals, at = _unit(spans.data, at, end)
            part = _scaled(digits, power + decimals)
            if not factor or not 0 <= part < (_FULL - total) // factor:
                break
            total += part * factor
            numbers[row] = total if at == end else INVALID


@step
def _unit(data: Bytes, at: int, end: int) -> tuple[int, int, int]:
    """The unit's nanoseconds, as a factor and a power of ten, and its end. The factor is 0 for no unit."""
    at += at < end and data[at] == _MICRO_LEAD
    if at >= end:
        return 0, 0, at
    if at + 1 < end and data[at + 1] == _S and _FRACTIONS[data[at]] >= 0:
        return 1, _FRACTIONS[data[at]], at + 2
    return _SECONDS[data[at]], 9, at + 1


@step
def _scaled(digits: int, power: int) -> int:
    while power > 0 and 0 < digits < _FULL:
        digits, power = digits * 10, power - 1
    while power < 0 and digits > 0:
        digits, power = digits // 10, power + 1
    return digits if power == 0 or digits == 0 else INVALID


@step
def _decimal(data: Bytes, start: int, end: int) -> tuple[int, int, int]:
    """The leading digits, the power of ten to multiply them by, and where they end: past `end` if none."""
    digits = power = 0
    at, fraction = start, False
    while at < end:
        digit = data[np.uint64(at)] - ZERO
        if digit == DOT - ZERO and not fraction:
            fraction = True
        elif not 0 <= digit <= 9:
            break
        elif digits < _FULL:
            digits, power = digits * 10 + digit, power - fraction
        else:
            power += not fraction
        at += 1
    return digits, power, at if at > start + fraction else end + 1
