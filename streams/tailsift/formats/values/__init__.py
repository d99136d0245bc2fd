"""Turns the fields that a format found into request columns. The same rules hold for every format."""

import functools

import numpy as np
import polars as pl
import pyarrow as pa

from tailsift.columns import REQUEST_COLUMNS
from tailsift.formats.byte_ops import DOT
from tailsift.formats.log_fields import Faults, Fields, Style, faults_where
from tailsift.formats.spans import Flags, Integers, Spans, read_only
from tailsift.formats.values.client_ip import CLIENT_BYTES, find_clients
from tailsift.formats.values.decoding import clean_text
from tailsift.formats.values.ids import make_ids
from tailsift.formats.values.masking import mask_urls
from tailsift.formats.values.normalizing import HEADERS_BYTES
from tailsift.formats.values.numbers import INVALID, UNKNOWN, read_durations, read_numbers
from tailsift.formats.values.times import read_times
from tailsift.kernels.text import Text
from tailsift.settings import Settings

# The bytes of each text that are kept.
LIMITS = {
    "id": 256,
    "site": 255,
    "ip": CLIENT_BYTES,
    "method": 32,
    "url": 2048,
    "protocol": 32,
    "referer": 2048,
    "user_agent": 1024,
    "country": 64,
    "ja4": 128,
    "headers": HEADERS_BYTES,
}
_NEVER_NULL = ("site", "ip", "method", "url")

# The decimal places that are kept of each number, and its largest value.
_NUMBERS = {"status": (0, 999), "bytes": (0, 2**53), "duration_ms": (6, 10**9 - 1), "asn": (0, 2**32 - 1)}
_DURATIONS = {"duration_s": 9, "duration_ms": 6, "duration_us": 3, "duration_ns": 0}
_MUST_BE_NUMBERS = ("status", "bytes")  # Other bad numbers become unknown, except in events.
# These cost only the value. Any other text in a number's place suggests that the fields have shifted.
_PLACEHOLDER = r"#?n/?a|n\.a\.|null|none|nan|unknown|\?|\p{Pd}+"
_SEPARATOR = r"[,.'\u2019_\s]"
_HARMLESS = rf"(?i)^({_PLACEHOLDER}|([0-9]{{1,3}}{_SEPARATOR})+[0-9]{{3}})$"
_NUMBER_BYTES = 32

_BYTES = bytes(range(256))
_CASES = {"site": np.frombuffer(_BYTES.lower(), np.uint8), "country": np.frombuffer(_BYTES.upper(), np.uint8)}

_SCHEMA = pl.DataFrame(schema=REQUEST_COLUMNS).to_arrow(compat_level=pl.CompatLevel.oldest()).schema
_TYPES = dict(zip(_SCHEMA.names, _SCHEMA.types, strict=True))


def to_columns(
    fields: Fields, style: Style, settings: Settings, source: int, positions: Integers
) -> tuple[pl.DataFrame, Faults, Flags]:
    """Return a row for every line, the rows with unreadable values, and those whose zone was assumed."""
    times, zoneless = read_times(fields["time"], "UTC" if style.utc else settings.logs.timezone)
    numbers_of, faults = _read_numbers(fields, style)
    faults |= faults_where(times < 0, "`time` is not a date and time that exists, as in 2024-03-01 12:00:00")
    clients = find_clients(fields, settings.proxies)
    texts = {
        name: clients.text if name == "ip" else text_of(name, fields[name], style, settings)
        for name in LIMITS
        if name in fields
    }
    # The arrays are made from buffers, because `pa.array` and `pa.repeat` slow a small batch by a tenth.
    columns = {
        "time": pa.Array.from_buffers(_TYPES["time"], len(times), [None, pa.py_buffer(times)]),
        "from_proxy": pa.Array.from_buffers(pa.bool_(), len(times), [None, _bits(clients.from_proxy)]),
    }
    for name, text in texts.items():
        columns[name] = _strings(text, nullable=name not in _NEVER_NULL)
    for name, numbers in numbers_of.items():
        decimals = _NUMBERS[name][0]
        columns[name] = _numbers(numbers / 10**decimals if decimals else numbers, _TYPES[name])
    own_ids = columns.get("id")
    if own_ids is None or own_ids.null_count:
        made = make_ids(texts.values(), numbers_of.values(), times, source, positions)
        ids = _strings(made, nullable=False)
        columns["id"] = ids if own_ids is None or own_ids.null_count == len(ids) else own_ids.fill_null(ids)
    known = pl.DataFrame(pa.record_batch(list(columns.values()), list(columns)))
    unknown = _unknown_values(1 << len(times).bit_length())[: len(times)]
    requests = pl.DataFrame([(known if name in columns else unknown).get_column(name) for name in _TYPES])
    if settings.logs.geo_files:
        from tailsift.formats.values.geoip import with_geoip  # few runs need its library

        requests = with_geoip(requests, clients.addresses, settings.logs.geo_files)
    return requests, faults, zoneless & (not style.utc)


def text_of(name: str, spans: Spans, style: Style, settings: Settings) -> Text:
    text = clean_text(spans, LIMITS[name], escaped=style.escaped)
    if name in ("url", "referer"):
        return mask_urls(text, LIMITS[name], settings, keep_host=name == "referer")
    if name in _CASES and not style.exact:
        return Text(read_only(_CASES[name].take(text.data)), text.offsets)
    return text


def _read_numbers(fields: Fields, style: Style) -> tuple[dict[str, Integers], Faults]:
    numbers_of: dict[str, Integers] = {}
    faults: Faults = {}
    for field in ("status", "bytes", *_DURATIONS, "asn"):
        if field not in fields:
            continue
        name = "duration_ms" if field in _DURATIONS else field
        decimals, largest = _NUMBERS[name]
        read = read_durations if field in _DURATIONS and not style.exact else read_numbers
        numbers = read(fields[field], _DURATIONS.get(field, decimals))
        bad = (numbers == INVALID) | (numbers > largest * 10**decimals)
        if name == "bytes" and not style.json:  # 1.234 may mean 1234.
            bad |= fields[field].byte(-4) == DOT
        if (style.exact or name in _MUST_BE_NUMBERS) and len(rows := bad.nonzero()[0]):
            texts = clean_text(fields[field].take(rows), _NUMBER_BYTES, escaped=style.escaped).series()
            rows = rows[~texts.str.contains(_HARMLESS).to_numpy()]
            faults = dict.fromkeys(rows.tolist(), f"`{name}` is not a number from 0 to {largest}") | faults
        numbers[bad] = UNKNOWN
        numbers_of[name] = np.where(numbers < 0, numbers_of[name], numbers) if name in numbers_of else numbers
    return numbers_of, faults


def _bits(flags: Flags) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def _numbers(numbers: np.ndarray, kind: pa.DataType) -> pa.Array:
    values = numbers.astype(np.int32) if kind == pa.int32() else numbers
    return pa.Array.from_buffers(kind, len(numbers), [_bits(numbers >= 0), pa.py_buffer(values)])


def _strings(text: Text, *, nullable: bool) -> pa.Array:
    """Wrap the text without copying it. If `nullable`, empty strings become null."""
    valid = _bits(text.offsets[1:] > text.offsets[:-1]) if nullable else None
    buffers = [valid, pa.py_buffer(text.offsets), pa.py_buffer(text.data)]
    return pa.Array.from_buffers(pa.large_string(), len(text.offsets) - 1, buffers)


@functools.cache
def _unknown_values(rows: int) -> pl.DataFrame:
    """Batches take slices of it for the columns that their format lacks."""
    nulls = pl.DataFrame(schema=REQUEST_COLUMNS).clear(rows)
    return nulls.with_columns(pl.col(_NEVER_NULL).fill_null(""))
