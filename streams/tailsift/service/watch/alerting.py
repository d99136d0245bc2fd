"""Alerts for `tailsift watch`. They go out from another thread, so a receiver that is down delays nothing."""

import asyncio
import queue
import time
from collections.abc import Iterable

from tailsift.edge.serving import Job
from tailsift.records import Incident
from tailsift.service import log
from tailsift.service.attacks import Attacks
from tailsift.service.receivers import Receiver, receivers_of
from tailsift.settings.worker import AlertSettings

_REMIND_SECONDS = 60
_KINDS_REMEMBERED = 10_000


class Alerts:
    """What began and ended in the part of a log that was there at the start is history, and raises none."""

    def __init__(self, settings: AlertSettings, still_open: Iterable[Incident]) -> None:
        self._queues = [(receiver, queue.SimpleQueue[Incident]()) for receiver in receivers_of(settings)]
        self._is_live, self._from_before = False, {incident.id: incident for incident in still_open}
        self.add(list(self._from_before.values()))

    def jobs(self) -> list[Job]:
        return [_tell(receiver, news) for receiver, news in self._queues]

    def add(self, incidents: Iterable[Incident]) -> None:
        for incident in incidents:
            for _, news in self._queues if self._is_live or incident.id in self._from_before else ():
                news.put(incident)
            if incident.state == "close":  # so that a later run in the backlog is history like any other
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


async def _tell(receiver: Receiver, news: queue.SimpleQueue[Incident]) -> None:
    attacks, reminded_at = Attacks(), time.monotonic()
    while True:
        await asyncio.sleep(0.25)
        while not news.empty():
            if attacks.note(incident := news.get()):
                await receiver.announce(incident, incident.state != "close")
        if time.monotonic() > reminded_at + _REMIND_SECONDS:
            await receiver.remind(attacks.firing.values())
            reminded_at = time.monotonic()
