"""The settings model, and how it is loaded. A flag overrides the environment, which overrides the file."""

import difflib
import os
import re
import tomllib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from tailsift.crawler_lists import CRAWLER_LISTS
from tailsift.errors import TailsiftError
from tailsift.settings.allowlists import AllowSettings, RobotSettings
from tailsift.settings.console import ConsoleSettings
from tailsift.settings.edge import EdgeSettings
from tailsift.settings.engine import (
    CeilingSettings,
    JudgeSettings,
    StateSettings,
    VerdictSettings,
    WindowSettings,
)
from tailsift.settings.kafka import KafkaSettings
from tailsift.settings.logs import LogSettings
from tailsift.settings.proxies import ProxySettings
from tailsift.settings.section import Section
from tailsift.settings.worker import AlertSettings, WorkerSettings


class Settings(Section, frozen=True):
    windows: WindowSettings = WindowSettings()
    state: StateSettings = StateSettings()
    judge: JudgeSettings = JudgeSettings()
    verdicts: VerdictSettings = VerdictSettings()
    ceilings: CeilingSettings = CeilingSettings()
    robots: RobotSettings = RobotSettings()
    allow: AllowSettings = AllowSettings()
    logs: LogSettings = LogSettings()
    proxies: ProxySettings = ProxySettings()
    kafka: KafkaSettings = KafkaSettings()
    worker: WorkerSettings = WorkerSettings()
    alerts: AlertSettings = AlertSettings()
    edge: EdgeSettings = EdgeSettings()
    console: ConsoleSettings = ConsoleSettings()


CONFIG_VARIABLE = "TAILSIFT_CONFIG"
_PREFIX = "TAILSIFT_"
_RANGES_FILE, _RANGES = "robots.ranges_file", {f"robots.{each.setting}" for each in CRAWLER_LISTS}
_KEYS = {
    f"{section.name}.{field.name}": field
    for section in msgspec.structs.fields(Settings)
    for field in msgspec.structs.fields(section.type)
}
_VARIABLES = {_PREFIX + key.replace(".", "_").upper(): key for key in _KEYS}
# Kubernetes sets these in every pod for each service, and a service may well be called tailsift-kafka.
_SERVICE_LINK = re.compile(r"\w+_(SERVICE_HOST=|SERVICE_PORT|PORT_\d+_|PORT=\w+://)")


def load_settings(
    file: str | Path | None = None,
    flags: Mapping[str, object] | None = None,
    environment: Mapping[str, str] = os.environ,
    *,
    read_ranges: bool = True,
) -> Settings:
    """`flags` maps keys such as `windows.seconds` to values, which may be text.

    The file that `robots.ranges_file` names is read here, so that the settings are all that the engine needs.
    """
    file = environment.get(CONFIG_VARIABLE) if file is None else file
    given = [
        *(_from_file(Path(file)) if file else ()),
        *_from_environment(environment),
        *((key, value, "the command line") for key, value in (flags or {}).items()),
    ]
    values = {key: _checked(key, value, source) for key, value, source in given}
    if read_ranges and values.get(_RANGES_FILE):
        values = _refreshed_ranges(Path(str(values[_RANGES_FILE]))) | values
    sections: dict[str, dict[str, object]] = {}
    for key, value in values.items():
        section, _, name = key.partition(".")
        sections.setdefault(section, {})[name] = value
    try:
        return msgspec.convert(sections, Settings)
    except msgspec.ValidationError as error:
        raise TailsiftError(f"settings: {error}") from None


def _from_file(file: Path) -> Iterator[tuple[str, object, str]]:
    try:
        tables = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise TailsiftError(f"cannot read the settings in {file}: {error}") from None
    for section, table in tables.items():
        if isinstance(table, dict):
            if isinstance(ranges := table.get("ranges_file"), str) and ranges:
                table["ranges_file"] = str(file.parent / ranges)  # cron and services start in other folders
            yield from ((f"{section}.{name}", value, str(file)) for name, value in table.items())
        elif section in Settings.__struct_fields__:
            raise TailsiftError(f"{section!r} in {file} must be one table, headed [{section}]")
        else:
            yield section, table, str(file)


def _refreshed_ranges(file: Path) -> dict[str, object]:
    if not file.exists():
        raise TailsiftError(f"{_RANGES_FILE} names {file}, which `tailsift robots refresh` has yet to write")
    values = {key: _checked(key, value, source) for key, value, source in _from_file(file)}
    if not values or values.keys() - _RANGES:
        raise TailsiftError(f"{_RANGES_FILE} names {file}, which must set robots' ranges and nothing else")
    return values


def _from_environment(environment: Mapping[str, str]) -> Iterator[tuple[str, object, str]]:
    sections = tuple(f"{_PREFIX}{name.upper()}_" for name in Settings.__struct_fields__)
    known = [name.removeprefix(_PREFIX) for name in (CONFIG_VARIABLE, *_VARIABLES)]
    for name, value in environment.items():
        # An empty variable is unset, because Compose passes one on for each that the shell lacks.
        if not name.startswith(_PREFIX) or not value or _SERVICE_LINK.match(f"{name}={value}"):
            continue
        if name in _VARIABLES:
            yield _VARIABLES[name], value, name
        elif name != CONFIG_VARIABLE:
            # Others, such as TAILSIFT_VERSION, may belong to the operator's own scripts.
            # The ceilings' keys are everyday words, so a variable that resembles one is probably not ours.
            likely = [each for each in known if "CEILING" in name or not each.startswith("CEILINGS")]
            hint = _hint(name.removeprefix(_PREFIX), likely, _PREFIX)
            if hint or name.startswith(sections):
                raise TailsiftError(f"unknown setting {name} in the environment{hint}")


def _checked(key: str, value: Any, source: str) -> object:
    if key not in _KEYS:
        raise TailsiftError(f"unknown setting {key!r} in {source}{_hint(key, _KEYS)}")
    field = _KEYS[key]
    if isinstance(value, str) and isinstance(field.default, tuple):
        value = [item.strip() for item in value.split(",") if item.strip()]
    try:
        return msgspec.convert(value, field.type, strict=False)
    except msgspec.ValidationError as error:
        raise TailsiftError(f"setting {key!r} in {source}: {error}") from None


def _hint(name: str, known: Collection[str], prefix: str = "") -> str:
    """Suggest the setting of that name in some section, or else one that is spelt nearly so."""
    matches = [each for each in known if each.endswith((f".{name}", f"_{name}"))]
    matches += difflib.get_close_matches(name, known, n=1, cutoff=0.7)
    return f"; did you mean {prefix}{matches[0]}?" if matches else ""
