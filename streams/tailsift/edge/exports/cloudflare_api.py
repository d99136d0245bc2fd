"""Keeps an export's rules in a Cloudflare zone, beside the zone's other custom rules.

Rules are written one at a time, because the call that replaces a ruleset would undo anyone else's edit.
"""

import asyncio
import hashlib
import json
import os
import re
import time
import uuid
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import aiohttp

from tailsift.edge.exports import cloudflare
from tailsift.edge.exports.common import Export, Options
from tailsift.errors import TailsiftError
from tailsift.records import Rule

_API = "https://api.cloudflare.com/client/v4"
_PHASE = "http_request_firewall_custom"
_TIMEOUT = aiohttp.ClientTimeout(total=30)
_ENDS = re.compile(rf" and {re.escape(cloudflare.BEFORE)} (\d+)\)(?= or \(|$)")

_Json = dict[str, Any]


class Zone:
    """A rule's `ref` names its owner, so that several exports add up and none touches another's rules."""

    def __init__(self, zone_id: str, owner: str, options: Options) -> None:
        if not re.fullmatch("[0-9a-f]{32}", zone_id):
            raise TailsiftError(f"--zone takes a zone's id, which has 32 hexadecimal digits, not {zone_id!r}")
        # Cloudflare's own clients read the same two variables.
        self._token = os.environ.get("CLOUDFLARE_API_TOKEN", "").strip()
        if not re.fullmatch("[!-~]+", self._token):
            raise TailsiftError("--zone needs an API token with Zone WAF Write in CLOUDFLARE_API_TOKEN")
        self._url = f"{os.environ.get('CLOUDFLARE_BASE_URL', _API).rstrip('/')}/zones/{zone_id}/rulesets"
        self._ref = f"tailsift_{hashlib.sha256(os.fsencode(owner)).hexdigest()[:12]}_"
        self._options, self.name = options, f"zone {zone_id}"

    def write(self, rules: Sequence[Rule]) -> Export:
        """As many of the rules as fit beside the zone's others."""
        taken = sum(not self._is_ours(each) for each in (self._ruleset() or {}).get("rules") or ())
        return cloudflare.write(rules, self._options, taken)

    def install(self, text: str) -> None:
        wanted, ruleset = json.loads(text)["rules"], self._ruleset()
        if ruleset is None:
            if not wanted:
                return
            ruleset = self._call("POST", "", {"name": "default", "kind": "zone", "phase": _PHASE})
        path = f"/{ruleset['id']}/rules"
        for old, new in zip_longest(filter(self._is_ours, ruleset.get("rules") or ()), wanted):
            if old and not (new and old.get("ref", "").startswith(self._ref)):
                self._call("DELETE", f"{path}/{old['id']}")
                old = None
            if new and not old:  # it goes last, so that the zone's own rules to skip come first
                self._call("POST", path, new | {"ref": self._ref + uuid.uuid4().hex[:10]})
            elif new and not new.items() <= old.items():
                kept = {key: old[key] for key in ("ref", "enabled") if key in old}
                self._call("PATCH", f"{path}/{old['id']}", new | kept)

    def _is_ours(self, rule: _Json) -> bool:
        """Any export's rule that has lapsed counts too, or a machine that is gone would hold it for ever."""
        if rule.get("ref", "").startswith(self._ref):
            return True
        ends = _ENDS.findall(rule.get("expression", ""))
        has_lapsed = bool(ends) and max(map(int, ends)) <= time.time()
        return has_lapsed and rule.get("description", "").startswith("tailsift ")

    def _ruleset(self) -> _Json | None:
        """None if the zone has never had a custom rule."""
        return self._call("GET", f"/phases/{_PHASE}/entrypoint") or None

    def _call(self, method: str, path: str, body: _Json | None = None) -> _Json:
        async def call() -> tuple[int, bytes]:
            headers = {"Authorization": f"Bearer {self._token}"}
            async with (
                aiohttp.ClientSession(headers=headers, timeout=_TIMEOUT, trust_env=True) as session,
                session.request(method, self._url + path, json=body, allow_redirects=False) as reply,
            ):
                return reply.status, await reply.read()

        try:
            status, text = asyncio.run(call())
        except (aiohttp.ClientError, TimeoutError) as error:
            raise TailsiftError(f"cannot reach Cloudflare's API: {str(error) or 'it timed out'}") from None
        try:
            answer = json.loads(text)
            if answer["success"] or (method, status) == ("GET", 404):
                return dict(answer.get("result") or {})
            cause = "; ".join(each["message"] for each in answer["errors"])
        except (ValueError, KeyError, TypeError):
            cause = "the answer is not the API's JSON"
        raise TailsiftError(f"Cloudflare answered {status} for {self.name}: {cause}")
