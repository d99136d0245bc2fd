"""The one `tailsift watch` that setup starts: its command, its systemd unit, and telling it of changes."""

import os
import signal
import sys
from importlib.resources import files
from pathlib import Path

import tailsift.nginx
from tailsift.errors import TailsiftError
from tailsift.nginx.layout import SERVICE, Layout, folder_of, plain
from tailsift.nginx.own_files import EXPORT_TEST, HEADING
from tailsift.nginx.program import Nginx, run
from tailsift.service.watch.state_folder import running_pid


def watch_command(nginx: Nginx, layout: Layout, pid_file: Path) -> list[str]:
    return [
        *(plain(sys.executable), "-m", "tailsift", "watch", plain(layout.log)),
        *("--config", plain(layout.settings), "--state", plain(layout.state)),
        *("--export", "nginx", plain(layout.export)),
        *("--check", f"{plain(nginx.program)} -t -q -c {plain(folder_of(nginx) / EXPORT_TEST)}"),
        *("--reload", f"kill -HUP $(cat {plain(pid_file)})"),
    ]


def unit_text(command: list[str], groups: set[int]) -> str:
    words = (f'"{word.replace("$", "$$")}"' if " " in word else word for word in command)
    listed = " ".join(map(str, sorted(groups)))
    template = (files(tailsift.nginx) / "files" / SERVICE).read_text()
    return HEADING + template.format(python=command[0], command=" ".join(words), groups=listed)


def uses_systemd(layout: Layout) -> bool:
    return layout.root == "/" and Path("/run/systemd/system").is_dir()


def check_installation() -> None:
    """The service has a user of its own, who cannot enter such folders as /root."""
    for file in (Path(sys.executable), Path(sys.executable).resolve(), Path(tailsift.nginx.__file__)):
        for folder in file.parents:
            if not folder.stat().st_mode & 0o001:
                raise TailsiftError(
                    f"the service could not run {file}, because only some users may enter {folder}."
                    " Install tailsift elsewhere, such as in /opt/tailsift"
                )


def start(needs_restart: bool) -> None:
    run(["systemctl", "daemon-reload"])
    run(["systemctl", "enable", SERVICE])
    run(["systemctl", "restart" if needs_restart else "reload-or-restart", "--no-block", SERVICE])


def stop() -> None:
    run(["systemctl", "disable", "--now", SERVICE])


def reread_settings(layout: Layout) -> bool:
    """For a `watch` that systemd does not run. False if none is running."""
    if pid := running_pid(layout.state):
        os.kill(pid, signal.SIGHUP)
    return bool(pid)
