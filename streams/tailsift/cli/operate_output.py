"""A status, rules and corrections in words."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from tailsift.corrections import BLOCK_PREFIX
from tailsift.edge.rule_words import conditions_in_words
from tailsift.records import Correction, Rule
from tailsift.service.operating.controls import Receipt
from tailsift.service.operating.status import Status
from tailsift.wording import counted, share

_MOST_ROWS = 30


def status_lines(status: Status | None, rules: list[Rule], corrections: list[Correction]) -> Iterator[str]:
    if status is None:
        yield "Not running: there is no report from it."
        return
    age = _span((datetime.now(UTC) - status.time).total_seconds())
    yield f"{'Running' if status.is_running else 'Not running'}; it last reported {age} ago."
    if status.silent_partitions:
        yield f"No worker reports on these partitions: {', '.join(map(str, status.silent_partitions))}."
    if status.backlog is not None:
        yield f"Waiting in Kafka: {counted(status.backlog, 'record')}."
    yield _enforcement(status, corrections)
    yield f"In force: {counted(len(rules), 'rule')} and {counted(len(corrections), 'correction')}."
    yield from ("", f"Sites: {len(status.sites)}")
    names = [{"": "(unnamed)", "*": "(small sites)"}.get(site.name, site.name) for site in status.sites]
    for name, site in zip(names[:_MOST_ROWS], status.sites, strict=False):
        width, lag = max(map(len, names[:_MOST_ROWS])), _span(site.lag_seconds)
        yield f"  {name:{width}}  {counted(site.requests, 'request'):>20}  the latest is {lag} old"
    incidents = [each for each in status.incidents if each.is_open]
    yield from ("", f"Open incidents: {len(incidents)}")
    for each in incidents[:_MOST_ROWS]:
        size = counted(each.requests, "request")
        yield f"  {each.id}  {each.kind}{_on(each.site)}, {size} since {_time(each.start)}"
        yield f"    {each.description}"
    if max(len(incidents), len(names)) > _MOST_ROWS:
        yield from ("", f"These are the largest {_MOST_ROWS}. --json shows more.")


def _enforcement(status: Status, corrections: list[Correction]) -> str:
    if status.enforcement == "count-only":
        return "Enforcement is off: the setting judge.count_only is on."
    pause = next((each for each in corrections if each.kind == "pause"), None)
    if status.enforcement == "paused" and pause:
        return f"Enforcement is paused {_lasting(pause)}, {_origin(pause)}"
    return f"Enforcement is {status.enforcement}."


def rule_lines(rules: list[Rule], status: Status | None, corrections: list[Correction]) -> Iterator[str]:
    incidents = {each.id: each for each in status.incidents} if status else {}
    blocks = {each.id: each for each in corrections}
    if not rules:
        yield "No rule is in force." + (f" {_enforcement(status, corrections)}" if status else "")
    for number, rule in enumerate(rules):
        block = blocks.get(rule.incident)
        left = _span((rule.until - datetime.now(UTC)).total_seconds())
        lasting = _lasting(block) if block else f"until {_time(rule.until)} ({left} from now)"
        yield from [""] * bool(number)
        yield f"{rule.id}: {rule.action}{_on(rule.site)}, {lasting}"
        for place, words in enumerate(conditions_in_words(rule.match)):
            yield f"  {'and' if place else 'if '} {words}"
        if block:
            yield f"  Why: correction {block.id}, {_origin(block)}"
        elif rule.id == BLOCK_PREFIX + rule.incident:
            yield f"  Why: a block of another group of workers. `tailsift undo {rule.incident}` ends it."
        elif rule.incident:
            incident = incidents.get(rule.incident)
            yield f"  Why: incident {rule.incident}. {incident.description if incident else ''}".rstrip()
            yield (
                f"  It should match {share(rule.coverage)} of that, and {share(rule.collateral)} of people's"
                " visits. It is renewed while the incident lasts."
            )
        else:
            yield "  Why: somebody wrote it by hand."


def correction_lines(corrections: Sequence[Correction]) -> Iterator[str]:
    if not corrections:
        yield "There are no corrections."
    for each in corrections:
        yield from (_summary(each), f"  {_origin(each)}")


def receipt_lines(receipt: Receipt) -> Iterator[str]:
    yield _summary(receipt.correction)
    if receipt.is_applied:
        yield "It has taken effect."
    else:
        yield "It is stored, but has yet to take effect: the detector is stopped or busy."


def _summary(correction: Correction) -> str:
    what = " and ".join(conditions_in_words(correction.match))
    parts = [
        correction.kind + _on(correction.site),
        what and f"if {what}",
        correction.incident,
        correction.undoes,
    ]
    lasting = "" if correction.kind in ("resume", "undo") else f", {_lasting(correction)}"
    return f"{correction.id}: {' '.join(filter(None, parts))}{lasting}"


def _origin(correction: Correction) -> str:
    return f"by {correction.by} at {_time(correction.time)}" + (
        f": {correction.note}" if correction.note else ""
    )


def _lasting(correction: Correction) -> str:
    if correction.until:
        return f"until {_time(correction.until)}"
    return "until it is resumed" if correction.kind == "pause" else "for good"


def _on(site: str) -> str:
    return f" on {site}" if site else ""


def _time(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def _span(seconds: float) -> str:
    units = (86_400, "day"), (3600, "hour"), (60, "minute")
    size, unit = next((each for each in units if seconds >= 2 * each[0]), (1, "second"))
    return counted(max(round(seconds / size), 0), unit)
