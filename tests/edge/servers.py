"""Real web servers on loopback, set up from deploy/edge, and a client that sends any bytes."""

import contextlib
import functools
import hashlib
import importlib
import itertools
import os
import re
import shutil
import socket
import subprocess
import time
from typing import NamedTuple

import pytest

from tailsift.edge.challenge.gate import Gate
from tailsift.edge.checking.answers import gate_routes
from tailsift.edge.checking.protocol import CheckProtocol
from tailsift.service.listeners import Listener, in_background
from tailsift.settings import Settings
from tailsift.settings.proxies import ProxySettings
from tests.broker import HOST, free_ports
from tests.conftest import ROOT

DEPLOY = ROOT / "deploy" / "edge"
ASKS, NESTED = (f"include {DEPLOY}/nginx-{name}.conf;" for name in ("location", "nested"))
CHECKS = "set $tailsift_check /auth-request;"
ACTIONS = {200: "allow", 429: "challenge", 403: "block"}
# The seconds that a server waits for tailsift. A test in which tailsift hangs has to sit them out.
PATIENCE, BRIEF_PATIENCE = 8, 1


def lacking(what):
    pytest.skip(f"needs {what}, which .ci/run installs")


def program(name):
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") or lacking(name)


def library(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        lacking(name)


def until(condition, what, patience=60):
    deadline = time.monotonic() + patience
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return result


def listens(port):
    with contextlib.suppress(ConnectionRefusedError), socket.create_connection((HOST, port)):
        return True


class Request(NamedTuple):
    ip: str = "192.0.2.1"
    url: str = "/"
    user_agent: str = "Mozilla/5.0"  # empty leaves the header out
    referer: str = ""
    method: str = "GET"
    protocol: str = "HTTP/1.1"
    host: str = "example.com"
    more: tuple = ()  # of headers, each a name and a value

    def wire(self):
        headers = {"Host": self.host, "X-Forwarded-For": self.ip, "User-Agent": self.user_agent}
        headers |= {"Referer": self.referer, "Connection": "keep-alive", **dict(self.more)}
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items() if value)
        return f"{self.method} {self.url} {self.protocol}\r\n{lines}\r\n".encode(errors="surrogateescape")

    def having(self, **headers):
        return self._replace(more=(*self.more, *headers.items()))


class Answer(NamedTuple):
    status: int
    headers: dict
    body: bytes


class Client(contextlib.AbstractContextManager):
    def __init__(self, port):
        self._port, self._stream = port, None

    def __exit__(self, *_):
        if self._stream:
            self._stream.close()
        self._stream = None

    def ask(self, request):
        is_reused = self._stream is not None
        if not is_reused:
            with socket.create_connection((HOST, self._port), timeout=10) as connection:
                self._stream = connection.makefile("rwb")
        first = b""
        with contextlib.suppress(ConnectionError):
            self._stream.write(request.wire())
            self._stream.flush()
            first = self._stream.readline()
        if not first:  # as a server that reloads closes idle connections
            self.__exit__()
            assert is_reused, f"no answer to {request}"
            return self.ask(request)
        lines = (line.decode().partition(":") for line in iter(lambda: self._stream.readline().strip(), b""))
        headers = {}
        for name, _, value in lines:
            headers[name.lower()] = "\n".join([*headers.get(name.lower(), "").splitlines(), value.strip()])
        body = self._stream.read(0 if request.method == "HEAD" else int(headers.get("content-length", 0)))
        is_chunked = "transfer-encoding" in headers and request.method != "HEAD"
        while is_chunked and (chunk := self._stream.read(int(self._stream.readline(), 16) + 2)[:-2]):
            body += chunk
        if headers.get("connection") == "close" or first.startswith(b"HTTP/1.0"):
            self.__exit__()
        return Answer(int(first.split()[1]), headers, body)

    def action(self, request):
        """Or the status, if the server would not take the request."""
        status = self.ask(request).status
        return ACTIONS.get(status, status)


def proof_of(page):
    """The URL to which the page's script would post."""
    puzzle = re.search(rb'data-puzzle="(.*?)"', page)[1].decode()
    _, bits, _, signature = puzzle.split(".")
    hashes = (hashlib.sha256(f"{signature}{answer}".encode()).hexdigest() for answer in itertools.count())
    answer = next(at for at, each in enumerate(hashes) if int(each, 16) < 2 ** (256 - int(bits)))
    return f"/.tailsift/pass?puzzle={puzzle}&answer={answer}"


def with_a_pass(client, request):
    """The request, once its challenge has been solved."""
    page = client.ask(request)
    assert (page.status, page.headers["cache-control"]) == (429, "no-store")
    given = client.ask(request._replace(url=proof_of(page.body), method="POST"))
    assert given.status == 204, given
    return request.having(Cookie="a=b; " + given.headers["set-cookie"].partition(";")[0])


def serve_gate(settings):
    """What `tailsift challenge` serves, in this process. It gives the port."""
    routes, (port,) = gate_routes(Gate("s" * 32, settings)), free_ports(1)
    in_background(Listener((HOST, port)).serve(functools.partial(CheckProtocol, routes)))
    return port


@functools.cache
def shared_gate():
    return serve_gate(Settings(proxies=ProxySettings(trusted=(HOST,))))


def patient(name, folder=DEPLOY, seconds=PATIENCE):
    """A file of deploy/edge, but for its 100 ms, which a busy machine would miss, and so serve a request."""
    return with_patience((folder / name).read_text(), seconds)


def with_patience(text, seconds=PATIENCE):
    text = text.replace("lb_try_duration 1s", "lb_try_duration 5s")
    text = re.sub(r"(proxy_read_timeout|timeout server) 2s", rf"\1 {PATIENCE}s", text)  # for a proof
    return text.replace("100ms", f"{seconds}s").replace("settimeout(0.1)", f"settimeout({seconds})")


@contextlib.contextmanager
def running(command, log, port=None, **options):
    with (
        log.open("wb") as output,
        subprocess.Popen(command, stdout=output, stderr=output, **options) as process,
    ):
        try:
            until(lambda: not port or listens(port) or process.poll() is not None, f"{command[0]} to listen")
            assert process.poll() is None, log.read_text()
            yield process
        finally:
            process.terminate()
            try:
                process.wait(20)
            finally:
                process.kill()


class Nginx:
    """With `realip`, it takes the client from X-Forwarded-For. `site` replaces the usual locations."""

    def __init__(self, folder, *, realip=True, http="", server="", site="", check=None, patience=PATIENCE):
        self.folder, self.export, self.log = folder, folder / "tailsift.conf", folder / "access.log"
        (self.port,) = free_ports(1)
        self.command = [program("nginx"), "-p", str(folder), "-c", "nginx.conf", "-e", "stderr"]
        temporary = "".join(
            f"{kind}_temp_path .;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        (folder / "server.conf").write_text(patient("nginx-server.conf", seconds=patience))
        upstream = (DEPLOY / "nginx-http.conf").read_text().replace("9465", str(check or shared_gate()))
        (folder / "http.conf").write_text(upstream)
        usual = f"""
            include server.conf;
            add_header X-Rules $tailsift_rules always;
            {server}
            location / {{ {ASKS} try_files /nothing @page; }}"""
        (folder / "nginx.conf").write_text(f"""
            daemon off; pid nginx.pid; error_log stderr warn; {"user root;" * (os.getuid() == 0)} events {{}}
            http {{
                {temporary} keepalive_requests 1000000; access_log access.log;
                {f"set_real_ip_from {HOST}; real_ip_header X-Forwarded-For;" * realip}
                include tailsift.conf;
                include http.conf;
                {http}
                server {{
                    listen {HOST}:{self.port};
                    {site or usual}
                    location @page {{ return 200 served; }}
                }}
            }}""")

    @contextlib.contextmanager
    def serving(self, export=None):
        if export is not None:
            self.export.write_text(export)
        with running(self.command, self.folder / "nginx.out", self.port), Client(self.port) as client:
            yield client

    @property
    def said(self):
        return (self.folder / "nginx.out").read_text(errors="replace")


class Haproxy:
    def __init__(self, folder, check=None, site=None, config=None, patience=PATIENCE):
        self.folder, (self.port,) = folder, free_ports(1)
        shipped = (config or patient("haproxy.cfg")).replace("bind :80", f"bind {HOST}:{self.port}")
        shipped = shipped.replace("9465", str(check or shared_gate())).replace("/etc/haproxy", str(folder))
        (folder / "haproxy.lua").write_text(
            patient("haproxy.lua", folder if config and "lua" in config else DEPLOY, patience)
        )
        backend = f"server one {HOST}:{site}" if site else "http-request return status 200"
        (folder / "haproxy.cfg").write_text(
            "global\n  nbthread 1\n  maxconn 64\n  log stderr local0 err\n"
            + shipped.replace("server one 127.0.0.1:8080", backend)
        )

    @contextlib.contextmanager
    def serving(self, export=None):
        if export is not None:
            (self.folder / "tailsift.cfg").write_text(export)
        command = [program("haproxy"), "-db", "-f", "tailsift.cfg", "-f", "haproxy.cfg"]
        with (
            running(command, self.folder / "haproxy.out", self.port, cwd=self.folder),
            Client(self.port) as client,
        ):
            yield client

    @property
    def said(self):
        return (self.folder / "haproxy.out").read_text(errors="replace")
