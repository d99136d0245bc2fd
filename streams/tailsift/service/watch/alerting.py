"""Alerts for `tailsift watch`. They go out from another thread, so a receiver that is down delays nothing."""

import asyncio
import threading
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from tailsift.files import PRIVATE, replace_file
from tailsift.records import Incident
from tailsift.service import log
from tailsift.service.alerts import Attacks, Receiver, key_of, receivers_of
from tailsift.service.listeners import Job
from tailsift.settings.worker import AlertSettings

_KINDS_REMEMBERED = 10_000
_ENDED_REMEMBERED = 1000


class Alerts:
    """An attack that began and ended in the backlog, before `watch` caught up, raises no alert."""

    def __init__(self, settings: AlertSettings, still_open: Iterable[Incident], folder: Path) -> None:
        self._outboxes = [_Outbox(receiver, folder) for receiver in receivers_of(settings)]
        self._is_live, still_open = False, list(still_open)
        for outbox in self._outboxes:
            outbox.add(still_open)

    def jobs(self) -> list[Job]:
        return [outbox.deliver() for outbox in self._outboxes]

    def add(self, incidents: Sequence[Incident]) -> None:
        for outbox in self._outboxes:
            outbox.add(incidents, only_firing=not self._is_live)

    def caught_up(self, still_open: Collection[Incident]) -> None:
        """It also ends the alerts of attacks that the state no longer has, as after starting afresh."""
        if not self._is_live:
            self._is_live, ids = True, {each.id for each in still_open}
            for outbox in self._outboxes:
                gone = (each for each in outbox.firing if each.id not in ids)
                outbox.add(
                    [*(replace(each, state="close", time=each.last_seen) for each in gone), *still_open]
                )


class IncidentLog:
    """Logs a line when an incident begins, becomes an attack, ends or resumes."""

    def __init__(self, still_open: Iterable[Incident]) -> None:
        self._kinds = {incident.id: incident.kind for incident in still_open}  # the least recent first

    def add(self, incidents: Iterable[Incident]) -> None:
        for incident in incidents:
            earlier = self._kinds.pop(incident.id, None)
            self._kinds[incident.id] = kind = incident.kind
            if len(self._kinds) > _KINDS_REMEMBERED:
                del self._kinds[next(iter(self._kinds))]
            if incident.state != "update":
                what = "ended" if incident.state == "close" else "resumed" if earlier else "began"
            elif earlier and earlier != kind == "attack":
                kind, what = earlier, "became an attack"
            else:
                continue
            log.info("%s %s %s at %s: %s", kind, incident.id, what, incident.time, incident.description)


class _Stored(msgspec.Struct):
    keys: list[str] = []  # of the alerts that have been delivered, or are waiting
    waiting: list[Incident] = []
    firing: list[Incident] = []


class _Outbox:
    """One receiver's alerts.

    They have a file of their own, because the state is saved too seldom to keep a crash from repeating one,
    and may be deleted. An alert is in that file before the state that has passed it is saved.
    """

    def __init__(self, receiver: Receiver, folder: Path) -> None:
        self._receiver, self._file = receiver, folder / f"alerts-{receiver.name}.json"
        self._attacks, self._lock = Attacks(), threading.Lock()
        try:
            text = self._file.read_bytes() if self._file.exists() else b"{}"
            stored = msgspec.json.decode(text, type=_Stored | list[str])  # It used to have only the keys.
        except ValueError:
            log.warning("%s is damaged, so open alerts are sent again", self._file)
            stored = _Stored()
        stored = _Stored(stored) if isinstance(stored, list) else stored
        self._keys, self._waiting = stored.keys, stored.waiting
        self._attacks.firing = {each.id: each for each in stored.firing}

    @property
    def firing(self) -> list[Incident]:
        with self._lock:
            return list(self._attacks.firing.values())

    def add(self, incidents: Iterable[Incident], only_firing: bool = False) -> None:
        attacks, has_changed = self._attacks, False
        with self._lock:
            for incident in incidents:
                if (incident.id in attacks.firing or not only_firing) and attacks.note(incident):
                    has_changed = True
                    if key_of(incident) not in self._keys:
                        self._keys.append(key_of(incident))
                        self._waiting.append(incident)
            if has_changed:
                self._save()

    async def deliver(self) -> None:
        while True:
            await asyncio.sleep(0.25)
            while self._waiting:
                await self._receiver.announce(self._waiting[0])
                await asyncio.to_thread(self._forget_first)
            await self._receiver.remind(await asyncio.to_thread(lambda: self.firing))

    def _forget_first(self) -> None:
        with self._lock:
            del self._waiting[0]
            self._save()

    def _save(self) -> None:
        firing = list(self._attacks.firing.values())
        older, latest = self._keys[:-_ENDED_REMEMBERED], self._keys[-_ENDED_REMEMBERED:]
        self._keys = [*filter(set(map(key_of, firing)).__contains__, older), *latest]
        replace_file(self._file, msgspec.json.encode(_Stored(self._keys, self._waiting, firing)), PRIVATE)
