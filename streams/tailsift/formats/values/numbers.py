"""Reads decimal numbers exactly, as scaled integers."""

import numpy as np

from tailsift.formats.byte_ops import DASH, DOT, LOWER_CASE, PLUS, ZERO
from tailsift.formats.spans import Integers, Spans
from tailsift.kernels.compiler import fixed_kernel, step
from tailsift.kernels.text import Bytes

UNKNOWN, INVALID = -1, -2

_E = ord("e")
_FULL = 10**17  # one more digit still fits in 64 bits


def read_numbers(spans: Spans, decimals: int) -> Integers:
    """Each number times `10 ** places`; UNKNOWN for "", "-" and negatives, such as -1; or INVALID."""
    numbers = np.empty(len(spans.starts), np.int64)
    _read_numbers(spans, decimals, numbers)
    return numbers


@fixed_kernel
def _read_numbers(spans: Spans, decimals: int, numbers: Integers) -> None:
    data = spans.data
    for row in range(len(numbers)):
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
        power += decimals
        while power > 0 and 0 < digits < _FULL:
            digits, power = digits * 10, power - 1
        while power < 0 and digits > 0:
            digits, power = digits // 10, power + 1
        valid = at == end and (power == 0 or digits == 0)
        numbers[row] = INVALID if not valid else UNKNOWN if negative else digits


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
