"""The output depends only on the sequence of requests: not on batches, restarts or the process."""

import os
import subprocess
import sys
from random import Random

import msgspec
import pytest

from tailsift.engine import Engine
from tailsift.errors import TailsiftError
from tests.conftest import ROOT
from tests.engine.driving import HOUR, YEAR, attacked, calm, frame, merged, request, run, settings

SMALL = {"shards": 2, "terms_per_shard": 2**15, "clients_per_shard": 2**13}
SETUPS = {
    "roomy": {"state": SMALL},
    "crowded": {
        "state": {"shards": 1, "sites_per_shard": 2, "terms_per_shard": 4096, "clients_per_shard": 512},
        "windows": {"requests": 500, "past": 6},
        "ceilings": {"ip": 60},
    },
}


def untidy_traffic():
    """Two sites under attack and many small ones, with late lines and wrong dates."""
    chance = Random(1)
    small = [each | {"site": f"{chance.randrange(4)}.example"} for each in calm(2)[::8]]
    requests = merged(small[:20], attacked(0, "a.example"), attacked(1, "b.example"), small[20:])
    for place in chance.sample(range(100, len(requests)), 60):
        error = chance.choice([-1200, -170, -3 * HOUR, 45, 3 * YEAR])
        requests[place] = requests[place] | {"time": requests[place]["time"] + 1000 * error}
    return small[:4] + requests


@pytest.fixture(scope="module", params=SETUPS)
def case(request):
    requests, setup = untidy_traffic(), SETUPS[request.param]
    whole = run(requests, **setup)
    assert {"a.example", "b.example"} <= {rule["site"] for rule in whole.rules}
    assert {incident["state"] for incident in whole.incidents} == {"open", "update", "close"}
    return requests, setup, whole


def turning_points(whole):
    """The first request of each incident, which follows a pause for review."""
    firsts = {}
    for place, verdict in enumerate(whole.verdicts):
        firsts.setdefault(verdict.get("incident"), place)
    return [place for incident, place in firsts.items() if incident]


@pytest.mark.parametrize("seed", range(2))
def test_batches_may_be_cut_anywhere(case, seed):
    requests, setup, whole = case
    chance = Random(seed)
    singly = [place + step for place in turning_points(whole) for step in range(-8, 8)]
    cuts = [0, *singly, *chance.choices(range(len(requests)), k=10 ** (seed + 1))]
    assert run(requests, cuts=sorted(max(cut, 0) for cut in cuts), **setup) == whole


def test_state_may_be_saved_and_restored_anywhere(case):
    requests, setup, whole = case
    near = [place + step for place in turning_points(whole)[:6] for step in (-1, 0)]
    cuts = sorted([0, 1, *near, *Random(3).sample(range(len(requests)), 20)])
    assert run(requests, cuts=cuts, restore=True, **setup) == whole


def test_a_verdict_uses_only_what_came_before_it(case):
    requests, setup, whole = case
    end = turning_points(whole)[-1] + 1
    assert run(requests[:end], **setup).lines == whole.lines[:end]


def test_asking_for_terms_changes_nothing_else():
    requests = attacked()
    with_terms, without = run(requests, terms=True), run(requests)
    assert [line.partition(b',"terms":[')[0] + b"}" for line in with_terms.lines] == without.lines
    assert with_terms[1:] == without[1:]


def test_another_process_carries_on_from_the_bytes(tmp_path):
    columns, engine = frame(attacked()), Engine(settings())
    middle = run(attacked()).actions.index("challenge") + 20
    engine.process(columns[:middle])
    (tmp_path / "state").write_bytes(engine.to_bytes())
    columns[middle:].write_ipc(tmp_path / "rest")
    script = """
import pathlib, sys, msgspec, polars
from tailsift.engine import Engine
from tailsift.settings import Settings
folder = pathlib.Path(sys.argv[1])
engine = Engine.from_bytes(Settings(), (folder / "state").read_bytes())
outcome = engine.process(polars.read_ipc(folder / "rest"))
sys.stdout.buffer.write(outcome.lines + msgspec.json.encode([outcome.incidents, outcome.rules]))
"""
    environment = os.environ | {"PYTHONHASHSEED": "7", "TZ": "Asia/Kathmandu"}
    command = [sys.executable, "-c", script, tmp_path]
    there = subprocess.run(command, env=environment, cwd=ROOT, stdout=subprocess.PIPE, check=True)
    here = engine.process(columns[middle:])
    assert there.stdout == here.lines + msgspec.json.encode([here.incidents, here.rules])


@pytest.fixture(scope="module")
def saved():
    engine = Engine(settings(state=SMALL))
    engine.process(frame([request(second) for second in range(10)]))
    return engine.to_bytes()


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"windows": {"seconds": 60}}, "windows.seconds"),
        ({"state": SMALL | {"shards": 3}}, "state.shards"),
        ({"state": SMALL | {"hash_key": "open-sesame"}}, "state.hash_key"),
    ],
)
def test_state_is_refused_under_settings_that_change_its_meaning(saved, change, key):
    with pytest.raises(TailsiftError, match=key) as caught:
        Engine.from_bytes(settings(**{"state": SMALL} | change), saved)
    assert "open-sesame" not in str(caught.value)


def test_state_outlives_a_change_of_policy(saved):
    engine = Engine.from_bytes(settings(state=SMALL, judge={"harm": 0.01}, ceilings={"ip": 10}), saved)
    assert engine.process(frame([request(10)])).verdicts["action"].to_list() == ["challenge"]


def test_state_that_is_cut_short_is_refused(saved):
    for length in (0, 1, len(saved) // 2, len(saved) - 1):
        with pytest.raises(TailsiftError, match="damaged"):
            Engine.from_bytes(settings(state=SMALL), saved[:length])


def test_batches_that_are_prepared_ahead_and_written_afterwards_give_the_same(case):
    requests, setup, _ = case
    batches = list(frame(requests).iter_slices(1700))
    one, other = Engine(settings(**setup)), Engine(settings(**setup))
    in_turn = list(map(one.process, batches))
    overlapped = list(map(other.score, list(map(other.prepare, batches))))
    for name in ("lines", "incidents", "rules"):
        assert [getattr(each, name) for each in overlapped] == [getattr(each, name) for each in in_turn]
