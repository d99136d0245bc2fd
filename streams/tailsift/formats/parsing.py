"""Turns lines, from a file or a Kafka fetch, into requests and rejects.

What a line becomes depends on that line alone, never on the others in its batch.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl

from tailsift.columns import REQUEST_COLUMNS
from tailsift.formats.definitions import Formats, formats_of
from tailsift.formats.files.lines import LONGEST_LINE, trim
from tailsift.formats.layouts import LayoutCheck
from tailsift.formats.log_fields import Faults, Matches, faults_where
from tailsift.formats.rejects import Reject, excerpts
from tailsift.formats.spans import Flags, Integers, Spans, read_only
from tailsift.formats.values import to_columns
from tailsift.formats.values.decoding import Encoding, decoded
from tailsift.formats.values.normalizing import normalize, undo_encodings
from tailsift.settings import Settings

_NO_REQUESTS = pl.DataFrame(schema=REQUEST_COLUMNS)
_MOST_ENVELOPES = 4


@dataclass(frozen=True, slots=True)
class Parsed:
    requests: pl.DataFrame  # REQUEST_COLUMNS, in the order of the input
    rejects: list[Reject]
    times_without_zone: int = 0  # requests for which the setting logs.timezone was assumed
    formats: Counter[str] = field(default_factory=Counter)  # the number of requests in each format
    skipped_files: Sequence[str] = ()  # files in a folder that are not access logs
    files_without_site: Sequence[str] = ()  # those in which a request was read that names no site


class Batch(NamedTuple):
    requests: pl.DataFrame
    rows: Integers  # the line of each request
    rejected: list[tuple[int, str, str]]  # every other line, with a cause and an excerpt
    times_without_zone: int
    formats: Counter[str]


def parse_records(
    values: Spans | Sequence[bytes | None],
    settings: Settings,
    *,
    partition: int,
    offsets: Integers | Sequence[int],
    layout: LayoutCheck | None = None,
) -> Parsed:
    """Each value, a JSON event or a log line, gives either a request or a reject."""
    lines = values.copy() if isinstance(values, Spans) else Spans.of([value or b"" for value in values])
    if len(offsets) != len(lines.starts):
        raise ValueError(f"{len(lines.starts)} values, but {len(offsets)} offsets")
    trim(lines)
    batch = parse_lines(
        lines, settings, source=partition, positions=np.array(offsets, np.int64), layout=layout
    )
    rejects = [
        Reject(cause=cause, excerpt=excerpt, index=row, partition=partition, offset=int(offsets[row]))
        for row, cause, excerpt in batch.rejected
    ]
    return Parsed(batch.requests, rejects, batch.times_without_zone, batch.formats)


def parse_lines(
    lines: Spans,
    settings: Settings,
    *,
    source: int,
    positions: Integers,
    unfinished: bool = False,
    formats: Formats | None = None,
    site: str = "",
    layout: LayoutCheck | None = None,
) -> Batch:
    """`source` and `positions` are hashed into the ids. `unfinished` lines may be missing their end.

    `site` is for lines that name none. `layout` is shown the lines, and changes none of them.
    """
    too_long = lines.ends - lines.starts > LONGEST_LINE
    faults = faults_where(too_long, f"it is longer than {LONGEST_LINE // 2**20} MiB")
    matcher = _Matcher(formats_of(settings), faults, unfinished)
    parts, without_zone, counts = [], 0, Counter[str]()
    rows = (~too_long).nonzero()[0]
    for found, its_lines in matcher.find(_some(lines, rows), rows, formats or matcher.formats):
        fields, rows = normalize(found.fields, found.style, its_lines), found.rows
        if layout:
            layout.add(found, its_lines)
        for name, text in (("site", site), ("method", found.style.method)):
            if text:
                fields[name] = _or_else(fields.get(name, its_lines._replace(ends=its_lines.starts)), text)
        requests, rejected, zoneless = to_columns(fields, found.style, settings, source, positions[rows])
        if rejected:
            faults.update(zip(rows[list(rejected)].tolist(), rejected.values(), strict=True))
            good = np.ones(len(rows), np.bool_)
            good[list(rejected)] = False
            requests, rows, zoneless = requests.filter(good), rows[good], zoneless[good]
        parts.append((requests, rows))
        without_zone += int(np.count_nonzero(zoneless))
        counts[found.style.name] += len(rows)
    return Batch(*_in_order(parts), _with_excerpts(lines, faults), without_zone, +counts)


class _Matcher(NamedTuple):
    formats: Formats  # the formats to try inside an envelope
    faults: Faults
    unfinished: bool

    def find(
        self, lines: Spans, rows: Integers, formats: Formats, depth: int = 0
    ) -> Iterator[tuple[Matches, Spans]]:
        """Yield each format's matches, with their lines. `rows` has each line's row in the whole batch."""
        left = lines.starts < lines.ends
        self._reject(rows[~left], "the record is empty")
        for splitter in formats.splitters:
            if not len(offered := left.nonzero()[0]):
                return
            for found in splitter(_some(lines, offered)):
                left[taken := offered[found.rows]] = False
                if found.fault:
                    self._reject(rows[taken], found.fault)
                    continue
                if found.truncated.any():
                    found = found.keep(self._is_usable(found, rows[taken], depth))
                if not len(taken := offered[found.rows]):
                    continue
                if found.style.envelope:
                    yield from self._open(found, _some(lines, taken), rows[taken], depth)
                else:
                    yield found._replace(rows=rows[taken]), _some(lines, taken)
        self._reject(rows[left], formats.mismatch)

    def _open(
        self, found: Matches, outer: Spans, rows: Integers, depth: int
    ) -> Iterator[tuple[Matches, Spans]]:
        if depth == _MOST_ENVELOPES:
            self._reject(rows, f"it is in more than {_MOST_ENVELOPES} envelopes")
            return
        inner = undo_encodings(found.fields, found.style).get("line", outer._replace(ends=outer.starts))
        inner = (decoded(inner, Encoding.BACKSLASHES) if found.style.escaped else inner).copy()
        trim(inner)
        yield from self.find(inner, rows, self.formats, depth + 1)

    def _is_usable(self, found: Matches, rows: Integers, depth: int) -> Flags:
        """Keep lines that syslog truncated, or a sender could hide in one. Reject half-written ones."""
        if self.unfinished:
            self._reject(rows[found.truncated], "the file ends in the middle of it")
        elif found.style.json and depth == 0:
            self._reject(rows[found.truncated], "its JSON is truncated")
        else:
            return np.ones(len(rows), np.bool_)
        return ~found.truncated

    def _reject(self, rows: Integers, cause: str) -> None:
        self.faults.update(dict.fromkeys(rows.tolist(), cause))


def _or_else(spans: Spans, text: str) -> Spans:
    data = read_only(np.append(spans.data, np.frombuffer(text.encode(), np.uint8)))
    ends = np.full(len(spans.starts), len(data))
    return spans._replace(data=data).otherwise(Spans(data, ends - len(text), ends))


def _some(lines: Spans, rows: Integers) -> Spans:
    return lines if len(rows) == len(lines.starts) else lines.take(rows)


def _in_order(parts: list[tuple[pl.DataFrame, Integers]]) -> tuple[pl.DataFrame, Integers]:
    if len(parts) < 2:
        return parts[0] if parts else (_NO_REQUESTS.clone(), np.empty(0, np.int64))
    rows = np.concatenate([rows for _, rows in parts])
    order = rows.argsort()
    return pl.concat([requests for requests, _ in parts])[order], rows[order]


def _with_excerpts(lines: Spans, faults: Faults) -> list[tuple[int, str, str]]:
    if not faults:
        return []
    rows = sorted(faults)
    return list(zip(rows, map(faults.__getitem__, rows), excerpts(lines.take(np.array(rows))), strict=True))
