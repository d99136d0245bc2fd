"""Marks say where in its input a task applied corrections, so that scoring again does so at the same place.

They are the metadata of the task's committed offsets. A mark is committed before it is applied, and the
group takes a commit only from the task's owner, so every owner of a task agrees on them.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

Point = tuple[int, int]  # 0 for the requests topic or 1 for the merged topic, and the next offset in that
_MARK = re.compile(r"(\d+):([01]):(\d+):(\d+)")
# Kafka takes 4,096 bytes of metadata. With more marks than the first number, a checkpoint is due.
MARKS_TO_SAVE, MOST_MARKS = 30, 90


class Mark(NamedTuple):
    serial: int  # It counts the task's marks.
    point: Point
    end: int  # From that point on, the corrections before this offset of their topic hold.


def to_metadata(marks: Iterable[Mark]) -> str:
    return ",".join(f"{mark.serial}:{mark.point[0]}:{mark.point[1]}:{mark.end}" for mark in marks)


def marks_in(metadata: Iterable[str]) -> list[Mark]:
    """From a task's commits in both of its topics."""
    found = (map(int, numbers) for text in metadata for numbers in _MARK.findall(text))
    return sorted({Mark(serial, (topic, offset), end) for serial, topic, offset, end in found})
