"""Makes a correction to a running detector, whether a command or the console asks for it."""

import ipaddress
import time
from collections.abc import Iterator, Sequence
from typing import Protocol

import msgspec

from tailsift.corrections import BLOCK_PREFIX, MOST_IN_FORCE, in_force
from tailsift.errors import TailsiftError
from tailsift.records import Correction, Rule
from tailsift.service import log
from tailsift.service.operating.status import Status
from tailsift.wording import printable

_WAIT_SECONDS = 10


class Controls(Protocol):
    """A `watch`'s state folder, or the topics of a group of workers."""

    def log(self) -> Sequence[Correction | None]:
        """Every correction, oldest first. None is a faulty record."""

    def append(self, correction: Correction) -> int:
        """Store it durably. Returns the length of the log, up to and including it."""

    def status(self) -> Status | None:
        """None if the detector has made no report."""

    def rules(self) -> list[Rule]:
        """Those in force."""


class Receipt(msgspec.Struct):
    correction: Correction
    is_applied: bool  # If not, it is stored, and will be applied when the detector runs.
    warnings: list[str]


def submit(controls: Controls, correction: Correction) -> Receipt:
    """Store the correction, and wait until a detector that is running has applied it."""
    present, status = in_force(controls.log()), controls.status()
    if correction.kind == "undo":
        _check_undo(correction.undoes, present, controls)
    _check(correction, present, status)
    warnings, length = list(_warnings(correction, present, status)), controls.append(correction)
    deadline = time.monotonic() + _WAIT_SECONDS
    while status and status.is_running and status.corrected < length and time.monotonic() < deadline:
        time.sleep(0.1)
        status = controls.status()
    return Receipt(correction, bool(status and status.is_running and status.corrected >= length), warnings)


def log_corrections(earlier: Sequence[Correction], present: Sequence[Correction]) -> None:
    for some, others, what in ((earlier, present, "has ended"), (present, earlier, "is in force")):
        ids = {each.id for each in others}
        for each in (each for each in some if each.id not in ids):
            log.info("correction %s (%s, by %s) %s", each.id, each.kind, printable(each.by), what)


def _check_undo(name: str, present: list[Correction], controls: Controls) -> None:
    """A block of an earlier group of workers is known only by its rule."""
    is_known = any(each.id == name for each in present)
    if not (is_known or any(rule.id == BLOCK_PREFIX + name for rule in controls.rules())):
        raise TailsiftError(f"no correction {name} is in force; `tailsift corrections` lists them")


def _check(correction: Correction, present: list[Correction], status: Status | None) -> None:
    if correction.kind in ("allow", "block", "dismiss") and len(present) >= MOST_IN_FORCE:
        raise TailsiftError(
            f"{MOST_IN_FORCE:,} corrections are in force, which is the most. Undo some; one can hold many"
            " addresses"
        )
    if correction.kind == "dismiss":
        known = {each.id: each for each in status.incidents} if status else {}
        if earlier := next((each for each in present if each.incident == correction.incident), None):
            if correction.incident not in known:
                raise TailsiftError(f"incident {correction.incident} was already dismissed, by {earlier.id}")
        elif correction.incident not in known:
            raise TailsiftError(
                f"{correction.incident} is no open or recent incident; `tailsift status` lists the open ones"
            )
        elif not known[correction.incident].can_be_dismissed:
            raise TailsiftError(
                f"incident {correction.incident} is a crowd, which is not stopped, or follows from a setting"
                " or a block. Change the setting, or undo the block"
            )


def _warnings(correction: Correction, present: list[Correction], status: Status | None) -> Iterator[str]:
    if status and correction.site and correction.site not in {site.name for site in status.sites}:
        yield f"The logs have not named the site {correction.site}, so no verdict changes until they do."
    is_paused = any(each.kind == "pause" for each in present)
    if correction.kind == "resume" and not is_paused:
        yield "Enforcement was not paused."
    if correction.kind == "block" and is_paused:
        yield "Enforcement is paused, so nothing is blocked until `tailsift resume`."
    if correction.kind in ("block", "resume") and status and status.enforcement == "count-only":
        yield "The setting judge.count_only is on, so nothing is enforced."
    if correction.kind == "block":
        blocked = _networks(correction)
        for allow in in_force([*present, correction]):
            allowed = _networks(allow) if allow.kind == "allow" else []
            if any(
                one.version == other.version and one.overlaps(other) for one in allowed for other in blocked
            ):
                yield f"Correction {allow.id} allows some of these addresses, and an allow comes first."


def _networks(correction: Correction) -> list[ipaddress.IPv4Network | ipaddress.IPv6Network]:
    texts = (text for each in correction.match if each.field == "ip" for text in each.values)
    return list(map(ipaddress.ip_network, texts))
