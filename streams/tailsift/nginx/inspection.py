"""Finds, in nginx's files, what would change a site, refuse its visitors, or hide it from tailsift."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from tailsift.nginx.config import Directive
from tailsift.nginx.scopes import (
    CHALLENGE_LOCATION,
    CHECK_PATH,
    Scope,
    interception,
    is_off,
    page_for_401,
    shows_challenge,
)


class Finding(NamedTuple):
    level: Literal["ok", "note", "FAULT"]
    text: str


def inspect(http: Scope) -> Iterator[Finding]:
    formats = {each.args[0] for each in http.own("log_format") if "$tailsift_" in each.text}
    for server in http.children:
        yield from _logs(server, formats)
        if server.only_returns:
            continue
        if not is_connected(server):
            yield Finding("note", f"{server.title} has none of tailsift's includes, and so refuses nobody.")
        elif _asks(server):
            yield Finding(
                "FAULT",
                f"{server.title} has an older tailsift's files, with which `satisfy any` lets everyone in"
                " without a password. Run setup again, or copy the files again.",
            )
            continue
        elif not any(map(_asks, server.children)):
            yield Finding("note", f"{server.title} blocks, but no location of it challenges.")
        yield from _order(server)
        for scope in (server, *server.descendants()):
            if not scope.is_tailsifts:
                yield from _error_pages(scope)
                if scope.is_location:
                    yield from _location(scope, has_challenge(server))


def is_connected(server: Scope) -> bool:
    rules = any("$tailsift_action" in each.text for each in server.contents)
    return rules or has_challenge(server) or _asks(server)


def has_challenge(server: Scope) -> bool:
    return server.sets("$tailsift_server_conf")


def _asks(scope: Scope) -> bool:
    return scope.value("auth_request") == CHECK_PATH


def _logs(server: Scope, formats: set[str]) -> Iterator[Finding]:
    def ours(logs: list[Directive]) -> list[Directive]:
        return [each for each in logs if "$tailsift_" in each.text or formats & set(each.args[1:2])]

    for scope in (server, *server.descendants()):
        logs, hidden = scope.own("access_log"), ours(scope.inherited("access_log"))
        if hidden and is_off(logs):
            yield Finding("note", f"{scope.title} has `access_log off`, so tailsift learns nothing from it.")
        elif hidden and logs and not ours(logs):
            yield Finding(
                "FAULT",
                f"{scope.title} has an access_log of its own, so nothing from it reaches {hidden[0].args[0]},"
                f" and it seems that nobody is hit. Repeat `{hidden[0].text}` there.",
            )


def _order(server: Scope) -> Iterator[Finding]:
    """After such a rewrite, nginx skips the rest of the server's lines, and its locations answer 500."""
    for each in server.contents if has_challenge(server) else ():
        if "/.tailsift/" in each.text:
            return
        for line in (each.block or ()) if each.name == "if" else (each,):
            if line.name == "break" or (line.name == "rewrite" and line.args[-1:] in (("last",), ("break",))):
                yield Finding("FAULT", f"Put tailsift's includes before the {line.name} at {line.place}.")


def _location(scope: Scope, server_challenges: bool) -> Iterator[Finding]:
    assert scope.parent
    title, parent_asks = scope.title, _asks(scope.parent)
    if scope.only_returns:
        return
    if not _asks(scope):
        if parent_asks or (server_challenges and not scope.parent.is_location):
            yield Finding("note", f"{title} does not ask tailsift, so it is never challenged.")
    elif not server_challenges:
        yield Finding("FAULT", f"{title} refuses everyone, because its server lacks nginx-server.conf.")
    elif any(child.admits_other_methods for child in scope.children):
        yield Finding("FAULT", f"{title} refuses everyone in its limit_except. It must not ask tailsift.")
    elif not scope.sets("$tailsift_satisfy"):
        if scope.value("satisfy") == "any":
            yield Finding(
                "FAULT",
                f"{title} inherits the question to tailsift, whose yes would stand in for its password after"
                " a rewrite. Put `auth_request off;` in it.",
            )
        else:
            yield Finding("FAULT", f"{title} refuses everyone. Include nginx-nested.conf at its top.")
    elif scope.parent.value("satisfy") == "any":
        place = scope.inherited("satisfy")[0].place
        yield Finding("FAULT", f"In {title}, tailsift's include overrides the `satisfy any` at {place}.")
    elif not parent_asks and scope.parent.value("auth_request") != "off":
        place = scope.inherited("auth_request")[0].place
        yield Finding("FAULT", f"In {title}, tailsift's include overrides the auth_request at {place}.")


def _error_pages(scope: Scope) -> Iterator[Finding]:
    title, pages = scope.title, scope.own("error_page")
    if pages and _asks(scope) and not shows_challenge(page_for_401(scope)) and not scope.only_returns:
        yield Finding(
            "FAULT",
            f"{title} has an error_page of its own, so its visitors get a 401 in place of the challenge."
            f" Put `error_page 401 = {CHALLENGE_LOCATION};` before it.",
        )
    if not pages and shows_challenge(page_for_401(scope)) and (cause := interception(scope)):
        yield Finding(
            "note",
            f"In {title}, nginx's page for 401 replaces the application's, because of `{cause.name} on`.",
        )
    hidden = [each for each in scope.inherited("error_page") if not shows_challenge(each)]
    if hidden and pages and all(map(shows_challenge, pages)):
        yield Finding(
            "FAULT",
            f"In {title}, tailsift's error_page hides the one at {hidden[0].place}. Repeat that there.",
        )
