import gzip
import random
import shutil

import pytest

from tailsift.errors import TailsiftError
from tailsift.formats import follow_logs
from tailsift.formats.files import tailing
from tests.formats.samples import DEFAULTS, line, read
from tests.formats.writers import IIS_HEADER


class Server:
    """Writes numbered lines to access.log, and follows it as `ship` does."""

    def __init__(self, folder):
        self.state, self.log = folder / "state", folder / "logs" / "access.log"
        self.log.parent.mkdir()
        self.file, self.written = self.log.open("ab", buffering=0), 0
        self.names, self.batches, self.shipped, self.rejects = [self.log], None, [], []

    def write(self, count=1):
        self.file.write(
            b"".join(line(f"GET /{self.written + each} HTTP/1.1") + b"\n" for each in range(count))
        )
        self.written += count

    def reopen(self):
        self.file.close()
        self.file = self.log.open("ab", buffering=0)

    def rotated(self, number, suffix=""):
        return self.log.with_name(f"access.log.{number}{suffix}")

    def compress(self, number):
        self.rotated(number, ".gz").write_bytes(gzip.compress(self.rotated(number).read_bytes()))

    def next(self):
        if self.batches is None:
            self.batches = follow_logs(
                list(map(str, self.names)), DEFAULTS, self.state, "topic", lambda _: False
            )
        parsed = next(self.batches)
        self.shipped += parsed.requests.select("url", "id").rows()
        self.rejects += parsed.rejects
        return len(parsed.requests) + len(parsed.rejects)

    def ship(self):
        """Read until several polls in a row have found nothing."""
        while any(self.next() for _ in range(4)):
            pass
        return [int(url[1:]) for url, _ in self.shipped]

    def stop(self):
        if self.batches:
            self.batches.close()
        self.batches = None


@pytest.fixture
def server(tmp_path):
    yield (server := Server(tmp_path))
    server.stop()
    server.file.close()


@pytest.mark.parametrize("seed", range(12))
def test_no_line_is_lost_or_repeated_by_rotations_and_restarts(server, seed):
    rng, plain = random.Random(seed), []
    server.ship()
    for number in range(40):
        server.write(rng.choice([0, 1, 3, 80]))
        action = rng.choice(["rename", "copy", "compress", "stop", "ship", "ship"])
        if action == "rename":
            server.log.rename(server.rotated(number))
            if rng.random() < 0.5:
                server.log.touch()
                server.ship()
            server.write(2)  # the server has yet to be told
            server.reopen()
        elif action == "copy":
            shutil.copy(server.log, server.rotated(number))
            server.file.truncate(0)
        elif action == "compress" and plain:
            server.compress(plain[0])
            if rng.random() < 0.5:
                server.ship()
            server.rotated(plain.pop(0)).unlink()
        elif action == "stop":
            server.stop()
        else:
            server.ship()
        plain += [number] * (action in ("rename", "copy"))
    assert (sorted(server.ship()), server.rejects) == (list(range(server.written)), [])


def test_a_batch_that_was_not_delivered_comes_again_with_the_same_ids(server):
    server.write(3)
    server.ship()
    server.write(2)
    assert server.next() == 2
    server.stop()
    assert server.ship() == [0, 1, 2, 3, 4, 3, 4]
    assert list(dict(server.shipped).values()) == read(server.log)[0]["id"].to_list()


def test_a_long_backlog_resumes_where_it_was(server):
    server.write(100_000)
    first, second = server.next(), server.next()
    server.stop()
    assert server.ship() == [*range(first + second), *range(first, server.written)]


def test_a_line_waits_for_its_end_unless_its_file_was_rotated(server, monkeypatch):
    server.write()
    server.file.write(line("GET /1")[:50])
    assert server.ship() == [0]
    server.file.write(line("GET /1")[50:] + b"\n" + line("GET /2"))
    assert server.ship() == [0, 1]
    server.log.rename(server.rotated(1))
    assert server.ship() == [0, 1]
    monkeypatch.setattr(tailing, "_SETTLED_SECONDS", -1)
    assert (server.ship(), server.rejects) == ([0, 1, 2], [])


def test_truncation_deletion_and_a_move_elsewhere(server, tmp_path):
    server.write(50)
    server.ship()
    server.file.truncate(0)
    server.write(60)  # longer than it was
    for remove in (server.log.unlink, lambda: server.log.rename(tmp_path / "elsewhere")):
        server.ship()
        remove()
        server.write(5)
        server.reopen()
        server.write(5)
    assert sorted(server.ship()) == list(range(server.written))


@pytest.mark.parametrize("named", [False, True])
def test_earlier_rotations_are_shipped_only_if_they_are_named(server, named):
    server.write(2)
    server.log.rename(server.rotated(1))
    server.reopen()
    server.write(2)
    server.log.with_name("access.log.json").write_bytes(line("GET /99") + b"\n")
    server.names += [server.rotated(1)] * named
    server.ship()
    server.compress(1)
    server.rotated(1).unlink()
    assert sorted(server.ship()) == [0, 1, 2, 3][0 if named else 2 :]


def test_a_folder_gives_new_files_and_a_header_outlives_a_restart(server):
    def iis(number):
        return f"2024-03-01 12:00:00 {number} /{number} ::1\n"

    server.names = [server.log.parent]
    server.log.with_name("error.log").write_text("no access line\n")
    for day in (1, 2):
        path = server.log.with_name(f"u_ex24030{day}.log")
        path.write_text(
            IIS_HEADER.split("#Fields")[0] + "#Fields: date time sc-status cs-uri-stem c-ip\n" + iis(day)
        )
        server.ship()
        server.stop()
        with path.open("a") as file:
            file.write(iis(day + 10))
    assert (sorted(server.ship()), server.rejects) == ([1, 2, 11, 12], [])


def test_what_cannot_be_followed_is_refused(server):
    def start(name):
        next(follow_logs([str(name)], DEFAULTS, server.state, "topic", lambda _: True))

    server.ship()
    (other := server.log.with_name("error.log")).write_text("no access line\n")
    for name, message in (
        (server.log, "already shipping"),
        (other, "no format"),
        ("-", "files and folders"),
        (server.rotated(9), "files and folders"),
    ):
        with pytest.raises(TailsiftError, match=message):
            start(name)


def test_a_cursor_and_the_ids_of_an_earlier_version_still_hold(server):
    """A renamed field or a changed hash would ship every log again after an upgrade."""
    server.write(2)
    server.ship()
    server.stop()
    assert [id_ for _, id_ in server.shipped] == ["248ac7748d17e900a3cb6750", "b4c492752149dcd96776f895"]
    next(server.state.glob("*.json")).write_text("""{"cursors": [{"inode": 1, "head_bytes": 170,
        "place": {"offset": 170, "line": 2, "count": 2, "header": "", "has_requests": true},
        "head": "6dce79dba63f733c70753a73292487f9", "tail": "6dce79dba63f733c70753a73292487f9"}],
        "finished": {"1": [170, 1, true]}, "history": []}""")
    server.write(1)
    assert server.ship() == [0, 1, 2]


def test_rejects_that_were_only_read_ahead_come_again_after_a_stop(tmp_path, monkeypatch):
    monkeypatch.setattr(tailing, "BLOCK_BYTES", 4096)
    monkeypatch.setattr(tailing, "ahead", list)  # as far ahead as reading can ever be
    server = Server(tmp_path)
    with server.file:
        server.write(10)
        server.file.write(b"not a request\n" * 1000)
    server.next()
    server.next()
    server.stop()
    server.ship()
    server.stop()
    assert {reject.line for reject in server.rejects} == set(range(11, 1011))
