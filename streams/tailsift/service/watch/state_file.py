"""The file in which `watch` saves its state: a signature, a checksum, and the state as MessagePack."""

import hashlib
from pathlib import Path

import msgspec

from tailsift.errors import TailsiftError
from tailsift.files import PRIVATE, replace_file
from tailsift.records import Correction, Incident, Rule

_SIGNATURE = b"tailsift watch state\n"
_HEAD_BYTES = len(_SIGNATURE) + hashlib.sha256().digest_size


class Saved(msgspec.Struct):
    shards: list[bytes] = []
    rules: list[Rule] = []
    incidents: dict[str, Incident] = {}
    cursors: dict[str, bytes] = {}  # each log's `State` as JSON, under its `state_name`
    clock_offsets: dict[str, float] = {}
    corrections: list[Correction] = []  # those in force
    silenced: dict[str, int] = {}  # of `Silences`


def write_state(file: Path, saved: Saved) -> None:
    body = msgspec.msgpack.encode(saved)
    replace_file(file, _head_of(body) + body, PRIVATE)  # It holds addresses and URLs.


def read_state(file: Path) -> Saved:
    """Earlier versions wrote the MessagePack alone. With a damaged signature, a file is not valid as that."""
    if not file.exists():
        return Saved()
    contents = file.read_bytes()
    body = memoryview(contents)[_HEAD_BYTES if contents.startswith(_SIGNATURE) else 0 :]
    if len(body) < len(contents) and not contents.startswith(_head_of(body)):
        raise TailsiftError("the saved state is damaged: its checksum is wrong")
    return msgspec.msgpack.decode(body, type=Saved)


def _head_of(body: bytes | memoryview) -> bytes:
    return _SIGNATURE + hashlib.sha256(body).digest()
