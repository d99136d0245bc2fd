import ipaddress
import os
import re
import subprocess
import sys
from collections import Counter
from datetime import datetime, timedelta
from urllib.parse import urlsplit

import pytest

from tailsift.demo import Simulation, calm_day, demo_day, write_demo_log

COMBINED = re.compile(
    r'(?P<ip>\S+) - - \[(?P<time>[^]]+)\] "(GET|POST) (?P<url>/\S*) HTTP/[\d.]+" '
    r'(?P<status>\d{3}) \d+ "(?P<referer>[^"]+)" "(?P<agent>[^"]+)"'
)
RESERVED = ["100.64.0.0/10", "198.18.0.0/15", "192.0.2.0/24", "203.0.113.0/24", "2001:db8::/32"]


@pytest.fixture(scope="module")
def lines(tmp_path_factory):
    path = tmp_path_factory.mktemp("demo") / "access.log"
    labels = write_demo_log(path)
    return [
        {"label": label, **COMBINED.fullmatch(line).groupdict()}
        for label, line in zip(labels, path.read_text().splitlines(), strict=True)
    ]


def labelled(label, lines):
    return [line for line in lines if line["label"] == label]


def is_asset(line):
    return line["url"].startswith(("/static/", "/media/", "/favicon"))


def test_three_hours_in_order(lines):
    stamps = dict.fromkeys(line["time"] for line in lines)
    times = [datetime.strptime(stamp, "%d/%b/%Y:%H:%M:%S %z") for stamp in stamps]
    assert 50_000 < len(lines) < 100_000
    assert times == sorted(times)
    assert timedelta(minutes=179) < times[-1] - times[0] < timedelta(minutes=180)


def test_the_crowd_has_gone_before_the_scraper_comes(lines):
    labels = [line["label"] for line in lines]
    assert set(labels) == {"person", "crowd", "robot", "scraper"}
    assert "crowd" not in labels[labels.index("scraper") :]


def test_no_address_or_host_is_real(lines):
    networks = [ipaddress.ip_network(network) for network in RESERVED]
    for address in map(ipaddress.ip_address, {line["ip"] for line in lines}):
        assert any(address in network for network in networks)
    text = " ".join({line[field] for line in lines for field in ("referer", "agent")})
    hosts = {urlsplit(url).hostname for url in re.findall(r"https?://\S+", text)}
    assert {host.partition(".")[2] for host in hosts} == {"example.com"}


def test_the_scraper_never_repeats_an_address_or_a_user_agent(lines):
    scraper = labelled("scraper", lines)
    assert len({line["ip"] for line in scraper}) == len({line["agent"] for line in scraper}) == len(scraper)
    assert not any(map(is_asset, scraper))


def test_the_crowd_gathers_on_one_article_and_loads_its_assets(lines):
    crowd = labelled("crowd", lines)
    [(url, views)] = Counter(line["url"] for line in crowd if not is_asset(line)).most_common(1)
    addresses = {line["ip"] for line in crowd}
    assert url.startswith("/recipes/")
    assert views >= len(addresses) > 1000
    assert {line["ip"] for line in crowd if is_asset(line)} == addresses


def test_people_share_some_of_the_scrapers_traits(lines):
    people = labelled("person", lines)
    visitors = {(line["ip"], line["agent"]) for line in people}
    agents = Counter(agent for _, agent in visitors)
    with_styles = {line["ip"] for line in people if line["url"].endswith(".css")}
    assert sum(count == 1 for count in agents.values()) > 50
    assert 0.1 < max(agents.values()) / len(visitors) < 0.3
    assert 0.7 < len(with_styles) / len(visitors) < 0.9
    assert sum(line["url"].startswith("/recipes/?") for line in people) > 100


def test_the_log_depends_on_the_seed_alone(tmp_path):
    write = "import sys, pathlib, tailsift.demo as d; d.write_demo_log(pathlib.Path(sys.argv[1]), 1, 0.1)"
    environment = {**os.environ, "PYTHONHASHSEED": "7", "TZ": "Asia/Tokyo"}
    subprocess.run([sys.executable, "-c", write, tmp_path / "elsewhere"], env=environment, check=True)
    write_demo_log(tmp_path / "same", seed=1, scale=0.1)
    write_demo_log(tmp_path / "other", seed=2, scale=0.1)
    assert (tmp_path / "same").read_bytes() == (tmp_path / "elsewhere").read_bytes()
    assert (tmp_path / "same").read_bytes() != (tmp_path / "other").read_bytes()


def test_a_scenario_leaves_the_others_as_they_were():
    sim = Simulation(scale=0.1)
    assert list(calm_day(sim)) == [hit for hit in demo_day(sim) if hit.client.label in ("person", "robot")]


def test_scale_multiplies_the_traffic(lines):
    fifth = Counter(hit.client.label for hit in demo_day(Simulation(scale=0.2)))
    for label in ("person", "crowd", "scraper"):
        assert fifth[label] == pytest.approx(len(labelled(label, lines)) / 5, rel=0.2)
