"""Finds the client's address. A header such as X-Forwarded-For is believed only from a trusted proxy."""

import functools
from collections.abc import Mapping
from itertools import chain
from typing import NamedTuple

import numpy as np
import polars as pl

from tailsift.formats.byte_ops import (
    CLOSE_BRACKET,
    COLON,
    COMMA,
    OPEN_BRACKET,
    ZERO,
    byte_set,
    copy,
    starts_with,
)
from tailsift.formats.spans import Flags, Integers, Spans, written_by
from tailsift.formats.values.decoding import clean_text
from tailsift.kernels.addresses import (
    LONGEST_IPV6,
    Addresses,
    Ranges,
    is_address,
    is_ipv4,
    read_addresses,
    write_address,
)
from tailsift.kernels.compiler import kernel
from tailsift.kernels.intrinsics import find
from tailsift.kernels.json import literal
from tailsift.kernels.text import Text
from tailsift.settings.proxies import CLOUDFLARE_HEADER, FORWARDED_HEADER, PROXY_NETWORKS, ProxySettings

_PADDING = byte_set(b' \t"+')  # IIS writes a space as +, and JSON may list several headers
_ENCODED_SPACE = literal("%20")
_ZONE = ord("%")

CLIENT_BYTES = 255
_MOST_HOPS = 16
_LOCAL_NAMES = ["unix", "unix:", "localhost"]


class _Hops(NamedTuple):
    texts: Spans  # the address alone, or the whole entry if it holds none
    addresses: Addresses
    earlier: Spans  # the rest of each list


def _last_hops(lists: Spans, whole: Addresses | None = None) -> _Hops:
    """Read each list's last address, without port, brackets or zone. `whole` saves reading it twice."""
    addresses = read_addresses(*lists) if whole is None else whole
    hops = _Hops(lists.copy(), addresses, lists._replace(ends=lists.starts).copy())
    rows = (~is_address(hops.addresses) & (lists.ends - lists.starts > 1)).nonzero()[0]
    if len(rows):
        entries, bare = lists.take(rows), lists.take(rows)
        commas = np.empty(len(rows), np.int64)
        _narrow(entries, bare, commas)
        hops.addresses[rows] = addresses = read_addresses(*bare)
        hops.texts.put(rows, bare.where(is_address(addresses), entries))
        hops.earlier.ends[rows] = commas
    return hops


@kernel
def _narrow(entries: Spans, bare: Spans, commas: Integers) -> None:
    """Narrow `entries` from lists to their last entries, and `bare` to where their addresses would be."""
    data = entries.data
    for row in range(len(commas)):
        first, end = entries.starts[row], entries.ends[row]
        start = end
        while start > first and data[start - 1] != COMMA:
            start -= 1
        commas[row] = max(start - 1, first)
        while start < end and (_PADDING[data[start]] or starts_with(data, start, end, _ENCODED_SPACE)):
            start += 1 if _PADDING[data[start]] else len(_ENCODED_SPACE)
        while start < end and _PADDING[data[end - 1]]:
            end -= 1
        entries.starts[row], entries.ends[row] = start, end
        colon = find(data, start, end, COLON)
        if start < end and data[start] == OPEN_BRACKET:
            start, end = start + 1, find(data, start + 1, end, CLOSE_BRACKET)
        elif find(data, colon + 1, end, COLON) == end:  # an IPv6 address has two at least
            end = colon
        bare.starts[row], bare.ends[row] = start, find(data, start, end, _ZONE)


class Clients(NamedTuple):
    text: Text
    addresses: Addresses
    from_proxy: Flags


class _Trust(NamedTuple):
    proxies: Ranges  # the trusted proxies and the well-known CDNs
    trusted: Ranges
    header_writers: Ranges
    follows_lists: bool


def find_clients(fields: Mapping[str, Spans], settings: ProxySettings, *, canonical: bool = True) -> Clients:
    """`ip`, and any `forwarded_for` and `client_header`, must lie in the same bytes."""
    trust, addresses = _trust(settings), read_addresses(*fields["ip"])
    if not settings.trusted and _is_dotted(fields["ip"], addresses).all():
        return Clients(clean_text(fields["ip"], CLIENT_BYTES), addresses, trust.proxies.hold(addresses))
    hops = _last_hops(fields["ip"], addresses)
    local = _read_names(hops)
    name_starts = hops.texts.starts[local]
    if settings.trusted:
        _skip_trusted_proxies(hops, fields, trust)
    odd = canonical & is_address(hops.addresses) & ~_is_dotted(hops.texts, hops.addresses)
    odd[local] &= hops.texts.starts[local] != name_starts
    text = _canonical(clean_text(hops.texts, CLIENT_BYTES), hops.addresses, odd.nonzero()[0])
    return Clients(text, hops.addresses, trust.proxies.hold(hops.addresses))


def are_trusted(peers: Spans, settings: ProxySettings) -> Flags:
    return _trust(settings).trusted.hold(_last_hops(peers).addresses)


def count_owners(ips: pl.Series) -> dict[str, int]:
    """How many of the addresses are in each of PROXY_NETWORKS, and under "" how many are in none."""
    addresses = read_addresses(*Spans.over(Text.of(ips.replace(_LOCAL_NAMES, "::1"))))
    counts = {owner: int(_ranges(owner).hold(addresses).sum()) for owner in PROXY_NETWORKS}
    return counts | {"": len(ips) - sum(counts.values())}


@functools.cache
def _ranges(owner: str) -> Ranges:
    return Ranges(PROXY_NETWORKS[owner])


@functools.cache
def _trust(settings: ProxySettings) -> _Trust:
    proxies, trusted = Ranges(chain(settings.networks, *PROXY_NETWORKS.values())), Ranges(settings.networks)
    if settings.client_header == CLOUDFLARE_HEADER and "cloudflare" in settings.trusted:
        # A load balancer in between would pass on a forged one from whoever goes around Cloudflare.
        return _Trust(proxies, trusted, _ranges("cloudflare"), follows_lists=True)
    return _Trust(proxies, trusted, trusted, follows_lists=settings.header.lower() == FORWARDED_HEADER)


def _read_names(hops: _Hops) -> Integers:
    """Blank text that is neither an address nor a host name. Return the rows that name this machine."""
    rows: Integers = np.flatnonzero(~is_address(hops.addresses) & (hops.texts.starts < hops.texts.ends))
    if not len(rows):
        return rows
    logged = hops.texts.take(rows)
    names = clean_text(logged, CLIENT_BYTES).series()
    is_whole = names.str.len_bytes().to_numpy() == logged.ends - logged.starts
    is_name = is_whole & names.str.contains(r"^[0-9A-Za-z_.:-]+$").to_numpy()
    hops.texts.ends[rows[~is_name]] = logged.starts[~is_name]
    local: Integers = rows[is_name & names.is_in(_LOCAL_NAMES).to_numpy()]
    hops.addresses[local, -1] = 1  # as if it were ::1
    return local


def _skip_trusted_proxies(hops: _Hops, fields: Mapping[str, Spans], trust: _Trust) -> None:
    """Step leftwards from the peer, in place, for as long as the hop is trusted and names another."""
    lists = hops.earlier
    if "forwarded_for" in fields and trust.follows_lists:
        lists = lists.where(lists.starts < lists.ends, fields["forwarded_for"])
    rows = np.arange(len(hops.addresses))
    for _ in range(_MOST_HOPS):
        if not len(rows := rows[trust.trusted.hold(hops.addresses[rows])]):
            break
        if "client_header" in fields:
            told = rows[trust.header_writers.hold(hops.addresses[rows])]
            settled = _move(hops, told, _last_hops(fields["client_header"].take(told)))
            rows = np.setdiff1d(rows, settled, assume_unique=True)
        # Google's balancer adds its own public address after the client's.
        balanced = rows[_ranges("google").hold(hops.addresses[rows])]
        if len(balanced):
            rest = _last_hops(lists.take(balanced)).earlier
            lists.put(balanced, rest.otherwise(lists.take(balanced)))
        before = _last_hops(lists.take(rows))
        lists.put(rows, before.earlier)
        rows = _move(hops, rows, before)


def _move(hops: _Hops, rows: Integers, to: _Hops) -> Integers:
    """Move each row to the next hop, if that is an address, and return the rows that moved."""
    found = is_address(to.addresses).nonzero()[0]
    hops.addresses[rows[found]] = to.addresses[found]
    hops.texts.put(rows[found], to.texts.take(found))
    return rows[found]


def _is_dotted(texts: Spans, addresses: Addresses) -> Flags:
    """Which addresses are in plain dotted IPv4. IPv4 mapped into IPv6 would start with :: or 0."""
    first = texts.data.take(texts.starts, mode="clip")
    dotted: Flags = is_ipv4(addresses) & (first != COLON) & (first != ZERO)
    return dotted


def _canonical(text: Text, addresses: Addresses, rows: Integers) -> Text:
    """Rewrite the addresses in these rows in their canonical form."""
    if not len(rows):
        return text
    room = len(text.data) + len(rows) * LONGEST_IPV6
    return written_by(_write_canonical, text, addresses, rows, rows=len(addresses), room=room)


@kernel
def _write_canonical(text: Text, addresses: Addresses, rows: Integers, out: Text) -> None:
    at = done = 0
    for row in range(len(addresses)):
        if done < len(rows) and rows[done] == row:
            at, done = write_address(addresses[row], out.data, at), done + 1
        else:
            at = copy(text.data, text.offsets[row], text.offsets[row + 1], out.data, at)
        out.offsets[row + 1] = at
