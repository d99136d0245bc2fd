"""Matches query clauses on numbers, times and networks."""

import ipaddress
import operator
import re
from collections.abc import Callable
from datetime import UTC, datetime

import numpy as np
from numpy.typing import NDArray

from tailsift.search.encoded_columns import Integers, Mask
from tailsift.search.query import Clause

_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_MS = {"s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
_TIME = re.compile(r"\d{4}-\d\d-\d\d(?:[T ](\d\d)(:\d\d)?(:\d\d)?(\.\d+)?(?:Z|[+-]\d\d:?\d\d)?)?")
_PERIODS = (_MS["d"], _MS["h"], _MS["m"], _MS["s"], 1)  # a time's length, by its number of parts


def numbers_in(numbers: NDArray[np.number], clause: Clause) -> Mask:
    """A range includes both ends. A missing number, NaN, matches nothing."""
    text = clause.text + "*" * clause.is_prefix
    if text == "*":
        return np.asarray(~np.isnan(numbers))
    if clause.field == "status" and re.fullmatch(r"\d(xx|XX|\*)", text):
        text = f"{text[0]}00..{text[0]}99"

    def number(text: str) -> float:
        if not re.fullmatch(r"[0-9]{1,18}(\.[0-9]+)?", text):
            raise clause.error(f"{clause.field} takes a number, or a range such as 400..499 or >=500")
        return float(text)

    ranged = _within(numbers, text, number, operator.le)
    return numbers == number(text) if ranged is None else ranged


def times_in(times: Integers, clause: Clause, now: int) -> Mask:
    """A range excludes its end. A single time means its whole day, hour, minute or second."""
    if recent := re.fullmatch(r"([0-9]{1,9})([smhd])", clause.text):
        return times > now - int(recent[1]) * _MS[recent[2]]

    def read_time(text: str) -> int:
        try:
            time = datetime.fromisoformat(text if _TIME.fullmatch(text) else "")
        except ValueError:
            examples = "2025-11-04T09:30, >=2025-11-04T09:30, 2025-11-04T09..2025-11-04T11 or 15m"
            raise clause.error(f"time takes, for example, {examples}") from None
        return round(time.replace(tzinfo=time.tzinfo or UTC).timestamp() * 1000)

    def read_last_moment(text: str) -> int:
        given = _TIME.fullmatch(text)
        return read_time(text) + _PERIODS[(given and given.lastindex) or 0] - 1

    text = clause.text.replace(" UTC", "Z")
    # After a day means after all of it, and up to a day includes all of it.
    read = read_last_moment if re.match(r"<=|>(?!=)", text) else read_time
    if (ranged := _within(times, text, read, operator.lt)) is not None:
        return ranged
    return (times >= read_time(text)) & (times <= read_last_moment(text))


def is_network(text: str) -> bool:
    try:
        ipaddress.ip_network(text, strict=False)
    except ValueError:
        return False
    return "%" not in text


def _within(
    values: NDArray[np.number], text: str, read: Callable[[str], float], up_to: Callable[..., Mask]
) -> Mask | None:
    for sign, compare in _COMPARISONS.items():
        if text.startswith(sign):
            return np.asarray(compare(values, read(text.removeprefix(sign))))
    low, dots, high = text.partition("..")
    if not (dots and (low or high)):
        return None
    return (values >= read(low) if low else True) & (up_to(values, read(high)) if high else True)  # type: ignore[return-value]
