"""Follows docs/tutorial.md, with real nginx and curl."""

import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess

from tests.broker import free_ports
from tests.conftest import ROOT
from tests.edge.live import TAILSIFT
from tests.edge.servers import patient, program, running, until


def steps(page):
    """Each command, and the lines of its output that the page shows."""
    for block in re.findall(r"```console\n\$ (.*?)```", page, re.S):
        command, *shown = block.splitlines()
        yield shlex.split(command), list(filter(None, shown))


def without_shares(line):
    """These move a little with any change to the detector, and the tutorial does not rest on them."""
    return re.sub(r"[\d.]+%|about [\d,]+", "N", line)


def test_the_tutorial_ends_with_nginx_refusing_the_scraper(tailsift, tmp_path, monkeypatch):
    port, gate = free_ports(2)
    page = (ROOT / "docs" / "tutorial.md").read_text().replace(":8088", f":{port}")
    monkeypatch.setenv("TAILSIFT_EDGE_CHECK_LISTEN", str(gate))
    shutil.copytree(ROOT / "deploy/edge", tmp_path / "deploy/edge")
    upstream = tmp_path / "deploy/edge/nginx-http.conf"
    upstream.write_text(upstream.read_text().replace(":9465", f":{gate}"))
    upstream.with_name("nginx-server.conf").write_text(patient("nginx-server.conf"))
    folder = tmp_path / "tutorial"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("no_proxy", "*")
    (folder / "nginx.conf").write_text(re.search(r"```nginx\n(.*?)```", page, re.S)[1])
    answers, background = [], contextlib.ExitStack()
    try:
        for (name, *words), shown in steps(page):
            if words[-1] == "&":
                background.enter_context(running([*TAILSIFT, *words[:-1]], folder / "background.out", gate))
            elif name == "tailsift":
                result = tailsift(*words)
                assert result.exit_code == 0, result.output
                printed = set(map(without_shares, result.output.splitlines()))
                assert [line for line in shown if without_shares(line) not in printed] == [], result.output
            else:
                result = subprocess.run([program(name), *words], capture_output=True, text=True, timeout=60)
                assert (result.returncode, result.stdout.splitlines()) == (0, shown), result.stderr
                answers += shown
        until(lambda: not (folder / "nginx.pid").exists(), "nginx to stop")
    finally:
        background.close()
        if (folder / "nginx.pid").exists():
            os.kill(int((folder / "nginx.pid").read_text()), signal.SIGTERM)
    assert answers == ["429", "A recipe"]
