"""What `watch` saves: when, and that damage is noticed."""

import os
import random
import stat
import threading
from contextlib import ExitStack

import msgspec
import pytest

from tailsift.errors import TailsiftError
from tailsift.files import locked
from tailsift.service.watch.rules_output import write_rules
from tailsift.service.watch.state_file import read_state
from tailsift.service.watch.state_folder import LOCK, running_pid
from tailsift.service.watch.watcher import Watcher
from tests.engine import version_1
from tests.engine.driving import settings
from tests.formats.samples import line

SETTINGS = settings(state=version_1.STATE)


def write(log, numbers):
    log.write_bytes(b"".join(line(f"GET /{number} HTTP/1.1") + b"\n" for number in numbers))


def watch(folder, *logs, crashes=False, stops_at_once=False):
    """The numbers of the lines that one poll scores."""
    watcher, scored, has_polled = Watcher(SETTINGS, folder / "state", 3600), [], False
    with watcher.restored():
        for parsed, outcome in watcher.follow(logs, lambda _: has_polled or stops_at_once):
            scored += [int(url[1:]) for url in parsed.requests["url"]]
            if (has_polled := not outcome) and crashes:
                break
    return scored


@pytest.mark.parametrize("is_added_later", [False, True])
def test_a_crash_before_the_first_save_and_a_rotation_lose_no_line(tmp_path, is_added_later):
    log, other = tmp_path / "access.log", tmp_path / "other.log"
    other.touch()
    if is_added_later:
        write(other, [99])
        assert watch(tmp_path, other) == [99]
    write(tmp_path / "access.log.2", [98])  # from before the first run
    write(log, range(3))
    assert watch(tmp_path, log, other, crashes=True) == [0, 1, 2]
    log.rename(tmp_path / "access.log.1")
    write(log, range(3, 6))
    assert sorted(watch(tmp_path, log, other)) == list(range(6))


def test_a_command_that_looks_for_a_running_watch_does_not_keep_one_from_starting(tmp_path):
    (folder := tmp_path / "state").mkdir()
    with ExitStack() as looking:
        looking.enter_context(locked(folder / LOCK, ""))
        threading.Timer(0.05, looking.close).start()
        with Watcher(SETTINGS, folder, 0).restored():
            assert running_pid(folder) == os.getpid()


def test_a_stop_amid_merged_files_counts_no_line_twice(tmp_path):
    logs = [tmp_path / "a.log", tmp_path / "b.log"]
    for first, log in enumerate(logs):
        numbers = range(first, 80_000, 2)
        times = (f"01/Mar/2024:12:{number // 6000:02}:{number // 100 % 60:02} +0000" for number in numbers)
        log.write_text("".join(f'::1 - - [{time}] "GET /1 HTTP/1.1" 200 1 "-" "a"\n' for time in times))
    assert 0 < len(watch(tmp_path, *logs, stops_at_once=True)) < 80_000
    watch(tmp_path, *logs)
    with (watcher := Watcher(SETTINGS, tmp_path / "state", 0)).restored():
        assert sum(shard.state.shard["requests"][0] for shard in watcher.engine.shards.values()) == 80_000


def test_any_damage_is_refused_and_deleting_the_file_that_is_named_helps(tmp_path):
    log, file, rng = tmp_path / "access.log", tmp_path / "state" / "watch-state", random.Random(0)
    write(log, range(3))
    watch(tmp_path, log)
    whole, saved = file.read_bytes(), read_state(file)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    damaged = [whole[:size] for size in (0, 10, 30, 53, len(whole) - 1)]
    for bit in [*range(8 * 22), *rng.sample(range(8 * len(whole)), 100)]:
        damaged.append(flipped := bytearray(whole))
        flipped[bit // 8] ^= 1 << bit % 8
    # An earlier version's file has no checksum, but its cursors must still be readable.
    damaged.append(msgspec.msgpack.encode({"cursors": dict.fromkeys(saved.cursors, b'{"cursors": [')}))
    for contents in damaged:
        file.write_bytes(contents)
        with pytest.raises(TailsiftError, match=f"^{file}: the saved state is damaged.*delete that file"):
            watch(tmp_path, log)
    file.unlink()
    (unfinished := file.with_name(".watch-state.1.new")).touch()
    assert (watch(tmp_path, log), unfinished.exists()) == ([0, 1, 2], False)


def test_a_state_of_format_2_without_a_checksum_opens(tmp_path):
    log, file = tmp_path / "access.log", tmp_path / "state" / "watch-state"
    write(log, range(3))
    watch(tmp_path, log)
    saved = read_state(file)
    fields = ("shards", "rules", "incidents", "cursors")
    file.write_bytes(msgspec.msgpack.encode({name: getattr(saved, name) for name in fields}))
    write(log, range(5))
    assert watch(tmp_path, log) == [3, 4]


def test_lines_that_a_person_added_to_the_rules_file_stay(tmp_path):
    file, rules = tmp_path / "rules", read_state(version_1.FILE).rules
    write_rules(file, rules)
    own = b'{"id": "mine", "site": "", "action": "block", "until": "2100-01-01T00:00:00Z", "match": []}'
    file.write_bytes(file.read_bytes() + own)
    write_rules(file, rules[:1])
    assert file.read_bytes().splitlines() == [own, msgspec.json.encode(rules[0])]
