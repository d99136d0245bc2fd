"""A request's terms, against the standard library and the robot list's own patterns."""

import ipaddress
import re
from random import Random

import crawleruseragents
import pytest

from tailsift.engine.terms.known_robots import known_robots
from tailsift.engine.terms.urls import TRACKING_KEYS
from tests.engine.driving import FIREFOX, readings, request, run


def terms_of(field, values, *kinds):
    """For each value of a field, the texts of its terms of each kind."""
    verdicts = run([request(**{field: value}) for value in values], terms=True).verdicts
    for verdict in verdicts:
        pairs = [reading["term"].split(":", 1) for reading in verdict["terms"]]
        yield [[text for label, text in pairs if label == kind] for kind in kinds]


def scrambles(seed, pieces, most, count=600):
    chance = Random(seed)
    return ["".join(chance.choices(pieces, k=chance.randrange(most))) for _ in range(count)]


def test_every_field_is_a_term():
    fields = {"protocol": "HTTP/2.0", "status": 404, "country": "FR", "asn": 64500, "ja4": "t13d_a_b"}
    fields |= {"headers": "host,accept", "method": "POST", "referer": "https://example.com/a?b"}
    fields |= {"ip": "192.0.2.1", "user_agent": FIREFOX}
    (found,) = readings([request(**fields)])
    assert {f"{name}:{value}" for name, value in fields.items()} <= found.keys()


def test_the_same_text_in_two_fields_is_two_terms():
    found = readings([request(url="/FR/FR?FR", country="FR", ja4="FR")] * 2)[-1]
    assert [found[f"{kind}:FR"]["tf"] for kind in ("section", "segment", "query_key", "country")] == [2] * 4


def test_addresses_and_their_networks():
    chance, texts = Random(1), ["::", "::1", "1::", "0.0.0.0", "255.255.255.255", "64:ff9b::192.0.2.1"]
    for _ in range(150):
        four = ipaddress.IPv4Address(chance.getrandbits(32))
        groups = (chance.choice([0, 0, chance.getrandbits(chance.choice([4, 8, 16]))]) for _ in range(8))
        six = ipaddress.IPv6Address(":".join(f"{group:x}" for group in groups))
        texts += [str(four), f"::ffff:{four}", f"::FFFF:{int(four) >> 16:x}:{int(four) & 0xFFFF:x}"]
        texts += [str(six), six.exploded.upper()]
    for text, found in zip(texts, terms_of("ip", texts, "ip", "network", "wide_network"), strict=True):
        address = ipaddress.ip_address(text)
        address = getattr(address, "ipv4_mapped", None) or address
        widths = (32, 24, 16) if address.version == 4 else (64, 48, 32)
        networks = [ipaddress.ip_network((address, width), strict=False) for width in widths]
        assert [ipaddress.ip_network(term) for (term,) in found] == networks, text


def test_what_is_no_address_is_a_term_as_it_stands():
    texts = ["host.example", "unix:", "1.2.3", "1.2.3.4.5", "1.2.3.256", "1..2.3", "12345::", "1::2::3", "é"]
    texts += ["1:2:3:4:5:6:7", "1:2:3:4:5:6:7:8:9", "1:2:3:4:5:6:7:1.2.3.4", "1.2.3.4:80", "f" * 200, ":::"]
    assert list(terms_of("ip", texts, "ip", "network")) == [[[text], []] for text in texts]


def plain_url_terms(url):
    path, _, query = url.partition("?")
    segments = [segment for segment in path.split("/") if segment]
    template = "/".join(
        "*" if len(segment.encode()) > 20 or re.search(r"[0-9%,]|-.*-", segment) else segment
        for segment in path.split("/")
    )
    kept = [pair for pair in query.split("&") if pair and not pair.startswith(tuple(TRACKING_KEYS))]
    keys = [pair.partition("=")[0] for pair in kept[:4]]
    whole = f"{path}?{'&'.join(kept)}" if kept else url if query else ""
    kinds = [template], segments[:1], segments[1:4], keys
    return [list(dict.fromkeys(filter(None, texts))) for texts in kinds], path, whole


def test_url_tokens_and_templates():
    pieces = [*"////??&&==-,", "shop", "a", "42", "%20", "é", '"', "long_name_", "utm_source", "gclid", "_ga"]
    urls = ["/shop/4711/reviews?page=2&utm_source=x", *scrambles(2, pieces, 20)]
    kinds = "template", "section", "segment", "query_key", "path", "url"
    for url, (*tokens, paths, wholes) in zip(urls, terms_of("url", urls, *kinds), strict=True):
        plain_tokens, path, whole = plain_url_terms(url)
        assert tokens == plain_tokens, url
        assert path in paths or not path, url
        assert wholes == ([whole] if whole else []), url


def test_the_host_of_a_referer():
    referers = ["https://a.example/b?c", "android-app://com.example", "a.example/page", "a/éé", "//a?b/c"]
    referers += scrambles(3, [*"//?:", "//", "https://", "a.example", "é", "中"], 7)
    for referer, (hosts,) in zip(referers, terms_of("referer", referers, "referer_host"), strict=True):
        assert hosts == re.findall(r"^[^/]*//([^/?]+)", referer), referer


WEBKIT = "AppleWebKit/537.36 (KHTML, like Gecko)"
CHROME = f"{WEBKIT} Chrome/126.0.0.0 Safari/537.36"
IPHONE = f"Mozilla/5.0 (iPhone; CPU iPhone OS 17_5 like Mac OS X) {WEBKIT}"
BROWSERS = {
    FIREFOX: "Firefox Firefox/128 Linux",
    f"Mozilla/5.0 (Windows NT 10.0; Win64; x64) {CHROME}": "Chrome Chrome/126 Windows",
    f"Mozilla/5.0 (Windows NT 10.0; Win64; x64) {CHROME} Edg/125.0.1": "Edg Edg/125 Windows",
    f"Mozilla/5.0 (Macintosh; Intel Mac OS X 10_15_7) {CHROME} OPR/111.0": "OPR OPR/111 Macintosh",
    f"Mozilla/5.0 (X11; CrOS x86_64 14541.0.0) {CHROME}": "Chrome Chrome/126 CrOS",
    f"Mozilla/5.0 (Linux; Android 9; CUBOT X19; wv) Version/4.0 {CHROME}": "Chrome Chrome/126 Android",
    f"Mozilla/5.0 (Android 14) SamsungBrowser/25.0 {CHROME}": "SamsungBrowser SamsungBrowser/25 Android",
    f"{IPHONE} Version/17.5 Mobile/15E148 Safari/604.1": "Version Version/17 iPhone",
    f"{IPHONE} CriOS/126.0.6478.54 Mobile/15E148 Safari/604.1": "CriOS CriOS/126 iPhone",
    "Mozilla/5.0 (compatible; MSIE 9.0; Windows NT 6.1; Trident/5.0)": "MSIE MSIE 9 Windows",
    "ExampleApp/3.2": "",
    "": "",
}


def test_browser_version_and_platform():
    names = [*BROWSERS] * 2  # the second time, from what the batch has already read
    found = terms_of("user_agent", names, "browser", "version", "platform")
    assert [" ".join(text for kind in kinds for text in kind) for kinds in found] == [*BROWSERS.values()] * 2


def robots_named(names):
    return [verdict.get("robot") for verdict in run([request(user_agent=name) for name in names]).verdicts]


def test_browsers_are_no_robots():
    assert set(robots_named([*BROWSERS, None, "my curl", "Googlebo"])) == {None}


def test_robots_are_named_as_their_own_patterns_would_name_them():
    """Where several match, the longest match is the most specific. Patterns with wildcards are left out."""
    entries = crawleruseragents.CRAWLER_USER_AGENTS_DATA
    plain = [entry for entry in entries if not re.search(r"(?<!\\)[*+]", entry["pattern"])]
    assert len(plain) > 0.99 * len(entries)
    patterns = [re.compile(entry["pattern"]) for entry in plain]
    spellings = {robot.name: robot.spellings for robot in known_robots()}
    examples = [example for entry in plain for example in entry["instances"]]
    named = dict(zip(examples, robots_named(examples), strict=True))
    assert [example for example, name in named.items() if name is None] == []
    for example in Random(4).sample(examples, 400):
        matches = [match[0] for pattern in patterns if (match := pattern.search(example))]
        longest = max(matches, key=len)
        assert any(spelling.lstrip("^") in longest for spelling in spellings[named[example]]), example


@pytest.mark.parametrize(
    ("name", "robot"),
    [
        ("Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)", "Googlebot"),
        ("Googlebot-Image/1.0", "Googlebot-Image"),
        ("FeedFetcher-Google; (+http://www.google.com/feedfetcher.html)", "Feedfetcher-Google"),
        (f"Mozilla/5.0 {WEBKIT}; compatible; ClaudeBot/1.0", "ClaudeBot"),
        ("curl/8.5.0", "curl"),
    ],
)
def test_a_robot_has_its_usual_name(name, robot):
    assert robots_named([name]) == [robot]


def test_hostile_text_in_every_field_stays_text():
    pieces = [*'"\\/?&=:.\n\r\t\0\x1b\x7f', "é", "\u2028", "😀", '"},{"', "Chrome/", "bot)", "x" * 70]
    fields = "id", "site", "ip", "method", "url", "referer", "user_agent", "country", "ja4", "headers"
    columns = [scrambles(seed, pieces, 12, 400) for seed in range(len(fields))]
    requests = [request(**dict(zip(fields, values, strict=True))) for values in zip(*columns, strict=True)]
    result = run(requests, terms=True, ceilings={"user_agent": 1}, state={"shards": 1})
    for each, verdict in zip(requests, result.verdicts, strict=True):
        assert [verdict[name] for name in fields[:3]] == [each[name] for name in fields[:3]]
        assert f"user_agent:{each['user_agent']}" in [reading["term"] for reading in verdict["terms"]]
