"""Keeps rules off whoever has been allowed since they were written.

The review's own copy of a rule stays as it is, so the rule is whole again if an `allow` is undone.
"""

import functools
import ipaddress
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from tailsift.records import Condition, Rule

_MAPPED = 0xFFFF << 32


def withdrawn(rule: Rule) -> Rule:
    return replace(rule, until=rule.since)


def sparing(rule: Rule, guards_by_site: Mapping[str, Sequence[Condition]]) -> Rule:
    """The rule with those guards that it lacks. It is withdrawn if they leave none of its addresses."""
    match = rule.match
    for site, guards in guards_by_site.items():
        # A condition cannot test the site, so a rule for every site takes the guards of each.
        for guard in guards if not (site and rule.site) or site == rule.site else ():
            held = {value for each in match if _is_like(each, guard) for value in each.values}
            missing = [value for value in guard.values if value not in held]
            if missing and guard.field == "ip":
                match, missing = _without_addresses(match, missing)
            if missing:
                match = [*match, replace(guard, values=missing)]
    if not all(each.values for each in match):
        return withdrawn(rule)
    return rule if match == rule.match else replace(rule, match=match)


def unguarded(rule: Rule, guards: Sequence[Condition]) -> Rule:
    """The rule without the values of these guards."""
    match = rule.match
    for guard in guards:
        match = [
            replace(each, values=[value for value in each.values if value not in guard.values])
            if _is_like(each, guard)
            else each
            for each in match
        ]
    return replace(rule, match=[each for each in match if each.values])


def _is_like(condition: Condition, guard: Condition) -> bool:
    return condition.negated and (condition.field, condition.op) == (guard.field, guard.op)


def _without_addresses(match: list[Condition], allowed: list[str]) -> tuple[list[Condition], list[str]]:
    """Take allowed addresses off a rule's list. Also returns those that still need a guard."""
    kept = []
    for each in match:
        if each.field == "ip" and not each.negated:
            spans = {value: _span(value) for value in each.values}
            spared = list(map(_span, allowed))
            left = [value for value, span in spans.items() if not any(_holds(big, span) for big in spared)]
            allowed = [text for text in allowed if any(_holds(spans[value], _span(text)) for value in left)]
            kept.append(replace(each, values=left))
        else:
            kept.append(each)
    return kept, allowed


def _holds(outer: tuple[int, int], inner: tuple[int, int]) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


@functools.lru_cache(2**14)
def _span(text: str) -> tuple[int, int]:
    """A network's first and last addresses, as IPv6 numbers."""
    network = ipaddress.ip_network(text, strict=False)
    offset = _MAPPED if network.version == 4 else 0
    return offset + int(network[0]), offset + int(network[-1])
