"""Looks addresses up in files of MaxMind's format, as MaxMind, DB-IP and IPinfo publish them.

`maxminddb` opens the file and decodes each distinct record, once. A kernel walks the tree for each address,
because a call of the library for each is too slow under a scraper that rotates them (docs/speed.md).
"""

import functools
import ipaddress
from pathlib import Path
from typing import Any

import maxminddb
import numpy as np
import polars as pl

from tailsift.errors import TailsiftError
from tailsift.formats.spans import Integers
from tailsift.kernels.addresses import Addresses, is_address, is_ipv4
from tailsift.kernels.compiler import kernel
from tailsift.kernels.text import Bytes

_SCHEMA = pl.Schema({"country": pl.String(), "asn": pl.Int64()})
_RECORDS_KEPT = 2**17
_IPV4_BIT = 96  # where an IPv4 address starts among an IPv6 address's 128


def with_geoip(requests: pl.DataFrame, addresses: Addresses, files: tuple[str, ...]) -> pl.DataFrame:
    """Fill in `country` and `asn` where the log has none."""
    for file in files:
        found = _open_database(file).look_up(addresses)
        requests = requests.with_columns(requests[name].fill_null(found[name]) for name in _SCHEMA)
    return requests


class _Database:
    def __init__(self, file: str) -> None:
        self._file, self._reader = file, maxminddb.open_database(file)
        about = self._reader.metadata()
        self._nodes, self._has_ipv6 = about.node_count, about.ip_version == 6
        self._tree = np.fromfile(Path(file), np.uint8, self._nodes * about.record_size // 4)
        self._tree = self._tree.reshape(self._nodes, about.record_size // 4)
        root = np.zeros(1, np.int64)
        _walk(self._tree, np.zeros((1, 16), np.uint8), root.copy(), _IPV4_BIT * self._has_ipv6, root)
        self._ipv4_root = root[0]
        self._records: dict[int, tuple[str | None, int | None]] = {}

    def look_up(self, addresses: Addresses) -> pl.DataFrame:
        ipv4 = is_ipv4(addresses)
        nodes = np.where(
            ipv4, self._ipv4_root, np.where(is_address(addresses) & self._has_ipv6, 0, self._nodes)
        )
        _walk(self._tree, addresses, ipv4 * _IPV4_BIT, 128, nodes)
        leaves, firsts, which = np.unique(nodes, return_index=True, return_inverse=True)
        if len(self._records) > _RECORDS_KEPT:
            self._records.clear()
        rows = dict(zip(leaves.tolist(), firsts.tolist(), strict=True))
        for leaf in rows.keys() - self._records.keys():
            self._records[leaf] = _country_and_asn(
                self._record(addresses[rows[leaf]]) if leaf > self._nodes else {}
            )
        return pl.DataFrame(list(map(self._records.__getitem__, rows)), _SCHEMA, orient="row")[which]

    def _record(self, packed: Bytes) -> Any:
        address = ipaddress.IPv6Address(packed.tobytes())
        try:
            return self._reader.get(str(address.ipv4_mapped or address))
        except maxminddb.InvalidDatabaseError as error:
            raise TailsiftError(f"{self._file} is damaged: {error}") from None


@functools.cache
def _open_database(file: str) -> _Database:
    try:
        return _Database(file)
    except (maxminddb.InvalidDatabaseError, ValueError):
        raise TailsiftError(
            f"logs.geo_files names {file}, which is not in MaxMind's format (.mmdb)"
        ) from None


def _country_and_asn(record: Any) -> tuple[str | None, int | None]:
    if not isinstance(record, dict):
        return None, None
    country = record.get("country_code") or record.get("country")
    country = country.get("iso_code") if isinstance(country, dict) else country
    number = (record.get("traits") or record).get("autonomous_system_number") or record.get("asn")
    digits = str(number).removeprefix("AS")
    is_code = isinstance(country, str) and len(country) == 2 and country.isalnum()
    return country if is_code else None, int(digits) if digits.isdecimal() and int(digits) < 2**32 else None


@kernel
def _walk(tree: Bytes, addresses: Addresses, first_bits: Integers, end_bit: int, nodes: Integers) -> None:
    """A node is two records of 24, 28 or 32 bits. Those of 28 keep their top bits in its middle byte."""
    size = tree.shape[1] // 2
    for row in range(len(nodes)):
        node, bit = nodes[row], first_bits[row]
        while node < len(tree) and bit < end_bit:
            right = addresses[row, bit >> 3] >> (7 - (bit & 7)) & 1
            record = (tree[node, size] >> 4 * (1 - right) & 15) * (tree.shape[1] & 1)
            for at in range(size):
                record = record << 8 | tree[node, right * (tree.shape[1] - size) + at]
            node, bit = record, bit + 1
        nodes[row] = node
