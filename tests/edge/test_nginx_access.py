"""tailsift's files let nobody into a real nginx whom the site would refuse."""

import socket
import subprocess

import pytest

from tailsift.edge.exports import nginx
from tailsift.edge.exports.common import Options
from tailsift.settings import Settings
from tailsift.settings.proxies import ProxySettings
from tests.broker import HOST
from tests.edge.samples import rule
from tests.edge.servers import ASKS, CHECKS, NESTED, Nginx, Request, serve_gate, with_a_pass

EXPORT = nginx.write([rule(("user_agent", "contains", ["suspect"]), action="challenge")], Options()).text
SUSPECT, PASSWORD = Request(user_agent="Mozilla/5.0 suspect"), "Basic YTpi"
SERVE, LOGIN = "try_files /nothing @page;", "auth_basic on; auth_basic_user_file passwords;"
SITE = f"""
    location /either {{ satisfy any; allow 10.0.0.1; deny all; {LOGIN} {SERVE} }}
    location /listed {{ satisfy any; allow 10.0.0.1; deny all; {SERVE} }}
    location /both {{ {ASKS} allow 10.0.0.1; deny all; {LOGIN} {SERVE} }}
    location /own {{ auth_request /no; {SERVE} }}
    location = /no {{ return 401; }}
    location /hidden {{ {ASKS} internal; {SERVE} }}
    location /round {{ {ASKS} try_files /nothing @round; }}
    location @round {{ rewrite ^ /in/either last; }}
    location /in {{
        {ASKS} try_files /nothing /in/either;
        location /in/either {{ satisfy any; allow 10.0.0.1; deny all; {LOGIN} {SERVE} }}
        location /in/listed {{ satisfy any; allow 10.0.0.1; deny all; {SERVE} }}
        location /in/own {{ auth_request /no; {SERVE} }}
        location /in/open {{ {NESTED} {SERVE} }}
    }}"""
# For a stranger, for a stranger with the password, and for the listed address.
STATUSES = {
    **dict.fromkeys(["/either", "/in/either", "/in", "/round"], (401, 200, 200)),
    **dict.fromkeys(["/listed", "/in/listed"], (403, 403, 200)),
    **dict.fromkeys(["/own", "/in/own"], (401, 401, 401)),
    **dict.fromkeys(["/", "/in/open"], (200, 200, 200)),
    "/both": (403, 403, 401),
    "/hidden": (404, 404, 404),
}


def statuses(client, stranger, listed):
    visitors = (stranger, stranger.having(Authorization=PASSWORD), listed)
    return {url: tuple(client.ask(each._replace(url=url)).status for each in visitors) for url in STATUSES}


@pytest.mark.parametrize("check", ["", "set $tailsift_check /rules-only;"], ids=["rules", "check"])
def test_neither_a_yes_nor_a_pass_stands_in_for_the_sites_own_conditions(tmp_path, check):
    (tmp_path / "passwords").write_text("a:{PLAIN}b\n")
    with Nginx(tmp_path, server=check + SITE).serving(EXPORT) as client:
        assert statuses(client, Request(), Request("10.0.0.1")) == STATUSES
        holders = [with_a_pass(client, each) for each in (SUSPECT, SUSPECT._replace(ip="10.0.0.1"))]
        assert statuses(client, *holders) == STATUSES
        assert client.action(SUSPECT._replace(url="/in/open")) == "challenge"


def test_nor_does_a_tailsift_that_is_down(tmp_path):
    (tmp_path / "passwords").write_text("a:{PLAIN}b\n")
    with socket.socket() as closed:
        closed.bind((HOST, 0))
        site = f"{CHECKS} {SITE}"
        with Nginx(tmp_path, server=site, check=closed.getsockname()[1]).serving(EXPORT) as client:
            assert statuses(client, SUSPECT, SUSPECT._replace(ip="10.0.0.1")) == STATUSES


@pytest.mark.parametrize(
    "conflict",
    [
        {"http": "auth_request /who;"},
        {"server": "auth_request /who;"},
        {"server": f"location /a {{ {ASKS} auth_request /who; }}"},
        {"server": f"location /a {{ {ASKS} satisfy any; }}"},
        {"server": f"location /a {{ {ASKS} location /a/b {{ {NESTED} satisfy any; }} }}"},
    ],
)
def test_nginx_refuses_a_configuration_in_which_they_would(tmp_path, conflict):
    server = Nginx(tmp_path, **conflict)
    server.export.write_text(EXPORT)
    assert (
        "directive is duplicate"
        in subprocess.run([*server.command, "-t"], capture_output=True, text=True).stderr
    )


def test_the_error_log_says_why_a_location_that_only_inherits_the_question_refuses(tmp_path):
    site = f"location /a {{ {ASKS} limit_except GET {{ allow all; }} {SERVE} location /a/new {{ {SERVE} }} }}"
    server = Nginx(tmp_path, server=f"log_not_found off; {site}")
    with server.serving(EXPORT) as client:
        requests = [Request(url="/a"), Request(url="/a/new"), Request(url="/a", method="DELETE")]
        assert [client.ask(each).status for each in requests] == [200, 403, 403]
    errors = [line for line in server.said.splitlines() if "[error]" in line and "nginx-nested.conf" in line]
    assert ["GET /a/new " in errors[0], "DELETE /a " in errors[1], len(errors)] == [True, True, 2]


def test_a_pass_is_bound_to_the_client_that_proxies_header_names_with_no_edit(tmp_path):
    proxies = ProxySettings(trusted=(HOST,), header="X-Visitor")
    export = nginx.write(
        [rule(("user_agent", "contains", ["suspect"]), action="challenge")], Options(proxies)
    )
    server = Nginx(tmp_path, realip=False, check=serve_gate(Settings(proxies=proxies)))
    with server.serving(export.text) as client:
        holder = with_a_pass(client, SUSPECT.having(**{"X-Visitor": "198.51.100.1"}))
        assert client.action(holder._replace(ip="192.0.2.99")) == "allow"
        assert client.action(holder.having(**{"X-Visitor": "198.51.100.2"})) == "challenge"


def test_a_location_is_closed_if_its_server_has_lost_its_include(tmp_path):
    """The site's own page would answer in tailsift's place, and so overrule the site's `auth_request`."""
    other = f"""}} server {{ listen {HOST}:PORT; server_name other.example; auth_request /no;
        location / {{ {ASKS} {SERVE} }} location @page {{ return 200; }} }} server {{ listen {HOST}:PORT;"""
    server = Nginx(tmp_path, server=f"location /a {{ {ASKS} }} {other}")
    main = tmp_path / "nginx.conf"
    main.write_text(main.read_text().replace("PORT", str(server.port)))
    with server.serving(EXPORT) as client:
        assert client.ask(Request(host="other.example")).status == 500
