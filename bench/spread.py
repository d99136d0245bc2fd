"""Scores a log by way of six unkeyed partitions, and writes each line's action, to set beside a replay's.

    python bench/spread.py LOG OUT [--broker HOST:PORT] [--run LINES] [--split] [--workers N]

The whole log is a backlog when the workers wake. --run sends that many lines to each partition in turn;
--split has the workers split the site by client. OUT gets a JSON line with `line` and `action` for each
request. The report says how far the actions and the attacks are those of a replay, and what each worker
took, net of start-up.
"""

import argparse
import signal
import time
from pathlib import Path

from rig import cpu_seconds, rig

PARTITIONS, SITE = 6, "site.example"


def compare(deployment, log, out, run, is_split, count):
    import polars as pl

    from tailsift.engine import Engine
    from tailsift.formats import read_logs, request_lines
    from tests.bus.deployment import until
    from tests.bus.pacing import PacedProducer, read_all

    deployment.flags |= {"kafka.partitions": PARTITIONS, "state.shards": 2 * PARTITIONS}
    deployment.flags["kafka.session_seconds"] = 600  # The workers are paused while the log is sent.
    if is_split:
        deployment.flags |= {"kafka.split_sites": SITE, "worker.memory_mib": 2048}
    settings = deployment.settings
    requests = pl.concat(batch.requests for batch in read_logs([log], settings))
    requests = requests.with_columns(id=pl.col("line").cast(pl.String), site=pl.lit(SITE))
    turns = pl.int_range(pl.len()) // run % PARTITIONS
    # A producer sends what it has gathered for all partitions at once.
    ticks = (
        [
            (number, request_lines(some), None)
            for (number,), some in batch.group_by(turns, maintain_order=True)
        ]
        for batch in requests.iter_slices(max(500, run) * PARTITIONS)
    )
    workers = [deployment.worker() for _ in range(count)]
    deployment.send_unkeyed(
        [b'{"time": "2000-01-01T00:00:00Z", "ip": "::1", "method": "GET", "url": "/", "site": "other"}']
    )
    until(
        lambda: all(f"merging partitions {each.partitions}" in each.said for each in workers), "the workers"
    )
    until(lambda: deployment.count("verdicts"), "the first verdict")
    for worker in workers:
        worker.send_signal(signal.SIGSTOP)
    PacedProducer(settings, ticks, 0).finish()
    before, started = list(map(cpu_seconds, workers)), time.monotonic()
    for worker in workers:
        worker.send_signal(signal.SIGCONT)
    until(lambda: deployment.count("verdicts") > len(requests), "the verdicts", patience=600)
    seconds = time.monotonic() - started
    cpus = [cpu_seconds(worker) - earlier for worker, earlier in zip(workers, before, strict=True)]

    def actions(part):
        fields = pl.Struct({"id": pl.String, "action": pl.String, "site": pl.String})
        found = (
            pl.Series(part.values, dtype=pl.Binary).cast(pl.String).str.json_decode(fields).struct.unnest()
        )
        return found.filter(site=SITE).select("action", line=pl.col("id").cast(pl.Int64))

    found = read_all(deployment, "verdicts", actions).sort("line")
    found.write_ndjson(out)
    replayed = Engine(settings).process(requests)
    same = (found["action"] == replayed.verdicts["action"].cast(pl.String)).mean()
    attacks = {each["id"] for each in deployment.values("incidents") if each["kind"] == "attack"}
    expected = {each.id for each in replayed.incidents if each.kind == "attack"}
    print(
        f"{same:.2%} of {len(found):,} actions are a replay's; {len(attacks)} attacks to its {len(expected)}."
    )
    print(f"It took {seconds:.1f} s. The workers' CPU-seconds: {', '.join(f'{cpu:.2f}' for cpu in cpus)}.")
    print(f"That is {len(found) / max(cpus):,.0f} requests for each of the busiest one's.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("log", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--broker", help="default: a throwaway one")
    parser.add_argument("--run", type=int, default=1)
    parser.add_argument("--split", action="store_true")
    parser.add_argument("--workers", type=int, default=1, choices=range(1, PARTITIONS + 1))
    given = parser.parse_args()
    with rig(given.broker) as (_, deployment):
        compare(deployment, given.log, given.out, given.run, given.split, given.workers)


if __name__ == "__main__":
    main()
