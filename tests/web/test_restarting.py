"""The console's folder: what a restart finds in it, and that nothing in it can stop the detector."""

import errno
import functools
import random
import stat

import pytest

from tailsift.engine import Engine
from tailsift.search.traffic import index_files
from tailsift.search.traffic.questions import Explain, Search
from tailsift.web.live_console import Console, Host
from tests.formats.samples import settings_with
from tests.search.traffic import day, scored

EVERYTHING = Search("*", "newest", 10_000)


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Each start ends the last console as a crash would."""
    monkeypatch.setattr(index_files, "_ROWS_IN_A_FILE", 300)
    started = []

    def start(**flags):
        while started:
            if files := started.pop()._files:
                files.close()
        settings = settings_with({key.replace("__", "."): value for key, value in flags.items()})
        host = Host(functools.cache(lambda: [Engine(settings)]), lambda work: work())
        started.append(Console(settings, host._replace(folder=lambda: tmp_path / "index")))
        return started[-1]

    return start


def add(console, first, end, may_repeat=False):
    console.add(*scored(first, end), [], may_repeat)


def ids(console):
    return [each.id for each in reversed(console.ask(EVERYTHING).requests)]


@pytest.mark.parametrize("seed", range(3))
def test_however_it_crashes_each_request_is_held_once(start, seed):
    rng, console, checkpoint, at, furthest = random.Random(seed), start(), 0, 0, 0
    while at < 4000:
        size = rng.choice([1, 40, 500])
        add(console, at, at + size, may_repeat=at < furthest)
        at += size
        furthest, step = max(furthest, at), rng.random()
        if step < 0.5:
            console.save()
            checkpoint = at if step < 0.3 else checkpoint
        if rng.random() < 0.15:
            console, at = start(), checkpoint
    assert ids(console) == day().requests["id"][: len(ids(console))].to_list()
    assert at <= len(ids(console)) <= furthest
    wanted = console.ask(EVERYTHING)
    console.save()
    assert (restored := start()).ask(EVERYTHING) == wanted
    assert restored.ask(Explain(wanted.requests[-1].id)).action == "allow"


def test_requests_that_share_an_id_are_all_held(start):
    console, (requests, outcome) = start(), scored(0, 100)
    console.add(requests.with_columns(id=requests["method"]), outcome, [], may_repeat=True)
    assert len(ids(console)) == 100


@pytest.mark.parametrize("flags", [{"console__memory_mib": 1}, {"windows__past": 2, "windows__seconds": 60}])
def test_the_folder_is_private_and_has_little_more_than_the_index(start, tmp_path, flags):
    console = start(**flags)
    for at in range(0, 6000, 200):
        add(console, at, at + 200)
        console.save()
    wanted = console.ask(EVERYTHING).coverage
    assert len(list(tmp_path.glob("index/*.requests"))) <= wanted.requests / 300 + 3 < 15
    kept = [each for each in (tmp_path / "index").iterdir() if each.stat().st_size]
    assert {stat.S_IMODE(each.stat().st_mode) for each in (tmp_path / "index", *kept)} == {0o700, 0o600}
    found = start(**flags).ask(EVERYTHING).coverage
    assert (found.end, bool(found.shortfall)) == (wanted.end, bool(wanted.shortfall))


@pytest.mark.parametrize("name", ["first", "last", "history"])
@pytest.mark.parametrize("damage", [lambda _: b"", lambda body: body[:-9], lambda body: body[:-9] + b"x" * 9])
def test_a_damaged_file_costs_only_itself_and_answers_say_so(start, tmp_path, caplog, name, damage):
    console = start()
    add(console, 0, 900)
    console.save()
    files = sorted(tmp_path.glob("index/*.requests"))
    file = {"first": files[0], "last": files[-1], "history": tmp_path / "index/history"}[name]
    file.write_bytes(damage(file.read_bytes()))
    console = start()
    assert f"{file} is damaged" in caplog.text
    add(console, 900, 1000)
    console.save()
    coverage = start().ask(EVERYTHING).coverage
    assert (coverage.requests, "was damaged" in coverage.shortfall) == (
        1000 if name == "history" else 700,
        True,
    )


def test_a_full_disk_is_named_once_and_the_next_save_makes_up_for_it(start, monkeypatch, caplog):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    console = start()
    with monkeypatch.context() as patch:
        patch.setattr(index_files, "replace_file", refuse)
        for at in (0, 400):
            add(console, at, at + 400)
            console.save()
    assert caplog.text.count("No space left on device") == 1
    console.save()
    assert len(ids(start())) == 800


def test_it_does_without_a_folder_that_is_taken_unusable_or_off(start, tmp_path, caplog):
    start()
    Console(settings_with({"console.state": str(tmp_path / "index")}), Host(list, lambda work: work())).save()
    assert "another console is using" in caplog.text
    (tmp_path / "file").touch()
    for state in (str(tmp_path / "file/index"), "off"):
        add(console := start(console__state=state), 0, 10)
        console.save()
        assert (len(ids(console)), ids(start())) == (10, [])
    assert "Not a directory" in caplog.text


def test_a_flood_is_saved_only_at_the_end_and_a_crash_in_it_leaves_no_gap(start):
    def flooded():
        add(console := start(console__memory_mib=1), 0, 100)
        console.save()
        console._is_busy = True
        for at in range(100, 3000, 100):
            add(console, at, at + 100)
        console.save(is_optional=True)
        return console

    flooded()
    assert ids(start()) == []
    (console := flooded()).close()
    assert ids(start()) == ids(console) != []
