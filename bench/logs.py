"""The set of logs that a benchmark times, and the headline over them: the worst and the median."""

import argparse
import gzip
import itertools
import shutil
import statistics
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from measure import check, count_lines

REAL_LOGS = Path(__file__).parents[2] / "shared" / "logs"
LARGE, GENERATED_LINES = 300_000, 2_000_000


class Log(NamedTuple):
    name: str
    path: Path  # a plain file in the combined format
    lines: int
    is_real: bool


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "logs",
        nargs="*",
        type=Path,
        metavar="LOG",
        help="real logs in the combined format, or folders of them (default: ../shared/logs)",
    )
    parser.add_argument(
        "--generated",
        type=Path,
        action="append",
        default=[],
        metavar="LOG",
        help="a generated log to time (default: two million lines of the demo's site, with a scraper)",
    )
    parser.add_argument("--real-only", action="store_true", help="time no generated log")


def logs_of(arguments: argparse.Namespace, folder: Path) -> list[Log]:
    """The real logs, largest first, and then the generated ones. New files go in `folder`."""
    named = arguments.logs or [REAL_LOGS] * REAL_LOGS.is_dir()
    files = itertools.chain(*(sorted(each.glob("*.log*")) if each.is_dir() else [each] for each in named))
    real = sorted((_plain(file, folder, is_real=True) for file in files), key=lambda log: -log.lines)
    generated = [] if arguments.real_only else arguments.generated or [_generate(folder)]
    return real + [_plain(file, folder, is_real=False) for file in generated]


def headline(name: str, ratios: Mapping[Log, float], at_least: float) -> bool:
    """Print the worst ratio and the median, and return whether the worst meets the target."""
    if not ratios:
        return True
    worst = min(ratios, key=ratios.__getitem__)
    met = check(f"{name}, at worst", ratios[worst], "x", at_least=at_least)
    if len(ratios) > 1:
        print(
            f"    on {worst.name}; the median of {len(ratios)} is {statistics.median(ratios.values()):.2f} x"
        )
    return met


def head(log: Path, lines: int, folder: Path) -> Path:
    start = folder / f"first-{lines}.log"
    with log.open("rb") as whole, start.open("wb") as part:
        part.writelines(itertools.islice(whole, lines))
    return start


def _plain(file: Path, folder: Path, is_real: bool) -> Log:
    if file.suffix == ".gz":
        with gzip.open(file) as packed, (file := folder / file.stem).open("wb") as plain:
            shutil.copyfileobj(packed, plain)
    return Log(file.name.removesuffix(".log"), file, count_lines(file), is_real)


def _generate(folder: Path) -> Path:
    """In another process, or its memory would be counted as that of each command that is timed."""
    script = (
        "import sys, pathlib, tailsift.demo as demo; demo.write_demo_log(pathlib.Path(sys.argv[1]), 3, 30)"
    )
    subprocess.run([sys.executable, "-c", script, whole := folder / "whole.log"], check=True)
    log = head(whole, GENERATED_LINES, folder).rename(folder / "generated.log")
    whole.unlink()
    return log
