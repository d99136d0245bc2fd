"""An nginx of our own on loopback, laid out as Debian's is, for setup and doctor to work on."""

import contextlib
import os
import re
import shlex

from tests.broker import HOST, free_ports
from tests.edge.servers import Client, Request, program, running, until
from tests.invoking import invoke

MAIN = """\
daemon off; pid nginx.pid; error_log stderr warn; {user}
events {{ worker_connections 2048; }}
http {{
\t{temporary}
\troot {folder}/www;
{http}
\tinclude sites-enabled/*;
}}
"""


class Machine:
    """`sites` has the text of each file of sites, in which LISTEN and FOLDER are replaced."""

    def __init__(self, folder, sites, http="\taccess_log logs/access.log;"):
        self.folder, self.conf, self.root = folder, folder / "conf", folder / "root"
        self.port, self.check_port = free_ports(2)
        self.log, self.state = folder / "logs/tailsift.log", self.root / "var/lib/tailsift"
        self.command = [program("nginx"), "-p", str(folder), "-c", "conf/nginx.conf", "-e", "stderr"]
        for name in ("conf/sites-available", "conf/sites-enabled", "logs", "www"):
            (folder / name).mkdir(parents=True)
        (folder / "logs/access.log").touch(0o640)
        (folder / "www/index.html").write_text("served")
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        temporary = " ".join(f"{kind}_temp_path temp;" for kind in kinds)
        user = "user root;" * (os.getuid() == 0)
        self.write("nginx.conf", MAIN.format(user=user, temporary=temporary, folder=folder, http=http))
        for name, text in sites.items():
            self.write(f"sites-available/{name}", text)
            (self.conf / "sites-enabled" / name).symlink_to(f"../sites-available/{name}")

    def write(self, name, text):
        text = text.replace("LISTEN", f"listen {HOST}:{self.port}").replace("FOLDER", str(self.folder))
        (self.conf / name).write_bytes(text.encode(errors="surrogateescape"))

    def edit(self, name, old, new):
        text = (self.conf / name).read_bytes().decode(errors="surrogateescape")
        assert old in text
        self.write(name, text.replace(old, new, 1))

    def files(self):
        """Each file of the configuration, with all that undoing must restore."""
        found = {path: path.lstat() for path in self.conf.rglob("*")}
        return {
            path: (path.is_file() and path.read_bytes(), each.st_mode, each.st_uid, each.st_gid)
            for path, each in found.items()
        }

    def setup_words(self, *options):
        words = ["setup", "nginx", "--nginx", shlex.join(self.command), "--root", str(self.root), *options]
        is_first = not (self.conf / "tailsift").exists() and "--undo" not in options
        return words + [f"--set=edge.check_listen={self.check_port}", "--set=console.listen=off"] * is_first

    def setup(self, *options, exit_code=0):
        result = invoke(*self.setup_words(*options))
        assert result.exit_code == exit_code, result.output or repr(result.exception)
        return result.output

    def doctor(self, *options):
        """Its faults, and all that it said."""
        result = invoke("doctor", "--nginx", shlex.join(self.command), *options)
        faults = re.findall(r"(?m)^FAULT (.*)", result.output)
        assert f"Found {len(faults)} fault" in result.output, (result.output, result.exception)
        assert result.exit_code == bool(faults)
        return faults, result.output

    def service_command(self, key="ExecStart"):
        """As systemd reads it from the unit."""
        unit = (self.root / "etc/systemd/system/tailsift.service").read_text()
        return shlex.split(re.search(rf"(?m)^{key}=(?:-(?=/))?(.*)", unit)[1].replace("$$", "$"))

    @contextlib.contextmanager
    def serving(self):
        with running(self.command, self.folder / "nginx.out", self.port) as process:
            until((self.folder / "nginx.pid").exists, "nginx to start")
            yield process

    @contextlib.contextmanager
    def watching(self, prefix=()):
        with running([*prefix, *self.service_command()], self.folder / "watch.out") as process:
            until(
                lambda: (self.state / "status.json").exists() or process.poll() is not None,
                "watch",
                patience=300,
            )
            assert process.poll() is None, (self.folder / "watch.out").read_text()
            yield process

    def ask(self, host, url="/", **fields):
        with Client(self.port) as client:
            return client.ask(Request(url=url, host=host, **fields))
