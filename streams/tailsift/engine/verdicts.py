"""Verdicts as JSON lines, and as a frame.

A kernel writes the lines, because Polars' writer would slow a replay down; bench/verdicts.py compares them.
The frame is read from the lines when it is asked for, so that the two cannot differ.
"""

import functools
import math
import mmap
import threading
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tailsift.columns import TIME_FORMAT, times_of
from tailsift.engine import layout
from tailsift.engine.judge.behaviours import SIGN_NAMES
from tailsift.engine.judge.traits import trait_texts
from tailsift.engine.layout import Action, Output, Records
from tailsift.engine.terms.known_robots import known_robots
from tailsift.engine.terms.slots import LABELS, SLOTS, Slot, Terms
from tailsift.engine.windows.scores import tail_of_reading
from tailsift.kernels.compiler import fixed_kernel, signed, step
from tailsift.kernels.intrinsics import copy_bytes
from tailsift.kernels.json import (
    MOST_BYTES_PER_BYTE,
    TIME_BYTES,
    literal,
    put,
    put_count,
    put_hex,
    put_number,
    put_text,
    put_time,
)
from tailsift.kernels.text import Bytes, Record, Text
from tailsift.settings import Settings

ACTION_NAMES = [action.name.lower() for action in Action]
_FIXED_BYTES = 700  # more than a verdict or a reading takes, apart from the request's own text

_ID, _TIME, _SITE, _IP, _ACTION, _SCORE = map(
    literal, ['{"id":"', '","time":"', '","site":"', '","ip":"', '","action":"', '","score":']
)
_TAIL, _TFIDF, _FILE, _LINE, _ROBOT, _INTENDED, _INCIDENT, _REASONS, _TERMS = map(
    literal,
    [',"tail":', ',"tfidf":', ',"file":"', '","line":', ',"robot":"', ',"intended":"', ',"incident":"',
     '","reasons":[', ',"terms":['],
)  # fmt: skip
_TERM, _TF, _DF, _STREAK, _EXPECTED, _INTENSITY, _WEIGHT, _DAY_TF, _DAY_DF, _DAY_STREAK = map(
    literal,
    ['{"term":"', '","tf":', ',"df":', ',"streak":', ',"expected":', ',"intensity":', ',"weight":',
     ',"day_tf":', ',"day_df":', ',"day_streak":'],
)  # fmt: skip
_METHOD, _URL, _USER_AGENT = map(literal, [',"method":"', '","url":"', '","user_agent":"'])
_SIGNS, _NEXT_KEY, _END_KEY, _END_OBJECT = map(literal, [',"signs":{"', ',"', '":', "}"])
_QUOTE, _END_ITEM, _END_LINE, _END_LIST = literal('"'), literal("},"), literal("}\n"), ord("]")

_REASON = {
    "term": pl.String(),
    **dict.fromkeys(("tf", "df", "streak"), pl.Int64()),
    **dict.fromkeys(("tfidf", "expected", "tail", "intensity", "weight"), pl.Float64()),
}
_COLUMNS = {
    **dict.fromkeys(("id", "time", "site", "ip"), pl.String()),
    "action": pl.Enum(ACTION_NAMES),
    **dict.fromkeys(("score", "tail", "tfidf"), pl.Float64()),
    "file": pl.String(),
    "line": pl.Int64(),
    **dict.fromkeys(("method", "url", "user_agent", "robot", "intended", "incident"), pl.String()),
    "reasons": pl.List(pl.Struct(_REASON)),
    "signs": pl.Struct(dict.fromkeys(SIGN_NAMES, pl.Float64())),
    "terms": pl.List(pl.Struct(_REASON | dict.fromkeys(("day_tf", "day_df", "day_streak"), pl.Int64()))),
}


class _Words(NamedTuple):
    """Text that is the same in every batch."""

    text: Text  # the actions, the signs, the robots, then what goes before each kind of term
    first_sign: int
    first_robot: int
    first_label: NDArray[np.int64]  # by slot; a trait has one for each of its values


class _Batch(NamedTuple):
    ids: Text
    sites: Text
    addresses: Text
    files: Text
    methods: Text
    urls: Text
    user_agents: Text
    times: NDArray[np.int64]
    lines: NDArray[np.int64]  # empty unless the requests came from files
    count_only: bool
    include_request: bool


class _Buffers(threading.local):
    """Each thread keeps its buffer. Room for the worst case is so large that the system would map it anew."""

    _kept: Bytes = np.empty(0, np.uint8)

    def at_least(self, size: int) -> Bytes:
        if len(self._kept) < size:
            self._kept = np.frombuffer(mmap.mmap(-1, 2 * size, access=mmap.ACCESS_COPY), np.uint8)
        return self._kept


_buffers = _Buffers()


def blank_output(count: int, with_terms: bool) -> Output:
    """Room for what the scan writes about this many requests."""
    return Output(
        progress=np.zeros(1, layout.PROGRESS),
        verdicts=np.zeros(count, layout.VERDICT),
        reasons=np.empty(count * layout.REASONS, layout.READING),
        readings=np.empty(count * SLOTS * with_terms, layout.READING),
    )


def verdict_frame(lines: bytes) -> pl.DataFrame:
    """The columns are always the same. A field that a line leaves out is null."""
    frame = pl.read_ndjson(lines, schema=_COLUMNS) if lines else pl.DataFrame(schema=_COLUMNS)
    # The JSON reader would guess each time's format, which takes longer than all the rest.
    return frame.with_columns(pl.col("time").str.to_datetime(TIME_FORMAT, time_unit="ms", time_zone="UTC"))


def verdict_lines(requests: pl.DataFrame, terms: Terms, out: Output, settings: Settings) -> bytes:
    from_files, included = "file" in requests and "line" in requests, settings.verdicts.include_request
    ids, sites, addresses = (Text.of(requests[name]) for name in ("id", "site", "ip"))
    # The kernel takes fixed types, so the sites stand in for any text that it will not write.
    files = Text.of(requests["file"]) if from_files else sites
    method, url, agent = (
        Text.of(requests[name]) if included else sites for name in ("method", "url", "user_agent")
    )
    texts = ids, sites, addresses, files, method, url, agent
    times = np.array(times_of(requests))
    lines = np.array(requests["line"].to_numpy() if from_files else [], np.int64)
    progress = out.progress[0]
    reasons = _by_row(out.reasons[: progress["reasons"]])
    readings = _by_row(out.readings[: progress["readings"]])
    text_bytes = sum(len(each.data) for each in texts)
    for some in filter(len, (reasons, readings)):
        starts, ends = terms.spans[some["row"], some["slot"]].T
        text_bytes += int((ends - starts).sum())
    room = MOST_BYTES_PER_BYTE * text_bytes + _FIXED_BYTES * (len(requests) + len(reasons) + len(readings))
    batch = _Batch(*texts, times, lines, settings.judge.count_only, included)
    buffer = _buffers.at_least(room)
    return buffer[: _write(batch, _words(), terms, out.verdicts, reasons, readings, buffer)].tobytes()


def _by_row(readings: Records) -> Records:
    """Each shard writes its readings in turn, so those of a batch with several sites are out of order."""
    rows = readings["row"]
    return readings if (rows[1:] >= rows[:-1]).all() else readings.take(np.argsort(rows, kind="stable"))


@functools.cache
def _words() -> _Words:
    names = [*ACTION_NAMES, *SIGN_NAMES, *(robot.name for robot in known_robots())]
    labels = [trait_texts().get(Slot(slot), [f"{LABELS[slot]}:"]) for slot in range(SLOTS)]
    text = Text.of(pl.Series(names + [label for some in labels for label in some]))
    return _Words(
        text, len(Action), len(Action) + len(SIGN_NAMES), np.cumsum([len(names), *map(len, labels)])
    )


@fixed_kernel
def _write(
    batch: _Batch,
    words: _Words,
    terms: Terms,
    verdicts: Records,
    reasons: Records,
    readings: Records,
    out: Bytes,
) -> int:
    at = reason = reading = time_at = 0
    for row in range(len(verdicts)):
        verdict, robot = verdicts[row], terms.facts[row].robot
        action = signed(verdict.action)
        at = _put_string(out, put(out, at, _ID), batch.ids, row)
        at = put(out, at, _TIME)
        if row and batch.times[row] == batch.times[row - 1]:
            copy_bytes(out, at, out, time_at, TIME_BYTES)
        else:
            put_time(out, at, batch.times[row])
        time_at, at = at, at + TIME_BYTES
        at = _put_string(out, put(out, at, _SITE), batch.sites, row)
        at = _put_string(out, put(out, at, _IP), batch.addresses, row)
        at = _put_string(out, put(out, at, _ACTION), words.text, 0 if batch.count_only else action)
        at = put_number(out, put(out, at, _SCORE), verdict.score)
        at = put_number(out, put(out, at, _TAIL), verdict.tail)
        at = put_number(out, put(out, at, _TFIDF), verdict.tfidf)
        if len(batch.lines):
            at = _put_string(out, put(out, at, _FILE), batch.files, row)
            at = put_count(out, put(out, at, _LINE), batch.lines[row])
        if batch.include_request:
            at = _put_request(out, at, batch, row)
        if robot >= 0:
            at = put(
                out, _put_string(out, put(out, at, _ROBOT), words.text, words.first_robot + robot), _QUOTE
            )
        if action and batch.count_only:
            at = put(out, _put_string(out, put(out, at, _INTENDED), words.text, action), _QUOTE)
        if action:
            at = put(out, put_hex(out, put(out, at, _INCIDENT), verdict.incident), _REASONS)
            while reason < len(reasons) and reasons[reason].row <= row:
                if reasons[reason].row == row:  # an earlier one is of an asset that the check let through
                    at = put(out, _put_reading(out, at, words, terms, reasons[reason]), _END_ITEM)
                reason += 1
            out[at - 1] = _END_LIST
            at = _put_signs(out, at, words, verdict)
        if len(readings):
            at = put(out, at, _TERMS)
            while reading < len(readings) and readings[reading].row == row:
                at = _put_reading(out, at, words, terms, readings[reading])
                at = _put_days(out, at, readings[reading])
                reading += 1
            out[at - 1] = _END_LIST
        at = put(out, at, _END_LINE)
    return at


@step
def _put_request(out: Bytes, at: int, batch: _Batch, row: int) -> int:
    at = _put_string(out, put(out, at, _METHOD), batch.methods, row)
    at = _put_string(out, put(out, at, _URL), batch.urls, row)
    if batch.user_agents.offsets[row] < batch.user_agents.offsets[row + 1]:
        at = _put_string(out, put(out, at, _USER_AGENT), batch.user_agents, row)
    return put(out, at, _QUOTE)


@step
def _put_signs(out: Bytes, at: int, words: _Words, verdict: Record) -> int:
    start = at
    for counter in range(words.first_robot - words.first_sign):
        if verdict.signs[counter]:
            at = put(out, at, _SIGNS) if at == start else put(out, at, _NEXT_KEY)
            at = put(out, _put_string(out, at, words.text, words.first_sign + counter), _END_KEY)
            at = put_number(out, at, verdict.signs[counter] / 10)
    return at if at == start else put(out, at, _END_OBJECT)


@step
def _put_string(out: Bytes, at: int, text: Text, index: int) -> int:
    return put_text(out, at, text.data, text.offsets[index], text.offsets[index + 1])


@step
def _put_reading(out: Bytes, at: int, words: _Words, terms: Terms, reading: Record) -> int:
    span, expected = terms.spans[reading.row, reading.slot], reading.prior * reading.trials
    at = _put_string(
        out, put(out, at, _TERM), words.text, words.first_label[reading.slot] + max(reading.trait, 0)
    )
    at = put_text(out, at, terms.text, signed(span[0]), signed(span[1]))
    at = put_count(out, put(out, at, _TF), reading.tf)
    at = put_count(out, put(out, at, _DF), reading.df)
    at = put_count(out, put(out, at, _STREAK), reading.streak)
    at = put_number(out, put(out, at, _TFIDF), reading.tfidf)
    at = put_number(out, put(out, at, _EXPECTED), expected)
    at = put_number(out, put(out, at, _TAIL), tail_of_reading(reading))
    at = put_number(out, put(out, at, _INTENSITY), math.log2(reading.tf / expected))
    return put_number(out, put(out, at, _WEIGHT), reading.weight)


@step
def _put_days(out: Bytes, at: int, reading: Record) -> int:
    at = put_count(out, put(out, at, _DAY_TF), reading.day_tf)
    at = put_count(out, put(out, at, _DAY_DF), reading.day_df)
    return put(out, put_count(out, put(out, at, _DAY_STREAK), reading.day_streak), _END_ITEM)
