"""Judges whether a log that splits like the combined format really has its fields in those places.

A sender can make any one line look like another layout, so no line is judged alone. A field is in doubt only
if most values in it look like something else, and not one looks right. One ordinary visitor therefore clears
a log, however many lines an attacker has written.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from tailsift.formats.log_fields import Matches
from tailsift.formats.spans import Flags, Spans
from tailsift.formats.values.client_ip import are_trusted
from tailsift.formats.values.decoding import clean_text
from tailsift.settings import Settings

_ENOUGH_LINES = 1000  # to clear a log in which nothing looks wrong
_MOST_LINES = 250_000  # to search for one that clears a field in doubt
_TEXT_BYTES = 4096

_ADDRESS = r"\[?([0-9]{1,3}(\.[0-9]{1,3}){3}|[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:.]*)\]?(:[0-9]+)?"
_HOST = r"([0-9A-Za-z_*-]+\.)+[A-Za-z][0-9A-Za-z-]+\.?(:[0-9]+)?|localhost|_"
_NUMBER = r"[0-9][0-9.]*"
_URL = r"[a-z][a-z-]*://.*"
_PRODUCT = r"""(^|[ "=(])[A-Za-z][0-9A-Za-z_.-]*/v?[0-9]+\.[0-9]"""
_PROTOCOL = r"(HTTP|TLS|SSL)[0-9A-Za-z.]*/"  # These look like products.
# Most logs soon have a line like this, which clears every field at a small part of the cost.
_ORDINARY = re.compile(
    rb'[0-9a-f.:]+ - - \[[^"]*"[^"]*" [0-9]+ [0-9]+ "(-|https?://[^"\\ ]*)" "Mozilla/[^"]*"( "[-0-9., ]*")?'
)
_FIRST_LINES = 100
_ESCAPE = re.compile(rb"\\.")
_MOST_FIELDS = 50  # It bounds the number of shapes.

_DOUBTS = {
    "user_agent": "the second quoted field after the size does not look like a user agent",
    "referer": "the first quoted field after the size does not look like a URL",
    "bytes": "the status is not followed by one whole number, which would be the size",
    "ip": "two fields could be the client's (if X-Forwarded-For comes before a proxy's address, add --trust)",
    "site": "the first field does not look like a host's name",
    "forwarded_for": "the quoted field after the user agent does not look like X-Forwarded-For",
}


class _Evidence(NamedTuple):
    field: str
    right: Flags  # the lines in which it looks as it should
    wrong: Flags  # those in which it looks like something else
    present: Flags


def shape_of(line: bytes) -> int:
    """The number of a line's quotes and of the words between its quoted fields, which no sender decides."""
    parts = _ESCAPE.sub(b"", line).split(b'"', _MOST_FIELDS)
    return _MOST_FIELDS * len(parts) + min(len(b" ".join(parts[2:-1:2]).split()), _MOST_FIELDS - 1)


class LayoutCheck:
    """The evidence from one file's first lines. A format that the operator has named is not checked."""

    def __init__(self, name: str, settings: Settings) -> None:
        self.name, self._proxies = name, settings.proxies
        self.is_settled = settings.logs.format != "auto"
        self._lines = 0
        self._cleared: set[str] = set()
        self._leads: Counter[str] = Counter()  # by field: its wrong values, less its other values
        self._shapes: set[int] = set()

    def add(self, found: Matches, lines: Spans) -> None:
        if self.is_settled:
            return
        self._lines += len(found.rows)
        if found.style.name != "combined":
            self._cleared.update(_DOUBTS)  # In a log of another format, a sender may forge a combined line.
        elif "forwarded_for" not in found.fields and (
            ordinary := next(filter(_ORDINARY.fullmatch, _first_lines(lines)), None)
        ):
            self._cleared.update(_DOUBTS)
            self._shapes.add(shape_of(ordinary))
        else:
            self._shapes.update(map(shape_of, _first_lines(lines)))
            for field, right, wrong, present in (*_after_status(found, lines), *self._client(found, lines)):
                self._leads[field] += int(wrong.sum()) - int((present & ~wrong).sum())
                self._cleared.update([field] if right.any() else [])
        is_enough = "user_agent" in self._cleared or self._lines >= _ENOUGH_LINES
        self.is_settled = self._lines >= _MOST_LINES or (is_enough and not self.doubts())

    def doubts(self, rotations: Iterable["LayoutCheck"] = ()) -> list[str]:
        """Rotations with lines of the same shape count too, since a new file may have one sender's alone."""
        cleared = self._cleared.union(*(each._cleared for each in rotations if each._shapes & self._shapes))
        return [field for field in _DOUBTS if self._leads[field] > 0 and field not in cleared]

    @property
    def right_shapes(self) -> set[int]:
        """The lines' shapes, if their layout has been seen to be right."""
        return self._shapes if self.is_settled and not self.doubts() else set()

    def refusal(self, doubts: list[str]) -> str:
        return (
            f"{self.name} is nearly in the combined format, but "
            + "; and ".join(f"`{field}` is in doubt: {_DOUBTS[field]}" for field in doubts)
            + ". Paste its log_format or LogFormat after --log-format, or insist with --format combined"
        )

    def _client(self, found: Matches, lines: Spans) -> Iterator[_Evidence]:
        fields = found.fields
        ips, sites = fields["ip"], fields.get("site", lines._replace(ends=lines.starts))
        site, users = _Values(sites), _Values(Spans(lines.data, ips.ends, fields["time"].starts))
        has_port = _Values(sites._replace(ends=ips.starts).only(site.present)).are(
            r"([\w.*-]+|\[.*\]):[0-9]+ "
        )
        is_address = site.are(_ADDRESS) & ~has_port
        right = site.are(_HOST) | has_port | (ips.starts <= lines.starts + 1)
        yield _Evidence("site", right, site.present & ~right & ~is_address, site.present)

        wrong = is_address | users.has(f"^ {_ADDRESS},? ")
        wrong |= users.has(f" {_ADDRESS} ") & ~_Values(ips).has(_ADDRESS)
        yield _Evidence("ip", right & ~wrong & ~users.has(r"^( \S+){3,} \[$"), wrong, site.present)

        if self._proxies.trusted and "forwarded_for" in fields:
            lists = _Values(fields["forwarded_for"].only(are_trusted(fields["ip"], self._proxies)))
            right = lists.are(f"(.*[, ])?{_ADDRESS}")
            yield _Evidence("forwarded_for", right, lists.present & ~right, lists.present)


def _first_lines(lines: Spans) -> Iterator[bytes]:
    return map(lines.text, range(len(lines.starts))[:_FIRST_LINES])


def _after_status(found: Matches, lines: Spans) -> Iterator[_Evidence]:
    agents, sizes = found.fields["user_agent"], found.fields["bytes"]
    agent, referer, after = _Values(agents), _Values(found.fields["referer"]), _Values(found.fields["tail"])
    before = _Values(sizes._replace(ends=np.maximum(sizes.starts, agents.starts)))
    is_product, is_browser = agent.has(_PRODUCT), agent.has("Mozilla/")
    product_elsewhere = before.has(_PRODUCT) | after.has(_PRODUCT)
    browser_elsewhere = before.has("Mozilla/") | after.has("Mozilla/")
    right = (is_product & ~product_elsewhere) | (is_browser & ~browser_elsewhere)
    wrong = (product_elsewhere & ~is_product) | (browser_elsewhere & ~is_browser)
    # A constant such as nginx/1.22 looks right wherever the real user agent is missing or names no product.
    is_displaced = is_product & agent.among(browser_elsewhere & ~is_browser)
    right &= ~is_displaced
    wrong |= is_displaced | agent.are(_URL, _NUMBER, f"({_ADDRESS}[, ]*)+")
    yield _Evidence("user_agent", right, wrong, agent.present)

    wrong = referer.are(_HOST, _NUMBER, f"({_ADDRESS}[, ]*)+")
    wrong |= referer.present & ~referer.are(_URL) & ~agent.present & (agents.starts >= lines.ends)
    yield _Evidence("referer", referer.are(_URL, ""), wrong & ~found.truncated, referer.present)

    size = _Values(sizes)
    wrong = ((sizes.starts == sizes.ends) & ~found.truncated) | size.are(r"0\.[0-9]+")
    yield _Evidence("bytes", size.are("[0-9]+"), wrong, size.present)


class _Values:
    def __init__(self, spans: Spans) -> None:
        self._texts = clean_text(spans, _TEXT_BYTES).series().str.replace_all(_PROTOCOL, "$1 ")
        self.present = spans.has_value()

    def has(self, pattern: str) -> Flags:
        found: Flags = self._texts.str.contains(pattern).to_numpy(writable=True)
        return found

    def among(self, rows: Flags) -> Flags:
        """Which values also occur in these rows."""
        found: Flags = self._texts.is_in(self._texts.filter(rows).implode()).to_numpy()
        return found

    def are(self, *patterns: str) -> Flags:
        return self.has(f"^({'|'.join(patterns)})$")
