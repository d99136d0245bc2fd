import json
import socket

import pytest

from tests.formats.samples import line
from tests.search.traffic import day, late_scraper_row


@pytest.fixture
def day_log(tmp_path):
    (tmp_path / "day.log").write_bytes(day().log)
    return "day.log"


def test_count_prints_the_number_alone(tailsift, day_log):
    result = tailsift("search", "firefx", day_log, "--count")
    assert result.stdout == f"{day().log.count(b'Firefox/')}\n"
    assert result.stderr == 'No request has "firefx"; searched for "firefox" instead.\n'
    result = tailsift("search", "firefx", day_log, "--count", "--no-correct")
    assert (result.stdout, result.stderr) == ("0\n", "No request matches firefx.\n")
    assert int(tailsift("search", "NOT action:allow", day_log, "--count").stdout) > 1000


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        (["search", "action:block page"], "blocked    |"),
        (["search", "*", "--by", "browser", "--order", "bytes"], "bytes server time browser: "),
        (["similar", "LINE"], "the chance of that would be 1 in 10^"),
        (["explain", "LINE"], "as part of incident"),
        (["explain", "path:/recipes/"], "far above its usual share"),
        (["clusters"], "come from a sample of 2,000 requests"),
        (["phrases", "--in", "user_agent", "--distinct"], 'user_agent:"537 36"'),
    ],
)
def test_each_command_answers_in_words_and_in_json(tailsift, day_log, words, shown):
    words = [word.replace("LINE", str(late_scraper_row() + 1)) for word in words]
    assert " ".join(shown.split()) in " ".join(tailsift(*words, day_log).stdout.split())
    assert json.loads(tailsift(*words, day_log, "--json").stdout)["coverage"]["requests"] == len(day().labels)


def test_a_fault_in_the_query_is_pointed_at_before_any_file_is_read(tailsift):
    result = tailsift("search", "a status:x", "absent.log")
    assert result.exit_code == 1
    assert result.stderr.startswith(
        "  a status:x\n           ^\nError: the query, at character 10: status takes"
    )


def test_unreadable_lines_are_mentioned(tailsift, log):
    result = tailsift("search", "*", log, "--count")
    assert (result.stdout, "left out: 1" in result.stderr) == ("10\n", True)


@pytest.mark.parametrize("words", [["search", "*"], ["explain", "1"], ["similar", "1"]])
def test_log_text_cannot_drive_the_terminal(tailsift, tmp_path, words):
    (tmp_path / "a.log").write_bytes(line("GET /\x1b[2J HTTP/1.1", agent="\u202eevil\x9b"))
    shown = tailsift(*words, "a.log").stdout
    assert "evil" in shown
    assert shown.replace("\n", "").isprintable()


def test_without_files_or_a_worker_it_says_what_to_do(tailsift):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        result = tailsift("search", "a", "--set", f"console.listen={deaf.getsockname()[1]}")
    assert result.exit_code == 1
    assert "no worker answers at http://127.0.0.1:" in result.stderr


def test_running_out_of_memory_is_said_in_one_line(tailsift, log, monkeypatch):
    monkeypatch.setattr("tailsift.search.traffic.dataset.pack", lambda *_: bytearray(2**60))
    result = tailsift("clusters", log)
    assert result.exit_code == 1
    assert result.stderr.startswith("Error: out of memory")
