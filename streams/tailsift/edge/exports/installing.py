"""Installs an export: replaces the file, then runs the operator's commands to check and reload it."""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tailsift.edge.clauses import report_left_out
from tailsift.edge.exports.common import SIGNATURE, Export
from tailsift.edge.rulebook import Source, Warn
from tailsift.errors import TailsiftError
from tailsift.files import replace_file
from tailsift.records import Rule

_POLL_SECONDS = 0.2
_RETRY_SECONDS = 10
_COMMAND_SECONDS = 60
_OUTPUT_BYTES = 2000


@dataclass(frozen=True)
class Installer:
    path: Path
    check: str | None = None
    reload: str | None = None

    def install(self, text: str) -> None:
        """`nginx -t` can only check a file that is installed, so the old one is put back if that fails."""
        before = self._present()
        replace_file(self.path, text.encode())
        try:
            _run("--check", self.check)
        except BaseException:
            if before is None:
                self.path.unlink()
            else:
                replace_file(self.path, before)
            raise
        _run("--reload", self.reload)

    def _present(self) -> bytes | None:
        if not self.path.exists():
            return None
        if self.path.is_file():
            with self.path.open("rb") as file:
                if not (head := file.read(100)).strip() or SIGNATURE.encode() in head:
                    return head + file.read()
        raise TailsiftError(f"--output would overwrite {self.path}, which tailsift export did not write")


def keep_current(
    source: Source, write: Callable[[Sequence[Rule]], Export], installer: Installer, pause: float, say: Warn
) -> None:
    """Runs for ever, with at least `pause` seconds between reloads. Only a first failure is raised."""
    rules, export = None, Export("", {})
    installed, next_install = None, 0.0
    while True:
        if time.monotonic() >= next_install:
            if rules != (rules := source.book.in_force()):
                known, export = export.left_out, write(rules)
                report_left_out(export.left_out, known, say)
            if export.text != installed:
                try:
                    installer.install(export.text)
                except (TailsiftError, OSError) as error:
                    if installed is None:
                        raise
                    say(f"{error}. Trying again in {_RETRY_SECONDS} s.")
                    installed, next_install = "", time.monotonic() + _RETRY_SECONDS
                else:
                    say(f"Rules in {installer.path}: {len(rules or ()) - len(export.left_out)}.")
                    installed, next_install = export.text, time.monotonic() + pause
        source.refresh(_POLL_SECONDS)


def _run(option: str, command: str | None) -> None:
    if not command:
        return
    # The output goes to a file, because a server that the command starts would hold a pipe open.
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            command, shell=True, stdin=subprocess.DEVNULL, stdout=output, stderr=output, process_group=0
        )
        try:
            outcome = f"ended with {status}" if (status := process.wait(_COMMAND_SECONDS)) else None
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            outcome = f"took over {_COMMAND_SECONDS} s"
        if outcome:
            output.seek(max(output.seek(0, os.SEEK_END) - _OUTPUT_BYTES, 0))
            text = " ".join(output.read().decode(errors="replace").split())
            raise TailsiftError(f"the {option} command {outcome}" + (f": {text}" if text else ""))
