"""The demo's attack, dated so that it is three minutes old, and `tailsift watch` as a real process."""

import contextlib
import json
import sys
import time
from datetime import UTC, datetime

from tests.broker import free_ports
from tests.edge.servers import Client, Request, running, until
from tests.engine.driving import ATTACK_START, EPOCH, MINUTE, attacked

TAILSIFT = [sys.executable, "-m", "tailsift"]
NOW = 1000 * (EPOCH + ATTACK_START + 3 * MINUTE)
_LINE = '{ip} - - [{0:%d/%b/%Y:%T %z}] "{method} {url} {protocol}" {status} {bytes} "{1}" "{user_agent}"\n'


def past(error=0, **changes):
    """`error` is the seconds by which the log's clock is fast."""
    shift = round(1000 * (time.time() + error)) - NOW
    return [each | {"time": each["time"] + shift} | changes for each in attacked() if each["time"] < NOW]


def ticking(error):
    """Without end, a visitor's request every second, by a clock that is fast by `error`."""
    while True:
        yield [coming("person")[0] | {"time": round(1000 * (time.time() + error))}]
        time.sleep(1)


def coming(label, seconds=30):
    return [
        each for each in attacked() if NOW <= each["time"] < NOW + 1000 * seconds and each["label"] == label
    ]


def combined(requests):
    return "".join(
        _LINE.format(datetime.fromtimestamp(each["time"] / 1000, UTC), each["referer"] or "-", **each)
        for each in requests
    )


def events(requests):
    return "".join(json.dumps({k: v for k, v in each.items() if k != "label"}) + "\n" for each in requests)


def as_sent(each, **changes):
    """What the client sends to the web server."""
    request = Request(each["ip"], each["url"], each["user_agent"], each["referer"] or "", each["method"])
    return request._replace(**changes)


def as_asked(each, path="/auth-request", host="example.com", **more):
    """What the web server sends to the check."""
    headers = {"X-Forwarded-Uri": each["url"], "X-Forwarded-Method": each["method"], "X-Forwarded-Host": host}
    headers |= {"X-Tailsift-Protocol": each["protocol"], **more}
    return as_sent(each, url=path, method="GET", more=tuple(headers.items()))


def results(port, requests, **options):
    with Client(port) as client:
        return [client.ask(as_asked(each, **options)).headers["x-tailsift-result"] for each in requests]


@contextlib.contextmanager
def watching(folder, *options):
    """Gives the process once it has read all of access.log. Its check is at `port`."""
    port, probes = free_ports(2)
    command = [*TAILSIFT, "watch", "access.log", "--state=state", f"--set=worker.listen={probes}"]
    command += [f"--set=edge.check_listen={port}", "--set=edge.check_ms=2000", *options]
    with running(command, folder / "watch.out", probes, cwd=folder) as process:

        def probe(path):
            with Client(probes) as client:
                return client.ask(Request(url=path))

        until(lambda: probe("/readyz").status == 200, "watch to catch up")
        process.port, process.probes, process.probe = port, probes, probe
        process.output = folder / "watch.out"
        yield process
