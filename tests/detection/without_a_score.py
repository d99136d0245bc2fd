"""Plays attacks with both scores and without each, and prints as JSON what was stopped.

The scores are compiled into the kernels, so this needs a process and a `NUMBA_CACHE_DIR` of its own. Each
score is put behind a switch that is read at run time, so that one compilation serves every case.
"""

import ctypes
import json
import os
import sys

from tailsift.kernels import compiler

SCORES = ("tfidf_of", "tail_of")
ATTACKS = ("facet_swarm", "one_stale_browser", "password_guessing")


def install_switches(taken_away):
    """While a score's name is in the set `taken_away`, it is 0. Call this before importing the engine."""
    step, switched = compiler.step, []

    def switched_step(function):
        original, name = step(function), function.__name__
        if name not in SCORES:
            return original
        is_kept = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: name not in taken_away)

        def score(*arguments):
            return original(*arguments) if is_kept() else 0.0

        switched.append(name)
        return step(score)

    compiler.step = switched_step
    return switched


def main():
    if not os.environ.get("NUMBA_CACHE_DIR"):
        sys.exit("Set NUMBA_CACHE_DIR to an empty folder, to keep these kernels out of the real cache.")
    taken_away, found = set(), {}
    switched = install_switches(taken_away)

    from tests.detection import attacks
    from tests.detection.scoring import SEED, play, score

    assert sorted(switched) == sorted(SCORES)
    for missing in ("nothing", *SCORES):
        taken_away.clear()
        taken_away.add(missing)
        found[missing] = {}
        for name in ATTACKS:
            requests, result = play(getattr(attacks, name), seed=SEED)
            found[missing][name] = score(requests, result.actions).caught
    print(json.dumps(found))


if __name__ == "__main__":
    main()
