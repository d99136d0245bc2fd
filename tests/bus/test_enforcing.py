"""Enforcement with real Kafka: the whole loop through nginx, checks across workers, and the example."""

import json
import os
import shlex
import sys
import time
from collections import Counter
from contextlib import ExitStack
from datetime import UTC, datetime
from urllib.parse import urlencode

from tailsift import Rules
from tailsift.demo import Simulation, calm_day
from tailsift.demo.scenarios import rotating_scraper
from tests.broker import HOST, free_ports
from tests.bus.deployment import TAILSIFT, get
from tests.conftest import ROOT
from tests.edge.live import as_sent, combined, coming, events, past, results
from tests.edge.samples import written
from tests.edge.servers import Client, Nginx, Request, proof_of, running, until, with_a_pass
from tests.engine.driving import EPOCH, MINUTE, requests_of

# With ATTACK_SECONDS=200 the attack outlasts its first rule, and the test then waits for the real clock.
ATTACK_SECONDS = int(os.environ.get("ATTACK_SECONDS", 0))
HISTORY = 20 * MINUTE


def test_a_rotating_scraper_is_refused_visitors_are_not_and_the_rule_goes_away(deployment, tmp_path):
    sim = Simulation(seed=3, scale=2, seconds=HISTORY + 20 * MINUTE)
    hits = sim.combine(calm_day(sim), rotating_scraper(sim, HISTORY + 1, ATTACK_SECONDS or 45, per_second=5))
    script = [
        each | {"protocol": "HTTP/1.1", "second": each["time"] / 1000 - EPOCH} for each in requests_of(hits)
    ]
    history = [each for each in script if each["second"] < HISTORY]
    script = script[len(history) :]

    def dated(requests, start):
        return combined(each | {"time": 1000 * (start + each["second"])} for each in requests)

    # nginx logs its peer, which is the proxy, and the header in which that names the client.
    fields = '"$request" $status $body_bytes_sent "$http_referer" "$http_user_agent" "$http_x_forwarded_for"'
    http = f"log_format main '$remote_addr - $remote_user [$time_local] {fields}';"
    nginx = Nginx(tmp_path, realip=False, http=http, server="access_log access.log main;")
    control, said = shlex.join(nginx.command), tmp_path / "export.out"
    deployment.flags["proxies.trusted"] = HOST
    nginx.log.write_text(dated(history, time.time() - HISTORY))
    options, worker = deployment._options(), deployment.worker()
    ship = [TAILSIFT, "ship", nginx.log, "--follow", "--state", tmp_path / "shipped", *options]
    export = [TAILSIFT, "export", "nginx", "--follow", "--output", nginx.export, *options]
    export += ["--check", f"{control} -t", "--reload", f"{control} -s reload"]

    with ExitStack() as stack:
        stack.enter_context(running(ship, tmp_path / "ship.out"))
        worker.until(lambda: worker.partitions, "the worker to start")
        worker.until(lambda: deployment.count("verdicts") == len(history), "the history's verdicts")
        client = stack.enter_context(nginx.serving(deployment.run("export", "nginx")))
        stack.enter_context(running(export, said))
        until(lambda: ": 0." in said.read_text(), "the first export")

        start, scraper, others = time.time() - HISTORY, [], Counter()
        while script:
            each = script.pop(0)
            time.sleep(max(start + each["second"] - time.time(), 0))
            action = client.action(as_sent(each))
            if each["label"] == "scraper":
                scraper.append((each["second"] - HISTORY - 1, action, each))
            else:
                others[each["label"], action] += 1
                if action == "challenge":  # a browser would run the page
                    assert client.action(with_a_pass(client, as_sent(each))) == "allow"
            refused = [second for second, action, _ in scraper if action != "allow"]
            if (
                ATTACK_SECONDS
                and each["second"] > HISTORY + ATTACK_SECONDS
                and "until" not in nginx.export.read_text()
            ):
                break
            if not ATTACK_SECONDS and (len(refused) >= 40 or each["second"] > HISTORY + 46):
                break

        assert len({each["ip"] for *_, each in scraper}) == len({each["user_agent"] for *_, each in scraper})
        assert len({each["ip"] for *_, each in scraper}) == len(scraper)
        assert refused, said.read_text()
        assert len(refused) >= 20
        later = [action for second, action, _ in scraper if second >= refused[0]]
        print(f"first refused after {refused[0]:.1f} s, then {Counter(later)}; the others: {others}")
        assert later.count("allow") < 0.3 * len(later)
        assert all(set(later[at : at + 30]) != {"allow"} for at in range(len(later) - 30)), (
            "a gap in the rule"
        )
        assert others["person", "allow"] > 30
        # The short run has few visitors. Among the hundreds of a long one, a rule has some collateral.
        assert {label for label, action in others if action != "allow"} <= {"person"}
        assert others["person", "block"] == 0
        assert others["person", "challenge"] <= (others.total() / 200 if ATTACK_SECONDS else 0)
        repeat = as_sent(next(each for _, action, each in scraper if action != "allow"))

        if not ATTACK_SECONDS:  # the engine goes by the log's times, so calm minutes can pass at once
            assert client.action(repeat) != "allow"
            with nginx.log.open("a") as log:
                log.write(dated([each for each in script if each["label"] != "scraper"], start))
        print(f"the rule was waited for from {time.time() - start - HISTORY - 1:.0f} s")
        until(lambda: client.action(repeat) == "allow", "the rule to go")
        # That request's rule may be withdrawn, and exported, before the others.
        until(lambda: "until" not in nginx.export.read_text(), "the last rule to go")

        def attacks():  # the short run ends while it is still small enough to be called a scan
            latest = {each["id"]: each for each in deployment.values("incidents") if each["kind"] != "crowd"}
            return [each["state"] for each in latest.values()]

        until(lambda: attacks() == ["close"], "the one attack to close")
    last = {each["id"]: each for each in deployment.values("rules")}
    assert all(each["until"] == each["from"] for each in last.values()), "each rule was withdrawn"


def test_any_worker_checks_any_site_and_serves_the_decisions(deployment, tmp_path):
    key, ports, workers = "0123456789abcdef", free_ports(2), []
    deployment.flags |= {"kafka.partitions": 4, "edge.check_ms": 2000, "kafka.split_sites": "split.example"}
    deployment.flags["worker.memory_mib"] = 2048
    log = tmp_path / "events.jsonl"
    hosts = ["a.example", "b.example", "c.example", "split.example"]
    for port in ports:
        deployment.flags["edge.check_listen"] = port
        if workers:
            (decisions,) = free_ports(1)
            deployment.flags |= {"edge.decisions_listen": decisions, "edge.decisions_keys": key}
        workers.append(deployment.worker())
    workers[0].until(lambda: [len(worker.partitions) for worker in workers] == [2, 2], "the workers to share")
    # Only now, or a worker could still be scoring its share again when the verdicts are all there.
    log.write_text("".join(events(past(site=site)) for site in hosts))
    deployment.send_log(log)
    workers[0].until(lambda: deployment.count("verdicts") >= len(hosts) * len(past()), "the verdicts")

    scraper, people = coming("scraper", 4), coming("person", 20)
    for host in hosts:
        until(
            lambda host=host: all(
                "no-worker" not in results(port, scraper + people, host=host) for port in ports
            ),
            "the workers to find each other",
        )
        first, second = (results(port, scraper + people, host=host.upper()) for port in ports)
        assert first == second
        assert first[: len(scraper)].count("allow") < len(scraper) / 4
        assert set(first) <= {"allow", "challenge", "block"}
        assert set(first[len(scraper) :]) == {"allow"}
    assert results(ports[0], scraper[:1], host="unheard.example") == ["unknown-site"]

    def is_passed_by_both():
        ruled = Request(url="/rules-only").having(
            **{"X-Tailsift-Action": "challenge", "X-Tailsift-Page": "1"}
        )
        with Client(ports[0]) as one, Client(ports[1]) as other:
            proof = Request(url=proof_of(one.ask(ruled).headers["x-tailsift-page"].encode()), method="POST")
            cookie = other.ask(proof).headers.get("set-cookie")
            return cookie and one.ask(ruled.having(Cookie=cookie)).headers["x-tailsift-result"] == "passed"

    until(is_passed_by_both, "the workers to share a secret")
    group = f"{deployment.group}.challenge"
    assert not deployment.admin.list_group_offsets({group: None})[group], "a lag exporter could read it"

    deployment.produce("rules", [written(("ip", "cidr", ["192.0.2.1"]), id="own").encode()], key=b"own")
    deployment.produce("rules", [b"nonsense"], key=b"other")
    with Client(decisions) as bouncer:
        asked = Request(url="/v1/decisions?ip=192.0.2.1", more=(("X-Api-Key", key),))
        until(lambda: b'"ban"' in bouncer.ask(asked).body, "the decision")
        deployment.produce("rules", [None], key=b"own")
        until(lambda: bouncer.ask(asked).body == b"null", "its deletion")

    workers[1].kill()
    workers[1].wait()
    found = {result for host in hosts for result in results(ports[0], scraper, host=host)}
    assert "no-worker" in found
    assert found & {"challenge", "block"}
    workers[0].stop()


def test_export_names_a_topic_that_is_not_there(deployment):
    assert "there is no topic" in deployment.run("export", "nginx", status=1)


def test_the_example_service_acts_on_rules_and_verdicts(deployment, tmp_path):
    def status(**request):
        return get(port, f"/?{urlencode(request)}")[0]

    def publish(text):
        deployment.produce("rules", [text.encode()], key=b"r")

    def is_suspected():
        verdict = {"site": "", "ip": "192.0.2.9", "action": "block", "time": datetime.now(UTC).isoformat()}
        deployment.produce("verdicts", [json.dumps(verdict).encode()])
        return status(ip="192.0.2.9") == 429

    for kind in ("rules", "verdicts"):
        deployment.create(kind)
    match = [("path", "prefix", ["/search"]), ("ip", "cidr", ["10.0.0.0/8"], True)]
    publish(written(*match))
    (port,) = free_ports(1)
    command = [sys.executable, ROOT / "examples" / "blocking_service.py", deployment.address, str(port)]
    with running([*command, "--prefix", deployment.group], tmp_path / "example.out", port):
        until(lambda: status(ip="192.0.2.1", path="/search") == 403, "the rule")
        assert [status(ip="10.0.0.1", path="/search"), status(ip="192.0.2.1", path="/"), status()] == [
            204,
            204,
            400,
        ]
        assert Rules.from_topic(deployment.settings).action({"ip": "192.0.2.1", "url": "/search"}) == "block"
        until(is_suspected, "the verdict")
        publish(written(*match, seconds=-1))
        until(lambda: status(ip="192.0.2.1", path="/search") == 204, "the withdrawal")
