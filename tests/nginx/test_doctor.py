"""`tailsift doctor`, on real nginx with the one `watch` that setup's unit names."""

import contextlib
import json
import subprocess
import time
from pathlib import Path

import pytest

from tailsift.edge.exports.snippets import snippets_of
from tailsift.nginx import own_files
from tailsift.nginx.doctor import Doctor
from tests.broker import HOST, free_ports
from tests.edge.servers import ASKS, DEPLOY, program, until, with_patience
from tests.invoking import invoke
from tests.nginx.machine import Machine

SHOP = "server {\n    LISTEN;\n    server_name shop.example;\n    access_log logs/shop.log;\n}\n"


def patient_snippets(*arguments):
    return {name: with_patience(text) for name, text in snippets_of(*arguments).items()}


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    folder, (port,) = tmp_path_factory.mktemp("m"), free_ports(1)
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", folder / "key"]
    command = [program("openssl"), "req", "-x509", *key, "-subj", "/CN=x", "-out", folder / "certificate"]
    subprocess.run(command, check=True, capture_output=True)
    secure = f"""server {{ listen {HOST}:{port} ssl proxy_protocol; server_name *.secure.example;
        ssl_certificate FOLDER/certificate; ssl_certificate_key FOLDER/key; }}"""
    machine = Machine(folder, {"shop": SHOP, "secure": secure})
    with machine.serving() as machine.nginx, pytest.MonkeyPatch.context() as patch:
        # Doctor reports a check that is late. It would also report an edit to the files that setup writes.
        patch.setattr(own_files, "snippets_of", patient_snippets)
        machine.setup("--write", "--set=edge.check_ms=8000")
        with machine.watching() as machine.watch:
            yield machine


@contextlib.contextmanager
def edited(machine, name, old, new):
    machine.edit(name, old, new)
    try:
        yield
    finally:
        machine.edit(name, new, old)


def enforcement(machine):
    return json.loads((machine.state / "status.json").read_text())["enforcement"]


def test_it_counts_and_then_enforces_with_no_edit(machine, monkeypatch):
    faults, said = machine.doctor("--wait=60")
    assert faults == []
    assert said.count("logged, judged, and a blocked request is served") == 2, said
    machine.setup("--enforce", "--write")
    until(lambda: enforcement(machine) == "on", "watch to read its settings")
    faults, said = machine.doctor("--wait=60")
    assert faults == []
    assert said.count("a blocked request is refused") == 2
    assert "nginx has loaded the latest export" in said
    monkeypatch.setattr("tailsift.cli.operate.SERVICE_STATE", machine.state)
    assert "no corrections" in invoke("corrections").output


def test_an_export_that_nginx_never_loaded_and_a_proxys_addresses(machine, monkeypatch):
    def is_loaded(doctor, *arguments, real=Doctor._is_loaded):
        """Only this wait is meant to run out. Until doctor's rule is exported, nginx has the latest."""
        with monkeypatch.context() as patch:
            patch.setattr(doctor, "_patience", 2)
            return real(doctor, *arguments)

    monkeypatch.setattr(Doctor, "_is_loaded", is_loaded)
    machine.setup("--enforce", "--write")
    until(lambda: enforcement(machine) == "on", "watch to read its settings")
    for _ in range(25):
        machine.ask("shop.example")
    # nginx's test takes no port, so only the running server finds that this one is in use.
    with edited(
        machine, "sites-available/shop", "server_name", f"listen {HOST}:{machine.check_port}; server_name"
    ):
        faults, _ = machine.doctor("--wait=60")
    assert any("nginx has not loaded" in each for each in faults), faults
    assert any("come from a proxy or CDN" in each and "--trust private" in each for each in faults), faults


def test_a_clock_that_is_off_and_a_site_that_is_not_logged(machine):
    machine.setup("--count-only", "--write")
    until(lambda: enforcement(machine) == "count-only", "watch to read its settings")
    late = time.strftime("%FT%TZ", time.gmtime(time.time() - 3600))
    with (
        edited(machine, "tailsift/http.conf", "$msec", late),
        edited(machine, "sites-available/shop", f"include {machine.conf}/tailsift/log.conf;", "# gone"),
    ):
        subprocess.run([*machine.command, "-s", "reload"], check=True)
        until(lambda: reloaded(machine), "nginx to reload")
        faults = "\n".join(machine.doctor("--wait=1")[0])
    assert "shop.example" in next(each for each in faults.splitlines() if "was not logged" in each)
    assert "its log's clock is 3,6" in faults
    assert "Things have changed since setup" in faults


def reloaded(machine):
    """Whether only one worker is left, which does not log the shop. An old one goes on for a while."""
    workers, size = children_of(machine.nginx), machine.log.stat().st_size
    for _ in range(2):  # A worker logs one request before it answers the next.
        machine.ask("shop.example")
    return len(workers) == 1 and children_of(machine.nginx) == workers and machine.log.stat().st_size == size


def children_of(process):
    found = set()
    for folder in Path("/proc").iterdir():
        with contextlib.suppress(OSError):  # A process may end meanwhile.
            if folder.name.isdigit() and b"\nPPid:\t%d\n" % process.pid in (folder / "status").read_bytes():
                found.add(folder.name)
    return found


def by_hand(folder, server, http=""):
    """As the manual has it."""
    http = f"access_log logs/access.log; include {DEPLOY}/nginx-http.conf; include tailsift.conf; {http}"
    includes = f"include {DEPLOY}/nginx-server.conf;"
    site = f"server {{ LISTEN; server_name a.example; {includes} location / {{ {ASKS} }} {server} }}"
    machine = Machine(folder, {"a": site}, http)
    (folder / "rules").touch()
    machine.write("tailsift.conf", invoke("export", "nginx", folder / "rules").stdout)
    return machine


HITS = "log_format hits '$tailsift_action'; access_log logs/hits.log hits if=$tailsift_action;"


@pytest.mark.parametrize(
    ("server", "http", "expected"),
    [
        (f"location /x {{ {ASKS} location /x/y {{ }} }}", "", "Include nginx-nested.conf"),
        (f"location /x {{ {ASKS} limit_except GET {{ allow ::1; deny all; }} }}", "", "refuses everyone"),
        (f"location /x {{ {ASKS} location /x/y {{ satisfy any; }} }}", "", "Put `auth_request off;`"),
        ("", "satisfy any;", "overrides the `satisfy any` at"),
        (
            f"location /x {{ auth_request /who; location /x/y {{ {ASKS} }} }}",
            "",
            "overrides the auth_request at",
        ),
        (
            f"}} server {{ LISTEN; rewrite ^/a /b last; include {DEPLOY}/nginx-server.conf;",
            "",
            "before the",
        ),
        ("} server { LISTEN; auth_request /.tailsift/check;", "", "an older tailsift's files"),
        (f"}} server {{ LISTEN; location / {{ {ASKS} }}", "", "lacks nginx-server.conf"),
        (f"location /x {{ {ASKS} error_page 404 /y; }}", "", "401 in place of the challenge"),
        ("", "error_page 404 /y;", "error_page hides the one at"),
        ("access_log logs/own.log;", HITS, "seems that nobody is hit"),
        (
            f"location /x {{ {ASKS} limit_except GET {{ deny all; }}"
            " location /x/y { auth_request off; satisfy any; } }",
            HITS,
            None,
        ),
    ],
)
def test_it_names_the_traps_of_a_setup_by_hand(tmp_path, server, http, expected):
    *faults, last = by_hand(tmp_path, server, http).doctor()[0]
    assert "nginx is not running" in last
    assert [expected in each for each in faults] == [True] * bool(expected)


def test_it_notes_where_an_applications_401_page_is_replaced(tmp_path):
    machine = by_hand(tmp_path, "location /x { fastcgi_pass unix:/app; fastcgi_intercept_errors on; }")
    assert "replaces the application's, because of `fastcgi_intercept_errors on`" in machine.doctor()[1]


def test_it_names_an_include_that_is_missing(tmp_path):
    machine = by_hand(tmp_path, "")
    machine.edit("sites-available/a", ASKS, "")
    assert "An include of nginx-location.conf is missing" in machine.doctor()[0][0]


def test_it_explains_a_reload_that_fails_once_the_includes_are_removed(tmp_path):
    machine = by_hand(tmp_path, "", "log_format results '$tailsift_result';")
    machine.write("sites-available/a", "server { LISTEN; }")
    assert "nginx passes its test" in machine.doctor()[1]
    machine.edit("nginx.conf", f"include {DEPLOY}/nginx-http.conf;", "")
    fault = machine.doctor()[0][0]
    assert all(
        words in fault for words in ('unknown "tailsift_result"', "so does enforcement", "tailsift pause")
    )
