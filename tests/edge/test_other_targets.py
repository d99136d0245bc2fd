"""The export for Cloudflare, read by its expression parser, and what holds for every target."""

import ipaddress
import json
import re
import time
from collections import Counter
from random import Random

import pytest

from tailsift.edge.exports import anubis, cloudflare, haproxy, nginx
from tailsift.edge.exports.common import Options
from tailsift.edge.exports.networks import address_pattern
from tailsift.engine.terms.urls import ASSET_PATTERN
from tests.edge.samples import (
    ASSETS,
    CLIMBING,
    DISGUISED_PAGES,
    NOT_RESPELT,
    RESPELT,
    UNDER_API,
    closing_login,
    holds,
    hostile_case,
    resolved,
    rule,
    sparing_api,
)
from tests.edge.servers import Request, library
from tests.engine.driving import attacked, run


def cloudflare_test(rules, plan, normalises=False):
    """The real parser must take each expression. It cannot run one, so that is done as Python."""
    parse = library("octorules_wirefilter").parse_expression
    text, left_out = cloudflare.write(rules, Options(plan=plan))
    expressions = [each["expression"] for each in json.loads(text)["rules"]]
    for expression in expressions:
        assert len(expression) <= 4096
        assert parse(expression).get("error") is None, expression
    code = [compile(_as_python(expression), "expression", "eval") for expression in expressions]

    def test(request):
        path, _, query = request.url.partition("?")
        texts = {"http_host": request.host, "http_request_method": request.method}
        texts |= {"raw_http_request_uri_path": path, "raw_http_request_uri_query": query}
        texts["http_request_uri_path"] = resolved(path) if normalises else path
        texts |= {"http_referer": request.referer, "http_user_agent": request.user_agent}
        names = {name: text.encode() for name, text in texts.items()} | {
            "http_request_timestamp_sec": time.time(),
            "within": lambda text: any(
                ipaddress.ip_address(request.ip) in ipaddress.ip_network(each) for each in text.split()
            ),
            "lower": bytes.lower,
            "starts_with": bytes.startswith,
            "ends_with": bytes.endswith,
            "search": re.search,
        }
        return any(eval(each, names) for each in code)

    return None if left_out else test


def _as_python(expression):
    string, value = r'"(?:[^"\\]|\\.)*"', r"(?:lower\()?[a-z_]+(?:\.[a-z_]+)+(?:\)(?= [icm]))?"
    forms = {
        r"ip\.src in \{([^}]*)\}": lambda networks: f"within({networks!r})",
        rf'({value}) matches r("[^"]*")': lambda name, text: f"search(rb{text}, {name.replace('.', '_')})",
        rf"({value}) contains ({string})": lambda name, text: f"b{text} in {name.replace('.', '_')}",
        rf"in \{{((?:{string} ?)+)\}}": lambda texts: f"in [b{', b'.join(re.findall(string, texts))}]",
        f"({string})": lambda text: f"b{text}",
        r"([a-z_.]+)": lambda word: {"eq": "==", "ne": "!=", "lt": "<"}.get(word, word.replace(".", "_")),
    }

    def rewritten(found):
        return next(
            form(*hit.groups()) for key, form in forms.items() if (hit := re.fullmatch(key, found[0]))
        )

    return re.sub("|".join(forms), rewritten, expression)


def cases(fields, count=250):
    rules, requests = hostile_case(Random(1), count, fields)
    for each in rules:
        yield each, [one for one in requests if each.site in one.host.lower()]


def test_a_networks_pattern_matches_its_addresses_alone():
    chance = Random(2)

    def sparse():
        return sum(chance.choice([0, 0, 1, 0x10, 0xABC, 0xF00F]) << 16 * place for place in range(8))

    for _ in range(400):
        kind, bits, draw = chance.choice(
            [(ipaddress.IPv6Network, 128, sparse)] * 3 + [(ipaddress.IPv4Network, 32, lambda: sparse() >> 96)]
        )
        network = kind((draw(), chance.randint(0, bits)), strict=False)
        pattern, first, mask = re.compile(address_pattern(network)), int(network[0]), int(network.hostmask)
        inside = [first | draw() & mask for _ in range(10)]
        for number in inside + [each ^ 1 << chance.randrange(bits) for each in inside]:
            address = kind(number)[0]
            assert bool(pattern.search(str(address))) == (address in network), (network, address)
        assert not pattern.search("1.2.3.4" if bits == 128 else "::1")


@pytest.mark.parametrize("plan", ["business", "free"])
def test_cloudflare_takes_hostile_text_as_text_and_never_matches_more(plan):
    seen = Counter()
    for each, requests in cases(["user_agent", "referer", "path", "query", "ip", "method"]):
        has_regex = any(one.op == "regex" for one in each.match)
        if (test := cloudflare_test([each], plan)) is None:
            assert (plan, has_regex) == ("free", True)
            continue
        for request in (one for one in requests if ":" not in one.host):
            assert test(request) <= holds(each, request), (each, request)
            assert test(request) == holds(each, request) or (plan == "free" and has_regex), (each, request)
            seen[test(request)] += 1
    assert min(seen[True], seen[False]) > 600


def test_the_engines_rules_fit_a_free_plan():
    requests = [
        Request(each["ip"], each["url"], each["user_agent"], each["referer"] or "", each["method"])
        for each in attacked()[::20]
    ]
    for record in {
        each["id"]: each for each in run(attacked()).rules if each["until"] > each["from"]
    }.values():
        each = rule(*(tuple(condition.values()) for condition in record["match"]))
        wanted = [holds(each, request) for request in requests]
        assert any(wanted)
        assert list(map(cloudflare_test([each], "free"), requests)) == wanted


@pytest.mark.parametrize("target", ["free", "business"])
def test_the_guard_for_assets_spares_no_page_in_disguise(target):
    guarded = rule(("path", "regex", [ASSET_PATTERN], True))
    test = cloudflare_test([guarded], target)
    assert [url for url in DISGUISED_PAGES + ASSETS if test(Request(url=url))] == DISGUISED_PAGES


@pytest.mark.parametrize("plan", ["free", "business"])
def test_no_path_climbs_out_of_an_allowed_folder(plan):
    test = cloudflare_test([sparing_api()], plan)
    assert [url for url in CLIMBING + UNDER_API if test(Request(url=url))] == CLIMBING


def test_no_spelling_of_a_path_escapes_a_prefix():
    test = cloudflare_test([closing_login()], "free", normalises=True)
    assert [url for url in RESPELT + NOT_RESPELT if test(Request(url=url))] == RESPELT


def test_cloudflare_gets_at_most_64_regular_expressions_in_one_expression():
    patterns = [f"^/{number}$" for number in range(70)]
    for rules in (
        [rule(("referer", "regex", patterns))],
        [rule(("referer", "regex", patterns[at : at + 10]), id=str(at)) for at in range(0, 70, 10)],
    ):
        written = json.loads(cloudflare.write(rules, Options(plan="business")).text)["rules"]
        counts = [each["expression"].count(" matches ") for each in written]
        assert (sum(counts), max(counts) <= 64) == (70, True)
    whole = cloudflare.write([rule(("referer", "regex", patterns, True))], Options(plan="business"))
    assert "64 regular expressions" in whole.left_out["r"]


def test_cloudflare_packs_short_rules_splits_long_ones_and_stops_at_the_plans_limit():
    short = [rule(("ip", "cidr", [f"192.0.2.{number}"]), id=str(number)) for number in range(100)]
    assert len(json.loads(cloudflare.write(short, Options()).text)["rules"]) == 2
    names = [f"Browser/{number}." for number in range(200)]
    test = cloudflare_test([rule(("user_agent", "contains", names), ("method", "in", ["GET"]))], "free")
    assert all(test(Request(user_agent=name)) for name in names)
    assert not test(Request(user_agent=names[-1], method="POST"))
    long = [rule(("path", "in", [f"/{number}" * 1500]), id=str(number)) for number in range(7)]
    assert cloudflare.write(long, Options()).left_out == dict.fromkeys(
        "56", "the 5 rules of the free plan are full"
    )


@pytest.mark.parametrize("target", [nginx, haproxy, anubis, cloudflare])
@pytest.mark.parametrize(
    "condition",
    [
        ("status", "in", ["200"]),
        ("ja4", "in", ["t13d"], True),
        ("path", "in", [], True),
        ("path", "cidr", ["10.0.0.0/8"]),
        ("ip", "prefix", ["10."]),
        ("ip", "cidr", ["10.0.0.0/8", "1; default 1"], True),
        ("path", "regex", ["("]),
        ("path", "regex", ["a(?=b)"]),
        ("path", "regex", ["[[:alpha:]]"]),
        ("path", "regex", ["((a{99}){99}){99}"]),
        ("path", "regex", ["(" * 2000 + ")" * 2000]),
        ("user_agent", "in", [" " * 5000], True),
    ],
    ids=lambda condition: repr(condition)[:40],
)
def test_what_cannot_be_said_leaves_the_whole_rule_out(target, condition):
    sound = rule(("method", "in", ["PUT"]), id="sound")
    text, left_out = target.write([rule(("method", "in", ["GET"]), condition), sound], Options())
    assert list(left_out) == ["r"]
    assert text == target.write([sound], Options()).text


@pytest.mark.parametrize("target", [nginx, haproxy, anubis, cloudflare])
def test_an_addresss_zone_is_dropped(target):
    export = target.write([rule(("ip", "cidr", ['fe80::1%x";evil']))], Options())
    assert "fe80" in export.text
    assert "evil" not in export.text
