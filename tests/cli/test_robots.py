"""`tailsift robots`. Every list comes from a server that the test starts."""

import http.server
import ipaddress
import json
import ssl
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tailsift.crawler_lists import CRAWLER_LISTS
from tailsift.errors import TailsiftError
from tailsift.settings import Settings, load_settings
from tests.engine.driving import request
from tests.engine.test_senders import GOOGLEBOT

PREFIXES = [{"ipv4Prefix": f"198.51.100.{start}/25"} for start in (0, 128)] + [
    {"ipv6Prefix": "2001:db8::/64"}
]
GOOD = json.dumps({"creationTime": "2026-01-01", "prefixes": PREFIXES})


class Publisher(http.server.BaseHTTPRequestHandler):
    """A page is text, or a function that answers for itself."""

    def do_GET(self):
        page = self.server.pages[self.path]
        with suppress(ConnectionError):
            page(self) if callable(page) else self.answer(page.encode(errors="surrogateescape"))

    def answer(self, body=b"", status=200, length=None, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": length or len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def trickle(handler):
    handler.wfile.write(b"HTTP/1.0 200 OK\r\nSlow: ")
    for _ in range(100):
        threading.Event().wait(0.05)
        handler.wfile.write(b"x")


@contextmanager
def serving(tls=None):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Publisher) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture(scope="module")
def server():
    with serving() as server:
        yield server


@pytest.fixture
def refresh(tailsift, server, monkeypatch):
    """Always gives both engines' URLs, so that the publishers are never asked."""
    monkeypatch.setenv("no_proxy", "*")

    def refresh(*words, google=(GOOD,), bing=("203.0.113.0/24",)):
        server.pages, options = {"/good": GOOD}, []
        for option, pages in (("--google", google), ("--bing", bing)):
            assert pages
            for page in pages:
                path = f"/{len(server.pages)}"
                server.pages[path] = page
                url = (
                    page.as_uri()
                    if isinstance(page, Path)
                    else f"http://127.0.0.1:{server.server_port}{path}"
                )
                options += [option, url]
        return tailsift("robots", "refresh", *options, *words)

    return refresh


def ranges_in(file="ranges.toml", **flags):
    flags = {f"robots.{key}": value for key, value in (flags | {"ranges_file": file}).items()}
    robots = load_settings(None, flags, {}).robots
    return robots.google_ranges, robots.bing_ranges


def test_list_shows_names_kinds_and_the_policy_in_force(tailsift):
    result = tailsift("robots", "list", "--set", "robots.block=ai-crawler", "--set", "robots.allow=CCBot")
    rows = {row.split("  ")[0]: " ".join(row.split()[1:]) for row in result.stdout.splitlines()}
    assert len(rows) == len(result.stdout.splitlines()) > 1000
    assert [rows[name] for name in ("GPTBot", "CCBot", "curl", "Googlebot")] == [
        "ai-crawler block",
        "ai-crawler allow from its published addresses, else judge",
        "http-library judge",
        "search-engine allow from its published addresses, else judge",
    ]


def test_every_listed_name_can_be_given_a_policy(tailsift):
    names = [row.split("  ")[0] for row in tailsift("robots", "list").stdout.splitlines()[1:]]
    rows = tailsift("robots", "list", "--set", f"robots.block={','.join(names)}").stdout.splitlines()[1:]
    assert [row.split()[-1] for row in rows] == ["block"] * len(names)


def test_list_helps_to_mend_a_misspelt_name(tailsift):
    result = tailsift("robots", "list", "gptb", "AI-", "--set", "robots.block=GTPBot")
    assert [row.split()[0] for row in result.stdout.splitlines()] == ["NAME", "GPTBot"]
    assert (result.exit_code, "'gtpbot'" in result.stderr) == (1, True)


def test_the_next_replay_uses_what_was_fetched(tailsift, refresh, tmp_path):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/tailsift.toml").write_text('robots.ranges_file = "ranges.toml"\nceilings.method = 1')
    events = [request(ip=ip, user_agent=GOOGLEBOT) for ip in ("192.0.2.1", "198.51.100.9", "66.249.66.1")]
    (tmp_path / "log").write_text("".join(json.dumps(event) + "\n" for event in events))
    replay = "replay", "log", "--verdicts", "-", "--config", "etc/tailsift.toml"
    assert "`tailsift robots refresh` has yet to write" in tailsift(*replay).stderr

    assert "2 networks of Google's and 1 network of Bing's" in refresh("--config", "etc/tailsift.toml").stdout
    assert ranges_in("etc/ranges.toml") == (("198.51.100.0/24", "2001:db8::/64"), ("203.0.113.0/24",))
    actions = [json.loads(line)["action"] for line in tailsift(*replay).stdout.splitlines()]
    assert actions == ["allow", "allow", "challenge"]


def test_nothing_is_used_that_the_settings_do_not_name(refresh):
    assert "name a FILE" in refresh().stderr
    assert "To use them, set robots.ranges_file" in refresh("ranges.toml").stdout
    assert load_settings(environment={}) == Settings()


def test_the_operators_own_ranges_outrank_the_file(refresh):
    assert (
        "robots.bing_ranges overrides" in refresh("ranges.toml", "--set=robots.bing_ranges=192.0.2.1").stderr
    )
    assert ranges_in(bing_ranges="192.0.2.1") == (("198.51.100.0/24", "2001:db8::/64"), ("192.0.2.1",))


def test_the_published_samples(refresh, shared):
    google = [(shared / "crawlers" / name).read_text() for name in ("googlebot.json", "googlesc.json")]
    bing = (shared / "crawlers" / "bing-ipv4.txt").read_text()
    assert refresh("ranges.toml", google=google, bing=[bing]).exit_code == 0
    published = [min(each.values()) for text in google for each in json.loads(text)["prefixes"]], bing.split()
    for written, listed in zip(ranges_in(), published, strict=True):
        written, listed = ({*map(ipaddress.ip_network, some)} for some in (written, listed))
        assert all(any(network[0] in each and network[-1] in each for each in written) for network in listed)
        assert sum(each.num_addresses for each in written) == sum(each.num_addresses for each in listed)


@pytest.mark.parametrize(
    "page",
    [
        "\ufeff" + GOOD.replace(", ", ",\r\n"),
        GOOD.replace("0/25", "0/25\u200b"),
        "# mirrored\r\n\r\n198.51.100.0/24  # ours\r\n2001:DB8::/64",
        lambda handler: handler.answer(status=301, Location="/good"),
    ],
    ids=["windows", "zero-width spaces", "plain", "redirect"],
)
def test_untidy_lists_give_the_same_ranges(refresh, page):
    assert refresh("ranges.toml", google=[page]).exit_code == 0
    assert ranges_in()[0] == ("198.51.100.0/24", "2001:db8::/64")


@pytest.mark.parametrize("scheme", ["http://", ""])
def test_a_proxy_is_used_and_no_password_from_netrc_is_sent(tailsift, server, monkeypatch, tmp_path, scheme):
    (tmp_path / ".netrc").write_text("default login me password secret")
    place, headers = f"127.0.0.1:{server.server_port}", []
    for name, value in {"HOME": str(tmp_path), "no_proxy": "", "http_proxy": scheme + place}.items():
        monkeypatch.setenv(name, value)
    url = f"http://{place}/list"  # only a proxy is asked for a whole URL
    server.pages = {url: lambda handler: (headers.extend(handler.headers), handler.answer(GOOD.encode()))}
    assert tailsift("robots", "refresh", "ranges.toml", "--google", url, "--bing", url).exit_code == 0
    assert ("User-Agent" in headers, "Authorization" in headers) == (True, False)


def test_a_list_that_was_fetched_by_other_means(refresh, tmp_path):
    (tmp_path / "bing.txt").write_text("192.0.2.0/28\n")
    assert refresh("ranges.toml", bing=[tmp_path / "bing.txt"]).exit_code == 0
    assert ranges_in()[1] == ("192.0.2.0/28",)


REFUSED = {
    "empty": ("", "no network"),
    "no prefixes": ('{"prefixes": []}', "no network"),
    "other JSON": ('{"error": "quota"}', "prefixes"),
    "half of the JSON": (GOOD[:90], "truncated"),
    "deep JSON": ('{"a":' + "[" * 100_000, "recursion"),
    "a web page": ("<html>\x1b[2J" + "Sign in" * 100, "is no network"),
    "not text": ("\udcff\udcfe", "utf-8"),
    "one bad entry": (GOOD.replace("128/25", "129/25"), "'198.51.100.129/25' is no network"),
    "all of IPv4": ("0.0.0.0/0", "too many"),
    "wide in sum": ("\n".join(f"10.{number}.0.0/17" for number in range(9)), "too many"),
    "wide IPv6": ("2000::/16", "too many"),
    "IPv4 as IPv6": ("::ffff:0:0/96", "no public IPv6"),
    "a zone": ('2001:db8::%"/64', "no public IPv6"),
    "large": (GOOD + " " * 2**20, "larger than 1 MiB"),
    "cut short": (lambda handler: handler.answer(b"192.0.2.0/24\n", length=99), "cut short"),
    "server error": (lambda handler: handler.answer(GOOD.encode(), status=503), "503"),
    "no answer": (lambda handler: None, "disconnected"),
    "slow": (trickle, "over 0.3 seconds"),
}


@pytest.mark.parametrize(("page", "cause"), REFUSED.values(), ids=REFUSED)
def test_a_bad_list_is_refused_and_loses_nothing(refresh, tmp_path, page, cause):
    refresh("ranges.toml")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    timeout = 0.3 if page is trickle else 20
    result = refresh("ranges.toml", "--timeout", timeout, google=["192.0.2.0/24"], bing=[GOOD, page])
    assert (result.exit_code, result.stdout) == (1, "")
    assert cause in result.stderr
    assert len(result.stderr) < 300
    assert result.stderr.strip().isprintable()
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_https_needs_a_good_certificate_and_must_stay_https(refresh, server, monkeypatch):
    command = "openssl req -x509 -newkey ed25519 -nodes -keyout key -out certificate -subj /CN=test"
    subprocess.run(
        [*command.split(), "-addext", "subjectAltName=IP:127.0.0.1"], check=True, capture_output=True
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("certificate", "key")
    plain = f"http://127.0.0.1:{server.server_port}/good"
    with serving(tls) as secure:
        secure.pages = {"/good": GOOD, "/away": lambda handler: handler.answer(status=302, Location=plain)}
        option = f"--google=https://127.0.0.1:{secure.server_port}"
        assert "certificate verify failed" in refresh("ranges.toml", f"{option}/good").stderr
        monkeypatch.setenv("SSL_CERT_FILE", "certificate")
        assert "not HTTPS" in refresh("ranges.toml", f"{option}/away").stderr
        assert refresh("ranges.toml", f"{option}/good").exit_code == 0


def test_no_other_file_is_replaced_or_taken_for_ranges(refresh, tmp_path):
    (tmp_path / "tailsift.toml").write_text("judge.harm = 0.5")
    assert "will not be replaced" in refresh("tailsift.toml").stderr
    assert (tmp_path / "tailsift.toml").read_text() == "judge.harm = 0.5"
    with pytest.raises(TailsiftError, match="must set robots' ranges and nothing else"):
        ranges_in("tailsift.toml")
    assert "cannot write absent/ranges.toml" in refresh("absent/ranges.toml").stderr


def test_the_file_is_replaced_whole_and_keeps_its_links_and_mode(refresh, tmp_path):
    file = tmp_path / "ranges.toml"
    refresh(file)
    damaged = file.read_bytes()[:-20]
    file.write_bytes(damaged)
    file.chmod(0o640)
    (tmp_path / "link").symlink_to(file)
    with file.open("rb") as reader:
        assert refresh("--set=robots.ranges_file=link", bing=["192.0.2.0/24"]).exit_code == 0
        assert reader.read() == damaged
    assert (ranges_in()[1], file.stat().st_mode & 0o777) == (("192.0.2.0/24",), 0o640)


@pytest.fixture
def makers(server, monkeypatch):
    """Puts every maker's list on the test's server, each with a network of its own."""
    monkeypatch.setenv("no_proxy", "*")
    origin = f"http://127.0.0.1:{server.server_port}"
    lists = [each._replace(urls=(f"{origin}/{each.name}",) * bool(each.urls)) for each in CRAWLER_LISTS]
    monkeypatch.setattr(sys.modules["tailsift.cli.robots"], "CRAWLER_LISTS", lists)
    server.pages = {
        f"/{each.name}": json.dumps({"prefixes": [{"ipv4Prefix": f"198.18.{number}.0/24"}]})
        for number, each in enumerate(lists)
    }
    return {each.name: f"198.18.{number}.0/24" for number, each in enumerate(lists) if each.urls}


def all_ranges():
    robots = load_settings(None, {"robots.ranges_file": "ranges.toml"}, {}).robots
    return {each.name: robots.ranges_of(each)[0] for each in CRAWLER_LISTS if robots.ranges_of(each)}


def test_once_a_list_is_fetched_only_the_real_robot_is_allowed(tailsift, makers):
    addresses = "192.0.2.1", makers["apple"].replace("0/24", "9"), "192.0.2.2"
    Path("log").write_text(
        "".join(json.dumps(request(ip=ip, user_agent="Applebot/0.1")) + "\n" for ip in addresses)
    )
    policy = "--set=robots.allow=Applebot", "--set=ceilings.method=1"

    def actions(*more):
        lines = tailsift("replay", "log", "--verdicts", "-", *policy, *more).stdout.splitlines()
        return [json.loads(line)["action"] for line in lines]

    assert actions() == ["allow"] * 3
    assert "whoever uses the name, until `refresh`" in tailsift("robots", "list", "applebot", *policy).stdout
    assert tailsift("robots", "refresh", "ranges.toml").exit_code == 0
    assert all_ranges() == makers
    assert actions("--set=robots.ranges_file=ranges.toml") == ["allow", "allow", "challenge"]


def test_one_makers_fault_keeps_its_addresses_and_holds_up_no_other(tailsift, makers, server):
    tailsift("robots", "refresh", "ranges.toml")
    server.pages |= {"/apple": "<html>", "/bing": "192.0.2.0/24", "/ahrefs": "203.0.113.0/24"}
    assert tailsift("robots", "refresh", "ranges.toml", "--only", "ahrefs").exit_code == 0
    assert all_ranges() == makers | {"ahrefs": "203.0.113.0/24"}
    result = tailsift("robots", "refresh", "ranges.toml")
    assert (result.exit_code, "Apple's addresses stay as they were" in result.stderr) == (1, True)
    assert all_ranges() == makers | {"ahrefs": "203.0.113.0/24", "bing": "192.0.2.0/24"}
