"""A ruleset for Cloudflare's API. A plan has few rules, so each holds as many of ours as fit."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tailsift.clauses import CLIMBS, Clause, InexpressibleError, field_in, translated, value_test
from tailsift.edge.exports.common import SIGNATURE, Export, Options, end_of, name_of
from tailsift.edge.exports.literals import Literal, literals_of
from tailsift.edge.exports.patterns import PATH_DELIMITERS, asset_endings, patterns_of
from tailsift.records import Rule

_MOST_RULES = {"free": 5, "pro": 20, "business": 100, "enterprise": 1000}
_WITH_REGEX = ("business", "enterprise")
_ACTIONS = {"challenge": "managed_challenge", "block": "block"}
# The protocol is missing, because the origin's log has Cloudflare's protocol and not the client's.
_FIELDS = {
    "site": "lower(http.host)",
    "ip": "ip.src",
    "method": "http.request.method",
    "path": "raw.http.request.uri.path",
    "query": "raw.http.request.uri.query",
    "referer": "http.referer",
    "user_agent": "http.user_agent",
    "country": "ip.src.country",
    "asn": "ip.src.asnum",
}
_NORMALISED_PATH = "http.request.uri.path"
_ASN = re.compile("0|[1-9][0-9]{0,9}")
BEFORE = "http.request.timestamp.sec lt"
_LONGEST, _MOST_REGEXES = 4096, 64  # in one expression
_ROOM_FOR_END = 48


class _CustomRule(NamedTuple):
    action: str
    expression: str
    names: tuple[str, ...]


def write(rules: Sequence[Rule], options: Options, taken: int = 0) -> Export:
    """`taken` is how many of the plan's rules the zone uses for other things."""
    left_out, packed, most = dict[str, str](), list[_CustomRule](), _MOST_RULES[options.plan]
    has_regex = options.plan in _WITH_REGEX
    for rule, parts in translated(rules, lambda clauses: _parts(clauses, has_regex, most), left_out):
        end, filled = end_of(rule, options), list(packed)
        for part in parts:
            _place(filled, rule, f"({part} and {BEFORE} {end})" if end else f"({part})")
        if len(filled) > most - taken:
            others = f", and the zone uses {taken} for other things" if taken else ""
            left_out[rule.id] = f"the {most} rules of the {options.plan} plan are full{others}"
        else:
            packed = filled
    ruleset = [
        {"action": _ACTIONS[action], "expression": expression, "description": _described(names)}
        for action, expression, names in packed
    ]
    return Export(json.dumps({"description": SIGNATURE, "rules": ruleset}, indent=2) + "\n", left_out)


def _place(packed: list[_CustomRule], rule: Rule, expression: str) -> None:
    for number, (action, earlier, names) in enumerate(packed):
        if action == rule.action and _fits(both := f"{earlier} or {expression}", _LONGEST):
            packed[number] = _CustomRule(action, both, (*names, name_of(rule)))
            return
    packed.append(_CustomRule(rule.action, expression, (name_of(rule),)))


def _fits(expression: str, longest: int) -> bool:
    return len(expression) <= longest and expression.count(' matches r"') <= _MOST_REGEXES


def _described(names: Sequence[str]) -> str:
    return f"tailsift {names[0]}" + (f" and {len(names) - 1} more" if names[1:] else "")


def _parts(clauses: list[Clause], has_regex: bool, most: int) -> list[str]:
    """Expressions of which any one may hold. A rule that is too long for one has a list cut in two."""
    tests = {clause: _test(clause, has_regex) for clause in clauses}
    if _fits(whole := " and ".join(tests.values()), _LONGEST - _ROOM_FOR_END):
        return [whole]
    lists = [clause for clause in clauses if not clause.negated and len(clause.values) > 1]
    if not lists or most < 2:
        raise InexpressibleError(
            f"it does not fit in the plan's expressions, of {_LONGEST:,} characters and"
            f" {_MOST_REGEXES} regular expressions each"
        )
    longest = max(lists, key=lambda clause: len(tests[clause]))
    others, middle = [clause for clause in clauses if clause != longest], len(longest.values) // 2
    halves = [longest._replace(values=half) for half in (longest.values[:middle], longest.values[middle:])]
    return [part for half in halves for part in _parts([*others, half], has_regex, most // 2)]


def _test(clause: Clause, has_regex: bool) -> str:
    field = field_in(_FIELDS, clause.field, "which Cloudflare does not have as the log does")
    if clause.field == "asn" and not (clause.op == "in" and all(map(_ASN.fullmatch, clause.values))):
        raise InexpressibleError("Cloudflare can only look asn up in a list of numbers")
    if clause.field in ("ip", "asn"):
        test = f"{field} in {{{' '.join(clause.values)}}}"
    elif clause.op == "regex" and has_regex:
        test = " or ".join(f'{field} matches r"{pattern}"' for pattern in patterns_of(clause))
    elif endings := asset_endings(clause):
        has_ending = _any_of(field, _literals(clause._replace(values=(f"(?i){endings}",))))
        test = f"({has_ending}) and not ({_any_of(field, _literals(PATH_DELIMITERS))})"
    elif clause.spares_folders:
        test = f"({_any_of(field, _literals(clause))}) and not {_test(CLIMBS, has_regex)}"
    elif clause.closes_folders:
        test = " or ".join(_any_of(each, _literals(clause)) for each in (field, _NORMALISED_PATH))
    else:
        test = _any_of(field, _literals(clause))
    # A log cannot tell "-" from nothing, so neither may a rule.
    matches = value_test(clause)
    if clause.field in ("referer", "user_agent") and (empty := matches("")) != matches("-"):
        test = f'{test} or {field} eq "-"' if empty else f'({test}) and {field} ne "-"'
    return f"{'not ' * clause.negated}({test})"


def _literals(clause: Clause) -> list[Literal]:
    if clause.op != "regex":
        return [Literal(value, clause.op != "contains", clause.op == "in", False) for value in clause.values]
    patterns_of(clause)  # raises for an expression that no target accepts
    try:
        return [each for value in clause.values for each in literals_of(value, widen=clause.negated)]
    except InexpressibleError as error:
        raise InexpressibleError(f"{error}, and only --plan business or enterprise has them") from None


def _any_of(field: str, literals: Iterable[Literal]) -> str:
    tests, wholes = [], dict[str, list[str]]()
    for text, at_start, at_end, ignores_case in literals:
        value = f"lower({field})" if ignores_case else field
        if at_start and at_end:
            wholes.setdefault(value, []).append(_string(text))
        elif at_start or at_end:
            tests.append(f"{'starts' if at_start else 'ends'}_with({value}, {_string(text)})")
        else:
            tests.append(f"{value} contains {_string(text)}")
    return " or ".join([*(f"{value} in {{{' '.join(texts)}}}" for value, texts in wholes.items()), *tests])


def _string(text: str) -> str:
    def spelt(found: re.Match[bytes]) -> bytes:
        return b"\\" + found[0] if found[0] in b'\\"' else b"\\x%02x" % ord(found[0])

    return '"' + re.sub(rb'[\\"]|[^ -~]', spelt, text.encode()).decode() + '"'
