"""A list of rules for an Anubis policy to import. Each clause is an expression in CEL.

Anubis binds a pass to the rule that challenged, and forgets it when that rule changes. But all its thresholds
share one pass. So a challenge only adds weight, and leaves the challenging to a threshold.
"""

import json
import re
from collections.abc import Iterable, Sequence
from urllib.parse import unquote

from tailsift.clauses import CLIMBS, Clause, InexpressibleError, field_in, networks_of, translated
from tailsift.edge.exports.common import SIGNATURE, Export, Options, name_of
from tailsift.edge.exports.networks import address_pattern
from tailsift.edge.exports.patterns import PATH_DELIMITERS, asset_endings, escaped, patterns_of
from tailsift.records import Rule

_ACTIONS: dict[str, dict[str, object]] = {
    "challenge": {"action": "WEIGH", "weight": {"adjust": 5}},
    "block": {"action": "DENY"},
}
_PLACEHOLDER = {"name": "tailsift", **_ACTIONS["challenge"], "expression": "false"}  # a policy needs a rule


def _header(name: str) -> str:
    return f"('{name}' in headers ? headers['{name}'] : '')"


# As a proxy, Anubis has the request itself, with its path decoded. In subrequest mode, it has the web
# server's GET, whose headers describe the request, and `path` is the whole URI as it was sent.
_VALUES = {
    "ip": "remoteAddress",
    "method": "(method == 'GET' && 'X-Forwarded-Method' in headers ? headers['X-Forwarded-Method'] : method)",
    "path": "path.split('?')[0]",
    "referer": "('Referer' in headers && headers['Referer'] != '-' ? headers['Referer'] : '')",
    "user_agent": "(userAgent != '-' ? userAgent : '')",
}
# A decoded path may have a question mark of its own, and climb after it into a folder or out of one.
_WHOLE_PATH = r"(path.matches('[?].*[/\\\\][.][.]') ? path : path.split('?')[0])"
_HOSTS = ("host", _header("X-Forwarded-Host"))
_ANY_QUERY = Clause("query", "in", ("",), negated=True)
# `query` is empty in subrequest mode, and when Go cannot parse it.
_HAS_QUERY = (
    f"size(query) > 0 || ({_header('X-Original-Uri')} + {_header('X-Forwarded-Uri')}).matches('[?].')"
)
_LONGEST = 90_000  # CEL's parser takes 100,000 characters


def write(rules: Sequence[Rule], options: Options) -> Export:
    left_out: dict[str, str] = {}
    policy = [
        {"name": f"tailsift-{name_of(rule)}", **_ACTIONS[rule.action], "expression": {"all": tests}}
        for rule, tests in translated(rules, _tests, left_out)
    ] or [_PLACEHOLDER]
    # JSON is valid YAML, and its strings have only one reading.
    return Export(f"# {SIGNATURE}. Edits will be lost.\n{json.dumps(policy, indent=2)}\n", left_out)


def _tests(clauses: list[Clause]) -> list[str]:
    tests = [f"{'!' * clause.negated}({_test(clause)})" for clause in clauses]
    if sum(map(len, tests)) > _LONGEST:
        raise InexpressibleError(f"it takes over {_LONGEST:,} characters to write")
    return tests


def _test(clause: Clause) -> str:
    """Whether any of the values matches. CEL reads a string as Python's `ascii` writes it."""
    if clause == _ANY_QUERY:
        return f"!({_HAS_QUERY})"
    if clause.field == "site":
        pattern = rf"(?i)^{escaped(clause.values[0], of_bytes=False)}\.*(?::[0-9]*)?$"
        return " || ".join(_matches(host, [pattern]) for host in _HOSTS)
    value = field_in(_VALUES, clause.field, "which Anubis does not have as the client sent it")
    if clause.field == "ip":
        # Whether `remote_addresses` and an expression must both hold depends on the version of Anubis.
        return _matches(value, map(address_pattern, networks_of(clause.values)))
    if clause.field == "path" and (clause.negated or clause.closes_folders):
        value = _WHOLE_PATH
    if endings := asset_endings(clause):
        return f"{_matches(value, [f'(?i){endings}'])} && !{_matches(value, PATH_DELIMITERS.values)}"
    clause = _with_decoded(clause) if clause.field == "path" else clause
    patterns = patterns_of(clause, of_bytes=False)
    test = f"{value} in {list(clause.values)!a}" if clause.op == "in" else _matches(value, patterns)
    return f"{test} && !{_matches(value, CLIMBS.values)}" if clause.spares_folders else test


def _matches(value: str, patterns: Iterable[str]) -> str:
    return f"{value}.matches({'|'.join(f'(?:{pattern})' for pattern in patterns)!a})"


def _with_decoded(clause: Clause) -> Clause:
    """Lists each path both as it was sent and with its percent-escapes undone."""
    fault = InexpressibleError("it tests the escapes in a path, which Anubis may have undone")
    if clause.op == "regex":
        if any("%" in pattern for pattern in patterns_of(clause)):
            raise fault
        return clause
    if any(re.search("%(?![0-9A-Fa-f]{2})|%3[Ff]", value) for value in clause.values):
        raise fault
    try:
        decoded = [unquote(value, errors="strict") for value in clause.values]
    except UnicodeDecodeError:
        raise fault from None
    return clause._replace(values=tuple(dict.fromkeys([*clause.values, *decoded])))
