"""Queries on requests, against a scan of them."""

import ipaddress
import random
import re
from collections import Counter
from datetime import UTC, datetime, timedelta
from urllib.parse import unquote

import pytest

from tailsift.records import Condition, Rule
from tailsift.search import QueryError
from tailsift.search.query import quoted
from tailsift.search.traffic.answers import answer
from tailsift.search.traffic.dataset import read_dataset
from tailsift.search.traffic.questions import Search
from tailsift.settings import Settings
from tests.formats.samples import event, parse
from tests.search.test_corpus import random_query

START = datetime(2024, 3, 1, 12, tzinfo=UTC)
VALUES = {
    "ip": [
        "192.0.2.1",
        "192.0.2.200",
        "192.0.3.1",
        "198.51.100.7",
        "2001:db8::1",
        "2001:db8:1::1",
        "fe80::1",
    ],
    "url": ["/", "/shop", "/shop/7", "/Shop/7/x?page=2", "/a/shop?q=caf%C3%A9%20noir", "/x?page=7&shop"],
    "user_agent": [None, "curl/7", "Mozilla/5.0 Chrome/120.0", 'say "x" \\ shop', "Chrome 7"],
    "referer": [None, "https://example.com/shop", "https://x.example/"],
    "status": [None, 200, 204, 404, 500],
    "bytes": [None, 0, 512, 70_000],
    "duration_ms": [None, 0.25, 30],
    "method": ["GET", "POST"],
    "site": ["a.example", "b.example"],
}


@pytest.fixture(scope="module")
def requests():
    rng = random.Random(0)
    times = [(START + timedelta(seconds=20 * at + rng.randrange(60))).isoformat() for at in range(300)]
    return parse(
        [event(time=time, **{k: rng.choice(v) for k, v in VALUES.items()}) for time in times]
    ).requests


@pytest.fixture(scope="module")
def dataset(requests):
    return read_dataset(requests.iter_slices(77), Settings())


def has(words, text):
    return f" {words} " in " {} ".format(" ".join(re.findall(r"[^\W_]+", unquote(text or "").lower())))


def clauses(rng):
    """One of each kind, with what it means."""
    words = rng.choice(["shop", "7", "shop 7", "chrome 120", "café noir", "page 2", "x", "7 x", "x page"])
    network = rng.choice(
        ["192.0.2.0/24", "192.0.2.128/25", "192.0.2.1", "0.0.0.0/0", "2001:db8::/48", "fe80::1"]
    )
    time, agent = START + timedelta(minutes=rng.randrange(100)), rng.choice(VALUES["user_agent"])
    later, minute = time + timedelta(minutes=30), f"{time:%Y-%m-%dT%H:%M}"

    def is_inside(row):
        return ipaddress.ip_address(row["ip"]) in ipaddress.ip_network(network)

    return {
        f'"{words}"': lambda row: any(has(words, row[name]) for name in ("url", "referer", "user_agent")),
        **{
            f'{name}:"{words}"': lambda row, name=name: has(words, row[name])
            for name in ("url", "path", "query", "user_agent")
        },
        "referer:(shop OR x)": lambda row: has("shop", row["referer"]) or has("x", row["referer"]),
        f"user_agent={quoted(agent or '')}": lambda row: row["user_agent"] == agent,
        'referer:""': lambda row: not row["referer"],
        "referer:*": lambda row: bool(row["referer"]),
        "path:/shop": lambda row: row["path"] == "/shop",
        "path:/shop*": lambda row: row["path"].startswith("/shop"),
        "section:shop": lambda row: row["path"].split("/")[1] == "shop",
        "template:/shop/*": lambda row: row["path"] == "/shop/7",
        "query_key:page": lambda row: "page=" in row["query"],
        f"ip:{network}": is_inside,
        network: is_inside,
        "status:404": lambda row: row["status"] == 404,
        "status:2xx": lambda row: row["status"] in (200, 204),
        "status:204..404": lambda row: row["status"] in (204, 404),
        "bytes:>0": lambda row: bool(row["bytes"]),
        "bytes:<=512": lambda row: row["bytes"] in (0, 512),
        "status>=400": lambda row: row["status"] in (404, 500),
        "status!=200": lambda row: row["status"] != 200,
        "status==200": lambda row: row["status"] == 200,
        "-status:200": lambda row: row["status"] != 200,
        '-"chrome 7"': lambda row: row["user_agent"] != "Chrome 7",
        "user_agent:(chrome -mozilla)": lambda row: row["user_agent"] == "Chrome 7",
        'user_agent:"chrome 12"*': lambda row: has("120", row["user_agent"]),
        "browser:chrome": lambda row: has("120", row["user_agent"]),
        "referer:none": lambda row: not row["referer"],
        'query_key:""': lambda row: not row["query"],
        "page=2": lambda row: "page=2" in row["query"],
        'term:"section:Shop"': lambda row: row["path"].startswith("/Shop"),
        f"time:{time:%Y-%m-%d %H:%M} UTC": lambda row: time <= row["time"] < time + timedelta(minutes=1),
        f"time>{time:%Y-%m-%d %H:%M}": lambda row: row["time"] >= time + timedelta(minutes=1),
        f"time:<={minute}": lambda row: row["time"] < time + timedelta(minutes=1),
        "method:post": lambda row: row["method"] == "POST",
        "POST": lambda row: row["method"] == "POST",
        "site:a.*": lambda row: row["site"] == "a.example",
        "action:allow": lambda row: True,
        f"time:{minute}": lambda row: time <= row["time"] < time + timedelta(minutes=1),
        "time:2024-03-01T14+01:00": lambda row: row["time"].hour == 13,
        f"time:>={minute}Z": lambda row: row["time"] >= time,
        f"time:{minute}..{later:%Y-%m-%dT%H:%M}": lambda row: time <= row["time"] < later,
    }


def rows_of(requests):
    return [
        row | dict(zip(("path", "query"), row["url"].partition("?")[::2], strict=True))
        for row in requests.to_dicts()
    ]


@pytest.mark.parametrize("seed", range(3))
def test_answers_agree_with_a_scan(requests, dataset, seed):
    rng, rows = random.Random(seed), rows_of(requests)
    mixed = (random_query(rng, lambda: rng.choice([*clauses(rng).items()]), depth=2)[::2] for _ in range(40))
    for query, holds in [*clauses(rng).items(), *mixed]:
        wanted = list(filter(holds, rows))
        found = answer(
            dataset, Search(query, rank=rng.choice(["tfidf", "cosine", "jaccard", "tail"]), limit=1000)
        )
        assert sorted(each.id for each in found.requests) == sorted(row["id"] for row in wanted), query
        timeline = found.matches.timeline
        steps = Counter(
            (row["time"] - timeline.start).total_seconds() // timeline.step_seconds for row in wanted
        )
        assert Counter(dict(enumerate(timeline.allow))) == steps
        for each in found.matches.commonest:
            counts = Counter(str(row[each.field] or "") for row in wanted)
            assert each.distinct == len(counts)
            assert each.values == [(value, counts[value]) for value, _ in each.values]
            assert [count for _, count in each.values] == [count for _, count in counts.most_common(5)]


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        (("referer", "in", [""]), lambda row: not row["referer"]),
        (("path", "prefix", ["/shop", "/a"]), lambda row: row["path"].startswith(("/shop", "/a"))),
        (("user_agent", "contains", ["Chrome/", "curl"]), lambda row: "/" in (row["user_agent"] or "")),
        (
            ("query", "regex", [f"^({re.escape('page=7&')}|q)"]),
            lambda row: row["query"].startswith(("page=7", "q")),
        ),
        (
            ("ip", "cidr", ["192.0.2.0/24", "fe80::/10"]),
            lambda row: row["ip"].startswith(("192.0.2.", "fe80")),
        ),
    ],
)
@pytest.mark.parametrize("negated", [False, True])
def test_a_rule_matches_what_its_conditions_say(requests, dataset, condition, holds, negated):
    fields = {
        "id": "r",
        "incident": "i",
        "action": "block",
        "since": START,
        "until": START,
        "coverage": 1,
        "collateral": 0,
    }
    dataset.segments[0].rules = {
        "r": Rule(site="a.example", match=[Condition(*condition, negated)], **fields)
    }
    wanted = [row["site"] == "a.example" and holds(row) != negated for row in rows_of(requests)]
    assert dataset.segments[0].match("rule:r").selection.mask.tolist() == wanted


@pytest.mark.parametrize(
    ("query", "position", "cause"),
    [
        ("a useragent:x", 3, "did you mean user_agent"),
        ("status:abc", 8, "takes a number"),
        ("status: 200", 8, "expected a value"),
        ("a ip:192.0.2.0/33", 6, "takes an address"),
        ("time:09:00", 6, "for example"),
        ("time:2024-13-01", 6, "for example"),
        ("action:deny", 8, "allow, challenge or block"),
        ("user-agent:chrome", 1, "did you mean user_agent"),
        ("useragent=curl", 1, "did you mean user_agent"),
        ("http.status:404", 1, "did you mean status"),
        ("chrome ADN curl", 8, "did you mean AND"),
        ("chrome RO curl", 8, "did you mean OR"),
        ("chrome|curl", 1, "the operators are"),
        ("user_agent:-chrome", 12, "put NOT before"),
        ("user_agent:'say x'", 12, "double quotes"),
        ("user_agent:*rome*", 12, "a star can only end"),
        ("user_agent~chrome", 1, "no regular expressions"),
        ("path>5", 6, "only numbers and times"),
        ("status >=400", 1, "without spaces"),
        ("method:GET,POST", 8, "ONE OR ANOTHER"),
        ("time:2024-03-01 12:00:00 to 12:30:00", 6, "START..END"),
        ("agent:unseen", 1, 'reason:"agent:unseen"'),
        ("rule:absent", 6, "no rule"),
    ],
)
def test_a_bad_value_gets_its_position_and_cause(dataset, query, position, cause):
    with pytest.raises(QueryError, match=cause) as caught:
        answer(dataset, Search(query))
    assert caught.value.position == position


@pytest.mark.parametrize(
    "query", ["status:403", "method:GOT", "user_agent:page", "chrome/121", "ip:192.0.2.2"]
)
def test_numbers_labels_and_other_fields_words_are_not_corrected(dataset, query):
    found = answer(dataset, Search(query))
    assert (found.corrections, found.matches.total) == ([], 0)


@pytest.mark.parametrize(
    ("query", "part", "hint"),
    [
        ("shop method:PUT chrome", "method:PUT", "Values of method include "),
        ("shop NOT ua=curl7", "ua=curl7", "no field ua"),
        ("user_agent=curl", "user_agent=curl", "user_agent:curl finds a part"),
        ("shop status:404 status:500 x", "shop AND status:404 AND status:500", "never the same request"),
        ("time:2020-01-01", "time:2020-01-01", "from 2024-03-01 12:00"),
        ("shop NOT *", "NOT *", ""),
    ],
)
def test_the_part_that_matches_nothing_is_named(dataset, query, part, hint):
    (found,) = answer(dataset, Search(query)).unmatched
    assert (found.part, hint in found.hint) == (part, True), found


def test_a_robot_is_found_by_its_name_or_its_kind():
    agents = ["GPTBot/1.2", "ClaudeBot/1.0", "AhrefsBot/7.0", "Firefox/128"]
    robots = read_dataset([parse([event(user_agent=each) for each in agents]).requests], Settings())
    for query, wanted in (("robot:ai-crawler", agents[:2]), ("robot:gptbot", agents[:1])):
        assert {each.user_agent for each in answer(robots, Search(query)).requests} == set(wanted)


@pytest.mark.parametrize("order", ["requests", "bytes", "time"])
def test_groups_agree_with_a_scan_and_each_can_be_searched_for(requests, dataset, order):
    values = {
        **{
            name: lambda row, name=name: [str(row[name] or "")]
            for name in ("ip", "path", "status", "referer")
        },
        "section": lambda row: [row["path"].split("/")[1]],
        "query_key": lambda row: [pair.partition("=")[0] for pair in row["query"].split("&")],
    }
    for field, values_of in values.items():
        totals = {}
        for row in (row for row in rows_of(requests) if row["method"] == "GET"):
            for value in values_of(row):
                count, size, time = totals.get(value, (0, 0, 0))
                totals[value] = count + 1, size + (row["bytes"] or 0), time + (row["duration_ms"] or 0)
        at = ["requests", "bytes", "time"].index(order)
        wanted = sorted(totals.items(), key=lambda each: (-each[1][at], -each[1][0], each[0]))
        found = answer(dataset, Search("GET", by=field, order=order, limit=4)).grouping
        assert found.distinct == len(wanted)
        assert [
            (each.value, (each.requests, each.bytes, each.duration_ms)) for each in found.groups
        ] == wanted[:4]
        for each in found.groups:
            assert answer(dataset, Search(f"GET {field}={quoted(each.value)}")).matches.total == each.requests


def test_one_wrong_date_does_not_stretch_the_timeline():
    times = [(START + timedelta(seconds=at)).isoformat() for at in range(900)]
    requests = parse([event(time=time) for time in [*times[:9], "2001-01-01T00:00:00Z", *times[9:]]]).requests
    timeline = answer(read_dataset([requests], Settings()), Search("*")).matches.timeline
    assert (
        timeline.start,
        timeline.step_seconds,
        sum(timeline.allow + timeline.challenge + timeline.block),
    ) == (START, 5, 901)
