"""Operating a real `watch`, with real nginx."""

from pathlib import Path

import pytest

from tailsift import Rules
from tailsift.corrections import block_rule
from tailsift.edge.checking.local_checker import LocalChecker
from tailsift.edge.checking.messages import FIELDS, CheckRequest, Site
from tailsift.engine import Engine
from tailsift.errors import TailsiftError
from tailsift.service.watch.state_folder import FolderControls
from tests.edge.live import combined, coming, past, watching
from tests.edge.operating import STRANGER, Operator, just_now
from tests.edge.samples import NOT_RESPELT, RESPELT
from tests.edge.servers import until
from tests.edge.test_watch import lines
from tests.engine.driving import frame, settings
from tests.engine.test_corrections import made


def test_each_correction_reaches_everything_and_outlasts_a_crash(tmp_path, tailsift):
    def command(*words):
        done = tailsift(*words, "--state=state")
        assert done.exit_code == 0, done.output
        return done.stdout

    def verdicts_of(requests):
        count = verdicts.read_bytes().count(b"\n")
        with log.open("a") as file:
            file.write(combined(just_now(requests)))
        until(lambda: verdicts.read_bytes().count(b"\n") == count + len(requests), "the verdicts")
        return lines(verdicts)[count:]

    operator, log, verdicts = Operator(tmp_path), tmp_path / "access.log", tmp_path / "verdicts"
    options = ["--rules=rules", "--verdicts=verdicts", f"--config={operator.config}"]
    options += [f"--set={key}={value}" for key, value in operator.flags.items()]
    log.write_text(combined(past()))
    with (
        watching(tmp_path, *options) as process,
        operator.enforcing(command, [tmp_path / "rules"], Rules.follow_file(tmp_path / "rules")),
    ):
        operator.tries_everything(process, verdicts_of)
        assert "the settings stay as they were: " in (tmp_path / "watch.out").read_text()
        unsaved = verdicts_of([*coming("scraper", 2), operator.stranger])
        count = len(lines(verdicts))
        process.kill()
        process.wait()
        with watching(tmp_path, *options):
            assert lines(verdicts)[count:] == unsaved
            operator.sees("the restart", one="allow", stranger="block")
        assert tailsift("status", "--state=state").exit_code == 3
        assert "has yet to take effect" in command("allow", STRANGER)
        with watching(tmp_path, *options):
            operator.sees("the second restart", one="allow", stranger="allow")


def test_the_check_applies_a_block_to_a_site_that_has_no_log():
    (engine := Engine(settings())).correct([made("block", ip=[STRANGER], method=["POST"])])
    sent = [(STRANGER, "POST"), (STRANGER, "GET"), ("192.0.2.1", "POST")]
    values = [[ip.encode(), b"/", method.encode(), *[b""] * (len(FIELDS) - 3)] for ip, method in sent]
    checks = [CheckRequest(each, Site("new.example", 0)) for each in values]
    answers = LocalChecker(settings(), lambda _: engine, None).judge(checks, 0)
    assert [each.result for each in answers] == ["block", "unknown-site", "unknown-site"]


@pytest.mark.parametrize("prefix", ["/wp/login", "/wp/%6cogin"])
def test_no_spelling_of_a_path_escapes_a_block_in_the_engine_or_in_its_rule(prefix):
    (engine := Engine(settings())).correct([block := made("block", path=[prefix])])
    requests = just_now(coming("person")[0] | {"url": url} for url in RESPELT[:-1] + NOT_RESPELT)
    wanted = ["block"] * len(RESPELT[:-1]) + ["allow"] * len(NOT_RESPELT)
    assert engine.process(frame(requests)).verdicts["action"].to_list() == wanted
    assert list(map(Rules([block_rule(block)]).action, requests)) == wanted


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "state").mkdir()
    (controls := FolderControls(tmp_path / "state", print)).prepare()
    return controls


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["pause"], "give --state FOLDER"),
        (["pause", "--state=elsewhere"], "has no corrections.jsonl"),
        (["pause", "--state=state", "--broker=localhost:1"], "not both"),
        (["block", "--state=state"], "name an address"),
        (["block", "192.0.2.1", "--for=soon", "--state=state"], "expected such as 90s"),
        (["block", "192.0.2.1", "--for=999999999w", "--state=state"], "under 100 years"),
        (["allow", "192.0.2.256", "--state=state"], "no address or network"),
        (["dismiss", "0123", "--state=state"], "no open or recent incident"),
        (["undo", "0123", "--state=state"], "no correction 0123 is in force"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_stored(folder, tailsift, words, cause, monkeypatch):
    monkeypatch.setattr("tailsift.cli.operate.SERVICE_STATE", Path("absent"))
    done = tailsift(*words)
    assert done.exit_code in (1, 2)
    assert cause in done.stderr
    assert folder.log() == []


def test_a_damaged_line_loses_no_other_and_a_note_stays_text(folder, tailsift, tmp_path):
    tailsift("allow", "192.0.2.0/24", "--note=\x1b[2J", "--state=state")
    with (tmp_path / "state" / "corrections.jsonl").open("ab") as file:
        file.write(b'{"id": "cut sh')
    assert "an allow comes first" in tailsift("block", "192.0.2.1", "--state=state").stderr
    listed = tailsift("corrections", "--state=state")
    assert [line.split()[1] for line in listed.stdout.splitlines()[::2]] == ["allow", "block"]
    assert "\\x1b[2J" in listed.stdout
    assert "Line 2 of" in listed.stderr


def test_watch_refuses_corrections_that_others_could_have_written(folder, tmp_path):
    (tmp_path / "state" / "corrections.jsonl").chmod(0o666)
    with pytest.raises(TailsiftError, match="nobody else may be able to write"):
        folder.prepare()
