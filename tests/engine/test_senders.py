"""What the operator decides: robot policies, allowlists, ceilings and count-only."""

import ipaddress
import json
from random import Random

import pytest

from tailsift.crawler_lists import CRAWLER_LISTS
from tailsift.engine.sender_policies import spared_conditions
from tailsift.engine.verification import crawler_lists
from tailsift.errors import TailsiftError
from tailsift.settings import load_settings
from tests.engine.driving import (
    ATTACK_START,
    FIREFOX,
    MINUTE,
    attacked,
    calm,
    merged,
    request,
    run,
    share_stopped,
)

GOOGLEBOT = "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)"
BINGBOT = "Mozilla/5.0 (compatible; bingbot/2.0; +http://www.bing.com/bingbot.htm)"
FEEDFETCHER = "FeedFetcher-Google; (+http://www.google.com/feedfetcher.html)"


def named(*names, **robots):
    return run([request(user_agent=name) for name in names], robots=robots).actions


def welcomed(requests, **sections):
    """Which requests skip the judge. After the first, a ceiling stops all others."""
    actions = run([request(), *requests], ceilings={"method": 1}, **sections).actions
    return [action == "allow" for action in actions[1:]]


def test_by_default_no_robot_is_refused_for_its_name():
    assert set(named("GPTBot/1.2", "curl/8.5.0", "AhrefsBot/7.0", GOOGLEBOT)) == {"allow"}


def test_a_policy_by_name_outranks_one_by_kind():
    robots = {"block": ["ai-crawler"], "challenge": ["ccbot", "curl"], "allow": ["ChatGPT-User"]}
    names = "GPTBot/1.2", "CCBot/2.0", "ChatGPT-User/1.0", "curl/8.5.0", "Wget/1.21", FIREFOX
    assert named(*names, **robots) == ["block", "challenge", "allow", "challenge", "allow", "allow"]


def test_a_robot_of_two_kinds_gets_the_milder_policy():
    assert named("AI2Bot", block=["ai-crawler"]) == named("AI2Bot", block=["academic"]) == ["block"]
    assert named("AI2Bot", block=["academic"], challenge=["ai-crawler"]) == ["challenge"]
    assert named("AI2Bot", block=["ai-crawler"], allow=["academic"]) == ["allow"]


def test_a_refused_robot_has_a_reason_and_an_incident():
    result = run(
        [request(second, user_agent="GPTBot/1.2") for second in range(5)], robots={"block": ["GPTBot"]}
    )
    closed = result.incidents[-1]
    assert (closed["state"], closed["blocked"]) == ("close", 5)
    assert (closed["kind"], closed["description"]) == ("scan", "The settings refuse GPTBot (5 requests).")
    for verdict in result.verdicts:
        assert (verdict["robot"], verdict["incident"]) == ("GPTBot", closed["id"])
        assert verdict["reasons"][0]["term"] == "user_agent:GPTBot/1.2"


def test_a_name_that_is_not_on_the_list_is_an_error():
    with pytest.raises(TailsiftError, match="'gtpbot', which is no known robot"):
        named(FIREFOX, block=["GTPBot"])


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"robots.allow": "GPTBot", "robots.block": "gptbot"}, "'gptbot' is in two"),
        ({"robots.bing_ranges": "bing.example"}, "'bing.example', which is no address"),
        ({"allow.addresses": "10.0.0.0/33"}, "'10.0.0.0/33', which is no address"),
        ({"allow.paths": "health"}, "start with a slash"),
        ({"allow.user_agents": [" "]}, "would allow everyone"),
    ],
)
def test_a_mistaken_list_is_named(flags, words):
    with pytest.raises(TailsiftError, match=words):
        load_settings(None, flags, {})


@pytest.mark.parametrize("allow", [[], ["search-engine", "feed-reader"]])
def test_a_search_engine_needs_both_its_name_and_its_address(allow):
    cases = {
        (GOOGLEBOT, "66.249.66.1"): True,
        (GOOGLEBOT, "::ffff:66.249.66.1"): True,
        (GOOGLEBOT, "2001:4860:4801:10::1"): True,
        ("Mozilla/5.0 (compatible; Google-InspectionTool/1.0;)", "66.249.66.1"): True,
        (FEEDFETCHER, "74.125.210.1"): True,
        (BINGBOT, "157.55.39.1"): True,
        (GOOGLEBOT, "192.0.2.1"): False,
        (GOOGLEBOT, "157.55.39.1"): False,
        (GOOGLEBOT, "crawl-66-249-66-1.googlebot.com"): False,
        (FEEDFETCHER, "192.0.2.1"): False,
        (BINGBOT, "66.249.66.1"): False,
        (FIREFOX, "66.249.66.1"): False,
        ("Mozilla/5.0 (compatible; Google-Apps-Script)", "66.249.66.1"): False,
    }
    found = welcomed([request(user_agent=name, ip=ip) for name, ip in cases], robots={"allow": allow})
    assert dict(zip(cases, found, strict=True)) == cases


def test_allowing_a_crawler_does_not_allow_whoever_borrows_its_name():
    real = {
        "GPTBot/1.2": "20.171.207.9",
        "OAI-SearchBot/1.0": "51.8.102.9",
        "ClaudeBot/1.0": "216.73.216.9",
        "PerplexityBot/1.0": "18.97.9.97",
        "CCBot/2.0": "2600:1f28:365:80b0::9",
    }
    cases = [(name, ip) for name in real for ip in (*real.values(), "192.0.2.1")]
    requests = [request(user_agent=name, ip=ip) for name, ip in cases]
    assert welcomed(requests, robots={"allow": ["ai-crawler"]}) == [real[name] == ip for name, ip in cases]
    assert not any(welcomed(requests))


def test_rules_spare_an_allowed_crawler_by_its_addresses_if_they_are_known():
    addresses, names = spared_conditions(load_settings(None, {"robots.allow": "GPTBot,PetalBot"}, {}))
    assert ("20.171.206.0/23" in addresses.values, names.values) == (True, ["PetalBot"])


def test_every_list_of_addresses_vouches_for_a_known_robot():
    assert set(crawler_lists()) == {None, *CRAWLER_LISTS}


def test_the_real_one_can_be_refused_too():
    requests = [request(user_agent=GOOGLEBOT, ip=ip) for ip in ("66.249.66.1", "192.0.2.1")]
    assert run(requests, robots={"block": ["Googlebot"]}).actions == ["block", "block"]


def test_the_built_in_ranges_hold_the_crawlers_and_not_the_hosted_code(shared):
    def ends(name):
        text = (shared / "crawlers" / name).read_text()
        listed = (
            text.split() if name.endswith("txt") else [min(p.values()) for p in json.loads(text)["prefixes"]]
        )
        return [str(ipaddress.ip_network(network)[end]) for network in listed for end in (0, -1)]

    google = ends("googlebot.json") + ends("googlesc.json")
    assert all(welcomed([request(user_agent=GOOGLEBOT, ip=ip) for ip in google]))
    assert all(welcomed([request(user_agent=BINGBOT, ip=ip) for ip in ends("bing-ipv4.txt")]))
    hosted = ends("user-triggered-fetchers.json")
    assert not any(welcomed([request(user_agent=GOOGLEBOT, ip=ip) for ip in hosted]))


def test_a_swarm_that_borrows_googlebots_name_is_stopped_and_the_real_one_is_not():
    chance = Random(1)
    pages = sorted({each["url"] for each in calm() if "." not in each["url"]})

    def crawl(label, seconds, address):
        return [
            request(second, label=label, user_agent=GOOGLEBOT, ip=address(), url=chance.choice(pages))
            for second in seconds
        ]

    real = crawl("real", range(0, 40 * MINUTE, 5), lambda: f"66.249.66.{chance.randrange(20)}")
    seconds = [ATTACK_START + number / 5 for number in range(1500)]
    fake = crawl("fake", seconds, lambda: str(ipaddress.ip_address(chance.randrange(80 << 24, 120 << 24))))
    requests = merged(calm(), real, fake)
    result = run(requests)
    actions = result.actions
    assert share_stopped(requests, actions, "fake") > 0.8
    assert share_stopped(requests, actions, "real") == 0
    assert result.rules
    for rule in result.rules:
        assert any(each["not"] and "66.249.64.0/19" in each["values"] for each in rule["match"])


def test_allowed_addresses_are_those_that_ipaddress_finds_in_the_networks():
    chance, networks = Random(2), []
    for version, bits in ((ipaddress.IPv4Network, 32), (ipaddress.IPv6Network, 128)):
        for _ in range(30):
            networks.append(version((chance.getrandbits(bits), chance.randint(4, bits)), strict=False))
    networks += [ipaddress.ip_network("10.0.0.0/8"), ipaddress.ip_network("10.1.0.0/16")]
    addresses = [
        network[end] + step for network in networks for end, step in ((0, 0), (0, -1), (-1, 0), (-1, 1))
    ]
    found = welcomed(
        [request(ip=str(each)) for each in addresses], allow={"addresses": [*map(str, networks)]}
    )
    assert found == [any(address in network for network in networks) for address in addresses]


def test_allowed_paths_are_prefixes_that_cannot_be_climbed_out_of():
    cases = {"/api/x": True, "/api/?a=..": True, "/health": True, "/healthy": True, "/api": False}
    cases |= dict.fromkeys(["/x/api/", "/x?/api/", "/api/../x", "/api/%2E%2e/x", "/api/.%2e/x", ""], False)
    found = welcomed([request(url=url) for url in cases], allow={"paths": ["/api/", "/health"]})
    assert dict(zip(cases, found, strict=True)) == cases


def test_allowed_names_are_plain_parts_of_the_name():
    names = ["Our.Monitor/1", "x Our.Monitor", "OurXMonitor", "our.monitor", None]
    found = welcomed([request(user_agent=name) for name in names], allow={"user_agents": ["Our.Monitor"]})
    assert found == [True, True, False, False, False]


def test_an_allowlist_outranks_a_robot_policy():
    requests = [request(user_agent="GPTBot", url=url) for url in ("/robots.txt", "/")]
    assert run(requests, robots={"block": ["GPTBot"]}, allow={"paths": ["/robots.txt"]}).actions == [
        "allow",
        "block",
    ]


def test_rules_spare_the_allowlists():
    allow = {"addresses": ["198.51.100.7"], "paths": ["/api/"], "user_agents": ["OurMonitor"]}
    result = run(attacked(), allow=allow)
    assert share_stopped(attacked(), result.actions, "lone scraper") == 0
    assert result.rules
    for rule in result.rules:
        spared = {(each["field"], value) for each in rule["match"] if each["not"] for value in each["values"]}
        assert {("ip", "198.51.100.7"), ("path", "/api/"), ("user_agent", "OurMonitor")} <= spared


@pytest.mark.parametrize(
    ("field", "term"),
    [
        ("ip", "192.0.2.1"),
        ("network", "192.0.2.0/24"),
        ("country", "FR"),
        ("version", "Firefox/128"),
        ("template", "/shop/*"),
        ("query_key", "page"),
        ("status", "404"),
    ],
)
def test_a_ceiling_challenges_what_is_past_it_until_the_window_ends(field, term):
    fields = {"url": "/shop/1?utm_id=1&page=2", "country": "FR", "status": 404}
    other = request(250, ip="203.0.113.1", user_agent="", country="DE", status=200)
    requests = [request(second, **fields) for second in range(200, 330, 20)]
    verdicts = run([*requests[:3], other, *requests[3:]], ceilings={field: 3}).verdicts
    assert [each["action"] for each in verdicts] == ["allow"] * 4 + ["challenge"] * 2 + ["allow"] * 2
    assert (verdicts[4]["reasons"][0]["term"], verdicts[4]["reasons"][0]["tf"]) == (f"{field}:{term}", 4)


def test_count_only_says_what_it_would_do_and_does_nothing():
    policy = {"robots": {"block": ["GPTBot"]}}
    requests = [request(user_agent="GPTBot"), *attacked()]
    acting, counting = run(requests, **policy), run(requests, judge={"count_only": True}, **policy)
    assert (set(counting.actions), counting.rules) == ({"allow"}, [])
    assert [each.get("intended", "allow") for each in counting.verdicts] == acting.actions
    assert counting.incidents == acting.incidents
    assert acting.rules


def test_with_no_harm_accepted_every_verdict_allows():
    assert set(run(attacked(), judge={"harm": 0}).actions) == {"allow"}
