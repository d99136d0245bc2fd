"""Holds a tailed file back at the first lines of a new layout, while that would be misread.

Lines of a shape that has once been seen to be right always pass, so that no sender can hold up a log. Others
wait in the file while they are in doubt.
"""

import logging
import time
from collections.abc import Iterable, Iterator
from itertools import chain

from tailsift.formats.files.cursors import State
from tailsift.formats.files.lines import LONGEST_LINE
from tailsift.formats.layouts import LayoutCheck, shape_of
from tailsift.formats.parsing import parse_records
from tailsift.settings import Settings

_log = logging.getLogger("tailsift.worker")
_FIRST_LINES = 1000  # of a block, which are enough to raise a doubt
_PAUSE_PER_SECOND = 20  # Lines that wait are read again at each look, so the looks grow rarer.
_COMPLAIN_SECONDS = 60


class LayoutGuard:
    """For one log and its rotations."""

    def __init__(self, state: State, settings: Settings) -> None:
        self._state, self._settings = state, settings
        self._look_at = self._complain_at = 0.0

    def new_check(self, name: str) -> LayoutCheck:
        return LayoutCheck(name, self._settings)

    def unknown(self, text: bytes) -> list[bytes]:
        """The whole lines after the last one of a known shape."""
        lines, end = list[bytes](), text.rfind(b"\n")
        while end >= 0:
            start = text.rfind(b"\n", 0, end) + 1
            if shape_of(line := text[start:end]) in self._state.shapes:
                break
            lines.append(line)
            end = start - 1
        return lines[::-1]

    def doubts(self, layout: LayoutCheck, lines: list[bytes]) -> bool:
        layout.is_settled = False
        parse_records(lines, self._settings, partition=0, offsets=range(len(lines)), layout=layout)
        return bool(layout.doubts())

    def learn(self, line: bytes) -> None:
        self._state.shapes = sorted({*self._state.shapes, shape_of(line)})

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
        self.held: list[bytes] = []

    def passed(self) -> Iterator[bytes]:
        """The blocks, up to the first line that must wait."""
        guard, layout = self._guard, self._layout
        if layout.is_settled:  # The operator has named the format.
            yield from self._blocks
            return
        for block in self._blocks:
            if lines := guard.unknown(self._joined(block)):
                if guard.doubts(layout := guard.new_check(layout.name), lines[:_FIRST_LINES]):
                    self.held, self._layout = lines, layout
                    yield block[: max(0, block.rfind(b"\n") + 1 - sum(map(len, lines)) - len(lines))]
                    return
                if layout.is_settled or len(lines) >= _FIRST_LINES:  # Lines under a header settle nothing.
                    guard.learn(lines[0])
            yield block

    def look_ahead(self) -> None:
        """Call it once the blocks that passed have been parsed."""
        later = (self._joined(block).split(b"\n")[:-1] for block in self._blocks)
        self._guard.look_ahead(self._layout, chain([self.held[_FIRST_LINES:]], later), self.held[0])

    def _joined(self, block: bytes) -> bytes:
        text = self._rest + block
        self._rest = text[text.rfind(b"\n") + 1 :][:LONGEST_LINE]
        return text
