"""A list of rules for an Anubis policy to import. Each clause is an expression in CEL."""

import json
import re
from collections.abc import Sequence
from urllib.parse import unquote

from tailsift.edge.clauses import Clause, InexpressibleError, field_in, networks_of, translated
from tailsift.edge.exports.common import SIGNATURE, Export, Options, name_of
from tailsift.edge.exports.networks import address_pattern
from tailsift.edge.exports.patterns import asset_endings, escaped, patterns_of
from tailsift.records import Rule

_ACTIONS = {"challenge": "CHALLENGE", "block": "DENY"}
_VALUES = {
    "site": "host",
    "ip": "remoteAddress",
    "method": "method",
    "path": "path",
    "referer": "('Referer' in headers && headers['Referer'] != '-' ? headers['Referer'] : '')",
    "user_agent": "(userAgent != '-' ? userAgent : '')",
}
_ANY_QUERY = Clause("query", "in", ("",), negated=True)
_LONGEST = 90_000  # CEL's parser takes 100,000 characters


def write(rules: Sequence[Rule], options: Options) -> Export:
    left_out: dict[str, str] = {}
    policy = [
        {"name": f"tailsift-{name_of(rule)}", "action": _ACTIONS[rule.action], "expression": {"all": tests}}
        for rule, tests in translated(rules, _tests, left_out)
    ]
    # JSON is valid YAML, and its strings have only one reading.
    return Export(f"# {SIGNATURE}. Edits will be lost.\n{json.dumps(policy, indent=2)}\n", left_out)


def _tests(clauses: list[Clause]) -> list[str]:
    tests = list(map(_test, clauses))
    if sum(map(len, tests)) > _LONGEST:
        raise InexpressibleError(f"it takes over {_LONGEST:,} characters to write")
    return tests


def _test(clause: Clause) -> str:
    if clause == _ANY_QUERY:
        return "size(query) > 0"
    value = field_in(_VALUES, clause.field, "which Anubis does not have as the client sent it")
    clause = _decoded(clause) if clause.field == "path" else clause
    if clause.field == "site":
        patterns = [rf"(?i)^{escaped(clause.values[0], of_bytes=False)}\.*(?::[0-9]*)?$"]
    elif clause.field == "ip":
        # Whether `remote_addresses` and an expression must both hold depends on the version of Anubis.
        patterns = list(map(address_pattern, networks_of(clause.values)))
    else:
        patterns = patterns_of(clause, of_bytes=False)
    # CEL reads a string as Python's `ascii` writes it.
    if clause.op == "in" and clause.field != "site":
        test = f"({value} in {list(clause.values)!a})"
    else:
        test = f"{value}.matches({'|'.join(f'(?:{pattern})' for pattern in patterns)!a})"
    return "!" * clause.negated + test


def _decoded(clause: Clause) -> Clause:
    """Anubis has a path only with its percent-escapes undone."""
    if endings := asset_endings(clause):
        return clause._replace(values=(f"(?i)^[^#;]*{endings}",))
    fault = InexpressibleError("it tests the escapes in a path, which Anubis has undone")
    if clause.op == "regex":
        if any("%" in pattern for pattern in patterns_of(clause)):
            raise fault
        return clause
    if any(re.search("%(?![0-9A-Fa-f]{2})", value) for value in clause.values):
        raise fault
    try:
        return clause._replace(values=tuple(unquote(value, errors="strict") for value in clause.values))
    except UnicodeDecodeError:
        raise fault from None
