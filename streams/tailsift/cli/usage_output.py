"""Who takes what, as tables for a terminal."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from tailsift.usage import Cost, RobotUsage, Usage
from tailsift.wording import byte_size, counted, printable, share

_NAME_WIDTH, _WORDS_WIDTH = 30, 150


def usage_table(usage: Usage, most: int | None = None, rest_are: str = "") -> Iterator[str]:
    """People, the `most` robots that take the most, and everyone else. The rows add up to the whole."""
    total = usage.total
    if not total.requests:
        return
    robots, rest = usage.robots[:most], usage.robots[most:] if most else []
    has_rules = any(each.disallowed is not None for each in robots)
    headings = ["Who takes what", *_cost_headings(total), "flagged"]
    headings += ["verified"] * bool(robots) + ["disallowed"] * has_rules

    def row(name: str, cost: Cost) -> list[str]:
        return [f"  {shortened(name, _NAME_WIDTH)}", *_cost_cells(cost, total), f"{cost.flagged:,}"]

    people, *others = (row(each.group, each) for each in usage.groups)
    named = [
        [*row(each.robot, each), _verification(each), *[_disallowed(each)] * has_rules] for each in robots
    ]
    named += [row(counted(len(rest), "more robot"), _sum(rest))] if rest else []
    yield from _aligned([headings, people, *named, *others])
    if rest:
        yield f"  {rest_are}."


def campaign_table(usage: Usage, most: int) -> Iterator[str]:
    if not usage.campaigns:
        return
    shown, rest = usage.campaigns[:most], usage.campaigns[most:]
    rows = [[f"  {each.kind} {each.incident}", *_cost_cells(each, usage.total)] for each in shown]
    rows += [[f"  {len(rest):,} more", *_cost_cells(_sum(rest), usage.total)]] if rest else []
    heading, *lines = _aligned([["Offenders", "flagged", *_cost_headings(usage.total)[1:]], *rows])
    yield heading
    for line, campaign in zip(lines, shown, strict=False):
        yield line
        if campaign.description:
            yield f"    {shortened(campaign.description, _WORDS_WIDTH)}"
    yield from lines[len(shown) :]


def disallowed_examples(usage: Usage, most: int | None = None) -> Iterator[str]:
    if offenders := [each for each in usage.robots if each.disallowed]:
        yield "Against robots.txt"
        for each in sorted(offenders, key=lambda robot: -(robot.disallowed or 0))[:most]:
            said = (
                f"{each.robot}: {counted(each.disallowed or 0, 'request')}, such as {each.disallowed_example}"
            )
            yield f"  {shortened(said, _WORDS_WIDTH)}"
        if most and offenders[most:]:
            yield f"  And {counted(len(offenders) - most, 'more robot')}."
    elif any(each.disallowed == 0 for each in usage.robots):
        yield "No known robot asked for what robots.txt forbids."


def column_notes(usage: Usage) -> Iterator[str]:
    yield "People are browsers that were not flagged. Flagged means a verdict of challenge or block."
    yield "Errors have a status of 400 or more. Verified is the share from its maker's published addresses."
    if any(each.can_refresh for each in usage.robots):
        yield "Run `tailsift robots refresh` for the lists of addresses that are not fetched."
    if usage.total.server_ms is None:
        yield "The log has no request times, so server time is not shown."


def shortened(text: str, width: int) -> str:
    text = printable(text)
    return text if len(text) <= width else text[: width - 3] + "..."


def period(start: datetime, end: datetime) -> str:
    until = f"{end:%H:%M:%S}" if end.date() == start.date() else f"{end:%Y-%m-%d %H:%M:%S}"
    return f"{start:%Y-%m-%d %H:%M:%S} to {until} UTC ({_rough_duration(end - start)})"


def _rough_duration(length: timedelta) -> str:
    seconds = length.total_seconds()
    for unit, size in (("day", 86_400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * size:
            return counted(round(seconds / size), unit)
    return counted(round(seconds), "second")


def _cost_headings(total: Cost) -> list[str]:
    return ["requests", "", "bytes", "", *["server time", ""] * (total.server_ms is not None), "errors"]


def _cost_cells(cost: Cost, total: Cost) -> list[str]:
    cells = [f"{cost.requests:,}", share(cost.requests, total.requests)]
    cells += [byte_size(cost.bytes), share(cost.bytes, total.bytes)]
    if total.server_ms is not None:
        cells += [_server_time(cost.server_ms or 0), share(cost.server_ms or 0, total.server_ms)]
    return [*cells, f"{cost.errors:,}"]


def _server_time(ms: int) -> str:
    for unit, scale in (("h", 3_600_000), ("min", 60_000), ("s", 1000)):
        if ms >= scale:
            return f"{ms / scale:,.1f} {unit}"
    return f"{ms} ms"


def _verification(robot: RobotUsage) -> str:
    if robot.verified is None:
        return "not fetched" if robot.can_refresh else "no list"
    return share(robot.verified, robot.requests) if robot.verified or robot.unverified else "by proxy"


def _disallowed(robot: RobotUsage) -> str:
    """Whoever borrows a name may be the one that disobeys."""
    if robot.disallowed is None:
        return ""
    is_plain = robot.disallowed_verified in (None, robot.disallowed)
    return f"{robot.disallowed:,}" + ("" if is_plain else f" ({robot.disallowed_verified:,} verified)")


def _sum(costs: Sequence[Cost]) -> Cost:
    return Cost(**{name: sum(getattr(each, name) or 0 for each in costs) for name in Cost.__struct_fields__})


def _aligned(rows: list[list[str]]) -> list[str]:
    """The first row is the longest. Names go to the left, and all else to the right."""
    widths = [max(len(row[at]) for row in rows if at < len(row)) for at in range(len(rows[0]))]
    return [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
        for name, *cells in rows
    ]
