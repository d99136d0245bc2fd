"""Settings of a running worker and of its alerts. docs/operations.md describes each."""

import re
from typing import Annotated, Literal
from urllib.parse import urlsplit

from msgspec import Meta

from tailsift.settings.section import Section

Address = tuple[str, int]  # a host and a port

_LISTEN = re.compile(r"(?:([\w.-]+):|\[([0-9a-fA-F:.]+)\]:|:)?([0-9]{1,5})")


class WorkerSettings(Section, frozen=True):
    listen: str | int = ""  # PORT or HOST:PORT
    log_format: Literal["auto", "json", "text"] = "auto"
    memory_mib: Annotated[int, Meta(ge=1)] = 1160
    stuck_seconds: Annotated[float, Meta(ge=1, le=86_400)] = 120

    def __post_init__(self) -> None:
        address_of("worker.listen", self.listen)

    @property
    def address(self) -> Address | None:
        return address_of("worker.listen", self.listen)


class AlertSettings(Section, frozen=True):
    alertmanager: tuple[str, ...] = ()
    webhook: str = ""
    slack: str = ""
    discord: str = ""
    mattermost: str = ""

    def __post_init__(self) -> None:
        for url in self.alertmanager:
            _check_url("alerts.alertmanager", url)
        for name in ("webhook", "slack", "discord", "mattermost"):
            if url := getattr(self, name):
                _check_url(f"alerts.{name}", url)


def address_of(key: str, listen: str | int) -> Address | None:
    """Read the setting `key`. A port without a host is on loopback."""
    if listen == "":
        return None
    found = _LISTEN.fullmatch(str(listen))
    if not (found and 0 < int(found[3]) < 65_536):
        raise ValueError(f"{key} must be PORT or HOST:PORT, not {listen!r}")
    return found[1] or found[2] or "127.0.0.1", int(found[3])


def host_and_port(address: Address) -> str:
    """The address as it is written in a URL."""
    host, port = address
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _check_url(key: str, url: str) -> None:
    """The message leaves the URL out, because it may hold a secret."""
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise ValueError(f"{key} must be a URL that starts with http:// or https://")
