"""`watch-state` is the file that commit 31d183f's `watch` saved after reading `lines()[:CUT]`, under `STATE`.

Its shards are also what that commit's workers put in a checkpoint. The log is dated far ahead, so that
its rules have not lapsed.
"""

from pathlib import Path

import msgspec

from tests.edge.live import NOW, combined
from tests.engine.driving import MINUTE, YEAR, attacked, merged, request

FILE = Path(__file__).with_name("watch-state")
STATE = {"terms_per_shard": 16_384, "clients_per_shard": 4096, "shards": 2}
_URLS = [each["url"] for each in attacked() if each["label"] == "lone scraper"]
# It began before the swarm, and so has a campaign of its own.
_EARLY = {"ip": "198.51.100.99", "status": 200, "bytes": 9000, "referer": None, "protocol": "HTTP/1.1"}
_LOG = merged(
    (each for each in attacked() if each["label"] != "lone scraper"),
    (
        request(10 * MINUTE + 2 * number, url=url, label="lone scraper", **_EARLY)
        for number, url in enumerate(_URLS)
    ),
)
CUT = sum(each["time"] < NOW for each in _LOG)


def requests():
    return [each | {"time": each["time"] + 1000 * 60 * YEAR} for each in _LOG]


def lines():
    return combined(requests()).splitlines(keepends=True)


def saved():
    return msgspec.msgpack.decode(FILE.read_bytes())
