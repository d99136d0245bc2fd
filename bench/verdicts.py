"""The compiled writer of verdicts beside Polars' own, as shares of a replay's CPU time.

    python bench/verdicts.py LOG...

The replay reads, scores and writes JSON in this process, net of start-up. Polars is given the finished frame,
without the columns that are all null, so its figure leaves out the building of that frame and is a lower
bound. The compiled writer is worth keeping while Polars' would add over 5% to some replay.
"""

import argparse
import io
import time
from collections import Counter
from collections.abc import Callable
from functools import partial

import tailsift
from tailsift.engine import engine, verdicts


def costs_of(log: str) -> tuple[Counter, Counter]:
    seconds, counts = Counter(), Counter()

    def timed(name: str, function: Callable, *arguments):
        started = time.process_time()
        result = function(*arguments)
        seconds[name] += time.process_time() - started
        return result

    engine.verdict_lines = partial(timed, "the kernel", verdicts.verdict_lines)
    detector, batches = tailsift.Detector(), tailsift.read_logs(log, on_reject=id)
    while (requests := timed("replay", next, batches, None)) is not None:
        outcome = timed("replay", detector.process, requests)
        frame = timed("the frame", getattr, outcome, "verdicts")
        used = frame[[column.name for column in frame if column.count()]].rechunk()
        timed("Polars", used.write_ndjson, io.BytesIO())
        counts.update(outcome.counts)
    return seconds, counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("logs", nargs="+", metavar="LOG")
    for log in parser.parse_args().logs:
        runs = [costs_of(log) for _ in range(3)]
        least, counts = {name: min(run[name] for run, _ in runs) for name in runs[0][0]}, runs[0][1]
        print(f"{log}: {counts.total():,} requests, {1 - counts['allow'] / counts.total():.0%} stopped")
        for name, seconds in least.items():
            print(f"  {name:<12}{1e6 * seconds / counts.total():>7.2f} µs a request")
        print(f"  Polars would add at least {(least['Polars'] - least['the kernel']) / least['replay']:.0%}")


if __name__ == "__main__":
    main()
