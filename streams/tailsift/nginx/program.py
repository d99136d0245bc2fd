"""The nginx program: how it was built, where its files are, and testing and reloading it."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tailsift.errors import TailsiftError
from tailsift.nginx.config import Config

_COMMAND_SECONDS = 120


def run(command: Sequence[str]) -> str:
    """Returns what it printed, and raises that if it fails."""
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=_COMMAND_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise TailsiftError(f"`{shlex.join(command)}` took over {_COMMAND_SECONDS} s") from None
    said = " ".join(done.stdout.decode(errors="replace").split())
    if done.returncode:
        raise TailsiftError(f"`{shlex.join(command)}` failed: {said}")
    return said


class Nginx:
    """`command` is the program, with any options that it is started with, such as `-c FILE`."""

    def __init__(self, command: str) -> None:
        try:
            name, *self._options = shlex.split(command)
        except ValueError:
            raise TailsiftError(
                f"--nginx must be a command, such as 'nginx -c FILE', not {command!r}"
            ) from None
        if not (found := shutil.which(name, path=f"{os.environ.get('PATH', '')}:/usr/sbin:/usr/local/sbin")):
            raise TailsiftError(f"there is no program {name}. --nginx names another")
        self.program = str(Path(found).absolute())
        self.build = run([self.program, "-V"])
        self._prefix = Path(self._given("-p") or self._built("prefix") or "/usr/local/nginx").absolute()
        self.main = self.path(self._given("-c") or self._built("conf-path") or "conf/nginx.conf")
        self.default_log = self.path(self._built("http-log-path") or "logs/access.log")

    def path(self, name: str) -> Path:
        """Of a log or the like. Includes start from the main file's folder instead."""
        return self._prefix / name

    def test(self) -> None:
        run([self.program, *self._options, "-t", "-q"])

    def reload(self) -> None:
        run([self.program, *self._options, "-s", "reload"])

    def pid_file(self, config: Config) -> Path:
        names = [each.args[0] for each in config.top if each.name == "pid" and each.args]
        names += re.findall(r"(?:^|;)\s*pid\s+([^;\s]+)", self._given("-g"))
        return self.path(names[0] if names else self._built("pid-path") or "logs/nginx.pid")

    def is_running(self, config: Config) -> bool:
        try:
            with suppress(PermissionError):
                os.kill(int(self.pid_file(config).read_text()), 0)
        except (OSError, ValueError):
            return False
        return True

    def _given(self, option: str) -> str:
        for word, following in zip(self._options, [*self._options[1:], ""], strict=False):
            if word.startswith(option):
                return word.removeprefix(option) or following
        return ""

    def _built(self, option: str) -> str:
        return found[1].strip("'") if (found := re.search(rf" --{option}=(\S+)", self.build)) else ""
