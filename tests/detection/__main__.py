"""Prints how each scenario fares: `python -m tests.detection [--rules] [SEED...] [NAME...]`."""

import argparse
import statistics

from tests.detection.attacks import ATTACKS
from tests.detection.combinations import combinations, name_of
from tests.detection.innocents import INNOCENTS
from tests.detection.scoring import SEED, Score, enforce, faults, play, score

parser = argparse.ArgumentParser(
    prog="python -m tests.detection",
    epilog="Figures are means over the seeds, and a limit broken on any seed is marked. "
    "The first seed draws the combinations.",
)
parser.add_argument("words", nargs="*", metavar="SEED|NAME", help="a part of a name or a module will do")
parser.add_argument("--rules", action="store_true", help="score the published rules, not the verdicts")
options = parser.parse_intermixed_args()
seeds = [int(word) for word in options.words if word.isdigit()] or [SEED]
wanted = [word for word in options.words if not word.isdigit()] or [""]

scenarios = [(each.__name__, each, ATTACKS.get(each)) for each in [*ATTACKS, *INNOCENTS]]
scenarios += [(name_of(each), each, each.floor) for each in combinations(seeds[0])]
chosen = [row for row in scenarios if any(word in f"{row[1].__module__}.{row[0]}" for word in wanted)]
if not chosen:
    parser.error("no scenario has such a name")

print(f"{'caught':>7}{'floor':>7}{'hit':>7}{'guests':>8}{'blocked':>9}  scenario")
failures = 0
for name, scenario, floor in chosen:
    scores = []
    for seed in seeds:
        requests, result = play(scenario, seed=seed)
        scores.append(score(requests, enforce(result.rules, requests) if options.rules else result.actions))
    mean = Score(*map(statistics.mean, zip(*scores, strict=True)))
    broken = sorted({fault for found in scores for fault in faults(found, floor)})
    failures += bool(broken)
    attack = f"{'-':>7}{'-':>7}" if floor is None else f"{mean.caught:7.1%}{floor:7.0%}"
    mark = f"  FAILS {', '.join(broken)}" if broken else ""
    print(f"{attack}{mean.hit:7.1%}{mean.guests:8.1%}{mean.blocked:9.1f}  {name}{mark}", flush=True)
print(f"{failures} of {len(chosen)} fail")
