"""A network as a pattern for the text of its addresses, written as RFC 5952 has it."""

import re
from ipaddress import IPv4Network

from tailsift.clauses import Network

_HEX = "0123456789abcdef"


def address_pattern(network: Network) -> str:
    first, last = network.network_address.packed, network.broadcast_address.packed
    if isinstance(network, IPv4Network):
        return "^" + r"\.".join(map(_octet, first, last)) + "$"
    lows, highs = (re.findall("....", packed.hex()) for packed in (first, last))
    groups = list(map(_group, lows, highs))
    fixed = -(-network.prefixlen // 16)
    if fixed < 8 and fixed and "0000" not in lows[:fixed]:
        return f"^{':'.join(groups[:fixed])}:"
    # Some of the network's own groups may be hidden in a `::`, so every place for that is tried.
    spellings = [":".join(groups)] + [
        f"{':'.join(groups[:start])}::{':'.join(groups[end:])}"
        for start in range(min(fixed, 7))
        for end in range(start + 2, 9)
        if set(lows[start:end]) == {"0000"}
    ]
    later = f"|^{':'.join(groups[:fixed])}:" if 0 < fixed < 8 else "" if fixed else "|:"
    return f"^(?:{'|'.join(spellings)})${later}"


def _octet(low: int, high: int) -> str:
    return "[0-9]+" if high - low == 255 else _either([str(value) for value in range(low, high + 1)])


def _group(low: str, high: str) -> str:
    """Each hexadecimal digit has a range of its own. Leading zeros are not written."""
    if (low, high) == ("0000", "ffff"):
        return "[0-9a-f]+"
    if low == high:
        return f"{int(low, 16):x}"
    ranges = [_HEX[int(a, 16) : int(b, 16) + 1] for a, b in zip(low, high, strict=True)]
    digits = [each if len(each) == 1 else f"[{each}]" for each in ranges]
    return _either(["".join(digits[left:]) for left in range(4) if not low[:left].strip("0")])


def _either(options: list[str]) -> str:
    return options[0] if len(options) == 1 else f"(?:{'|'.join(options)})"
