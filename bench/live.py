"""One busy site, live, under the default settings: latency, checkpoint traffic and a takeover.

    python bench/live.py LOG [--unkeyed]

The log is sent over and over, with its times moved on, in a batch every 20 ms. --unkeyed deals each batch
out to six partitions.

1. 50,000 requests a second for 35 s. The checkpoints' bytes are set against the input's.
2. At the same rate, the site's worker gets kill -9 just before its next checkpoint is due, which is the worst
   moment, and a second worker takes over. Kafka first waits kafka.session_seconds for the dead one.
3. 20,000 a second for 45 s, which spans checkpoints. A request's latency runs from when its batch was
   due to be sent until the broker has stamped its verdict.

The broker and the sender share the machine with the workers. The exit status is 1 if a target is missed.
"""

import argparse
import itertools
import json
import time
from datetime import datetime
from pathlib import Path

from measure import check
from rig import cpu_seconds, rig

SITE, STEP = "site.example", 0.02
BUSY, BUSY_SECONDS, AFTER_KILL_SECONDS = 50_000, 35, 60
CALM, CALM_SECONDS = 20_000, 45


def endless(log, settings, rate, is_keyed):
    """Yields each tick's requests, numbered from 0. They are written five at a time."""
    import polars as pl

    from tailsift.engine import shard_of
    from tailsift.formats import read_logs, request_lines
    from tests.bus.pacing import numbered

    day = pl.concat(batch.requests.drop("file", "line") for batch in read_logs([log], settings))
    day, partitions = day.with_columns(site=pl.lit(SITE)), settings.kafka.partitions
    partition = int(shard_of(day["site"][:1], settings.state.shards)[0]) % partitions
    span, sent = day["time"].max() - day["time"].min(), 0
    for turn in itertools.count():
        start = 0
        while start + (count := rate() // 10) <= len(day):
            some = day.slice(start, count).with_columns(pl.col("time") + turn * span)
            lines, size = request_lines(numbered(some, sent)).splitlines(keepends=True), int(rate() * STEP)
            start, sent = start + count, sent + count
            for tick in (lines[first : first + size] for first in range(0, count, size)):
                if is_keyed:
                    yield [(partition, b"".join(tick), some["site"][:size])]
                else:
                    yield [(each, b"".join(tick[each::partitions]), None) for each in range(partitions)]


def logged_at(worker, words, after):
    entries = [json.loads(line) for line in worker.said.splitlines() if words in line]
    times = (datetime.fromisoformat(entry["time"]).timestamp() for entry in entries)
    return [moment for moment in times if moment > after]


def measure_all(deployment, log, is_keyed):
    import polars as pl

    from tests.bus.deployment import until
    from tests.bus.pacing import PacedProducer, fingerprints, read_all

    if not is_keyed:
        deployment.flags["kafka.partitions"] = 6
    settings, rate = deployment.settings, BUSY
    deployment.create("verdicts", settings.kafka.partitions, {"message.timestamp.type": "LogAppendTime"})
    ticks = endless(log, settings, lambda: rate, is_keyed)
    first, workers = next(ticks), [deployment.worker(), deployment.worker()]
    until(
        lambda: all(len(worker.partitions) == settings.kafka.partitions // 2 for worker in workers),
        "the workers",
        patience=120,
    )
    steps = int((BUSY_SECONDS + 10 + AFTER_KILL_SECONDS) / STEP)
    sender = PacedProducer(settings, itertools.chain([first], itertools.islice(ticks, steps - 1)), STEP)
    time.sleep(BUSY_SECONDS)
    saves = [(each, line) for each in workers for line in each.said.splitlines() if ": saved " in line]
    saves = [(each, line) for each, line in saves if ": saved 0 " not in line]
    victim, last_save = saves[-1][0], logged_at(saves[-1][0], ": saved ", 0)[-1]
    saved = sum(int(line.partition(": saved ")[2].split()[0]) for _, line in saves)
    saved += sum(len(record.key) + len(record.value or b"") for record in deployment.records("changelog"))
    share = saved / (sender.bytes * (last_save - sender.due[0]) / (time.time() - sender.due[0]))

    time.sleep(max(last_save + settings.kafka.checkpoint_seconds - 1 - time.time(), 0))
    victim.kill()
    killed, (successor,) = time.time(), set(workers) - {victim}
    sender.finish()
    until(lambda: deployment.count("verdicts") >= steps * BUSY * STEP, "the backlog", patience=300)
    time.sleep(2)
    busy_due, rate, cpu = sender.due, CALM, cpu_seconds(successor)
    sender = PacedProducer(settings, itertools.islice(ticks, int(CALM_SECONDS / STEP)), STEP)
    sender.finish()
    cpu = cpu_seconds(successor) - cpu
    time.sleep(2)

    def stamps(part):
        return fingerprints(part.values).select("id", at=pl.Series(part.timestamps))

    answered = (
        read_all(deployment, "verdicts", stamps).group_by("id").min().sort("id")["at"].to_numpy() / 1000
    )
    due = pl.Series(busy_due).to_numpy().repeat(int(BUSY * STEP))
    calm_due = pl.Series(sender.due).to_numpy().repeat(int(CALM * STEP))
    if len(answered) != len(due) + len(calm_due):
        raise SystemExit(f"{len(answered):,} of {len(due) + len(calm_due):,} requests got a verdict.")
    latency = pl.Series(1000 * (answered[len(due) :] - calm_due))
    answered = answered[: len(due)]
    prompt = (due > killed) & (answered - due < 1)
    caught_up = answered[prompt].min() - killed if prompt.any() else float("inf")
    assigned, restored = (
        logged_at(successor, "assigned", killed)[0],
        logged_at(successor, "restored", killed)[-1],
    )
    print(f"{len(saves)} checkpoints, {saved / len(saves) / 1e6:.1f} MB each.")
    print(f"Kafka gave the partitions to the other worker {assigned - killed:.1f} s after the kill.")
    print(f"Latency: median {latency.median():.0f} ms, most {latency.max():.0f} ms.")
    print(f"At {CALM:,} a second the worker used {cpu / CALM_SECONDS:.0%} of a core.")
    return [
        check("Checkpoints, of the input's bytes", 100 * share, "%", at_most=10),
        check("State back, from the assignment", restored - assigned, "s", at_most=10),
        check("Under 1 s behind, from the kill", caught_up, "s", at_most=60),
        check("Latency, 99th percentile", latency.quantile(0.99), "ms", at_most=250),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("log", type=Path)
    parser.add_argument("--unkeyed", action="store_true")
    given = parser.parse_args()
    with rig() as (_, deployment):
        met = measure_all(deployment, given.log, not given.unkeyed)
    raise SystemExit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
