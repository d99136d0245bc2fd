"""Real nginx and real HAProxy refuse exactly what the exported rules describe."""

import re
import subprocess
import time
from collections import Counter
from random import Random

import pytest

from tailsift.edge.exports import haproxy, nginx
from tailsift.edge.exports.common import Options
from tailsift.engine import Engine
from tailsift.settings.proxies import ProxySettings
from tests.broker import HOST
from tests.edge.live import NOW, as_sent, coming
from tests.edge.samples import (
    ASSETS,
    CLIMBING,
    DISGUISED_PAGES,
    NOT_RESPELT,
    RESPELT,
    UNDER_API,
    action_of,
    closing_login,
    hostile_case,
    rule,
    sparing_api,
)
from tests.edge.servers import Haproxy, Nginx, Request, program, until
from tests.engine.driving import attacked, frame, settings

BEHIND_A_PROXY = Options(ProxySettings(trusted=(HOST, "10.0.0.0/8")))


@pytest.fixture(params=["nginx", "haproxy"])
def target(request, tmp_path):
    """A function that writes an export, and a server that takes its peer for the client."""
    if request.param == "nginx":
        return nginx.write, Nginx(tmp_path, realip=False)
    return haproxy.write, Haproxy(tmp_path)


def actions(target, rules, requests, options=BEHIND_A_PROXY):
    write, server = target
    text, left_out = write(rules, options)
    assert left_out == {}
    with server.serving(text) as client:
        return [client.action(request) for request in requests]


@pytest.mark.parametrize("seed", range(4))
def test_hostile_text_stays_text(target, seed):
    rules, requests = hostile_case(Random(seed), 200)
    found = actions(target, rules, requests)
    by_site = {each.site: [each] for each in rules}
    wrong = [
        (request, action, own)
        for request, action in zip(requests, found, strict=True)
        for own in [by_site.get(re.search(r"s\d+\.example", request.host.lower())[0])]
        if action != 400 and action != action_of(own, request)
    ]
    assert wrong[:3] == []
    counts = Counter(found)
    assert min(counts["allow"], counts["challenge"], counts["block"]) > 200
    assert counts[400] < 150  # such as a stray % in a path


def test_the_engines_rules_stop_a_page_in_disguise_and_serve_an_asset(target):
    published = Engine(settings()).process(frame([each for each in attacked() if each["time"] < NOW])).rules
    rules = [each for each in {each.id: each for each in published}.values() if each.until > each.since]
    scraper = next(
        sent for each in coming("scraper") if action_of(rules, sent := as_sent(each, url="/page")) != "allow"
    )
    assets = [*ASSETS, "/" + "long/" * 200 + "app.js"]
    requests = [scraper._replace(url=url) for url in DISGUISED_PAGES + assets]
    found = actions(target, rules, requests, BEHIND_A_PROXY._replace(lapses=False))
    if target[0] is haproxy.write and found[0] == 400:  # its later versions refuse a "#" themselves
        found[0] = "challenge"
    assert found == ["challenge"] * len(DISGUISED_PAGES) + ["allow"] * len(assets)


def test_a_challenge_to_an_address_leaves_a_neighbours_assets_alone():
    """A browser sends no cookie with an asset from another host, or one that it fetches anonymously."""
    lone = next(as_sent(each) for each in attacked() if each["label"] == "lone scraper")
    published = Engine(settings()).process(frame(attacked())).rules
    rules = [each for each in published if each.match[0].field == "ip" and lone.ip in each.match[0].values]
    found = {
        (each.action, action_of([each], lone), action_of([each], lone._replace(url="/font.woff2")))
        for each in rules
    }
    assert found - {("block", "block", "block")} == {("challenge", "challenge", "allow")}


def test_no_path_climbs_out_of_an_allowed_folder(target):
    found = actions(target, [sparing_api()], [Request(url=url) for url in CLIMBING + UNDER_API])
    assert found == ["block"] * len(CLIMBING) + ["allow"] * len(UNDER_API)


def test_no_spelling_of_a_path_escapes_a_prefix(target):
    found = actions(target, [closing_login()], [Request(url=url) for url in RESPELT + NOT_RESPELT])
    assert found == ["block"] * len(RESPELT) + ["allow"] * len(NOT_RESPELT)


def test_a_server_refuses_two_exports_rather_than_ignore_one(target, tmp_path):
    write, server = target
    texts = [write([rule(("path", "in", [path]))], Options()).text for path in ("/a", "/b")]
    haproxy_check = [program("haproxy"), "-c", "-f", "tailsift.conf", "-f", "haproxy.cfg"]

    def check(text):
        (tmp_path / "tailsift.conf").write_text(text)
        command = [*server.command, "-t"] if write is nginx.write else haproxy_check
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert [check(text).returncode for text in texts] == [0, 0]
    assert (both := check("".join(texts))).returncode == 1
    assert "one_tailsift_export_of_all_the_rule_files" in both.stderr


def test_with_no_rules_everything_is_served_without_a_warning(target):
    assert actions(target, [], [Request()]) == ["allow"]
    assert target[1].said == ""


def test_a_block_outranks_a_challenge_and_an_unnamed_site_is_every_site(target):
    rules = [
        rule(("path", "prefix", ["/a/b"]), id="b"),
        rule(("path", "prefix", ["/a"]), id="c", action="challenge"),
    ]
    requests = [
        Request(url="/a/b", host="x.example"),
        Request(url="/a"),
        Request(url="/%61"),
        Request(url="/A"),
    ]
    assert actions(target, rules, requests) == ["block", "challenge", "challenge", "allow"]


def test_only_a_trusted_proxy_can_name_the_client(target):
    rules, bad = [rule(("ip", "cidr", ["192.0.2.7"]))], "192.0.2.7"
    requests = [Request(ip) for ip in (bad, f"1.1.1.1, {bad}, 10.0.0.1", f"{bad}, 1.1.1.1", "")]
    assert actions(target, rules, requests) == ["block", "block", "allow", "allow"]
    assert set(actions(target, rules, requests, Options())) == {"allow"}
    own_header = Options(ProxySettings(trusted=(HOST,), header="True-Client-IP"))
    requests = [Request(bad), Request(more=(("True-Client-IP", bad),))]
    assert actions(target, rules, requests, own_header) == ["allow", "block"]


def test_a_field_that_the_server_lacks_needs_a_source(target):
    rules, write = [rule(("country", "in", ["AQ"]), ("method", "in", ["GET"]))], target[0]
    assert "--source" in write(rules, Options()).left_out["r"]
    source = "$http_x_country" if write is nginx.write else "req.fhdr(x-country)"
    requests = [Request(more=(("X-Country", "AQ"),)), Request()]
    assert actions(target, rules, requests, Options(sources={"country": source})) == ["block", "allow"]


def test_a_rule_lapses_by_itself(target):
    write, server = target
    for seconds in (0.5, 4, 30):  # A busy machine may start the server too late for the first.
        brief = rule(("method", "in", ["GET"]), seconds=seconds)
        with server.serving(write([brief], Options()).text) as client:
            was_blocked = client.action(Request()) == "block"
            until(lambda: client.action(Request()) == "allow", "the rule to lapse")
            assert time.time() >= brief.until.timestamp() - 0.05
        if was_blocked:
            break
    assert was_blocked


def test_nginx_names_the_rules_that_matched_and_passes_its_own_check(tmp_path):
    server = Nginx(tmp_path)
    rules = [rule(("method", "in", ["GET"]), id=name) for name in ("one", "two")]
    with server.serving(nginx.write(rules, Options()).text) as client:
        assert client.ask(Request()).headers["x-rules"] == "one,two,"
        checked = subprocess.run([*server.command, "-t"], capture_output=True, text=True)
    assert checked.returncode == 0
    assert "warn" not in checked.stderr
