"""The summary that ends a replay."""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tailsift.cli.usage_output import campaign_table, disallowed_examples, period, shortened, usage_table
from tailsift.edge.rule_words import conditions_in_words
from tailsift.engine import Outcome
from tailsift.formats import Parsed
from tailsift.formats.diagnostics import LogDiagnostics
from tailsift.records import INCIDENT_KINDS, Incident, Passes
from tailsift.settings import Settings
from tailsift.usage import Usage, UsageCounter
from tailsift.wording import counted, printable, share, strongest_first

_INCIDENTS_SHOWN, _SCANS_SHOWN = 8, 3
_OFFENDERS_SHOWN, _ROBOTS_SHOWN = 5, 5
_TERMS_SHOWN, _LOGS_NAMED = 6, 3
_LARGE_SHARE, _MANY_REQUESTS = 0.1, 100
_UNINVITED = {"academic", "ai-crawler", "scanner", "seo"}  # kinds that bring a site no visitors
_TERM_WIDTH, _SCAN_WIDTH = 100, 160
_ACTIONS = {"allow": "allowed", "challenge": "challenged", "block": "blocked"}


class Summary:
    def __init__(self, settings: Settings, robots_txt: Path | None = None) -> None:
        self.counter = UsageCounter(settings, robots_txt)
        self.diagnostics = LogDiagnostics(settings)
        self.actions: Counter[str] = Counter()
        self.incidents: dict[str, Incident] = {}

    def add(self, parsed: Parsed, outcome: Outcome) -> None:
        self.diagnostics.add(parsed)
        self.actions.update(outcome.counts)
        self.counter.add(parsed.requests, outcome)
        self.add_incidents(outcome.incidents)

    def add_incidents(self, incidents: Sequence[Incident]) -> None:
        self.counter.add_incidents(incidents)
        self.incidents.update((incident.id, incident) for incident in incidents)

    def text(
        self, written: Mapping[str, str | None], files: Sequence[str] = (), *, next_steps: bool = True
    ) -> str:
        """`written` maps the names of the output options to their files, and `files` are the logs."""
        incidents = sorted(self.incidents.values(), key=lambda each: (each.kind != "attack", -each.requests))
        scans = [each for each in incidents if each.kind == "scan"]
        others = [each for each in incidents if each.kind != "scan"]
        usage = self.counter.usage()
        paragraphs = [
            self._totals(incidents),
            campaign_table(usage, _OFFENDERS_SHOWN),
            usage_table(usage, _ROBOTS_SHOWN, "`tailsift crawlers` lists every robot"),
            disallowed_examples(usage, _ROBOTS_SHOWN),
            self._next_steps(incidents, usage, written, files) if next_steps else (),
            *map(_incident, others[:_INCIDENTS_SHOWN]),
            _left_out(len(others) - _INCIDENTS_SHOWN, "incident", written.get("incidents")),
            _scans(scans, written.get("incidents")),
            self.diagnostics.unreadable(written.get("rejects")),
            self.diagnostics.caveats(),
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
        yield f"Time       {period(*diagnostics.span)}"
        yield f"Sites      {diagnostics.sites()}"
        yield "Verdicts   " + ", ".join(
            f"{self.actions[action]:,} {done} ({share(self.actions[action], diagnostics.requests)})"
            for action, done in _ACTIONS.items()
        )
        kinds = Counter[str](incident.kind for incident in incidents)
        found = ", ".join(counted(kinds[kind], kind) for kind in INCIDENT_KINDS if kinds[kind])
        yield f"Incidents  {found or 'none'}"

    def _next_steps(
        self, incidents: list[Incident], usage: Usage, written: Mapping[str, str | None], files: Sequence[str]
    ) -> Iterator[str]:
        if not self.diagnostics.requests:
            yield "The input holds no requests."
            return
        steps = list(_steps_for_robots(usage))
        if any(incident.kind != "crowd" for incident in incidents):
            steps = [*steps, *_steps_for_attacks(written, files)]
        elif self.diagnostics.rejects > self.diagnostics.requests:
            yield "Most lines could not be read, so this says little about attacks. See the causes below."
        else:
            yield "No attack was found. tailsift acts only on evidence."
        if steps:
            yield "Next"
            yield from (printable(f"  {step}") for step in steps)


def _steps_for_attacks(written: Mapping[str, str | None], files: Sequence[str]) -> Iterator[str]:
    if verdicts_file := written.get("verdicts"):
        yield f"See {'the verdicts' if verdicts_file == '-' else verdicts_file} for each request's reasons."
    else:
        yield "Add --verdicts FILE to see which requests were flagged, and why."
    yield "If people were among the flagged, allow their addresses or lower judge.harm, and replay."
    yield "A replay stops nothing. On one server, these follow the log and keep nginx's rules current:"
    # A rotated or compressed file no longer grows.
    live = [name for name in files if name.endswith(".log")]
    log = shlex.join(live) if 0 < len(live) <= _LOGS_NAMED else "/var/log/nginx/access.log"
    yield f"  tailsift watch {log} --state tailsift-state --rules tailsift-rules.jsonl"
    yield "  sudo tailsift export nginx tailsift-rules.jsonl --follow \\"
    yield "      --output /etc/nginx/conf.d/tailsift.conf --check 'nginx -t' --reload 'nginx -s reload'"
    yield "Give both your settings. nginx refuses nobody until you add the includes in docs/enforcing.md."


def _steps_for_robots(usage: Usage) -> Iterator[str]:
    """Names the crawler that takes the most, if that is a large share and it is let through."""
    for robot in usage.robots:
        is_large = robot.bytes > _LARGE_SHARE * usage.total.bytes and robot.requests >= _MANY_REQUESTS
        if is_large and 2 * robot.flagged < robot.requests and _UNINVITED.issuperset(robot.kinds):
            yield (
                f"{robot.robot} takes {share(robot.bytes, usage.total.bytes)} of the bytes. To refuse it, "
                f"disallow it in robots.txt, or add --set {shlex.quote(f'robots.block={robot.robot}')}."
            )
            return


def _incident(incident: Incident) -> Iterator[str]:
    site = f" on {incident.site}" if incident.site else ""
    yield printable(
        f"{incident.kind.capitalize()} {incident.id}{site}, {period(incident.start, incident.last_seen)}"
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
        term = shortened(each.term, _TERM_WIDTH)
        yield f"  {share(each.attack_share):>8} {share(each.people_share):>8}  {term}"
    for rule in incident.rules:
        yield (
            f"  Rule {rule.id} would {rule.action} {share(rule.coverage)} of it, "
            f"and {share(rule.collateral)} of people's visits"
            + (f"; {_passed(rule.passes)}" if rule.passes else "")
        )
        for number, words in enumerate(conditions_in_words(rule.match)):
            yield printable(f"    {'and' if number else ' if'} {words}")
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
        yield "  " + shortened(
            f"{scan.id}{site}, {counted(scan.requests, 'request')}: {scan.description}", _SCAN_WIDTH
        )
    yield from (f"  {line}" for line in _left_out(len(scans) - _SCANS_SHOWN, "scan", written_to))


def _left_out(count: int, noun: str, written_to: str | None) -> Iterator[str]:
    if count > 0:
        where = f"all are in {printable(written_to)}" if written_to else "--incidents FILE writes them all"
        yield f"And {counted(count, f'more {noun}')}; {where}."
