from datetime import UTC, datetime, timedelta

import pytest

from tailsift.cli.summary import Summary
from tailsift.edge.rule_words import conditions_in_words
from tailsift.engine.review.conditions import BROWSERS_ONLY, NO_REFERER, listing
from tailsift.engine.terms.slots import Slot
from tailsift.formats import read_logs
from tailsift.records import Incident, IncidentTerm, Passes, Rule
from tailsift.wording import share
from tests.formats.samples import DEFAULTS, event, line

START = datetime(2024, 3, 1, 12, tzinfo=UTC)
HOSTILE = "\x1b]0;x\x07\x9b2J\r\n\u202e"


def incident(name, requests, **changes):
    fields = {
        "id": name,
        "site": "",
        "kind": "attack",
        "state": "close",
        "start": START,
        "time": START + timedelta(minutes=30),
        "last_seen": START + timedelta(minutes=30),
        "bytes_per_second": 1.0,
        "server_ms_per_second": None,
        "samples": [],
        "rules": [],
        "no_rule": None,
        "description": "takes cold pages",
        "requests": requests,
        "challenged": 2,
        "blocked": 1,
        "requests_per_second": 1.0,
        "addresses": 7,
        "user_agents": 1,
        "terms": [IncidentTerm("url:cold", 0.973, 0.0002)],
    }
    return Incident(**fields | changes)


@pytest.fixture
def summarise(tmp_path):
    def text(*files, incidents=()):
        paths = [tmp_path / f"{number}.log" for number in range(len(files))]
        for path, lines in zip(paths, files, strict=True):
            path.write_bytes(b"\n".join(lines) + b"\n")
        summary = Summary(DEFAULTS)
        for parsed in read_logs(paths, DEFAULTS):
            summary.diagnostics.add(parsed)
            summary.actions.update({"block": 1, "allow": len(parsed.requests) - 1})
        summary.add_incidents(incidents)
        return summary.text({})

    return text


def test_measured_passes_stand_beside_the_estimates(summarise):
    fields = {"id": "r", "incident": "i", "site": "", "since": START, "until": START, "match": []}
    rule = Rule(**fields, action="challenge", coverage=1, collateral=0, passes=Passes(200, 3, 0.015))
    text = summarise([line()], incidents=[incident("i", 900, rules=[rule], passes=Passes(400, 3, 0.0075))])
    assert "Measured: 3 of 400 challenges passed (0.8%)" in text
    assert "0% of people's visits; 3 of 200 challenges passed (1.5%)" in text


def test_totals_and_an_incident(summarise):
    lines = [
        event(site=site, user_agent="x", time=f"2024-03-01T1{hour}:00:00Z")
        for hour, site in enumerate("abbb")
    ]
    text = summarise(lines, incidents=[incident("i1", 5, state="open"), incident("i1", 1200, site="b")])
    totals, steps, details = text.split("\n\n")
    assert ("tailsift watch /var/log/nginx/access.log --state" in steps, "worker" in steps) == (True, False)
    assert [*totals.splitlines(), "", *details.splitlines()] == [
        "Lines      4: 4 requests, 0 unreadable",
        "Format     events",
        "Time       2024-03-01 10:00:00 to 13:00:00 UTC (3 hours)",
        "Sites      b (3), a (1)",
        "Verdicts   3 allowed (75.0%), 0 challenged (0%), 1 blocked (25.0%)",
        "Incidents  1 attack",
        "",
        "Attack i1 on b, 2024-03-01 12:00:00 to 12:30:00 UTC (30 minutes)",
        "  takes cold pages",
        "  1,200 requests from 7 addresses under 1 user agent; 2 challenged, 1 blocked",
        "    attack   people  term",
        "     97.3%    <0.1%  url:cold",
    ]


def test_it_stays_short_and_counts_everything(summarise):
    lines = [event(site=f"{number}.example") for number in range(3000)] + [b"junk"] * 700
    incidents = [incident("crowd", 999, kind="crowd")] + [incident(f"i{size}", size) for size in range(300)]
    text = summarise(lines, incidents=incidents)
    assert len(text.splitlines()) < 90
    assert text.index("Attack i299") < text.index("Attack i298")
    for count in (
        "300 attacks, 1 crowd",
        "293 more incidents",
        "700 lines could not",
        "695 more",
        "over 995 more",
    ):
        assert count in text


def test_log_text_cannot_control_the_terminal(summarise):
    hostile = incident("i", 1, site=HOSTILE, description=HOSTILE, terms=[IncidentTerm(HOSTILE, 1, 0)])
    text = summarise([event(site=HOSTILE), HOSTILE.encode()], incidents=[hostile])
    assert text.replace("\n", "").isprintable()
    assert text.count(r"\u202e") == 5


def test_it_says_what_weakens_the_verdicts(summarise):
    day = [line(time=f"01/Mar/2024:{hour:02}:00:00 +0000") for hour in range(24)]
    assert "no user agents" in summarise([line(agent="-")])
    assert "no client's address" in summarise([line(head="- - -")])
    assert "runs backwards" in summarise([event(time=1709294400 - second) for second in range(200)])
    assert "mostly from cloudflare's addresses. No rule bans" in summarise([line(head="172.70.1.2 - -")])
    assert "add --trust private" in summarise([*day[:5], line(head="unix: - -")])
    _, ending, warnings = summarise(day[5:], day, [line(head="::1 - -")]).split("\n\n")
    assert ("pooled" in warnings, "\n" in warnings, ending.startswith("No attack")) == (True, False, True)


def test_a_share_is_not_rounded_to_none_or_all():
    assert [share(part, 10**6) for part in (0, 1, 5000, 10**6 - 1, 10**6)] == [
        "0%",
        "<0.1%",
        "0.5%",
        ">99.9%",
        "100%",
    ]


def test_scans_are_counted_and_come_briefly_after_attacks(summarise):
    scans = [incident(f"s{size}", size, kind="scan") for size in range(10, 60)]
    text = summarise([line()], incidents=[*scans, incident("i", 5, signs={"no-assets": 2, "probes": 7.5})])
    assert "Incidents  1 attack, 50 scans\n" in text
    assert "  Signs: probes 7.5, no-assets 2.0\n" in text
    assert text.split("\n\n")[3].splitlines() == [
        "50 routine scans: 1,725 requests, 150 challenged or blocked. Scans raise no alert.",
        *(f"  s{size}, {size} requests: takes cold pages" for size in (59, 58, 57)),
        "  And 47 more scans; --incidents FILE writes them all.",
    ]


def test_scans_alone_are_not_passed_over(summarise):
    text = summarise([line()], incidents=[incident("s", 9, kind="scan", site=HOSTILE, description=HOSTILE)])
    assert "1 routine scan: 9 requests, 3 challenged or blocked" in text
    assert "No attack" not in text
    assert text.replace("\n", "").isprintable()


def test_a_log_that_is_mostly_unreadable_gets_no_all_clear(summarise):
    text = summarise([line()] * 30 + [b"junk"] * 31)
    assert ("No attack" in text, "Most lines could not be read" in text) == (False, True)


def test_conditions_are_put_in_words():
    match = [
        *listing(Slot.QUERY_KEY, ["sort", "a|b.c"]),
        *listing(Slot.IP, [f"192.0.2.{number}" for number in range(5)]),
        *NO_REFERER,
        *BROWSERS_ONLY,
    ]
    assert conditions_in_words(match) == [
        'the query\'s first key is "a|b.c" or "sort"',
        "the address is in 192.0.2.0, 192.0.2.1, 192.0.2.2 or 2 more",
        "it has no referer",
        "the user agent is a browser's",
    ]
