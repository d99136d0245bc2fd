"""The part of CrowdSec's local API that bouncers use, for the rules that are about addresses alone."""

import asyncio
import hmac
import ipaddress
import itertools
import math
import zlib
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec
import platformdirs
from aiohttp import web
from aiohttp.typedefs import Handler

from tailsift.clauses import Clause, InexpressibleError, Network, networks_of, translated
from tailsift.edge.rulebook import Rulebook, Warn
from tailsift.edge.sent_decisions import Decision, SentDecisions
from tailsift.records import Rule
from tailsift.settings.edge import EdgeSettings

_TYPES = {"block": "ban", "challenge": "captcha"}
_ORIGIN, _SCENARIO = "tailsift", "tailsift/scraper"
_ONE_CLIENT = {4: 32, 6: 64}  # prefix lengths
_MOST_BOUNCERS = 1024
# How two bouncers' user agents start. Both match only single addresses: the first does so with nftables.
_FIREWALL, _TRAEFIK = "crowdsec-firewall-bouncer", "crowdsec-bouncer-traefik-plugin"
# They are sent a range address by address. Ranges of more than the first number share the second.
_ALWAYS_LISTED, _MOST_OF_WIDER = 2**12, 2**17

_ByValue = Mapping[str, Decision]


class Decisions:
    def __init__(self, book: Rulebook, settings: EdgeSettings, warn: Warn) -> None:
        self._book, self._settings, self._warn = book, settings, warn
        self._rules: object = None
        self._decisions: dict[Network, Decision] = {}
        self._left_out: dict[str, str] = {}
        _, port = settings.decisions_address or ("", 0)
        usual = platformdirs.user_state_path("tailsift") / f"decisions-{port}.json"
        self._sent = SentDecisions(Path(settings.decisions_state or usual))
        self._noted: object = None
        # What each bouncer holds, by its key, address and user agent, the least recent first.
        self._held: dict[tuple[str, str | None, str], _ByValue] = {}
        # What each asked for and was told nothing new of, so that the same pull again costs nothing.
        self._up_to_date: dict[tuple[str, str | None, str], object] = {}
        self._too_wide: set[str] = set()
        self._pulling = asyncio.Lock()

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/health", self._health),
            web.get("/v1/decisions/stream", self._with_key(self._stream)),
            web.get("/v1/decisions", self._with_key(self._query)),
            web.post("/v1/usage-metrics", self._with_key(self._usage)),
        ]

    def current(self) -> Mapping[Network, Decision]:
        """One decision for each network, because a bouncer that deletes one deletes all at that address."""
        if (rules := self._book.in_force()) != self._rules:
            decisions, left_out = dict[Network, Decision](), dict[str, str]()
            weakest_first = sorted(rules, key=lambda rule: (rule.action == "block", rule.until))
            for rule, networks in translated(weakest_first, self._networks, left_out):
                if rule.action == "block" or self._settings.decisions_captcha:
                    decisions |= {network: _decision(network, rule) for network in networks}
                else:
                    left_out[rule.id] = "most bouncers ban for a challenge; see edge.decisions_captcha"
            for rule_id, cause in sorted(left_out.items() - self._left_out.items()):
                self._warn(f"Rule {rule_id} is left out of the decisions: {cause}.")
            self._rules, self._decisions, self._left_out = rules, decisions, left_out
        return self._decisions

    def _networks(self, clauses: list[Clause]) -> list[Network]:
        lists = [networks_of(each.values) for each in clauses if each.field == "ip" and not each.negated]
        if not lists:
            raise InexpressibleError("it names no addresses")
        networks = lists[0]
        for others in lists[1:]:
            pairs: Iterable[Any] = itertools.product(networks, others)
            networks = [max(a, b, key=lambda each: each.prefixlen) for a, b in pairs if a.overlaps(b)]
        if others_tested := sorted({clause.field for clause in clauses} - {"ip"}):
            tested = f"it also tests {', '.join(others_tested)}, which a bouncer cannot"
            # A few neighbouring addresses may have been merged, so this allows for a short run of them.
            if any(each.prefixlen < _ONE_CLIENT[each.version] - 2 for each in networks):
                raise InexpressibleError(tested)
            if not self._settings.whole_addresses:
                raise InexpressibleError(
                    f"{tested}; edge.whole_addresses refuses all who use such an address"
                )
        for spared in networks_of(
            value for each in clauses if each.field == "ip" and each.negated for value in each.values
        ):
            networks = [part for network in networks for part in _without(network, spared)]
        return networks

    def _with_key(self, handler: Handler) -> Handler:
        async def guarded(request: web.Request) -> web.StreamResponse:
            given = request.headers.get("X-Api-Key", "").encode(errors="surrogateescape")
            if not any(hmac.compare_digest(given, key.encode()) for key in self._settings.decisions_keys):
                return web.json_response({"message": "access forbidden"}, status=403)
            return await handler(request)

        return guarded

    async def _stream(self, request: web.Request) -> web.Response:
        if request.method == "HEAD":
            return web.Response()
        # A wide range takes a good part of a second, and the inline check shares this thread.
        async with self._pulling:
            return await asyncio.to_thread(self._changes, request, self.current())

    def _changes(self, request: web.Request, current: Mapping[Network, Decision]) -> web.Response:
        if current != self._noted:
            try:
                self._sent.note(current.values())
            except OSError as error:
                self._warn(f"The decisions cannot be saved, so a restart may leave some in force: {error}")
            self._noted = current
        agent = request.headers.get("User-Agent", "").lower().partition("/")[0]
        bouncer, is_startup = (request.headers["X-Api-Key"], request.remote, agent), _flag(request, "startup")
        asked = request.query_string
        if not is_startup and self._up_to_date.get(bouncer) == (asked, current):
            return web.json_response({"new": [], "deleted": []})
        now = self._as_held(current.values(), request, agent)
        held = self._held.pop(bouncer, None)
        before = self._as_held(self._maybe_held(is_startup), request, agent) if held is None else held
        new = {key: each for key, each in now.items() if is_startup or not held or held.get(key) != each}
        gone = [old for key, old in before.items() if key not in now]
        for old in (before[key] for key in list(new) if key in before):
            if agent == _FIREWALL:  # it ignores an address that it holds, but deletes before it adds
                gone.append(old)
            elif (old.type, now[old.value].type) == ("ban", "captcha"):
                # A bouncer that ignores captchas needs the deletion. But Traefik's deletes after it adds,
                # so the captcha waits for the next pull.
                gone.append(old)
                del new[old.value], now[old.value]
        self._held[bouncer] = now
        self._up_to_date[bouncer] = None if new or gone else (asked, current)
        if len(self._held) > _MOST_BOUNCERS:
            del self._held[oldest := next(iter(self._held))], self._up_to_date[oldest]
        changes = {"new": list(map(_fields, new.values())), "deleted": list(map(_fields, gone))}
        return web.Response(body=msgspec.json.encode(changes), content_type="application/json")

    def _maybe_held(self, is_startup: bool) -> list[Decision]:
        """By a bouncer that this process has not met. Traefik's also says `startup` after a failed pull."""
        now = datetime.now(UTC)
        return [each for each in self._sent.all if not is_startup or each.until > now]

    def _as_held(
        self, decisions: Iterable[Decision], request: web.Request, agent: str
    ) -> dict[str, Decision]:
        """The decisions that a bouncer asks for, in the form that it can use."""
        if agent in (_FIREWALL, _TRAEFIK):
            decisions = self._by_address(list(decisions))
        return {each.value: each for each in _chosen(decisions, request)}

    def _by_address(self, decisions: list[Decision]) -> Iterator[Decision]:
        """The weakest come first, so that a stronger decision replaces them. The last ranges get the room."""
        listed, room = set[str](), _MOST_OF_WIDER
        for value in (each.value for each in reversed(decisions) if "/" in each.value):
            size = ipaddress.ip_network(value).num_addresses
            if size <= max(room, _ALWAYS_LISTED):
                listed.add(value)
                room -= size * (size > _ALWAYS_LISTED)
            elif value not in self._too_wide:
                self._too_wide.add(value)
                self._warn(
                    f"{value} is too wide to list, so nftables and Traefik's stream mode will miss it."
                )
        for each in sorted(decisions, key=lambda each: (each.type == "ban", each.until)):
            yield from _addresses_of(each) if each.value in listed else [each]

    async def _query(self, request: web.Request) -> web.Response:
        decisions = self.current()
        if asked := request.query.get("ip") or request.query.get("range"):
            try:
                (network,) = networks_of([asked])
            except ValueError:
                return web.json_response({"message": "that is no address or range"}, status=400)
            contains = _flag(request, "contains", default=True)
            decisions = {
                own: each
                for own, each in decisions.items()
                if (_covers(own, network) if contains else _covers(network, own))
            }
        # Bouncers act on the first, so a ban must precede a captcha.
        found = sorted(_chosen(decisions.values(), request), key=lambda each: each.type)
        return web.json_response(list(map(_fields, found)) or None)

    async def _health(self, _: web.Request) -> web.Response:
        return web.json_response({"status": "up"})

    async def _usage(self, _: web.Request) -> web.Response:
        return web.Response(status=201)


def _decision(network: Network, rule: Rule) -> Decision:
    return Decision(
        str(network[0] if network.num_addresses == 1 else network), _TYPES[rule.action], rule.until
    )


def _addresses_of(decision: Decision) -> list[Decision]:
    return [decision._replace(value=str(address)) for address in ipaddress.ip_network(decision.value)]


def _scope(decision: Decision) -> str:
    return "Range" if "/" in decision.value else "Ip"


def _fields(decision: Decision) -> dict[str, Any]:
    return {
        "id": zlib.crc32(f"{decision.value} {decision.type}".encode()) >> 1,
        "origin": _ORIGIN,
        "scenario": _SCENARIO,
        "scope": _scope(decision),
        "type": decision.type,
        "value": decision.value,
        # Whole seconds, as the nginx bouncer needs. To ipset, 0 would mean for ever.
        "duration": f"{max(math.ceil((decision.until - datetime.now(UTC)).total_seconds()), 1)}s",
    }


def _flag(request: web.Request, name: str, default: bool = False) -> bool:
    return request.query[name].lower() in ("true", "t", "1") if name in request.query else default


def _chosen(decisions: Iterable[Decision], request: web.Request) -> list[Decision]:
    def listed(name: str) -> list[str]:
        text = request.query.get(name) or request.query.get(f"{name}s") or ""
        return [word for word in text.lower().split(",") if word]

    def passes(wanted: list[str], value: str) -> bool:
        return not wanted or value.lower() in wanted

    if not passes(listed("origin"), _ORIGIN) or any(
        word in _SCENARIO for word in listed("scenarios_not_containing")
    ):
        return []
    if not any(word in _SCENARIO for word in listed("scenarios_containing") or [""]):
        return []
    scopes, types, values = map(listed, ("scope", "type", "value"))
    return [
        each
        for each in decisions
        if passes(scopes, _scope(each)) and passes(types, each.type) and passes(values, each.value)
    ]


def _covers(outer: Network, inner: Network) -> bool:
    return inner[0] in outer and inner[-1] in outer


def _without(network: Any, spared: Network) -> Iterator[Network]:
    if not network.overlaps(spared):
        yield network
    elif spared.prefixlen > network.prefixlen:
        yield from network.address_exclude(spared)
