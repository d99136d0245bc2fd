"""Holds a file back at the first lines of a new layout, while that would be misread.

Lines of a shape that has once been seen to be right always pass, so that no sender can hold up a log. Others
wait while they are in doubt: in the file if it is tailed, and in memory if it is read only once.
"""

import logging
import re
import time
from collections.abc import Iterable, Iterator
from itertools import chain

from tailsift.formats.files.lines import LONGEST_LINE
from tailsift.formats.layouts import LayoutCheck, shape_of
from tailsift.formats.parsing import parse_records
from tailsift.settings import Settings

_log = logging.getLogger("tailsift.worker")
_FIRST_LINES = 1000  # of a block, which are enough to raise a doubt
_CHANGES_PER_BLOCK = 3  # Each costs a pass over the block.
_PAUSE_PER_SECOND = 20  # Lines that wait are read again at each look, so the looks grow rarer.
_COMPLAIN_SECONDS = 60
_MOST_HELD_BYTES = 64 * 2**20
_CONTENT_LINE = re.compile(rb"^[^#\r\n].*\n", re.MULTILINE)


class LayoutGuard:
    """For one log and its rotations. It adds the shapes that it learns to the list that it is given."""

    def __init__(self, shapes: list[int], settings: Settings) -> None:
        self.shapes, self._settings = shapes, settings
        self._look_at = self._complain_at = 0.0

    def new_check(self, name: str) -> LayoutCheck:
        return LayoutCheck(name, self._settings)

    def unknown(self, begun: bytes, block: bytes) -> list[bytes]:
        """The whole lines after the last one of a known shape. The block's first line starts with `begun`."""
        lines, end = list[bytes](), block.rfind(b"\n")
        while end >= 0:
            start = block.rfind(b"\n", 0, end) + 1
            if shape_of(line := block[start:end] if start else begun + block[:end]) in self.shapes:
                break
            lines.append(line)
            end = start - 1
        return lines[::-1]

    def doubts(self, layout: LayoutCheck, lines: list[bytes]) -> bool:
        layout.is_settled = False
        parse_records(lines, self._settings, partition=0, offsets=range(len(lines)), layout=layout)
        return bool(layout.doubts())

    def learn(self, line: bytes) -> None:
        self.shapes[:] = sorted({*self.shapes, shape_of(line)})

    def look_ahead(self, layout: LayoutCheck, batches: Iterable[list[bytes]], held: bytes) -> None:
        """Learn the shape of the `held` line, if any later line clears the doubt."""
        if (started := time.monotonic()) < self._look_at:
            return
        if not all(self.doubts(layout, lines) for lines in batches if lines):
            self.learn(held)
            return
        now = time.monotonic()
        self._look_at = now + _PAUSE_PER_SECOND * (now - started)
        if now >= self._complain_at:
            self._complain_at = now + _COMPLAIN_SECONDS
            _log.error("%s. Its latest lines wait in the file meanwhile", layout.refusal(layout.doubts()))


class Screen:
    """One reading of a file."""

    def __init__(self, guard: LayoutGuard, name: str, blocks: Iterator[bytes]) -> None:
        self._guard, self._layout, self._blocks = guard, guard.new_check(name), blocks
        self._rest = b""  # a line that its block did not end
        self._held_text = b""  # the end of the block that has the held lines
        self.held: list[bytes] = []

    def passed(self) -> Iterator[bytes]:
        """The blocks, up to the first line that must wait."""
        if self._layout.is_settled:  # The operator has named the format.
            yield from self._blocks
            return
        for block in self._blocks:
            self.held = lines = self._doubtful(self._begun(block), block)
            if lines:
                end = max(0, block.rfind(b"\n") + 1 - sum(map(len, lines)) - len(lines))
                self._held_text = block[end:]
                yield block[:end]
                return
            yield block

    def look_ahead(self) -> None:
        """Call it once the blocks that passed have been parsed."""
        later = map(self._lines, self._blocks)
        self._guard.look_ahead(self._layout, chain([self.held[_FIRST_LINES:]], later), self.held[0])

    def _doubtful(self, begun: bytes, block: bytes) -> list[bytes]:
        guard = self._guard
        for _ in range(_CHANGES_PER_BLOCK):
            if not (lines := guard.unknown(begun, block)):
                break
            if guard.doubts(layout := guard.new_check(self._layout.name), lines[:_FIRST_LINES]):
                self._layout = layout
                return lines
            if not layout.is_settled and len(lines) < _FIRST_LINES:  # Lines under a header settle nothing.
                break
            guard.learn(lines[0])
        return []

    def _lines(self, block: bytes) -> list[bytes]:
        return (self._begun(block) + block).split(b"\n")[:-1]

    def _begun(self, block: bytes) -> bytes:
        """The part of this block's first line that earlier blocks held. Call it once for each block."""
        begun, last_start = self._rest, block.rfind(b"\n") + 1
        self._rest = (block[last_start:] if last_start else begun + block)[:LONGEST_LINE]
        return begun


class ReplayScreen(Screen):
    """For a file that is read once, and whose start is judged apart."""

    def __init__(self, name: str, blocks: Iterator[bytes], settings: Settings) -> None:
        super().__init__(LayoutGuard([], settings), name, blocks)

    def passed(self) -> Iterator[bytes]:
        """The blocks, up to the first doubtful line that no later one clears."""
        yield from super().passed()
        while self.held and (waiting := self._read_until_cleared()):
            self._guard.learn(self.held[0])
            self.held, self._layout = [], self._guard.new_check(self._layout.name)
            yield from waiting
            yield from super().passed()

    def refusal(self) -> str:
        return self._layout.refusal(self._layout.doubts())

    def _read_until_cleared(self) -> list[bytes]:
        """The text from the held lines on, or nothing if the doubt stays."""
        waiting, size, lines = [self._held_text], 0, self.held[_FIRST_LINES:]
        while not lines or self._guard.doubts(self._layout, lines):
            if size > _MOST_HELD_BYTES or (block := next(self._blocks, None)) is None:
                return []
            waiting.append(block)
            size, lines = size + len(block), self._lines(block)
        return waiting

    def _doubtful(self, begun: bytes, block: bytes) -> list[bytes]:
        if not self._guard.shapes and (first := _CONTENT_LINE.search(begun + block)):
            self._guard.learn(first[0])
        return super()._doubtful(begun, block)
