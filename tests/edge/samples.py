"""Rules made of hostile text, requests that nearly match them, and what the rules mean, in plain Python."""

import ipaddress
import json
import re
from datetime import UTC, datetime, timedelta
from urllib.parse import unquote

from tailsift.edge.rulebook import decode_rule
from tests.edge.servers import Request

# fmt: off
HOSTILE = [
    *"\"'`{}()[]$#;\\|*+?.^~%&<>!,=- \t", "\\n", "\\\\", '\\"', "${host}", "$host", "$1", "%[src]",
    "\\Q", "\\E", "(?i)", ".*", "\\x41", "'; }", '" 1; default 1; "', " if TRUE", " || true", '") or ("a',
    "é", "ÿ", "語", "😀", "default", "include", "-i", "--", "a", "B", "Mozilla/5.0", "%41", "%20", "\u2028",
]
UNSENDABLE = ["\n", "\r\n", "\0", "\x7f", "\nhttp-request deny\n", "\n} server { listen 1; "]
EXPRESSIONS = {
    r"(?i)\.(css|js|woff2)$": ["a.CSS", "a.css2", "xjs", ".js"],
    r"^(Mozilla/|Opera/|$)": ["Mozilla/5", "", "-", "xOpera/"],
    r"[Bb]ot[/;)-]|rawler|https?://|compatible; [^M]": ["Bot-", "bot.", "compatible; MSIE", "compatible; é"],
    r"^[^/]*//(a\.b|c\ d)([/?]|$)": ["é://a.b", "x://a.b/1", "x://aXb", "x://c d?", "/x//a.b"],
    r"^/+(tag|wiki)(/|$)": ["/tag", "//wiki/a", "/tags"],
    r"(^|&)(utm_|gclid)": ["utm_a=1", "a=1&gclid", "xutm_"],
    r"^.{3}$": ["語é😀", "abc", "語", "ab"],
    r"a\d{2,3}\b|\W\w+;$": ["a12", "a1234", "a123-", "+ab;", "ab;"],
    r"^(é|ab)+?[\]\\^-]\S*\Z": ["éé]", "ab\\x", "é^a b", "e-"],
    r"""["'$#{};]x?\.""": ['".', "#x.", "x.", "}y."],
}
NETWORKS = [
    "192.0.2.7", "192.0.2.128/25", "198.51.0.0/17", "203.0.113.9/24", "::ffff:100.64.0.0/106", "2001:db8::1",
    "2001:db8::/48", "2001:db8:0:10::/60", "2a00:1450:4000::/37", "2001:db8:1:2::/64", "2001:0:0:5::/64",
]
# fmt: on
DISGUISED_PAGES = ["/page#.js", "/page;.js", "/page%23.js", "/page%3B.js", "/page;a=b/c.css", "/page.json"]
ASSETS = ["/app.js", "/APP.JS", "/a%20b/caf%C3%A9.png", "/app.js?v=1;2"]
CLIMBING = ["/api/../page", "/api/%2e%2e/page", "/api/.%2E/page", "/api/%2e./page", "/api/..%2fpage"]
CLIMBING += ["/api/a/..;/../page", "/api/%252e%252e/page", "/api/" + "a" * 3000 + "/../../page"]
UNDER_API = ["/api/", "/api/a.b/c.json", "/api/a?range=1..2"]
RESPELT = ["/wp/login", "//wp//login", "/wp/%6cogin", "/wp/%6Cogin.php", "/./wp/./login", "/x/../wp/login"]
RESPELT += ["/wp/x/%2e%2E/login", "/wp" + "/" * 4000 + "login"]
NOT_RESPELT = ["/wp/logout", "/x/wp/login", "/wp/a..b/login", "/x/../page", "/wp/%4Cogin", "/?/wp/login"]
_URL_FIELDS = ("path", "query")


def written(*match, seconds=3600, **fields):
    """A rule's JSON. Each condition is a field, an op, values, and perhaps True to negate it."""
    conditions = [dict(zip(("field", "op", "values", "not"), (*each, False), strict=False)) for each in match]
    now = datetime.now(UTC)
    usual = {"id": "r", "site": "", "action": "block", "from": (now - timedelta(hours=1)).isoformat()}
    until = (now + timedelta(seconds=seconds)).isoformat()
    return json.dumps(usual | {"until": until, "match": conditions} | fields) + "\n"


def rule(*match, **fields):
    return decode_rule(written(*match, **fields).encode())


def sparing_api(**fields):
    """With the guard that `allow.paths` adds."""
    return rule(("method", "in", ["GET"]), ("path", "prefix", ["/health", "/api/"], True), **fields)


def holds(rule, request):
    path, _, query = request.url.partition("?")
    fields = request._asdict() | {"path": path, "query": query}
    fields |= {name: "" for name in ("referer", "user_agent") if fields[name] == "-"}
    site = request.host.lower().partition(":")[0].rstrip(".")
    climbs = ".." in path.lower().replace("%2e", ".") or "%252e" in path.lower()
    return rule.site in ("", site) and all(
        any(_TESTS[each.op](fields[each.field], value) for value in each.values) != each.negated
        or ((each.field, each.op, each.negated) == ("path", "prefix", False) and _respells(path, each.values))
        or (climbs and (each.field, each.op, each.negated) == ("path", "prefix", True))
        for each in rule.match
    )


def closing_login(**fields):
    return rule(("path", "prefix", ["/wp/login"]), **fields)


def resolved(path):
    """As a server resolves it."""
    *folders, name = unquote(path).split("/")
    kept = []
    for each in [*folders, name]:
        kept = kept[:-1] if each == ".." else kept + [each] * (each not in ("", "."))
    return "/" + "/".join(kept + [""] * (name in ("", ".", "..")))


def _respells(path, prefixes):
    def plain(text):
        return re.sub(r"/(\.?/)+", "/", unquote(text))

    return any(plain(path).startswith(plain(each)) for each in prefixes if each.startswith("/"))


def action_of(rules, request):
    actions = {each.action for each in rules if holds(each, request)}
    return "block" if "block" in actions else "challenge" if actions else "allow"


def _within(ip, text):
    address, network = ipaddress.ip_address(ip), ipaddress.ip_network(text, strict=False)
    is_mapped = address.version == 4 and text.startswith("::ffff:")
    return (ipaddress.ip_address(f"::ffff:{ip}") if is_mapped else address) in network


_TESTS = {
    "in": str.__eq__,
    "prefix": str.startswith,
    "contains": str.__contains__,
    "regex": lambda text, pattern: re.search(pattern, text, re.ASCII),
    "cidr": _within,
}


def hostile_case(
    chance, count, fields=("user_agent", "referer", "path", "query", "ip", "method", "protocol")
):
    """Rules, and requests for each. Each rule has a site of its own, so that no other hides its answer."""
    rules, requests = [], []
    for number in range(count):
        made = [_condition(chance, field) for field in chance.choices(fields, k=chance.randint(1, 2))]
        site, action = f"s{number}.example", chance.choice(["block", "challenge"])
        name = f"{number}{_text(chance, HOSTILE + UNSENDABLE)}"
        rules.append(rule(*(each for each, _ in made), id=name, site=site, action=action))
        for _ in range(12):
            values = {each[0]: chance.choice(near) for each, near in made}
            path, query = (re.sub(r"[\s#]", "", values.pop(name, "")) for name in _URL_FIELDS)
            url = "/" + path.removeprefix("/").replace("?", "") + f"?{query}" * bool(query)
            host = chance.choice([site, site, site.upper(), f"{site}.:81", f"x{site}"])
            requests.append(Request(url=url, host=host, **{k: v.strip(" \t") for k, v in values.items()}))
    return sorted(rules, key=lambda each: each.action), requests


def _text(chance, pieces):
    return "".join(chance.choices(pieces, k=chance.randint(0, 3)))


def _condition(chance, field):
    """With values that match it, or nearly."""
    negated = chance.random() < 0.3
    if field == "ip":
        values = chance.sample(NETWORKS, 3)
        return (field, "cidr", values, negated), [ip for value in values for ip in _around(chance, value)]
    if field in ("method", "protocol"):
        values = ["GET", "POST", "HEAD"] if field == "method" else ["HTTP/1.0", "HTTP/1.1"]
        return (field, "in", [chance.choice(values), _text(chance, HOSTILE)], negated), values
    if chance.random() < 0.25:
        expression = chance.choice(list(EXPRESSIONS))
        return (field, "regex", [expression], negated), EXPRESSIONS[expression]
    values = ["/" * (field == "path") + _text(chance, HOSTILE) for _ in range(2)]
    near = [each for v in values for each in (v, v, v + "x", "x" + v, v.swapcase(), v[:-1])] + ["", "-"]
    values.append(_text(chance, HOSTILE) + chance.choice(UNSENDABLE))
    op = chance.choice(["in", "prefix", "contains", "regex"])
    return (field, op, list(map(re.escape, values)) if op == "regex" else values, negated), near


def _around(chance, text):
    network = ipaddress.ip_network(text, strict=False)
    inside = network[chance.randrange(network.num_addresses)]
    for address in (network[0] - 1, network[0], inside, network[-1], network[-1] + 1):
        yield str(getattr(address, "ipv4_mapped", None) or address)
