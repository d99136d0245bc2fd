"""`tailsift setup nginx` on real nginx: what it writes, what it leaves as it was, and undoing it."""

import base64
import os
import random
import re
import subprocess
from pathlib import Path

import pytest

from tailsift.edge.exports import nginx as exports
from tailsift.edge.exports.common import Options
from tailsift.errors import TailsiftError
from tailsift.nginx import applying, service
from tailsift.nginx.config import Config
from tailsift.nginx.edits import Insertion, with_includes, without_includes
from tailsift.nginx.program import Nginx
from tests.broker import HOST
from tests.edge.samples import rule
from tests.edge.servers import program, shared_gate, until
from tests.nginx.machine import Machine

HTTP = """\
\taccess_log logs/access.log;
\terror_page 404 /missing.html;
\tmap_hash_bucket_size 128;"""
SHOP = """\
# The shop { is here }, caf\udce9.\r
server {  # a comment\r
    LISTEN;\r
    server_name shop.example;\r
    access_log logs/shop.log;\r
    location /admin { satisfy any; deny all; auth_basic x; auth_basic_user_file FOLDER/users; }\r
    location /sso { auth_request /no; }\r
    location = /no { return 403; }\r
    location /pages { error_page 404 /other.html; access_log logs/pages.log; }\r
    location /quiet { access_log off; }\r
    location /deep { location /deep/a { } location /deep/b { satisfy any; } }\r
    location /dav { limit_except PUT { auth_basic x; auth_basic_user_file FOLDER/users; } }\r
    location /login { auth_basic x; auth_basic_user_file FOLDER/users; error_page 401 /other.html; }\r
    location /api { proxy_pass http://unix:FOLDER/app:/; proxy_intercept_errors on; }\r
    location ~ "^/a{2}$" { set $x "}${host};"; return 200 $x; }\r
}"""
SITES = {
    "shop": SHOP,
    "wiki": "server{LISTEN;server_name wiki.example;try_files /index.html =404;"
    "error_page 401 404 /other.html;}",
    "staff": "server {\n\tLISTEN; server_name staff.example;\n\tsatisfy any; deny all;\n"
    "\tauth_basic x; auth_basic_user_file FOLDER/users;\n}\n",
    "old": "server { LISTEN; server_name old.example; return 301 http://shop.example; }\n"
    "server { listen unix:FOLDER/app; access_log off; return 401 'who are you'; }",
}
PASSWORD = (("Authorization", "Basic " + base64.b64encode(b"jo:secret").decode()),)


def new_machine(folder):
    machine = Machine(folder, SITES, HTTP)
    (folder / "users").write_text("jo:{PLAIN}secret\n")
    (folder / "www/deep").mkdir()
    for name in ("missing.html", "other.html", "admin", "sso", "login", "quiet", "dav", "deep/b"):
        (folder / "www" / name).write_text(name)
    return machine


@pytest.fixture
def machine(tmp_path_factory):
    return new_machine(tmp_path_factory.mktemp("m"))


def answers(machine, **fields):
    hosts = [f"{name}.example" for name in SITES]
    urls = ["/", "/absent", "/admin", "/sso", "/pages", "/quiet", "/login", "/api", "/aa"]
    urls += ["/deep/a", "/deep/b", "/dav"]
    found = {
        (host, url, bool(more)): machine.ask(host, url, more=more, **fields)
        for host in hosts
        for url in urls
        for more in ((), PASSWORD)
    }
    return {
        key: (each.status, each.body, each.headers.get("www-authenticate")) for key, each in found.items()
    }


def enforce_rules(machine):
    machine.setup("--write", f"--set=edge.check_listen={shared_gate()}")
    # The shared gate has no engine, so it answers the check as it does a request that a rule has matched.
    machine.edit("tailsift/server.conf", "/auth-request", "/rules-only")
    name = "tailsift/nginx-server.conf"
    machine.write(name, (machine.conf / name).read_text().replace("100ms", "5s"))
    rules = [
        rule(("user_agent", "contains", ["suspect"]), id="c", action="challenge"),
        rule(("user_agent", "contains", ["thief"]), id="b"),
    ]
    machine.state.mkdir(parents=True)
    (machine.state / "nginx-export.conf").write_text(exports.write(rules, Options()).text)


APP = "proxy_pass http://unix:FOLDER/app;"
# For each, its lines, the URLs at which a suspect is challenged, and those at which it is not.
COMMON_SITES = {
    "debian": ("index index.html; location / { try_files $uri $uri/ =404; }", "/ /absent /wp-admin", ""),
    "bare": ("root FOLDER/www; error_page 404 /other.html;", "/ /absent /a.css /wp-admin", ""),
    "blog": (
        rf"""index index.php; error_page 404 /other.html; rewrite ^/feed$ /index.php?feed=1 last;
        location = /other.html {{ internal; }}
        location / {{ try_files $uri $uri/ /index.php?$args; }}
        location ~ /\. {{ deny all; }}
        location ~ \.php$ {{ try_files $uri =404; {APP} }}
        location ~ ^/styles/(.*)$ {{ alias FOLDER/www/$1; error_page 404 = /index.php; }}
        location ^~ /wp-admin/ {{
            location ~ \.php$ {{ auth_basic x; auth_basic_user_file FOLDER/users; {APP} }}
            location /wp-admin/open {{ try_files /a.css =404; }}
        }}""",
        "/ /post?p=1 /feed /index.php /absent.php /styles/a.css /styles/b.css /wp-admin/open",
        "/.git/config /wp-admin/index.php",
    ),
    "proxy": (
        f"""error_page 502 = @down;
        location / {{ try_files $uri @app; }}
        location @app {{ {APP} }}
        location @down {{ return 503 later; }}
        location /v1/ {{ rewrite ^/v1(/.*) $1 break; {APP} }}
        location /gone/ {{ proxy_pass http://unix:FOLDER/gone; }}
        location /read/ {{ limit_except GET {{ deny all; }} {APP} }}
        location /write/ {{ limit_except GET {{ allow {HOST}; deny all; }} {APP} }}""",
        "/a.css /a%2Fb?c=%20 /v1/x /gone/ /read/",
        "/write/",
    ),
    "users": (r"server_name ~^(.+)\.example$; set $page $1; try_files /$page.html =404;", "", "/"),
}


def test_common_sites_answer_as_before_and_challenge_wherever_they_can(tmp_path_factory):
    sites = {
        name: f"server {{ LISTEN; {f'server_name {name}.example;' * (name != 'users')} {lines} }}"
        for name, (lines, _, _) in COMMON_SITES.items()
    }
    sites["app"] = 'server { listen unix:FOLDER/app; access_log off; return 200 "$request"; }'
    machine = Machine(folder := tmp_path_factory.mktemp("m"), sites)
    (folder / "users").write_text("jo:{PLAIN}secret\n")
    (folder / "www/wp-admin").mkdir()
    for name in ("other.html", "users.html", "a.css", "index.php"):
        (folder / "www" / name).write_text(name)
    places = {
        (f"{name}.example", url): url in asked.split()
        for name, (_, asked, spared) in COMMON_SITES.items()
        for url in f"{asked} {spared}".split()
    }

    def visits():
        ways = [{}, {"method": "POST"}, {"more": PASSWORD}]
        return [machine.ask(*place, **way)[::2] for place in places for way in ways]

    with machine.serving():
        before = visits()
    assert {status for status, _ in before} >= {200, 301, 401, 403, 404, 405, 503}
    said = machine.setup("--write")
    assert re.findall(r"Never challenged: location (\S+)", said) == ["/write/"]
    assert "left alone: it uses `$1`" in said
    assert ["no export" in each or "not running" in each for each in machine.doctor()[0]] == [True, True]
    with machine.serving():  # while tailsift has yet to start
        assert visits() == before
    enforce_rules(machine)
    with machine.serving():
        assert visits() == before
        assert {each: machine.ask(*each, user_agent="suspect").status == 429 for each in places} == places


def test_the_sites_answer_and_log_as_before_and_only_suspects_are_refused(machine):
    def lengths():
        return {log.name: len(log.read_bytes().splitlines()) for log in machine.log.parent.iterdir()}

    def logged():
        sizes = lengths()
        for log in machine.log.parent.iterdir():
            log.write_text("")
        return sizes

    with machine.serving():
        before = answers(machine)
    logs = logged()
    assert before["shop.example", "/api", False][:2] == (401, b"who are you")
    said = machine.setup("--write")
    enforce_rules(machine)
    with machine.serving():
        assert answers(machine) == before
        # nginx logs a request after it has answered, and to one log after another.
        until(lambda: sum(lengths().values()) >= 2 * sum(logs.values()), "the last lines")
        assert logged() == logs | {"tailsift.log": sum(logs.values())}
        suspects = answers(machine, user_agent="Mozilla/5.0 suspect")
        assert {machine.ask(f"{name}.example", user_agent="thief").status for name in ("shop", "staff")} == {
            403
        }
    challenged = {key[:2] for key, answer in suspects.items() if answer[0] == 429}
    assert {url for host, url in challenged if host == "shop.example"} == {
        "/",
        "/absent",
        "/pages",
        "/quiet",
        "/deep/a",
    }
    assert {host for host, _ in challenged} == {"shop.example", "wiki.example"}
    spared = [key for key in suspects if key[:2] not in challenged]
    # A suspect may get nginx's page for an error, since the site's own is itself checked.
    assert {key: suspects[key][::2] for key in spared} == {key: before[key][::2] for key in spared}
    machine.setup("--write")
    assert ["not running" in each for each in machine.doctor()[0]] == [True]
    for place in ("/admin", "/sso", "/login", "/api", "/deep/b", "/dav"):
        assert f"Never challenged: location {place} " in said
    assert "blocks only, and no challenges: it has `satisfy any`" in said
    assert "`access_log off`: location /quiet" in said


def test_nothing_is_written_until_told_and_undoing_restores_every_byte(machine):
    (machine.conf / "sites-available/shop").chmod(0o640)
    if os.getuid() == 0:
        os.chown(machine.conf / "sites-available/shop", 123, 456)
    before = machine.files()
    assert f"+    include {machine.conf}/tailsift/server.conf;" in machine.setup()
    assert (machine.files(), machine.root.exists(), machine.log.exists()) == (before, False, False)
    machine.setup("--write")
    assert machine.log.stat().st_mode & 0o777 == 0o640
    (copy,) = machine.root.glob("var/backups/tailsift/*/**/shop")
    assert copy.read_bytes() == before[machine.conf / "sites-available/shop"][0]
    after = machine.files()
    assert "No file needs to change" in machine.setup("--write")
    machine.setup("--undo")
    assert machine.files() == after != before
    machine.setup("--undo", "--write")
    assert machine.files() == before
    assert not list(machine.root.rglob("*.service"))
    assert "No file needs to change" in machine.setup("--undo", "--write")


def test_undoing_keeps_later_edits_and_reaches_a_disabled_site(machine):
    def change():
        machine.edit("sites-available/shop", "location /quiet", "location /new { }\n location /quiet")
        machine.edit("nginx.conf", "map_hash", "gzip on;\n\tmap_hash")
        (machine.conf / "sites-enabled/wiki").unlink()

    original = {path: path.read_bytes() for path in machine.conf.rglob("*") if path.is_file()}
    change()
    expected = machine.files()
    (machine.conf / "sites-enabled/wiki").symlink_to("../sites-available/wiki")
    for path, contents in original.items():
        path.write_bytes(contents)
    machine.setup("--write")
    change()
    machine.setup("--write")
    machine.setup("--undo", "--write")
    assert machine.files() == expected


def test_nginx_still_loads_without_the_sites_includes_and_undo_mends_a_half_removal(machine):
    before = machine.files()
    machine.setup("--write")
    for name in SITES:
        (machine.conf / "sites-available" / name).write_bytes(
            before[machine.conf / "sites-available" / name][0]
        )
    machine.edit("nginx.conf", f"include {machine.conf}/tailsift/export.conf;", "")
    assert subprocess.run([*machine.command, "-t", "-q"]).returncode == 0
    machine.edit("nginx.conf", f"include {machine.conf}/tailsift/http.conf;", "")
    assert subprocess.run([*machine.command, "-t", "-q"], capture_output=True).returncode == 1
    machine.setup("--undo", "--write")
    assert subprocess.run([*machine.command, "-t", "-q"]).returncode == 0


@pytest.mark.parametrize("fault", ["test", "reload", "disk"])
def test_a_failure_leaves_everything_as_it_was(machine, fault, monkeypatch):
    if fault == "test":
        machine.edit("sites-available/shop", "location /quiet", "location = /.tailsift/pass")
    elif fault == "reload":
        monkeypatch.setattr(Nginx, "is_running", lambda *_: True)
    else:
        machine.root.mkdir()
        (machine.root / "etc").touch()
    before = machine.files()
    said = machine.setup("--write", exit_code=1)
    assert {"test": "duplicate location", "reload": "nginx.pid", "disk": "Not a directory"}[fault] in said
    assert (machine.files(), machine.log.exists()) == (before, False)


def test_the_mode_changes_one_line_of_the_operators_settings(machine):
    settings = machine.root / "etc/tailsift/tailsift.toml"
    settings.parent.mkdir(parents=True)
    settings.write_text(
        '# mine\n[judge]\nharm = 0.02  # low\ncount_only = false # why\n[allow]\npaths = ["/a"]\n'
    )
    machine.setup("--write", "--trust=10.0.0.0/8", "--set=proxies.header=X-Real-IP")
    counting = settings.read_text()
    assert counting.startswith(
        '# mine\n[judge]\nharm = 0.02  # low\ncount_only = true # why\n[allow]\npaths = ["/a"]\n'
    )
    assert "$http_x_real_ip" in (machine.conf / "tailsift/http.conf").read_text()
    machine.setup("--write", "--enforce")
    assert "It enforces." in machine.setup("--write")
    assert settings.read_text() == counting.replace("true", "false")
    assert "did you mean judge.harm" in machine.setup("--set=judge.hram=1", exit_code=1)


def test_a_location_on_which_its_sites_disagree_is_not_challenged(tmp_path):
    site = "server { LISTEN; server_name NAME; MORE include shared; }"
    sites = {
        name: site.replace("NAME", name).replace("MORE", more)
        for name, more in {"a": "", "b": "auth_request /who;"}.items()
    }
    machine = Machine(tmp_path, sites)
    machine.write("shared", "location /x { error_page 404 /y; }")
    said = machine.setup("--write")
    assert re.search(
        r"a \(.*\): protected\n.*\n +Never challenged: location /x .* is shared with a site", said
    )
    assert "tailsift" not in (machine.conf / "shared").read_text()
    machine.edit("shared", "error_page 404 /y;", "proxy_pass http://unix:/app; proxy_intercept_errors on;")
    assert re.search(r"blocks only.*location /x .* is shared with a site", machine.setup("--write"))
    assert "tailsift" not in (machine.conf / "shared").read_text()


def test_a_password_that_is_added_after_setup_is_asked_for(machine):
    machine.setup("--write")
    guard = "satisfy any; deny all; auth_basic x; auth_basic_user_file FOLDER/users;"
    machine.edit("sites-available/shop", "location /quiet", f"location = / {{ {guard} }} location /quiet")
    with machine.serving():
        assert [machine.ask("shop.example", more=more).status for more in ((), PASSWORD)] == [401, 200]


def test_an_operator_can_accept_the_challenge_where_errors_are_intercepted(machine):
    machine.setup("--write")
    machine.edit("sites-available/shop", "proxy_pass", "error_page 401 = @tailsift_401; proxy_pass")
    assert "location /api" not in machine.setup("--write").partition("tailsift reads")[0]
    assert "first remove your own `error_page 401" in machine.setup("--undo", "--write", exit_code=1)


def test_a_setup_by_hand_is_not_doubled(machine):
    machine.edit("nginx.conf", "map_hash", f"upstream tailsift_check {{ server {HOST}:1; }} map_hash")
    assert "already set up by hand, as at" in machine.setup("--write", exit_code=1)


def test_systemd_accepts_the_unit_and_is_told_in_order(machine, monkeypatch):
    told = []
    monkeypatch.setattr(service, "uses_systemd", lambda _: True)
    monkeypatch.setattr(service, "check_installation", lambda: None)
    for module in (service, applying):
        monkeypatch.setattr(module, "run", lambda command: told.append(command[1]))
    machine.setup("--write")
    unit = machine.root / "etc/systemd/system/tailsift.service"
    verified = subprocess.run([program("systemd-analyze"), "verify", unit], capture_output=True, text=True)
    assert (verified.returncode, "tailsift.service" in verified.stderr) == (0, False), verified.stderr
    machine.setup("--write", "--enforce")
    machine.setup("--write", "--undo")
    started = ["daemon-reload", "enable"]
    assert told == [*started, "restart", *started, "reload-or-restart", "disable", "daemon-reload"]


def test_the_parser_finds_what_nginx_does(tmp_path):
    main = tmp_path / "nginx.conf"
    main.write_text(
        """a "b;\\"" 'c}' d#e ${f}g h}i; # j {\n k { if ($x = "y") { l; } }"""
        """ m_by_lua_block { s = "}" .. [[ } ]] -- it's }\n t = {} } include *.inc; include absent;"""
    )
    (tmp_path / "1.inc").write_text("\n\nn;")
    (tmp_path / ".2.inc").write_text("hidden;")
    found = list(Config(main).walk())
    assert [(each.name, each.line) for each in found] == [
        *(("a", 1), ("k", 2), ("if", 2), ("l", 2), ("m_by_lua_block", 2), ("n", 3))
    ]
    assert found[0].args == ('b;"', "c}", "d#e", "${f}g", "h}i")
    for text in ("a {", "a", "}", 'a "b;', "a {" * 5000, "include nginx.conf;", "a { include nginx.conf; }"):
        main.write_text(text)
        with pytest.raises(TailsiftError, match=r"nginx\.conf"):
            list(Config(main).walk())


def test_taking_includes_out_is_the_inverse_of_putting_them_in():
    chance, folder = random.Random(0), Path("/etc/nginx/tailsift")
    for _ in range(2000):
        text = "".join(chance.choices(["a {", "}", "b;", " ", "\t", "\n", "\r\n", "#c\n", " #d"], k=12))
        marks = [
            at + 1
            for at, each in enumerate(text)
            if each in "{};" and "#" not in text[:at].rpartition("\n")[2]
        ]
        insertions = [Insertion(at, ("x.conf", "y.conf")) for at in marks if chance.random() < 0.5]
        edited = with_includes(text, insertions, folder)
        assert edited.count("x.conf") == len(insertions)
        assert without_includes(edited, folder) == text
