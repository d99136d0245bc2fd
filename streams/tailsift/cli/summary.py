"""The summary that ends a replay."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta

from tailsift.engine import Outcome
from tailsift.formats import Parsed
from tailsift.formats.diagnostics import LogDiagnostics
from tailsift.records import INCIDENT_KINDS, Incident, Passes
from tailsift.settings import Settings
from tailsift.wording import counted, printable, share, strongest_first

_INCIDENTS_SHOWN, _SCANS_SHOWN = 8, 3
_TERMS_SHOWN = 6
_TERM_WIDTH, _SCAN_WIDTH = 100, 160
_ACTIONS = {"allow": "allowed", "challenge": "challenged", "block": "blocked"}


class Summary:
    def __init__(self, settings: Settings) -> None:
        self.diagnostics = LogDiagnostics(settings)
        self.actions: Counter[str] = Counter()
        self.incidents: dict[str, Incident] = {}

    def add(self, parsed: Parsed, outcome: Outcome) -> None:
        self.diagnostics.add(parsed)
        self.actions.update(outcome.counts)
        self.add_incidents(outcome.incidents)

    def add_incidents(self, incidents: Iterable[Incident]) -> None:
        self.incidents.update((incident.id, incident) for incident in incidents)

    def text(self, written: Mapping[str, str | None], *, next_steps: bool = True) -> str:
        """`written` maps the names of the output options to their files."""
        incidents = sorted(self.incidents.values(), key=lambda each: (each.kind != "attack", -each.requests))
        scans = [each for each in incidents if each.kind == "scan"]
        others = [each for each in incidents if each.kind != "scan"]
        paragraphs = [
            self._totals(incidents),
            *map(_incident, others[:_INCIDENTS_SHOWN]),
            _left_out(len(others) - _INCIDENTS_SHOWN, "incident", written.get("incidents")),
            _scans(scans, written.get("incidents")),
            self.diagnostics.unreadable(written.get("rejects")),
            self.diagnostics.caveats(),
            self._next_steps(incidents, written) if next_steps else (),
        ]
        return "\n\n".join(filter(None, map("\n".join, paragraphs)))

    def _totals(self, incidents: list[Incident]) -> Iterator[str]:
        diagnostics = self.diagnostics
        yield (
            f"Lines      {diagnostics.requests + diagnostics.rejects:,}: "
            f"{counted(diagnostics.requests, 'request')}, {diagnostics.rejects:,} unreadable"
        )
        if not diagnostics.span:
            return
        yield f"Format     {diagnostics.formats()}"
        yield f"Time       {_period(*diagnostics.span)}"
        yield f"Sites      {diagnostics.sites()}"
        yield "Verdicts   " + ", ".join(
            f"{self.actions[action]:,} {done} ({share(self.actions[action], diagnostics.requests)})"
            for action, done in _ACTIONS.items()
        )
        kinds = Counter[str](incident.kind for incident in incidents)
        found = ", ".join(counted(kinds[kind], kind) for kind in INCIDENT_KINDS if kinds[kind])
        yield f"Incidents  {found or 'none'}"

    def _next_steps(self, incidents: list[Incident], written: Mapping[str, str | None]) -> Iterator[str]:
        if not self.diagnostics.requests:
            yield "The input holds no requests."
        elif all(incident.kind == "crowd" for incident in incidents):
            yield "No attack was found. tailsift acts only on evidence."
        else:
            yield "Next"
            if verdicts_file := written.get("verdicts"):
                where = "the verdicts" if str(verdicts_file) == "-" else verdicts_file
                yield printable(f"  See {where} for each request's reasons.")
            else:
                yield "  Add --verdicts FILE to see which requests were flagged, and why."
            if not written.get("rules") and any(incident.rules for incident in incidents):
                yield "  Add --rules FILE to get the rules' conditions."
            yield "  If people were among them, allow their addresses or lower judge.harm, and replay."
            yield "  A replay stops nothing. `tailsift watch` gives the same verdicts on a live log."


def _incident(incident: Incident) -> Iterator[str]:
    site = f" on {incident.site}" if incident.site else ""
    yield printable(
        f"{incident.kind.capitalize()} {incident.id}{site}, {_period(incident.start, incident.last_seen)}"
    )
    yield printable(f"  {incident.description}")
    addresses = counted(incident.addresses, "address", "addresses")
    yield (
        f"  {counted(incident.requests, 'request')} from {addresses} "
        f"under {counted(incident.user_agents, 'user agent')}; "
        f"{incident.challenged:,} challenged, {incident.blocked:,} blocked"
    )
    if incident.passes:
        yield f"  Measured: {_passed(incident.passes)}"
    if incident.signs:
        signs = strongest_first(incident.signs)
        yield printable("  Signs: " + ", ".join(f"{name} {score:.1f}" for name, score in signs))
    if incident.terms:
        yield f"  {incident.kind:>8} {'people':>8}  term"
    for each in incident.terms[:_TERMS_SHOWN]:
        yield f"  {share(each.attack_share):>8} {share(each.people_share):>8}  {_shortened(each.term)}"
    for rule in incident.rules:
        yield (
            f"  Rule {rule.id} would {rule.action} {share(rule.coverage)} of it, "
            f"and {share(rule.collateral)} of people's visits"
            + (f"; {_passed(rule.passes)}" if rule.passes else "")
        )
    if incident.kind == "attack" and incident.no_rule:
        yield f"  No rule: {incident.no_rule}."


def _passed(passes: Passes) -> str:
    return f"{passes.passed:,} of {counted(passes.challenges, 'challenge')} passed ({share(passes.rate)})"


def _scans(scans: list[Incident], written_to: str | None) -> Iterator[str]:
    """The scans' totals, and a line for each of the largest."""
    if not scans:
        return
    stopped = sum(scan.challenged + scan.blocked for scan in scans)
    yield (
        f"{counted(len(scans), 'routine scan')}: {counted(sum(scan.requests for scan in scans), 'request')}, "
        f"{stopped:,} challenged or blocked. Scans raise no alert."
    )
    for scan in scans[:_SCANS_SHOWN]:
        site = f" on {scan.site}" if scan.site else ""
        yield "  " + _shortened(
            f"{scan.id}{site}, {counted(scan.requests, 'request')}: {scan.description}", _SCAN_WIDTH
        )
    yield from (f"  {line}" for line in _left_out(len(scans) - _SCANS_SHOWN, "scan", written_to))


def _shortened(text: str, width: int = _TERM_WIDTH) -> str:
    text = printable(text)
    return text if len(text) <= width else text[: width - 3] + "..."


def _left_out(count: int, noun: str, written_to: str | None) -> Iterator[str]:
    if count > 0:
        where = f"all are in {printable(written_to)}" if written_to else "--incidents FILE writes them all"
        yield f"And {counted(count, f'more {noun}')}; {where}."


def _period(start: datetime, end: datetime) -> str:
    until = f"{end:%H:%M:%S}" if end.date() == start.date() else f"{end:%Y-%m-%d %H:%M:%S}"
    return f"{start:%Y-%m-%d %H:%M:%S} to {until} UTC ({_rough_duration(end - start)})"


def _rough_duration(length: timedelta) -> str:
    seconds = length.total_seconds()
    for unit, size in (("day", 86_400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * size:
            return counted(round(seconds / size), unit)
    return counted(round(seconds), "second")
