"""Where setup puts things. It records that beside nginx's configuration, for doctor and for later runs."""

import re
from pathlib import Path

import msgspec

from tailsift.errors import TailsiftError
from tailsift.nginx.program import Nginx

SERVICE = "tailsift.service"
# Such a path needs no quoting in nginx's files, in a systemd unit or in a shell.
_PLAIN = re.compile(r"[\w/.@+-]+", re.ASCII)


class Layout(msgspec.Struct, frozen=True):
    root: str
    log_file: str
    edited: tuple[str, ...] = ()  # A site that is disabled later must still be undone.

    @property
    def log(self) -> Path:
        return Path(self.log_file)

    @property
    def settings(self) -> Path:
        return Path(self.root, "etc/tailsift/tailsift.toml")

    @property
    def unit(self) -> Path:
        return Path(self.root, "etc/systemd/system", SERVICE)

    @property
    def state(self) -> Path:
        return Path(self.root, "var/lib/tailsift")

    @property
    def export(self) -> Path:
        return self.state / "nginx-export.conf"

    @property
    def backups(self) -> Path:
        return Path(self.root, "var/backups/tailsift")


def folder_of(nginx: Nginx) -> Path:
    """It holds the files that setup has nginx include."""
    return nginx.main.parent.resolve() / "tailsift"


def record_of(nginx: Nginx) -> Path:
    return folder_of(nginx) / "setup.json"


def recorded_layout(nginx: Nginx) -> Layout | None:
    try:
        return msgspec.json.decode(record_of(nginx).read_bytes(), type=Layout)
    except FileNotFoundError:
        return None
    except ValueError as error:
        raise TailsiftError(
            f"{record_of(nginx)} is damaged: {error}. Delete it, and run setup again"
        ) from None


def plain(path: Path | str) -> str:
    if not _PLAIN.fullmatch(str(path)):
        raise TailsiftError(f"setup takes only paths of letters, digits and /.@+-_, and not {str(path)!r}")
    return str(path)
