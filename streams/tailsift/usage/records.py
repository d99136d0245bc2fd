"""The totals that commands and pages show. Field names are public: see docs/robots.md."""

from datetime import datetime

from msgspec import Struct


class Cost(Struct, kw_only=True):
    requests: int
    bytes: int
    server_ms: int | None  # None if the log has no request times
    errors: int  # responses with a status of 400 or more
    flagged: int  # challenged or blocked


class RobotUsage(Cost, kw_only=True):
    """All the requests that bear one robot's name. The counts are of requests."""

    robot: str
    kinds: list[str]
    verified: int | None  # from its maker's addresses; None if those are not known
    unverified: int | None  # from other addresses. A proxy's counts as neither
    can_refresh: bool  # whether `tailsift robots refresh` would make its maker's addresses known
    disallowed: int | None = None  # by robots.txt; None if none was given
    disallowed_verified: int | None = None
    disallowed_example: str | None = None


class GroupUsage(Cost, kw_only=True):
    group: str


class CampaignUsage(Cost, kw_only=True):
    """The flagged requests of one incident, whatever names they bear."""

    incident: str
    kind: str
    description: str


class Usage(Struct):
    """Each request is in one of `groups` or `robots`. The campaigns overlap them."""

    start: datetime | None
    end: datetime | None
    total: Cost
    groups: list[GroupUsage]  # people first
    robots: list[RobotUsage]  # by their largest share of requests, bytes or server time
    campaigns: list[CampaignUsage]  # those with the most requests first
