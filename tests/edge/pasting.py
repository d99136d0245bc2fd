"""Uses a report's copied text as its reader would, with a folder and a port of the test's own."""

import contextlib
import os
import re
import shlex
import signal
import subprocess

from tests.broker import free_ports
from tests.edge.live import TAILSIFT
from tests.edge.servers import listens, until


def lines_to_add(text):
    return re.findall(r"(?m)^# {6}(.*)", text)


@contextlib.contextmanager
def pasted(text, usual_folder, folder):
    """Gives the port of the challenge, which the text may have left running."""
    (port,), command = free_ports(1), folder / "bin/tailsift"
    command.parent.mkdir()
    command.write_text(f'#!/bin/sh\nexec {shlex.join(TAILSIFT)} "$@"\n')
    command.chmod(0o755)
    environment = {"PATH": f"{command.parent}:{os.environ['PATH']}", "XDG_STATE_HOME": str(folder)}
    environment |= {"TAILSIFT_EDGE_CHECK_LISTEN": str(port)}
    script = text.replace(usual_folder, str(folder)).replace("/var/log", str(folder)) + "echo $!"
    done = subprocess.run(
        ["bash", "-e"], input=script, capture_output=True, text=True, env=os.environ | environment
    )
    assert done.returncode == 0, done.stderr
    started = done.stdout.strip()
    try:
        assert "left out" not in done.stderr
        until(lambda: not started or listens(port), "the challenge to listen")
        yield port
    finally:
        if started:
            os.kill(int(started), signal.SIGTERM)
