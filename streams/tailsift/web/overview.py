"""What the page shows, in a report and in the console alike."""

from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime

import msgspec
from msgspec import Struct

from tailsift.edge.exports import anubis, cloudflare, haproxy, nginx
from tailsift.edge.exports.common import Options
from tailsift.formats import Reject
from tailsift.records import Incident
from tailsift.search.traffic.incident_figures import Plot, Reach, plot_of, reach_of
from tailsift.search.traffic.journal import Journal
from tailsift.search.traffic.questions import Coverage, Timeline
from tailsift.search.traffic.request_index import Traffic
from tailsift.search.traffic.sentences import signs_in_words
from tailsift.settings import Settings

_TARGETS = {
    "nginx": nginx.write,
    "HAProxy": haproxy.write,
    "Anubis": anubis.write,
    "Cloudflare": cloudflare.write,
}
_CAUSES_SHOWN = 10
_RANKS = {"attack": 0, "crowd": 1, "scan": 2}


class Copy(Struct):
    """An incident's rules in one target's language."""

    target: str
    text: str
    left_out: list[str]  # why


class Case(Struct):
    incident: Incident
    reaches: list[Reach | None]  # one for each of its rules
    copies: list[Copy]
    lapses: bool  # the copies end by themselves
    plot: Plot | None
    signs: list[tuple[str, str, float]]  # each one's name, meaning and tail score


class Rejected(Struct):
    total: int
    causes: list[tuple[str, int]]
    latest: list[Reject]


class Overview(Struct):
    subject: str
    coverage: Coverage
    timeline: Timeline
    attacks: int
    scans: int
    crowds: int
    cases: list[Case]  # perhaps not all of them
    plot: Plot | None  # if there is no case
    rejected: Rejected
    notes: list[str]


def by_importance(incidents: Iterable[Incident]) -> list[Incident]:
    return sorted(incidents, key=lambda each: (_RANKS[each.kind], each.state == "close", -each.requests))


def study(traffic: Traffic, incident: Incident, settings: Settings) -> Case:
    rules = sorted(incident.rules, key=lambda rule: rule.action != "block")
    # A copy of a rule whose time is past would do nothing.
    lapses = all(rule.until > datetime.now(UTC) for rule in rules)
    copies = []
    for target, write in _TARGETS.items() if rules else ():
        text, left_out = write(rules, Options(settings.proxies, lapses=lapses))
        copies.append(Copy(target, text if len(left_out) < len(rules) else "", list(left_out.values())))
    if rules:
        copies.append(Copy("JSON", msgspec.json.Encoder().encode_lines(rules).decode(), []))
    reaches = [reach_of(traffic, incident, rule, settings.windows) for rule in incident.rules]
    plot = plot_of(traffic, incident, settings.windows)
    return Case(incident, reaches, copies, lapses, plot, signs_in_words(incident.signs))


def overview_of(
    subject: str,
    coverage: Coverage,
    timeline: Timeline,
    incidents: list[Incident],
    cases: list[Case],
    journal: Journal,
    traffic: Traffic,
    settings: Settings,
) -> Overview:
    kinds = Counter(incident.kind for incident in incidents)
    plot = None if cases else plot_of(traffic, None, settings.windows)
    causes = journal.causes.copy().most_common(_CAUSES_SHOWN)
    notes = ["judge.count_only is set: nothing was stopped, and these are the actions that were withheld."]
    return Overview(
        subject,
        coverage,
        timeline,
        kinds["attack"],
        kinds["scan"],
        kinds["crowd"],
        cases,
        plot,
        Rejected(journal.rejected, causes, list(journal.rejects.copy())),
        notes * settings.judge.count_only,
    )
