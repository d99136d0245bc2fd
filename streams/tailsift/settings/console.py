"""Settings of the live index and of the console that serves it. docs/console.md describes each."""

import ipaddress
import re
from typing import Annotated

from msgspec import Meta

from tailsift.settings.section import Section
from tailsift.settings.worker import WorkerSettings

USUAL_PLACE = "127.0.0.1:9470"


class ConsoleSettings(Section, frozen=True):
    listen: str | int = "auto"  # PORT, HOST:PORT or off; auto is USUAL_PLACE, or off if that is taken
    token: str = ""  # without it, each start makes one
    memory_mib: Annotated[int, Meta(ge=1)] = 256
    state: str = ""  # the folder that keeps the index through a restart, or off

    def __post_init__(self) -> None:
        try:
            address = self.address
        except ValueError:
            forms = "PORT, HOST:PORT, auto or off"
            raise ValueError(f"console.listen must be {forms}, not {self.listen!r}") from None
        if self.token and not re.fullmatch(r"[!-~]{16,}", self.token):
            raise ValueError("console.token must be at least 16 ASCII characters, without spaces")
        if address and not (self.token or _is_loopback(address[0])):
            raise ValueError(
                f"console.listen is {self.listen}, which is not loopback, so console.token must be set"
            )

    @property
    def address(self) -> tuple[str, int] | None:
        if self.listen == "off":
            return None
        return WorkerSettings(listen=USUAL_PLACE if self.listen == "auto" else self.listen).address


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
