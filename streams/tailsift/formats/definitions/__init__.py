"""The formats, declared as data, and the order in which a line is offered to them."""

import functools
from typing import NamedTuple

from tailsift.errors import TailsiftError
from tailsift.formats.definitions import log_format, structured
from tailsift.formats.definitions.combined_log import split_combined
from tailsift.formats.definitions.plain_text import prefixes, split_by_start, text_formats
from tailsift.formats.log_fields import Dialect, Splitter
from tailsift.formats.splitters.delimited import W3C_HEADER, DelimitedSplitter, splitter_for_header
from tailsift.formats.splitters.json_objects import JsonSplitter
from tailsift.formats.splitters.templates import Template
from tailsift.settings import Settings
from tailsift.settings.logs import LogSettings
from tailsift.settings.proxies import ProxySettings

# The formats that a value of `logs.format` selects. Any other value selects the format of that name.
_FAMILIES = {
    **dict.fromkeys(("common", "vhost", "ingress-nginx"), frozenset({"combined"})),
    **dict.fromkeys(("iis", "w3c"), frozenset({"iis", "w3c"})),
    "traefik": frozenset({"traefik", "combined"}),
}
UNKNOWN_FORMAT = "it is no access line of a known format"
_ANY_DIALECT = ("auto", "csv", "parquet")


class Formats(NamedTuple):
    splitters: tuple[Splitter, ...]
    dialects: tuple[Dialect, ...]
    mismatch: str  # the cause for a line that no splitter takes

    @property
    def keys(self) -> set[str]:
        return {key for each in self.dialects for keys in (each.keys, *each.required) for key in keys}

    def under(self, header: str) -> "Formats | None":
        """The formats of the lines that follow this line, or None if it is not a header."""
        if table := splitter_for_header(header, self.dialects):
            return self._replace(splitters=(table,), mismatch="its cells are not those that the header names")
        if header.startswith(W3C_HEADER) and any(each.style.name == "w3c" for each in self.dialects):
            return self._replace(mismatch="#Fields lacks a date, a time, c-ip or a URL")
        return None


def formats_of(settings: Settings) -> Formats:
    """The formats to try. Events and envelopes always are, so `ship` and workers can share settings."""
    return _formats_of(settings.logs, settings.proxies)


@functools.cache
def _formats_of(logs: LogSettings, proxies: ProxySettings) -> Formats:
    every = structured.dialects(logs.mapping, proxies.headers)
    allowed = {"events", structured.ENVELOPE, *_FAMILIES.get(logs.format, [logs.format])}
    if logs.log_format:
        own = _own_format(logs.log_format.strip(), every)
        objects = JsonSplitter([each for each in every if each.style.name in allowed])
        order: tuple[Splitter, ...] = (objects, own, functools.partial(split_by_start, prefixes()))
        if isinstance(own, Template) and own.tokens[0].then.startswith("{"):
            order = (own, objects, order[2])
        elif isinstance(own, Template) and own.swallows_prefixes:
            order = (objects, order[2], own)
        return Formats(order, tuple(every), "it does not fit logs.log_format")

    is_auto = logs.format == "auto"
    dialects = [each for each in every if logs.format in _ANY_DIALECT or each.style.name in allowed]
    texts = [each for each in text_formats(logs, proxies, every) if is_auto or each.name in allowed]
    splitters: list[Splitter] = [JsonSplitter(dialects)]
    if is_auto or "combined" in allowed:
        splitters.append(functools.partial(split_combined, proxies))
    splitters.append(functools.partial(split_by_start, texts + prefixes()))
    mismatch = UNKNOWN_FORMAT if is_auto else f"it is not in the format {logs.format}"
    return Formats(tuple(splitters), tuple(dialects), mismatch)


def _own_format(text: str, dialects: list[Dialect]) -> Template | DelimitedSplitter:
    names = next(each for each in dialects if each.style.name == structured.GENERIC)
    if log_format.NGINX_VARIABLE.search(text):
        return log_format.nginx_template(text, names)
    if log_format.APACHE_DIRECTIVE.search(text):
        return log_format.apache_template(text, names)
    if table := splitter_for_header(text, dialects) or splitter_for_header(f"{W3C_HEADER} {text}", dialects):
        return table
    raise TailsiftError(
        "logs.log_format has no $variable or %directive, and is no header that names a time, a client and a "
        "URL. In a shell, put it in single quotes"
    )
