"""A rule's conditions in words."""

import re
from collections.abc import Sequence

from tailsift.engine.review.conditions import BROWSERS_ONLY, LIST_PATTERNS, NO_REFERER, UNTRACKED
from tailsift.engine.review.rules import NO_ASSETS, NO_PREFETCH
from tailsift.engine.terms.slots import Slot
from tailsift.records import Condition

_MOST_VALUES, _LONGEST_VALUE = 3, 120
_FIELDS = {"ip": "address", "user_agent": "user agent", "asn": "AS number", "ja4": "JA4"}
_VERBS = {
    "in": ("is", "is not"),
    "cidr": ("is in", "is not in"),
    "prefix": ("starts with", "does not start with"),
    "contains": ("contains", "does not contain"),
    "regex": ("matches", "does not match"),
}
# The engine's standard conditions, most of which are long expressions.
_STANDARD = [
    (NO_ASSETS, "it is not for an asset"),
    (NO_PREFETCH, "it is not from Chrome's prefetch proxy"),
    (NO_REFERER[0], "it has no referer"),
    (UNTRACKED[0], "its query has no tracking parameter"),
    (Condition("query", "in", [""], negated=True), "it has a query"),
    *((each, "the user agent is a browser's") for each in BROWSERS_ONLY),
]
_LISTED = {
    Slot.SECTION: "the path's first part is",
    Slot.QUERY_KEY: "the query's first key is",
    Slot.REFERER_HOST: "the referer's host is",
}


def conditions_in_words(match: Sequence[Condition]) -> list[str]:
    return list(dict.fromkeys(map(_in_words, match)))


def _in_words(condition: Condition) -> str:
    if standard := next((words for each, words in _STANDARD if each == condition), None):
        return standard
    if condition.op == "regex" and len(condition.values) == 1 and not condition.negated:
        for slot, (field, before, after) in LIST_PATTERNS.items():
            found = re.fullmatch(rf"{re.escape(before)}\((.*)\){re.escape(after)}", condition.values[0])
            if found and field == condition.field:
                listed = re.findall(r"(?:\\.|[^|\\])+", found[1])
                values = [re.sub(r"\\(.)", r"\1", each) for each in listed]
                return f"{_LISTED[slot]} {_alternatives(values, quoted=True)}"
    field, verb = _FIELDS.get(condition.field, condition.field), _VERBS[condition.op][condition.negated]
    return f"the {field} {verb} {_alternatives(condition.values, quoted=condition.op != 'cidr')}"


def _alternatives(values: list[str], quoted: bool) -> str:
    shown = [
        f'"{value[:_LONGEST_VALUE]}{"…" * (len(value) > _LONGEST_VALUE)}"' if quoted else value
        for value in values[:_MOST_VALUES]
    ]
    if others := len(values) - len(shown):
        shown.append(f"{others:,} more")
    return " or ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))
