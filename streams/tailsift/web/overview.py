"""The data behind the report and the console's first page. Field names are public: see docs/console.md."""

import shlex
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

import msgspec
import numpy as np
from msgspec import Struct

from tailsift.edge.exports import anubis, cloudflare, haproxy, nginx
from tailsift.edge.exports.common import Options
from tailsift.edge.rule_words import conditions_in_words
from tailsift.formats import Reject
from tailsift.records import Incident, IncidentKind
from tailsift.search.traffic.dataset import IncidentStore
from tailsift.search.traffic.incident_figures import (
    FlaggedPeople,
    RuleImpact,
    Senders,
    flagged_people,
    id_of_sample,
    rule_impact,
)
from tailsift.search.traffic.questions import Coverage, Timeline
from tailsift.search.traffic.request_index import RequestIndex, query_for_term
from tailsift.search.traffic.sentences import TRAITS, signs_in_words
from tailsift.search.traffic.term_plots import TermPlot, term_plots
from tailsift.settings import Settings
from tailsift.settings.proxies import ProxySettings
from tailsift.usage import Usage

_TARGETS = {
    "nginx": nginx.write,
    "HAProxy": haproxy.write,
    "Anubis": anubis.write,
    "Cloudflare": cloudflare.write,
}
_CAUSES_COUNTED, _CAUSES_SHOWN, _REJECTS_SHOWN = 100, 10, 20
CAMPAIGNS_SHOWN = 50  # in the table of who takes what
_RANKS = {"attack": 0, "crowd": 1, "scan": 2}
_COUNT_ONLY = "judge.count_only is set: nothing was stopped, and these are the actions that were withheld."


class RuleExport(Struct):
    """An incident's rules in one target's language."""

    target: str
    text: str
    left_out: list[str]  # the reason for each rule that the target cannot express


class IncidentView(Struct):
    incident: Incident
    reaches: list[RuleImpact | None]  # one for each of its rules
    conditions: list[list[str]]  # each rule's, in words
    plot: TermPlot | None
    signs: list[tuple[str, str, float]]  # each one's name, meaning and tail score
    terms: list[tuple[str, str]]  # each one's query, and its meaning if it is a trait
    sample_ids: list[str | None]
    held: list[int]  # its challenged and its blocked requests that are in the index
    # Only the API has these three.
    senders: Senders | None = None
    copies: list[RuleExport] = []
    lapses: bool = False  # whether the exported rules expire by themselves


class IncidentRow(Struct):
    id: str
    kind: IncidentKind
    site: str
    start: datetime
    last_seen: datetime
    is_open: bool  # now, or when the log ended
    requests: int
    addresses: int
    address: str  # one of them, if any is known
    description: str
    held: int | None = None  # its flagged requests in a running tailsift's index


class Rejected(Struct):
    total: int
    causes: list[tuple[str, int]]
    examples: list[Reject]  # the first of each cause
    latest: list[Reject]


class Overview(Struct):
    coverage: Coverage
    timeline: Timeline
    attacks: int
    scans: int
    crowds: int
    incidents: list[IncidentRow]
    cases: list[IncidentView]  # only the most important incidents
    plot: TermPlot | None  # set if no incident is shown
    rejected: Rejected
    notes: list[str]
    people: FlaggedPeople | None
    export_options: str  # the settings that `tailsift export` needs, for a shell
    subject: str = ""  # the files of a report
    usage: Usage | None = None


def by_importance(incidents: Iterable[Incident]) -> list[Incident]:
    return sorted(incidents, key=lambda each: (_RANKS[each.kind], each.state == "close", -each.requests))


def row_of(incident: Incident) -> IncidentRow:
    shared = {
        name: getattr(incident, name) for name in IncidentRow.__struct_fields__ if hasattr(incident, name)
    }
    address = incident.samples[0].ip if incident.samples else ""
    return IncidentRow(**shared, is_open=incident.state != "close", address=address)


def view_incidents(index: RequestIndex, incidents: list[Incident], settings: Settings) -> list[IncidentView]:
    plots = term_plots(index, incidents, settings.windows)
    return [_view(index, incident, plot, settings) for incident, plot in zip(incidents, plots, strict=True)]


def _view(index: RequestIndex, incident: Incident, plot: TermPlot | None, settings: Settings) -> IncidentView:
    actions = index.actions[index.column("incident").rows_equal_to(incident.id)]
    return IncidentView(
        incident,
        reaches=[rule_impact(index, incident, rule, settings.windows) for rule in incident.rules],
        conditions=[conditions_in_words(rule.match) for rule in incident.rules],
        plot=plot,
        signs=signs_in_words(incident.signs),
        terms=[(query_for_term(each.term), TRAITS.get(each.term, "")) for each in incident.terms],
        sample_ids=[id_of_sample(index, each) if index.sets else None for each in incident.samples],
        held=np.bincount(actions, minlength=3)[1:].tolist(),
    )


def copies_of(incident: Incident, settings: Settings) -> tuple[list[RuleExport], bool]:
    rules = sorted(incident.rules, key=lambda rule: rule.action != "block")
    # A rule that has already expired is exported without an end, or it would do nothing.
    lapses = all(rule.until > datetime.now(UTC) for rule in rules)
    copies = []
    for target, write in _TARGETS.items() if rules else ():
        text, left_out = write(rules, Options(settings.proxies, lapses=lapses))
        copies.append(RuleExport(target, text if len(left_out) < len(rules) else "", list(left_out.values())))
    if rules:
        copies.append(RuleExport("JSON", msgspec.json.Encoder().encode_lines(rules).decode(), []))
    return copies, lapses


def _export_options(proxies: ProxySettings) -> str:
    if not proxies.trusted:
        return ""
    return shlex.join(
        [f"--set=proxies.trusted={','.join(proxies.trusted)}", f"--set=proxies.header={proxies.header}"]
    )


class OverviewBuilder:
    """Collects the incidents and rejected lines of a run. One thread may add while another builds."""

    def __init__(self, settings: Settings, most_incidents: int | None = None) -> None:
        self._settings, self.incidents = settings, IncidentStore(most_incidents)
        self._rejected, self._causes = 0, Counter[str]()
        self._latest, self._first_of = deque[Reject](maxlen=_REJECTS_SHOWN), dict[str, Reject]()

    def add_rejects(self, rejects: Sequence[Reject]) -> None:
        self._rejected += len(rejects)
        self._latest.extend(rejects[-_REJECTS_SHOWN:])
        for reject in rejects:
            if reject.cause in self._causes or len(self._causes) < _CAUSES_COUNTED:
                self._first_of.setdefault(reject.cause, reject)
                self._causes[reject.cause] += 1

    def build(
        self,
        index: RequestIndex,
        coverage: Coverage,
        timeline: Timeline,
        incidents: list[Incident],
        views: list[IncidentView],
    ) -> Overview:
        """All of `incidents` are counted, and `views` are those that are shown."""
        kinds = Counter(incident.kind for incident in incidents)
        counts = kinds["attack"], kinds["scan"], kinds["crowd"]
        plot = None if views else term_plots(index, [None], self._settings.windows)[0]
        causes = self._causes.copy().most_common(_CAUSES_SHOWN)
        examples = [self._first_of[cause] for cause, _ in causes]
        rejected = Rejected(self._rejected, causes, examples, list(self._latest.copy()))
        notes = [_COUNT_ONLY] if self._settings.judge.count_only else []
        rows, people = list(map(row_of, incidents)), flagged_people(index)
        options = _export_options(self._settings.proxies)
        return Overview(coverage, timeline, *counts, rows, views, plot, rejected, notes, people, options)
