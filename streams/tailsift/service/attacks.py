"""Decides which incident records are worth an alert."""

from collections import OrderedDict
from datetime import datetime

import msgspec

from tailsift.records import Incident

_ENDED_REMEMBERED = 100_000


class Attacks:
    """Which attacks are open, from incident records that may repeat."""

    def __init__(self) -> None:
        self.firing: dict[str, Incident] = {}
        self._ended: OrderedDict[str, tuple[datetime, int]] = OrderedDict()  # time and requests, at a close

    def note(self, incident: Incident) -> bool:
        """True if the record opens, resumes or ends an attack, or makes one of a scan."""
        earlier = self.firing.get(incident.id)
        if self._is_repeat(incident) or not (earlier or incident.kind == "attack"):
            return False
        if incident.state != "close":
            # It keeps the time of the record that fired, by which a webhook knows an alert that is repeated.
            fired_at = (earlier or incident).time
            self.firing[incident.id] = msgspec.structs.replace(incident, samples=[], time=fired_at)
            return earlier is None
        self.firing.pop(incident.id, None)
        closed_at, requests = self._ended.pop(incident.id, (incident.time, 0))
        self._ended[incident.id] = max(closed_at, incident.time), max(requests, incident.requests)
        if len(self._ended) > _ENDED_REMEMBERED:
            self._ended.popitem(last=False)
        return earlier is not None

    def _is_repeat(self, incident: Incident) -> bool:
        """Whether it is from a run that has closed, or from before the alert fired.

        On a quiet site an actor's return is what moves the clock, so a close and the next opening can have
        the same time. The count tells them apart.
        """
        firing = self.firing.get(incident.id)
        if firing and incident.time <= firing.time and incident.requests < firing.requests:
            return True  # such as the close of a run in which it was only a scan
        if incident.id not in self._ended:
            return False
        closed_at, requests = self._ended[incident.id]
        return incident.time <= closed_at and incident.requests <= requests
