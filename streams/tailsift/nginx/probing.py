"""Sends a request to a site, at an address on which its own `server` block listens."""

import http.client
import re
import socket
import ssl
from contextlib import ExitStack
from typing import NamedTuple

from tailsift.nginx.scopes import Scope

_PATIENCE_SECONDS = 10
_LISTEN = re.compile(r"(?:\[(?P<six>.*)\]|(?P<host>(?![0-9]+\Z)[^:]+))?:?(?P<port>[0-9]+)?")
_EVERY_ADDRESS = {"": "127.0.0.1", "*": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}


class Target(NamedTuple):
    server: Scope
    host: str  # for the Host header
    address: tuple[str, int] | str  # or the path of a Unix socket
    options: frozenset[str]  # of `listen`


def reachable(host: str) -> str:
    """Where to connect to something that listens on this host."""
    return _EVERY_ADDRESS.get(host, host)


def targets_of(servers: list[Scope]) -> dict[Scope, Target | None]:
    """None for a site that no request can be aimed at, as when its names are all patterns."""
    listens = {server: _listens(server) for server in servers}
    options: dict[object, frozenset[str]] = {}  # One server's `ssl` holds for all at that address.
    defaults: dict[object, Scope] = {}
    for server, pairs in listens.items():
        for address, given in pairs:
            options[address] = options.get(address, frozenset()) | given
            if address not in defaults or given & {"default_server", "default"}:
                defaults[address] = server
    found: dict[Scope, Target | None] = dict.fromkeys(servers)
    for server, pairs in listens.items():
        names = [name.strip(".").replace("*", "www") for name in server.names]
        host = next((name.lower() for name in names if re.fullmatch(r"[\w.-]+", name, re.ASCII)), None)
        for address, _ in pairs:
            if not found[server] and (host or defaults[address] is server):
                found[server] = Target(server, host or "unnamed.invalid", address, options[address])
    return found


def send(target: Target, user_agent: str, method: str = "HEAD", path: str = "/") -> int:
    """Returns the status. It follows no redirect. Raises `OSError`."""
    with ExitStack() as stack:
        if isinstance(target.address, str):
            stream = stack.enter_context(socket.socket(socket.AF_UNIX))
            stream.settimeout(_PATIENCE_SECONDS)
            stream.connect(target.address)
        else:
            stream = stack.enter_context(socket.create_connection(target.address, _PATIENCE_SECONDS))
        if "proxy_protocol" in target.options:
            stream.sendall(b"PROXY UNKNOWN\r\n")
        if "ssl" in target.options:
            # The peer is this machine's own nginx, whose certificate is not what is being checked.
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            stream = stack.enter_context(context.wrap_socket(stream, server_hostname=target.host))
        connection = http.client.HTTPConnection(target.host)
        connection.sock = stream
        try:
            connection.request(method, path, headers={"User-Agent": user_agent, "Connection": "close"})
            with connection.getresponse() as response:
                return response.status
        except http.client.HTTPException as error:
            raise OSError(f"it gave no HTTP answer ({type(error).__name__})") from None


def _listens(server: Scope) -> list[tuple[tuple[str, int] | str, frozenset[str]]]:
    found: list[tuple[tuple[str, int] | str, frozenset[str]]] = []
    for where, *options in [each.args for each in server.own("listen") if each.args] or [("80",)]:
        if where.startswith("unix:"):
            found.append((where.removeprefix("unix:"), frozenset(options)))
        elif "quic" not in options and (parts := _LISTEN.fullmatch(where)):
            host = parts["six"] or parts["host"] or ""
            found.append(((reachable(host), int(parts["port"] or 80)), frozenset(options)))
    return found
