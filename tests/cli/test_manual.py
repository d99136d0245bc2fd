"""The manual's commands. Those that end by themselves are run on the demo's log.

The rest need a broker, a server or a pipe, and are run by other tests. Here their options and settings
are checked.
"""

import json
import math
import re
import shlex
import shutil

import click
import polars as pl
import pyarrow as pa
import pytest

from tailsift.cli import main
from tailsift.settings import load_settings
from tests.conftest import ROOT
from tests.invoking import invoke

NEED_MORE = {"watch", "worker", "ship", "history", "warm", "decisions", "challenge", "robots", "--follow"}
NEED_MORE |= {"allow", "block", "dismiss", "pause", "resume", "undo", "corrections", "status", "rules"}
# These would act on the machine's own nginx.
NEED_MORE |= {"setup", "doctor"}
PASTED_LINES = {
    "$host": 'example.com 192.0.2.1 [04/Nov/2025:11:17:19 +0000] "GET / HTTP/1.1" 200 0.004 "curl/8"\n',
    "LogFormat": '192.0.2.1 [04/Nov/2025:11:17:19 +0000] "GET / HTTP/1.1" 200 4000 "curl/8"\n',
}


def commands():
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]:
        for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.S):
            for line in block.replace("\\\n", " ").splitlines():
                words = shlex.split(line.replace("/var/log/nginx/", ""), comments=True)
                if "tailsift" in words:
                    words = words[words.index("tailsift") + 1 :]
                    words = words[: words.index("|")] if "|" in words else words
                    yield pytest.param([word.replace(".log*", ".log") for word in words], id=" ".join(words))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """What the commands name."""
    folder = tmp_path_factory.mktemp("manual")
    log, rules = folder / "access.log", folder / "rules.jsonl"
    assert invoke("demo", "--keep", log).exit_code == 0
    assert invoke("replay", log, "--rules", rules).exit_code == 0
    start = b"".join(log.read_bytes().splitlines(keepends=True)[:100])
    zstd = pa.compress(start, "zstd", asbytes=True)
    for name, contents in {
        "web2/access.log": start,
        "web3/access.log.zst": zstd,
        "access.log.1": start,
        "wiki.jsonl": rules.read_bytes(),
        "shop.jsonl": b"",
    }.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(contents)
    (folder / "robots.txt").write_text("User-agent: *\nDisallow: /search\n")
    (folder / "tailsift.toml").write_text("[judge]\nharm = 0.02\n")
    row = {"received_at": "2025-11-04T11:17:19Z", "client": {"addr": "192.0.2.1"}, "took": 4000, "url": "/"}
    pl.DataFrame([row]).write_parquet(folder / "requests.parquet")
    return folder


def check_options(words):
    command, context = main, click.Context(main)
    while isinstance(command, click.Group):
        name, *words = words
        command = command.get_command(context, name)
    command.make_parser(context).parse_args(list(words))
    given = [words[at + 1].split("=", 1) for at, word in enumerate(words) if word == "--set"]
    load_settings(None, dict(given), {"TAILSIFT_EDGE_DECISIONS_KEYS": "k" * 32})


@pytest.mark.parametrize("words", list(commands()))
def test_a_command_in_the_manual_works(words, tailsift, files, tmp_path):
    if NEED_MORE & set(words) or words[1] == "-":
        check_options(words)
        return
    shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    if "--log-format" in words:
        (tmp_path / "access.log").write_text(PASTED_LINES[words[-1].split()[0]])
    if "--terms" in words:
        shutil.copy(files / "access.log.1", "access.log")
    result = tailsift(*words)
    assert result.exit_code == 0, result.output
    assert result.output.strip()
    assert set(re.findall(r"([\d,]+) unreadable", result.output)) <= {"0"}


def worked_table(terms, score):
    """The two rates are what the weights leave of the odds."""
    weights = sorted((-term["weight"], term["term"]) for term in terms if term["weight"])
    odds = 10 * math.log10(score / (1 - score))
    return [
        "| Term | Weight |",
        "|---|---|",
        *(f"| `{term}` | {-negated:+.0f} |" for negated, term in weights),
        f"| The two rates | {odds + sum(negated for negated, _ in weights):+.1f} |",
        f"| **Odds** | **{odds:+.1f}**, a `score` of {score:.3f} |",
    ]


def test_the_verdict_that_is_worked_by_hand(tailsift, files):
    page = (ROOT / "docs" / "detection.md").read_text()
    number = int(re.search(r"in which line ([\d,]+) is", page)[1].replace(",", ""))
    verdicts = tailsift("replay", files / "access.log", "--verdicts", "-").stdout_bytes.splitlines()
    verdict = json.loads(verdicts[number - 1])
    assert f"\n{verdict['ip']} - - " in page
    assert verdict["action"] == "challenge"
    terms = json.loads(tailsift("explain", number, files / "access.log", "--json").stdout)["terms"]
    table = "\n".join(worked_table(terms, verdict["score"]))
    if f"\n{table}\n\n" not in page:
        pytest.fail(f"docs/detection.md should have this table:\n\n{table}", pytrace=False)
    for reason in verdict["reasons"]:
        assert f"| `{reason['term']}` | {reason['weight']:+.0f} |" in page


def test_the_conviction_that_is_worked_by_hand(tailsift, tmp_path):
    page = (ROOT / "docs" / "detection.md").read_text()
    line = '192.0.2.1 - - [04/Nov/2025:09:00:{0}0 +0000] "GET /backup{0}.sql HTTP/1.1" 404 150 "-" "curl/8"\n'
    number = int(re.search(r"Request (\d) is challenged", page)[1])
    (tmp_path / "scan.log").write_text("".join(line.format(each + 1) for each in range(number)))
    lines = tailsift("replay", "scan.log", "--verdicts", "-").stdout.splitlines()
    assert [json.loads(each)["action"] for each in lines] == ["allow"] * (number - 1) + ["challenge"]
    assert re.search(r'"signs":{.*?}', lines[-1])[0] in page
