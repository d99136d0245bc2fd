"""The inline check under a steady load, in `tailsift watch` on one core. It needs Linux and a second core.

Requests go out at random moments whether or not earlier ones are answered, and each is timed from the moment
that it was due. Nine in ten are a scraper's, each with a new address. The load runs twice: once while the log
rests, and once while it gets a line for each request, as in real use.

With --worker, a worker answers in place of `watch`. A broker and `ship` then share the load's core.
"""

import argparse
import gc
import os
import select
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from operator import attrgetter
from pathlib import Path
from random import Random

import numpy as np
from measure import TAILSIFT, check
from rig import cpu_seconds, rig

from tailsift.demo import Hit, Simulation, calm_day
from tailsift.demo.identities import proxy_address
from tailsift.demo.scenarios import rotating_scraper

HISTORY, WARM_UP, CONNECTIONS = 1200, 3, 256


def line(hit: Hit, second: float) -> str:
    client, stamp = hit.client, f"{datetime.fromtimestamp(second, UTC):%d/%b/%Y:%T %z}"
    return (
        f'{client.address} - - [{stamp}] "{hit.method} {hit.url} {client.protocol}" {hit.status} {hit.size}'
        f' "{hit.referer}" "{client.agent}"\n'
    )


def question(hit: Hit) -> bytes:
    return (
        f"GET /auth-request HTTP/1.1\r\nHost: tailsift\r\nX-Forwarded-For: {hit.client.address}\r\n"
        f"X-Forwarded-Host: example.com\r\nX-Forwarded-Method: {hit.method}\r\nX-Forwarded-Uri: {hit.url}\r\n"
        f"X-Tailsift-Protocol: {hit.client.protocol}\r\nUser-Agent: {hit.client.agent}\r\n"
        f"Referer: {hit.referer}\r\nCookie: tailsift_pass=\r\nX-Tailsift-Page: wanted\r\n\r\n"
    ).encode()


def load(port: int, hits: list[Hit], rate: float, log: int | None) -> tuple[np.ndarray, Counter[bytes]]:
    """The seconds that each took, after the warm-up, and how many had each result."""
    due = np.random.default_rng(0).exponential(1 / rate, len(hits)).cumsum().tolist()
    questions, stamp = list(map(question, hits)), time.time() + 1
    lines = [line(hit, stamp + at).encode() for hit, at in zip(hits, due, strict=True)]
    poller = select.epoll()
    sockets = {
        each.fileno(): each for each in map(socket.create_connection, [("127.0.0.1", port)] * CONNECTIONS)
    }
    idle, asked = deque(sockets), {}
    for number in sockets:
        poller.register(number, select.EPOLLIN)
    took, results, sent, start = [], Counter[bytes](), 0, time.perf_counter()
    while sent < len(hits) or asked:
        while idle and sent < len(hits) and start + due[sent] <= time.perf_counter():
            asked[number := idle.pop()], sent = sent, sent + 1
            sockets[number].send(questions[sent - 1])
        rest = start + due[sent] - time.perf_counter() if idle and sent < len(hits) else 1
        select.select([poller], [], [], max(rest, 0))  # epoll's own timeout is in whole milliseconds
        for number, _ in poller.poll(0):
            answer, which = sockets[number].recv(1 << 16), asked.pop(number)
            if due[which] > WARM_UP:
                took.append(time.perf_counter() - start - due[which])
                results[answer.partition(b"X-Tailsift-Result: ")[2].partition(b"\r")[0]] += 1
            idle.append(number)
            if log is not None:
                os.write(log, lines[which])
    return np.array(took), results


@contextmanager
def running(command: list[str | Path]) -> Iterator[subprocess.Popen]:
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.terminate()


def detector(stack: ExitStack, log: Path, on_kafka: bool) -> tuple[list[str | Path], Callable[[], int]]:
    """Its command, and a function that says whether it has made a rule."""
    if on_kafka:
        _, deployment = stack.enter_context(rig())
        options = deployment._options()
        stack.enter_context(running([*TAILSIFT, "ship", "--follow", log, "--state", log.parent, *options]))
        return [*TAILSIFT, "worker", *options], lambda: deployment.count("rules")
    rules = log.with_name("rules")
    command = [*TAILSIFT, "watch", log, "--state", log.parent, "--rules", rules]
    return command, lambda: rules.exists() and rules.stat().st_size


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=int, default=5000, help="requests a second")
    parser.add_argument("--seconds", type=int, default=20)
    parser.add_argument("--worker", action="store_true")
    given = parser.parse_args()
    ours, theirs, *_ = sorted(os.sched_getaffinity(0))
    sim, chance = Simulation(seed=1, scale=2, seconds=HISTORY), Random(1)
    attack = rotating_scraper(sim, HISTORY - 120, 120, per_second=25)
    history = sorted(sim.combine(calm_day(sim), attack), key=attrgetter("second"))
    people, scraper = (
        [hit for hit in history if hit.client.label == label] for label in ("person", "scraper")
    )
    hits = [
        people[number // 10 % len(people)]
        if number % 10 == 0
        else (hit := chance.choice(scraper))._replace(
            client=hit.client._replace(address=proxy_address(chance))
        )
        for number in range(given.rate * (given.seconds + WARM_UP))
    ]
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    met = True
    with ExitStack() as stack:
        log = Path(stack.enter_context(tempfile.TemporaryDirectory()), "access.log")
        start = time.time() - HISTORY
        log.write_text("".join(line(hit, start + hit.second) for hit in history))
        os.sched_setaffinity(0, {ours})
        command, has_rule = detector(stack, log, given.worker)
        os.sched_setaffinity(0, {theirs})
        process = stack.enter_context(running([*command, f"--set=edge.check_listen={port}"]))
        os.sched_setaffinity(0, {ours})
        file = stack.enter_context(log.open("ab"))
        while not has_rule():
            if process.poll() is not None or time.time() > start + HISTORY + 120:
                raise SystemExit("it made no rule against the scraper")
            time.sleep(0.1)
        gc.disable()
        for name, output in {"while the log rests": None, "while it reads the log": file.fileno()}.items():
            before = cpu_seconds(process)
            took, results = load(port, hits, given.rate, output)
            busy = (cpu_seconds(process) - before) / (given.seconds + WARM_UP)
            p50, p90, p99, worst = 1000 * np.quantile(took, [0.5, 0.9, 0.99, 1])
            print(f"{given.rate:,} a second, {name}: {busy:.0%} of a core")
            print(f"p50 {p50:.2f} ms, p90 {p90:.2f} ms, worst {worst:.0f} ms;", end=" ")
            print(", ".join(f"{result.decode()} {count:,}" for result, count in results.most_common()))
            judged = sum(results[result] for result in (b"allow", b"challenge", b"block")) / len(took)
            met &= check("p99", p99, "ms", at_most=5) & check("judged", 100 * judged, "%", at_least=99.9)
    return met


if __name__ == "__main__":
    sys.exit(not main())
