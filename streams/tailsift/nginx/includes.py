"""Decides which of tailsift's files each block of a configuration must include.

The configuration is the operator's own, without what setup has added. Where the check would change what the
site does, it is left out, and the site's report says so.
"""

import hashlib
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from tailsift.nginx.scopes import (
    CHALLENGE_LOCATION,
    Scope,
    interception,
    is_off,
    page_for_401,
    shows_challenge,
)

HTTP, EXPORT, SERVER, BLOCKS_ONLY = "http.conf", "export.conf", "server.conf", "blocks-only.conf"
LOCATION, NESTED = "nginx-location.conf", "nginx-nested.conf"
LOG, NO_CHECK, CHALLENGE_PAGE = "log.conf", "no-check.conf", "challenge-page.conf"
_SCRIPTS = ("auth_jwt", "auth_pam", "auth_ldap", "auth_gss", "js_content", "perl")
# A block stops inheriting error pages only by having one, and nginx never sends this status.
_NO_PAGES = "error_page 599 /;"
_SHARED = "is shared with a site that needs other lines in it; give this site a copy"
_Place = tuple[Path, int]


@dataclass
class Site:
    server: Scope
    state: str = "protected"
    notes: list[str] = field(default_factory=list)
    includes: dict[Scope, tuple[str, ...]] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)  # that only such a site needs, by name

    @property
    def is_checked(self) -> bool:
        return SERVER in self.includes[self.server]


def sites_of(http: Scope, folder: str) -> list[Site]:
    """A block in a file that several sites include has one text, so they must agree on what it needs.

    If they do not, its location is not challenged. If they still do not, nor is the site.
    """
    shared, reasons = set[_Place](), {server: _conflict(server) for server in http.children}
    while True:
        sites = [_site(server, reason, shared, folder) for server, reason in reasons.items()]
        wanted = defaultdict[_Place, set[tuple[str, ...]]](set)
        for site in sites:
            for scope, names in site.includes.items():
                wanted[_place(scope)].add(names)
        disputes = [
            (site.server, scope)
            for site in sites
            for scope, names in site.includes.items()
            if site.is_checked and set(names) - {LOG} and len(wanted[_place(scope)]) > 1
        ]
        if not disputes:
            return sites
        if places := {_place(_outermost(scope)) for _, scope in disputes} - shared:
            shared |= places
        else:
            server, scope = disputes[0]
            reasons[server] = f"{scope.title} {_SHARED}"


def _place(scope: Scope) -> _Place:
    return scope.directive.file, scope.directive.start


def _outermost(scope: Scope) -> Scope:
    return _outermost(scope.parent) if scope.parent and scope.parent.is_location else scope


def _site(server: Scope, conflict: str, shared: set[_Place], folder: str) -> Site:
    site = Site(server, includes=dict.fromkeys((server, *server.descendants()), ()))
    if is_off(server.own("access_log")):
        site.state = "left alone: it has `access_log off`, and tailsift judges a site by its log"
    elif server.only_returns:
        site.state = "left alone: it only redirects or returns"
    elif _uses_numbered_captures(server):
        site.state = (
            "left alone: it uses `$1` from its `server_name`, which tailsift's patterns would overwrite."
            " Name the capture, as in `(?<name>...)`"
        )
    elif conflict:
        site.state = f"blocks only, and no challenges: {conflict}"
        site.includes[server] = (BLOCKS_ONLY,)
    else:
        site.includes[server] = (SERVER, *_restated(site, server), *_last_location(site, folder))
        for child in server.children:
            _add_check(site, child, is_checked=True)
            if _place(child) in shared:
                _remove_check(site, child)
    if site.includes[server] and not server.own("access_log") and is_off(server.inherited("access_log")):
        site.includes[server] += (LOG,)
        site.notes.append("The http block turns logs off, so tailsift's will be this site's only log.")
    for scope in site.includes:
        if is_off(logs := scope.own("access_log")) and scope is not server:
            site.notes.append(f"Not logged, as it has `access_log off`: {scope.title}")
        elif logs and not is_off(logs):
            site.includes[scope] += (LOG,)
    return site


def _uses_numbered_captures(server: Scope) -> bool:
    """A rewrite, an `if` or a location with a pattern has captures of its own."""
    if not any(name.startswith("~") and "(" in name for name in server.names):
        return False
    plain = [each for each in server.children if each.is_location and "~" not in each.directive.args[0][:1]]
    lines = (each for scope in (server, *plain) for each in scope.contents if each.name != "rewrite")
    return any(re.search(r"\$[1-9]", each.text) for each in lines)


def _add_check(site: Site, scope: Scope, is_checked: bool) -> None:
    """`is_checked` says whether the parent may ask the check, and so has tailsift's error page."""
    names: tuple[str, ...] = ()
    inherits_challenge, is_nested = is_checked, scope.parent is not site.server
    if is_checked and scope.is_location:
        if conflict := _conflict(scope):
            is_checked = False
            site.notes.append(f"Never challenged: {scope.title}, because {conflict}")
            names += (NO_CHECK,) * (is_nested and not scope.own("auth_request"))
        elif is_nested:
            names += (NESTED,)
        elif scope.children or not scope.only_returns:
            names += (LOCATION,)
    if scope.own("error_page"):
        names += (CHALLENGE_PAGE,) * is_checked
    elif inherits_challenge and not is_checked:
        names += _restated(site, scope, _NO_PAGES)
    site.includes[scope] = names
    for child in scope.children:
        _add_check(site, child, is_checked)


def _remove_check(site: Site, location: Scope) -> None:
    if LOCATION in site.includes[location]:
        site.notes.append(f"Never challenged: {location.title}, because it {_SHARED}")
    for scope in (location, *location.descendants()):
        asking = (LOCATION, NESTED, NO_CHECK, CHALLENGE_PAGE)
        site.includes[scope] = tuple(name for name in site.includes[scope] if name not in asking)


def _last_location(site: Site, folder: str) -> tuple[str, ...]:
    """Only a location can ask the check, so this makes one for the requests that match no other."""
    if any(each.directive.args in (("/",), ("^~", "/"), ("",)) for each in site.server.children):
        return ()
    lines = [f"include {folder}/{LOCATION};", *(each.text for each in site.server.own("try_files"))]
    text = f'# For requests that match no other location.\nlocation "" {{ {" ".join(lines)} }}'
    return _file(site, "last-location", text)


def _restated(site: Site, scope: Scope, otherwise: str = "") -> tuple[str, ...]:
    """A file with the error pages that the block inherited before tailsift's was added."""
    pages = [] if scope.own("error_page") else [each.text for each in scope.inherited("error_page")]
    if not (text := "\n".join(pages) or otherwise):
        return ()
    return _file(
        site, "error-pages", f"# The error pages that the block would inherit without tailsift.\n{text}"
    )


def _file(site: Site, kind: str, text: str) -> tuple[str, ...]:
    name = f"{kind}-{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:8]}.conf"
    site.files[name] = f"{text}\n"
    return (name,)


def _conflict(scope: Scope) -> str:
    """Why the check cannot be asked in this server or location, if it cannot."""
    if scope.value("satisfy") == "any":
        return "it has `satisfy any`, under which nginx cannot ask for a password and a pass together"
    if scope.is_location and scope.own("satisfy"):
        return "it has `satisfy all`, which nginx takes only once. Remove that: tailsift's file has it too"
    if any(child.admits_other_methods for child in scope.children):
        return "it has a `limit_except` that does more than `deny all`, where nginx skips tailsift's lines"
    if scope.own("auth_request") or scope.value("auth_request") != "off":
        return "it has an `auth_request` of its own, and nginx takes only one"
    # Only a location's own `if` and `limit_except` cannot turn the check off for themselves.
    for each in (scope, *(child for child in scope.children if not child.is_location)):
        if shows_challenge(page := page_for_401(each)):
            continue
        if intercepting := interception(each):
            return (
                f"with `{intercepting.name} on`, the challenge's error page would replace the application's"
                f" 401. If that is harmless, add `error_page 401 = {CHALLENGE_LOCATION};` before any other"
            )
        if page and _sends_401(each):
            return f"the challenge would replace its own page for 401 ({page.place})"
    return ""


def _sends_401(scope: Scope) -> bool:
    return (
        any(scope.value(name) != "off" for name in ("auth_basic", *_SCRIPTS))
        or any(each.args[:1] == ("401",) for each in scope.own("return"))
        or any("_by_lua" in each.name for each in scope.contents)
    )
