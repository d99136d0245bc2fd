"""Settings of the check, the decisions API (docs/blockers.md) and the challenge (docs/challenge.md)."""

from typing import Annotated

from msgspec import Meta

from tailsift.settings.section import Section
from tailsift.settings.worker import Address, address_of

_SHORTEST_KEY = 16
SHORTEST_SECRET = 32


class EdgeSettings(Section, frozen=True):
    check_listen: str | int = ""  # PORT or HOST:PORT
    check_ms: Annotated[float, Meta(ge=1, le=10_000)] = 50
    advertise: str = ""  # HOST:PORT, at which other workers reach this one's check
    decisions_listen: str | int = ""
    decisions_keys: tuple[str, ...] = ()
    decisions_captcha: bool = False
    decisions_state: str = ""  # a file; by default, one for each port in the user's state folder
    whole_addresses: bool = False
    challenge_secret: str = ""  # by default, one is made
    challenge_page: str = ""  # a file of HTML
    challenge_bits: Annotated[int, Meta(ge=1, le=24)] = 14
    pass_seconds: Annotated[int, Meta(ge=900, le=86_400)] = 86_400
    scriptless_passes: Annotated[int, Meta(ge=0, le=1000)] = 5  # in ten minutes

    def __post_init__(self) -> None:
        address_of("edge.advertise", self.advertise)
        if not self.check_address and self.advertise:
            raise ValueError("edge.advertise needs edge.check_listen")
        if self.decisions_address and not self.decisions_keys:
            raise ValueError(
                "the decisions API needs edge.decisions_keys; `openssl rand -hex 16` makes a key"
            )
        if any(len(key) < _SHORTEST_KEY for key in self.decisions_keys):
            raise ValueError(f"each of edge.decisions_keys must have at least {_SHORTEST_KEY} characters")
        if 0 < len(self.challenge_secret) < SHORTEST_SECRET:
            raise ValueError(
                f"edge.challenge_secret must have at least {SHORTEST_SECRET} characters;"
                " `openssl rand -hex 32` makes one"
            )

    @property
    def check_address(self) -> Address | None:
        return address_of("edge.check_listen", self.check_listen)

    @property
    def decisions_address(self) -> Address | None:
        return address_of("edge.decisions_listen", self.decisions_listen)
