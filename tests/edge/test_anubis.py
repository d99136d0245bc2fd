"""Real Anubis, set up as the docs say: as a proxy, in subrequest mode, and chosen by nginx."""

import contextlib
import gzip
import hashlib
import itertools
import json
import re
from collections import Counter
from random import Random
from urllib.parse import urlencode

import pytest

from tailsift.edge.exports import anubis, nginx
from tailsift.edge.exports.common import Options
from tailsift.engine.terms.urls import ASSET_PATTERN
from tests.broker import HOST, free_ports
from tests.conftest import ROOT
from tests.edge.samples import (
    ASSETS,
    CLIMBING,
    DISGUISED_PAGES,
    NOT_RESPELT,
    RESPELT,
    UNDER_API,
    action_of,
    hostile_case,
    rule,
)
from tests.edge.servers import DEPLOY, Nginx, Request, program, running
from tests.engine.driving import attacked, run

NO_REFERER = ("referer", "in", [""])
CLOSED = "satisfy any; deny all; proxy_pass http://site;"
both_modes = pytest.mark.parametrize("mode", ["proxy", "subrequest"])


def recipe(title):
    return re.search(rf"```nginx\n(# {title}.*?)```", (ROOT / "docs/blockers.md").read_text(), re.S)[1]


@contextlib.contextmanager
def serving(folder, mode, rules):
    text, left_out = anubis.write(rules, Options())
    assert text.isascii()
    assert not left_out
    if mode == "chosen":
        text = '[{name: everyone, path_regex: ".*", action: CHALLENGE}]'
    (folder / "tailsift.yaml").write_text(text)
    with serving_its_file(folder, mode, rules) as client:
        yield client


@contextlib.contextmanager
def serving_its_file(folder, mode, rules=()):
    """Gives a client of nginx, which is in front of Anubis. A second server in nginx is the site."""
    port, site = free_ports(2)
    policy = (DEPLOY / "anubis.yaml").read_text()
    (folder / "policy.yaml").write_text(re.sub("/etc/anubis|/var/lib/anubis", str(folder), policy))
    locations = {
        "proxy": "location / { proxy_pass http://anubis; proxy_set_header Host $host;"
        " proxy_set_header X-Real-IP $remote_addr; }",
        "subrequest": recipe("Anubis in subrequest").replace(
            "://site;", f"://site; location /inner {{ {CLOSED} }}"
        )
        + f"location /outer {{ {CLOSED} }}",
        "chosen": recipe("nginx chooses"),
    }
    http = f"upstream anubis {{ server {HOST}:{port}; }} upstream site {{ server {HOST}:{site}; }}"
    http += f"server {{ listen {HOST}:{site}; return 200 served; }}"
    environment = {"BIND": f"{HOST}:{port}", "METRICS_BIND": f"{HOST}:0", "POLICY_FNAME": "policy.yaml"}
    environment["TARGET"] = " " if mode == "subrequest" else f"http://{HOST}:{site}"
    environment["ED25519_PRIVATE_KEY_HEX"] = "12" * 32
    with (
        running([program("anubis")], folder / "anubis.out", port, cwd=folder, env=environment),
        Nginx(folder, http=http, site=locations[mode]).serving(nginx.write(rules, Options()).text) as client,
    ):
        yield client


def in_a_browser(request, cookie=""):
    return request._replace(more=(*request.more, ("Accept-Encoding", "gzip"), ("Cookie", cookie)))


def actions(folder, mode, rules, requests):
    with serving(folder, mode, rules) as client:
        return [client.action(in_a_browser(each)) for each in requests]


def cookies_of(answer):
    return "; ".join(re.findall(r"^[^=]+=[^;]+", answer.headers["set-cookie"], re.M))


def solved(client, request):
    """Does what the challenge's script does, and returns the cookies."""
    page = client.ask(in_a_browser(request))
    assert page.status == 429
    given = re.search(rb'id="anubis_challenge".*?>(.*?)</script>', gzip.decompress(page.body), re.S)[1]
    challenge = json.loads(given)["challenge"]
    for nonce in itertools.count():
        digest = hashlib.sha256(f"{challenge['randomData']}{nonce}".encode()).hexdigest()
        if digest.startswith("0" * challenge["difficulty"]):
            break
    query = {
        "id": challenge["id"],
        "response": digest,
        "nonce": nonce,
        "redir": request.url,
        "elapsedTime": 9,
    }
    url = f"/.within.website/x/cmd/anubis/api/pass-challenge?{urlencode(query)}"
    redeeming = request._replace(url=url, referer=f"http://{request.host}{request.url}")
    answer = client.ask(in_a_browser(redeeming, cookies_of(page)))
    assert answer.status == 302
    return cookies_of(answer)


@pytest.mark.parametrize("mode", ["proxy", "subrequest", "chosen"])
def test_one_pass_holds_for_a_rule_on_no_referer_and_for_the_rules_that_follow_it(tmp_path, mode):
    page, forbidden = Request(url="/page?a=1"), rule(("path", "in", ["/no"]), id="no")
    with serving(tmp_path, mode, [forbidden, rule(NO_REFERER, action="challenge")]) as client:
        assert client.ask(page._replace(referer="http://example.com/")).body == b"served"
        cookie = solved(client, page)
        assert client.ask(in_a_browser(page, cookie)).body == b"served"
        if mode == "subrequest":
            closed = [in_a_browser(Request(url=url), cookie) for url in ("/inner", "/outer")]
            assert [client.ask(each).status for each in closed] == [403, 403]
    refitted = [
        rule(("path", "prefix", [path]), id=path[1:], action="challenge") for path in ("/pa", "/other")
    ]
    with serving(tmp_path, mode, [forbidden, *refitted]) as client:
        requests = [page._replace(url=url) for url in ("/page", "/other", "/no")]
        assert [client.action(in_a_browser(each)) for each in requests] == ["challenge", "challenge", "block"]
        assert [client.action(in_a_browser(each, cookie)) for each in requests] == ["allow", "allow", "block"]


def test_it_starts_with_no_rules(tmp_path):
    assert actions(tmp_path, "proxy", [], [Request()]) == ["allow"]


@both_modes
def test_paths_queries_and_methods_are_read_as_the_client_sent_them(tmp_path, mode):
    cases = {  # a rule's conditions, the URLs that it stops, and those that it spares
        ("path", "in", ("/login", "/caf%C3%A9")): (
            ["/login", "/login?a=b", "/login?/..", "/caf%C3%A9?a"],
            ["/?/login", "/cafe"],
        ),
        ("path", "regex", ("^/+(tag)(/|$)",)): (["/tag", "/tag?a"], ["/tags"]),
        ("query", "in", ("",), True): (
            ["/?a=b", "/?a", *["/?a;b"] * (mode == "subrequest")],
            ["/", "/a%3Fb"],
        ),
        ("path", "regex", (ASSET_PATTERN,), True): (
            [*(url for url in DISGUISED_PAGES if "#" not in url), "/page?.js", "/a.js%3F/../page"],
            ASSETS,
        ),
        ("path", "prefix", ("/api/",), True): ([*CLIMBING, "/api/%3F/../../page"], UNDER_API),
        ("path", "prefix", ("/wp/login",)): ([*RESPELT, "/x%3F/../wp/login"], NOT_RESPELT),
    }
    rules, wanted = [rule(("method", "in", ["POST"]), site="posts.example")], {}
    for number, (condition, (stopped, spared)) in enumerate(cases.items()):
        rules.append(rule(condition, id=str(number), site=(host := f"s{number}.example")))
        wanted |= {
            Request(url=url, host=host): "block" if url in stopped else "allow" for url in stopped + spared
        }
    wanted |= {Request(host="posts.example"): "allow", Request(host="posts.example", method="POST"): "block"}
    assert dict(zip(wanted, actions(tmp_path, mode, rules, wanted), strict=True)) == wanted


@both_modes
def test_hostile_text_stays_text(tmp_path, mode):
    rules, requests = hostile_case(Random(1), 100, ["user_agent", "referer", "path", "ip", "method"])
    # As a proxy, Anubis undoes escapes, and the test above sees to that.
    rules = [r for r in rules if not any("%" in "".join(c.values) for c in r.match if c.field == "path")]
    requests = [each for each in requests if "%" not in each.url]
    found = actions(tmp_path, mode, rules, requests)
    wrong = [pair for pair in zip(requests, found, strict=True) if pair[1] != action_of(rules, pair[0])]
    assert wrong[:3] == []
    assert min(Counter(found).values()) > 100


def test_the_engines_rules_stop_what_they_describe(tmp_path):
    records = {each["id"]: each for each in run(attacked()).rules if each["until"] > each["from"]}
    rules = [
        rule(*(tuple(condition.values()) for condition in record["match"]), id=name)
        for name, record in records.items()
    ]
    requests = [
        Request(each["ip"], each["url"], each["user_agent"], each["referer"] or "", each["method"])
        for each in attacked()[::40]
    ]
    wanted = [action_of(rules, each) for each in requests]
    assert set(wanted) == {"allow", "block"}
    assert actions(tmp_path, "proxy", rules, requests) == wanted
