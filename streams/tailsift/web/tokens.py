"""The console's token: making it, keeping it, finding it, and checking it.

Unless `console.token` gives one, each console makes its own when it has taken its port, and keeps it in a
file that only its user can read. A command sends it only to that address. So whoever takes the port later
can learn only a token that opens nothing.
"""

import hmac
import secrets
import socket
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import platformdirs

from tailsift.files import PRIVATE, replace_file
from tailsift.settings.worker import Address, host_and_port

_SERVICE_FOLDER = Path("/run/tailsift")  # The systemd unit's, so that root's commands find its token.


def new_token() -> str:
    return secrets.token_hex(24)


def keep_token(token: str, address: Address) -> None:
    folder = platformdirs.user_state_path("tailsift")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    replace_file(folder / _file_name(address), token.encode(), PRIVATE)


def kept_token(address: Address) -> str:
    """The token of the console that was started last at this address, or "" if this user can read none."""
    found = [(0.0, "")]
    for folder in (platformdirs.user_state_path("tailsift"), _SERVICE_FOLDER):
        with suppress(OSError, ValueError):
            file = folder / _file_name(address)
            found.append((file.stat().st_mtime, file.read_text().strip()))
    return max(found)[1]


def link_to(address: Address, token: str) -> str:
    """A browser sends nothing after the # to any server."""
    return f"http://{host_and_port(address)}/" + (f"#token={token}" if token else "")


def headers_with(token: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"} if token else {}


def has_token(headers: Mapping[str, str], token: str) -> bool:
    given = headers.get("Authorization", "").encode(errors="surrogateescape")
    return hmac.compare_digest(given, f"Bearer {token}".encode())


def numeric(host: str) -> str:
    """A console at localhost listens on IPv4, and another user may have the same port on IPv6."""
    return "127.0.0.1" if host == "localhost" else host


def _file_name(address: Address) -> str:
    """It names the machine, because several may share a home folder."""
    return f"console-{socket.gethostname()}-{numeric(address[0])}-{address[1]}.token"
