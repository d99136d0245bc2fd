import ipaddress
import random

import maxminddb
import pytest

from tailsift.errors import TailsiftError
from tests.formats.samples import event, parse, settings_with


def encoded(value, kind=6):
    """In MaxMind's data format, for short values."""
    if isinstance(value, dict):
        kinds = {
            "record_size": 5,
            "ip_version": 5,
            "binary_format_major_version": 5,
            "binary_format_minor_version": 5,
        }
        pairs = (
            encoded(key) + encoded(item, kinds.get(key, 9 if key == "build_epoch" else 6))
            for key, item in value.items()
        )
        return bytes([7 << 5 | len(value)]) + b"".join(pairs)
    if isinstance(value, list):
        return bytes([len(value), 11 - 7]) + b"".join(map(encoded, value))
    if isinstance(value, str):
        return bytes([2 << 5 | len(value)]) + value.encode()
    return bytes([4, kind - 7] if kind > 7 else [kind << 5 | (2 if kind == 5 else 4)]) + value.to_bytes(
        2 if kind == 5 else 4
    )


def write_database(path, records, record_size=24, version=6, padding=0):
    nodes, data = [[None, None]], bytes(padding)
    for network, record in records.items():
        width = 128 if version == 6 else 32
        *path_bits, last = map(
            int, f"{int(network[0]):0{width}b}"[: width - network.max_prefixlen + network.prefixlen]
        )
        node = 0
        for bit in path_bits:
            if nodes[node][bit] is None:
                nodes[node][bit] = len(nodes)
                nodes.append([None, None])
            node = nodes[node][bit]
        nodes[node][last], data = -1 - len(data), data + encoded(record)
    tree = b""
    for node in nodes:
        left, right = (
            len(nodes) if each is None else each if each >= 0 else len(nodes) + 15 - each for each in node
        )
        if record_size == 28:
            tree += (
                (left % 2**24).to_bytes(3)
                + bytes([left >> 24 << 4 | right >> 24])
                + (right % 2**24).to_bytes(3)
            )
        else:
            tree += left.to_bytes(record_size // 8) + right.to_bytes(record_size // 8)
    about = {
        "node_count": len(nodes),
        "record_size": record_size,
        "ip_version": version,
        "database_type": "test",
    }
    about |= {"languages": ["en"], "binary_format_major_version": 2, "binary_format_minor_version": 0}
    about |= {"build_epoch": 1, "description": {"en": "test"}}
    path.write_bytes(tree + bytes(16) + data + b"\xab\xcd\xefMaxMind.com" + encoded(about))
    return str(path)


@pytest.mark.parametrize(("record_size", "version"), [(24, 6), (28, 6), (32, 6), (24, 4)])
def test_countries_and_networks_are_those_that_the_library_finds(tmp_path, record_size, version):
    rng = random.Random(record_size)
    networks = [ipaddress.ip_network((first << 24, rng.randrange(8, 33))) for first in range(1, 40)]
    networks += [
        ipaddress.ip_network((first << 112, rng.randrange(16, 65)))
        for first in range(8192, 8220)
        if version == 6
    ]
    records = {
        network: {"country": {"iso_code": rng.choice(["FR", "JP"])}, "autonomous_system_number": number}
        for number, network in enumerate(networks, 1)
    }
    path = write_database(
        tmp_path / "geo.mmdb", records, record_size, version, padding=2**24 * (record_size == 28)
    )
    addresses = [
        str(address) for each in networks for address in (each[0] - 1, each[0], each[-1], each[-1] + 1)
    ]
    found = parse(
        [event(ip=ip) for ip in [*addresses, "a.example", "2001:db8::1"]],
        settings_with({"logs.geo_files": path}),
    )
    with maxminddb.open_database(path) as reader:
        expected = [
            record and (record["country"]["iso_code"], record["autonomous_system_number"])
            for record in map(reader.get, addresses)
        ]
    assert sum(map(bool, expected)) >= 2 * len(networks)
    assert found.requests.select("country", "asn").rows() == [
        each or (None, None) for each in [*expected, None, None]
    ]


def test_files_fill_in_only_what_the_log_lacks(tmp_path):
    network = ipaddress.ip_network("203.0.113.0/24")
    files = [
        write_database(tmp_path / "country.mmdb", {network: {"country": "France", "country_code": "FR"}}),
        write_database(tmp_path / "asn.mmdb", {network: {"asn": "AS64500"}}),
    ]
    found = parse([event(), event(country="JP")], settings_with({"logs.geo_files": files})).requests
    assert found.select("country", "asn").rows() == [("FR", 64500), ("JP", 64500)]


def test_another_kind_of_file_is_refused(tmp_path):
    (tmp_path / "geo.csv").write_text("network,country\n")
    with pytest.raises(TailsiftError, match="not in MaxMind's format"):
        parse([event()], settings_with({"logs.geo_files": str(tmp_path / "geo.csv")}))
