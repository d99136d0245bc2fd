"""Detection rests on both scores: tf-idf proposes a segment, and the binomial tail tests it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.detection.without_a_score import ATTACKS, SCORES


@pytest.fixture(scope="module")
def caught(tmp_path_factory):
    """The share of each attack that is stopped, by what was taken away. It compiles the engine afresh."""
    finished = subprocess.run(
        [sys.executable, "-m", "tests.detection.without_a_score"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path_factory.mktemp("kernels"))},
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0, finished.stderr
    return json.loads(finished.stdout)


@pytest.mark.parametrize("attack", ATTACKS)
def test_with_both_scores_an_attack_is_stopped(caught, attack):
    assert caught["nothing"][attack] > 0.8


@pytest.mark.parametrize("attack", ATTACKS)
@pytest.mark.parametrize("missing", SCORES)
def test_without_either_score_it_is_not(caught, missing, attack):
    assert caught[missing][attack] == 0
