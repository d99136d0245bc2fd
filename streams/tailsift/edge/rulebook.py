"""Which rules are in force, from records that replace one another."""

import codecs
import os
import time
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Protocol

import msgspec

from tailsift.errors import TailsiftError
from tailsift.records import Condition, Passes, Rule

Warn = Callable[[str], None]
_Moment = Annotated[datetime, msgspec.Meta(tz=True)]
DRIFT = timedelta(minutes=15)  # how far apart machines' clocks may be; a wrong time zone is further
_SKEW = timedelta(minutes=1)
_SAVING_SECONDS = 0.2


class _Condition(Condition, frozen=True, forbid_unknown_fields=True):
    """Unknown fields are refused, because a misspelt `not` would reverse a condition."""


class _Record(msgspec.Struct, kw_only=True):
    """A rule as a person may write it, without the engine's estimates."""

    id: str
    incident: str = ""
    site: str
    action: Literal["challenge", "block"]
    since: _Moment = msgspec.field(name="from", default=datetime.fromtimestamp(0, UTC))
    until: _Moment
    match: Annotated[list[_Condition], msgspec.Meta(min_length=1)]
    coverage: float = 0
    collateral: float = 0
    passes: Passes | msgspec.UnsetType = msgspec.UNSET


def decode_rule(text: bytes) -> Rule:
    """Raises `ValueError`."""
    return msgspec.convert(msgspec.to_builtins(msgspec.json.decode(text, type=_Record)), Rule)


def blocks_first(rule: Rule) -> tuple[bool, str]:
    """A key for sorting, because matching stops at the first rule that holds."""
    return rule.action != "block", rule.id


class Rulebook:
    """The latest record of each rule, as of `at` or else of the present. One thread writes; any may read."""

    def __init__(self, at: datetime | None = None) -> None:
        if at and at.tzinfo is None:
            raise TailsiftError(f"the time {at} needs a time zone")
        self._at = at
        self._rules: dict[str, Rule] = {}

    @property
    def rules(self) -> list[Rule]:
        return list(self._rules.values())

    def add(self, rules: Iterable[Rule]) -> None:
        self._rules = self._rules | self._latest(rules)

    def replace(self, rules: Iterable[Rule]) -> None:
        self._rules = self._latest(rules)

    def remove(self, rule_id: str) -> None:
        self._rules = {key: rule for key, rule in self._rules.items() if key != rule_id}

    def forget_lapsed(self) -> None:
        now = self._at or datetime.now(UTC)
        self.replace(rule for rule in self.rules if rule.until > now)

    def in_force(self) -> list[Rule]:
        return sorted(filter(self.is_in_force, self.rules), key=blocks_first)

    def is_in_force(self, rule: Rule) -> bool:
        now = self._at or datetime.now(UTC)
        # The engine's rules hold from when they are decided, so one that is yet to begin shows a fast clock.
        early = DRIFT if rule.incident else _SKEW
        return rule.since - now <= early and rule.until > max(now, rule.since)

    def _latest(self, rules: Iterable[Rule]) -> dict[str, Rule]:
        return {rule.id: rule for rule in rules if self._at is None or rule.since <= self._at}


class Source(Protocol):
    """Where rules come from. It has read all existing rules by the time that it is constructed."""

    book: Rulebook

    def refresh(self, seconds: float) -> None:
        """Read any changes, waiting no longer than this for them."""


class RulesFiles:
    """The rules of several files together. A record replaces only those of its own file."""

    def __init__(self, names: Iterable[str], warn: Warn, at: datetime | None = None) -> None:
        self.book, self._files = Rulebook(at), [RulesFile(name, warn, at) for name in dict.fromkeys(names)]
        self._merge()

    def refresh(self, seconds: float) -> None:
        for file in self._files:
            file.refresh(seconds / len(self._files))
        self._merge()

    def _merge(self) -> None:
        merged: dict[str, Rule] = {}
        for number, file in enumerate(self._files, 1):
            for rule in file.book.rules:
                name = rule.id
                while name in merged:
                    name += f".{number}"
                merged[name] = rule if name == rule.id else msgspec.structs.replace(rule, id=name)
        self.book.replace(merged.values())


class _Stamp(NamedTuple):
    inode: int
    size: int
    changed_ns: int


class RulesFile:
    """JSON lines, which may be added to, edited or replaced. While they are faulty, the last rules stay."""

    def __init__(self, name: str, warn: Warn, at: datetime | None = None) -> None:
        self.book, self._name, self._warn = Rulebook(at), name, warn
        self._seen = None if name == "-" else self._stamp()
        self._read(may_grow=False)

    def refresh(self, seconds: float) -> None:
        time.sleep(seconds)
        if (stamp := self._stamp()) != self._seen:
            if stamp and not stamp.size:  # An editor empties a file just before it writes it again.
                time.sleep(_SAVING_SECONDS)
                stamp = self._stamp()
            self._seen = stamp
            try:
                self._read(may_grow=True)
            except (TailsiftError, OSError) as error:
                self._warn(f"The rules stay as they were: {error}")

    def _stamp(self) -> _Stamp | None:
        try:
            status = Path(self._name).stat()
        except OSError:
            return None
        return _Stamp(status.st_ino, status.st_size, status.st_mtime_ns)

    def _read(self, may_grow: bool) -> None:
        rules = []
        with os.fdopen(0, "rb", closefd=False) if self._name == "-" else Path(self._name).open("rb") as file:
            for number, line in enumerate(file, 1):
                if not (text := line.removeprefix(codecs.BOM_UTF8).strip()):
                    continue
                try:
                    rules.append(decode_rule(text))
                except (ValueError, RecursionError) as error:
                    if may_grow and rules and not line.endswith(b"\n"):
                        break  # its writer has yet to finish it
                    raise TailsiftError(
                        f"line {number} of {self._name} is no rule: {error}. Each line must be one JSON"
                        " object in UTF-8, as --rules writes them"
                    ) from None
        self.book.replace(rules)
