"""The peak memory and CPU time of search, similar, explain, clusters and phrases on a very large log.

    python bench/search_memory.py LOG [--lines 20000000] [--new-every 10] [--sites 1]

LOG is in the combined format. It is repeated through a pipe, each time with later dates and other addresses,
and every tenth line gets a URL, an address and a user agent that no other line has. The lines are read and
scored once, as a command does it, and the questions are then asked in turn. So a command's peak is the higher
of the reading's and its question's, and its time is their sum. It needs Linux. The exit status is 1 if a peak
is over 1 GiB, or a count is wrong.
"""

import argparse
import contextlib
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

from measure import check

from tailsift.allocators import share_one_heap
from tailsift.cli import main as tailsift

# Threads and memory are set up as for a command, which must come before the other imports.
tailsift.callback()
share_one_heap()

import polars as pl  # noqa: E402

from tailsift.formats import read_logs  # noqa: E402
from tailsift.search.traffic.answers import answer  # noqa: E402
from tailsift.search.traffic.dataset import read_dataset  # noqa: E402
from tailsift.search.traffic.questions import Clusters, Explain, Phrases, Search, Similar  # noqa: E402
from tailsift.settings import Settings  # noqa: E402

PARTS = r"^(?P<ip>\S+) \S+ \S+ \[(?P<time>\S+) (?P<rest>.*)$"
TIME = "%d/%b/%Y:%H:%M:%S"
NEW = (
    '2001:db8:{}:{}::1 - - [{} +0000] "GET /item/{}/view?session=x{} HTTP/1.1" 200 512 "-" '
    '"Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 Chrome/120.0.{}.0 Safari/537.36 Unrepeated"'
)


def write_lines(log: Path, lines: int, new_every: int, sites: int) -> None:
    parts = (
        pl.Series(log.read_text(errors="replace").splitlines()[:lines])
        .str.extract_groups(PARTS)
        .struct.unnest()
    )
    parts = parts.with_columns(pl.col("time").str.to_datetime(TIME)).drop_nulls()
    span = parts["time"].max() - parts["time"].min() + timedelta(seconds=1)
    written = 0
    while written < lines:
        copy, start = divmod(written, len(parts))
        some = parts.slice(start, min(100_000, lines - written))
        times = some["time"].unique()
        stamp = pl.col("time").replace_strict(times, (times + copy * span).dt.strftime(TIME))
        ip, number = pl.col("ip").hash(copy), pl.int_range(written, written + len(some))
        octets = 11 + ip % 80, *(ip // 256**place % 256 for place in (1, 2, 3))
        old = pl.format("{}.{}.{}.{} - - [{} {}", *octets, stamp, "rest")
        new = pl.format(NEW, number // 9999 + 1, number % 9999 + 1, stamp, number, number, number)
        line = pl.when(number % new_every == 0).then(new).otherwise(old)
        text = some.select(pl.format("site{}.example:443 {}", ip % sites, line) if sites > 1 else line)
        text.write_csv(sys.stdout.buffer, include_header=False, quote_style="never")
        written += len(some)


@contextlib.contextmanager
def measured(name: str, results: list[bool]) -> Iterator[None]:
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts again from the present size.
    started = time.process_time()
    yield
    peak = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
    results.append(check(f"{name}, {time.process_time() - started:.0f} s", peak, "MiB", at_most=1024))
    sys.stdout.flush()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("log", type=Path)
    parser.add_argument("--lines", type=int, default=20_000_000)
    parser.add_argument("--new-every", type=int, default=10, metavar="N")
    parser.add_argument("--sites", type=int, default=1, help="spread the addresses over this many")
    parser.add_argument("--slowest", action="store_true", help="also use the scores that weigh every term")
    parser.add_argument("--write", action="store_true", help="only write the lines, to standard output")
    given = parser.parse_args()
    if given.write:
        return write_lines(given.log, given.lines, given.new_every, given.sites)

    settings, results = Settings(), []
    with subprocess.Popen([sys.executable, *sys.argv, "--write"], stdout=subprocess.PIPE) as writer:
        os.dup2(writer.stdout.fileno(), 0)
        with measured("reading and scoring", results):
            dataset = read_dataset((parsed.requests for parsed in read_logs(["-"], settings)), settings)
    spilled = sum(each.stat().st_size for each in Path("/proc/self/fd").iterdir() if each.is_file())
    print(
        f"{dataset.segments.size:,} requests, {len(dataset.segments)} segments, {spilled >> 20:,} MiB on disk"
    )

    line, new = str(given.lines // 10), len(range(0, given.lines, given.new_every))
    with measured("search", results):
        found = answer(dataset, Search("unrepeated")).matches
    counts = [found.total, *(each.distinct for each in found.commonest[:3])]
    print(f"Of {new:,} new lines, it found these requests, addresses, paths and user agents: {counts}")
    results.append(counts == [new] * 4)
    questions = {
        "similar": Similar(line),
        "phrases": Phrases(),
        "clusters": Clusters(),
        "explain": Explain(line),
    }
    if given.slowest:
        questions["search --rank cosine"] = Search("unrepeated", "cosine")
        questions["similar --measure tail"] = Similar(line, "tail")
        questions["phrases --in user_agent --least 1"] = Phrases(field="user_agent", least=1)
    for name, question in questions.items():
        with measured(name, results):
            answer(dataset, question)
    raise SystemExit(not all(results))


if __name__ == "__main__":
    main()
