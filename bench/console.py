"""What the live index costs a worker: CPU for each request, and memory against its bound.

    python bench/console.py LOG

LOG is scored in batches, which a console gets as a worker's would. It is run twice: as on a busy worker,
which never packs them, and as on a quiet one, which does. The quiet one also saves them after every
batch, as at a checkpoint. Then every kind of question is asked. The window is made long enough for the
index to fill. The exit status is 1 if memory passes the bound.
"""

import argparse
import itertools
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ |= {"POLARS_MAX_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

from measure import check

from tailsift.allocators import share_one_heap
from tailsift.engine import Engine
from tailsift.formats import parse_records
from tailsift.search.traffic.questions import Clusters, Explain, Phrases, Search, Similar
from tailsift.settings import load_settings
from tailsift.web.live_console import Console, Host

BATCH, BATCHES = 10_000, 70


def mib(name: str) -> float:
    return int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def ask_everything(console: Console) -> None:
    name = console.ask(Search("*")).requests[0].id
    searches = [
        Search("mozila OR path:a OR query:a OR ip:::1", rank) for rank in ("cosine", "jaccard", "tail")
    ]
    for question in (
        *searches,
        Similar(name, "cosine"),
        Similar(name, "tail"),
        Explain(name),
        Phrases(),
        Clusters(),
    ):
        console.ask(question)
    console.overview()


def run(log: Path, is_quiet: bool, folder: Path) -> bool:
    settings = load_settings(None, {"windows.past": 63, "windows.seconds": 600}, {})
    engine = Engine(settings)
    host = Host(lambda: [engine], lambda work: work(), folder=lambda: folder)
    console, requests, adding, packing, before = Console(settings, host), 0, 0.0, 0.0, 0.0
    lines = log.open("rb")
    while requests < BATCH * BATCHES and (records := [each[:-1] for each in itertools.islice(lines, BATCH)]):
        parsed = parse_records(
            records, settings, partition=0, offsets=range(requests, requests + len(records))
        )
        outcome = engine.process(parsed.requests)
        started = time.process_time()
        console.add(parsed.requests, outcome, parsed.rejects)
        adding, started = adding + time.process_time() - started, time.process_time()
        if is_quiet:
            console.compact()
            console.save()
        packing, requests = packing + time.process_time() - started, requests + len(parsed.requests)
        if not before:  # what the code and the engine take is not the index's
            ask_everything(console)
            before = mib("VmRSS")
    print("Quiet" if is_quiet else "Busy")
    print(f"  {1e6 * adding / requests:.2f} µs a request to add, and {1e6 * packing / requests:.2f} to keep")
    print(f"  before the first question: {mib('VmHWM') - before:.0f} MiB")
    started = time.process_time()
    held = console.ask(Search("mozilla")).coverage.requests
    print(f"  it holds {held:,} requests, and the first question took {time.process_time() - started:.1f} s")
    ask_everything(console)
    growth = mib("VmHWM") - before
    console.close()
    started, size = time.process_time(), sum(each.stat().st_size for each in folder.iterdir())
    Console(settings, host)
    print(f"  its folder takes {size >> 20} MiB, and {time.process_time() - started:.1f} s to restore")
    return check("  growth of the process, at its peak", growth, "MiB", at_most=settings.console.memory_mib)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("log", type=Path)
    parser.add_argument("--only", choices=["busy", "quiet"])
    given = parser.parse_args()
    if given.only:
        with tempfile.TemporaryDirectory() as folder:
            raise SystemExit(not run(given.log, given.only == "quiet", Path(folder)))
    share_one_heap()  # as a worker does; it works through the environment
    runs = [
        subprocess.run([sys.executable, __file__, given.log, "--only", each]) for each in ("busy", "quiet")
    ]
    raise SystemExit(any(each.returncode for each in runs))


if __name__ == "__main__":
    main()
