"""The share of a replay's CPU time that goes to reviews: python bench/reviews.py LOG..."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

TARGET, RUNS = 0.15, 3


def replay(log: str) -> None:
    """Print the seconds in reviews, and in all with start-up."""
    from tailsift.cli import main
    from tailsift.engine.shard import Shard

    review, spent = Shard._review, [0.0]

    def timed(*arguments):
        start = time.thread_time()
        found = review(*arguments)
        spent[0] += time.thread_time() - start
        return found

    Shard._review = timed

    sys.argv = ["tailsift", "replay", log, f"--verdicts={os.devnull}"]
    try:
        main()
    finally:
        print(spent[0], time.process_time())


def measure(log: str) -> tuple[float, float]:
    done = subprocess.run(
        [sys.executable, __file__, "--one", log], capture_output=True, text=True, check=True
    )
    reviews, whole = map(float, done.stdout.splitlines()[-1].split())
    return reviews / whole, whole


if __name__ == "__main__":
    if sys.argv[1] == "--one":
        replay(sys.argv[2])
    shares = []
    for log in sys.argv[1:]:
        share, seconds = map(statistics.median, zip(*(measure(log) for _ in range(RUNS)), strict=True))
        shares.append(share)
        print(f"{Path(log).name:24} {share:6.1%} of {seconds:.2f} s", flush=True)
    print(f"The worst is {max(shares):.1%}; the target is under {TARGET:.0%}.")
    sys.exit(max(shares) >= TARGET)
