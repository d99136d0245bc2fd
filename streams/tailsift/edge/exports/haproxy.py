"""A named `defaults` section for HAProxy, which has no includes. Each clause is an ACL."""

import functools
from collections.abc import Iterator, Mapping, Sequence

from tailsift.clauses import MAPPED, Clause, InexpressibleError, field_in, networks_of, translated
from tailsift.edge.challenge.passes import extra_bits_of
from tailsift.edge.exports.common import NO_SOURCE, SIGNATURE, Export, Options, end_of, name_of, summary_of
from tailsift.edge.exports.patterns import pcre_patterns_of
from tailsift.records import Rule
from tailsift.settings.proxies import FORWARDED_HEADER, ProxySettings

SOURCE = r"[\w.,()/:-]+"
# A variable that is set from a format is empty for an absent header, where a fetch would match nothing.
# `req.hdr` would split a user agent at its commas.
_FORMATS = {
    "site": r"%[req.fhdr(host),lower,regsub(:\d*$,),regsub(\.+$,)]",
    "method": "%[method]",
    "protocol": "HTTP/%[req.ver]",
    "path": "%[path]",
    "query": "%[query]",
    "referer": "%[req.fhdr(referer),regsub(^-$,)]",
    "user_agent": "%[req.fhdr(user-agent),regsub(^-$,)]",
}
_HEAD = f"""\
# {SIGNATURE}. Edits will be lost.
# Load this before your own configuration, and write `frontend NAME from tailsift`.
# txn.tailsift_action is then "block", "challenge" or unset, and txn.tailsift_rule names the rule.

# A second export would replace these defaults in silence, so this makes HAProxy refuse it.
http-errors load_one_tailsift_export_of_all_the_rule_files

defaults tailsift
    mode http"""
_MOST_CLAUSES = 48  # a line has at most 64 words
_MOST_HOPS = 10  # HAProxy counts no further from the end of a header


def write(rules: Sequence[Rule], options: Options) -> Export:
    formats = _FORMATS | {field: f"%[{source}]" for field, source in options.sources.items()}
    left_out, lines, names = dict[str, str](), list[str](), dict[Clause, str]()
    for rule, tests in translated(rules, functools.partial(_tests, formats), left_out):
        lines += ["", f"# {summary_of(rule)}"]
        for clause in [clause for clause in tests if clause not in names]:
            names[clause] = f"tailsift_{len(names) + 1}"
            lines += (
                f"acl {names[clause]} var(txn.tailsift_{clause.field}) {test}" for test in tests[clause]
            )
        held = ["!" * clause.negated + names[clause] for clause in tests]
        if end := end_of(rule, options):
            held.append(f"{{ date lt {end} }}")
        sets = f"str({name_of(rule)}),set-var(txn.tailsift_rule),regsub(.+,{rule.action})"
        lines.append(
            f"http-request set-var(txn.tailsift_action) {sets}"
            f" if !{{ var(txn.tailsift_action) -m found }} {' '.join(held)}"
        )
        if rule.action == "challenge" and (bits := extra_bits_of(rule)):
            lines.append(
                f"http-request set-var(txn.tailsift_extra_bits) int({bits})"
                f" if {{ var(txn.tailsift_rule) -m str {name_of(rule)} }}"
            )
    fields = sorted({clause.field for clause in names})
    reads = [f"http-request set-var-fmt(txn.tailsift_{f}) '{formats[f]}'" for f in fields if f != "ip"]
    reads += _client(options.proxies) if "ip" in fields else ()
    return Export("\n".join([_HEAD, *(line and f"    {line}" for line in reads + lines), ""]), left_out)


def _tests(formats: Mapping[str, str], clauses: list[Clause]) -> dict[Clause, list[str]]:
    if len(clauses) > _MOST_CLAUSES:
        raise InexpressibleError(f"it has more than {_MOST_CLAUSES} conditions")
    tests = {}
    for clause in clauses:
        if clause.field != "ip":
            field_in(formats, clause.field, NO_SOURCE)
            tests[clause] = [f"-m reg -- '{pattern}'" for pattern in pcre_patterns_of(clause)]
        elif any(MAPPED[0] in network for network in networks_of(clause.values)):
            raise InexpressibleError("HAProxy would take one of its IPv6 networks to hold all of IPv4")
        else:
            tests[clause] = [f"-m ip {network}" for network in clause.values]
    return tests


def _client(proxies: ProxySettings) -> Iterator[str]:
    yield "http-request set-var(txn.tailsift_ip) src"
    for network in networks_of(proxies.networks):
        yield f"acl tailsift_proxy var(txn.tailsift_ip) -m ip {network}"
    hops = _MOST_HOPS if proxies.header.lower() == FORWARDED_HEADER else 1
    for hop in range(1, hops + 1) if proxies.trusted else ():
        yield f"http-request set-var(txn.tailsift_ip) req.hdr_ip({proxies.header},-{hop}) if tailsift_proxy"
