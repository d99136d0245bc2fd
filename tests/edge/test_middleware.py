"""The middleware in real Starlette and Flask apps, on their own servers."""

import asyncio
import contextlib
import os
import random
import signal
import socket
import threading
import time

import flask
import pytest
import uvicorn
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route
from werkzeug.middleware.proxy_fix import ProxyFix
from werkzeug.serving import make_server

from tailsift import ASGIMiddleware, InlineCheck, Rules, TailsiftError, WSGIMiddleware
from tests.broker import HOST, free_ports
from tests.edge.live import as_sent, coming, results
from tests.edge.samples import CLIMBING, UNDER_API, action_of, hostile_case, rule, sparing_api
from tests.edge.servers import Client, Request, listens, until, with_a_pass

ROBOT = Request(user_agent="GPTBot/1.0")


@contextlib.contextmanager
def serving(run, stop, port):
    (thread := threading.Thread(target=run)).start()
    try:
        until(lambda: listens(port), "the app")
        with Client(port) as client:
            yield client
    finally:
        stop()
        thread.join()


def in_starlette(source, **options):
    async def page(request):
        return PlainTextResponse(request.scope["tailsift.action"])

    app, (port,) = Starlette(routes=[Route("/{path:path}", page, methods=["GET", "POST"])]), free_ports(1)
    app.add_middleware(ASGIMiddleware, source, **options)
    server = uvicorn.Server(uvicorn.Config(app, HOST, port, log_config=None, lifespan="on", ws="none"))
    return serving(server.run, lambda: setattr(server, "should_exit", True), port)


def in_flask(source, **options):
    app = flask.Flask(__name__)
    app.before_request(lambda: flask.request.environ["tailsift.action"])
    app.wsgi_app = ProxyFix(WSGIMiddleware(app.wsgi_app, source, **options))
    server = make_server(HOST, 0, app, threaded=True)
    return serving(lambda: server.serve_forever(0.01), server.shutdown, server.port)


@pytest.fixture(params=[in_starlette, in_flask])
def app(request):
    return request.param


def passes_the_challenge(client, request):
    assert client.action(request.having(Cookie=f"tailsift={request.ip}")) == "challenge"
    return client.ask(with_a_pass(client, request)).body == b"allow"


def test_it_enforces_rules_as_the_oracle_does(app):
    rules, requests = hostile_case(random.Random(0), 40)
    # A client escapes what is not ASCII in a URL, and these servers do not pass it on as it was sent.
    requests = [each for each in requests if each.url.isascii() and not each.url.startswith("//")]
    with app(Rules(rules), direct=True) as client:
        found = list(map(client.action, requests))
    assert found == [action_of(rules, each) for each in requests]
    assert set(found) == {"allow", "challenge", "block"}


def test_no_path_climbs_out_of_an_allowed_folder(app):
    with app(Rules([sparing_api()])) as client:
        assert [url for url in CLIMBING + UNDER_API if client.action(Request(url=url)) != "allow"] == CLIMBING


def test_a_pass_answers_a_challenge_but_not_a_block(app):
    rules = [rule(("path", "in", ["/a%20b"]), action="challenge"), rule(("query", "in", ["x"]), id="b")]
    with app(Rules(rules)) as client:
        assert passes_the_challenge(client, Request(url="/a%20b"))
        assert client.action(with_a_pass(client, Request(url="/a%20b"))._replace(url="/?x")) == "block"
        assert client.action(Request(url="http://example.com/a%20b")) == "challenge"


def test_a_proxys_protocol_is_not_taken_for_the_clients(app):
    with app(Rules([rule(("protocol", "in", ["HTTP/1.1"]))])) as client:
        assert client.action(Request()) == "allow"


def test_without_enforcing_it_tells_the_app(app):
    with app(Rules([rule(("method", "in", ["GET"]))]), enforce=False) as client:
        assert client.ask(Request())[::2] == (200, b"block")


def test_it_asks_the_check_and_serves_everyone_while_that_hangs(app, watch):
    scraper = [each | {"protocol": ""} for each in coming("scraper")]
    suspect = as_sent(scraper[results(watch.port, scraper).index("challenge")])
    with app(InlineCheck(watch.port, timeout_seconds=1)) as client:
        assert client.action(as_sent(coming("person")[0])) == "allow"
        assert client.action(ROBOT._replace(user_agent="GPTBot/1 \udcff" + "a" * 30_000)) == "block"
        assert passes_the_challenge(client, suspect)
        watch.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, watch.pid, os.WSTOPPED)  # a signal takes a moment to reach every thread
        try:
            started = time.monotonic()
            assert {client.action(ROBOT) for _ in range(20)} == {"allow"}
            assert time.monotonic() - started < 10  # one request waited, and not all twenty
        finally:
            watch.send_signal(signal.SIGCONT)
        until(lambda: client.action(ROBOT) == "block", "the check to be asked again", 10)


def test_a_control_character_does_not_get_a_request_past_the_check(watch):
    request = {"ip": "192.0.2.1", "url": "/", "user_agent": "GPTBot/1.0 \x01\r\nA: b"}
    assert InlineCheck(watch.port, timeout_seconds=5).action(request) == "block"


def test_it_serves_everyone_while_the_check_is_down(app, caplog):
    with socket.socket() as closed:
        closed.bind((HOST, 0))
        with app(InlineCheck(closed.getsockname()[1])) as client:
            assert [client.action(ROBOT._replace(method=each)) for each in ("GET", "POST")] == ["allow"] * 2
    assert caplog.text.count("does not answer") == 1


def test_a_refusal_from_some_other_server_blocks_nobody():
    server = make_server(HOST, 0, flask.Response(status=403))
    with serving(lambda: server.serve_forever(0.01), server.shutdown, server.port):
        assert InlineCheck(server.port, timeout_seconds=5).action({"ip": "192.0.2.1", "url": "/"}) == "allow"


def test_a_websocket_is_refused_before_the_app_sees_it():
    sent, scope = asyncio.Queue(), {"type": "websocket", "path": "/é", "headers": []}
    asyncio.run(ASGIMiddleware(None, Rules([rule(("path", "in", ["/%C3%A9"]))]))(scope, None, sent.put))
    assert sent.get_nowait() == {"type": "websocket.close"}


def test_a_wrong_source_is_refused_at_once():
    with pytest.raises(TailsiftError, match="Rules or an InlineCheck"):
        WSGIMiddleware(None, "rules.jsonl")
    with pytest.raises(TailsiftError, match="HOST:PORT"):
        InlineCheck("http://localhost:9465")
