import heapq
import itertools
import random

import polars as pl
import pytest

from tailsift.formats import Parsed
from tailsift.formats.files import reading
from tailsift.formats.files.merging import NO_REQUESTS, Source, merged
from tests.formats.samples import event, read

NOON = 1709294400


def write(path, seconds):
    path.write_bytes(b"".join(event(time=NOON + second) + b"\n" for second in seconds))
    return path


def test_servers_and_rotations_are_merged_whatever_order_they_are_named_in(tmp_path):
    rng = random.Random(9)
    paths = [
        write(tmp_path / name, sorted(rng.choices(range(start, start + 50), k=200)))
        for name, start in (("a.log", 49), ("a.log.1", 0), ("b.log", 20))
    ]
    first, *others = (read(*order)[0] for order in itertools.permutations(paths))
    assert (len(first), first["time"].is_sorted()) == (600, True)
    assert all(first.equals(other) for other in others)


@pytest.mark.parametrize("row", [0, 50])
@pytest.mark.parametrize("error", [10**8, -(10**8)])
def test_one_wrong_date_holds_no_file_back(tmp_path, row, error):
    seconds = [2 * second + error * (second == row) for second in range(100)]
    requests, _ = read(write(tmp_path / "a", seconds), write(tmp_path / "b", range(1, 200, 2)))
    found = requests["time"].dt.epoch("s") - NOON
    assert (found - pl.Series(range(200))).abs().sort()[-2] <= 8


def test_the_order_is_a_plain_merges_wherever_batches_are_cut():
    rng = random.Random(10)

    def source(name, times):
        requests = NO_REQUESTS.clear(len(times)).with_columns(
            time=pl.Series(times).cast(NO_REQUESTS["time"].dtype),
            file=pl.lit(name),
            line=pl.Series(range(len(times))),
        )
        cuts = [0, *sorted(rng.choices(range(len(times)), k=rng.randrange(8))), len(times)]
        return Source(
            min(times[:4]), (Parsed(requests[start:end], [], 1) for start, end in itertools.pairwise(cuts))
        )

    for _ in range(25):
        files = [
            list(
                itertools.accumulate(
                    rng.choices(range(-2, 5), k=rng.choice([0, 3, 40, 9000])),
                    initial=rng.randrange(10**4, 10**4 + 60),
                )
            )
            for _ in range(rng.randrange(2, 5))
        ]
        files.sort(key=lambda times: min(times[:4]))
        keyed = [
            [(min(times[line : line + 4]), str(rank), line) for line in range(len(times))]
            for rank, times in enumerate(files)
        ]
        found = pl.concat(
            each.requests for each in merged([source(str(rank), times) for rank, times in enumerate(files)])
        )
        assert found.select("file", "line").rows() == [each[1:] for each in heapq.merge(*keyed)]


def test_files_that_follow_one_another_are_not_open_together(tmp_path, monkeypatch):
    opened = []

    class Watched(reading.LogStream):
        def __enter__(self):
            assert sum(not each.file.closed for each in opened) <= 1
            opened.append(self)
            return self

    monkeypatch.setattr(reading, "LogStream", Watched)
    for number in range(30):
        write(tmp_path / f"{number}.log", range(10 * number, 10 * number + 10))
    assert len(read(tmp_path)[0]) == 300
    assert len(opened) == 60
