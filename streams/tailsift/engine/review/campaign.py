"""What the review remembers of each campaign. The fields that the scan needs are in `CAMPAIGN` records."""

from datetime import datetime

import msgspec

from tailsift.records import IncidentTerm, Rule, SampleRequest


class Campaign(msgspec.Struct, kw_only=True, eq=False):
    """Plain times are on the site's clock. A new field needs a default, for the sake of saved state."""

    id: str
    place: int
    serial: int
    start: datetime  # of its incident
    onset: float  # of its present run
    shift: float  # of the clock, when it last ran
    closed_at: float = 0
    patience: float = 0  # seconds of silence, after which it closes
    is_attack: bool = False
    reported: int = 0  # its requests when it was last reported
    earlier: int = 0  # its requests before its present run
    target: str = ""  # where it goes, in words
    path: int = 0  # the short key of its target, if that is one path
    shown: int = 0  # the harms that many of its members do, as bits
    terms: list[IncidentTerm] = []
    samples: list[SampleRequest] = []
    rules: list[Rule] = []
    no_rule: str | None = None
    # The rest are for a campaign that has weights.
    model: int = -1
    segment: list[tuple[int, int]] = []  # that last raised an alarm for it
    weighted: bytes = b""  # the keys of the terms that have them
    harm: float = 0  # the share of people's visits that it is expected to hit
    visit_rate: float = 0  # people's visits per second, before it began
    examples: int = 0  # the size of the sample of people at its last fit
    fitted_load: float = 0
    peak_rate: float = 0
    is_standing: bool = False  # it was there before the first line


class SiteCampaigns(msgspec.Struct):
    """One site's campaigns, by place. Those that have closed stay until the place is needed."""

    name: str
    campaigns: dict[int, Campaign] = {}
