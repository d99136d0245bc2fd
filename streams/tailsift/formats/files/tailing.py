"""Tails logs as they grow.

No line is lost to rotation, truncation or a restart. After a crash the last batch may be yielded again,
with the same ids.
"""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import polars as pl

from tailsift.errors import TailsiftError
from tailsift.formats.definitions import formats_of
from tailsift.formats.files.cursors import FINGERPRINT_BYTES, Cursor, State, StateFolder, digest
from tailsift.formats.files.decompression import STANDARD_INPUT, LogStream, UnknownFormatError, display_name
from tailsift.formats.files.layout_changes import LayoutGuard, Screen
from tailsift.formats.files.lines import BLOCK_BYTES
from tailsift.formats.files.merging import NO_REQUESTS, Source, merged
from tailsift.formats.files.reading import FileParser, check_layouts, first_time
from tailsift.formats.files.rotations import File, Rotations, is_rotation
from tailsift.formats.parsing import Parsed
from tailsift.overlap import ahead
from tailsift.settings import Settings

_POLL_SECONDS = 0.25
_SETTLED_SECONDS = 5  # After this long, a rotated file's last line is read even without a newline.


def follow_logs(
    names: Sequence[str],
    settings: Settings,
    state_folder: Path,
    destination: str,
    wait: Callable[[float], bool],
) -> Iterator[Parsed]:
    """Yield the batches of a `Tailer`, and save its cursors as they move."""
    with ExitStack() as stack:
        states = StateFolder(state_folder, destination, stack)
        tailer = Tailer(names, settings, states.state_of, stack)
        states.save()
        yield from tailer.batches(wait, on_moved=states.save)


class Tailer:
    """Moves the cursors in each log's `State`, which the caller saves. `stack` closes its files.

    A new log's state must be saved before anything is read. After a crash, a file that was rotated in the
    meantime would otherwise pass for one from before the first run, and be skipped.
    """

    def __init__(
        self, names: Sequence[str], settings: Settings, state_of: Callable[[Path], State], stack: ExitStack
    ) -> None:
        formats_of(settings)
        paths = list(dict.fromkeys(Path(name).absolute() for name in names))
        for name in names:
            if name == STANDARD_INPUT or not (Path(name).is_dir() or Path(name).is_file()):
                raise TailsiftError(f"--follow takes files and folders that exist, and {name} is none")
        self._settings, self._tails = settings, list[FileTail]()
        self._logs: list[tuple[Rotations, State, LayoutGuard]] = []
        for path in paths:
            if not any(is_rotation(path, other) or other in path.parents for other in paths):
                rotations, state = stack.enter_context(closing(Rotations(path))), state_of(path)
                if state.history is None:
                    names_rotations = any(is_rotation(each, path) for each in paths)
                    _begin(rotations, state, settings, is_wanted=names_rotations)
                self._logs.append((rotations, state, LayoutGuard(state.shapes, settings)))

    @property
    def is_exact(self) -> bool:
        """Whether the cursors cover all that was delivered. While files are being merged, they may lag."""
        return all(tail.is_exact for tail in self._tails)

    def batches(
        self, wait: Callable[[float], bool], on_moved: Callable[[], None] = lambda: None
    ) -> Iterator[Parsed]:
        """Yield new requests. A batch counts as delivered when the next one is asked for.

        Each poll ends with an empty batch. `wait` is given the seconds to the next, and returns True to stop.
        """
        while True:
            started = time.monotonic()
            self._tails = [tail for log in self._logs for tail in _changed_files(*log, self._settings)]
            for parsed, counts in ahead(_read(self._tails)) if self._tails else ():
                yield parsed
                last_lines = dict(parsed.requests.group_by("file").agg(pl.max("line")).iter_rows())
                for tail, count in zip(self._tails, counts, strict=True):
                    tail.confirm(last_lines.get(display_name(tail.file.name), 0), count)
                on_moved()
                if wait(0):
                    return
            for tail in self._tails:
                tail.finish()
            if self._tails:
                on_moved()
            yield Parsed(NO_REQUESTS, [])
            if wait(max(0, started + _POLL_SECONDS - time.monotonic())):
                return


def _read(tails: list["FileTail"]) -> Iterator[tuple[Parsed, list[int]]]:
    """Each batch, and how many each file had yielded by then. Reading runs ahead of delivery."""
    for parsed in merged([Source(tail.start, tail.batches()) for tail in tails]):
        yield parsed, [tail.yielded for tail in tails]


def _begin(rotations: Rotations, state: State, settings: Settings, *, is_wanted: bool) -> None:
    """At the first run, check the layout, and note the rotations that are to be skipped."""
    files = [] if rotations.is_folder or is_wanted else rotations.files()
    heads = {digest(_head_of(file, settings)): file.is_live for file in files}
    if not rotations.is_folder:
        first_time(str(rotations.path), settings)  # refuses an unknown format
    skipped = {file.name for file in files if not file.is_live}
    state.shapes = check_layouts([file.name for file in rotations.files()], skipped, settings)
    state.history = [head for head, is_live in heads.items() if not is_live]


def _changed_files(
    rotations: Rotations, state: State, guard: LayoutGuard, settings: Settings
) -> Iterator["FileTail"]:
    """Yield a tail for each file that has changed since the last poll."""
    files, busy = rotations.files(), set[Cursor]()
    state.forget_all_but({file.status.st_ino for file in files})
    for file in files:
        if state.finished.get(file.status.st_ino) == file.version:
            rotations.release(file)
            continue
        with suppress(FileNotFoundError):  # rotated again; the next poll finds it
            tail = FileTail(file, state, guard, settings, busy, in_folder=rotations.is_folder)
            if tail.is_wanted():
                yield tail
            else:
                state.finished[file.status.st_ino] = file.version


def _head_of(file: File, settings: Settings) -> bytes:
    with _open(file, settings) as stream:
        return stream.read(FINGERPRINT_BYTES)


def _open(file: File, settings: Settings) -> LogStream:
    if file.descriptor is not None:
        os.lseek(file.descriptor, 0, os.SEEK_SET)
    return LogStream(file.name, formats_of(settings).keys, file.descriptor)


class FileTail:
    """Reads one file from its cursor, in one poll. `busy` has the cursors that other files are using."""

    def __init__(
        self,
        file: File,
        state: State,
        guard: LayoutGuard,
        settings: Settings,
        busy: set[Cursor],
        *,
        in_folder: bool,
    ) -> None:
        self.file, self.start, self.yielded = file, -1, 0
        self._state, self._settings, self._busy, self._in_folder = state, settings, busy, in_folder
        self._cursor: Cursor | None = None
        self._unconfirmed: deque[tuple[int, int, Cursor]] = deque()  # each with its count, and its last line
        self._recent, self._offset, self._confirmed_line, self._is_done = b"", 0, 0, False
        self._head, self._guard = _head_of(file, settings), guard

    def is_wanted(self) -> bool:
        """Whether to read the file: it is a log, and was not rotated before tailing first began."""
        if self.file.descriptor is not None or self._state.starting_as(self._head):
            return True
        if digest(self._head) in (self._state.history or ()):
            return False
        with suppress(UnknownFormatError):
            if (start := first_time(self.file.name, self._settings)) is not None:
                self.start = start
                return True
        return False

    def batches(self) -> Iterator[Parsed]:
        with suppress(FileNotFoundError), ExitStack() as stack:
            if not (stream := self._resume(stack)) or not self._cursor:
                return
            # A file that a server may still be writing to keeps its last line until that is ended.
            may_grow = stream.is_plain and (self.file.is_live or self._in_folder)
            is_settled = not may_grow and self.file.idle_seconds > _SETTLED_SECONDS
            parser, last_line = FileParser(stream.name, self._settings, self._cursor.position), 0
            screen = Screen(self._guard, stream.name, self._blocks(stream))
            for parsed in parser.batches(
                screen.passed(), to_the_end=lambda: is_settled and not (stream.damage or screen.held)
            ):
                last_line = parsed.requests["line"][-1] if len(parsed.requests) else last_line
                self.yielded += 1
                self._unconfirmed.append((self.yielded, last_line, self._cursor_at(parser)))
                yield parsed
            if screen.held:
                screen.look_ahead()
                return
            self._is_done = may_grow or is_settled or self._recent[-1:] in b"\n"

    def confirm(self, line: int, count: int) -> None:
        """Move the cursor: requests up to this line, and the rejects of so many batches, were delivered."""
        self._confirmed_line = max(self._confirmed_line, line)
        while self._cursor and self._unconfirmed:
            number, last_line, moved = self._unconfirmed[0]
            if number > count or last_line > self._confirmed_line:
                return
            if not self._cursor.head:
                self._state.cursors.append(self._cursor)
            self._unconfirmed.popleft()
            for name in Cursor.__struct_fields__:
                setattr(self._cursor, name, getattr(moved, name))

    @property
    def is_exact(self) -> bool:
        return self._cursor is None or self._confirmed_line <= self._cursor.position.line

    def finish(self) -> None:
        self.confirm(0, self.yielded)
        if self._is_done:
            self._state.finished[self.file.status.st_ino] = self.file.version

    def _resume(self, stack: ExitStack) -> LogStream | None:
        """Open the file at its cursor, or return None if there is nothing to read just now."""
        is_part = False
        for cursor in [*self._state.starting_as(self._head), None]:
            stack.close()
            stream = stack.enter_context(_open(self.file, self._settings))
            if os.fstat(stream.file.fileno()).st_ino != self.file.status.st_ino:
                return None
            if cursor is None:
                break
            size = min(cursor.position.offset, FINGERPRINT_BYTES)
            stream.skip_to(cursor.position.offset - size)
            self._recent, self._offset = stream.read(size), cursor.position.offset
            if digest(self._recent) == cursor.tail:
                if cursor in self._busy:  # as when a file and its compressed copy are both there
                    return None
                self._cursor, cursor.inode = cursor, self.file.status.st_ino
                self._busy.add(cursor)
                return stream
            is_part |= len(self._recent) < size and not self.file.is_live
        if is_part:  # a copy that lacks the lines that came while it was made, or is still being made
            self._is_done = True
            return None
        self._cursor, self._recent, self._offset = Cursor(self.file.status.st_ino), b"", 0
        self._busy.add(self._cursor)
        return stream

    def _blocks(self, stream: LogStream) -> Iterator[bytes]:
        """Read only up to the size that this poll found, so that a busy log cannot starve the others."""
        end = self.file.status.st_size if stream.is_plain else 2**62
        while block := stream.read(max(0, min(BLOCK_BYTES, end - self._offset))):
            if stream.is_plain and os.pread(stream.file.fileno(), len(self._head), 0) != self._head:
                return  # truncated under us
            self._recent, self._offset = self._recent[-FINGERPRINT_BYTES:] + block, self._offset + len(block)
            yield block

    def _cursor_at(self, parser: FileParser) -> Cursor:
        head = self._head[: parser.position.offset]
        end = len(self._recent) - (self._offset - parser.position.offset)
        last_bytes = self._recent[max(0, end - FINGERPRINT_BYTES) : end]
        return Cursor(self.file.status.st_ino, parser.position, len(head), digest(head), digest(last_bytes))
