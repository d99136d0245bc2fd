"""What only a real process shows: pipes, terminals, signals and imports."""

import gzip
import json
import os
import pty
import signal
import subprocess
import sys
import termios
import time
from subprocess import PIPE

import pytest

from tests.formats.samples import line
from tests.formats.test_files import zstd

TAILSIFT = [sys.executable, "-m", "tailsift"]


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "tailsift", "replay", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {each.rpartition("|")[2].strip() for each in result.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {
        "numba",
        "numpy",
        "polars",
        "pyarrow",
        "scipy",
        "faust",
        "kafka",
        "msgspec",
        "tqdm",
    }


@pytest.mark.parametrize("compress", [gzip.compress, zstd])
def test_compressed_standard_input(log, compress):
    result = subprocess.run([*TAILSIFT, "parse", "-"], input=compress(log.read_bytes()), capture_output=True)
    assert (result.returncode, len(result.stdout.splitlines())) == (0, 10)


def test_a_live_pipe_gets_verdicts_at_once_and_a_summary_at_ctrl_c():
    with subprocess.Popen(
        [*TAILSIFT, "replay", "-", "--verdicts", "-"],
        stdin=PIPE,
        stdout=PIPE,
        stderr=PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell ignores it
    ) as process:
        for number in (1, 2):
            process.stdin.write(line() + b"\n")
            process.stdin.flush()
            assert json.loads(process.stdout.readline())["line"] == number
        time.sleep(0.5)  # until it is waiting for more
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 1
        assert b"2 requests" in process.stderr.read()


def test_a_closed_pipe_is_quiet(tmp_path):
    (tmp_path / "long.log").write_bytes((line() + b"\n") * 100_000)
    with subprocess.Popen([*TAILSIFT, "parse", tmp_path / "long.log"], stdout=PIPE, stderr=PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert [each for each in process.stderr if not each.startswith(b"Compiling")] == []
    assert process.returncode == 128 + signal.SIGPIPE


def test_redirection_cannot_write_to_an_input(log):
    before = log.read_bytes()
    with log.open("ab") as appended:
        result = subprocess.run([*TAILSIFT, "parse", log], stdout=appended, stderr=PIPE)
    assert (result.returncode, log.read_bytes()) == (1, before)
    assert b"one of the inputs" in result.stderr


def test_a_first_run_on_a_terminal_shows_a_bar_and_says_that_it_compiles(log, tmp_path):
    reader, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    shown = []
    for _ in range(2):
        subprocess.run([*TAILSIFT, "parse", log], stdout=PIPE, stderr=terminal, env=environment, check=True)
        shown.append(os.read(reader, 2**16))
    os.close(reader)
    os.close(terminal)
    assert [(each.count(b"Compiling"), b"%|" in each) for each in shown] == [(1, True), (0, True)]
    # Another command or format compiles other code, so the message must not promise to be the last.
    assert b"once" not in shown[0]


def test_a_replay_imports_none_of_the_slow_modules_that_it_can_do_without(log):
    with log.open("ab") as appended:
        appended.write(line().replace(b" 200 ", b" n/a ") + b"\nno request\n")
    command = [sys.executable, "-X", "importtime", *TAILSIFT[1:], "replay", log, "--verdicts", os.devnull]
    subprocess.run(command, capture_output=True, check=True)  # This compiles whatever is missing.
    said = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {each.rpartition("|")[2].strip() for each in said.splitlines()}
    assert "polars" in imported
    assert not imported & {"numba", "scipy", "pyarrow.compute", "aiohttp"}
