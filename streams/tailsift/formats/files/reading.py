"""Reads files, folders and pipes into requests. Unlike a Kafka record, a line may depend on a header."""

import dataclasses
import os
import re
import stat
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import msgspec
import numpy as np
import polars as pl

from tailsift.columns import times_of
from tailsift.errors import TailsiftError
from tailsift.formats.definitions import UNKNOWN_FORMAT, formats_of
from tailsift.formats.files.decompression import STANDARD_INPUT, LogStream, UnknownFormatError, display_name
from tailsift.formats.files.layout_changes import ReplayScreen
from tailsift.formats.files.lines import BLOCK_BYTES, COMMENT, Lines, join_partial_lines, read_lines
from tailsift.formats.files.merging import LOOKAHEAD, NO_REQUESTS, Source, merged
from tailsift.formats.files.sites import log_name, site_of
from tailsift.formats.layouts import LayoutCheck
from tailsift.formats.parsing import Parsed, parse_lines
from tailsift.formats.rejects import Reject
from tailsift.formats.splitters.delimited import W3C_HEADER
from tailsift.settings import Settings

_LINES_ABOVE_HEADER = 20  # A spreadsheet may have titles above its header.

LogPath = str | os.PathLike[str]
Progress = Callable[[int], object]

_MOST_LEADING_REJECTS = 1000  # a file with no request among this many is in no known format
_PEEK_BYTES = 2**15
_SMALLEST_BLOCK = 2**18
_COMMON_TIME = re.compile(r'\[\d\d/\w{3}/\d{4}:[\d:]{8} [+-]\d{4}\]( ")?')


class Position(msgspec.Struct, frozen=True):
    """How far a file has been read, and all that is needed to go on from there."""

    offset: int = 0  # in the decompressed text
    line: int = 0
    count: int = 0  # Lines with content. Ids use it, so that blank lines and comments do not change them.
    header: str = ""
    has_requests: bool = False


class FileParser:
    def __init__(
        self,
        name: str,
        settings: Settings,
        position: Position | None = None,
        layout: LayoutCheck | None = None,
    ) -> None:
        self.position = position or Position()  # the end of the last batch that was yielded
        self._name, self._settings = name, settings
        self._site, self._layout = site_of(name, settings.logs), layout
        self._usual = formats_of(settings)
        self._formats = (self.position.header and self._usual.under(self.position.header)) or self._usual

    def batches(
        self, blocks: Iterable[bytes], to_the_end: Callable[[], bool] = lambda: True
    ) -> Iterator[Parsed]:
        """`to_the_end` says whether to take a last line that has not been ended."""
        for lines in join_partial_lines(read_lines(blocks, self.position.offset, self.position.line)):
            if not lines.unfinished or to_the_end():
                for section in self._sections(lines):
                    yield from self._parse(section)

    def _sections(self, lines: Lines) -> Iterator[Lines]:
        """Yield the lines under each #Fields header. IIS's repeats of the same header are ignored."""
        is_content = lines.spans.byte(0) != COMMENT
        if is_content.all():
            yield lines
            return
        headers, current = {}, self.position.header
        for row in (~is_content).nonzero()[0].tolist():
            header = lines.spans.text(row).decode(errors="replace")
            if header != current and header.startswith(W3C_HEADER) and len(header.split()) > 1:
                headers[row] = current = header
        for start, end in pairwise([*sorted({0, *headers}), len(is_content)]):
            if start in headers:
                self._take_header(headers[start])
            if len(rows := start + is_content[start:end].nonzero()[0]):
                yield lines.take(rows)

    def _parse(self, lines: Lines) -> Iterator[Parsed]:
        position = self.position
        batch = parse_lines(
            lines.spans,
            self._settings,
            source=-1,
            positions=position.count + np.arange(len(lines.numbers)),
            unfinished=lines.unfinished,
            formats=self._formats,
            site=self._site,
            layout=self._layout,
        )
        # Look for a header only before the first request, or a sender could put one in a request.
        header = (
            None if len(batch.rows) or position.has_requests or position.header else self._find_header(lines)
        )
        last = len(lines.numbers) - 1 if header is None else header
        rejects = [
            Reject(cause=cause, excerpt=excerpt, file=self._name, line=int(lines.numbers[row]))
            for row, cause, excerpt in batch.rejected[:header]
        ]
        self.position = Position(
            offset=int(lines.offsets[last]),
            line=int(lines.numbers[last]),
            count=position.count + len(lines.numbers) if header is None else 0,
            header=self.position.header,
            has_requests=position.has_requests or len(batch.rows) > 0,
        )
        files = pl.Series("file", [self._name]).new_from_index(0, len(batch.rows))
        requests = batch.requests.hstack([files, pl.Series("line", lines.numbers[batch.rows])])
        unnamed = [self._name] if (batch.requests["site"] == "").any() else []
        yield Parsed(requests, rejects, batch.times_without_zone, batch.formats, files_without_site=unnamed)
        if last + 1 < len(lines.numbers):
            yield from self._parse(lines.take(slice(last + 1, None)))

    def _find_header(self, lines: Lines) -> int | None:
        for row in range(min(len(lines.numbers), _LINES_ABOVE_HEADER + 1 - self.position.count)):
            if self._take_header(lines.spans.text(row).decode(errors="replace")):
                return row
        return None

    def _take_header(self, header: str) -> bool:
        if formats := self._usual.under(header):
            self._formats, self.position = formats, msgspec.structs.replace(self.position, header=header)
        return formats is not None


def read_logs(
    paths: Sequence[LogPath], settings: Settings, on_progress: Progress | None = None
) -> Iterator[Parsed]:
    """The requests of files and folders, merged by time, in batches with ORIGIN_COLUMNS.

    A file that is missing or in no known format is refused by this call, before anything is yielded; in a
    folder it is skipped. One whose fields are in doubt is always refused.
    A damaged file raises its error last, after everything that can be read has been. So does one whose fields
    come into doubt midway.
    `on_progress` receives the bytes of the files that have been read since it was last called.
    """
    formats_of(settings)  # refuses a format of the operator's own that cannot work
    starts: dict[object, tuple[int, str]] = {}  # by identity, so that no file is read twice
    skipped: list[str] = []
    layouts: list[LayoutCheck] = []
    for name in sorted(os.fspath(path) for path in paths):
        for file, start in _starts(name, settings, skipped, layouts):
            status = os.fstat(0) if file == STANDARD_INPUT else Path(file).stat()
            starts.setdefault((status.st_dev, status.st_ino), (start, file))
    _refuse_doubtful(layouts, layouts)
    return _LogReader(settings, on_progress).read(starts.values(), skipped)


def files_in(folder: Path) -> list[Path]:
    """The folder's files at any depth, except hidden ones."""
    found = []
    for parent, folders, names in os.walk(folder, onerror=_raise_unless_gone):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(filter(Path.is_file, found))


def is_log(path: Path, settings: Settings) -> bool:
    for each in {settings, Settings()} if path.is_file() else ():
        try:
            if first_time(str(path.absolute()), each) is not None:
                return True
        except UnknownFormatError:
            pass
    return False


def first_time(name: str, settings: Settings, layout: LayoutCheck | None = None) -> int | None:
    """The time at which a file starts, or None if it is empty. An unknown format raises an error.

    It reads on for as long as `layout` needs more lines.
    """
    logs, times = _LogReader(settings, None), list[int]()
    for parsed in logs.batches(name, lambda: _SMALLEST_BLOCK if times else _PEEK_BYTES, layout):
        times.extend([] if times else times_of(parsed.requests)[:LOOKAHEAD].tolist())
        if not layout or layout.is_settled:
            break
    return min(times, default=-1 if logs.damage else None)


def check_layouts(names: Iterable[str], skipped: Collection[str], settings: Settings) -> list[int]:
    """Refuse logs whose fields are in doubt. The `skipped` ones only help to clear the others.

    Returns the shapes of the lines that were seen to be right.
    """
    layouts = {name: LayoutCheck(display_name(name), settings) for name in names}
    for name, layout in layouts.items():
        with suppress(UnknownFormatError, FileNotFoundError):
            first_time(name, settings, layout)
    _refuse_doubtful([layouts[name] for name in layouts if name not in skipped], layouts.values())
    return sorted({shape for layout in layouts.values() for shape in layout.right_shapes})


def _refuse_doubtful(layouts: Iterable[LayoutCheck], others: Collection[LayoutCheck]) -> None:
    for layout in filter(LayoutCheck.doubts, layouts):
        if doubts := layout.doubts(each for each in others if log_name(each.name) == log_name(layout.name)):
            raise TailsiftError(layout.refusal(doubts))


def _starts(
    name: str, settings: Settings, skipped: list[str], layouts: list[LayoutCheck]
) -> Iterator[tuple[str, int]]:
    """Yield each log that a file or folder name stands for, with its first time."""
    mode = stat.S_IFIFO if name == STANDARD_INPUT else Path(name).stat().st_mode
    if stat.S_ISREG(mode):
        layout = LayoutCheck(display_name(name), settings)
        if (start := first_time(name, settings, layout)) is not None:
            layouts.append(layout)
            yield name, start
    elif not stat.S_ISDIR(mode):
        yield name, -1  # a pipe can be read only once, so it is not checked ahead
    else:
        logs: list[tuple[str, int]] = []
        refusals = {}
        for file in map(str, files_in(Path(name))):
            try:
                logs += _starts(file, settings, skipped, layouts)
            except UnknownFormatError as refusal:
                refusals[display_name(file)] = refusal
        if not logs:
            reason = next(iter(refusals.values()), "it has no file with a line in it")
            raise TailsiftError(f"the folder {display_name(name)} has no access log: {reason}")
        skipped += refusals
        yield from logs


def _raise_unless_gone(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error


class _LogReader:
    def __init__(self, settings: Settings, on_progress: Progress | None) -> None:
        self.damage: list[str] = []
        self._settings, self._on_progress = settings, on_progress
        self._open = 0

    def read(self, starts: Iterable[tuple[int, str]], skipped: list[str]) -> Iterator[Parsed]:
        if skipped:
            yield Parsed(NO_REQUESTS, [], skipped_files=skipped)
        yield from merged(
            [
                Source(start, self._checked(name) if start < 0 else self.batches(name, self._block_bytes))
                for start, name in sorted(starts)
            ]
        )
        if self.damage:
            raise TailsiftError("; ".join(self.damage))

    def _checked(self, name: str) -> Iterator[Parsed]:
        """A pipe cannot be read ahead, so its requests are held back for as long as a field is in doubt."""
        layout, held = LayoutCheck(display_name(name), self._settings), []
        for parsed in self.batches(name, self._block_bytes, layout):
            held.append(parsed)
            if not layout.doubts():
                yield from held
                held = []
            elif layout.is_settled:
                break
        _refuse_doubtful([layout], [])

    def batches(
        self, name: str, block_bytes: Callable[[], int], layout: LayoutCheck | None = None
    ) -> Iterator[Parsed]:
        """Yields nothing until a request has shown that the format is known."""
        waiting: list[Reject] = []
        with LogStream(name, formats_of(self._settings).keys) as stream:
            self._open += 1
            parser = FileParser(stream.name, self._settings, layout=layout)
            screen = ReplayScreen(stream.name, self._blocks(stream, block_bytes), self._settings)
            for parsed in parser.batches(screen.passed(), to_the_end=lambda: not screen.held):
                waiting += parsed.rejects
                if parser.position.has_requests:
                    yield dataclasses.replace(parsed, rejects=waiting)
                    waiting = []
                elif len(waiting) >= _MOST_LEADING_REJECTS:
                    break
            self._open -= 1
        if stream.damage:
            self.damage.append(
                f"{stream.name} is damaged, and was read only as far as the damage: {stream.damage}"
            )
        elif screen.held:
            self.damage.append(
                f"the layout changes after line {parser.position.line}, so reading stopped. "
                f"Split the file there. The rest of {screen.refusal()}"
            )
        elif waiting:
            raise UnknownFormatError(_refusal(waiting[-1] if parser.position.header else waiting[0]))

    def _block_bytes(self) -> int:
        return max(_SMALLEST_BLOCK, min(BLOCK_BYTES, 8 * BLOCK_BYTES // self._open))

    def _blocks(self, stream: LogStream, block_bytes: Callable[[], int]) -> Iterator[bytes]:
        position = None
        while block := stream.read(block_bytes()):
            if position is None:
                stream.refuse_unreadable(block[:_PEEK_BYTES])
            yield block
            before, position = position or 0, stream.consumed()
            if self._on_progress:
                self._on_progress(position - before)


def _refusal(example: Reject) -> str:
    if example.excerpt.startswith("{"):
        advice = "Name its keys with --field, as in --field time=ts --field ip=client.addr --field url=uri"
    else:
        advice = "Paste its log_format or LogFormat after --log-format, or name a CSV's columns with --field"
    if example.cause.startswith(UNKNOWN_FORMAT) and (time := _COMMON_TIME.search(example.excerpt)):
        doubt = (
            "`ip` is in doubt: no client comes first"
            if time[1]
            else "`request` is in doubt: it does not follow the time"
        )
        advice = f"As the combined format, its {doubt}. {advice}"
    return (
        f"{example.file} is in no format that tailsift reads. {advice}. "
        f"Line {example.line}: {example.cause}: {example.excerpt}"
    )
