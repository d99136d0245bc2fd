"""The fields that servers put around the combined format: durations after it, and forwarded addresses."""

import numpy as np

from tailsift.formats.byte_ops import QUOTE, ZERO
from tailsift.formats.log_fields import Fields, Matches, Style, add
from tailsift.formats.spans import Spans
from tailsift.formats.splitters.combined import match_combined
from tailsift.formats.splitters.templates import Template, tokens_of
from tailsift.formats.values.client_ip import are_trusted
from tailsift.kernels.addresses import is_address, read_addresses
from tailsift.settings.proxies import ProxySettings

_TAIL = Style("combined")
_INGRESS_TAIL = Template(_TAIL, tokens_of(" {:number} {duration_s} [{:any}"))
_TRAEFIK_TAIL = Template(_TAIL, tokens_of(' {:number} "{:any}" {duration_ms}ms'))
_FORWARDED_TAIL = Template(_TAIL, tokens_of(' "{forwarded_for:text}"{:any}'))  # nginx's own `main` format
_SHORTEST_INGRESS_TAIL = 40


def split_combined(proxies: ProxySettings, lines: Spans) -> list[Matches]:
    found = match_combined(lines)
    fields, tails = found.fields, found.fields["tail"]
    if "forwarded_for" in fields:  # Before a line that ends with this header, a list is a forged Host.
        fields["forwarded_for"] = fields["forwarded_for"].only(tails.byte(1) != QUOTE)
    if (sizes := tails.ends - tails.starts).any():
        is_number = tails.byte(1) - np.uint8(ZERO) <= 9
        for template, likely in (
            (_INGRESS_TAIL, is_number & (sizes >= _SHORTEST_INGRESS_TAIL)),
            (_TRAEFIK_TAIL, is_number & (tails.byte(-2) == ord("m"))),
            (_FORWARDED_TAIL, ~is_number & bool(proxies.trusted)),
        ):
            if likely.any():
                rows = likely.nonzero()[0]
                more = template.match(tails.take(rows))
                for name, spans in more.fields.items():
                    whole = Spans(lines.data, *np.zeros((2, len(sizes)), np.int64))
                    whole.put(rows[more.rows], spans)
                    add(fields, name, whole)
    if proxies.trusted and "site" in fields:
        _take_site_as_forwarded(fields, proxies)
    return [found]


def _take_site_as_forwarded(fields: Fields, proxies: ProxySettings) -> None:
    """A bare address before a trusted proxy's is X-Forwarded-For, unless the line's end has that header."""
    sites = fields["site"]
    is_forwarded = is_address(read_addresses(*sites)) & (sites.data.take(sites.ends) == ord(" "))
    is_forwarded &= are_trusted(fields["ip"], proxies) & (fields["tail"].byte(1) != QUOTE)
    add(fields, "forwarded_for", sites.only(is_forwarded))
    fields["site"] = sites.only(~is_forwarded)
