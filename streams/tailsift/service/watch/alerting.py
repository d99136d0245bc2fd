"""Alerts for `tailsift watch`. They go out from another thread, so a receiver that is down delays nothing."""

import asyncio
import queue
from collections.abc import Iterable
from pathlib import Path

import msgspec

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
        self._folder = folder
        self._queues = [(receiver, queue.SimpleQueue[Incident]()) for receiver in receivers_of(settings)]
        self._is_live, self._from_before = False, {incident.id: incident for incident in still_open}
        self.add(list(self._from_before.values()))

    def jobs(self) -> list[Job]:
        return [_deliver(receiver, records, self._folder) for receiver, records in self._queues]

    def add(self, incidents: Iterable[Incident]) -> None:
        for incident in incidents:
            for _, records in self._queues if self._is_live or incident.id in self._from_before else ():
                records.put(incident)
            if incident.state == "close":  # if it resumes within the backlog, that raises no alert
                self._from_before.pop(incident.id, None)

    def caught_up(self, still_open: Iterable[Incident]) -> None:
        if not self._is_live:
            self._is_live = True
            self.add(still_open)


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


class _Delivered:
    """The keys of the alerts that a receiver has had.

    They have a file of their own, because the state is saved too seldom to keep a crash from repeating one.
    """

    def __init__(self, file: Path) -> None:
        self._file, self.keys = file, list[str]()
        try:
            self.keys = msgspec.json.decode(file.read_bytes(), type=list[str]) if file.exists() else []
        except ValueError:
            log.warning("%s is damaged, so open alerts are sent again", file)

    def add(self, incident: Incident, firing: Iterable[Incident]) -> None:
        still_open = set(map(key_of, firing))
        older, latest = self.keys[:-_ENDED_REMEMBERED], self.keys[-_ENDED_REMEMBERED:]
        self.keys = [*filter(still_open.__contains__, older), *latest, key_of(incident)]
        replace_file(self._file, msgspec.json.encode(self.keys), PRIVATE)


async def _deliver(receiver: Receiver, records: queue.SimpleQueue[Incident], folder: Path) -> None:
    attacks, delivered = Attacks(), _Delivered(folder / f"alerts-{receiver.name}.json")
    while True:
        await asyncio.sleep(0.25)
        while not records.empty():
            if attacks.note(incident := records.get()) and key_of(incident) not in delivered.keys:
                await receiver.announce(incident)
                await asyncio.to_thread(delivered.add, incident, attacks.firing.values())
        await receiver.remind(attacks.firing.values())
