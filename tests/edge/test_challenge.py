"""The challenge through real servers with exported rules, for real Chromium and for other clients."""

import contextlib
import re
import socket
import threading

import flask
import pytest
from msgspec.structs import replace
from werkzeug.serving import make_server

from tailsift.edge.challenge import passes
from tailsift.edge.exports import haproxy, nginx
from tailsift.edge.exports.common import Options
from tailsift.settings import Settings
from tailsift.settings.edge import EdgeSettings
from tests.broker import HOST
from tests.edge.samples import rule
from tests.edge.servers import (
    ASKS,
    BRIEF_PATIENCE,
    Haproxy,
    Nginx,
    Request,
    program,
    proof_of,
    serve_gate,
    until,
    with_a_pass,
)
from tests.web.conftest import OFFLINE, sync_playwright

RULES = [
    rule(("path", "prefix", ["/blocked"]), id="b"),
    replace(rule(("path", "prefix", ["/sure"]), id="a.1", action="challenge"), coverage=0.9, collateral=0.0),
    replace(rule(("path", "prefix", ["/"]), id="c", action="challenge"), coverage=0.0),
]


@pytest.fixture(scope="module")
def site():
    app = flask.Flask(__name__)

    @app.route("/<name>", methods=["GET", "POST"])
    def page(name):
        if name.endswith(".css"):
            return flask.Response("h1 { color: green }", mimetype="text/css")
        said = flask.request.form.get("said", "")
        return (
            f'<link rel=stylesheet href="{name}.css"><h1>served {name} {said}</h1><a href="{name}1">next</a>'
        )

    server = make_server(HOST, 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    yield server.port
    server.shutdown()
    server.server_close()


@contextlib.contextmanager
def serving(kind, folder, site, check=None, **options):
    if kind is nginx:
        location = f"location ~ ^/[^.] {{ {ASKS} proxy_pass http://{HOST}:{site}; }}"
        server = Nginx(folder, check=check, server=location, **options)
    else:
        server = Haproxy(folder, check, site, **options)
    with server.serving(kind.write(RULES, Options()).text) as server.client:
        yield server


@pytest.fixture(scope="module", params=[nginx, haproxy], ids=["nginx", "haproxy"])
def server(request, tmp_path_factory, site):
    with serving(request.param, tmp_path_factory.mktemp("server"), site) as server:
        yield server


def test_only_its_own_visitor_gets_in_with_a_pass_and_never_past_a_block(server):
    client, request = server.client, Request(url="/a.php")
    holder = with_a_pass(client, request)
    assert [client.action(holder._replace(url=url)) for url in ("/a", "/sure", "/blocked")] == [
        "allow",
        "allow",
        "block",
    ]
    cheats = [holder._replace(ip="192.0.2.2"), holder._replace(user_agent="Mozilla/5.1")]
    cheats += [holder._replace(ip=f"{request.ip}, 192.0.2.2"), holder._replace(host="other.example")]
    cheats += [
        request.having(Cookie=f"{name}={ip}")
        for name in ("tailsift", "tailsift_pass")
        for ip in (HOST, request.ip)
    ]
    cheats += [request.having(Cookie="tailsift_pass=9999999999." + "0" * 32)]
    cheats += [request.having(**{name: "/robots.txt"}) for name in ("X-Forwarded-Uri", "X-Tailsift-Action")]
    assert {client.action(each) for each in cheats} == {"challenge"}


def test_only_a_good_proof_is_answered_with_204(server):
    client = server.client
    proof = Request(url=proof_of(client.ask(Request()).body), method="POST")
    tries = [
        proof._replace(ip="192.0.2.2"),
        proof._replace(method="GET"),
        proof._replace(url="/.tailsift/pass"),
    ]
    assert [client.ask(each).status for each in (*tries, proof, proof)] == [400, 405, 400, 204, 400]


def test_the_work_grows_with_the_rules_evidence(server):
    pages = [server.client.ask(Request(url=url)).body for url in ("/", "/sure")]
    assert [re.search(rb'data-puzzle="\d+\.(\d+)', page)[1] for page in pages] == [b"14", b"17"]


def test_a_client_that_shows_no_page_gets_a_short_answer(server):
    git, reader = (
        Request(user_agent="git/2.39").having(Accept="*/*"),
        Request().having(Accept="application/rss+xml, text/html"),
    )
    for request in (git, reader, Request().having(**{"X-Requested-With": "XMLHttpRequest"})):
        status, headers, body = server.client.ask(request)
        assert (status, headers["retry-after"], headers["content-type"]) == (429, "60", "text/plain")
        assert re.fullmatch(rb"[\w .,:-]{50,200}", body)


def test_conventional_paths_are_never_challenged_and_hide_no_page(server):
    assert 429 not in [
        server.client.ask(Request(url=url)).status for url in ("/robots.txt?a", "/.well-known/a")
    ]
    hidden = [
        "/robots.txt/a",
        "/.well-known/../a",
        "/.well-known/%2e%2E/a",
        "/.tailsift/../a",
        "/a?/robots.txt",
    ]
    assert {server.client.action(Request(url=url)) for url in hidden} == {"challenge"}


def test_nothing_that_the_client_sent_is_in_the_page(server):
    evil = '"><evil>$host%[src]{{puzzle}}'
    page = server.client.ask(Request(evil, "/<evil>", "Mozilla/" + evil, evil))
    assert (page.status, page.headers["content-type"]) == (429, "text/html; charset=utf-8")
    assert b"evil" not in page.body


@pytest.mark.parametrize("kind", [nginx, haproxy], ids=["nginx", "haproxy"])
@pytest.mark.parametrize("hangs", [False, True])
def test_people_are_served_while_tailsift_is_down(kind, hangs, tmp_path, site):
    with socket.socket() as dead:
        dead.bind((HOST, 0))
        if hangs:
            dead.listen()
        with serving(kind, tmp_path, site, dead.getsockname()[1], patience=BRIEF_PATIENCE) as server:
            assert [server.client.action(Request(url=url)) for url in ("/a", "/blocked")] == [
                "allow",
                "block",
            ]


@pytest.mark.parametrize("kind", [nginx, haproxy], ids=["nginx", "haproxy"])
def test_the_longest_page_of_ones_own_gets_through(kind, tmp_path, site):
    (file := tmp_path / "page.html").write_text("{{challenge}}é$host%[src]".ljust(7999, "x"))
    gate = serve_gate(Settings(edge=EdgeSettings(challenge_page=str(file))))
    with serving(kind, tmp_path, site, gate) as server:
        assert (
            server.client.ask(Request())
            .body.decode()
            .endswith(file.read_text().removeprefix("{{challenge}}"))
        )


def test_nginx_keeps_its_own_rewrites_and_passwords(tmp_path):
    (tmp_path / "passwords").write_text("a:{PLAIN}b\n")
    own = f"""rewrite ^ /app$uri;
        location /app/private {{ {ASKS}
            auth_basic on; auth_basic_user_file passwords; try_files /nothing @page; }}"""
    with Nginx(tmp_path, server=own).serving(nginx.write(RULES, Options()).text) as client:
        holder = with_a_pass(client, Request())
        assert [client.ask(holder._replace(url=url)).status for url in ("/a", "/private")] == [200, 401]


def test_explain_takes_the_pages_reference(tmp_path, site, tailsift):
    with serving(nginx, tmp_path, site) as server:
        server.client.ask(Request("2001:db8::7", "/robots.txt"))
        pages = [server.client.ask(Request(f"2001:db8::{n}", f"/page{n}")).body.decode() for n in (6, 7, 8)]
    result = tailsift("explain", re.search(r"ref-[\w-]+", pages[1])[0], "access.log")
    assert "GET /page7 429" in result.stdout, result.output
    assert "no refused request" in tailsift("explain", "ref-00000000-00000000", "access.log").stderr


@pytest.fixture(scope="module")
def browser():
    """Under a name that is not localhost, plain http is no secure context."""
    with sync_playwright() as playwright:
        names = f"--host-resolver-rules=MAP *.test {HOST}, MAP * ~NOTFOUND"
        flags = ["--disable-gpu", "--no-proxy-server", names, *OFFLINE]
        yield playwright.chromium.launch(executable_path=program("chromium"), args=flags)


@contextlib.contextmanager
def tab(browser, **options):
    """`seen` has the method, path and status of each request."""
    with contextlib.closing(browser.new_context(**options)) as context:
        page = context.new_page()
        page.seen = []

        def note(answer):
            if "favicon" not in (path := re.sub(r"^http://site.test:\d+|\?.*", "", answer.url)):
                page.seen.append(f"{answer.request.method} {path} {answer.status}")

        page.on("response", note)
        yield page


def test_chromium_passes_once_for_a_whole_visit(server, browser):
    with tab(browser) as page:
        page.goto(f"http://site.test:{server.port}/a", wait_until="commit")
        page.get_by_text("served a").wait_for()
        assert page.evaluate("[crypto.subtle, document.cookie.includes('pass')]") == [None, False]
        for name in ("a1", "a11"):
            page.wait_for_load_state()
            page.get_by_text("next").click()
            page.wait_for_url(f"**/{name}")
        assert page.evaluate("fetch('/data').then(answer => answer.status)") == 200
        visit = [f"GET /{name}{ending} 200" for name in ("a", "a1", "a11") for ending in ("", ".css")]
        assert page.seen == ["GET /a 429", "POST /.tailsift/pass 204", *visit, "GET /data 200"]
        page.context.clear_cookies()
        assert page.evaluate("fetch('/data').then(answer => answer.text())").startswith(
            "This site is checking"
        )


@pytest.mark.parametrize("host", ["site.test", "elsewhere.test"])
def test_a_form_that_is_posted_first_keeps_its_body(server, browser, host):
    with tab(browser) as page:
        page.goto(f"http://{host}:{server.port}/robots.txt")
        action = f"http://site.test:{server.port}/order"
        page.set_content(
            f'<form method=post action="{action}"><button name=said value="two teas">Go</button></form>'
        )
        page.get_by_text("Go").click()
        page.get_by_text("served order two teas").wait_for()
        assert [each for each in page.seen if "POST" in each] == [
            "POST /order 429",
            "POST /.tailsift/pass 204",
            "POST /order 200",
        ]


def test_without_javascript_a_person_follows_three_steps(server, browser, monkeypatch):
    monkeypatch.setattr(passes, "WAIT_SECONDS", 0)
    agent = {
        "user_agent": "Mozilla/5.0",
        "extra_http_headers": {"X-Forwarded-For": f"2001:db8:{server.port:x}::1"},
    }
    with tab(browser, java_script_enabled=False, **agent) as page:
        page.goto(f"http://site.test:{server.port}/a")
        nodes = page.context.new_cdp_session(page).send("Accessibility.getFullAXTree")["nodes"]
        tree = {(node["role"]["value"], node["name"]["value"]) for node in nodes if not node["ignored"]}
        assert {("main", ""), ("heading", "One moment"), ("status", ""), ("button", "Ask for a pass")} <= tree
        page.keyboard.press("Tab")
        # A 204 aborts the form's navigation. A reload that began before then would take that for its own end.
        with page.expect_event("requestfailed", lambda request: request.method == "POST"):
            page.keyboard.press("Enter")
        until(page.context.cookies, "the pass", 10)
        page.reload()
        assert page.locator("h1").inner_text() == "served a"


def test_a_pass_that_never_holds_ends_in_a_message_and_not_a_loop(server, browser):
    with tab(browser) as page:
        page.route("**/.tailsift/pass?*", lambda route: route.fulfill(status=400))
        page.goto(f"http://site.test:{server.port}/a", wait_until="commit")
        page.get_by_role("status").get_by_text("not accepted").wait_for()
        assert page.seen.count("GET /a 429") == 5
