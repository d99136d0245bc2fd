"""Works out every change that setting up or undoing would make, and makes none."""

import difflib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec

from tailsift.errors import TailsiftError
from tailsift.nginx import service
from tailsift.nginx.config import Config, read_text
from tailsift.nginx.edits import Insertion, with_includes, without_includes
from tailsift.nginx.includes import EXPORT, HTTP, LOG, Site, sites_of
from tailsift.nginx.layout import Layout, folder_of, plain, record_of, recorded_layout
from tailsift.nginx.own_files import HEADING, own_files
from tailsift.nginx.program import Nginx
from tailsift.nginx.scopes import CHECK_PATH, Scope, is_off, shows_challenge
from tailsift.nginx.settings_file import with_keys
from tailsift.settings import Settings

_BY_HAND = {"upstream": "tailsift_check", "auth_request": CHECK_PATH, "map": "$tailsift_action"}


class Change(NamedTuple):
    file: Path
    before: str | None  # None if there is no such file
    after: str | None
    is_ours: bool  # If not, it is the operator's, and is backed up.

    def diff(self) -> Iterator[str]:
        """Without context, which in a settings file could be a secret."""
        lines = difflib.unified_diff((self.before or "").splitlines(), (self.after or "").splitlines(), n=0)
        for line in list(lines)[2:]:
            yield f"line {line.split()[2][1:].partition(',')[0]}:" if line.startswith("@@") else line


@dataclass
class Plan:
    layout: Layout
    config: Config
    changes: list[Change]  # in an order that leaves nginx able to load after each
    sites: list[Site] = field(default_factory=list)
    settings: Settings | None = None  # None when undoing
    command: list[str] = field(default_factory=list)
    model_log: Path | None = None  # A new log gets the owner and the permissions of this one.
    needs_restart: bool = False


def setup_plan(nginx: Nginx, root: Path | None, flags: Mapping[str, str]) -> Plan:
    folder, earlier = folder_of(nginx), recorded_layout(nginx)
    config = _operators_config(nginx)
    http = Scope.of_http(config)
    _check_nginx(nginx, config, http)
    logs = [log for scope in (http, *http.children) for log in logs_of(nginx, scope) if log.is_file()]
    layout = earlier or _new_layout(nginx, root, logs)
    if root and root.resolve() != Path(layout.root):
        raise TailsiftError(f"this nginx was set up with --root {layout.root}. Undo that first")
    given = ({} if earlier and layout.settings.exists() else {"judge.count_only": "true"}) | dict(flags)
    settings_text, settings = with_keys(layout.settings, given)
    assert settings.edge.check_address

    sites = sites_of(http, plain(folder))
    files = own_files(nginx, http, layout, settings, settings.edge.check_address)
    files |= {name: text for site in sites for name, text in site.files.items()}
    edited = {
        file: with_includes(config.texts[file], insertions, folder)
        for file, insertions in _insertions(http, sites).items()
    }
    # A site that is disabled for now keeps its includes, and so needs their files.
    disabled = [
        Path(name) for name in layout.edited if Path(name) not in config.texts and Path(name).is_file()
    ]
    kept = "".join(map(read_text, disabled))
    layout = msgspec.structs.replace(layout, edited=tuple(sorted(map(str, {*edited, *disabled}))))
    model = next((log for log in logs if log.parent == layout.log.parent), None)
    groups = {each.stat().st_gid for each in (model, layout.log.parent) if each and each.exists()}
    command = service.watch_command(nginx, layout, nginx.pid_file(config))
    unit = _own(layout.unit, service.unit_text(command, groups))
    if unit.before is not None and not unit.before.startswith(HEADING):
        raise TailsiftError(f"setup would overwrite {layout.unit}, which it did not write")

    changes = [
        _own(record_of(nginx), msgspec.json.encode(layout).decode() + "\n"),
        *(_own(folder / name, HEADING + text) for name, text in files.items()),
        *(_edit(file, text) for file, text in (edited | config.texts | edited).items()),
        _edit(layout.settings, settings_text),
        unit,
        *(_own(file, None) for file in _written(folder) if file.name not in files and str(file) not in kept),
    ]
    needs_restart = unit.before != unit.after or bool(given.keys() - {"judge.count_only"})
    return Plan(layout, config, _real(changes), sites, settings, command, model, needs_restart)


def undo_plan(nginx: Nginx, root: Path | None) -> Plan:
    """The settings, the state and the log are the operator's data, and stay."""
    folder, config = folder_of(nginx), _operators_config(nginx)
    for each in config.walk():
        # nginx's test would pass, and each 401 would then become a 500.
        if each.name == "error_page" and shows_challenge(each) and record_of(nginx).exists():
            raise TailsiftError(f"first remove your own `{each.text}`, at {each.place}")
    earlier = recorded_layout(nginx)
    layout = earlier or _new_layout(nginx, root, [])
    # The http block goes last, because the others use what it defines.
    files = sorted(
        {*config.texts, *map(Path, layout.edited)}, key=lambda file: (file == config.http.file, file)
    )
    changes = [_edit(file, without_includes(read_text(file), folder)) for file in files if file.is_file()]
    ours = _written(folder)
    if (earlier or _real(changes)) and layout.unit.is_file() and read_text(layout.unit).startswith(HEADING):
        ours.append(layout.unit)
    return Plan(layout, config, _real([*changes, *(_own(file, None) for file in (*ours, record_of(nginx)))]))


def logs_of(nginx: Nginx, scope: Scope) -> list[Path]:
    """The files to which a block logs, apart from those with a variable in their name."""
    if not (logs := scope.effective("access_log")):
        return [nginx.default_log]
    names = [] if is_off(logs) else [each.args[0] for each in logs if each.args]
    return [nginx.path(name) for name in names if "$" not in name and not name.startswith("syslog:")]


def _operators_config(nginx: Nginx) -> Config:
    return Config(nginx.main, partial(without_includes, folder=folder_of(nginx)))


def _check_nginx(nginx: Nginx, config: Config, http: Scope) -> None:
    if "--with-http_auth_request_module" not in nginx.build:
        raise TailsiftError(f"{nginx.program} was built without --with-http_auth_request_module")
    if not http.children:
        raise TailsiftError(f"{nginx.main} has no server block")
    for each in config.walk():
        if each.name in _BY_HAND and _BY_HAND[each.name] in each.args[-1:]:
            raise TailsiftError(
                f"tailsift is already set up by hand, as at {each.place}. Remove its includes, its upstream"
                " and its exported file first; `tailsift doctor` checks them as they are"
            )


def _new_layout(nginx: Nginx, root: Path | None, logs: list[Path]) -> Layout:
    """The log goes where the others are, and so is usually rotated with them."""
    folders = [log.parent for log in logs if not log.is_relative_to("/dev")]
    usual = nginx.default_log.parent
    folder = usual if usual in folders or not (folders or root) else folders[0] if folders else root
    return Layout(str((root or Path("/")).resolve()), str(Path(folder or usual, "tailsift.log").absolute()))


def _insertions(http: Scope, sites: list[Site]) -> dict[Path, set[Insertion]]:
    """The file with the http block comes first."""
    found, block = defaultdict[Path, set[Insertion]](set), http.directive
    last = (block.block or ())[-1]
    found[block.file].add(Insertion(block.opened, (HTTP, *[LOG] * (not is_off(http.own("access_log"))))))
    found[block.file].add(Insertion(last.end, (EXPORT,), last.start))
    for scope, names in (each for site in sites for each in site.includes.items()):
        if names:
            found[scope.directive.file].add(Insertion(scope.directive.opened, names))
    return found


def _written(folder: Path) -> list[Path]:
    return [
        file for file in sorted(folder.glob("*")) if file.is_file() and read_text(file).startswith(HEADING)
    ]


def _own(file: Path, text: str | None) -> Change:
    return Change(file, read_text(file) if file.exists() else None, text, is_ours=True)


def _edit(file: Path, text: str) -> Change:
    return _own(file, text)._replace(is_ours=False)


def _real(changes: list[Change]) -> list[Change]:
    return [each for each in changes if each.before != each.after]
