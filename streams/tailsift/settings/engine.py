"""Settings on which verdicts depend. docs/settings.md describes each."""

from typing import Annotated

from msgspec import Meta

from tailsift.settings.section import Section

_Count = Annotated[int, Meta(ge=0, le=1_000_000_000)]


class WindowSettings(Section, frozen=True):
    seconds: Annotated[int, Meta(ge=1, le=86_400)] = 300
    requests: _Count = 0
    past: Annotated[int, Meta(ge=1, le=63)] = 24
    past_days: Annotated[int, Meta(ge=1, le=31)] = 14


class StateSettings(Section, frozen=True):
    shards: Annotated[int, Meta(ge=1, le=1024)] = 16
    sites_per_shard: Annotated[int, Meta(ge=1, le=1024)] = 5
    terms_per_shard: Annotated[int, Meta(ge=64, le=2**26, multiple_of=8)] = 2**17
    clients_per_shard: Annotated[int, Meta(ge=64, le=2**26, multiple_of=8)] = 2**16
    hash_key: str = "tailsift"


class JudgeSettings(Section, frozen=True):
    harm: Annotated[float, Meta(ge=0, le=0.5)] = 0.1
    count_only: bool = False


class VerdictSettings(Section, frozen=True):
    include_request: bool = False


class CeilingSettings(Section, frozen=True):
    """The most requests that one value of a field may make in a window; 0 is no ceiling."""

    ip: _Count = 0
    network: _Count = 0
    wide_network: _Count = 0
    asn: _Count = 0
    country: _Count = 0
    user_agent: _Count = 0
    version: _Count = 0
    browser: _Count = 0
    platform: _Count = 0
    ja4: _Count = 0
    headers: _Count = 0
    path: _Count = 0
    template: _Count = 0
    section: _Count = 0
    url: _Count = 0
    query_key: _Count = 0
    referer: _Count = 0
    referer_host: _Count = 0
    method: _Count = 0
    protocol: _Count = 0
    status: _Count = 0
