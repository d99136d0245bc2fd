"""Fetches and checks the search engines' lists of networks, and writes them as a file of settings."""

import http.client
import ipaddress
import os
import shutil
import threading
import urllib.request
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from pathlib import Path

import msgspec

from tailsift.errors import TailsiftError

Network = ipaddress.IPv4Network | ipaddress.IPv6Network

_HEADING = "# Written by `tailsift robots refresh`, which will replace it."
_MOST_BYTES = 2**20
# Real lists hold under 10,000 IPv4 addresses, and a few hundred /64s.
_MOST_ADDRESSES = {4: 2**17, 6: 2**96}
_PUBLIC_IPV6 = ipaddress.IPv6Address("2000::")  # all of IPv4 is mapped below it


class _Prefix(msgspec.Struct):
    four: str = msgspec.field(default="", name="ipv4Prefix")
    six: str = msgspec.field(default="", name="ipv6Prefix")


class _List(msgspec.Struct):
    """The format that both publishers use."""

    prefixes: list[_Prefix]


def fetch_ranges(urls: Iterable[str], timeout: float) -> list[str]:
    """The networks in all the lists, with neighbours joined, because rules repeat them."""
    networks = []
    for url in urls:
        try:
            networks += _checked(_entries(_download_within(url, timeout)))
        except (OSError, ValueError, RecursionError, http.client.HTTPException, msgspec.DecodeError) as error:
            raise TailsiftError(f"cannot use {url}: {error}. Nothing was changed") from None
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


def write_ranges(file: Path, ranges: Mapping[str, list[str]]) -> None:
    """Whoever reads the file meanwhile, or after a crash, finds the old lists or the new ones."""
    lines = [_HEADING, "[robots]"]
    for key, networks in ranges.items():
        lines += [f"{key} = [", *(f'    "{network}",' for network in networks), "]"]
    target = file.resolve()
    draft = target.with_name(f".{target.name}.{os.urandom(4).hex()}")
    try:
        with draft.open("x", encoding="utf-8") as output:
            output.write("\n".join(lines) + "\n")
            output.flush()
            os.fsync(output.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise TailsiftError(f"cannot write {file}: {error.strerror}") from None
    finally:
        draft.unlink(missing_ok=True)


def _download_within(url: str, timeout: float) -> bytes:
    """In a thread, because a socket's own timeout starts again with every byte that trickles in."""
    body: Future[bytes] = Future()

    def download() -> None:
        try:
            body.set_result(_download(url, timeout))
        except Exception as error:
            body.set_exception(error)

    threading.Thread(target=download, daemon=True).start()
    try:
        return body.result(timeout)
    except TimeoutError:
        raise TimeoutError(f"it took over {timeout:g} seconds") from None


def _download(url: str, timeout: float) -> bytes:
    if not url.startswith(("https://", "http://", "file://")):
        raise ValueError("a URL must start with https://, http:// or file://")
    request = urllib.request.Request(url, headers={"User-Agent": "tailsift"})
    with urllib.request.urlopen(request, timeout=2 * timeout) as response:
        if url.startswith("https:") and not response.url.startswith("https:"):
            raise ValueError("it redirects to a URL that is not HTTPS")
        body: bytes = response.read(_MOST_BYTES + 1)
        if len(body) > _MOST_BYTES:
            raise ValueError(f"it is larger than {_MOST_BYTES // 2**20} MiB")
        if len(body) < int(response.headers.get("Content-Length", 0)):
            raise ValueError("it was cut short")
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
            raise ValueError(f"it lists {total:,} IPv{version} addresses, too many for a search engine")
    return networks


def _network(entry: str) -> Network:
    try:
        network = ipaddress.ip_network(entry.strip(" \u200b"))  # Bing's list has had zero-width spaces
    except ValueError:
        raise ValueError(f"{entry[:50]!r} is no network") from None
    if isinstance(network, ipaddress.IPv6Network) and ("%" in entry or network[0] < _PUBLIC_IPV6):
        raise ValueError(f"{entry[:50]!r} is no public IPv6 network")
    return network
