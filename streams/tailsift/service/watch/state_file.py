"""The file in which `watch` saves its state: a signature, a checksum, and the state as MessagePack."""

from pathlib import Path

import msgspec

from tailsift.errors import TailsiftError
from tailsift.files import PRIVATE, replace_file, with_checksum, without_checksum
from tailsift.records import Correction, Incident, Rule

_SIGNATURE = b"tailsift watch state\n"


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
    replace_file(file, _SIGNATURE + with_checksum(body), PRIVATE)  # It holds addresses and URLs.


def read_state(file: Path) -> Saved:
    """Earlier versions wrote the MessagePack alone. With a damaged signature, a file is not valid as that."""
    if not file.exists():
        return Saved()
    contents = file.read_bytes()
    is_signed = contents.startswith(_SIGNATURE)
    try:
        body = without_checksum(memoryview(contents)[len(_SIGNATURE) :]) if is_signed else contents
    except ValueError as error:
        raise TailsiftError(f"the saved state is damaged: {error}") from None
    return msgspec.msgpack.decode(body, type=Saved)
