"""What every target is given, and gives back."""

import hashlib
import math
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from tailsift.records import Rule
from tailsift.settings.proxies import ProxySettings

SIGNATURE = "Written by tailsift export"  # near the start of every file
NO_SOURCE = "and no --source says where to find that"
_PLAIN_NAME = re.compile(r"[0-9A-Za-z][\w.-]{0,63}", re.ASCII)
_LAST_SECOND = 10**10 - 1


class Options(NamedTuple):
    proxies: ProxySettings = ProxySettings()
    sources: Mapping[str, str] = {}  # by field, in the target's own language
    plan: str = "free"  # Cloudflare's
    lapses: bool = True  # the target itself ends each rule on time, even if the file is never written again


class Export(NamedTuple):
    text: str
    left_out: dict[str, str]  # why, by the rule's id


def name_of(rule: Rule) -> str:
    """The rule's id, or a hash of it if it has characters that a target might interpret."""
    return rule.id if _PLAIN_NAME.fullmatch(rule.id) else hashlib.sha256(rule.id.encode()).hexdigest()[:16]


def end_of(rule: Rule, options: Options) -> int | None:
    """The first Unix second at which the target must ignore the rule."""
    end = math.ceil(rule.until.timestamp())
    return end if options.lapses and end <= _LAST_SECOND else None


def summary_of(rule: Rule) -> str:
    until = datetime.fromtimestamp(min(rule.until.timestamp(), _LAST_SECOND), UTC)
    return f"{name_of(rule)}: {rule.action} until {until:%FT%TZ}"
