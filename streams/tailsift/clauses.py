"""A rule's conditions in one checked form, and the project's one test of a value against them."""

import ipaddress
import re
import socket
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping
from ipaddress import IPv4Network, IPv6Network
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from tailsift.path_spellings import respelling_test
from tailsift.records import Condition, Rule
from tailsift.settings.allowlists import CLIMBING_PATH
from tailsift.wording import printable

if TYPE_CHECKING:
    import polars as pl

Network = IPv4Network | IPv6Network
Translation = TypeVar("Translation")
Value = TypeVar("Value")

LOGGED_FIELDS = ("country", "asn", "ja4", "headers")  # a server has these only from a module or a header
_FIELDS = ("ip", "method", "protocol", "path", "query", "referer", "user_agent", *LOGGED_FIELDS)
MAPPED = IPv6Network("::ffff:0:0/96")


class InexpressibleError(Exception):
    """A target cannot say this without matching more than the rule does. The message says why."""


class Clause(NamedTuple):
    """Like a condition, but `site` is a field too, and `ip` always has the op `cidr` and plain networks."""

    field: str
    op: str
    values: tuple[str, ...]
    negated: bool = False

    @property
    def spares_folders(self) -> bool:
        """If so, its values do not match a path that also matches `CLIMBS`."""
        return (self.field, self.op, self.negated) == ("path", "prefix", True)

    @property
    def closes_folders(self) -> bool:
        """If so, its values also match their other spellings."""
        return (self.field, self.op, self.negated) == ("path", "prefix", False)


CLIMBS = Clause("path", "regex", (CLIMBING_PATH,))


def clauses_of(rule: Rule) -> list[Clause]:
    site = [Clause("site", "in", (rule.site.lower(),))] if rule.site else []
    return list(dict.fromkeys([*site, *map(clause_of, rule.match)]))


def translated(
    rules: Iterable[Rule], translate: Callable[[list[Clause]], Translation], left_out: dict[str, str]
) -> Iterator[tuple[Rule, Translation]]:
    """Each rule with its translation. Those that have none go into `left_out`, by id, with the cause."""
    for rule in rules:
        try:
            yield rule, translate(clauses_of(rule))
        except InexpressibleError as error:
            left_out[rule.id] = str(error)


def report_left_out(left_out: dict[str, str], known: dict[str, str], warn: Callable[[str], None]) -> None:
    for rule_id, cause in sorted(left_out.items() - known.items()):
        warn(f"Rule {printable(rule_id)} is left out: {cause}.")


def value_test(clause: Clause) -> Callable[[str], bool]:
    """A function that says whether any of the clause's values matches a text. It ignores the negation."""
    if clause.op == "in":
        return frozenset(clause.values).__contains__
    if clause.spares_folders:
        climbs = value_test(CLIMBS)
        return lambda text: text.startswith(clause.values) and not climbs(text)
    if clause.closes_folders:
        is_respelt = respelling_test(clause.values)
        return lambda text: text.startswith(clause.values) or is_respelt(text)
    if clause.op == "prefix":
        return lambda text: text.startswith(clause.values)
    if clause.op == "cidr":
        return _address_test(networks_of(clause.values))
    patterns = clause.values if clause.op == "regex" else ["|".join(map(re.escape, clause.values))]
    try:
        first, *others = (re.compile(pattern, re.ASCII).search for pattern in patterns)
    except (re.error, OverflowError, RecursionError, ValueError) as error:
        raise InexpressibleError(f"one of its regular expressions is faulty: {error}") from None
    return lambda text: bool(first(text) or (others and any(search(text) for search in others)))


def column_test(clause: Clause, texts: "pl.Series") -> list[bool]:
    """`value_test` of each text. Polars does the searches within texts, which are slow in Python."""
    if clause.op == "contains":
        return texts.str.contains_any(list(clause.values)).to_list()
    if clause.op == "regex":
        return texts.str.contains("|".join(f"(?:{pattern})" for pattern in clause.values)).to_list()
    return list(map(value_test(clause), texts.to_list()))


def field_in(known: Mapping[str, Value], field: str, why_not: str) -> Value:
    if field not in known:
        raise InexpressibleError(f"it tests {field}, {why_not}")
    return known[field]


def networks_of(texts: Iterable[str]) -> list[Network]:
    """The fewest networks that cover the same addresses. Raises `ValueError`."""
    fours, sixes = list[IPv4Network](), list[IPv6Network]()
    for network in (ipaddress.ip_network(text, strict=False) for text in texts):
        first = int(network.network_address)  # without any zone, which may be any text
        if isinstance(network, IPv4Network):
            fours.append(network)
        elif network.subnet_of(MAPPED):
            fours.append(IPv4Network((first & 0xFFFFFFFF, network.prefixlen - 96)))
        else:
            sixes.append(IPv6Network((first, network.prefixlen)))
    return [*ipaddress.collapse_addresses(fours), *ipaddress.collapse_addresses(sixes)]


def _address_test(networks: list[Network]) -> Callable[[str], bool]:
    """The networks are sorted and disjoint, so an address is in one if an odd number of edges precede it."""
    edges: dict[int, list[int]] = {4: [], 6: []}
    for network in networks:
        edges[network.version] += int(network.network_address), int(network.broadcast_address) + 1

    def holds(text: str) -> bool:
        family = socket.AF_INET6 if ":" in text else socket.AF_INET
        try:
            number = int.from_bytes(socket.inet_pton(family, text.partition("%")[0]))
        except (OSError, ValueError):
            return False
        if family == socket.AF_INET or number >> 32 == 0xFFFF:
            return bisect_right(edges[4], number & 0xFFFFFFFF) % 2 == 1
        return bisect_right(edges[6], number) % 2 == 1

    return holds


def clause_of(condition: Condition) -> Clause:
    field, op, values = condition.field, condition.op, condition.values
    if field not in _FIELDS:
        raise InexpressibleError(f"{field!r} is no field of a request")
    if not values:
        raise InexpressibleError(f"its condition on {field} has no values")
    if field != "ip" and op != "cidr":
        return Clause(field, op, tuple(dict.fromkeys(values)), condition.negated)
    if field != "ip" or not (op == "cidr" or (op == "in" and not any("/" in value for value in values))):
        raise InexpressibleError(f"it tests {field} with {op}; networks take the field ip and the op cidr")
    try:
        return Clause(field, "cidr", tuple(map(str, networks_of(values))), condition.negated)
    except ValueError as error:
        raise InexpressibleError(str(error)) from None
