"""Fetches and checks crawlers' lists of networks, and writes them as a file of settings."""

import asyncio
import ipaddress
import ssl
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import msgspec

from tailsift.errors import TailsiftError
from tailsift.files import replace_file

Network = ipaddress.IPv4Network | ipaddress.IPv6Network

_HEADING = "# Written by `tailsift robots refresh`, which will replace it."
_MOST_BYTES = 2**20
# Most real lists hold under 10,000 IPv4 addresses, and a few hundred /64s. ChatGPT-User's has a /16.
_MOST_ADDRESSES = {4: 2**17, 6: 2**96}
_PUBLIC_IPV6 = ipaddress.IPv6Address("2000::")  # the IPv4-mapped addresses are below this


class _Prefix(msgspec.Struct):
    four: str = msgspec.field(default="", name="ipv4Prefix")
    six: str = msgspec.field(default="", name="ipv6Prefix")


class _List(msgspec.Struct):
    """The format that Google began, and the other makers use."""

    prefixes: list[_Prefix]


def fetch_ranges(urls: Iterable[str], timeout: float) -> list[str]:
    """The networks in all the lists, with neighbours joined, because rules repeat them."""
    networks = []
    for url in urls:
        try:
            networks += _checked(_entries(_read(url, timeout)))
        except (OSError, ValueError, RecursionError, aiohttp.ClientError, msgspec.DecodeError) as error:
            causes = {
                TimeoutError: f"it took over {timeout:g} seconds",
                aiohttp.ClientPayloadError: "it was cut short",
            }
            raise TailsiftError(f"cannot use {url}: {causes.get(type(error), error)}") from None
    four = ipaddress.collapse_addresses(each for each in networks if isinstance(each, ipaddress.IPv4Network))
    six = ipaddress.collapse_addresses(each for each in networks if isinstance(each, ipaddress.IPv6Network))
    return [*map(str, four), *map(str, six)]


def check_replaceable(file: Path) -> None:
    if file.is_file():
        with file.open("rb") as existing:
            if existing.read(len(_HEADING)) in (b"", _HEADING.encode()):
                return
    if file.exists():
        raise TailsiftError(f"{file} was not written by `tailsift robots refresh`, and will not be replaced")


def kept_ranges(file: Path) -> dict[str, list[str]]:
    """What an earlier refresh wrote. A file that is missing or damaged has nothing to keep."""
    try:
        return dict(tomllib.loads(file.read_text(encoding="utf-8")).get("robots", {}))
    except (FileNotFoundError, ValueError):
        return {}


def write_ranges(file: Path, ranges: Mapping[str, list[str]]) -> None:
    lines = [_HEADING, "[robots]"]
    for key, networks in ranges.items():
        lines += [f"{key} = [", *(f'    "{network}",' for network in networks), "]"]
    try:
        replace_file(file, "\n".join([*lines, ""]).encode())
    except OSError as error:
        raise TailsiftError(f"cannot write {file}: {error.strerror}") from None


def _read(url: str, timeout: float) -> bytes:
    if url.startswith("file://"):
        with Path(unquote(urlsplit(url).path)).open("rb") as file:
            body = file.read(_MOST_BYTES + 1)
    elif url.startswith(("https://", "http://")):
        body = asyncio.run(asyncio.wait_for(_download(url), timeout))
    else:
        raise ValueError("a URL must start with https://, http:// or file://")
    if len(body) > _MOST_BYTES:
        raise ValueError(f"it is larger than {_MOST_BYTES // 2**20} MiB")
    return body


async def _download(url: str) -> bytes:
    # Not aiohttp's `trust_env`, which would also send the publisher any default password in ~/.netrc.
    parts = urlsplit(url)
    proxy = None if proxy_bypass(parts.netloc) else getproxies().get(parts.scheme)
    proxy = f"http://{proxy}" if proxy and "://" not in proxy else proxy
    async with (
        aiohttp.ClientSession(headers={"User-Agent": "tailsift"}, timeout=aiohttp.ClientTimeout()) as session,
        session.get(url, proxy=proxy, ssl=ssl.create_default_context(), raise_for_status=True) as response,
    ):
        if parts.scheme == "https" and any(
            hop.url.scheme != "https" for hop in (*response.history, response)
        ):
            raise ValueError("it redirects to a URL that is not HTTPS")
        body = b""
        while len(body) <= _MOST_BYTES and (chunk := await response.content.readany()):
            body += chunk
        return body


def _entries(body: bytes) -> list[str]:
    text = body.decode("utf-8-sig")
    if text.lstrip().startswith("{"):
        return [prefix.four or prefix.six for prefix in msgspec.json.decode(text, type=_List).prefixes]
    return [entry for line in text.splitlines() if (entry := line.partition("#")[0].strip())]


def _checked(entries: list[str]) -> list[Network]:
    networks = list(map(_network, entries))
    if not networks:
        raise ValueError("it lists no network")
    for version, most in _MOST_ADDRESSES.items():
        if (total := sum(each.num_addresses for each in networks if each.version == version)) > most:
            raise ValueError(f"it lists {total:,} IPv{version} addresses, too many for a crawler")
    return networks


def _network(entry: str) -> Network:
    try:
        network = ipaddress.ip_network(entry.strip(" \u200b"))  # Bing's list has had zero-width spaces
    except ValueError:
        raise ValueError(f"{entry[:50]!r} is no network") from None
    if isinstance(network, ipaddress.IPv6Network) and ("%" in entry or network[0] < _PUBLIC_IPV6):
        raise ValueError(f"{entry[:50]!r} is no public IPv6 network")
    return network
