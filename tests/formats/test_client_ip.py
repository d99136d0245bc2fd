import ipaddress
import json
import random

import pytest

from tailsift.errors import TailsiftError
from tailsift.formats import request_lines
from tailsift.settings.proxies import PROXY_NETWORKS
from tests.formats.samples import column, event, line, parse, read, settings_with

CLOUDFLARE, BALANCER, CLIENT, FORGED = "172.70.1.2", "10.0.0.5", "203.0.113.7", "6.6.6.6"


def logged(peer, forwarded="", **headers):
    record = {"msec": 1709294400, "request_uri": "/", "remote_addr": peer, "http_x_forwarded_for": forwarded}
    return json.dumps(record | headers).encode()


def spellings(address, rng):
    if address.version == 4:
        return rng.choice([f"{address}", f"{address}:443", f"::ffff:{address}", f"[::FFFF:{address}]:1"])
    return rng.choice(
        [f"{address}", address.exploded.upper(), f"[{address}]", f"[{address}]:80", f"{address}%eth0"]
    )


def test_the_client_is_the_last_address_that_is_not_trusted():
    rng, trusted = random.Random(3), ["10.0.0.0/8", "2001:db8:1::/48", "198.51.100.9"]
    networks = list(map(ipaddress.ip_network, trusted))
    pool = [
        "10.0.0.1",
        "10.255.1.2",
        "2001:db8:1::5",
        "198.51.100.9",
        "198.51.100.8",
        "11.0.0.1",
        "2001:db8:0:0:1::",
    ]
    records, expected = [], []
    for _ in range(2000):
        chain = [*map(ipaddress.ip_address, rng.choices(pool, k=rng.randrange(1, 6)))]
        *forwarded, peer = (spellings(address, rng) for address in chain)
        junk = rng.choice([[], [], ["unknown"], [FORGED, "<b>"]])
        records.append(logged(peer, rng.choice([",", ", ", ",+", ",%20"]).join(junk + forwarded)))
        while len(chain) > 1 and any(chain[-1] in network for network in networks):
            chain.pop()
        expected.append((str(chain[-1]), any(chain[-1] in network for network in networks)))
    parsed = parse(records, settings_with({"proxies.trusted": trusted}))
    assert parsed.requests.select("ip", "from_proxy").rows() == expected


def test_by_default_no_header_is_believed():
    records = [
        logged(BALANCER, FORGED),
        logged(CLOUDFLARE, http_cf_connecting_ip=FORGED),
        line() + b' "6.6.6.6"',
    ]
    assert column("ip", records) == [BALANCER, CLOUDFLARE, CLIENT]


def test_cloudflares_header_counts_only_if_cloudflare_passed_the_request_on():
    records = [
        logged(CLOUDFLARE, http_cf_connecting_ip=CLIENT),
        logged(BALANCER, f"{FORGED}, {CLOUDFLARE}", http_cf_connecting_ip=CLIENT),
        logged(CLOUDFLARE, f"{FORGED}, {CLIENT}"),
        logged(BALANCER, CLIENT, http_cf_connecting_ip=FORGED),
        logged(CLIENT, CLOUDFLARE, http_cf_connecting_ip=FORGED),
    ]
    assert column("ip", records, settings_with({"proxies.trusted": "private,cloudflare"})) == [CLIENT] * 5


def test_a_named_header_replaces_x_forwarded_for():
    records = [
        logged(peer, FORGED, http_x_real_ip=real)
        for peer, real in ((BALANCER, CLIENT), (CLIENT, FORGED), (BALANCER, ""))
    ]
    settings = settings_with({"proxies.trusted": "private", "proxies.header": "X-Real-IP"})
    assert column("ip", records, settings) == [CLIENT, CLIENT, BALANCER]


def test_lists_are_followed_wherever_a_log_has_them():
    caddy = {
        "remote_ip": BALANCER,
        "uri": "/",
        "headers": {"X-Forwarded-For": [FORGED, f"{CLIENT}, {BALANCER}"]},
    }
    records = [
        line(head=f"{FORGED}, {CLIENT}, {BALANCER} - -"),
        line(head="unix: - -") + f' "{FORGED * 9999}, {CLIENT}"'.encode(),
        json.dumps({"ts": 1709294400, "size": 0, "request": caddy}).encode(),
    ]
    assert column("ip", records, settings_with({"proxies.trusted": "private"})) == [CLIENT] * 3


def test_a_list_that_was_cut_short_is_not_believed():
    cut = line(head=f"{BALANCER} - -") + f' "{FORGED}'.encode()
    records = [cut, b"web | " + logged(BALANCER, FORGED)[:-2]]
    assert column("ip", records, settings_with({"proxies.trusted": "private"})) == [BALANCER] * 2


def test_proxies_are_marked_but_the_mark_is_not_written():
    networks = [ipaddress.ip_network(each) for some in PROXY_NETWORKS.values() for each in some]
    edges = [
        address
        for each in networks
        for address in (each[0] - 1, each[0], each[-1], each[-1] + 1)
        if int(address)
    ]
    requests = parse([event(ip=str(address), from_proxy=False) for address in edges]).requests
    assert requests["from_proxy"].to_list() == [
        any(address in each for each in networks) for address in edges
    ]
    assert b"from_proxy" not in request_lines(requests)
    assert column("from_proxy", [event(ip=name) for name in ("localhost", "a.example", "")]) == [
        True,
        False,
        False,
    ]


def test_a_real_log_behind_cloudflare_is_marked_and_others_are_not(shared):
    shares = [
        read(shared / "logs" / f"{name}.log.gz")[0]["from_proxy"].mean() for name in ("rootly", "zanbil")
    ]
    assert shares[0] > 0.7
    assert shares[1] < 0.01


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"proxies.trusted": "cloudfare"}, "no address or network, nor one of private, cloudflare"),
        ({"proxies.header": "X-Real-IP"}, "proxies.trusted, which is empty"),
        ({"proxies.trusted": "private", "proxies.header": "Forwarded"}, "bare addresses"),
    ],
)
def test_mistaken_settings_are_refused(flags, message):
    with pytest.raises(TailsiftError, match=message):
        settings_with(flags)


@pytest.mark.parametrize(
    ("peer", "forwarded"),
    [
        ("35.191.3.4", f"{FORGED}, {CLIENT},34.120.10.20"),
        ("2600:2d00:1:1::8", f"{CLIENT}, 2600:1901:0:1::"),
        (BALANCER, f"{FORGED},{CLIENT},34.120.10.20, 130.211.0.9"),
        ("35.191.3.4", f"{FORGED}, {CLIENT}, {CLOUDFLARE},34.120.10.20"),
        ("35.191.3.4", CLIENT),  # The balancer was told to write the client alone.
        ("2600:9000:5200::1", f"{FORGED}, {CLIENT}"),
    ],
)
def test_clients_behind_googles_balancer_and_cloudfront(peer, forwarded):
    settings = settings_with({"proxies.trusted": "google,private,cloudflare,cloudfront"})
    assert column("ip", [logged(peer, forwarded)], settings) == [CLIENT]


@pytest.mark.parametrize(
    ("head", "tail", "site"),
    [
        (f"{CLIENT} {BALANCER}", "", ""),
        (f"{FORGED}, {CLIENT} {BALANCER}", "", ""),
        (f"{FORGED},{CLIENT} {BALANCER}", "", ""),
        (f"a.example {FORGED}, {CLIENT}, {BALANCER}", "", "a.example"),
        (f"a.example:443 {FORGED},{CLIENT}", "", "a.example"),
        # These have a forged Host.
        (f"{FORGED} {CLIENT}", "", FORGED),
        (f"{FORGED} {BALANCER}", f' "{CLIENT}"', FORGED),
        (f"{FORGED},{FORGED} {BALANCER}", f' "{CLIENT}"', ""),
    ],
)
def test_forwarded_addresses_at_the_start_of_a_combined_line(head, tail, site):
    parsed = parse([line(head=f"{head} - -") + tail.encode()], settings_with({"proxies.trusted": "private"}))
    assert parsed.requests.select("site", "ip").rows() == [(site, CLIENT)]
