"""The JSON writer, against the standard library."""

import json
from datetime import UTC, datetime, timedelta
from random import Random

import numpy as np
import pytest

from tailsift.kernels.compiler import kernel
from tailsift.kernels.json import MOST_BYTES_PER_BYTE, put_count, put_hex, put_number, put_text, put_time

UNTOUCHED = 0xFF  # never part of UTF-8


def writer(step):
    """Calls a step in the middle of a buffer, and checks that it keeps to its room."""
    compiled = kernel(step)

    def write(*arguments, room=32):
        out = np.full(room + 16, UNTOUCHED, np.uint8)
        end = compiled(out, 8, *arguments)
        assert {*out[:8], *out[8 + room :]} == {UNTOUCHED}
        return out[8:end].tobytes().decode()

    return write


def test_any_text_is_read_back_as_it_was():
    write, chance = writer(put_text), Random(1)
    pieces = [*map(chr, range(256)), *'""\\\\', "\\u0041", "\u2028", "中", "😀", '","action":"allow']
    texts = ["".join(chance.choices(pieces, k=chance.randrange(30))) for _ in range(1000)]
    for text in ["", "\0" * 50, *texts]:
        data = np.frombuffer(f'"{text}"'.encode(), np.uint8)
        written = write(data, 1, len(data) - 1, room=MOST_BYTES_PER_BYTE * (len(data) - 2))
        assert json.loads(f'"{written}"') == text


def test_counts_and_ids():
    count, hexadecimal, chance = writer(put_count), writer(put_hex), Random(2)
    numbers = [10**power + step for power in range(18) for step in (-1, 0, 1)]
    assert [count(number) for number in numbers] == list(map(str, numbers))
    for word in (0, 2**64 - 1, *(chance.getrandbits(64) for _ in range(100))):
        assert hexadecimal(np.uint64(word)) == f"{word:016x}"


def test_numbers_are_rounded_to_four_places():
    write, chance = writer(put_number), Random(3)
    examples = {0.0: "0.0", -0.00001: "0.0", 0.99996: "1.0", 100.0: "100.0", -2.5: "-2.5", 0.0012: "0.0012"}
    assert {number: write(number) for number in examples} == examples
    for _ in range(2000):
        number = chance.uniform(-1, 1) * 10 ** chance.uniform(-5, 9)
        assert json.loads(write(number)) == pytest.approx(number, abs=0.0000501)


def test_times_from_1970_to_9999():
    write, chance, epoch = writer(put_time), Random(4), datetime(1970, 1, 1, tzinfo=UTC)
    millisecond = timedelta(milliseconds=1)
    years = 1972, 2000, 2023, 2024, 2100, 2400, 9999
    turns = [
        (datetime(year, month, 1, tzinfo=UTC) - epoch) // millisecond for year in years for month in (1, 3)
    ]
    last = (datetime.max.replace(tzinfo=UTC) - epoch) // millisecond
    for time in (0, last, *turns, *(turn - 1 for turn in turns), *chance.sample(range(last), 2000)):
        expected = (epoch + time * millisecond).isoformat(timespec="milliseconds")
        assert write(time) == expected.replace("+00:00", "Z")
