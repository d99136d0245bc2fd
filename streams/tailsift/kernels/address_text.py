"""Writes an address of 16 bytes, or a network around it, as text. Each step returns where it ended."""

import numpy as np

from tailsift.kernels.compiler import signed, step
from tailsift.kernels.text import Bytes

_DOT, _COLON, _SLASH = b".:/"
_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)
LONGEST_NETWORK = len("ffff:ffff:ffff:ffff::/64")
LONGEST_IPV6 = 8 * len("ffff:")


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
