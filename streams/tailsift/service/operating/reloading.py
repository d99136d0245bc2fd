"""Reads the settings again at SIGHUP, and packs those that it can change for a checkpoint."""

import signal
import zlib
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from tailsift.engine.sender_policies import Senders
from tailsift.errors import TailsiftError
from tailsift.service import log
from tailsift.settings import Settings

# The others give the saved state its meaning, or belong to files, ports and connections that are open.
_RELOADED = ("allow", "robots", "judge", "ceilings", "verdicts")


def pack_reloadable(settings: Settings) -> bytes:
    return zlib.compress(msgspec.json.encode({each: getattr(settings, each) for each in _RELOADED}))


def with_reloadable(present: Settings, packed: bytes) -> Settings:
    """It is `present` itself if the packed sections are the same, or if this version refuses them."""
    try:
        earlier = _with_sections(present, msgspec.json.decode(zlib.decompress(packed), type=Settings))
        if earlier == present:
            return present
        Senders(earlier)
    except (ValueError, TailsiftError) as error:
        log.warning("the settings that were saved with the state no longer hold: %s", error)
        return present
    return earlier


def _with_sections(present: Settings, other: Settings) -> Settings:
    return replace(present, **{each: getattr(other, each) for each in _RELOADED})


class Reloader:
    """Make it in the main thread, and early, because until then SIGHUP ends the process."""

    def __init__(self, load: Callable[[], Settings]) -> None:
        self._load, self._is_asked = load, False
        signal.signal(signal.SIGHUP, self._ask)

    def reloaded(self, present: Settings) -> Settings:
        """The settings to go on with. They are `present` itself unless SIGHUP has brought a change."""
        if not self._is_asked:
            return present
        self._is_asked = False
        try:
            new = self._load()
            Senders(new)  # It knows the robots' names.
        except TailsiftError as error:
            log.error("the settings stay as they were: %s", error)
            return present
        changed = [
            (section, key)
            for section in Settings.__struct_fields__
            for key in getattr(new, section).__struct_fields__
            if getattr(getattr(new, section), key) != getattr(getattr(present, section), key)
        ]
        taken = [f"{section}.{key}" for section, key in changed if section in _RELOADED]
        log.info("read the settings again; changed: %s", ", ".join(taken) or "nothing")
        if left := [f"{section}.{key}" for section, key in changed if section not in _RELOADED]:
            log.warning("these settings change only at a restart: %s", ", ".join(left))
        return _with_sections(present, new) if taken else present

    def _ask(self, *_: object) -> None:
        self._is_asked = True
