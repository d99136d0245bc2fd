"""The data behind the report and the console's first page. Field names are public: see docs/console.md."""

from collections import Counter, deque
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

import msgspec
from msgspec import Struct

from tailsift.edge.exports import anubis, cloudflare, haproxy, nginx
from tailsift.edge.exports.common import Options
from tailsift.formats import Reject
from tailsift.records import Incident
from tailsift.search.traffic.dataset import IncidentStore
from tailsift.search.traffic.incident_figures import RuleImpact, TermPlot, rule_impact, term_plot
from tailsift.search.traffic.questions import Coverage, Timeline
from tailsift.search.traffic.request_index import RequestIndex
from tailsift.search.traffic.sentences import signs_in_words
from tailsift.settings import Settings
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
    copies: list[RuleExport]
    lapses: bool  # whether the exported rules expire by themselves
    plot: TermPlot | None
    signs: list[tuple[str, str, float]]  # each one's name, meaning and tail score


class Rejected(Struct):
    total: int
    causes: list[tuple[str, int]]
    latest: list[Reject]


class Overview(Struct):
    coverage: Coverage
    timeline: Timeline
    attacks: int
    scans: int
    crowds: int
    cases: list[IncidentView]  # only the most important incidents
    plot: TermPlot | None  # set if no incident is shown
    rejected: Rejected
    notes: list[str]
    subject: str = ""  # the files of a report
    usage: Usage | None = None


def by_importance(incidents: Iterable[Incident]) -> list[Incident]:
    return sorted(incidents, key=lambda each: (_RANKS[each.kind], each.state == "close", -each.requests))


def view_incident(index: RequestIndex, incident: Incident, settings: Settings) -> IncidentView:
    rules = sorted(incident.rules, key=lambda rule: rule.action != "block")
    # A rule that has already expired is exported without an end, or it would do nothing.
    lapses = all(rule.until > datetime.now(UTC) for rule in rules)
    copies = []
    for target, write in _TARGETS.items() if rules else ():
        text, left_out = write(rules, Options(settings.proxies, lapses=lapses))
        copies.append(RuleExport(target, text if len(left_out) < len(rules) else "", list(left_out.values())))
    if rules:
        copies.append(RuleExport("JSON", msgspec.json.Encoder().encode_lines(rules).decode(), []))
    reaches = [rule_impact(index, incident, rule, settings.windows) for rule in incident.rules]
    plot = term_plot(index, incident, settings.windows)
    return IncidentView(incident, reaches, copies, lapses, plot, signs_in_words(incident.signs))


class OverviewBuilder:
    """Collects the incidents and rejected lines of a run. One thread may add while another builds."""

    def __init__(self, settings: Settings, most_incidents: int | None = None) -> None:
        self._settings, self.incidents = settings, IncidentStore(most_incidents)
        self._rejected, self._causes = 0, Counter[str]()
        self._examples = deque[Reject](maxlen=_REJECTS_SHOWN)

    def add_rejects(self, rejects: Sequence[Reject]) -> None:
        self._rejected += len(rejects)
        self._examples.extend(rejects[-_REJECTS_SHOWN:])
        for reject in rejects:
            if reject.cause in self._causes or len(self._causes) < _CAUSES_COUNTED:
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
        plot = None if views else term_plot(index, None, self._settings.windows)
        causes = self._causes.copy().most_common(_CAUSES_SHOWN)
        rejected = Rejected(self._rejected, causes, list(self._examples.copy()))
        notes = [_COUNT_ONLY] if self._settings.judge.count_only else []
        return Overview(coverage, timeline, *counts, views, plot, rejected, notes)
