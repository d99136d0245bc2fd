"""Three workers, steady traffic and faults at random: briefly in the tests, at length in bench/chaos.py."""

import random
import signal
import time
from typing import NamedTuple

import msgspec
import polars as pl

from tailsift.engine import Engine
from tailsift.formats import read_logs
from tests.bus.deployment import until
from tests.bus.pacing import PacedProducer, fingerprints, numbered, prepare, read_all

FAULTS = ["kill -9", "SIGTERM", "join", "leave", "pause", "broker restart"]
_SESSION_SECONDS = 3


class Tally(NamedTuple):
    requests: int
    repeats: int
    incidents: int
    rules: int
    faults_in_traffic: int  # those that began before the last request was sent
    flaws: dict[str, int]


def run_chaos(deployment, broker, log, *, sites, faults, seed, seconds=5, is_keyed=True, say=lambda _: None):
    """Each site has a quarter of the log's clients. A fault comes every so many `seconds`."""
    deployment.flags |= {"kafka.partitions": 8, "kafka.checkpoint_seconds": 0.4}
    deployment.flags |= {"kafka.session_seconds": _SESSION_SECONDS}
    ticks, verdicts, records = _calm_run(log, sites, deployment.settings, is_keyed, faults)
    workers = _Workers(deployment, broker, random.Random(seed))
    sender = PacedProducer(deployment.settings, ticks, seconds * (faults + 1) / len(ticks))
    start, in_traffic = time.monotonic(), 0
    for number, fault in enumerate(_schedule(faults, workers.rng), 1):
        time.sleep(max(start + seconds * number - workers.rng.uniform(0, 2) - time.monotonic(), 0))
        say(f"{time.monotonic() - start:4.0f} s  {fault}")
        in_traffic += sender.is_alive()
        workers.inject(fault)
    sender.finish()
    workers.finish(len(verdicts))

    found = read_all(deployment, "verdicts", lambda part: fingerprints(part.values))
    distinct = found.unique()
    published = {kind: [record.value for record in deployment.records(kind)] for kind in records}
    flaws = {
        "missing verdicts": len(verdicts.join(distinct, "id", "anti")),
        "conflicting verdicts": len(distinct) - distinct["id"].n_unique(),
        "workers that failed": len(workers.failures),
    }
    if is_keyed:  # else the order is the merger's, which no other run shares
        flaws["verdicts unlike a calm run's"] = len(distinct.join(verdicts, ["id", "hash"], "anti"))
        for kind, expected in records.items():
            flaws[f"{kind} missing, or unlike a calm run's"] = len(set(expected) ^ set(published[kind]))
            flaws[f"{kind} with a stale last record"] = len(_latest(expected) - _latest(published[kind]))
    for said in workers.failures:
        say(said[-2000:])
    incidents, rules = (len(set(values)) for values in published.values())
    return Tally(len(verdicts), len(found) - len(distinct), incidents, rules, in_traffic, flaws)


def _calm_run(log, sites, settings, is_keyed, faults):
    """The records to send, and what one engine makes of them."""
    engine, ticks, verdicts, records, count = Engine(settings), [], [], {"incidents": [], "rules": []}, 0
    whole = pl.concat(batch.requests.drop("file", "line") for batch in read_logs([log], settings))
    for batch in whole.iter_slices(len(whole) // (20 * faults) + 1):
        batch, quarters = batch.with_row_index("row"), batch["ip"].hash() % 4
        shares = [
            batch.filter(quarters == site % 4).with_columns(site=pl.lit(f"site{site}.example"))
            for site in range(sites)
        ]
        requests = numbered(pl.concat(shares).sort("row", maintain_order=True), count)
        count += len(requests)
        ticks.append(prepare(requests, settings, is_keyed=is_keyed))
        if not is_keyed:
            verdicts.append(requests.select(pl.col("id").cast(pl.Int64)))
            continue
        outcome = engine.process(requests)
        verdicts.append(fingerprints(outcome.lines.splitlines()))
        for kind, found in records.items():
            found += map(msgspec.json.encode, getattr(outcome, kind))
    return ticks, pl.concat(verdicts), records


def _schedule(faults, rng):
    """Rounds of every kind. A broker takes long to restart, so every other round has a kill in its place."""
    rounds = [
        [*FAULTS[:-1], FAULTS[0] if number % 2 else FAULTS[-1]] for number in range(faults // len(FAULTS) + 1)
    ]
    return [fault for kinds in rounds for fault in rng.sample(kinds, len(kinds))][:faults]


def _latest(values):
    return set({msgspec.json.decode(value)["id"]: value for value in values}.values())


class _Workers:
    def __init__(self, deployment, broker, rng):
        self._deployment, self._broker, self.rng, self.failures = deployment, broker, rng, []
        self._workers = [deployment.worker() for _ in range(3)]
        for worker in self._workers:
            worker.until(lambda worker=worker: "starting at" in worker.said, "its start")

    def inject(self, fault):
        self._replace_the_failed()
        # One that is still loading its code has nothing to lose.
        victim = self.rng.choice(until(self._members, "a worker that has joined"))
        if fault == "broker restart":
            until(lambda: len(self._members()) == len(self._workers), "all workers to connect")
            self._broker.restart()
            self._deployment.reconnect()
        elif fault == "pause":
            victim.send_signal(signal.SIGSTOP)
            time.sleep(_SESSION_SECONDS + 2)
            victim.send_signal(signal.SIGCONT)
        elif fault == "join":
            self._workers.append(self._deployment.worker())
        else:
            self._end(victim, signal.SIGKILL if fault == "kill -9" else signal.SIGTERM)
            if fault != "leave" or len(self._workers) < 2:
                self._workers.append(self._deployment.worker())

    def finish(self, requests):
        def is_all_answered():
            self._replace_the_failed()
            deployment = self._deployment
            return deployment.committed() == requests and deployment.committed("merged") == deployment.count(
                "merged"
            )

        until(is_all_answered, "the last verdict", patience=300)
        for worker in self._members():
            self._end(worker, signal.SIGTERM)

    def _members(self):
        return [worker for worker in self._workers if "assigned partitions" in worker.said]

    def _end(self, worker, how):
        self._workers.remove(worker)
        worker.send_signal(how)
        if worker.wait() > 0:
            self.failures.append(worker.said)

    def _replace_the_failed(self):
        for worker in [worker for worker in self._workers if worker.poll() is not None]:
            self.failures.append(worker.said)
            self._workers[self._workers.index(worker)] = self._deployment.worker()
