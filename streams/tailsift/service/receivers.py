"""Alertmanager and webhooks. Text from the logs goes only into JSON values, and no URL goes into the log."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import ClassVar

import aiohttp
import msgspec

from tailsift.records import Incident
from tailsift.service import log, metrics
from tailsift.settings.worker import AlertSettings

_LEASE = timedelta(minutes=10)  # Alertmanager ends an alert that is not sent again within this
_LONGEST_BACKOFF = 60
_NEVER_TAKEN = (400, 413, 422)  # the same body would meet the same answer


@dataclass
class Receiver:
    name: ClassVar[str]
    urls: Sequence[str]

    def __post_init__(self) -> None:
        for result in ("sent", "failed", "dropped"):
            metrics.ALERTS.labels(self.name, result)

    async def announce(self, incident: Incident, is_firing: bool) -> None:
        """Return once it is delivered, however long that takes."""
        raise NotImplementedError

    async def remind(self, firing: Collection[Incident]) -> None:
        """Called every minute."""

    async def _post(self, body: object, headers: dict[str, str]) -> bool:
        """True if there is no point in trying again."""
        data, headers = msgspec.json.encode(body), headers | {"Content-Type": "application/json"}
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(10), headers=headers) as session:
            return any(await asyncio.gather(*(self._post_to(session, url, data) for url in self.urls)))

    async def _post_to(self, session: aiohttp.ClientSession, url: str, data: bytes) -> bool:
        try:
            async with session.post(url, data=data, allow_redirects=False) as answer:
                result = (
                    "sent"
                    if answer.status < 300
                    else "dropped"
                    if answer.status in _NEVER_TAKEN
                    else "failed"
                )
                cause = f"status {answer.status}"
        except (aiohttp.ClientError, TimeoutError) as error:
            result, cause = "failed", type(error).__name__
        metrics.ALERTS.labels(self.name, result).inc()
        if result != "sent":
            log.warning(
                "an alert for the %s %s: %s",
                self.name,
                "was dropped" if result == "dropped" else result,
                cause,
            )
        return result != "failed"


class Alertmanager(Receiver):
    """The URLs are the members of one cluster, so one that takes an alert is enough."""

    name = "alertmanager"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.urls = [url.rstrip("/").removesuffix("/api/v2/alerts") + "/api/v2/alerts" for url in self.urls]

    async def announce(self, incident: Incident, is_firing: bool) -> None:
        await _insist(lambda: self._post([_alert(incident, is_firing)], {}))

    async def remind(self, firing: Collection[Incident]) -> None:
        if firing:
            await self._post([_alert(incident, True) for incident in firing], {})


class Webhook(Receiver):
    name = "webhook"

    async def announce(self, incident: Incident, is_firing: bool) -> None:
        status = "firing" if is_firing else "resolved"
        # An attack that resumes keeps its id, so the time tells its alerts apart.
        key = f"{incident.id}-{status}-{round(1000 * incident.time.timestamp())}"
        body, headers = {"status": status, "incident": incident}, {"Idempotency-Key": key}
        await _insist(lambda: self._post(body, headers))


def receivers_of(alerts: AlertSettings) -> list[Receiver]:
    receivers: list[Receiver] = [Alertmanager(alerts.alertmanager)] if alerts.alertmanager else []
    return receivers + ([Webhook([alerts.webhook])] if alerts.webhook else [])


async def _insist(attempt: Callable[[], Awaitable[bool]]) -> None:
    backoff = 0.5
    while not await attempt():
        await asyncio.sleep(backoff)
        backoff = min(2 * backoff, _LONGEST_BACKOFF)


def _alert(incident: Incident, is_firing: bool) -> dict[str, object]:
    """Its times are the wall clock's, which Alertmanager goes by. The incident's own may be long past."""
    return {
        "labels": {
            "alertname": "TailsiftAttack",
            "severity": "warning",
            "site": incident.site,
            "incident": incident.id,
        },
        "annotations": {
            "summary": incident.description,
            "description": f"{incident.requests:,} requests from about {incident.addresses:,} addresses since"
            f" {incident.start:%Y-%m-%d %H:%M:%S} UTC; {incident.challenged:,} challenged,"
            f" {incident.blocked:,} blocked.",
        },
        "endsAt": datetime.now(UTC) + (_LEASE if is_firing else timedelta()),
    }
