"""`tailsift export`: which rules it takes, and how it keeps a file current."""

import re
import shlex
import sys
from pathlib import Path

import pytest

from tailsift.files import replace_file
from tests.edge.samples import written
from tests.edge.servers import Nginx, Request, running, until

GETS = ("method", "in", ["GET"])


def names(result):
    assert result.exit_code == 0, result.stderr
    return re.findall('"name": "tailsift-(.*)"', result.stdout)


def test_the_latest_record_counts_and_only_while_it_is_in_force(tailsift):
    times = {"from": "2020-01-01T00:00:00Z", "until": "2020-01-01T00:10:00Z"}
    Path("rules").write_text(
        written(GETS, id="challenge", action="challenge")
        + written(GETS, id="withdrawn")
        + written(GETS, id="withdrawn", seconds=-1)
        + written(GETS, id="renewed", **times)
        + written(GETS, id="renewed")
        + written(GETS, id="past", **times)
        + written(GETS, id="future", **{"from": "2999-01-01T00:00:00Z", "until": "3000-01-01T00:00:00Z"})
    )
    assert names(tailsift("export", "anubis", "rules")) == ["renewed", "challenge"]
    assert names(tailsift("export", "anubis", "rules", "--at", "2020-01-01T00:05")) == ["past", "renewed"]


def test_several_files_add_up_even_where_their_ids_are_the_same(tailsift):
    Path("wiki").write_text(written(GETS) + written(GETS, id="kept"))
    Path("shop").write_text(written(GETS, site="shop.example") + written(GETS, id="kept", seconds=-1))
    assert names(tailsift("export", "anubis", "wiki", "shop")) == ["kept", "r", "r.2"]


def test_an_old_replay_is_explained(tailsift):
    Path("rules").write_text(written(GETS, seconds=-60))
    result = tailsift("export", "anubis", "rules")
    assert names(result) == []
    assert names(tailsift("export", "anubis", "rules", "--at", result.stderr.split()[-1].rstrip("."))) == [
        "r"
    ]


def test_a_file_as_windows_saves_it_gives_the_same(tailsift):
    text = written(("user_agent", "in", ["é"]))
    Path("clean").write_text(text)
    Path("saved").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n\r\n").encode())
    assert tailsift("export", "nginx", "saved").stdout == tailsift("export", "nginx", "clean").stdout != ""


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (written(GETS).replace('"not"', '"negated"'), "unknown field `negated`"),
        (written(), "length >= 1"),
        (written(GETS, until="2999-01-01T00:00:00"), "timezone"),
        (written(GETS, action="allow"), "action"),
        (written(GETS)[:40], "truncated"),
    ],
)
def test_a_faulty_line_is_named_and_nothing_is_written(tailsift, line, cause):
    Path("rules").write_text(written(GETS) + line)
    result = tailsift("export", "nginx", "rules", "--output", "out")
    assert result.exit_code == 1
    assert "line 2 of rules" in result.stderr
    assert cause in result.stderr
    assert not Path("out").exists()


def test_a_rule_that_is_left_out_is_named_harmlessly(tailsift):
    Path("rules").write_text(written(("protocol", "in", ["HTTP/1.0"]), id="\x1b[2J") + written(GETS))
    result = tailsift("export", "anubis", "rules")
    assert names(result) == ["r"]
    assert result.stderr.startswith(r"Rule \x1b[2J is left out: it tests protocol")


@pytest.mark.parametrize("target", ["nginx", "haproxy", "anubis", "cloudflare"])
def test_only_its_own_files_are_replaced(tailsift, target):
    Path("rules").write_text(rules := written(GETS))
    assert "did not write" in tailsift("export", target, "rules", "--output", "rules").stderr
    assert Path("rules").read_text() == rules
    Path("out").touch(0o640)
    assert [tailsift("export", target, "rules", "--output", "out").exit_code for _ in range(2)] == [0, 0]
    assert Path("out").stat().st_mode & 0o777 == 0o640


def test_a_file_that_fails_the_check_is_taken_back_and_never_loaded(tailsift):
    options = ["--output", "out", "--check", "! grep GET out", "--reload", "echo >> reloads"]
    Path("rules").write_text("")
    assert tailsift("export", "nginx", "rules", *options).exit_code == 0
    before = Path("out").read_text()
    Path("rules").write_text(written(GETS))
    result = tailsift("export", "nginx", "rules", *options)
    assert result.exit_code == 1
    assert "--check command ended with 1" in result.stderr
    assert (Path("out").read_text(), Path("reloads").read_text()) == (before, "\n")
    assert sorted(path.name for path in Path().iterdir()) == ["out", "reloads", "rules"]


def test_following_a_file_feeds_nginx(tmp_path, tailsift):
    server, rules, said = Nginx(tmp_path), tmp_path / "rules", tmp_path / "export.out"
    rules.write_text("")
    nginx, command = shlex.join(server.command), [sys.executable, "-m", "tailsift", "export", "nginx", rules]
    (other := tmp_path / "other").write_text("")
    command += [other, "--follow", "--pause=0", "--output", server.export]
    command += ["--check", f"{nginx} -t", "--reload", f"{nginx} -s reload"]

    def has_a_brief_rule():
        brief = written(("method", "in", ["PUT"]), id="brief", seconds=1.5)
        replace_file(rules, (written(GETS) + brief).encode())
        return "brief" in server.export.read_text()

    with (
        server.serving(tailsift("export", "nginx", rules).stdout) as client,
        running(command, said) as export,
    ):
        until(lambda: ": 0." in said.read_text(), "the first load")
        replace_file(rules, written(GETS).encode())
        until(lambda: client.action(Request()) == "block", "the rule")
        until(has_a_brief_rule, "a rule that soon lapses")

        replace_file(rules, b"nonsense\n")
        until(lambda: "line 1" in said.read_text(), "a complaint")
        until(lambda: "brief" not in server.export.read_text(), "a rule to lapse all the same")
        assert client.action(Request()) == "block"

        rules.write_text(written(GETS) + written(GETS, seconds=-1) + '{"id": "half a li')
        until(lambda: client.action(Request()) == "allow", "the withdrawal")

        other.write_text(written(GETS))
        until(lambda: client.action(Request()) == "block", "the other file's rule")
        twin = tailsift("export", "nginx", other, "--follow", "--output", server.export)
        assert "another tailsift export" in twin.stderr
    assert export.returncode == 0
