"""Times, numbers and text, against the standard library."""

import json
import random
import re
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import pytest

from tailsift.errors import TailsiftError
from tailsift.formats.values import LIMITS
from tailsift.settings import load_settings
from tests.formats.samples import cause_of, column, event, line, parse, read

NOON = datetime(2024, 3, 1, 12, tzinfo=UTC)


def test_times_in_any_year_and_zone():
    rng = random.Random(1)
    zones = [timezone(timedelta(minutes=15 * quarter)) for quarter in range(-48, 57)]
    times = [
        (datetime(1970, 1, 3, tzinfo=UTC) + timedelta(milliseconds=rng.randrange(2 * 10**13))).astimezone(
            rng.choice(zones)
        )
        for _ in range(3000)
    ]
    assert column("time", [event(time=time.isoformat()) for time in times]) == times
    seconds = [time.replace(microsecond=0) for time in times]
    assert column("time", [line(time=f"{time:%d/%b/%Y:%H:%M:%S %z}") for time in times]) == seconds


def test_only_days_that_exist_are_read():
    days = [
        (year, month, day) for year in (2000, 2023, 2024, 2100) for month in range(14) for day in range(33)
    ]
    parsed = parse([event(time=f"{year}-{month:02}-{day:02}T00:00:00Z") for year, month, day in days])
    rejected = {reject.index for reject in parsed.rejects}
    kept = [day for index, day in enumerate(days) if index not in rejected]
    assert kept == [time.timetuple()[:3] for time in parsed.requests["time"]]
    assert len(kept) == 366 + 365 + 366 + 365


@pytest.mark.parametrize(
    "time",
    [
        "2024-03-01 12:00:00.123",
        "2024-03-01t12:00:00,123999999z",
        "2024-03-01 12:00:00.123 UTC",
        "2024-03-01 14:00:00.123+02",
        "01/MAR/2024:12:00:00.123 +0000",
        1709294400.123,
        "1.709294400123e9",
        1709294400123,
        1709294400123456,
        "1709294400123999999",
    ],
)
def test_spellings_of_a_time(time):
    assert column("time", [event(time=time)]) == [NOON + timedelta(milliseconds=123)]


@pytest.mark.parametrize(
    "time",
    ["01/02/2024 12:00:00", "2024-03-01", "2024-03-01T24:00:00Z", "2024-03-01T12:00:00 EST", 20240301, 0, -5],
)
def test_times_that_would_be_a_guess_are_rejected(time):
    assert "`time`" in cause_of(event(time=time))


def test_times_with_no_zone_follow_the_setting():
    paris = load_settings(flags={"logs.timezone": "Europe/Paris"}, environment={})
    times = ["2024-03-01 13:00:00", "2024-03-01T12:00:00Z", "2024-07-01 14:00:00", "2024-03-31 02:30:00"]
    parsed = parse([event(time=time) for time in times], paris)
    assert parsed.requests["time"].to_list() == [NOON, NOON, NOON.replace(month=7)]
    assert parsed.times_without_zone == 2
    assert [reject.index for reject in parsed.rejects] == [3]  # the clocks skipped that hour


def test_an_unknown_zone_is_refused():
    with pytest.raises(TailsiftError, match=r"logs\.timezone.*Mars"):
        load_settings(flags={"logs.timezone": "Mars"}, environment={})


def test_decimals_are_read_exactly():
    rng = random.Random(2)
    written = [repr(rng.random() * 10 ** rng.randint(-9, 8)) for _ in range(2000)] + [
        "0",
        "1E+2",
        "007",
        "0e99",
    ]
    expected = [int(Decimal(text) * 10**6) / 10**6 for text in written]
    assert column("duration_ms", [event(duration_ms=text) for text in written]) == expected


@pytest.mark.parametrize(
    "text", [".", "1.2.3", "1,2", "1e", "1e+", "1e999999999999999999999", "9" * 40, "--1", "0x10"]
)
def test_other_numbers_are_rejected(text):
    assert "`bytes`" in cause_of(event(bytes=text))


def test_negative_numbers_are_unknown():
    assert column("duration_ms", [event(duration_ms=-1)]) == [None]


def plain_clean(raw):
    """Python's own decoder, then control characters spelled out, then a cut between characters."""
    text = raw.decode(errors="surrogateescape")
    kept = b""
    for character in text:
        encoded = character.encode(errors="surrogateescape")
        if re.match("[\0-\x08\x0a-\x1f\x7f-\x9f\udc80-\udcff]", character):
            pieces = [rb"\x%02x" % byte for byte in encoded]
        else:
            pieces = [encoded]
        for piece in pieces:
            if len(kept + piece) > LIMITS["user_agent"]:
                return kept.decode()
            kept += piece
    return None if kept in (b"", b"-") else kept.decode()


def test_any_bytes_become_clean_text():
    rng = random.Random(3)
    pieces = [bytes([byte]) for byte in range(256)] + [
        each.encode() for each in "é€🦊\x9b\ud7ff\U0010ffff"
    ] * 20
    pieces += [
        b"\xe0\x9f\x80",
        b"\xed\xa0\x80",
        b"\xf0\x8f\x80\x80",
        b"\xf4\x90\x80\x80",
        b"\xf0\x9f",
        b"\xe2\x82",
    ] * 5
    sent = [b"".join(rng.choices(pieces, k=rng.choice([1, 3, 20, 700]))) for _ in range(1000)]
    as_nginx_logs = [
        re.sub(rb'[^ -~]|["\\]', lambda odd: rb"\x%02X" % odd[0][0], raw).decode() for raw in sent
    ]
    assert column("user_agent", [line(agent=agent) for agent in as_nginx_logs]) == list(
        map(plain_clean, sent)
    )


def test_json_escapes_are_undone():
    rng = random.Random(4)
    sent = ["".join(rng.choices('a/"\\\t\n\bux0éࠀ€\uffff🦊', k=rng.choice([2, 30, 600]))) for _ in range(500)]
    records = [event(user_agent=text).replace(b"/", rb"\/") for text in sent]
    assert [json.loads(record)["user_agent"] for record in records] == sent
    assert column("user_agent", records) == [plain_clean(text.encode()) for text in sent]


@pytest.mark.parametrize("text", ["n/a", "N/A", "1,234", "1'234'567", "1.234.567", "null"])
def test_a_placeholder_or_a_thousands_separator_costs_only_the_value(tmp_path, text):
    records = [event(status=text, bytes=text), line(response=f"{text} {text}")]
    assert parse(records).requests.select("status", "bytes").rows() == [(None, None)] * 2
    (path := tmp_path / "log").write_text(f"time;ip;url;status;bytes\n1709294400;::1;/a;200;{text}\n")
    assert read(path)[0].select("status", "bytes").rows() == [(200, None)]


def test_durations_may_have_units():
    written = {"1.5ms": 1.5, "29.6µs": 0.0296, "850ns": 0.00085, "2.5s": 2500, "1h1m0.5s": 3_660_500, "0s": 0}
    written |= dict.fromkeys(["1x", "ms", "1ms2", "9" * 30 + "h"])
    records = [
        json.dumps({"msec": 1709294400, "ip": "::1", "uri": "/", "request_time": text}, ensure_ascii=False)
        for text in written
    ]
    assert column("duration_ms", [record.encode() for record in records]) == list(written.values())
