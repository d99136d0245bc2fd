"""What the review remembers of each campaign, and the incident record that is made of it."""

import functools
import re
from datetime import UTC, datetime
from typing import Literal

import msgspec

from tailsift.engine.judge.behaviours import BEHAVIOURS, FIRST_BEHAVIOUR, HARMS, SIGN_NAMES, Shows, knocks
from tailsift.engine.judge.campaigns import distinct_senders
from tailsift.engine.judge.evidence import ONE_SOURCE
from tailsift.engine.layout import CEILING, FIRST_CAMPAIGN, ROBOT_POLICY, Action
from tailsift.kernels.text import Record
from tailsift.records import Condition, Incident, IncidentTerm, Passes, Rule, SampleRequest
from tailsift.wording import counted

Stage = Literal["open", "update", "close"]
Request = dict[str, str]  # by the fields of a rule

ONE_SOURCE_SENTENCE = "shares one user agent, network or fingerprint"
OUTCOMES = {
    "is_pardoned": " People pass its challenges, so it is left alone.",
    "is_escalated": " It solves challenges and goes on taking, so it is blocked where it is unlike people.",
    "is_screened": " Its requests are like people's, so every new visit is challenged.",
}
_SIGN_IN = re.compile(r"log.?[io]n|sign.?in|auth|admin|session|xmlrpc", re.I)
_ROBOTS_NAMED = 5
_LAST_SECOND = datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC).timestamp()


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
    drafts: list[Rule] | None = None  # its rules before passes amended them, once the site has any
    passes: dict[str, tuple[float, float]] = {}  # challenges and passes by a rule's id, and in all under ""
    reported_challenges: float = 0
    escalated_at: float = 0
    dismissal: str = ""  # the id of the correction that keeps it from being enforced or published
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
    strict: list[Rule] = []  # drafts that match no sampled person, for when it is escalated
    screened_at: float = 0  # when its screening began
    screens_from: float = 0  # the earliest that another may

    @property
    def drafted(self) -> list[Rule]:
        return self.rules if self.drafts is None else self.drafts

    @property
    def is_passed(self) -> bool:
        return self.passes.get("", (0, 0))[1] > 0

    def pass_rate(self, name: str = "") -> Passes | msgspec.UnsetType:
        if name not in self.passes:
            return msgspec.UNSET
        challenges, passed = map(round, self.passes[name])
        return Passes(challenges, passed, round(passed / challenges, 4))

    def measured(self, rule: Rule) -> Rule:
        is_measured = rule.action == "challenge" and rule.id in self.passes
        return msgspec.structs.replace(rule, passes=self.pass_rate(rule.id)) if is_measured else rule


class Pardon(msgspec.Struct, kw_only=True):
    """The withdrawal of a campaign, which has a `serial`, or of one rule, which has a `match`."""

    since: float
    until: float
    term: float  # 0 once it is revoked
    rates: list[float] = []  # of the doubtful views and the harmful ones that it covers, a second
    trusts_assets: bool
    serial: int
    newest: int  # the serial of the site's latest campaign when it was given
    segment: list[tuple[int, int]]
    match: list[Condition]
    requests: list[Request]  # some that people made


class Profile(msgspec.Struct):
    """What a dismissed campaign's members had in common. The dictionaries are by the `kind` of a term."""

    harms: int  # as bits
    values: dict[int, list[int]] = {}  # the sorted short keys, of the terms that kept to a few values
    busiest: dict[int, float] = {}  # the most views with one value, where the sender's terms rotated


class Dismissal(msgspec.Struct):
    id: str  # of the correction
    profile: Profile | None


class SiteCampaigns(msgspec.Struct):
    """One site's campaigns, by place. Those that have closed stay until the place is needed."""

    name: str
    campaigns: dict[int, Campaign] = {}
    pardons: dict[str, Pardon] = {}  # the latest, by the id of the incident or the rule
    counted: int = 0  # the sampled refusals that are in the campaigns' `passes`
    counted_for_looks: int = 0  # and those that have been weighed for pardons and escalation
    harm_by_hour: dict[int, float] = {}  # the visits that are taken to have been challenged
    charged_at: float = 0
    refused_robots: dict[str, int] = {}  # the requests that the settings have refused, by the robot's name
    dismissals: list[Dismissal] = []


def moment(seconds: float) -> datetime:
    """The time, clamped to what can be written: a line may have any date, and a rule ends after it."""
    return datetime.fromtimestamp(min(max(seconds, 0), _LAST_SECOND), UTC)


def report(known: SiteCampaigns, campaign: Campaign, record: Record, now: datetime, state: Stage) -> Incident:
    counts = record["requests"].tolist()
    requests, last_seen = sum(counts), moment(float(record["running_at"]) - campaign.shift)
    start = min(campaign.start, last_seen)
    seconds = (last_seen - start).total_seconds() + 1
    addresses, user_agents = (min(distinct_senders(sketch), requests) for sketch in record["sketches"])
    scores = zip(SIGN_NAMES, record["scores"].tolist(), strict=True)
    return Incident(
        id=campaign.id,
        site=known.name,
        kind="crowd" if record["is_crowd"] else "attack" if campaign.is_attack else "scan",
        state=state,
        time=now,
        start=start,
        last_seen=last_seen,
        description=_sentence(campaign, record, addresses, known.refused_robots) + _outcome(record),
        requests=requests,
        challenged=counts[Action.CHALLENGE],
        blocked=counts[Action.BLOCK],
        addresses=addresses,
        user_agents=user_agents,
        requests_per_second=float(f"{requests / seconds:.4g}"),
        bytes_per_second=round(float(record["bytes"]) / seconds, 1),
        server_ms_per_second=round(float(record["duration_ms"]) / seconds, 1)
        if record["duration_ms"]
        else None,
        signs={name: score / 10 for name, score in scores if score and not record["is_crowd"]},
        terms=campaign.terms,
        samples=campaign.samples,
        rules=[campaign.measured(rule) for rule in campaign.rules],
        no_rule="it behaves like people" if record["is_crowd"] else campaign.no_rule,
        passes=campaign.pass_rate(),
    )


def _sentence(campaign: Campaign, record: Record, addresses: int, refused: dict[str, int]) -> str:
    if record["is_crowd"]:
        return f"A surge of visits{campaign.target} behaves like people, and is left alone."
    source = "Traffic from " + ("one address" if addresses <= 1 else f"about {addresses:,} addresses")
    if campaign.place == ROBOT_POLICY and refused:
        return f"The settings refuse {_named(refused)}."
    if campaign.place < FIRST_CAMPAIGN:
        reason = (
            "over a ceiling in the settings"
            if campaign.place == CEILING
            else "refused by a setting for robots, or by an operator's block"
        )
        return f"{source} is {reason}."
    if record["of_solvers"]:
        return f"{source} passes challenges, and then takes more than a person does."
    marks = int(record["marks"])
    marks = marks & ~HARMS | campaign.shown if campaign.shown else marks
    return f"{source} {_conduct(marks, campaign.target)}."


@functools.lru_cache(1024)
def _conduct(marks: int, target: str) -> str:
    shown = [each for counter, each in enumerate(BEHAVIOURS, FIRST_BEHAVIOUR) if marks >> counter & 1]
    harms = [each.sentence for each in shown if each.shows & Shows.HARM]
    harm = harms[0] if harms else "surges{}"
    if marks >> knocks & 1 and _SIGN_IN.search(target):
        harm = "guesses passwords{}"
    signs = [each.sentence for each in shown if each.shows == Shows.AUTOMATION]
    signs += [ONE_SOURCE_SENTENCE] * (marks >> ONE_SOURCE & 1)
    *others, last = signs or [""]
    rest = f"; it {', '.join(others)}{' and ' if others else ''}{last}" if signs else ""
    return harm.replace("{}", target) + rest


def _named(refused: dict[str, int]) -> str:
    ranked = sorted(refused, key=lambda name: (-refused[name], name))
    names = [f"{name} ({counted(refused[name], 'request')})" for name in ranked[:_ROBOTS_NAMED]]
    *others, last = names + [counted(len(ranked) - len(names), "more robot")] * (len(ranked) > len(names))
    return f"{', '.join(others)} and {last}" if others else last


def _outcome(record: Record) -> str:
    return "".join(sentence for flag, sentence in OUTCOMES.items() if record[flag])
