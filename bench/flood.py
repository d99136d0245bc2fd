"""One worker's memory under a flood in which every field is unique, and whether it still sees an attack.

    python bench/flood.py [--requests 10000000] [--sites 10000] [--unkeyed]

The demo's day, on a site of its own, is spread through the flood. The worker holds every shard, and saves
them all when it stops; a second one then restores them and goes on. The exit status is 1 if either passes
worker.memory_mib, or if the day's flagged requests are not nearly those of the day alone.
"""

import argparse
import contextlib
import time

from measure import check
from rig import cpu_seconds, peak_mib, rig

SITE, STEP = "recipes.example", 50_000


def measure_all(deployment, requests, sites, is_keyed):
    import polars as pl
    from shapes import flood

    from tailsift.demo import write_demo_log
    from tailsift.engine import Engine
    from tailsift.formats import read_logs
    from tests.bus.deployment import until
    from tests.bus.pacing import PacedProducer, numbered, prepare, read_all

    deployment.flags["kafka.compression"] = "lz4"
    settings, log = deployment.settings, deployment.folder / "day.log"
    write_demo_log(log, 0, 1)
    day = pl.concat(batch.requests.drop("file", "line") for batch in read_logs([log], settings))
    day = day.with_columns(site=pl.lit(SITE)).with_row_index("row")
    steps, ids, sent = requests // STEP, [], 0

    def ticks(turns):
        nonlocal sent
        for turn in turns:
            real = day[len(day) * turn // steps : len(day) * (turn + 1) // steps]
            beside = real.select("row", "time")[pl.int_range(STEP, eager=True) * len(real) // STEP]
            made_up = flood(turn * STEP, beside["time"], sites).with_columns(beside["row"])
            both = numbered(pl.concat([real, made_up], how="diagonal").sort("row", maintain_order=True), sent)
            ids.append(both.filter(site=SITE)["id"])
            sent += len(both)
            yield prepare(both, settings, is_keyed=is_keyed)

    peaks = []
    for turns in (range(steps * 9 // 10), range(steps * 9 // 10, steps)):
        PacedProducer(settings, ticks(turns), 0).finish()
        worker = deployment.worker()
        until(lambda: deployment.count("verdicts") >= sent or worker.poll(), "the verdicts", patience=3600)  # noqa: B023
        assert worker.poll() is None, worker.said
        print(f"{len(turns) * STEP:,} requests of the flood took {cpu_seconds(worker):.0f} CPU-seconds.")
        peak = peak_mib(worker)
        worker.terminate()
        while worker.poll() is None:
            with contextlib.suppress(OSError, IndexError):
                peak = peak_mib(worker)
            time.sleep(0.05)
        assert worker.returncode == 0, worker.said
        peaks.append(peak)

    def flagged(part):
        lines = pl.Series(part.values, dtype=pl.Binary).cast(pl.String)
        ours = lines.filter(lines.str.contains(f'"site":"{SITE}"') & ~lines.str.contains('"action":"allow"'))
        return ours.str.extract(r'"id":"(\d+)"').to_frame("id")

    among = pl.concat(ids).is_in(read_all(deployment, "verdicts", flagged)["id"].implode())
    alone = Engine(settings).process(day).verdicts["action"] != "allow"
    print(f"{alone.sum():,} of the day's {len(day):,} requests are flagged when it is alone.")
    limit = settings.worker.memory_mib
    return [
        check("Peak memory", peaks[0], "MiB", at_most=limit),
        check("Peak memory of its successor", peaks[1], "MiB", at_most=limit),
        check("Of those, flagged in the flood", 100 * among.filter(alone).mean(), "%", at_least=90),
        check("Of the others, flagged in it", 100 * among.filter(~alone).mean(), "%", at_most=1),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--requests", type=int, default=10_000_000)
    parser.add_argument("--sites", type=int, default=10_000)
    parser.add_argument("--unkeyed", action="store_true")
    given = parser.parse_args()
    with rig() as (_, deployment):
        met = measure_all(deployment, given.requests, given.sites, not given.unkeyed)
    raise SystemExit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
