"""Asks the engines which incidents are open. Records would not do: they lag, and a restart forgets them."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator

import msgspec

from tailsift.engine import Engine
from tailsift.engine.review.incidents import moment, report
from tailsift.records import Incident
from tailsift.web.overview import IncidentRow

_WAIT_SECONDS = 2


class Pulse(msgspec.Struct):
    attacks: list[IncidentRow]  # those that are open, largest first
    fault: str | None  # why the detector may not be working
    is_paused: bool
    idle_seconds: int  # since the last request came, or since the start


class OpenIncidents:
    """A thread of its own does the reading, so that an engine that hangs does not hang the console."""

    def __init__(
        self,
        engines: Callable[[], Iterable[Engine]],
        between_batches: Callable[[Callable[[], bytes]], bytes],
    ) -> None:
        self._engines, self._between_batches = engines, between_batches
        self._reader, self._asked_at, self._lock = threading.Thread(), 0.0, threading.Lock()
        self._is_answered = self.is_paused = False
        self.latest: list[Incident] = []

    def refresh(self) -> str | None:
        """If the engines do not answer, `latest` stays as it was, and the result says so."""
        with self._lock:
            if not self._reader.is_alive():
                self._asked_at, self._is_answered = time.monotonic(), False
                self._reader = threading.Thread(target=self._between_batches, args=[self._read], daemon=True)
                self._reader.start()
            self._reader.join(max(self._asked_at + _WAIT_SECONDS - time.monotonic(), 0))
            waited = time.monotonic() - self._asked_at
            return None if self._is_answered else f"the engine has not answered for {waited:.0f} s"

    def _read(self) -> bytes:
        self.latest = [incident for engine in self._engines() for incident in _open_in(engine)]
        self.is_paused = any(
            not (each.is_enforcing or each.settings.judge.count_only) for each in self._engines()
        )
        self._is_answered = True
        return b""


def _open_in(engine: Engine) -> Iterator[Incident]:
    for shard in engine.shards.values():
        for index, known in shard.campaigns_by_site.items():
            for place, campaign in known.campaigns.items():
                record = shard.state.campaigns[index, place]
                if record["is_open"] and not campaign.dismissal and record["serial"] == campaign.serial:
                    incident = report(known, campaign, record, moment(0), "update")
                    yield msgspec.structs.replace(incident, time=incident.last_seen)
