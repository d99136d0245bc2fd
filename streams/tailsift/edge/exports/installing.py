"""Installs an export: replaces the file, then runs the operator's commands to check and reload it."""

import fcntl
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from tailsift.clauses import report_left_out
from tailsift.edge.exports.common import SIGNATURE, Export
from tailsift.edge.rulebook import Source, Warn
from tailsift.errors import TailsiftError
from tailsift.files import replace_file
from tailsift.records import Rule

_POLL_SECONDS = 0.2
RETRY_SECONDS = 10
_COMMAND_SECONDS = 60
_OUTPUT_BYTES = 2000


class Destination(Protocol):
    """Its methods raise `TailsiftError` or `OSError`."""

    @property
    def name(self) -> str: ...

    def write(self, rules: Sequence[Rule]) -> Export: ...

    def install(self, text: str) -> None: ...


@dataclass(frozen=True)
class ExportedFile:
    translate: Callable[[Sequence[Rule]], Export]
    path: Path
    check: str | None = None
    reload: str | None = None

    @property
    def name(self) -> str:
        return str(self.path)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Two exports that kept one file current would undo each other's rules."""
        path = self.path.resolve()
        with path.with_name(f".{path.name}.lock").open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise TailsiftError(
                    f"another tailsift export follows into {self.path}. Give one export all the rule files"
                ) from None
            yield

    def write(self, rules: Sequence[Rule]) -> Export:
        return self.translate(rules)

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


def keep_current(source: Source, destination: Destination, pause: float, say: Warn) -> None:
    """Runs for ever, with at least `pause` seconds between reloads. Only a first failure is raised."""
    done, known = None, dict[str, str]()
    installed, next_install = None, 0.0
    while True:
        if time.monotonic() >= next_install and (rules := source.book.in_force()) != done:
            try:
                text, left_out = destination.write(rules)
                report_left_out(left_out, known, say)
                known = left_out
                if text != installed:
                    destination.install(text)
                    say(f"Rules in {destination.name}: {len(rules) - len(left_out)}.")
                    installed, next_install = text, time.monotonic() + pause
                done = rules
            except (TailsiftError, OSError) as error:
                if installed is None:
                    raise
                say(f"{error}. Trying again in {RETRY_SECONDS} s.")
                done, installed, next_install = None, "", time.monotonic() + RETRY_SECONDS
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
