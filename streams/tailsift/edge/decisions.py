"""The part of CrowdSec's local API that bouncers use, for the rules that are about addresses alone."""

import hmac
import itertools
import math
import zlib
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

from aiohttp import web
from aiohttp.typedefs import Handler

from tailsift.edge.clauses import Clause, InexpressibleError, Network, networks_of, translated
from tailsift.edge.rulebook import Rulebook, Warn
from tailsift.settings.edge import EdgeSettings

_TYPES = {"block": "ban", "challenge": "captcha"}
_ORIGIN = "tailsift"
_ONE_CLIENT = {4: 32, 6: 64}  # prefix lengths
_MOST_BOUNCERS = 1024


class Decision(NamedTuple):
    network: Network
    type: str
    until: datetime

    def fields(self) -> dict[str, Any]:
        is_address = self.network.num_addresses == 1
        value = str(self.network[0] if is_address else self.network)
        return {
            "id": zlib.crc32(f"{value} {self.type}".encode()) >> 1,
            "origin": _ORIGIN,
            "scenario": f"{_ORIGIN}/scraper",
            "scope": "Ip" if is_address else "Range",
            "type": self.type,
            "value": value,
            # Whole seconds, as the nginx bouncer needs. To ipset, 0 would mean for ever.
            "duration": f"{max(math.ceil((self.until - datetime.now(UTC)).total_seconds()), 1)}s",
        }


class Decisions:
    def __init__(self, book: Rulebook, settings: EdgeSettings, warn: Warn) -> None:
        self._book, self._settings, self._warn = book, settings, warn
        self._rules: object = None
        self._decisions: dict[Network, Decision] = {}
        self._left_out: dict[str, str] = {}
        # The decisions last sent to each bouncer, by its key and address, the least recent first.
        self._last_sent: dict[tuple[str, str | None], Mapping[Network, Decision]] = {}

    def routes(self) -> list[web.RouteDef]:
        return [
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
                decisions |= {each: Decision(each, _TYPES[rule.action], rule.until) for each in networks}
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
        bouncer, now = (request.headers["X-Api-Key"], request.remote), self.current()
        before, self._last_sent[bouncer] = self._last_sent.pop(bouncer, {}), now
        if len(self._last_sent) > _MOST_BOUNCERS:
            del self._last_sent[next(iter(self._last_sent))]
        is_startup = request.query.get("startup") == "true"
        new = [each for network, each in now.items() if is_startup or before.get(network) != each]
        gone = [old for network, old in before.items() if network not in now or now[network].type != old.type]
        return web.json_response({"new": _chosen(new, request), "deleted": _chosen(gone, request)})

    async def _query(self, request: web.Request) -> web.Response:
        decisions: Iterable[Decision] = self.current().values()
        if asked := request.query.get("ip") or request.query.get("range"):
            try:
                (network,) = networks_of([asked])
            except ValueError:
                return web.json_response({"message": "that is no address or range"}, status=400)
            decisions = (
                each for each in decisions if network[0] in each.network and network[-1] in each.network
            )
        # Bouncers act on the first, so a ban must precede a captcha.
        return web.json_response(_chosen(sorted(decisions, key=lambda each: each.type), request) or None)

    async def _usage(self, _: web.Request) -> web.Response:
        return web.Response(status=201)


def _chosen(decisions: Iterable[Decision], request: web.Request) -> list[dict[str, Any]]:
    found = [decision.fields() for decision in decisions]
    for field in ("scope", "origin", "type", "value"):
        if wanted := request.query.get(field) or request.query.get(f"{field}s"):
            found = [each for each in found if each[field].lower() in wanted.lower().split(",")]
    return found


def _without(network: Any, spared: Network) -> Iterator[Network]:
    if not network.overlaps(spared):
        yield network
    elif spared.prefixlen > network.prefixlen:
        yield from network.address_exclude(spared)
