"""Plain-text formats, and the prefixes that syslog and container runtimes put before a line."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tailsift.formats.definitions.haproxy_httplog import split_haproxy
from tailsift.formats.log_fields import Dialect, Matches, Splitter, Style
from tailsift.formats.spans import Spans
from tailsift.formats.splitters.delimited import splitter_for_header
from tailsift.formats.splitters.json_objects import JsonSplitter
from tailsift.formats.splitters.templates import Template, tokens_of
from tailsift.formats.values.decoding import clean_text
from tailsift.settings.logs import LogSettings
from tailsift.settings.proxies import ProxySettings

_PATTERN_BYTES = 200

_DATE, _CLOCK = r"[0-9]{4}-[0-9]{2}-[0-9]{2}", r"[0-9]{2}:[0-9]{2}:[0-9]{2}"
_STAMP, _NAME = f"{_DATE}T{_CLOCK}[0-9.Z:+-]*", r"[!#-~]+"

_BALANCER = "{ip}:{:number} {} {:number} {duration_s} {:number} {status} {} {} {bytes} "
_ALB = (
    "{} {time} {} "
    + _BALANCER
    + '"{request:any}" "{user_agent:any}" {} {} {} "{:any}" "{}" "{}" {:number} {time} {:any}'
)
_CLASSIC_ELB = "{time} {} " + _BALANCER + '"{request:any}" "{user_agent:any}" {} {}'

# Envoy escapes nothing. Where a sender's quotes make a line ambiguous, its X-Forwarded-For is not believed.
_ENVOY_REQUEST = '[{time}] "{method} {url} {protocol}" {status} {} '
_ENVOY_SIZES = "{:number} {bytes} {duration_ms} {:number} "
_ENVOY_HEADERS = (
    '"{forwarded_for:text}" "{user_agent:text}" "{:text}" "{host:text}" "{}"',
    '"{:any}" "{user_agent:any}" "{:any}" "{host:any}" "{}"',
)
_ENVOY = [
    *(_ENVOY_REQUEST + _ENVOY_SIZES + each + "{:text}" for each in _ENVOY_HEADERS),
    *(
        _ENVOY_REQUEST + '{} {} "{:any}" ' + _ENVOY_SIZES + each + " {} {} {} {ip} {} {}"
        for each in _ENVOY_HEADERS
    ),  # Istio's
]

_PROXY_MANAGER = '{status} - {method} {} {host} "{url:text}" [Client {ip}] [Length {bytes}] [Gzip {}] '
_PROXY_MANAGERS = (
    "[{time}] " + _PROXY_MANAGER + '"{user_agent:text}" "{referer:text}"',
    "[{time}] {} {:text} " + _PROXY_MANAGER + '[Sent-to {}] "{user_agent:text}" "{referer:text}"',
)
_S3 = (
    '{:hash} {host} [{time}] {ip} {} {} {} {} "{request:any}" {status} {} {bytes} {:number} {duration_ms} '
    '{:number} "{referer:any}" "{user_agent:any}" {:text}'
)
_BUNNY = (
    "{:address}|{status}|{time:number}|{bytes}|{:number}|{ip}|{referer:any}|{url:any}|{:address}|"
    "{user_agent:any}|{:hash}|{country:address}{:any}"
)
_CADDY_CONSOLE = Template(Style("caddy"), tokens_of("{time:text}\t{}\t{}\t{:text}\t{line:any}"))

# For lines that come without their header, as on Kafka.
_CLOUDFRONT = """#Fields: date time x-edge-location sc-bytes c-ip cs-method cs(Host) cs-uri-stem sc-status
    cs(Referer) cs(User-Agent) cs-uri-query cs(Cookie) x-edge-result-type x-edge-request-id x-host-header
    cs-protocol cs-bytes time-taken x-forwarded-for ssl-protocol ssl-cipher x-edge-response-result-type
    cs-protocol-version fle-status fle-encrypted-fields c-port time-to-first-byte x-edge-detailed-result-type
    sc-content-type sc-content-len sc-range-start sc-range-end"""
_IIS = """#Fields: date time s-ip cs-method cs-uri-stem cs-uri-query s-port cs-username c-ip cs(User-Agent)
    cs(Referer) sc-status sc-substatus sc-win32-status time-taken"""

_PREFIXES = (
    (f"{_STAMP} std(out|err) [FP] ", "{} {} {} {line:any}"),  # CRI
    (
        f"(<[0-9]+>)?([A-Z][a-z]{{2}} [ 0-9][0-9] {_CLOCK}[0-9.]*|{_STAMP})( {_NAME}){{1,2}}: ",
        "{:any}: {line:any}",
    ),  # syslog
    (f"<[0-9]+>1( {_NAME}){{5}} - ", "{} {} {} {} {} {} - {line:any}"),  # RFC 5424
    (f"<[0-9]+>1( {_NAME}){{5}} \\[", "{} {} {} {} {} {} [{:any}] {line:any}"),
    (r"[0-9A-Za-z_.-]+ +\| ", "{:any}| {line:any}"),  # docker compose logs
    (rf"\[pod/{_NAME}\] |{_DATE}T{_CLOCK}\.[0-9]+Z ", "{} {line:any}"),  # kubectl's --prefix and --timestamps
)


class Candidate(NamedTuple):
    name: str
    start: str  # a regular expression for how its lines start, so that other logs never compile its splitter
    splitter: Splitter


def split_by_start(candidates: Sequence[Candidate], lines: Spans) -> list[Matches]:
    """Offer each line to the candidates whose start it matches, until one of them splits it."""
    starts = clean_text(lines, _PATTERN_BYTES, escaped=False).series()
    found, left = [], np.ones(len(starts), np.bool_)
    for _, start, splitter in candidates:
        rows = (left & starts.str.contains(f"^(?:{start})").to_numpy()).nonzero()[0]
        for each in splitter(lines.take(rows)) if len(rows) else ():
            found.append(each._replace(rows=rows[each.rows]))
            left[found[-1].rows] = False
        if not left.any():
            break
    return found


def _caddy_console(objects: Splitter, lines: Spans) -> list[Matches]:
    """A time, in UTC unless it names a zone, then a level, a logger, a message and a JSON object."""
    outer = _CADDY_CONSOLE.match(lines)
    outer = outer.keep(outer.fields["line"].has_value())
    return [
        each._replace(
            style=each.style._replace(utc=True),
            rows=outer.rows[each.rows],
            fields=each.fields | {"time": outer.fields["time"].take(each.rows)},
        )
        for each in objects(outer.fields["line"])
    ]


def text_formats(
    logs: LogSettings, proxies: ProxySettings, dialects: Sequence[Dialect]
) -> Iterator[Candidate]:
    def template(style: Style, start: str, text: str) -> Candidate:
        return Candidate(style.name, start, Template(style, tokens_of(text)))

    balancer = Style("alb", host_in_url=True)
    yield template(balancer, f"[a-z2]+ {_STAMP} app/", _ALB)
    yield template(balancer, rf"{_STAMP} {_NAME} {_NAME}:[0-9]+ {_NAME} -?[0-9]", _CLASSIC_ELB)
    fields = {header: field for field, header in proxies.headers.items()} | {"host": "host"}
    captured = [fields.get(name.lower(), "") for name in logs.haproxy_captures]
    yield Candidate("haproxy", rf"{_NAME}:[0-9]+ \[[0-9]{{2}}/", partial(split_haproxy, captured))
    envoy = Style("envoy", escaped=False, peer_in_forwarded=True)
    for text in _ENVOY:  # `"- - -"` is a TCP connection
        yield template(envoy, rf'\[{_STAMP}\] "([^-]|- [^-]|- - H)', text)
    for text in _PROXY_MANAGERS:
        yield template(Style("nginx-proxy-manager"), r"\[[0-9]{2}/[A-Z]", text)
    bunny = Style("bunny", escaped=False, host_in_url=True, method="GET")
    yield template(Style("s3", escaped=False), "[0-9a-f]{64} ", _S3)
    yield template(bunny, r"[A-Z-]+\|[0-9]+\|[0-9]{13}\|", _BUNNY)
    caddy = next(each for each in dialects if each.style.name == "caddy")
    # The console's object has no time, so the keys of the client stand in for those of the time.
    timeless = JsonSplitter([caddy._replace(required=[caddy.required[1], *caddy.required[1:]])])
    yield Candidate(
        "caddy",
        r"[0-9][0-9/:.eTZ+-]*( [0-9:.]+)?\t[^\t]+\thttp\.log\.access",
        partial(_caddy_console, timeless),
    )
    iis_start = f"{_DATE} {_CLOCK} [0-9a-f.:%]+ {_NAME} [/*]"
    for start, header in (
        (f"{_DATE}\t{_CLOCK}\t[A-Z]{{3}}", _CLOUDFRONT),
        (iis_start, _IIS),
        (iis_start, _IIS.replace("cs(Referer)", "")),  # before version 8.5
    ):
        if table := splitter_for_header(" ".join(header.split()), dialects):
            yield Candidate(table.style.name, start, table)


def prefixes() -> list[Candidate]:
    style = Style("prefix", escaped=False, envelope=True)
    return [Candidate(style.name, start, Template(style, tokens_of(text))) for start, text in _PREFIXES]
