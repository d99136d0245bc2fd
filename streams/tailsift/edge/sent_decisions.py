"""Remembers on disk which networks bouncers may hold.

Caddy's bouncer keeps a decision until it is told to delete it. So one that ends while this process is down
must be deleted by the next.
"""

from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import msgspec

from tailsift.errors import TailsiftError
from tailsift.files import replace_file

_MOST_ENDED = 20_000  # kept beyond those in force


class Decision(NamedTuple):
    value: str  # an address or a range
    type: str
    until: datetime


class SentDecisions:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self.all = msgspec.json.decode(path.read_bytes(), type=list[Decision]) if path.exists() else []
            self.note([])  # so that a folder that is read-only stops the start
        except OSError as error:
            raise TailsiftError(
                f"cannot keep the decisions that were sent in {path}: {error.strerror}. The setting"
                " edge.decisions_state names another file"
            ) from None
        except ValueError as error:
            raise TailsiftError(
                f"{path} is no list of decisions: {error}. Delete it, and restart the bouncers"
            ) from None

    def note(self, decisions: Iterable[Decision]) -> None:
        """Call this before they are sent. Raises `OSError`."""
        latest = {each.value: each for each in decisions}
        earlier = [each for each in self.all if each.value not in latest]
        kept = [*earlier[-_MOST_ENDED:], *latest.values()]
        replace_file(self._path, msgspec.json.encode(kept))
        self.all = kept
