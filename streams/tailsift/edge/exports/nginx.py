"""An include for nginx's `http` block. Each clause is a variable that is 1 if it holds, and else 0."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence

from tailsift.clauses import Clause, field_in, networks_of, translated, value_test
from tailsift.edge.challenge.passes import extra_bits_of
from tailsift.edge.exports.common import NO_SOURCE, SIGNATURE, Export, Options, end_of, name_of, summary_of
from tailsift.edge.exports.patterns import pcre_patterns_of
from tailsift.records import Rule
from tailsift.settings.proxies import FORWARDED_HEADER, ProxySettings

SOURCE = r"\$\w+"
_VARIABLES = {
    "site": "$host",
    "method": "$request_method",
    "protocol": "$server_protocol",
    "path": "$tailsift_path",
    "query": "$tailsift_query",
    "referer": "$tailsift_referer",
    "user_agent": "$tailsift_user_agent",
}
# As a log has them: $uri is decoded and $args may be rewritten, and a log cannot tell "-" from nothing.
_HEAD = f"""\
# {SIGNATURE}, for the http block. Edits will be lost.
# $tailsift_action is "block", "challenge" or empty. $tailsift_rules lists the rules that matched.

# A second export would override these variables in silence, so this makes nginx refuse it.
log_format include_one_tailsift_export_of_all_the_rule_files "";

map $request_uri $tailsift_path {{ "~^([^?]*)" $1; }}
map $request_uri $tailsift_query {{ "~\\?(.*)" $1; }}
map $http_referer $tailsift_referer {{ default $http_referer; "-" ""; }}
map $http_user_agent $tailsift_user_agent {{ default $http_user_agent; "-" ""; }}
"""
_TAIL = """\
map "$tailsift_block:$tailsift_challenge" $tailsift_action { "~^[^:]" block; "~:." challenge; }
map "" $tailsift_rules { default "$tailsift_block$tailsift_challenge"; }
"""
_MOST_JOINED = 150  # variables in a word of 4,096 bytes


def write(rules: Sequence[Rule], options: Options) -> Export:
    file, left_out = _File(options), dict[str, str]()
    names: dict[str, list[str]] = {"block": [], "challenge": []}
    for rule, blocks in translated(rules, file.translate, left_out):
        file.lines.append(f"\n# {summary_of(rule)}")
        if end := end_of(rule, options):
            blocks = [*blocks, _map("$msec", {f"~{_before(end)}": 1}, 0)]
        held = file.joined([file.define(block) for block in blocks])
        names[rule.action].append(file.define(_map(f'"{held}"', {"~0": '""'}, f'"{name_of(rule)},"')))
    file.lines.append("")
    for action, variables in names.items():
        file.lines.append(f'map "" $tailsift_{action} {{ default "{file.joined(variables)}"; }}')
    file.lines.append(f"map ,$tailsift_challenge $tailsift_extra_bits {{\n{_extra_bits(rules)}}}")
    text = "\n".join([_HEAD + _client(options.proxies), *file.lines, _TAIL])
    # A log that has this variable shows which export nginx had loaded.
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]
    return Export(f'{text}map "" $tailsift_export {{ default "{digest}"; }}\n', left_out)


class _File:
    def __init__(self, options: Options) -> None:
        self.lines: list[str] = []
        self._variables, self._proxies = _VARIABLES | dict(options.sources), options.proxies
        self._names: dict[tuple[str, str], str] = {}

    def translate(self, clauses: list[Clause]) -> list[tuple[str, str]]:
        return [self._geo(clause) if clause.field == "ip" else self._text(clause) for clause in clauses]

    def define(self, block: tuple[str, str]) -> str:
        """Rules share their guards, which nginx then works out once for a request."""
        if block not in self._names:
            self._names[block] = name = f"$tailsift_{len(self._names) + 1}"
            self.lines.append(f"{block[0]} {name} {{\n{block[1]}}}")
        return self._names[block]

    def joined(self, variables: list[str]) -> str:
        while len(variables) > _MOST_JOINED:
            parts = (variables[at : at + _MOST_JOINED] for at in range(0, len(variables), _MOST_JOINED))
            variables = [self.define(_map('""', {}, f'"{"".join(part)}"')) for part in parts]
        return "".join(variables)

    def _text(self, clause: Clause) -> tuple[str, str]:
        variable = field_in(self._variables, clause.field, NO_SOURCE)
        # Plain keys would ignore case and overflow the hash. But nginx tries no pattern on an empty value.
        keys = [f"~{pattern}" for pattern in pcre_patterns_of(clause)] + [""] * value_test(clause)("")
        return _map(variable, dict.fromkeys(keys, int(not clause.negated)), int(clause.negated))

    def _geo(self, clause: Clause) -> tuple[str, str]:
        entries = [f"default {clause.negated:d}", *(f"{ip} {not clause.negated:d}" for ip in clause.values)]
        if self._proxies.header.lower() != FORWARDED_HEADER:
            return "geo $tailsift_ip", _body(entries)
        proxies = [f"proxy {network}" for network in networks_of(self._proxies.networks)]
        return "geo", _body([*proxies, *["proxy_recursive"] * bool(proxies), *entries])


def _extra_bits(rules: Sequence[Rule]) -> str:
    """The first pattern that matches wins, so the rule with the most evidence sets the proof of work."""
    harder = sorted((extra_bits_of(rule), name_of(rule)) for rule in rules if rule.action == "challenge")
    return _body(["default 0", *(f'"~,{re.escape(name)}," {bits}' for bits, name in harder[::-1] if bits)])


def _client(proxies: ProxySettings) -> str:
    """`geo` itself follows X-Forwarded-For, but no other header."""
    if proxies.header.lower() == FORWARDED_HEADER:
        return ""
    trusted = _body(["default 0", *(f"{network} 1" for network in networks_of(proxies.networks))])
    header = "$http_" + proxies.header.lower().replace("-", "_")
    return (
        f"geo $tailsift_trusted {{\n{trusted}}}\n"
        f'map "$tailsift_trusted{header}" $tailsift_ip {{ default $remote_addr; "~^1(.+)" $1; }}\n'
        # nginx-server.conf tells tailsift this, so that it need not know the header's name.
        f'map "$tailsift_trusted{header}" $tailsift_client {{ "~^1(.+)" $1; }}\n'
    )


def _map(source: str, values: Mapping[str, object], default: object) -> tuple[str, str]:
    entries = (f'"{key}" {value}' for key, value in values.items())
    return f"map {source}", _body([f"default {default}", *entries])


def _body(entries: Iterable[str]) -> str:
    return "".join(f"    {entry};\n" for entry in entries)


def _before(second: int) -> str:
    """A pattern for the smaller numbers of ten digits, since nginx cannot compare."""
    digits = f"{second:010}"
    starts = (f"{digits[:at]}[0-{int(digit) - 1}]" for at, digit in enumerate(digits) if digit > "0")
    return f"^(?:{'|'.join(starts)})"
