"""`tailsift crawlers`, and its part of the summary."""

import functools
import json
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from tailsift.engine.layout import VERDICT
from tailsift.engine.terms.known_robots import known_robots
from tailsift.engine.terms.slots import FACTS
from tailsift.formats import read_logs
from tailsift.settings import Settings
from tailsift.usage import UsageCounter, counting
from tests.engine.driving import FIREFOX, request
from tests.engine.test_senders import GOOGLEBOT
from tests.incidents import scanned

GPTBOT = (
    "Mozilla/5.0 AppleWebKit/537.36 (KHTML, like Gecko; compatible; GPTBot/1.2; +https://openai.com/gptbot)"
)
REAL = "20.171.207.9"


@pytest.fixture
def crawlers(tailsift):
    def run(events, *options):
        Path("log").write_text("".join(json.dumps(each) + "\n" for each in events))
        return tailsift("crawlers", "log", *options)

    return run


def rows(result):
    assert result.exit_code == 0, result.output
    lines = map(json.loads, result.stdout.splitlines())
    return {each.get("robot") or each.get("group") or each["incident"]: each for each in lines}


@functools.cache
def spellings():
    return [
        (each.lstrip("^"), each[0] == "^", robot.name) for robot in known_robots() for each in robot.spellings
    ]


@functools.cache
def robot_in(agent):
    """The longest name, and of equals the first, unless it follows "like"."""
    found = [
        (-len(text), place, name)
        for text, is_at_start, name in spellings()
        if text in agent
        for place in range(1 if is_at_start else len(agent))
        if agent.startswith(text, place) and not agent.endswith("like ", 0, place)
    ]
    return min(found)[2] if found else None


def test_it_agrees_with_a_plain_count_on_every_real_log(tailsift, shared):
    logs = sorted((shared / "logs").glob("*.log.gz"))
    assert logs
    for log in logs:
        plain = defaultdict(lambda: np.zeros(3, int))
        requests = pl.concat(parsed.requests for parsed in read_logs([log], Settings()))
        sums = pl.len(), pl.col("bytes").sum(), (pl.col("status") >= 400).sum()
        for agent, *amounts in requests.group_by("user_agent").agg(sums).iter_rows():
            plain[robot_in(agent or "")] += amounts
        plain = {name: amounts.tolist() for name, amounts in plain.items()}
        found = rows(tailsift("crawlers", log, "--json", "--everyone"))
        counted = {name: [row["requests"], row["bytes"], row["errors"]] for name, row in found.items()}
        others = [counted[name] for name, row in found.items() if "group" in row]
        assert [*map(sum, zip(*others, strict=True))] == plain.pop(None), log.name
        assert {name: counted[name] for name, row in found.items() if "robot" in row} == plain, log.name


def test_the_summary_names_the_crawler_that_takes_most_of_a_calm_site(tailsift, shared):
    text = tailsift("replay", shared / "logs" / "photoblog.log.gz").stdout
    assert "GPTBot takes 80.8% of the bytes" in text
    assert (
        text.index("\nOffenders")
        < text.index("\nWho takes what")
        < text.index("\nNext")
        < text.index("routine")
    )


def test_costs_and_verification(crawlers):
    events = [
        request(0, ip=REAL, user_agent=GPTBOT, bytes=1000, duration_ms=250, status=200),
        request(1, ip="192.0.2.1", user_agent=GPTBOT, bytes=500, duration_ms=50, status=503),
        request(2, ip="172.70.1.2", user_agent=GPTBOT, bytes=0),  # Cloudflare's
        request(3, user_agent="Applebot/0.1"),
        request(4, user_agent="PetalBot"),
        request(5, user_agent=FIREFOX, bytes=7),
        request(6, user_agent="SomeApp/1"),
        request(7, user_agent=None),
    ]
    found = rows(crawlers(events, "--json", "--everyone"))
    wanted = {"requests": 3, "bytes": 1500, "server_ms": 300, "errors": 1, "verified": 1, "unverified": 1}
    assert wanted.items() <= found["GPTBot"].items()
    assert [found[name]["requests"] for name in ("people", "other robots and apps", "no user agent")] == [
        1
    ] * 3
    assert rows(crawlers(events, "--json")).keys() == {"GPTBot", "Applebot", "PetalBot"}
    lines = {line.split()[0]: line for line in crawlers(events).stdout.splitlines() if line}
    assert "300 ms" in lines["GPTBot"]
    for name, ending in {"GPTBot": "33.3%", "Applebot": "not fetched", "PetalBot": "no list"}.items():
        assert lines[name].endswith(ending)


def test_a_campaign_is_its_flagged_requests(tailsift):
    Path("log").write_bytes(b"\n".join([*scanned(), b""]))
    verdicts = map(json.loads, tailsift("replay", "log", "--verdicts", "-").stdout.splitlines())
    flagged = Counter(each["incident"] for each in verdicts if each["action"] != "allow")
    found = rows(tailsift("crawlers", "log", "--json", "--everyone"))
    assert (
        {name: row["requests"] for name, row in found.items() if row.get("kind") == "scan"} == flagged != {}
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_robots_txt(tailsift, crawlers, encoding):
    rules = "User-agent: gptbot\r\nDisallow: /\r\nAllow: /open\r\n\r\nUser-agent: *\r\nDisallow: /*?sort=\r\n"
    Path("robots.txt").write_text(rules, encoding=encoding)
    events = [
        request(ip=REAL, user_agent=GPTBOT, url=url) for url in ("/a\x1b", "/open/b", "/robots.txt", "//[")
    ]
    events += [request(user_agent=GPTBOT, url="/b"), request(user_agent="PetalBot")]
    events += [request(user_agent=GOOGLEBOT, url=url) for url in ("/a", "/a?sort=1", "/a?sort=1")]
    found = rows(crawlers(events, "--json", "--robots-txt", "robots.txt"))
    assert {name: (row["disallowed"], row["disallowed_verified"]) for name, row in found.items()} == {
        "GPTBot": (3, 2),
        "Googlebot": (2, 0),
        "PetalBot": (0, None),
    }
    text = crawlers(events, "--robots-txt", "robots.txt").stdout
    assert "Googlebot: 2 requests, such as /a?sort=1" in text
    assert text.replace("\n", "").isprintable()
    assert "Googlebot: 2 requests" in tailsift("replay", "log", "--robots-txt", "robots.txt").stdout


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"<html>Not found", "no robots.txt"),
        ("User-agent: *".encode("utf-16"), "UTF-8"),
        (b"#" * 600_000, "500 KiB"),
    ],
    ids=["page", "UTF-16", "large"],
)
def test_a_wrong_robots_txt_clears_nobody(crawlers, text, cause):
    Path("robots.txt").write_bytes(text)
    result = crawlers([request()], "--robots-txt", "robots.txt")
    assert (result.exit_code, result.stdout, cause in result.stderr) == (1, "", True)


def test_since_takes_a_time_or_an_age(crawlers):
    now = datetime.now(UTC)
    times = [(now - timedelta(days=days)).isoformat(timespec="seconds") for days in (9, 6, 1)]
    events = [request(user_agent=GPTBOT) | {"time": time} for time in times]
    for since, count in (("7d", 2), ("2w", 3), (times[2], 1)):
        assert rows(crawlers(events, "--json", "--since", since))["GPTBot"]["requests"] == count
    assert "No request is from" in crawlers(events, "--since", "1h").stderr
    assert crawlers(events, "--since", "last week").exit_code == 2


def test_endless_campaigns_take_bounded_memory_and_the_totals_stay_exact(monkeypatch):
    monkeypatch.setattr(counting, "_MOST_CAMPAIGNS", 10)
    counter, requests = UsageCounter(Settings()), pl.DataFrame({"user_agent": ["x"] * 10, "duration_ms": 1.0})
    facts, verdicts = np.zeros(10, FACTS), np.zeros(10, VERDICT)
    facts["robot"], verdicts["action"] = -1, 1
    for batch in range(1, 101):
        verdicts["incident"][5:] = range(5 * batch, 5 * batch + 5)
        counter.count(requests, facts, verdicts)
        counter.add_incidents([])
    usage = counter.usage()
    assert len(usage.campaigns) <= 20
    assert (usage.campaigns[0].requests, usage.total.flagged) == (500, 1000)
