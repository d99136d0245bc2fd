"""The decisions API, asked directly and by real bouncers."""

import contextlib
import ctypes
import ipaddress
import json
import re
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

import pytest

from tailsift.edge.decisions import Decisions
from tailsift.edge.rulebook import Rulebook
from tailsift.errors import TailsiftError
from tailsift.settings import load_settings
from tailsift.settings.edge import EdgeSettings
from tests.broker import HOST, free_ports
from tests.conftest import ROOT
from tests.edge.live import TAILSIFT
from tests.edge.samples import action_of, hostile_case, rule, written
from tests.edge.servers import Client, Request, program, running, until

KEYS = ["first-key-0123456789", "second-key-0123456789"]


@pytest.fixture(autouse=True)
def state_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))


def on(*networks):
    return "ip", "cidr", list(networks)


def add(rules, *match, **fields):
    with rules.open("a") as file:
        return file.write(written(*match, **fields))


def decided(rules, **edge):
    book, said = Rulebook(), []
    book.add(rules)
    return Decisions(book, EdgeSettings(**edge), said.append).current(), said


def test_decisions_cover_exactly_the_addresses_that_rules_do():
    for seed in range(30):
        rules, requests = hostile_case(Random(seed), 3, ["ip"])
        rules = [
            rule(*((c.field, c.op, c.values, c.negated) for c in r.match), id=r.id, action=r.action)
            for r in rules
        ]
        rules = [each for each in rules if not all(condition.negated for condition in each.match)]
        decisions, said = decided(rules, decisions_captcha=True)
        assert said == []
        for request in requests:
            address = ipaddress.ip_address(request.ip)
            types = {each.type for network, each in decisions.items() if address in network}
            found = "block" if "ban" in types else "challenge" if types else "allow"
            assert found == action_of(rules, request)


def test_a_rule_that_tests_more_is_widened_only_when_asked_and_only_to_a_clients_own_address():
    agent = ("user_agent", "in", ["curl"])
    rules = [
        rule(on("192.0.2.1", "2001:db8::/64"), agent, id="one client"),
        rule(on("192.0.2.2"), id="one site", site="a.example"),
        rule(on("198.51.100.0/24"), agent, id="a network"),
        rule(agent, (*on("10.0.0.0/8"), True), id="no address"),
    ]
    decisions, said = decided(rules)
    assert (decisions, len(said), sum("whole_addresses" in line for line in said)) == ({}, 4, 2)
    decisions, said = decided(rules, whole_addresses=True)
    assert (sorted(map(str, decisions)), len(said)) == (["192.0.2.1/32", "192.0.2.2/32", "2001:db8::/64"], 2)


def test_a_challenge_is_not_sent_unless_that_is_asked_for():
    decisions, said = decided([rule(on("192.0.2.1"), action="challenge")])
    assert decisions == {}
    assert "edge.decisions_captcha" in said[0]


def test_it_does_not_start_without_its_memory(tmp_path):
    (state := tmp_path / "sent").write_text("[[")
    with pytest.raises(TailsiftError, match="sent is no list of decisions"):
        decided([], decisions_state=str(state))
    with pytest.raises(TailsiftError, match=r"edge\.decisions_state"):
        decided([], decisions_state=str(state / "below"))


@pytest.mark.parametrize("keys", ["", "short"])
def test_it_does_not_start_without_a_good_key(tailsift, keys):
    result = tailsift(
        "decisions", "rules", "--set=edge.decisions_listen=1", f"--set=edge.decisions_keys={keys}"
    )
    assert result.exit_code == 1
    assert "edge.decisions_keys" in result.stderr


def serving(rules, port):
    command = [*TAILSIFT, "decisions", rules, f"--set=edge.decisions_listen={port}"]
    command += [f"--set=edge.decisions_keys={','.join(KEYS)}", "--set=edge.decisions_captcha=true"]
    return running(command, rules.with_name("api.out"), port)


@pytest.fixture
def api(tmp_path):
    (port,), rules = free_ports(1), tmp_path / "rules"
    rules.write_text(
        written(on("192.0.2.1"), id="a") + written(on("2001:db8::/32"), id="b", action="challenge")
    )
    with serving(rules, port):
        yield port, rules


def test_on_kubernetes_what_was_sent_is_kept_on_a_claimed_volume(monkeypatch):
    manifest = (ROOT / "deploy/kubernetes/bouncers/decisions.yaml").read_text()
    monkeypatch.setenv("TAILSIFT_EDGE_DECISIONS_KEYS", KEYS[0])
    for name, value in re.findall(r'{name: (TAILSIFT_\w+), value: "?(.*?)"?}', manifest):
        monkeypatch.setenv(name, value)
    edge, claim = load_settings().edge, re.search(r"volumeClaimTemplates:.*?name: (\w+)", manifest, re.S)[1]
    assert f"{{name: {claim}, mountPath: {Path(edge.decisions_state).parent}}}" in manifest
    assert f"containerPort: {edge.decisions_address[1]}\n" in manifest


def test_the_wire_format(api):
    def ask(url, key=KEYS[0], method="GET"):
        with Client(api[0]) as client:
            return client.ask(Request(url=f"/v1/{url}", method=method, more=(("X-Api-Key", key),)))

    def pull(query="", key=KEYS[0]):
        answer = json.loads(ask(f"decisions/stream{query}", key).body)
        return [
            sorted(f"{each['type']} {each['value']}" for each in answer[part]) for part in ("new", "deleted")
        ]

    for url, method in (("decisions", "GET"), ("decisions/stream", "HEAD"), ("usage-metrics", "POST")):
        assert [ask(url, key, method).status for key in ("", KEYS[0][:-1], "é")] == [403] * 3
    assert ask("usage-metrics", method="POST").status == 201
    assert ask("decisions?ip=192.0.2.2").body == b"null"
    assert ask("decisions?ip=nonsense").status == 400
    (found,) = json.loads(ask("decisions?ip=2001:db8::5").body)
    assert found.keys() == {"id", "origin", "scenario", "scope", "type", "value", "duration"}
    assert (found["scope"], found["value"]) == ("Range", "2001:db8::/32")
    assert re.fullmatch(r"3[56]\d\ds", found["duration"])

    assert pull("?startup=true") == [["ban 192.0.2.1", "captcha 2001:db8::/32"], []]
    assert pull("?startup=true&scopes=ip", KEYS[1]) == [["ban 192.0.2.1"], []]
    assert pull() == [[], []]
    with api[1].open("a") as rules:
        rules.write(written(on("192.0.2.1"), id="a", seconds=7200) + written(on("2001:db8::/32"), id="c"))
    until(lambda: b"ban" in ask("decisions?ip=2001:db8::5").body, "the new rules")
    assert ask("decisions/stream", method="HEAD").status == 200
    for key in KEYS:
        assert pull(key=key) == [["ban 192.0.2.1", "ban 2001:db8::/32"], []]
    assert pull() == [[], []]

    with Client(api[0]) as client:
        assert json.loads(client.ask(Request(url="/health")).body) == {"status": "up"}
    for query, count in {
        "scenarios_containing=ssh,Scraper": 2,
        "scenarios_containing=ssh": 0,
        "scenarios_not_containing=ssh": 2,
        "scenarios_not_containing=ssh,scraper": 0,
        "origins=cscli": 0,
        "range=192.0.2.0/24": 0,
        "range=192.0.2.0/24&contains=false": 1,
        "ip=2001:db8::5&contains=false": 0,
    }.items():
        assert len(json.loads(ask(f"decisions?{query}").body) or []) == count, query


def test_a_bouncer_that_deletes_by_address_after_it_adds_keeps_what_is_in_force(api):
    """Traefik's plugin 1.7.1 does so, and looks up only the exact address."""
    (port, rules), held = api, {}

    def settles_on(wanted):
        def pull():
            agent, key = "Crowdsec-Bouncer-Traefik-Plugin/1.7.1", (("X-Api-Key", KEYS[0]),)
            with Client(port) as client:
                sent = json.loads(
                    client.ask(Request(url="/v1/decisions/stream", user_agent=agent, more=key)).body
                )
            held.update({each["value"]: each["type"] for each in sent["new"]})
            for each in sent["deleted"]:
                held.pop(each["value"], None)
            return held == wanted

        until(pull, "the decisions")

    settles_on({"192.0.2.1": "ban", "2001:db8::/32": "captcha"})
    assert "2001:db8::/32 is too wide" in rules.with_name("api.out").read_text()
    for action, kind in (("challenge", "captcha"), ("block", "ban")):
        rules.write_text(written(on("192.0.2.0/31"), action=action))
        settles_on({"192.0.2.0": kind, "192.0.2.1": kind})
    rules.write_text(written(on("10.7.0.0/16")))
    settles_on({f"10.7.{number >> 8}.{number & 255}": "ban" for number in range(2**16)})


def test_caddys_bouncer_drops_a_ban_that_ended_while_the_api_was_down(tmp_path):
    (port, site), rules = free_ports(2), tmp_path / "rules"
    server = {"listen": [f"{HOST}:{site}"], "trusted_proxies": {"source": "static", "ranges": [HOST]}}
    server["routes"] = [{"handle": [{"handler": "crowdsec"}]}]
    bouncer = {"api_url": f"http://{HOST}:{port}/", "api_key": KEYS[0], "ticker_interval": "100ms"}
    apps = {"crowdsec": bouncer, "http": {"servers": {"site": server}}}
    (tmp_path / "caddy.json").write_text(json.dumps({"admin": {"disabled": True}, "apps": apps}))
    command = [program("caddy-crowdsec"), "run", "--config", "caddy.json"]

    def actions():
        return [client.action(Request(ip)) for ip in ("192.0.2.1", "198.51.100.9", "192.0.2.3")]

    lasting = written(on("192.0.2.3"), id="lasting")
    rules.write_text(written(on("192.0.2.1", "198.51.100.0/24")) + lasting)
    with contextlib.ExitStack() as stack, Client(site) as client:
        with serving(rules, port):
            stack.enter_context(
                running(command, tmp_path / "caddy.out", site, cwd=tmp_path, env={"HOME": tmp_path})
            )
            until(lambda: actions() == ["block"] * 3, "the bans", 20)
        rules.write_text(lasting)  # as `watch` leaves it, with no trace of a rule that has lapsed
        with serving(rules, port):
            until(lambda: actions() == ["allow", "allow", "block"], "the deletions", 20)


def test_the_nftables_bouncer_gets_a_whole_range_and_a_renewal(tmp_path):
    rules, port, bouncer = tmp_path / "rules", 8080, program("crowdsec-firewall-bouncer")
    config = {"mode": "nftables", "api_url": f"http://{HOST}:{port}/", "api_key": KEYS[0], "daemonize": False}
    config |= {"update_frequency": "100ms", "log_mode": "stdout", "prometheus": {"enabled": False}}
    (tmp_path / "bouncer.yaml").write_text(json.dumps(config))

    def is_dropped(source):
        with contextlib.suppress(TimeoutError), socket.create_connection((HOST, port), 0.2, (source, 0)):
            return False
        return True

    def in_a_network_of_its_own():
        """The thread and its children get a network namespace, so this machine's firewall is untouched."""
        new_network = 0x40000000
        if (
            ctypes.CDLL(None).unshare(new_network)
            or subprocess.run([program("nft"), "add table ip a"]).returncode
        ):
            pytest.skip("needs nftables in a network namespace")
        subprocess.run([program("ip"), "link", "set", "lo", "up"], check=True)
        rules.write_text(written(on("127.1.0.0/19"), id="range"))
        with (
            serving(rules, port),
            running([bouncer, "-c", tmp_path / "bouncer.yaml"], tmp_path / "bouncer.out"),
        ):
            until(lambda: is_dropped("127.1.31.9"), "the range", 20)
            until(lambda: add(rules, on("127.0.2.1"), seconds=2) and is_dropped("127.0.2.1"), "the address")
            add(rules, on("127.0.2.1"))
            time.sleep(3.2)  # The firewall has now ended the first ban, whose seconds are rounded up.
            until(lambda: is_dropped("127.0.2.1"), "the renewal", 20)
            until(lambda: not is_dropped("127.1.32.0"), "an address past the range", 20)
            rules.write_text("")
            until(lambda: not (is_dropped("127.0.2.1") or is_dropped("127.1.31.9")), "the deletions")

    with ThreadPoolExecutor(1) as thread:
        thread.submit(in_a_network_of_its_own).result()


def test_debians_custom_bouncer_adds_and_deletes(api, tmp_path):
    (port, rules), script, calls = api, tmp_path / "script", tmp_path / "calls"
    script.write_text(f'#!/bin/sh\necho "$1 $2" >> {calls}\n')
    script.chmod(0o755)
    calls.touch()
    config = {"bin_path": str(script), "api_url": f"http://{HOST}:{port}/", "api_key": KEYS[0]}
    config |= {"update_frequency": "100ms", "log_mode": "stdout", "log_level": "info", "daemonize": False}
    (tmp_path / "bouncer.yaml").write_text(json.dumps(config | {"prometheus": {"enabled": False}}))
    with running(
        [program("crowdsec-custom-bouncer"), "-c", tmp_path / "bouncer.yaml"], tmp_path / "bouncer.out"
    ):
        until(lambda: calls.read_text().count("add") == 2, "the first decisions", patience=20)
        add(rules, on("192.0.2.1"), id="a", seconds=-1)
        add(rules, on("192.0.2.0/28"))
        until(lambda: calls.read_text().count("add") == 3, "the range", patience=20)
        add(rules, on("192.0.2.0/28"), seconds=0.5)
        until(lambda: calls.read_text().count("del") == 2, "a withdrawal and a lapse", patience=20)
    assert sorted(set(calls.read_text().splitlines())) == [
        *("add 192.0.2.0/28", "add 192.0.2.1", "add 2001:db8::/32"),
        *("del 192.0.2.0/28", "del 192.0.2.1"),
    ]
