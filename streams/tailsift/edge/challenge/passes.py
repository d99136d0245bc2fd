"""Puzzles and passes. Each is a few fields and their HMAC, which also covers the visitor.

A puzzle is `ISSUED.BITS.SALT.SIGNATURE`. Its answer is any text that, put after the signature, gives a
SHA-256 that begins with BITS zero bits. A pass is `EXPIRES.SIGNATURE`.
"""

import hashlib
import hmac
import re
import secrets
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from typing import Literal, NamedTuple

from tailsift.edge.challenge.visitors import Visitor
from tailsift.records import Rule
from tailsift.settings.edge import EdgeSettings

PUZZLE_SECONDS = 600
WAIT_SECONDS = 5  # before a pass is given without a proof
SCRIPTLESS_SECONDS = 1800  # for which such a pass lasts
_QUOTA_SECONDS = 600
_MOST_SPENT = 100_000
_PUZZLE = re.compile(r"(([0-9]{1,12})\.([0-9]{1,2})\.[0-9a-f]{16})\.([0-9a-f]{32})")
_PASS = re.compile(r"([0-9]{1,12})\.([0-9a-f]{32})")

Refusal = Literal["invalid", "expired", "spent", "early", "no-quota"]


class Pass(NamedTuple):
    text: str
    seconds: int  # that are left


class Passes:
    """Any number of threads may use it. Processes with the same secret accept each other's."""

    def __init__(self, secret: str, settings: EdgeSettings, clock: Callable[[], float] = time.time) -> None:
        self.secret, self._settings, self._clock = secret, settings, clock
        self._lock = threading.Lock()
        self._spent = OrderedDict[str, int]()  # when each was issued, by signature
        self._oldest = int(clock())  # Whether an older puzzle has been spent is no longer known.
        self._scriptless: dict[str, float] = {}  # when each network last had a pass without a proof

    def puzzle(self, visitor: Visitor, extra_bits: int) -> str:
        fields = f"{int(self._clock())}.{self._settings.challenge_bits + extra_bits}.{secrets.token_hex(8)}"
        return f"{fields}.{self._sign('puzzle', fields, visitor)}"

    def redeem(self, visitor: Visitor, puzzle: str, answer: str | None) -> Pass | Refusal:
        """An answer of None asks for one of the few passes that need no JavaScript."""
        if not (parts := _PUZZLE.fullmatch(puzzle)):
            return "invalid"
        fields, issued, bits, signature = parts[1], int(parts[2]), int(parts[3]), parts[4]
        if not hmac.compare_digest(signature, self._sign("puzzle", fields, visitor)):
            return "invalid"
        if answer is not None and not solves(signature, answer, bits):
            return "invalid"
        with self._lock:
            now = self._clock()
            if issued < max(self._oldest, now - PUZZLE_SECONDS):
                return "expired"
            if signature in self._spent:
                return "spent"
            if answer is None and now < issued + WAIT_SECONDS:
                return "early"
            if answer is None and not self._take_quota(visitor, now):
                return "no-quota"
            self._spend(signature, issued, now)
        # It runs from the puzzle's time, so a proof that is taken to another process gets no newer pass.
        seconds = self._settings.pass_seconds
        expires = issued + (min(seconds, SCRIPTLESS_SECONDS) if answer is None else seconds)
        return Pass(f"{expires}.{self._sign('pass', str(expires), visitor)}", expires - int(now))

    def is_valid(self, visitor: Visitor, text: str) -> bool:
        if not (parts := _PASS.fullmatch(text)) or int(parts[1]) <= self._clock():
            return False
        return hmac.compare_digest(parts[2], self._sign("pass", parts[1], visitor))

    def _sign(self, purpose: str, fields: str, visitor: Visitor) -> str:
        # No header holds a line break, so the parts cannot be moved from one to another.
        parts = (
            purpose.encode(),
            fields.encode(),
            visitor.network.encode(),
            visitor.host,
            visitor.user_agent,
        )
        return hmac.digest(self.secret.encode(), b"\n".join(parts), "sha256")[:16].hex()

    def _spend(self, signature: str, issued: int, now: float) -> None:
        self._spent[signature] = issued
        while len(self._spent) > _MOST_SPENT or next(iter(self._spent.values())) < now - PUZZLE_SECONDS:
            self._oldest = max(self._oldest, self._spent.popitem(last=False)[1] + 1)

    def _take_quota(self, visitor: Visitor, now: float) -> bool:
        """A scraper can wait at a thousand addresses at once, so only a quota for all of them limits it."""
        given = self._scriptless = {
            key: at for key, at in self._scriptless.items() if at > now - _QUOTA_SECONDS
        }
        if visitor.network in given or len(given) >= self._settings.scriptless_passes:
            return False
        given[visitor.network] = now
        return True


def solves(signature: str, answer: str, bits: int) -> bool:
    return int.from_bytes(hashlib.sha256((signature + answer).encode()).digest()) >> (256 - bits) == 0


def extra_bits(belief: float) -> int:
    """The work doubles at each further nine in the belief that a request is a scraper's."""
    return (belief >= 0.9) + (belief >= 0.99) + (belief >= 0.999)


def extra_bits_of(rule: Rule) -> int:
    """A rule that a person wrote has no coverage, and so asks for the least."""
    if rule.coverage <= 0:
        return 0
    return extra_bits(rule.coverage / (rule.coverage + max(rule.collateral, 0)))
