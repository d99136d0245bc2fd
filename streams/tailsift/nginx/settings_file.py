"""Sets keys in the operator's settings file, and keeps its comments and its other lines."""

import json
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tailsift.errors import TailsiftError
from tailsift.settings import Settings, load_settings

_NEW = "# tailsift's settings. `systemctl reload tailsift` reads them again.\n"
_CHECK_PORT = 9465


def with_keys(file: Path, flags: Mapping[str, str]) -> tuple[str, Settings]:
    """The file's new text, and the settings that it gives. The service does not have our environment."""
    text = file.read_bytes().decode(errors="replace") if file.exists() else _NEW
    present = file if file.exists() else None
    given: dict[str, object] = dict(flags)
    if "edge.check_listen" not in flags and not _load(present, flags).edge.check_address:
        given["edge.check_listen"] = _CHECK_PORT
    settings = _load(present, given)
    for key in given:
        section, name = key.split(".")
        value, wanted = getattr(getattr(settings, section), name), _tables(text)
        wanted.setdefault(section, {})[name] = list(value) if isinstance(value, tuple) else value
        if wanted != _tables(text):
            text = _with_key(text, section, name, json.dumps(value, ensure_ascii=False))
        if wanted != _tables(text):
            raise TailsiftError(f"cannot set {key} in {file}. Put it on one line, under [{section}]")
    return text, settings


def _load(file: Path | None, flags: Mapping[str, object]) -> Settings:
    return load_settings(file, flags, {}, read_ranges=False)


def _tables(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text.removeprefix("\ufeff"))
    except ValueError:
        return {}


def _with_key(text: str, section: str, name: str, value: str) -> str:
    if not (heading := re.search(rf"(?m)^\ufeff?[ \t]*\[[ \t]*{section}[ \t]*\].*\n", text)):
        return f"{text}\n[{section}]\n{name} = {value}\n"
    head, rest = text[: heading.end()], text[heading.end() :]
    found = re.search(rf"(?m)^[ \t]*(?:\[|{name}[ \t]*=[ \t]*(.*?)(?:[ \t]+#[^\"'\n]*)?\r?$)", rest)
    if found and found[1] is not None:
        return head + rest[: found.start(1)] + value + rest[found.end(1) :]
    return f"{head}{name} = {value}\n{rest}"
