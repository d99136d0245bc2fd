"""Puzzles, passes and the page, with no server."""

import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tailsift import TailsiftError
from tailsift.edge.challenge import passes as module
from tailsift.edge.challenge.page import Page
from tailsift.edge.challenge.passes import PUZZLE_SECONDS, SCRIPTLESS_SECONDS, WAIT_SECONDS, Pass, Passes
from tailsift.edge.challenge.secret import kept_secret
from tailsift.edge.challenge.visitors import visitor_reader
from tailsift.formats.inline_requests import clients_of
from tailsift.settings import Settings
from tailsift.settings.edge import EdgeSettings
from tailsift.settings.proxies import ProxySettings
from tests.edge.servers import proof_of


def visitor(ip="192.0.2.1", agent="Mozilla/5.0", host="example.com"):
    headers = {b"x-forwarded-for": ip.encode(), b"user-agent": agent.encode(), b"host": host.encode()}
    return visitor_reader(ProxySettings())(headers)


ONE = visitor()
OTHERS = [visitor(ip="192.0.2.2"), visitor(agent="Mozilla/5.1"), visitor(host="other.example")]


@pytest.fixture
def now():
    return [1_800_000_000]


@pytest.fixture
def start(now):
    return lambda secret="s" * 32: Passes(secret, EdgeSettings(challenge_bits=8), lambda: now[0])


def solved(passes, who=ONE):
    puzzle = passes.puzzle(who, 0)
    return puzzle, proof_of(f'data-puzzle="{puzzle}"'.encode()).rpartition("=")[2]


def edits(text):
    return [text[:at] + ("2" if old == "1" else "1") + text[at + 1 :] for at, old in enumerate(text)]


def test_a_pass_holds_for_its_visitor_until_it_expires(start, now):
    passes = start()
    text, seconds = passes.redeem(ONE, *solved(passes))
    assert start().is_valid(ONE, text), "after a restart, or in another worker"
    assert not start("t" * 32).is_valid(ONE, text)
    assert not any(passes.is_valid(other, text) for other in OTHERS)
    assert not any(passes.is_valid(ONE, each) for each in [*edits(text), "", ONE.address, text + "\n"])
    now[0] += seconds - 1
    assert passes.is_valid(ONE, text)
    now[0] += 1
    assert not passes.is_valid(ONE, text)


def test_a_device_keeps_its_pass_within_its_ipv6_network(start):
    passes, who = start(), visitor("2001:db8::1")
    text = passes.redeem(who, *solved(passes, who)).text
    assert [passes.is_valid(visitor(ip), text) for ip in ("2001:DB8::2", "2001:db8:0:1::1")] == [True, False]


def test_a_proof_counts_once_and_only_for_its_visitor(start, now):
    passes = start()
    (puzzle, answer), late = solved(passes), solved(passes)
    assert {passes.redeem(other, puzzle, answer) for other in OTHERS} == {"invalid"}
    assert {passes.redeem(ONE, each, answer) for each in edits(puzzle)} == {"invalid"}
    assert {passes.redeem(ONE, puzzle, str(wrong)) for wrong in range(int(answer))} <= {"invalid"}
    with ThreadPoolExecutor(8) as threads:
        results = list(threads.map(lambda _: passes.redeem(ONE, puzzle, answer), range(8)))
    assert results.count("spent") == 7
    now[0] += WAIT_SECONDS
    assert passes.redeem(ONE, puzzle, None) == "spent"
    assert start().redeem(ONE, puzzle, answer) == "expired", "a restart forgets what was spent"
    now[0] += PUZZLE_SECONDS
    assert passes.redeem(ONE, *late) == "expired"


def test_a_proof_that_is_pushed_out_of_memory_stays_spent(start, now, monkeypatch):
    monkeypatch.setattr(module, "_MOST_SPENT", 2)
    passes, proofs = start(), []
    for _ in range(5):
        now[0] += 1
        proofs.append(solved(passes))
        assert isinstance(passes.redeem(ONE, *proofs[-1]), Pass)
    assert [passes.redeem(ONE, *each) for each in proofs] == ["expired"] * 3 + ["spent"] * 2


def test_a_swarm_that_waits_gets_only_the_quota(start, now):
    passes, swarm = start(), [visitor(f"198.51.100.{number // 2}") for number in range(200)]
    puzzles = [passes.puzzle(each, 0) for each in swarm]
    assert passes.redeem(swarm[0], puzzles[0], None) == "early"
    now[0] += WAIT_SECONDS
    results = [passes.redeem(*pair, None) for pair in zip(swarm, puzzles, strict=True)]
    assert [at for at, each in enumerate(results) if each != "no-quota"] == [0, 2, 4, 6, 8]
    assert results[0].seconds <= SCRIPTLESS_SECONDS
    now[0] += 600
    puzzle = passes.puzzle(ONE, 0)
    now[0] += WAIT_SECONDS
    assert isinstance(passes.redeem(ONE, puzzle, None), Pass)


@pytest.mark.parametrize("trusted", [(), ("private",)])
def test_the_visitor_is_the_client_that_the_log_will_have(trusted):
    chance, proxies = random.Random(0), ProxySettings(trusted=trusted)
    hops = [
        "10.0.0.1",
        "::1",
        "192.0.2.1",
        "192.0.2.2:80",
        "[2001:DB8:0::1]:80",
        "2001:db8::2",
        "::ffff:1.2.3.4",
    ]
    lists = [", ".join(chance.choices(hops, k=chance.randint(1, 4))).encode() for _ in range(300)]
    wanted = clients_of({"ip": lists, "client_header": [b""] * len(lists)}, Settings(proxies=proxies))
    read = visitor_reader(proxies)
    assert [read({b"x-forwarded-for": each}).address for each in lists] == wanted.to_list()


def test_processes_that_start_together_make_one_private_secret(tmp_path):
    with ThreadPoolExecutor(8) as threads:
        assert len(set(threads.map(lambda _: kept_secret(EdgeSettings(), tmp_path / "new"), range(8)))) == 1
    (file,) = (tmp_path / "new").iterdir()
    assert file.stat().st_mode & 0o777 == 0o600
    file.write_text("")
    with pytest.raises(TailsiftError, match="too short"):
        kept_secret(EdgeSettings(), file.parent)


def test_a_page_of_ones_own_gets_the_challenge_or_a_clear_error(tmp_path):
    settings = EdgeSettings(challenge_page=str(file := tmp_path / "page.html"))
    file.write_text("\ufeff<h1>Café</h1>\r\n{{challenge}}\n{{reference}}")
    assert re.fullmatch('<h1>Café</h1> <div .*"P".*</script> R', Page(settings).render("P", "R").decode())
    for contents, cause in {b"<h1>": "once", b"\xff": "decode", b" " * 8001: "8,000 bytes"}.items():
        file.write_bytes(contents)
        with pytest.raises(TailsiftError, match=cause):
            Page(settings)
