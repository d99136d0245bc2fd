"""Incident records, and a log that holds only scans."""

from datetime import UTC, datetime, timedelta

from tailsift.records import Incident
from tests.formats.samples import line

START = datetime(2024, 3, 1, 12, tzinfo=UTC)
SCANNER = "198.51.100.7"


def record(kind, state, minute, requests, name="a"):
    time = START + timedelta(minutes=minute)
    return Incident(
        id=name,
        site="",
        kind=kind,
        state=state,
        time=time,
        start=START,
        last_seen=time,
        description="It probes.",
        requests=requests,
        challenged=requests,
        blocked=0,
        addresses=1,
        user_agents=1,
        requests_per_second=1.0,
        bytes_per_second=1.0,
        server_ms_per_second=None,
        terms=[],
        samples=[],
        rules=[],
        no_rule=None,
    )


def scanned():
    """A monitor asks for the front page each minute. A scanner tries 40 scripts at 12:10, and 40 at 15:10."""

    def at(second):
        return f"{START + timedelta(seconds=second):%d/%b/%Y:%T %z}"

    lines = [(second, line("GET / HTTP/1.1", time=at(second))) for second in range(0, 4 * 3600, 60)]
    for second in (start + number for start in (600, 11_400) for number in range(40)):
        probe = line(f"GET /s{second}.php HTTP/1.1", time=at(second), head=f"{SCANNER} - -")
        lines.append((second, probe.replace(b'" 200 ', b'" 404 ')))
    return [text for _, text in sorted(lines)]
