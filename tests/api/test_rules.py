"""`Rules`, against the plain oracle that the real web servers are held to."""

import os
import random
import socket
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import polars as pl
import pytest

from tailsift import Rules, TailsiftError, load_settings
from tailsift.clauses import clause_of, column_test, value_test
from tailsift.edge.rulebook import RulesFile
from tests.broker import HOST
from tests.edge.samples import CLIMBING, UNDER_API, action_of, hostile_case, rule, sparing_api, written
from tests.edge.servers import until

REQUEST = {"ip": "192.0.2.1", "url": "/search?q=1"}
SEARCH = ("path", "prefix", ["/search"])


@pytest.mark.parametrize("seed", range(3))
def test_it_agrees_with_the_oracle(seed):
    given, requests = hostile_case(random.Random(seed), 100)
    rules = Rules(given)
    found = [rules.action(each._asdict() | {"site": each.host}) for each in requests]
    assert found == [action_of(given, each) for each in requests]
    assert set(found) == {"allow", "challenge", "block"}


def test_a_column_is_matched_as_its_values_are():
    given, requests = hostile_case(random.Random(0), 100, ("user_agent", "ip"))
    for clause in (clause_of(condition) for each in given for condition in each.match):
        texts = sorted({getattr(each, clause.field) for each in requests})
        assert column_test(clause, pl.Series(texts)) == list(map(value_test(clause), texts)), clause


def test_no_path_climbs_out_of_an_allowed_folder():
    rules, urls = Rules([sparing_api()]), CLIMBING + UNDER_API
    assert [url for url in urls if rules.match(REQUEST | {"url": url, "method": "GET"})] == CLIMBING


def test_a_request_without_a_url_is_refused():
    with pytest.raises(TailsiftError, match="'url'"):
        Rules().action({"ip": "192.0.2.1", "path": "/"})


def test_a_block_comes_first_and_a_later_record_replaces_an_earlier_one():
    rules = Rules([rule(SEARCH, id="a", action="challenge"), rule(SEARCH, id="b")])
    assert rules.match(REQUEST).id == "b"
    rules.add([rule(SEARCH, id="b", seconds=-1)])
    assert (rules.action(REQUEST), [each.id for each in rules.in_force()]) == ("challenge", ["a"])


def test_a_rule_holds_only_in_its_time(monkeypatch):
    rules, now = Rules([lapsing := rule(SEARCH)]), datetime.now(UTC)
    assert rules.action(REQUEST) == "block"
    with monkeypatch.context() as patch:
        patch.setattr("tailsift.edge.rulebook.datetime", SimpleNamespace(now=lambda _: lapsing.until))
        assert rules.action(REQUEST) == "allow"
    past = [rule(SEARCH, seconds=-60)]
    found = [Rules(past, at=now - timedelta(minutes=ago)).action(REQUEST) for ago in (0, 30, 90)]
    assert found == ["allow", "block", "allow"]
    with pytest.raises(TailsiftError, match="time zone"):
        Rules(at=datetime(2025, 1, 1))


def test_a_field_that_the_caller_does_not_know_stops_nobody():
    rules = Rules([rule(("asn", "in", ["64496"], True))])
    found = [rules.action(REQUEST | more) for more in ({}, {"asn": 64496}, {"asn": 1}, {"asn": None})]
    assert found == ["allow", "allow", "block", "block"]


@pytest.mark.parametrize("ip", ["::ffff:192.0.2.1", "fe80::1%eth0", "", "unix:", "a\0", "\udcff"])
def test_any_text_can_be_an_address(ip):
    rules = Rules([rule(("ip", "cidr", ["192.0.2.0/24", "fe80::/10"]))])
    assert rules.action(REQUEST | {"ip": ip}) == ("block" if "::" in ip else "allow")


def test_a_faulty_rule_is_left_out_with_one_warning(caplog):
    rules = Rules([rule(("path", "regex", ["("]), id="bad")])
    rules.add([rule(SEARCH, action="challenge")])
    assert (rules.action(REQUEST), caplog.text.count("bad is left out")) == ("challenge", 1)


def test_a_followed_file_may_come_late_break_and_change_and_a_fork_follows_it_too(tmp_path, caplog):
    with pytest.raises(FileNotFoundError):
        Rules.from_file(path := tmp_path / "rules.jsonl")
    rules = Rules.follow_file(path)
    assert (rules.action(REQUEST), "rules.jsonl" in caplog.text) == ("allow", True)
    path.write_text(written(SEARCH))
    until(lambda: rules.action(REQUEST) == "block", "the rule", 10)
    # Written in place, it would be empty for a moment, and an empty file ends every rule.
    (broken := tmp_path / "broken").write_text("no rule\n")
    broken.replace(path)
    until(lambda: "stay as they were" in caplog.text, "a warning", 10)
    assert rules.action(REQUEST) == "block"
    if not (child := os.fork()):
        try:
            path.write_text(written(SEARCH, action="challenge"))
            os._exit(not until(lambda: rules.action(REQUEST) == "challenge", "the change", 10))
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    rules.close()


def test_while_kafka_is_down_everything_is_allowed(caplog):
    with socket.socket() as closed:
        closed.bind((HOST, 0))
        flags = {"kafka.broker": f"{HOST}:{closed.getsockname()[1]}", "kafka.connect_seconds": 1}
        rules = Rules.follow_topic(load_settings(flags=flags))
        until(lambda: "tried again" in caplog.text, "a warning", 20)
        rules.close()
    assert rules.action(REQUEST) == "allow"


def test_a_file_that_is_being_saved_in_place_is_not_taken_for_an_empty_one(tmp_path, monkeypatch):
    (path := tmp_path / "rules.jsonl").write_text(written(SEARCH))
    file = RulesFile(str(path), (warnings := []).append)
    saving = iter(["", "no rule\n", "", ""])  # what the file holds after each wait
    clock = SimpleNamespace(sleep=lambda _: path.write_text(next(saving)))
    monkeypatch.setattr("tailsift.edge.rulebook.time", clock)
    file.refresh(1)
    assert (len(file.book.in_force()), len(warnings)) == (1, 1)
    file.refresh(1)
    assert file.book.in_force() == []
