"""A log that is nearly in the combined format is read rightly or refused, and no sender can decide which."""

import os
import random
import re
import threading

import pytest

from tailsift.errors import TailsiftError
from tailsift.formats import follow_logs, read_logs
from tests.formats.samples import DEFAULTS, line, parse, read, settings_with
from tests.formats.writers import escaped

BROWSER = "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0"
AGENTS = [BROWSER, BROWSER, BROWSER, "curl/8.5.0", "Gigabot", None]
EXTRAS = {
    "host": lambda _: "www.example.com",
    "host and port": lambda _: "www.example.com:443",
    "server's address": lambda _: "198.51.100.1",
    "forwarded for": lambda rng: rng.choice(["-", "192.0.2.1", "192.0.2.1, 192.0.2.2", "2001:db8::9"]),
    "port": lambda _: "443",
    "length": lambda rng: str(rng.randrange(50, 2000)),
    "seconds": lambda rng: f"{rng.random():.3f}",
    "labelled": lambda rng: f"rt={rng.random():.3f}",
    "nothing": lambda _: "-",
    "scheme": lambda _: "https",
    "cache": lambda rng: rng.choice(["HIT", "MISS", "-"]),
    "protocol": lambda _: "HTTP/2.0",
    "cipher": lambda _: "TLSv1.3/TLS_AES_128_GCM_SHA256",
    "id": lambda rng: rng.randbytes(16).hex(),
    "time": lambda _: "2024-03-01T12:00:00+00:00",
    "type": lambda _: "text/html; charset=utf-8",
    "server": lambda _: "nginx/1.22.1",
    "origin": lambda _: "https://b.example",
}
COMPARED = ("ip", "method", "url", "status", "bytes", "referer", "user_agent")


def visit(rng, agent):
    ip = rng.choice([f"203.0.113.{rng.randrange(256)}", "2001:db8::7"])
    referer = rng.choice([None, "https://a.example/"])
    return ip, "GET", f"/{rng.randrange(99)}", rng.choice([200, 404]), rng.randrange(9999), referer, agent


def words(ip, method, url, status, size, referer, agent):
    head = [ip, "-", "-", "[01/Mar/2024:12:00:00 +0000]", f'"{method} {url} HTTP/1.1"']
    return [*head, str(status), str(size), f'"{escaped(referer)}"', f'"{escaped(agent)}"']


def written(path, lines):
    path.write_bytes(b"".join(each + b"\n" for each in lines))
    return path


@pytest.mark.parametrize("place", range(10))
def test_one_more_field_anywhere_is_read_rightly_or_refused_by_name(tmp_path, place):
    rng, misread, refused = random.Random(place), [], []
    for name, extra in EXTRAS.items():
        for form in ("{}", '"{}"'):
            visits = [visit(rng, agent) for agent in AGENTS * 4]
            rows = [words(*each) for each in visits]
            lines = [" ".join([*row[:place], form.format(extra(rng)), *row[place:]]).encode() for row in rows]
            try:
                requests, rejects = read(written(tmp_path / "log", lines))
            except TailsiftError as error:
                refused.append(str(error))
                continue
            sites = {"", "www.example.com"} if "host" in name else {""}
            kept = [visits[number - 1] for number in requests["line"]]
            if requests.select(COMPARED).rows() != kept or not set(requests["site"]) <= sites:
                misread.append(lines[0])
            refused += [reject.cause for reject in rejects]
    assert misread == []
    assert [each for each in refused if not re.search(r"`\w+` is (in doubt|not a)", each)] == []
    assert not (refused and place in (2, 3, 9))


HOSTILE = [
    line(referer="www.example.com", agent="https://a.example/") + f' "{BROWSER}"'.encode(),
    line(referer=BROWSER, agent="-") + b' "-"',
    line(referer="6.6.6.6", agent="1234") + b' "x"',
    line(head="x y, 203.0.113.7 - -") + b' "-"',
]
ORDINARY = line(agent=BROWSER) + b' "-"'


@pytest.mark.parametrize("hostile", HOSTILE)
def test_one_ordinary_visitor_clears_a_log_and_every_line_is_read_as_it_is_alone(tmp_path, hostile):
    with pytest.raises(TailsiftError, match="is in doubt"):
        read(written(tmp_path / "log", [hostile] * 3000))
    lines = [hostile] * 3000 + [ORDINARY]
    requests, rejects = read(written(tmp_path / "log", lines))
    assert (rejects, requests.select(COMPARED).rows()) == ([], parse(lines).requests.select(COMPARED).rows())


@pytest.mark.parametrize("above", [[], [b"", b"# a comment"]])
def test_a_fresh_log_is_cleared_by_its_rotation_but_not_by_another_log(tmp_path, above):
    written(tmp_path / "access.log", above + HOSTILE[:1])
    older = written(tmp_path / "access.log.1", [ORDINARY])
    assert len(read(tmp_path)[0]) == 2
    older.rename(tmp_path / "other.log")
    with pytest.raises(TailsiftError, match=r"access\.log is nearly .* `user_agent` is in doubt"):
        read_logs([tmp_path], DEFAULTS)


def test_naming_the_format_settles_a_doubt(shared):
    path = shared / "inputs" / "quoted-host-and-body.log"
    with pytest.raises(TailsiftError, match=r"`user_agent` is in doubt.*`referer` is in doubt"):
        read(path)
    assert len(read(path, settings=settings_with({"logs.format": "combined"}))[0]) == 2


def test_a_last_field_that_is_not_x_forwarded_for_is_not_believed(tmp_path):
    path = written(tmp_path / "log", [line(head="10.0.0.5 - -", agent=BROWSER) + b' "a.example"'])
    with pytest.raises(TailsiftError, match="`forwarded_for` is in doubt"):
        read(path, settings=settings_with({"proxies.trusted": "private"}))


def test_a_pipe_yields_nothing_while_a_field_is_in_doubt(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=written, args=(pipe, HOSTILE[:1] * 40_000)).start()
    with pytest.raises(TailsiftError, match="is in doubt"):
        next(read_logs([pipe], DEFAULTS))
    threading.Thread(target=written, args=(pipe, HOSTILE[:1] * 40_000 + [ORDINARY])).start()
    assert len(read(pipe)[0]) == 40_001


def test_following_refuses_a_doubtful_log_at_its_first_start(tmp_path):
    path = written(tmp_path / "access.log", HOSTILE[:1])
    with pytest.raises(TailsiftError, match="is in doubt"):
        next(follow_logs([str(path)], DEFAULTS, tmp_path / "state", "test", lambda _: True))
    written(tmp_path / "access.log.1", HOSTILE[:1])
    written(path, [line(agent=BROWSER)])
    batches = follow_logs([str(path)], DEFAULTS, tmp_path / "state", "test", lambda _: True)
    assert sum(len(batch.requests) for batch in batches) == 1


class Followed:
    """A log that grows while it is followed."""

    def __init__(self, folder, lines):
        self.path, self.state, self.batches = folder / "access.log", folder / "state", None
        self.path.write_bytes(b"".join(each + b"\n" for each in lines))
        self.start()

    def start(self, settings=DEFAULTS):
        if self.batches:
            self.batches.close()
        self.batches = follow_logs([str(self.path)], settings, self.state, "test", lambda _: False)

    def after(self, *lines):
        """How many requests come of two polls, once these lines are added."""
        with self.path.open("ab") as file:
            file.writelines(each + b"\n" for each in lines)
        count = polls = 0
        while polls < 2:
            count, polls = count + (size := len(next(self.batches).requests)), polls + (not size)
        return count


@pytest.fixture
def followed(tmp_path, monkeypatch):
    monkeypatch.setattr("tailsift.formats.files.layout_changes._PAUSE_PER_SECOND", 0)
    made = []
    yield lambda *lines: made.append(Followed(tmp_path, lines)) or made[0]
    made[0].batches.close()


VISITOR = line(agent=BROWSER)
WITH_HOST = VISITOR.replace(b' "Mozilla', b' "www.example.com" "Mozilla')


@pytest.mark.parametrize("earlier", [0, 3])
def test_lines_in_a_new_layout_wait_until_the_format_is_given(followed, caplog, earlier):
    log = followed(*[VISITOR] * earlier)
    assert log.after() == earlier
    assert log.after(*[VISITOR] * earlier, WITH_HOST, WITH_HOST) == earlier
    assert "`user_agent` is in doubt" in caplog.text
    log.start()
    assert log.after(WITH_HOST) == 0
    log.start(settings_with({"logs.format": "combined"}))
    assert log.after() == 3


@pytest.mark.parametrize("added", [b"0.125", b"431"])
def test_so_do_lines_with_one_more_field_that_has_no_quotes(followed, caplog, added):
    log, changed = followed(VISITOR), VISITOR.replace(b" 200 ", b" 200 %s " % added)
    assert (log.after(), log.after(changed, changed)) == (1, 0)
    assert "`bytes` is in doubt" in caplog.text


def test_a_sender_holds_up_no_log_whose_layout_has_been_seen_to_be_right(followed):
    log = followed(ORDINARY)
    assert log.after() == 1
    log.path.unlink()
    log.path.touch()
    log.start()
    for each in (*HOSTILE, line(agent="http://a.example/" + "a" * 5000) + b' "-"'):
        assert log.after(each) == 1


def test_a_sender_who_is_first_in_an_empty_log_only_delays_his_own_lines(followed):
    log = followed()
    assert log.after() == log.after(*HOSTILE[:1] * 1000) == 0
    assert log.after(VISITOR) == 1001


def read_until_refused(path):
    requests = []
    with pytest.raises(TailsiftError, match="is in doubt") as refusal:
        requests.extend(batch.requests for batch in read_logs([path], DEFAULTS))
    return [agent for each in requests for agent in each["user_agent"]], str(refusal.value)


@pytest.mark.parametrize("is_pipe", [False, True])
@pytest.mark.parametrize(("before", "after"), [(1, 1), (40, 3000), (30_000, 2), (30_000, 30_000)])
def test_a_replay_stops_where_the_layout_changes_to_a_doubtful_one(tmp_path, before, after, is_pipe):
    path, lines = tmp_path / "log", [VISITOR] * before + [WITH_HOST] * after
    if is_pipe:
        os.mkfifo(path)
        threading.Thread(target=written, args=(path, lines)).start()
    else:
        written(path, lines)
    agents, refusal = read_until_refused(path)
    assert agents == [BROWSER] * before
    assert f"changes after line {before}," in refusal


def test_a_harmless_change_does_not_hide_the_next_one(tmp_path):
    path = written(tmp_path / "log", [VISITOR] * 5 + [VISITOR + b' "-" "-"'] * 5 + [WITH_HOST] * 5)
    assert read_until_refused(path)[0] == [BROWSER] * 10


def test_a_change_is_found_wherever_the_blocks_end(tmp_path, monkeypatch):
    rng = random.Random(5)
    for _ in range(30):
        monkeypatch.setattr("tailsift.formats.files.reading.BLOCK_BYTES", size := rng.randrange(50, 900))
        monkeypatch.setattr("tailsift.formats.files.reading._SMALLEST_BLOCK", size)
        lines = [VISITOR] * (before := rng.randrange(1, 9)) + [WITH_HOST] * rng.randrange(1, 9)
        assert read_until_refused(written(tmp_path / "log", lines))[0] == [BROWSER] * before
        lines += [VISITOR] * 9
        requests, rejects = read(written(tmp_path / "log", lines))
        assert (requests["line"].to_list(), rejects) == (list(range(1, len(lines) + 1)), [])


def test_a_replay_reads_on_through_a_harmless_change_and_a_senders_lines(tmp_path):
    lines = [VISITOR] * 10 + [ORDINARY] * 10 + HOSTILE * 9000
    assert len(read(written(tmp_path / "log", lines))[0]) == len(lines)
