"""Installs tailsift as its users do, away from the checkout, and runs the demo with nothing compiled."""

import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.conftest import ROOT

pytestmark = pytest.mark.install

PIP = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")

THE_THREE_LINES = """
import tailsift

detector = tailsift.Detector()
for requests in tailsift.read_logs("access.log"):
    print(*detector.process(requests).verdicts["action"], sep="\\n")
"""


def run(folder, *command):
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "TAILSIFT_"))
    }
    if (folder / "compiled").exists():
        environment["NUMBA_CACHE_DIR"] = str(folder / "compiled")
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def from_wheel(folder):
    """It starts with an empty cache of compiled code. The other way may use the usual one."""
    (folder / "compiled").mkdir()
    run(folder, *PIP, "wheel", "--no-deps", "--wheel-dir", "dist", ROOT)
    [wheel] = (folder / "dist").iterdir()
    return wheel, "--constraint", ROOT / "constraints.txt"


def from_git(folder):
    """The last commit, with the newest dependencies that it allows: users do not get the pins."""
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    return (f"git+{ROOT.as_uri()}",)


def install_and_run_demo(source):
    # Not tmp_path, which pytest keeps: an environment takes most of a gigabyte.
    with tempfile.TemporaryDirectory(prefix="tailsift-install-") as name:
        folder = Path(name)
        run(folder, sys.executable, "-m", "venv", "--without-pip", "venv")
        run(folder, *PIP, "--python", "venv", "install", "--no-compile", *source(folder))
        command = folder / "venv/bin/tailsift"
        demo = run(folder, command, "demo", "--keep", "access.log")
        if source is from_git:
            return demo, None, None
        replay = run(folder, command, "replay", "access.log", "--verdicts", "-")
        return demo, replay, run(folder, folder / "venv/bin/python", "-c", THE_THREE_LINES)


@pytest.fixture(scope="module")
def demos():
    """Both at once, since each spends much of its time waiting for packages."""
    with ThreadPoolExecutor() as pool:
        yield {source: pool.submit(install_and_run_demo, source) for source in (from_wheel, from_git)}


@pytest.mark.parametrize("source", [from_wheel, from_git])
def test_the_demo_runs(demos, source):
    demo, _, _ = demos[source].result()
    assert "compiling" in demo.stderr.lower() or source is from_git
    assert re.search(r"the scraper +[1-9][\d,]+ +\S+%", demo.stdout), demo.stdout


def test_from_the_wheel_the_library_gives_the_actions_of_a_replay(demos):
    _, replay, library = demos[from_wheel].result()
    actions = [json.loads(line)["action"] for line in replay.stdout.splitlines()]
    assert library.stdout.split() == actions
    assert {"allow", "challenge"} <= set(actions)
