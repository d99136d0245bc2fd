"""The inline check: its judgements, its endpoints, and real web servers that ask it."""

import asyncio
import contextlib
import os
import random
import re
import signal
import socket
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tailsift.edge.checking.batches import Batches
from tailsift.edge.checking.local_checker import LocalChecker
from tailsift.edge.checking.messages import FIELDS, CheckRequest, Site
from tailsift.edge.exports import haproxy as haproxy_export
from tailsift.edge.exports import nginx as nginx_export
from tailsift.edge.exports.common import Options
from tailsift.engine import Engine, shard_of
from tailsift.engine.terms.slots import GROUP_STARTS, Slot
from tailsift.formats import parse_records
from tailsift.settings.proxies import ProxySettings
from tests.broker import HOST, free_ports
from tests.edge.live import NOW, as_asked, as_sent, coming, events, results
from tests.edge.samples import ASSETS, CLIMBING, DISGUISED_PAGES, UNDER_API, rule
from tests.edge.servers import (
    ASKS,
    BRIEF_PATIENCE,
    CHECKS,
    Client,
    Haproxy,
    Nginx,
    Request,
    patient,
    program,
    proof_of,
    running,
    until,
    with_a_pass,
)
from tests.engine.driving import attacked, frame, settings, share_stopped


def ruled(chosen, history, requests):
    engine = Engine(chosen)
    engine.process(columns := frame(history))
    site = Site(columns["site"][0], int(shard_of(columns["site"][:1], chosen.state.shards)[0]))
    asks = [CheckRequest([(each.get(field) or "").encode() for field in FIELDS], site) for each in requests]
    before = engine.to_bytes()
    rulings = LocalChecker(chosen, lambda _: engine, None).judge(asks, NOW / 1000)
    assert engine.to_bytes() == before
    return engine, [ruling.result for ruling in rulings]


@pytest.mark.parametrize(
    "sections",
    [
        {},
        {"proxies": {"trusted": ["private"]}, "robots": {"block": ["GPTBot"]}},
        {"allow": {"paths": ["/recipes/a"], "user_agents": ["Firefox"], "addresses": ["64.0.0.0/2"]}},
    ],
)
def test_it_judges_as_the_engine_would_the_same_request_in_a_log(sections):
    chosen, scraper = settings(**sections), coming("scraper")
    odd = [{"ip": f"{each['ip']}, 10.0.0.1"} for each in scraper[:20]]
    odd += [{"user_agent": None}, {"user_agent": "GPTBot/1.0"}, {"user_agent": None, "ip": "66.249.66.1"}]
    odd += [{"url": "/a?token=0123456789abcdef"}, {"ip": "2001:DB8:0::1"}, {"user_agent": "é" * 2000}]
    requests = (
        coming("person") + scraper + [each | change for each, change in zip(scraper, odd, strict=False)]
    )
    engine, found = ruled(chosen, [each for each in attacked() if each["time"] < NOW], requests)

    lines = events(each | {"time": NOW, "status": None} for each in requests).encode().splitlines()
    parsed = parse_records(lines, chosen, partition=0, offsets=range(len(lines))).requests
    assert found == engine.check(parsed).verdicts["action"].to_list()
    assert 20 < found.count("allow") < len(found) - 20


def test_no_path_climbs_out_of_an_allowed_folder():
    """Parsing cuts the longest of these, and masks the dots of the last."""
    climbing = [*CLIMBING, "/api/a;jsessionid=0123456789abcdef/../../page"]
    chosen = settings(allow={"paths": ["/api/"]}, robots={"block": ["GPTBot"]})
    requests = [{"ip": "192.0.2.1", "url": url, "user_agent": "GPTBot/1.0"} for url in climbing + UNDER_API]
    _, found = ruled(chosen, [each for each in attacked() if each["time"] < NOW], requests)
    assert found == ["block"] * len(climbing) + ["allow"] * len(UNDER_API)


@pytest.fixture(scope="module")
def answers():
    """Checks requests against a campaign in whose weights any unlisted JA4 is damning.

    Few logs teach such a weight, so it is put in by hand.
    """
    engine = Engine(chosen := settings(allow={"user_agents": ["Monitor"]}))
    engine.process(frame([each for each in attacked() if each["time"] < NOW]))
    [(number, shard)] = engine.shards.items()
    shard.state.models["defaults"][:, :, GROUP_STARTS.tolist().index(Slot.JA4)] = 127
    local = LocalChecker(chosen, lambda _: engine, None)

    def check(requests):
        values = ([(each.get(name) or "").encode() for name in FIELDS] for each in requests)
        return local.judge([CheckRequest(each, Site("", number)) for each in values], NOW / 1000)

    return check


def arrivals(**changes):
    people = [each for each in attacked() if each["time"] >= NOW and each["label"] == "person"]
    return [each | changes for each in {each["ip"]: each for each in reversed(people)}.values()]


def test_a_field_that_the_server_does_not_pass_on_counts_against_nobody(answers):
    def stopped(requests):
        return share_stopped(requests, [answer.result for answer in answers(requests)], "person")

    assert stopped(arrivals(ja4="t13d-new")) > 0.3
    assert stopped(arrivals()) < 0.03


def test_no_request_of_a_batch_changes_anothers_answer(answers):
    """Some lack the JA4, and others have values that take slower paths."""
    chance, requests = random.Random(1), arrivals(ja4="t13d-new") + coming("scraper")
    changes = [{"ja4": ""}, {"protocol": ""}, {"user_agent": "Monitor"}, {"user_agent": ""}, {"referer": ""}]
    changes += [{"ip": "[2001:DB8::1]:80"}, {"ip": "unknown"}, {"url": "/a.js"}, {"asn": "x"}, *[{}] * 8]
    requests = [each | chance.choice(changes) for each in requests]
    alone = [answers([each])[0] for each in requests]
    assert len({answer.result for answer in alone}) > 1
    for size in (2, 10, len(requests)):
        rows = chance.sample(range(len(requests)), size)
        assert answers([requests[row] for row in rows]) == [alone[row] for row in rows]


def test_questions_share_a_batch_and_a_slow_or_failing_one_is_answered_all_the_same():
    sizes = []

    async def double(numbers):
        sizes.append(len(numbers))
        await asyncio.sleep(60 * (numbers[0] == -1))
        return [4 * number // 2 + 0 // number for number in numbers]

    async def asking():
        batches = Batches(double, 0.2, if_late="late", if_failed="failed")

        def ask(number):
            batches.ask(number, (answer := asyncio.Future()).set_result)
            return answer

        return [await asyncio.gather(*map(ask, (1, 2, 3))), await ask(-1), await ask(0), await ask(4)]

    assert asyncio.run(asking()) == [[2, 4, 6], "late", "failed", 8]
    assert sizes == [3, 1, 1, 1]


@pytest.fixture(scope="module")
def suspect(watch):
    """A request that is challenged, whichever protocol it comes by."""
    scraper = [each | {"protocol": "HTTP/1.1"} for each in coming("scraper")]
    return scraper[results(watch.port, scraper).index("challenge")]


def test_it_stops_the_scraper_at_any_host_if_the_log_names_none(watch):
    for host in ("example.com", "Other.example:8080", ""):
        assert Counter(results(watch.port, coming("scraper"), host=host))["allow"] < 15
    assert set(results(watch.port, coming("person"))) == {"allow"}
    assert b'tailsift_checks_total{result="allow"}' in watch.probe("/metrics").body


def test_a_browser_at_a_new_address_is_challenged_and_not_blocked(watch):
    """Most of these would be blocks in a replay."""
    known = {each["ip"] for each in attacked() if each["time"] < NOW}
    found = Counter(results(watch.port, [each for each in coming("scraper") if each["ip"] not in known]))
    assert found["challenge"] > 80
    assert found["block"] == 0


def test_each_endpoint_answers_as_its_server_needs(watch, suspect):
    robot = suspect | {"user_agent": "GPTBot/1.0"}
    with Client(watch.port) as client:
        statuses = {
            path: [client.ask(as_asked(each, path)).status for each in (coming("person")[0], suspect, robot)]
            for path in ("/auth-request", "/forward-auth?count-only", "/count-only")
        }
        assert list(statuses.values()) == [[204, 401, 403], [204, 429, 403], [204, 204, 204]]
        assert client.ask(as_asked(suspect, "/count-only")).headers["x-tailsift-result"] == "challenge"
        assert client.ask(as_asked(robot, Cookie=f"tailsift={robot['ip']}")).status == 403
        assert client.ask(Request(url="/auth-request")).headers["x-tailsift-result"] == "incomplete"
        for change in ({"user_agent": "GPTBot/1 " + "\udcff" * 30_000}, {"ip": '"><script>'}, {"url": "%\t"}):
            assert client.ask(as_asked(robot | change, "/forward-auth")).status == 403


def test_the_server_keeps_answers_in_order_and_refuses_what_is_no_request(watch, suspect):
    def exchange(sent):
        received = b""
        with (
            socket.create_connection((HOST, watch.port), 10) as connection,
            contextlib.suppress(ConnectionError),
        ):
            connection.sendall(sent)
            while piece := connection.recv(2**16):
                received += piece
        return re.findall(rb"HTTP/1.1 (\d+)", received)

    last = as_asked(suspect, Connection="close").wire()
    three = as_asked(suspect).wire() + Request(url="/other").wire() + last
    assert exchange(three) == [b"401", b"404", b"401"]
    assert exchange(b"\x16\x03\x01 no HTTP") == [b"400"]
    assert exchange(b"GET /auth-request HTTP/1.1\r\nA: " + b"a" * 2**26) in ([b"413"], [])
    assert exchange(last) == [b"401"]


@contextlib.contextmanager
def nginx(folder, check):
    (folder / "passwords").write_text("a:{PLAIN}b\n")
    login = "auth_basic on; auth_basic_user_file passwords;"
    private = f"location /private {{ {ASKS} {login} try_files /nothing @page; }}"
    server = Nginx(folder, check=check, server=f"{CHECKS} {private}", patience=BRIEF_PATIENCE)
    (folder / "tailsift.conf").write_text('map "" $tailsift_action {} map "" $tailsift_rules {}')
    with server.serving():
        yield server.port


@contextlib.contextmanager
def caddy(folder, check):
    port, spare = free_ports(2)
    shipped = patient("Caddyfile", seconds=BRIEF_PATIENCE)
    shipped = shipped.replace("9465", str(check)).replace("9466", str(spare))
    site = f"http://:{port} {{\nbind {HOST}\nimport tailsift\nrespond served\n}}\n"
    (folder / "Caddyfile").write_text("{\nadmin off\n}\n" + shipped + site)
    environment = {"HOME": str(folder)}
    with running([program("caddy"), "run"], folder / "caddy.out", port, cwd=folder, env=environment):
        yield port


@contextlib.contextmanager
def traefik(folder, check, cdn=""):
    port, spare = free_ports(2)
    shipped = patient("traefik.yml", seconds=BRIEF_PATIENCE)
    shipped = shipped.replace("9465", str(check)).replace("9466", str(spare))
    site = (
        "    site: {entryPoints: web, rule: PathPrefix(`/`), middlewares: [tailsift], service: ping@internal}"
    )
    (folder / "dynamic.yml").write_text(shipped.replace("  routers:\n", f"  routers:\n{site}\n"))
    (folder / "traefik.yml").write_text(
        "global: {checkNewVersion: false, sendAnonymousUsage: false}\n"
        "providers: {providersThrottleDuration: 1ms, file: {filename: dynamic.yml}}\n"
        "accessLog: {filePath: access.log, addInternals: true}\n"
        + "".join(re.findall(r"^#   (.*\n)", shipped, re.M))
        + f"  web: {{address: '{HOST}:{port}', forwardedHeaders: {{trustedIPs: [{cdn}]}}}}\n"
    )
    with running([program("traefik")], folder / "traefik.out", port, cwd=folder), Client(port) as client:
        until(lambda: client.ask(Request()).status != 404, "Traefik's routes")
        yield port


@pytest.mark.parametrize("server", [nginx, caddy, traefik])
def test_a_real_server_enforces_it_and_serves_everyone_while_it_hangs(watch, suspect, tmp_path, server):
    scraper, robot = as_sent(suspect), Request(user_agent="GPTBot/1.0", url="/?count-only")
    with server(tmp_path, watch.port) as port, Client(port) as client:
        until(lambda: client.action(robot) == "block", "the check to be asked", patience=10)
        assert client.action(as_sent(coming("person")[0])) == "allow"
        page = until(lambda: (answer := client.ask(scraper)).status == 429 and answer, "a challenge", 10)
        assert page.headers["content-type"].startswith("text/html")
        holder = with_a_pass(client, scraper)
        assert client.action(holder) == "allow"
        assert client.action(holder._replace(user_agent=robot.user_agent)) == "block"
        for address in (scraper.ip, HOST):
            assert client.action(scraper.having(Cookie=f"tailsift={address}")) == "challenge"
        if server is nginx:
            assert "www-authenticate" in client.ask(Request(url="/private")).headers

        watch.send_signal(signal.SIGSTOP)
        os.waitid(
            os.P_PID, watch.pid, os.WSTOPPED
        )  # its threads can still answer until they have all stopped
        try:
            started = time.monotonic()
            assert [client.action(each) for each in (scraper, robot._replace(method="POST"))] == ["allow"] * 2
            assert time.monotonic() - started < 9
        finally:
            watch.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("server", [nginx, caddy, traefik])
def test_behind_a_cdn_it_is_told_the_client_and_nothing_that_the_client_forged(tmp_path, server):
    asked = []

    class Check(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.headers)
            self.send_response(204)
            self.end_headers()

    forged = {"X-Forwarded-Uri": "/a.js", "X-Forwarded-Host": "other.example", "X-Forwarded-Method": "HEAD"}
    request = Request("192.0.2.7", "/page?a", more=(*forged.items(), ("X-Tailsift-Country", "AQ")))
    with ThreadingHTTPServer((HOST, 0), Check) as check:
        threading.Thread(target=check.serve_forever, args=[0.05], daemon=True).start()
        with (
            server(tmp_path, check.server_port, *[HOST] * (server is traefik)) as port,
            Client(port) as client,
        ):
            until(
                lambda: client.ask(request) and asked and asked[-1]["X-Forwarded-Uri"] != "/", "a check", 10
            )
        check.shutdown()
    assert asked[-1]["X-Forwarded-For"].startswith("192.0.2.7, ")
    told = [asked[-1][name] for name in (*forged, "X-Tailsift-Country")]
    assert told == ["/page?a", "example.com", "GET", None]
    if server is traefik:
        log = (tmp_path / "access.log").read_text()
        assert ("/page?a" in log, "forward-auth" in log) == (True, False)


def test_it_stops_a_page_in_disguise_and_serves_an_asset(watch, suspect, tmp_path):
    urls, wanted = DISGUISED_PAGES + ASSETS, ["challenge"] * len(DISGUISED_PAGES) + ["allow"] * len(ASSETS)
    assert results(watch.port, [suspect | {"url": url} for url in urls]) == wanted
    cut_at_the_ending = "/" + "a" * 2044 + ".js/../page"
    assert results(watch.port, [suspect | {"url": cut_at_the_ending}]) == ["challenge"]
    with nginx(tmp_path, watch.port) as port, Client(port) as client:
        # nginx serves a request whose check is slow, so a busy machine may need a second try.
        until(lambda: [client.action(as_sent(suspect, url=url)) for url in urls] == wanted, "the same", 10)


@pytest.mark.parametrize("server", [nginx, caddy, traefik])
def test_a_real_server_serves_everyone_while_it_is_down(tmp_path, server):
    with socket.socket() as closed:
        closed.bind((HOST, 0))
        with server(tmp_path, closed.getsockname()[1]) as port, Client(port) as client:
            assert [client.action(Request(method=method)) for method in ("GET", "POST")] == ["allow"] * 2


def test_a_proof_that_only_forward_authentication_sees_gets_a_pass(watch, suspect):
    """That is all that Caddy and Traefik do with the files of 0.1.0."""
    with Client(watch.port) as client:
        page = client.ask(as_asked(suspect, "/forward-auth"))
        assert re.search(rb'data-puzzle="\d+\.1[567]\.', page.body), "the evidence adds to the 14 bits"
        given = client.ask(
            as_asked(suspect | {"url": proof_of(page.body), "method": "POST"}, "/forward-auth")
        )
        assert given.status == 303
        assert (
            client.ask(as_asked(suspect, "/forward-auth", Cookie=given.headers["set-cookie"])).status == 204
        )


@pytest.mark.parametrize("way", ["nginx-rules", "nginx-check", "haproxy"])
def test_the_files_of_the_first_release_work_as_its_manual_said(watch, suspect, tmp_path, way):
    """version_1 has those of commit 31d183f. They can show only their own page, which sets that cookie."""
    released, scraper = Path(__file__).parent / "version_1", as_sent(suspect)
    rules = [rule(("user_agent", "contains", ["GPTBot"]), id="b")]
    rules += [rule(("ip", "cidr", [f"{scraper.ip}/32"]), id="c", action="challenge")] * (way != "nginx-check")
    options, cookie = (
        Options(ProxySettings(trusted=(HOST,))),
        f"tailsift={HOST if way == 'haproxy' else scraper.ip}",
    )
    if way == "haproxy":
        server = Haproxy(tmp_path, config=(released / "haproxy.cfg").read_text())
    else:
        names = ["challenge", "rules", *["check"] * (way == "nginx-check")]
        site = "".join(patient(f"nginx-{name}.conf", released) for name in names)
        server = Nginx(tmp_path, site=site + "location / { try_files /nothing @page; }")
        (tmp_path / "http.conf").write_text(
            f"upstream tailsift_check {{ server {HOST}:{watch.port}; keepalive 64; }}"
        )
    export = (haproxy_export if way == "haproxy" else nginx_export).write(rules, options).text
    with server.serving(export) as client:
        page = until(lambda: (answer := client.ask(scraper)).status == 429 and answer, "a challenge", 10)
        assert f'"{cookie}"'.encode() in page.body
        assert client.action(scraper.having(Cookie=cookie)) == "allow"
        assert client.action(as_sent(coming("person")[0])) == "allow"
        assert client.action(Request(user_agent="GPTBot/1.0")) == "block"
    if way == "nginx-check":
        assert "nginx has the files of tailsift 0.1.0" in watch.output.read_text()
        with Client(watch.port) as client:
            assert client.ask(as_asked(suspect, Cookie=cookie)).status == 401, (
                "only those files take the cookie"
            )


def test_watch_keeps_a_private_secret(watch):
    assert (watch.output.parent / "state" / "challenge-secret").stat().st_mode & 0o777 == 0o600
