"""Whom a pass is bound to. It is read from the headers alone, since the engine may be busy or elsewhere."""

import re
import socket
from collections.abc import Callable, Mapping
from typing import NamedTuple

from tailsift.clauses import Clause, value_test
from tailsift.settings.proxies import FORWARDED_HEADER, ProxySettings

Headers = Mapping[bytes, bytes]  # by name in lower case, as the inline check is told a request

_MOST_HOPS = 32
_WITH_PORT = re.compile(r"\[(.*)\](?::\d+)?|([^:]*):\d+")
_MAPPED = bytes(10) + b"\xff\xff"


class Visitor(NamedTuple):
    address: str
    network: str  # the address, or in IPv6 its /64, within which a device moves
    host: bytes
    user_agent: bytes


def visitor_reader(proxies: ProxySettings) -> Callable[[Headers], Visitor]:
    is_proxy = value_test(Clause("ip", "cidr", tuple(proxies.networks)))
    # Cloudflare's own header is not read: X-Forwarded-For says the same, and every server passes that on.
    client_header = b"" if proxies.header.lower() == FORWARDED_HEADER else proxies.header.lower().encode()

    def read(headers: Headers) -> Visitor:
        hops = headers.get(b"x-forwarded-for", b"").rsplit(b",", _MOST_HOPS)
        address, network = _address(hops.pop())
        while proxies.trusted and is_proxy(address):
            if named := headers.get(client_header):
                address, network = _address(named)
                break
            if not hops:
                break
            address, network = _address(hops.pop())
        host = headers.get(b"x-forwarded-host") or headers.get(b"host", b"")
        return Visitor(address, network, host.lower(), headers.get(b"user-agent", b""))

    return read


def _address(hop: bytes) -> tuple[str, str]:
    """The address as a parsed log has it, and its network."""
    text = hop.strip().decode("ascii", "replace")
    if ":" not in text:
        return text, text
    if parts := _WITH_PORT.fullmatch(text):
        text = parts[1] or parts[2] or ""
    try:
        packed = socket.inet_pton(socket.AF_INET6, text.partition("%")[0])
    except (OSError, ValueError):
        return text, text
    if packed.startswith(_MAPPED):
        return (text := socket.inet_ntoa(packed[12:])), text
    return socket.inet_ntop(socket.AF_INET6, packed), packed[:8].hex()
