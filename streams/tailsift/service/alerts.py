"""Decides which incident records raise an alert, and delivers alerts to Alertmanager, webhooks and chats.

Text from the logs goes only into JSON values, and a receiver's URL is never logged.
"""

import asyncio
import math
import time
from collections import OrderedDict
from collections.abc import Collection, Sequence
from datetime import UTC, datetime, timedelta
from typing import ClassVar

import aiohttp
import msgspec

from tailsift.records import Incident
from tailsift.service import log, metrics
from tailsift.service.chat_messages import CHAT_BODIES, figures_of, text_of
from tailsift.settings.worker import AlertSettings

_LEASE = timedelta(minutes=10)  # Alertmanager ends an alert that is not sent again within this
_REMIND_SECONDS = _LONGEST_BACKOFF = 60
_ENDED_REMEMBERED = 100_000
_PERMANENT_FAILURES = (400, 413, 422)  # statuses for which sending the same body again cannot help


def track_open(incidents: dict[str, Incident], record: Incident) -> None:
    """Keep the latest record of each open incident, with the time at which it opened or last changed kind.

    An alert that is sent again then has the same idempotency key.
    """
    earlier = incidents.pop(record.id, record)
    if record.state != "close":
        since = earlier.time if earlier.kind == record.kind else record.time
        incidents[record.id] = msgspec.structs.replace(record, time=since)


class Attacks:
    """Which attacks are open, from incident records that may repeat."""

    def __init__(self) -> None:
        self.firing: dict[str, Incident] = {}
        self._ended: OrderedDict[str, tuple[datetime, int]] = OrderedDict()  # time and requests, at a close

    def note(self, incident: Incident) -> bool:
        """True if the record opens, resumes or ends an attack, or turns a scan into an attack."""
        earlier = self.firing.get(incident.id)
        if self._is_repeat(incident) or not (earlier or incident.kind == "attack"):
            return False
        track_open(self.firing, msgspec.structs.replace(incident, samples=[]))
        if incident.state != "close":
            return earlier is None
        closed_at, requests = self._ended.pop(incident.id, (incident.time, 0))
        self._ended[incident.id] = max(closed_at, incident.time), max(requests, incident.requests)
        if len(self._ended) > _ENDED_REMEMBERED:
            self._ended.popitem(last=False)
        return earlier is not None

    def _is_repeat(self, incident: Incident) -> bool:
        """Whether the record is from a run that has closed, or from before the alert fired.

        On a quiet site, the attacker's return is what advances event time, so a close and the next opening
        can have the same time. The number of requests tells them apart.
        """
        firing = self.firing.get(incident.id)
        if firing and incident.time <= firing.time and incident.requests < firing.requests:
            return True  # such as the close of a run in which it was only a scan
        if incident.id not in self._ended:
            return False
        closed_at, requests = self._ended[incident.id]
        return incident.time <= closed_at and incident.requests <= requests


class Receiver:
    name: str
    needs_reminders: ClassVar[bool] = False

    def __init__(self, urls: Sequence[str]) -> None:
        self._urls, self._reminded_at = urls, -math.inf
        for result in ("sent", "failed", "dropped"):
            metrics.ALERTS.labels(self.name, result)

    async def announce(self, incident: Incident) -> None:
        """Say that an attack is firing, or has closed. It tries until that is delivered."""
        backoff = 0.5
        while not await self._send([incident]):
            await asyncio.sleep(backoff)
            backoff = min(2 * backoff, _LONGEST_BACKOFF)

    async def remind(self, firing: Collection[Incident]) -> bool:
        """Send the open attacks again, if the receiver needs that. False within a minute of the last time."""
        if time.monotonic() < self._reminded_at + _REMIND_SECONDS:
            return False
        if firing and self.needs_reminders:
            await self._send(firing)
        self._reminded_at = time.monotonic()
        return True

    async def _send(self, incidents: Collection[Incident]) -> bool:
        raise NotImplementedError

    async def _post(self, body: object, headers: dict[str, str]) -> bool:
        """True if there is no point in trying again."""
        data, headers = msgspec.json.encode(body), headers | {"Content-Type": "application/json"}
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(10), headers=headers) as session:
            return any(await asyncio.gather(*(self._post_to(session, url, data) for url in self._urls)))

    async def _post_to(self, session: aiohttp.ClientSession, url: str, data: bytes) -> bool:
        try:
            async with session.post(url, data=data, allow_redirects=False) as answer:
                failure = "dropped" if answer.status in _PERMANENT_FAILURES else "failed"
                result, cause = "sent" if answer.status < 300 else failure, f"status {answer.status}"
        except (aiohttp.ClientError, TimeoutError) as error:
            result, cause = "failed", type(error).__name__
        metrics.ALERTS.labels(self.name, result).inc()
        if result != "sent":
            outcome = "was dropped" if result == "dropped" else result
            log.warning("an alert for the %s %s: %s", self.name, outcome, cause)
        return result != "failed"


class Alertmanager(Receiver):
    """The URLs are the members of one cluster, so it is enough that one of them accepts an alert."""

    name, needs_reminders = "alertmanager", True

    def __init__(self, urls: Sequence[str]) -> None:
        super().__init__([url.rstrip("/").removesuffix("/api/v2/alerts") + "/api/v2/alerts" for url in urls])

    async def _send(self, incidents: Collection[Incident]) -> bool:
        return await self._post(list(map(_alert, incidents)), {})


class Webhook(Receiver):
    name = "webhook"

    async def _send(self, incidents: Collection[Incident]) -> bool:
        (incident,) = incidents
        body = {"status": _status_of(incident), "text": text_of(incident), "incident": incident}
        return await self._post(body, {"Idempotency-Key": key_of(incident)})


class Chat(Receiver):
    def __init__(self, name: str, url: str) -> None:
        self.name = name
        super().__init__([url])

    async def _send(self, incidents: Collection[Incident]) -> bool:
        (incident,) = incidents
        return await self._post(CHAT_BODIES[self.name](incident), {})


def receivers_of(alerts: AlertSettings) -> list[Receiver]:
    receivers: list[Receiver] = [Alertmanager(alerts.alertmanager)] if alerts.alertmanager else []
    receivers += [Webhook([alerts.webhook])] if alerts.webhook else []
    return receivers + [Chat(name, url) for name in CHAT_BODIES if (url := getattr(alerts, name))]


def key_of(incident: Incident) -> str:
    """What identifies an alert. An attack that resumes keeps its id, so the time tells its alerts apart."""
    return f"{incident.id}-{_status_of(incident)}-{round(1000 * incident.time.timestamp())}"


def _status_of(incident: Incident) -> str:
    return "resolved" if incident.state == "close" else "firing"


def _alert(incident: Incident) -> dict[str, object]:
    """Alertmanager goes by the wall clock, so the incident's own times, which may be old, are not used."""
    return {
        "labels": {
            "alertname": "TailsiftAttack",
            "severity": "warning",
            "site": incident.site,
            "incident": incident.id,
        },
        "annotations": {"summary": incident.description, "description": figures_of(incident)},
        "endsAt": datetime.now(UTC) + (timedelta() if incident.state == "close" else _LEASE),
    }
