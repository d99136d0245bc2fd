"""`tailsift replay --verdicts` beside GoAccess and fail2ban-regex on a set of logs, and its start-up.

    python bench/replay.py [LOG...]

tailsift scores every request and writes its verdict to a file. GoAccess counts its usual panels and writes
one JSON report; it judges nothing. fail2ban-regex tries one short pattern, with the date's format given, and
bans nobody. Each runs as a whole process, start-up included, in turns, with the log in the page cache. The
targets are for real logs of 300,000 lines or more, and for generated ones.
The exit status is 1 if one is missed.
"""

import argparse
import json
import os
import shutil
import statistics
import tempfile
from pathlib import Path

from logs import LARGE, Log, add_arguments, head, headline, logs_of
from measure import TAILSIFT, Cost, check, count_lines, measure, median

# Times GoAccess, in CPU time and on the clock.
REAL_TARGETS, GENERATED_TARGETS = (2, 3), (3, 5)
FAIL2BAN_LINES = 200_000


def start_up(log: Path, folder: Path, runs: int) -> list[bool]:
    replay = [*TAILSIFT, "replay", head(log, 1000, folder), "--verdicts", os.devnull]
    empty_cache = {"NUMBA_CACHE_DIR": str(folder / "kernels")}
    first = measure(replay, empty_cache)
    warm = median(measure(replay, empty_cache) for _ in range(runs))
    helped = median(measure([*TAILSIFT, "--help"]) for _ in range(runs))
    return [
        check("--help", helped.wall_seconds, "s", at_most=0.3),
        check("1,000 lines, compiled", warm.wall_seconds, "s", at_most=2),
        check("1,000 lines, first run", first.wall_seconds, "s", at_most=30),
    ]


def beside_goaccess(log: Log, folder: Path, runs: int) -> tuple[Cost, Cost]:
    verdicts, report = folder / "verdicts.jsonl", folder / "report.json"
    replay = [*TAILSIFT, "replay", log.path, "--verdicts", verdicts]
    # JSON is GoAccess's cheapest report, and without a settings file it does no optional work.
    goaccess = [
        "goaccess",
        log.path,
        "--no-global-config",
        "--log-format=COMBINED",
        "--no-progress",
        "-o",
        report,
    ]
    measure(replay)  # compiles whatever this log needs
    ours, theirs = [], []
    for _ in range(runs):
        verdicts.unlink()  # freeing the last run's file is not this run's work
        ours.append(measure(replay))
        theirs.append(measure(goaccess))
    counted = json.loads(report.read_text(errors="replace"))["general"]["valid_requests"]
    if count_lines(verdicts) < 0.99 * counted:
        raise SystemExit(f"tailsift skipped too many lines of {log.name} for the times to be compared.")
    verdicts.unlink()
    return median(ours), median(theirs)


def fail2bans_rate(log: Log, folder: Path) -> float:
    """Lines a CPU-second, on the log's start."""
    start = head(log.path, FAIL2BAN_LINES, folder)
    options = ["--usedns=no", "--print-no-missed", "--datepattern", r"\[%d/%b/%Y:%H:%M:%S %z\]"]
    return (
        count_lines(start) / measure(["fail2ban-regex", *options, start, r'^<ADDR> [^"]*"POST /']).cpu_seconds
    )


def compare(logs: list[Log], folder: Path, runs: int) -> list[bool]:
    print(f"Median of {runs}. The last three columns say how many times as fast tailsift is.")
    costs = f"{'CPU s':>7}{'wall s':>7}{'MiB':>5}"
    print(f"{'':<18}{'lines':>10}{costs}{'GoAccess, CPU':>15}{'clock':>7}{'fail2ban':>10}")
    ratios = {}
    for log in logs:
        ours, theirs = beside_goaccess(log, folder, runs)
        cpu, wall = ratios[log] = (
            theirs.cpu_seconds / ours.cpu_seconds,
            theirs.wall_seconds / ours.wall_seconds,
        )
        over_fail2ban = log.lines / ours.cpu_seconds / fail2bans_rate(log, folder)
        costs = f"{ours.cpu_seconds:>7.2f}{ours.wall_seconds:>7.2f}{ours.peak_mib:>5.0f}"
        print(
            f"{log.name[:17]:<18}{log.lines:>10,}{costs}{cpu:>15.2f}{wall:>7.2f}{over_fail2ban:>10.2f}",
            flush=True,
        )
    met = []
    for name, chosen, targets in (
        ("Large real logs", [log for log in logs if log.is_real and log.lines >= LARGE], REAL_TARGETS),
        ("Generated logs", [log for log in logs if not log.is_real], GENERATED_TARGETS),
    ):
        for place, (unit, target) in enumerate(zip(("CPU", "clock"), targets, strict=True)):
            met.append(headline(f"{name}, {unit}", {log: ratios[log][place] for log in chosen}, target))
    if real := [ratios[log][0] for log in logs if log.is_real]:
        print(
            f"All real logs, CPU: {min(real):.2f} x at worst; the median is {statistics.median(real):.2f} x"
        )
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_arguments(parser)
    parser.add_argument("--runs", type=int, default=3, help="of each command (default: 3)")
    parser.add_argument("--no-start-up", action="store_true", help="leave out the first run, which compiles")
    arguments = parser.parse_args()
    if not (shutil.which("goaccess") and shutil.which("fail2ban-regex")):
        parser.error("install goaccess and fail2ban")
    with tempfile.TemporaryDirectory() as name:
        if not (logs := logs_of(arguments, folder := Path(name))) or arguments.runs < 1:
            parser.error("give at least one log and one run")
        met = compare(logs, folder, arguments.runs)
        met += [] if arguments.no_start_up else start_up(logs[0].path, folder, arguments.runs)
    raise SystemExit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
