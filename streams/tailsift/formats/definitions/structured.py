"""Formats that name their fields, as keys of JSON or Parquet, or in a header of CSV or W3C.

A record belongs to the first dialect for which it has a time, a client, a URL and, if it lists any, a marker.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from tailsift.columns import EVENT_COLUMNS
from tailsift.formats.log_fields import Dialect, Style, dialect
from tailsift.formats.values.decoding import Encoding

GENERIC = "nginx-json"
ENVELOPE = "envelope"


class _Format(NamedTuple):
    style: Style
    keys: Mapping[str, str]  # each field's keys, separated by spaces, the preferred one first
    headers: str = ""  # the keys of a request's header, whose name is `{}`, or `{_}` with underscores
    markers: str = ""  # keys that tell it from similar formats; a record must have one of them


_W3C = {
    "date": "date",
    "time": "time",
    "ip": "c-ip",
    "host": "cs-host cs(Host)",
    "method": "cs-method",
    "url": "cs-uri",
    "path": "cs-uri-stem",
    "query": "cs-uri-query",
    "protocol": "cs-version",
    "status": "sc-status",
    "bytes": "sc-bytes bytes",
    "referer": "cs(Referrer)",
}
_CLOUDFRONT = _W3C | {
    "time": "timestamp(ms) time timestamp",
    "host": "x-host-header cs-host cs(Host)",
    "protocol": "cs-protocol-version",
    "duration_s": "time-taken",
    "country": "c-country",
    "asn": "asn",
}
_CLOUDFRONT_MARKERS = "x-edge-location x-edge-request-id x-edge-result-type x-host-header cs-protocol-version"
_CLOUDFRONT_ENCODINGS = (
    ("user_agent", Encoding.PERCENTS),
    ("url", Encoding.EXTRA_PERCENTS),
    ("referer", Encoding.EXTRA_PERCENTS),
)
_IIS = _W3C | {"host": "cs-host cs(Host) Host", "duration_ms": "time-taken TimeTakenMS"}
_IIS_MARKERS = "s-ip s-port s-sitename s-contentpath sc-substatus sc-win32-status TimeTakenMS"
_PLUSES = (("user_agent", Encoding.PLUSES),)
_AZURE = {
    "time": "timeStamp time",
    "ip": "properties.clientIP",
    "host": "properties.originalHost properties.host",
    "method": "properties.httpMethod",
    "protocol": "properties.httpVersion",
    "status": "properties.httpStatus",
    "bytes": "properties.sentBytes",
    "user_agent": "properties.userAgent",
}
_GCP_CLIENT = "jsonPayload.securityPolicyRequestData"


def _also_for_parquet(keys: str) -> str:
    """Add the names that CloudFront uses in Parquet, such as cs_Host for cs(Host)."""
    return f"{keys} {re.sub('[-(]', '_', keys).replace(')', '')}"


_DECLARED = (
    _Format(Style("events", exact=True), {name: name for name in EVENT_COLUMNS}, markers="method"),
    _Format(
        Style("caddy"),
        {
            "time": "ts",
            "ip": "request.client_ip request.remote_ip request.remote_addr",
            "host": "request.host",
            "method": "request.method",
            "url": "request.uri",
            "protocol": "request.proto",
            "status": "status",
            "bytes": "size",
            "duration_s": "duration",
        },
        headers="request.headers.{}",
        markers="size resp_headers",  # its errors repeat the request, but have neither
    ),
    _Format(
        Style("traefik"),
        {
            "time": "StartUTC StartLocal time",
            "ip": "ClientHost ClientAddr",
            "host": "RequestHost RequestAddr",
            "method": "RequestMethod",
            "url": "RequestPath",
            "protocol": "RequestProtocol",
            "status": "DownstreamStatus",
            "bytes": "DownstreamContentSize",
            "duration_ns": "Duration",
        },
        headers="request_{}",
    ),
    _Format(
        Style("cloudflare", utc=True),
        {
            "time": "EdgeStartTimestamp EdgeEndTimestamp",
            "ip": "ClientIP",
            "host": "ClientRequestHost",
            "method": "ClientRequestMethod",
            "url": "ClientRequestURI",
            "path": "ClientRequestPath",
            "protocol": "ClientRequestProtocol",
            "status": "EdgeResponseStatus",
            "bytes": "EdgeResponseBytes",
            "referer": "ClientRequestReferer",
            "user_agent": "ClientRequestUserAgent",
            "duration_ms": "EdgeTimeToFirstByteMs",
            "country": "ClientCountry",
            "asn": "ClientASN",
            "ja4": "JA4",
        },
        headers="RequestHeaders.{}",
    ),
    _Format(
        Style("gcp", host_in_url=True),
        {
            "time": "timestamp",
            "ip": "httpRequest.remoteIp",
            "method": "httpRequest.requestMethod",
            "url": "httpRequest.requestUrl",
            "protocol": "httpRequest.protocol",
            "status": "httpRequest.status",
            "bytes": "httpRequest.responseSize",
            "referer": "httpRequest.referer",
            "user_agent": "httpRequest.userAgent",
            "duration_s": "httpRequest.latency",
            "country": f"{_GCP_CLIENT}.remoteIpInfo.regionCode",
            "asn": f"{_GCP_CLIENT}.remoteIpInfo.asn",
            "ja4": f"{_GCP_CLIENT}.tlsJa4Fingerprint",
        },
    ),
    _Format(
        Style("ecs", utc=True),
        {
            "time": "@timestamp",
            "ip": "client.ip source.ip client.address source.address",
            "host": "url.domain destination.domain",
            "method": "http.request.method",
            "url": "url.original url.full",
            "path": "url.path",
            "query": "url.query",
            "protocol": "http.version",
            "status": "http.response.status_code",
            "bytes": "http.response.body.bytes http.response.bytes",
            "referer": "http.request.referrer",
            "user_agent": "user_agent.original",
            "duration_ns": "event.duration",
            "country": "client.geo.country_iso_code source.geo.country_iso_code",
            "asn": "client.as.number source.as.number",
            "ja4": "tls.client.ja4",
        },
        headers="http.request.headers.{}",
    ),
    _Format(
        Style("envoy", peer_in_forwarded=True),
        {
            "time": "start_time @timestamp",
            "ip": "downstream_remote_address downstream_direct_remote_address",
            "host": ":authority authority",
            "method": "method",
            "url": "x-envoy-origin-path path",
            "protocol": "protocol",
            "status": "response_code",
            "bytes": "bytes_sent",
            "duration_ms": "duration",
        },
        headers="{} {_}",
        markers="response_flags downstream_remote_address :authority authority",
    ),
    _Format(  # Application Gateway v2
        Style("azure", utc=True),
        _AZURE | {"url": "properties.originalRequestUriWithArgs", "duration_s": "properties.timeTaken"},
    ),
    _Format(  # v1
        Style("azure", utc=True, encodings=(*_PLUSES, ("url", Encoding.GATEWAY_PARAMETERS))),
        _AZURE
        | {
            "path": "properties.requestUri",
            "query": "properties.requestQuery",
            "duration_ms": "properties.timeTaken",
        },
    ),
    _Format(  # Real-time logs have the viewer's host in cs-host, and the distribution's in x-host-header.
        Style("cloudfront", utc=True, encodings=_CLOUDFRONT_ENCODINGS),
        {field: keys for field, keys in _CLOUDFRONT.items() if field != "date"}
        | {"time": "timestamp", "host": "cs-host x-host-header"},
        headers="cs-{} {}",
        markers="cs-host cs-user-agent cs-referer c-ip-version",
    ),
    _Format(
        Style("cloudfront", utc=True, encodings=_CLOUDFRONT_ENCODINGS),
        {field: _also_for_parquet(keys) for field, keys in _CLOUDFRONT.items()},
        headers="cs({}) cs_{_} {} {_}",
        markers=_also_for_parquet(_CLOUDFRONT_MARKERS) + " timestamp",
    ),
    _Format(Style("iis", utc=True, encodings=_PLUSES), _IIS, headers="cs({}) {}", markers=_IIS_MARKERS),
    _Format(  # Advanced Logging can write local times.
        Style("iis", encodings=_PLUSES),
        _IIS | {"date": "date-local", "time": "time-local"},
        headers="cs({}) {}",
    ),
    _Format(Style("w3c", utc=True), _W3C, headers="cs({}) {}", markers="date"),  # time-taken's unit varies
    _Format(
        Style(GENERIC),
        {
            # Shippers add a time of their own under the last two.
            "time": "msec time_iso8601 time_local time ts datetime timestamp @timestamp",
            "date": "date",
            "ip": "remote_addr remote_ip remoteip remote client_ip clientip client ip ip_address "
            "proxy_protocol_addr realip_remote_addr proxy_add_x_forwarded_for",
            "forwarded_for": "xff forwarded_for x-forward-for",
            "host": "site vhost host http_host server_name",
            "request": "request",
            "method": "request_method method verb",
            "url": "request_uri url",
            "path": "uri path document_uri request_path",
            "query": "args query_string request_query query",
            "protocol": "server_protocol request_proto protocol",
            "status": "status status_code response_status response_code response code",
            "bytes": "body_bytes_sent bytes_sent bytes size",
            "referer": "http_referrer referrer",
            "user_agent": "useragent agent ua",
            "duration_s": "request_time",
            "duration_ms": "duration_ms",
            "country": "geoip2_data_country_code geoip2_country_code geoip_country_code "
            "http_cf_ipcountry country",
            "asn": "geoip2_asn asn",
            "ja4": "http_ssl_ja4 ssl_ja4 ja4",
        },
        headers="http_{_} {_} {}",
    ),
    # Filebeat and Vector; Docker and Fluent Bit; Google Cloud's logs of containers; journald is MESSAGE.
    _Format(Style(ENVELOPE, envelope=True), {"line": "message log textPayload"}),
)


def dialects(mapping: list[tuple[str, str]], headers: Mapping[str, str]) -> list[Dialect]:
    """`mapping` has the operator's own keys, and `headers` the name of each field's header."""
    return [_with_settings(each, mapping, headers) for each in _DECLARED]


def _with_settings(declared: _Format, mapping: list[tuple[str, str]], headers: Mapping[str, str]) -> Dialect:
    style = declared.style._replace(json=True)
    keys = {field: some.split() for field, some in declared.keys.items()}
    for field, header in headers.items():
        spelled = declared.headers.replace("{}", header).replace("{_}", header.replace("-", "_"))
        keys[field] = spelled.split() + keys.get(field, [])
    standard = dialect(style, keys, declared.markers.split())
    own = {key.lower(): field for field, key in mapping if (field == "line") == (style.name == ENVELOPE)}
    if style.name in (GENERIC, ENVELOPE):
        if {"path", "request"} & set(own.values()):
            keys |= {"url": [], "request": []}  # These would outrank the operator's keys.
        keys = {field: [key for key in some if key.lower() not in own] for field, some in keys.items()}
        for key, field in reversed(own.items()):
            keys[field] = [key, *keys.get(field, [])]
        return dialect(style, keys)
    # The operator's keys add to a known format, but play no part in recognising it.
    added = {key: (field, -1) for key, field in own.items() if key not in standard.keys}
    return standard._replace(keys={**standard.keys, **added})
