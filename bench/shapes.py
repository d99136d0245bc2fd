"""How `replay --verdicts` fares on traffic of different shapes, beside calm traffic.

    python bench/shapes.py

The logs are JSON events, made from the demo's site. Times are net of start-up, and the verdicts are written
and thrown away. The exit status is 1 if traffic under attack is scored at less than 70% of the calm rate.
"""

import argparse
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

os.environ.setdefault("POLARS_MAX_THREADS", "1")  # as the commands do

import polars as pl
from measure import TAILSIFT, check, measure, median

from tailsift.demo import Simulation, calm_day, write_log
from tailsift.demo.scenarios import rotating_scraper
from tailsift.engine import Engine
from tailsift.formats import parse_records, read_logs, request_lines
from tailsift.settings import Settings

HOUR, DAY = 3600, 86_400
# Each attack, and the same sites without it.
ATTACKS = {
    "a rotating scraper": "calm",
    "a flood, every field unique": "calm",
    "fifty attacks": "fifty sites",
}


def flood(first, times, sites):
    """Requests in which every field is unique, numbered from `first`."""
    number = pl.int_range(first, first + len(times), dtype=pl.UInt64)
    word, bits = number.hash(1).cast(pl.String), number.hash(2)
    return pl.DataFrame({"time": times}).with_columns(
        site=pl.format("host{}.example", bits % sites),
        ip=pl.format(
            "{}.{}.{}.{}", 11 + number % 89, number // 89 % 256, number // 22_784 % 256, number // 5_832_704
        ),
        method=pl.lit("GET"),
        url=pl.format("/{}/p{}?k{}={}", word, number, number, word),
        protocol=pl.lit("HTTP/1.1"),
        status=pl.lit(200, pl.Int32),
        referer=pl.format("https://r{}.example/{}", number, word),
        user_agent=pl.format("Mozilla/5.0 (X{}) Chrome/{}.0.{}", word, number, number),
        country=pl.format("c{}", number),
        asn=number.cast(pl.Int64),
        ja4=pl.format("t13d_{}", word),
        headers=pl.format("host,x-{}", word),
    )


def shapes(folder):
    """Each attack on one site sends as many requests as all its visitors, in the last third of the log."""

    def parsed(sim, *scenarios):
        write_log(folder / "made.log", sim.combine(*scenarios))
        batches = read_logs([folder / "made.log"], Settings())
        return pl.concat(batch.requests.drop("file", "line") for batch in batches)

    def mixed(*frames):
        return pl.concat(frames, how="diagonal").sort("time", maintain_order=True)

    busy = Simulation(seed=5, scale=10, seconds=3 * HOUR)
    calm = parsed(busy, calm_day(busy))
    yield "calm", calm
    last_hour = calm[-len(calm) // 3 :]
    scraper = rotating_scraper(busy, 2 * HOUR, HOUR, per_second=len(calm) / HOUR / busy.scale)
    yield "a rotating scraper", mixed(calm, parsed(busy, scraper))
    unique = flood(0, pl.concat([last_hour["time"]] * 3), 1).with_columns(site=pl.lit(""))
    yield "a flood, every field unique", mixed(calm, unique)
    small = Simulation(seed=6, scale=1, seconds=HOUR)
    for name, seconds in {"fifty sites": 0, "fifty attacks": 600}.items():
        one = parsed(small, calm_day(small), rotating_scraper(small, HOUR - 600, seconds))
        yield name, mixed(*(one.with_columns(site=pl.lit(f"site{each}.example")) for each in range(50)))
    yield "10,000 sites", calm.with_columns(site=pl.format("host{}.example", pl.col("ip").hash() % 10_000))
    quiet = Simulation(seed=7, scale=0.02, seconds=38 * DAY)
    yield "38 quiet days", parsed(quiet, calm_day(quiet))


def seconds_a_small_fetch(lines):
    settings = Settings()
    engine, fetches = Engine(settings), [lines[start : start + 10] for start in range(0, len(lines), 10)]
    for number, fetch in enumerate(fetches):
        if number == 1:  # the first loads the kernels
            started = time.process_time()
        engine.process(parse_records(fetch, settings, partition=0, offsets=range(len(fetch))).requests)
    return (time.process_time() - started) / (len(fetches) - 1)


def write_logs(folder):
    """Returns each shape's file and size, and the time that a small fetch takes."""
    logs = {}
    for number, (name, requests) in enumerate(shapes(folder)):
        logs[name] = folder / f"{number}.jsonl", len(requests)
        logs[name][0].write_bytes(request_lines(requests))
        if name == "calm":
            (folder / "one.jsonl").write_bytes(request_lines(requests[:1]))
            small_fetch = seconds_a_small_fetch(request_lines(requests[:50_000]).splitlines())
    return logs, small_fetch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=3, help="of each replay (default: 3)")
    runs, rates = parser.parse_args().runs, {}

    def replay(log):
        return median(measure([*TAILSIFT, "replay", log, "--verdicts", os.devnull]) for _ in range(runs))

    with tempfile.TemporaryDirectory() as folder:
        # In another process, or its memory would be counted as each replay's.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            logs, small_fetch = pool.submit(write_logs, Path(folder)).result()
        start_up = replay(Path(folder, "one.jsonl")).cpu_seconds
        print(f"{'':<30}{'requests':>10}{'CPU s':>8}{'peak MiB':>10}{'a CPU-second':>14}")
        for name, (log, requests) in logs.items():
            cpu, _, peak = replay(log)
            rates[name] = requests / (cpu - start_up)
            print(f"{name:<30}{requests:>10,}{cpu:>8.2f}{peak:>10.0f}{rates[name]:>14,.0f}")
    print(f"Parsing and scoring a fetch of ten records takes {1000 * small_fetch:.2f} ms.")
    met = [check(name, 100 * rates[name] / rates[calm], "%", at_least=70) for name, calm in ATTACKS.items()]
    raise SystemExit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
