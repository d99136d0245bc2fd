"""Reads and writes addresses as rows of 16 bytes, with IPv4 mapped into IPv6, and matches networks."""

import ipaddress
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from tailsift.kernels.compiler import kernel, signed, step
from tailsift.kernels.intrinsics import fetch_text_ahead
from tailsift.kernels.text import Bytes

Addresses = NDArray[np.uint8]

_DOT, _COLON, _SLASH, _ZERO, _NINE = b".:/09"
_VALUES = np.array([int(chr(c), 16) if chr(c) in "0123456789abcdefABCDEF" else -1 for c in range(256)])
_MAPPED = np.frombuffer(b"\0\0\xff\xff", np.uint32)[0]
_FIRST_IPV4 = 0xFFFF << 32
_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)
LONGEST_NETWORK = len("ffff:ffff:ffff:ffff::/64")
LONGEST_IPV6 = 8 * len("ffff:")


def read_addresses(text: Bytes, starts: NDArray[np.int64], ends: NDArray[np.int64]) -> Addresses:
    """Zeros stand for text that is not an address. They are `::`, which no client has."""
    addresses = np.zeros((len(starts), 16), np.uint8)
    # Writable and contiguous whoever calls, so that the kernel compiles once.
    starts, ends = (np.require(each, requirements=["C", "W"]) for each in (starts, ends))
    _read_addresses(text, starts, ends, addresses)
    return addresses


def is_address(addresses: Addresses) -> NDArray[np.bool_]:
    halves = addresses.view(np.uint64)
    found: NDArray[np.bool_] = (halves[:, 0] | halves[:, 1]) != 0
    return found


def is_ipv4(addresses: Addresses) -> NDArray[np.bool_]:
    zeros, ones = addresses.view(np.uint64)[:, 0], addresses.view(np.uint32)[:, 2]
    mapped: NDArray[np.bool_] = (zeros == 0) & (ones == _MAPPED)
    return mapped


class Ranges:
    """A set of networks."""

    def __init__(self, networks: Iterable[str]) -> None:
        bounds = list(map(_bounds, networks))
        # An address is held if more networks begin by it than end before it, so they may overlap.
        self._firsts, self._lasts = (
            np.sort(np.array([each[end].to_bytes(16) for each in bounds], "S16")) for end in (0, 1)
        )
        # Most IPv4 addresses are in a /16 that no network touches, and need no search.
        self._touched = np.zeros(2**16, np.bool_)
        for first, last in bounds:
            self._touched[max(first - _FIRST_IPV4 >> 16, 0) : max((last - _FIRST_IPV4 >> 16) + 1, 0)] = True

    def hold(self, addresses: Addresses) -> NDArray[np.bool_]:
        addresses = np.ascontiguousarray(addresses)
        held: NDArray[np.bool_] = self._touched.take(addresses.view(">u2")[:, 6]) | ~is_ipv4(addresses)
        wanted = addresses.view("S16")[:, 0][held]
        held[held] = self._firsts.searchsorted(wanted, "right") > self._lasts.searchsorted(wanted, "left")
        return held


def _bounds(text: str) -> tuple[int, int]:
    """A network's first and last address."""
    network = ipaddress.ip_network(text, strict=False)
    first = int(network.network_address) + _FIRST_IPV4 * (network.version == 4)
    return first, first + (1 << network.max_prefixlen - network.prefixlen) - 1


@kernel
def _read_addresses(text: Bytes, starts: NDArray[np.int64], ends: NDArray[np.int64], out: Addresses) -> None:
    for row in range(len(starts)):
        fetch_text_ahead(text, starts, row)
        read_address(text, starts[row], ends[row], out[row])


@step
def read_address(text: Bytes, start: int, end: int, address: Bytes) -> bool:
    """Fill 16 zeroed bytes. False, with the zeros left, if the text is not an address."""
    if _read_dotted(text, start, end, address, 12):
        address[10] = address[11] = 255
        return True
    for byte in range(12, 16):
        address[byte] = 0
    if _read_groups(text, start, end, address):
        return True
    for byte in range(16):
        address[byte] = 0
    return False


@step
def _read_groups(text: Bytes, start: int, end: int, address: Bytes) -> bool:
    filled, gap, at = 0, -1, start
    while at < end and filled < 16:
        first, group = at, 0
        while at < end and _VALUES[text[at]] >= 0:
            group = group * 16 + _VALUES[text[at]]
            at += 1
        if at < end and text[at] == _DOT:
            if filled > 12 or not _read_dotted(text, first, end, address, filled):
                return False
            filled, at = filled + 4, end
        elif at - first > 4 or (at < end and text[at] != _COLON):
            return False
        elif at > first:
            address[filled], address[filled + 1] = group >> 8, group & 255
            filled, at = filled + 2, at + 1
        elif gap < 0 or at == start + 1:
            gap, at = filled, at + 1
        else:
            return False
    if gap >= 0 and filled < 16:
        for byte in range(filled - 1, gap - 1, -1):
            address[byte + 16 - filled], address[byte] = address[byte], 0
    return at >= end and (gap >= 0 or filled == 16)


@step
def _read_dotted(text: Bytes, at: int, end: int, address: Bytes, into: int) -> bool:
    for octet in range(4):
        first, value = at, 0
        while at < end and value < 26 and _ZERO <= text[np.uint64(at)] <= _NINE:
            value, at = 10 * value + signed(text[np.uint64(at)]) - _ZERO, at + 1
        if at == first or value > 255 or (octet < 3 and (at == end or text[np.uint64(at)] != _DOT)):
            return False
        address[into + octet], at = value, at + 1
    return at == end + 1


@step
def write_address(address: Bytes, text: Bytes, at: int) -> int:
    """IPv4 with dots, and IPv6 as RFC 5952 has it: the first longest run of zero groups is left out."""
    if _is_ipv4(address):
        return _write_octets(address, 4, text, at)
    gap, gap_end, run = 8, 9, 0
    for group in range(8):
        run = 0 if _group(address, group) else run + 1
        if run > gap_end - gap:
            gap, gap_end = group + 1 - run, group + 1
    at = _write_groups(address, 0, gap, text, at)
    if gap == 8:
        return at
    text[at] = text[at + 1] = _COLON
    return _write_groups(address, gap_end, 8, text, at + 2)


@step
def write_network(address: Bytes, width: int, text: Bytes, at: int) -> int:
    """Width 0 is one subscriber: an IPv4 address or a /64. 1 is a /24 or a /48, and 2 a /16 or a /32."""
    kept, is_ipv4 = 4 - width, _is_ipv4(address)
    if is_ipv4:
        at = _write_octets(address, kept, text, at)
        if width == 0:
            return at
    else:
        at = _write_groups(address, 0, kept, text, at) + 2
        text[at - 2] = text[at - 1] = _COLON
    text[at] = _SLASH
    return _write_number(kept * (8 if is_ipv4 else 16), False, text, at + 1)


@step
def _is_ipv4(address: Bytes) -> bool:
    is_mapped = address[10] == 255 and address[11] == 255
    for byte in range(10):
        is_mapped &= address[byte] == 0
    return bool(is_mapped)


@step
def _group(address: Bytes, group: int) -> int:
    return signed(address[2 * group]) << 8 | signed(address[2 * group + 1])


@step
def _write_octets(address: Bytes, kept: int, text: Bytes, at: int) -> int:
    for octet in range(4):
        text[at] = _DOT
        at = _write_number(signed(address[12 + octet] if octet < kept else 0), False, text, at + (octet > 0))
    return at


@step
def _write_groups(address: Bytes, first: int, end: int, text: Bytes, at: int) -> int:
    for group in range(first, end):
        text[at] = _COLON
        at = _write_number(_group(address, group), True, text, at + (group > first))
    return at


@step
def _write_number(number: int, in_hex: bool, text: Bytes, at: int) -> int:
    if in_hex:
        digits = 1 + (number > 0xF) + (number > 0xFF) + (number > 0xFFF)
    else:
        digits = 1 + (number > 9) + (number > 99)
    for place in range(at + digits - 1, at - 1, -1):
        text[place] = _DIGITS[number & 15 if in_hex else number % 10]
        number = number >> 4 if in_hex else number // 10
    return at + digits
