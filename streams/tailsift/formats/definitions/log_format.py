"""Turns the operator's nginx `log_format` or Apache `LogFormat` into a template."""

import re
from datetime import UTC, datetime

from tailsift.errors import TailsiftError
from tailsift.formats.log_fields import REQUIRED_FIELDS, Dialect, Style
from tailsift.formats.spans import Spans
from tailsift.formats.splitters.templates import FREE_KINDS, Template, Token
from tailsift.formats.values.times import read_times

NGINX_VARIABLE = re.compile(r"\$(?:\{(\w+)\}|(\w+))")
APACHE_DIRECTIVE = re.compile(r"%[<>]?!?[0-9,]*(?:\{([^}]*)\})?[<>]?(\^t[io]|[a-zA-Z%])")

_QUOTED = r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)\""""
_NGINX_STATEMENT = re.compile(r"log_format\s+\S+\s+(?:escape=(\w+)\s+)?(.*)", re.DOTALL)
_APACHE_STATEMENT = re.compile(
    r'(?:LogFormat|CustomLog\s+(?:"[^"]*"|\S+))\s+(".*)', re.DOTALL | re.IGNORECASE
)
_APACHE_TIMES = re.compile(r"%\{[^}]*\}t(?:[ .,]?%\{[^}]*\}t)*")
_SAMPLE_TIME = datetime(2024, 3, 21, 22, 34, 56, tzinfo=UTC)
_SAMPLE_PARTS = {"sec": "1711060496", "msec": "1711060496000", "usec": "1711060496000000"}
_SAMPLE_PARTS |= {"msec_frac": "000", "usec_frac": "000000"}

# Apache's directives under nginx's names, or ours where nginx has none.
_APACHE = {
    **{"a": "remote_addr", "h": "remote_addr", "{c}a": "realip_remote_addr", "{c}h": "realip_remote_addr"},
    **{"v": "server_name", "V": "host", "r": "request", "m": "request_method", "U": "uri", "q": "args"},
    **{"H": "server_protocol", "s": "status", "b": "body_bytes_sent", "B": "body_bytes_sent"},
    **{"O": "bytes_sent", "T": "duration_s", "{s}T": "duration_s", "{ms}T": "duration_ms"},
    **{"{us}T": "duration_us", "D": "duration_us", "u": "apache_user", "p": "port", "{remote}p": "port"},
}
_TIME_SIZES = {"time_local": 26, "time_iso8601": 25, "msec": 14}
_NUMBERS = re.compile(
    r"(remote_|server_)?port|request_length|status|(body_)?bytes_sent|request_time|duration_.*"
)
_KINDS = {
    "apache_user": "any",  # Apache writes an empty user as "", with quotes.
    **dict.fromkeys(("remote_addr", "realip_remote_addr", "proxy_protocol_addr"), "address"),
    **dict.fromkeys(("host", "server_name"), "host"),
}


def nginx_template(text: str, names: Dialect) -> Template:
    """`names` says which variable is which field."""
    escape = None
    if statement := _NGINX_STATEMENT.match(text):
        escape, text = statement[1], "".join(_strings(statement[2])) or statement[2].rstrip("; ")
    elif text.startswith("'"):
        text = "".join(_strings(text))
    return _template(_unescaped(text), names, escaped=escape != "none")


def apache_template(text: str, names: Dialect) -> Template:
    if statement := _APACHE_STATEMENT.match(text):
        text = statement[1]
    if statement or re.fullmatch(r'"(?:[^"\\]|\\.)*"(\s+\w+)?', text, re.DOTALL):
        text = next(iter(_strings(text.replace("\\\n", ""))), "")
    text = _APACHE_TIMES.sub(_apache_time, _unescaped(text).replace("%U%q", "${request_uri}"))
    return _template(APACHE_DIRECTIVE.sub(_as_variable, text), names, escaped=True)


def _strings(text: str) -> list[str]:
    return [single or double for single, double in re.findall(f"#.*|{_QUOTED}", text)]


def _unescaped(text: str) -> str:
    return re.sub(r"""\\(["'\\t])""", lambda escape: escape[1].replace("t", "\t"), text)


def _as_variable(directive: re.Match[str]) -> str:
    argument, letter = directive.groups()
    if letter in "%t":
        return "%" if letter == "%" else "[${time_local}]"
    if argument and letter in "ien":  # a request's header, a variable or a note
        return f"${{{'http_' * (letter == 'i')}{re.sub(r'[^a-z0-9]', '_', argument.lower())}}}"
    return f"${{{_APACHE.get(f'{{{argument}}}{letter}' if argument else letter, 'other')}}}"


def _apache_time(directives: re.Match[str]) -> str:
    """Turn a custom time format into a time variable, if a sample time in that format can be read."""

    def written(directive: re.Match[str]) -> str:
        layout = re.sub("^(begin|end):?", "", directive[1]) or "[%d/%b/%Y:%H:%M:%S %z]"
        return _SAMPLE_PARTS.get(layout) or _SAMPLE_TIME.strftime(layout)

    sample = APACHE_DIRECTIVE.sub(written, directives[0])
    time = sample.strip("[]")
    if read_times(Spans.of([time.encode()]), "UTC")[0][0] != _SAMPLE_TIME.timestamp() * 1000:
        return "${other}"
    return sample.replace(time, f"${{time_of_{len(time)}}}")


def _template(text: str, names: Dialect, *, escaped: bool) -> Template:
    text = re.sub(r"\$\{?uri\}?\$\{?is_args\}?\$\{?(args|query_string)\}?", "${request_uri}", text.strip())
    first, *rest = NGINX_VARIABLE.split(text)
    tokens, last_name = [Token("", "nothing", first)], ""
    for braced, bare, then in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        token, last = _token(name := (braced or bare).lower(), then, names), tokens[-1]
        if not last.then and last.kind in FREE_KINDS:
            if last.field not in ("", "host") or (token.field and not last.field):
                raise TailsiftError(f"logs.log_format has nothing between {last_name} and {name}")
            tokens[-1:] = [last._replace(kind="host")] if last.field else []
        tokens.append(token)
        last_name = name
    fields = {token.field for token in tokens}
    only_forwarded = "ip" not in fields  # the operator logs nothing better
    tokens = [
        token._replace(field="ip", rank=token.field == "forwarded_for")
        if only_forwarded and token.field in ("client_header", "forwarded_for")
        else token
        for token in tokens
    ]
    for need, its_fields in REQUIRED_FIELDS.items():
        if not any(token.field in its_fields for token in tokens):
            raise TailsiftError(f"logs.log_format has no {need} that tailsift can read; --field can name one")
    return Template(Style("log_format", escaped=escaped), tokens)


def _token(name: str, then: str, names: Dialect) -> Token:
    field, rank = names.keys.get(name, (name if name.startswith("duration_") else "", 0))
    if name == "msec" and then:  # Logs that are not nginx's have whole seconds or milliseconds.
        return Token("time", "number", then, least=10, rank=rank)
    if (
        size := int(name.removeprefix("time_of_"))
        if re.fullmatch(r"time_of_\d+", name)
        else _TIME_SIZES.get(name)
    ):
        return Token("time", "time", then, least=size, most=size, rank=rank)
    if field == "time":
        return Token(field, "time", then, rank=rank)
    kind = _KINDS.get(name, "number" if _NUMBERS.fullmatch(name) else "text")
    kind = "count" if kind == "number" and field in ("status", "bytes") else kind
    return Token("" if field == "headers" else field, kind, then, rank=rank)
