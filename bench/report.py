"""What `replay --report`, `search` and `crawlers` cost beside `replay --verdicts`, and the report's size.

    python bench/report.py [LOG...] [--generated LOG] [--runs 3]

The commands take turns, and each figure is the median of the runs, with start-up. Opening is timed from
asking for the largest log's report until its charts have been drawn, in a browser that is already running.
The exit status is 1 if a target is missed.
"""

import argparse
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from logs import Log, add_arguments, head, logs_of
from measure import TAILSIFT, Cost, check, measure, median
from playwright.sync_api import sync_playwright

MOST_RATIO, MOST_MIB = 1.5, 1024
OFFLINE = [
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def seconds_to_open(report: Path) -> float:
    times = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-gpu", *OFFLINE]
        )
        for _ in range(5):
            page = browser.new_page()
            started = time.perf_counter()
            page.goto(report.as_uri())
            page.wait_for_function("() => document.querySelector('circle') !== null")
            times.append(time.perf_counter() - started)
            page.close()
    return statistics.median(times)


def costs_of(log: Log, folder: Path, runs: int) -> dict[str, Cost]:
    commands = {
        "replay --verdicts": ["replay", log.path, "--verdicts", folder / "verdicts"],
        "replay --report": ["replay", log.path, "--report", folder / f"{log.name}.html"],
        "search": ["search", "chrome status:200", log.path],
        "crawlers": ["crawlers", log.path],
    }
    rounds = [[measure([*TAILSIFT, *words]) for words in commands.values()] for _ in range(runs)]
    return dict(zip(commands, map(median, zip(*rounds, strict=True)), strict=True))


def compare(log: Log, costs: dict[str, Cost]) -> bool:
    print(f"{log.name}, {log.lines:,} lines")
    replay, met = costs["replay --verdicts"], True
    for name, (cpu, wall, peak) in costs.items():
        ratios = cpu / replay.cpu_seconds, wall / replay.wall_seconds
        met &= (is_met := max(ratios) <= MOST_RATIO and peak <= MOST_MIB)
        times = f"{cpu:5.1f} CPU s ({ratios[0]:.2f} x) {wall:5.1f} s ({ratios[1]:.2f} x)"
        print(f"  {name:<20}{times} {peak:6,.0f} MiB{'' if is_met else '  MISSED'}", flush=True)
    return met


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_arguments(parser)
    parser.add_argument("--runs", type=int, default=3)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        logs = logs_of(given, folder := Path(name))
        costs_of(
            logs[0]._replace(path=head(logs[0].path, 30_000, folder)), folder, 1
        )  # Any compiling is done here.
        met = [compare(log, costs_of(log, folder, given.runs)) for log in logs]
        report = folder / f"{max(logs, key=lambda log: log.lines).name}.html"
        met.append(check("the report's size", report.stat().st_size / 1e6, "MB", at_most=3))
        met.append(check("its time to open", seconds_to_open(report), "s", at_most=1))
    raise SystemExit(not all(met))


if __name__ == "__main__":
    main()
