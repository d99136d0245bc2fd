"""How long an operator's commands take on a running `watch`, and how long a state takes to migrate.

    python bench/operating.py LOG [--version-1 FILE]

`watch` first reads LOG, so that it has sites, incidents and rules. Each command is a whole process, and a
correction returns once it has taken effect. FILE is a `watch-state` that version 0.1.0 saved under the
default settings. The exit status is 1 if a command takes over five seconds.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

os.environ.setdefault("POLARS_MAX_THREADS", "1")  # as the commands do

from measure import TAILSIFT, check, count_lines, measure

from tailsift.engine import saving
from tailsift.service.watch.state_file import read_state
from tailsift.settings import Settings

COMMANDS = ("status", "rules", "allow 192.0.2.1", "block 192.0.2.2", "pause", "resume", "corrections")
RUNS = 3


def time_commands(log: Path, folder: Path) -> float:
    """Returns the seconds that the slowest took."""
    state, verdicts, slowest = ["--state", folder / "state"], folder / "verdicts.jsonl", 0.0
    command = [*TAILSIFT, "watch", log, *state, "--verdicts", verdicts, "--set=console.listen=off"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as watch:
        try:
            while not verdicts.exists() or count_lines(verdicts) < 0.99 * count_lines(log):
                if watch.poll() is not None:
                    raise SystemExit(f"watch ended with {watch.returncode}")
                time.sleep(1)
            rounds = [[measure([*TAILSIFT, *each.split(), *state]) for each in COMMANDS] for _ in range(RUNS)]
        finally:
            watch.terminate()
    for name, costs in zip(COMMANDS, zip(*rounds, strict=True), strict=True):
        seconds = [cost.wall_seconds for cost in costs]
        print(f"{name.split()[0]:<14}{statistics.median(seconds):>6.2f} s")
        slowest = max(slowest, *seconds)
    return slowest


def seconds_to_open(shards: list[bytes]) -> float:
    started = time.process_time()
    for packed in shards:
        saving.unpack(packed, Settings())
    return time.process_time() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("log", type=Path)
    parser.add_argument("--version-1", type=Path, metavar="FILE")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        slowest = time_commands(arguments.log, Path(folder))
        states = {"its own state": Path(folder, "state", "watch-state"), "version 1": arguments.version_1}
        for name, shards in ((name, read_state(file).shards) for name, file in states.items() if file):
            seconds = statistics.median(seconds_to_open(shards) for _ in range(RUNS))
            print(f"Opening {name}, {sum(map(len, shards)) / 1e6:.1f} MB, takes {seconds:.2f} CPU-seconds")
    raise SystemExit(0 if check("The slowest command", slowest, "s", at_most=5) else 1)


if __name__ == "__main__":
    main()
