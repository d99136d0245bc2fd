"""A reference holds the second of a refusal and a hash of the address, since its log line has no id yet."""

import re
import zlib

_REFERENCE = re.compile(r"ref-([0-9a-f]{8})-([0-9a-f]{8})", re.IGNORECASE)


def reference_to(address: str, now: float) -> str:
    return f"ref-{int(now):08x}-{address_hash(address):08x}"


def read_reference(text: str) -> tuple[int, int] | None:
    """The Unix second and the address's hash."""
    return (int(parts[1], 16), int(parts[2], 16)) if (parts := _REFERENCE.fullmatch(text)) else None


def address_hash(address: str) -> int:
    return zlib.crc32(address.encode())
