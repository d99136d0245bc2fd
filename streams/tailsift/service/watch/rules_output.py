"""Keeps the file that `watch --rules` names current."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from tailsift.files import replace_file
from tailsift.records import Rule


def write_rules(file: Path, rules: Sequence[Rule]) -> None:
    """Replace the engine's rules in the file. Lines that a person has added stay."""
    others = [line + b"\n" for line in _lines(file) if line.strip() and not _is_the_engines(line)]
    replace_file(file, b"".join([*others, msgspec.json.Encoder().encode_lines(rules)]))


def _lines(file: Path) -> list[bytes]:
    return file.read_bytes().split(b"\n") if file.is_file() else []


def _is_the_engines(line: bytes) -> bool:
    try:
        return bool(msgspec.json.decode(line, type=Rule).incident)
    except (ValueError, RecursionError):
        return False
