"""Parses the requests of the inline check, to the same values that their log lines will later have.

They come a few at a time, so this avoids Polars, whose fixed cost would be most of the work.
"""

from collections.abc import Mapping, Sequence
from itertools import chain

import polars as pl

from tailsift.formats.log_fields import Fields, Style
from tailsift.formats.spans import Flags, Spans
from tailsift.formats.values import text_of
from tailsift.formats.values.client_ip import find_clients
from tailsift.formats.values.decoding import clean_text
from tailsift.formats.values.normalizing import host_names
from tailsift.kernels.addresses import Addresses
from tailsift.kernels.text import Text
from tailsift.settings import Settings

Columns = Mapping[str, Sequence[bytes]]  # by field, as they were on the wire; empty is unknown

_STYLE = Style("inline", escaped=False)
_CLIENT_FIELDS = ("ip", "client_header")
_ASN_DIGITS = 10


def parse_inline_requests(columns: Columns, settings: Settings) -> tuple[dict[str, Text], Flags]:
    """Return the text columns, `ip` and `url` first, and `from_proxy`. Addresses are not made canonical."""
    fields = _fields({name: texts for name, texts in columns.items() if name in ("ip", "url") or any(texts)})
    clients = find_clients(fields, settings.proxies, canonical=False)
    texts = {"ip": clients.text, "url": text_of("url", fields.pop("url"), _STYLE, settings)}
    for name, spans in fields.items():
        if name == "asn":
            texts[name] = clean_text(spans, _ASN_DIGITS)
        elif name not in _CLIENT_FIELDS:
            texts[name] = text_of(name, spans, _STYLE, settings)
    if settings.logs.geo_files:
        texts |= _geoip(texts, clients.addresses, settings.logs.geo_files)
    return texts, clients.from_proxy


def clients_of(columns: Columns, settings: Settings) -> pl.Series:
    """Each client's address in its canonical form."""
    fields = _fields({name: columns[name] for name in _CLIENT_FIELDS})
    return find_clients(fields, settings.proxies).text.series()


def sites_of(hosts: Sequence[bytes], settings: Settings) -> pl.Series:
    return text_of("site", host_names(Spans.of(hosts)), _STYLE, settings).series()


def _fields(columns: Columns) -> Fields:
    spans, count = Spans.of(list(chain(*columns.values()))), len(columns["ip"])
    return {name: spans.take(slice(at * count, (at + 1) * count)) for at, name in enumerate(columns)}


def _geoip(texts: Mapping[str, Text], addresses: Addresses, files: tuple[str, ...]) -> dict[str, Text]:
    from tailsift.formats.values.geoip import with_geoip  # few runs need its library

    unknown = pl.Series([None] * len(addresses), dtype=pl.String)
    country, asn = (texts[name].series() if name in texts else unknown for name in ("country", "asn"))
    given = pl.DataFrame({"country": country.replace("", None), "asn": asn.cast(pl.Int64, strict=False)})
    return {found.name: Text.of(found.cast(pl.String)) for found in with_geoip(given, addresses, files)}
