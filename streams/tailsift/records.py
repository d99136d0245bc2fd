"""The verdicts, incidents and rules that the engine publishes, and the corrections that it takes in.

`schemas/` describes their JSON.
"""

from datetime import datetime
from typing import Annotated, Literal, get_args

import msgspec

Action = Literal["allow", "challenge", "block"]
IncidentKind = Literal["attack", "scan", "crowd"]
IncidentState = Literal["open", "update", "close"]
CorrectionKind = Literal["allow", "block", "dismiss", "pause", "resume", "undo"]
INCIDENT_KINDS: tuple[IncidentKind, ...] = get_args(IncidentKind)


class TermFigures(msgspec.Struct, frozen=True):
    """One term of a request, with its counts and scores."""

    term: str
    tf: int
    df: int
    streak: int
    tfidf: float
    expected: float
    tail: float
    intensity: float


class TermScore(TermFigures, frozen=True, omit_defaults=True):
    """A term as a verdict gives it. Only a verdict's `terms` have the daily counts."""

    weight: float
    day_tf: int | None = None
    day_df: int | None = None
    day_streak: int | None = None


class Verdict(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What tailsift makes of one request. The schema says when each optional field is present."""

    id: str
    time: datetime
    site: str
    ip: str
    action: Action
    score: float
    tail: float
    tfidf: float
    file: str | None = None
    line: int | None = None
    method: str | None = None
    url: str | None = None
    user_agent: str | None = None
    robot: str | None = None
    intended: Literal["challenge", "block"] | None = None
    incident: str | None = None
    reasons: list[TermScore] = []
    signs: dict[str, float] = {}
    terms: list[TermScore] = []


class Condition(msgspec.Struct, frozen=True):
    """Holds if any of the values matches the field or, when negated, if none does."""

    field: str
    op: Literal["in", "prefix", "contains", "regex", "cidr"]
    values: list[str]
    negated: bool = msgspec.field(default=False, name="not")


class Passes(msgspec.Struct, frozen=True):
    """The challenges that the log shows a server to have made, and how many of them were passed."""

    challenges: int
    passed: int
    rate: float


class Rule(msgspec.Struct, frozen=True, kw_only=True):
    """The latest record with an id replaces the earlier ones."""

    id: str
    incident: str
    site: str
    action: Literal["challenge", "block"]
    since: datetime = msgspec.field(name="from")
    until: datetime
    match: list[Condition]
    coverage: float
    collateral: float
    passes: Passes | msgspec.UnsetType = msgspec.UNSET


class IncidentTerm(msgspec.Struct, frozen=True):
    term: str
    attack_share: float
    people_share: float


class SampleRequest(msgspec.Struct, frozen=True):
    time: datetime
    ip: str
    method: str
    url: str
    referer: str
    user_agent: str


class Incident(msgspec.Struct, frozen=True, kw_only=True):
    """The latest record with an id replaces the earlier ones."""

    id: str
    site: str
    kind: IncidentKind
    state: IncidentState
    time: datetime
    start: datetime
    last_seen: datetime
    description: str
    requests: int
    challenged: int
    blocked: int
    addresses: int
    user_agents: int
    requests_per_second: float
    bytes_per_second: float
    server_ms_per_second: float | None
    signs: dict[str, float] = {}  # the tail score of each behaviour that gave it away
    terms: list[IncidentTerm]
    samples: list[SampleRequest]
    rules: list[Rule]
    no_rule: str | None  # why there is none
    passes: Passes | msgspec.UnsetType = msgspec.UNSET


_Moment = Annotated[datetime, msgspec.Meta(tz=True)]
_Text = Annotated[str, msgspec.Meta(max_length=500)]


class Correction(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """What an operator has told a running detector. Its times are times of day, not a log's."""

    id: Annotated[str, msgspec.Meta(pattern=r"^[0-9A-Za-z_-]{1,40}\Z")]
    time: _Moment
    by: Annotated[str, msgspec.Meta(min_length=1, max_length=500)]
    kind: CorrectionKind
    site: _Text = ""
    match: list[Condition] = []
    incident: _Text = ""
    undoes: _Text = ""
    until: _Moment | None = None
    note: _Text = ""
