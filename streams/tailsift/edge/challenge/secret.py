"""The key that signs passes. It is made at the first start, in a file that only its owner can read."""

import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs

from tailsift.errors import TailsiftError
from tailsift.settings.edge import SHORTEST_SECRET, EdgeSettings


def new_secret() -> str:
    return secrets.token_hex(32)


def kept_secret(settings: EdgeSettings, folder: Path | None = None) -> str:
    """The folder is the user's state folder, unless another is given."""
    if settings.challenge_secret:
        return settings.challenge_secret
    path = (folder or platformdirs.user_state_path("tailsift")) / "challenge-secret"
    try:
        if not path.exists():
            _create(path)
        secret = path.read_text(errors="replace").strip()
    except OSError as error:
        raise TailsiftError(
            f"cannot keep the challenge's secret in {path}: {error.strerror}. Set edge.challenge_secret, or"
            " XDG_STATE_HOME"
        ) from None
    if len(secret) < SHORTEST_SECRET:
        raise TailsiftError(f"the secret in {path} is too short. Delete that file, and a new one is made")
    return secret


def _create(path: Path) -> None:
    """Of several processes that start together, the first to link its whole file wins."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=".") as file, suppress(FileExistsError):
        print(new_secret(), file=file, flush=True)
        os.fsync(file.fileno())
        os.link(file.name, path)
