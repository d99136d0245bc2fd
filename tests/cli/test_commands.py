import gzip
import json
import re
from importlib.metadata import version
from pathlib import Path

import jsonschema
import pytest

from tests.conftest import ROOT
from tests.formats.samples import event, line


def records(text):
    return [json.loads(each) for each in text.splitlines()]


def test_version(tailsift):
    assert tailsift("--version").stdout == f"tailsift {version('tailsift')}\n"


def test_parse_prints_requests_and_reports_the_rest(tailsift, log):
    result = tailsift("parse", log, "--rejects", "rejects.jsonl")
    assert result.exit_code == 0
    assert [each["url"] for each in records(result.stdout)] == [f"/{number}" for number in range(10)]
    assert re.search(
        r"1 line could not be read:\n.*access.log, line 4: .*\n +\\x1b\[2Jnonsense", result.stderr
    )
    (reject,) = records(Path("rejects.jsonl").read_text())
    jsonschema.validate(reject, json.loads((ROOT / "schemas" / "reject.schema.json").read_text()))
    assert reject["line"] == 4


def test_replay_gives_each_line_a_verdict_or_a_reject(tailsift, log):
    Path("verdicts.jsonl").write_text("an earlier run\n" * 999)
    result = tailsift("replay", log, "--verdicts", "verdicts.jsonl")
    assert result.exit_code == 0
    assert [each["line"] for each in records(Path("verdicts.jsonl").read_text())] == [1, 2, 3, *range(5, 12)]
    assert "11: 10 requests, 1 unreadable" in result.stdout
    assert "line 4" in result.stdout


def test_the_summary_makes_way_for_output(tailsift, log):
    result = tailsift("replay", log, "--verdicts", "-", "--terms")
    assert [bool(each["terms"]) for each in records(result.stdout)] == [True] * 10
    assert "10 requests" in result.stderr


def test_a_parsed_log_replays_to_the_same_verdicts(tailsift, log):
    def verdicts(path):
        written = records(tailsift("replay", path, "--verdicts", "-").stdout)
        return [each | {"file": None, "line": None} for each in written]

    Path("events.jsonl").write_text(tailsift("parse", log).stdout)
    assert verdicts("events.jsonl") == verdicts(log) != []


def test_an_empty_log_is_no_error(tailsift):
    Path("empty.log").touch()
    result = tailsift("replay", "empty.log", "--verdicts", "verdicts.jsonl")
    assert (result.exit_code, Path("verdicts.jsonl").read_text()) == (0, "")
    assert "no requests" in result.stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (
            ["access.log", "--verdicts", "access.log"],
            "would overwrite access.log, which is one of the inputs",
        ),
        (["access.log", "--incidents", "link"], "would overwrite link, which is one of the inputs"),
        (["--verdicts", "access.log", "other.log"], "would overwrite access.log, which is a log"),
        (["access.log", "--verdicts", "new", "--rejects", "./new"], "also given for --verdicts"),
        (["access.log", "--verdicts", "kept", "--incidents", "no/folder"], "no/folder: No such file"),
        (["access.log", "absent\x1b.log", "--verdicts", "kept"], r"absent\x1b.log: No such file"),
        (["access.log", "kept", "--verdicts", "new"], "kept is in no format"),
        (["access.log", "--set", "windows.second=5"], "did you mean windows.seconds"),
        (["access.log", "--config", "absent.toml"], "absent.toml"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_no_file(tailsift, log, words, message):
    Path("link").hardlink_to(log)
    Path("other.log").write_bytes(line())
    Path("kept").write_text("earlier results")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = tailsift("replay", *words)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert message in result.stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_flag_overrides_the_settings_file(tailsift):
    Path("events").write_bytes(event(time="2024-03-01 12:00:00"))
    Path("settings.toml").write_text('[logs]\ntimezone = "Asia/Tokyo"')
    from_file = tailsift("parse", "events", "--config", "settings.toml")
    from_flag = tailsift(
        "parse", "events", "--config", "settings.toml", "--set", "logs.timezone=Europe/Paris"
    )
    assert [records(each.stdout)[0]["time"][11:16] for each in (from_file, from_flag)] == ["03:00", "11:00"]
    assert "Asia/Tokyo was assumed" in from_file.stderr
    assert "KEY=VALUE" in tailsift("parse", "events", "--set", "logs.timezone").stderr


def test_flags_describe_a_log_and_its_proxies(tailsift):
    Path("own.log").write_text("10.0.0.5 [203.0.113.7] 1709294400.250 /a FR\n")
    refused = tailsift("parse", "own.log")
    assert (refused.exit_code, "--log-format" in refused.stderr, "[203.0.113.7]" in refused.stderr) == (
        1,
        True,
        True,
    )
    flags = ["--log-format", "$remote_addr [$http_x_forwarded_for] $msec $request_uri $land"]
    (request,) = records(
        tailsift("parse", "own.log", *flags, "--field", "country=land", "--trust", "private").stdout
    )
    assert (request["ip"], request["url"], request["country"]) == ("203.0.113.7", "/a", "FR")
    assert "add --trust private" in tailsift("replay", "own.log", *flags).stdout
    assert "which is a log" in tailsift("replay", "-", *flags, "--verdicts", "own.log").stderr
    assert "not in the format caddy" in tailsift("parse", "own.log", "--format", "caddy").stderr


def test_a_folder_may_hold_other_files_and_the_output(tailsift, log):
    for _ in range(2):
        result = tailsift("replay", ".", "--verdicts", "verdicts.jsonl")
        assert (result.exit_code, "10 requests" in result.stdout) == (0, True)
    assert "Skipped 1 file with no access line of a known format: verdicts.jsonl" in result.stdout


def test_a_damaged_log_gets_its_summary_and_then_an_error(tailsift, log):
    Path("cut.gz").write_bytes(gzip.compress(log.read_bytes())[:-6])
    result = tailsift("replay", "cut.gz")
    assert (result.exit_code, "10 requests" in result.stdout) == (1, True)
    assert "cut.gz is damaged" in result.stderr


def test_the_demo_reports_what_a_replay_of_its_log_finds(tailsift):
    demo = tailsift("demo", "--keep", "demo.log")
    assert demo.exit_code == 0
    allowed = dict(re.findall(r"^  (\w+ \w+) +[\d,]+ +[<>]?([\d.]+)%", demo.stdout, re.MULTILINE))
    assert float(allowed["the scraper"]) < 20
    assert float(allowed["ordinary visitors"]) > 95

    replay = tailsift("replay", "demo.log", "--incidents", "incidents.jsonl")
    assert re.sub(r"\n\nNext(\n  .*)+", "", replay.stdout) in demo.stdout
    final = {each["id"]: each for each in records(Path("incidents.jsonl").read_text())}
    largest = max(
        (each for each in final.values() if each["kind"] == "attack"), key=lambda each: each["requests"]
    )
    assert f"Attack {largest['id']}" in replay.stdout
    assert "would overwrite" in tailsift("demo", "--keep", "demo.log").stderr
