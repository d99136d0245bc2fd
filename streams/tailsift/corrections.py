"""Corrections: which are valid, which are in force, and the rules that blocks become.

They are kept in a log that only grows. One that runs out is ended by an `undo` in that log, so what is in
force depends on no clock.
"""

import ipaddress
import secrets
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta

import msgspec

from tailsift.errors import TailsiftError
from tailsift.records import Condition, Correction, Rule
from tailsift.settings.allowlists import AllowSettings

# Each field that a correction may test, and how. An `allow` tests one of the first three.
OPS = {"ip": "cidr", "path": "prefix", "user_agent": "contains"}
OPS |= dict.fromkeys(("method", "country", "asn", "ja4"), "in")
ALLOW_LISTS = {"ip": "addresses", "path": "paths", "user_agent": "user_agents"}  # in `AllowSettings`
MOST_IN_FORCE, MOST_VALUES, LONGEST_TEXT = 1000, 1000, 500
BLOCK_PREFIX = "block-"  # of the id of a block's rule
_FOR_GOOD = timedelta(days=36_500)  # Bouncers cannot read a duration of more than 292 years.
_MOST_BYTES = 100_000
_NEEDS = {"allow": "match", "block": "match", "dismiss": "incident", "undo": "undoes"}


def new_correction(by: str, fields: Mapping[str, object]) -> Correction:
    given = {**fields, "id": secrets.token_hex(4), "time": datetime.now(UTC), "by": by}
    try:
        return decode_correction(msgspec.json.encode(given))
    except ValueError as error:
        raise TailsiftError(str(error)) from None


def decode_correction(text: bytes) -> Correction:
    """Raises `ValueError`."""
    if len(text) > _MOST_BYTES:
        raise ValueError(f"a correction may take no more than {_MOST_BYTES:,} bytes")
    correction = msgspec.json.decode(text, type=Correction)
    kind, until = correction.kind, correction.until
    for name in dict.fromkeys(_NEEDS.values()):
        if bool(getattr(correction, name)) != (is_needed := _NEEDS.get(kind) == name):
            raise ValueError(f"{kind} {'needs' if is_needed else 'takes no'} `{name}`")
    if correction.site and not correction.match:
        raise ValueError(f"{kind} takes no `site`")
    if correction.site != correction.site.lower():
        raise ValueError("a site's name must be in lower case")
    if until and kind in ("resume", "undo"):
        raise ValueError(f"{kind} takes no `until`")
    if until and not timedelta() < until - correction.time <= _FOR_GOOD:
        raise ValueError("a correction must end after it is made, and within 100 years")
    if correction.time.year > 9000:
        raise ValueError("its time is too far ahead")
    fields = [condition.field for condition in correction.match]
    if len(set(fields)) < len(fields):
        raise ValueError("a field may have only one condition")
    if kind == "allow" and (len(fields) > 1 or fields[0] not in ALLOW_LISTS):
        raise ValueError("allow takes addresses, or paths, or user agents: only one of the three")
    for condition in correction.match:
        _check(condition)
    return correction


def _check(condition: Condition) -> None:
    field, values = condition.field, condition.values
    if OPS.get(field) != condition.op or condition.negated:
        forms = ", ".join(f"{name} {op}" for name, op in OPS.items())
        raise ValueError(f"a condition must be one of these, and not negated: {forms}")
    if not 0 < len(values) <= MOST_VALUES:
        raise ValueError(f"a condition takes from 1 to {MOST_VALUES:,} values")
    for value in values:
        if not (value.strip() and value.isprintable() and len(value) <= LONGEST_TEXT):
            raise ValueError(f"a value of {field} must have from 1 to {LONGEST_TEXT} printable characters")
        if field == "path" and (not value.startswith("/") or "?" in value):
            raise ValueError(f"a path starts with a slash and has no query, unlike {value!r}")
        if field == "asn" and not (value.isascii() and value.isdigit() and value[0] != "0"):
            raise ValueError(f"{value!r} is no AS number")
        if field == "ip":
            _check_network(value)


def _check_network(text: str) -> None:
    try:
        network = ipaddress.ip_interface(text)
    except ValueError:
        raise ValueError(f"{text!r} is no address or network") from None
    if "%" in text or network.ip != network.network[0]:
        raise ValueError(f"{text!r} is not the start of its network; did you mean {network.network}?")


def in_force(log: Iterable[Correction | None]) -> list[Correction]:
    """Oldest first. A correction replaces an earlier one about the same thing. None is a faulty record."""
    by_subject: dict[object, Correction] = {}
    subjects: dict[str, object] = {}
    for each in filter(None, log):
        if each.kind == "undo":
            held = by_subject.get(subjects.get(each.undoes))
            if held and held.id == each.undoes:
                del by_subject[subjects[held.id]]
        elif each.id not in subjects:  # A producer may send a record twice.
            match = frozenset((condition.field, frozenset(condition.values)) for condition in each.match)
            subjects[each.id] = subject = each.site, match, each.incident
            by_subject.pop(subject, None)
            if each.kind != "resume":
                by_subject[subject] = each
    return list(by_subject.values())


def expiries(corrections: Iterable[Correction]) -> list[Correction]:
    """An `undo` for each whose time has run out."""
    now = datetime.now(UTC)
    return [
        new_correction("tailsift", {"kind": "undo", "undoes": each.id, "note": "its time ran out"})
        for each in corrections
        if each.until and each.until <= now
    ]


def allowlists(settings: AllowSettings, corrections: Sequence[Correction]) -> dict[str, AllowSettings]:
    """By site. That of "" holds everywhere, and begins with what the settings allow."""
    lists = {"": {name: list(getattr(settings, name)) for name in ALLOW_LISTS.values()}}
    for each in corrections:
        if each.kind == "allow":
            (condition,) = each.match
            values = lists.setdefault(each.site, {}).setdefault(ALLOW_LISTS[condition.field], [])
            values += condition.values
    return {site: msgspec.convert(values, AllowSettings) for site, values in lists.items()}


def block_rule(block: Correction) -> Rule:
    """It is dated by the time of day, unlike the engine's own rules."""
    return Rule(
        id=BLOCK_PREFIX + block.id,
        incident=block.id,
        site=block.site,
        action="block",
        since=block.time,
        until=block.until or block.time + _FOR_GOOD,
        match=block.match,
        coverage=1,
        collateral=0,
    )
