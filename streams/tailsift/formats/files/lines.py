"""Cuts a stream of bytes into lines, in bounded memory, and rejoins those that a container runtime split."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from tailsift.formats.byte_ops import NEWLINE, byte_set
from tailsift.formats.spans import Integers, Spans, read_only
from tailsift.kernels.compiler import fixed_kernel, kernel
from tailsift.kernels.intrinsics import find
from tailsift.kernels.text import Bytes

# No server logs a longer line: the most generous accept 1 MiB of headers, and escapes multiply that by 6.
LONGEST_LINE = 8 * 2**20
BLOCK_BYTES = 2 * 2**20
_MOST_LINES = 2**15  # in a batch

COMMENT, _FIELDS = b"#F"
_BYTE_ORDER_MARK = int.from_bytes("\ufeff".encode())
_BLANK = byte_set(b" \t\r\n\0\x1a")  # rotation by truncating leaves NULs, and DOS ends a file with 0x1a

_SHORTEST_PARTIAL = 4096
_CRI = re.compile(rb"(\S+ (std(?:out|err)) ([PF])) ?(.*)", re.DOTALL)
_DOCKER = re.compile(rb'(\{"log":")(.*)(","stream":"std(?:out|err)",.{0,4096})', re.DOTALL)
_ESCAPED_NEWLINE = re.compile(rb"(?<!\\)(\\\\)*\\n\Z")


class Lines(NamedTuple):
    """A batch of lines, without blanks or comments but #Fields. It is valid until the next is read."""

    spans: Spans
    numbers: Integers  # from 1, counting every line of the stream
    offsets: Integers  # the stream's offset just after each line
    unfinished: bool  # whether the stream stopped before the end of the last one

    def take(self, rows: Integers | slice) -> "Lines":
        return Lines(self.spans.take(rows), self.numbers[rows], self.offsets[rows], self.unfinished)


def read_lines(blocks: Iterable[bytes], offset: int = 0, number: int = 0) -> Iterator[Lines]:
    """Yield the lines of blocks of at most BLOCK_BYTES. Counting starts from `offset` and `number`."""
    buffer, held = np.empty(LONGEST_LINE + 1 + BLOCK_BYTES, np.uint8), 0
    for block in blocks:
        buffer[held : held + len(block)] = np.frombuffer(block, np.uint8)
        rest, offset = read_only(buffer[: held + len(block)]), offset + len(block)
        while len((spans := split_lines(rest, _MOST_LINES)).ends):
            offsets, rest = offset - len(rest) + spans.ends + 1, rest[spans.ends[-1] + 1 :]
            yield from _with_content(spans, number, offsets, unfinished=False)
            number += len(offsets)
        # Of a line past the limit, only enough is kept to show that it is.
        held = min(len(rest), LONGEST_LINE + 1) if rest.any() else 0
        buffer[:held] = rest[:held]
    if held:
        last = Spans(read_only(buffer), np.array([0]), np.array([held]))
        yield from _with_content(last, number, np.array([offset]), unfinished=True)


def split_lines(data: Bytes, most: int) -> Spans:
    """The first lines that end in a newline, without it."""
    starts = np.empty(most + 1, np.int64)
    count = _find_starts(data, starts)
    return Spans(data, starts[:count], starts[1 : count + 1] - 1)


@kernel
def _find_starts(data: Bytes, starts: Integers) -> int:
    starts[0] = count = 0
    while count + 1 < len(starts):
        end = find(data, starts[count], len(data), NEWLINE)
        if end == len(data):
            break
        count += 1
        starts[count] = end + 1
    return count


@fixed_kernel
def trim(lines: Spans) -> None:
    """Strip blanks and byte-order marks in place. Overlong lines are left alone, to be rejected."""
    data = lines.data
    for row in range(len(lines.starts)):
        start, end = lines.starts[row], lines.ends[row]
        if end - start <= LONGEST_LINE:
            if (
                start + 2 < end
                and data[start] << 16 | data[start + 1] << 8 | data[start + 2] == _BYTE_ORDER_MARK
            ):
                start += 3
            while start < end and _BLANK[data[start]]:
                start += 1
            while start < end and _BLANK[data[end - 1]]:
                end -= 1
            lines.starts[row], lines.ends[row] = start, end


def _with_content(spans: Spans, before: int, offsets: Integers, *, unfinished: bool) -> Iterator[Lines]:
    trim(spans)
    kept = spans.starts < spans.ends
    comments = (spans.data[spans.starts] == COMMENT).nonzero()[0]
    kept[comments] &= spans.take(comments).byte(1) == _FIELDS
    if len(rows := kept.nonzero()[0]):
        yield Lines(spans.take(rows), rows + before + 1, offsets[rows], unfinished)


class _Partial(NamedTuple):
    line: Lines
    opening: bytes
    text: bytes
    closing: bytes
    key: bytes  # the same for all parts of a line: CRI's stream, or Docker's stream and time
    is_last: bool

    def around(self, whole: bytearray) -> Lines:
        return self.line._replace(spans=Spans.of([self.opening + whole + self.closing]))


def join_partial_lines(batches: Iterable[Lines]) -> Iterator[Lines]:
    """Rejoin the long lines that Docker and Kubernetes split, or a sender could hide a request in one.

    A joined line has the number of its last part.
    """
    held, latest = bytearray(), None
    for lines in batches:
        is_long = lines.spans.ends - lines.spans.starts >= _SHORTEST_PARTIAL
        long_rows, count = is_long.nonzero()[0], len(is_long)
        given = row = 0
        while row < count:
            if latest is None:
                if (next_long := long_rows.searchsorted(row)) == len(long_rows):
                    break
                row = int(long_rows[next_long])
            partial = _partial(lines.take(slice(row, row + 1)))
            if latest and (not partial or partial.key != latest.key):
                yield latest.around(held)
                held, latest = bytearray(), None
                continue
            if partial and (latest or not partial.is_last):
                if given < row:
                    yield lines.take(slice(given, row))
                held += partial.text[: max(0, LONGEST_LINE - len(held))]
                given, latest = row + 1, partial
                if partial.is_last:
                    yield partial.around(held)
                    held, latest = bytearray(), None
            row += 1
        if given < count:
            yield lines.take(slice(given, count))
    if latest:
        yield latest.around(held)._replace(unfinished=True)


def _partial(line: Lines) -> _Partial | None:
    text = line.spans.text(0)
    if cri := _CRI.fullmatch(text):
        return _Partial(line, cri[1] + b" ", cri[4], b"", cri[2], is_last=cri[3] == b"F")
    if docker := _DOCKER.fullmatch(text):
        is_last = bool(_ESCAPED_NEWLINE.search(docker[2]))
        return _Partial(line, docker[1], docker[2], docker[3], docker[3], is_last)
    return None
