"""The [robots] and [allow] settings: policies for robots that declare themselves, and allowlists."""

import ipaddress
import itertools
from collections.abc import Iterable

from tailsift.settings.section import Section

# As Google and Microsoft published them in 2026. Google's are widened to the blocks that it owns, and its
# last line is for the fetchers that it runs for its users.
_GOOGLE = """
66.249.64.0/19 192.178.0.0/19 72.14.199.0/24 74.125.148.0/22 74.125.216.0/22 108.177.2.0/24
209.85.238.0/24 2001:4860:4801::/48 34.22.85.0/27 34.64.82.64/28 34.65.242.112/28 34.80.50.80/28
34.88.194.0/28 34.89.10.80/28 34.89.198.80/28 34.96.162.48/28 34.100.182.96/28 34.101.50.144/28
34.118.66.0/28 34.118.254.0/28 34.126.178.96/28 34.146.150.144/28 34.147.110.144/28 34.151.74.144/28
34.152.50.64/28 34.154.114.144/28 34.155.98.32/28 34.165.18.176/28 34.175.160.64/28 34.176.130.16/28
35.247.243.240/28
64.233.172.0/23 66.102.6.0/23 66.102.8.0/23 74.125.208.0/21 142.250.32.0/23 172.253.180.0/22
"""
_BING = """
13.66.139.0/24 13.66.144.0/24 13.67.10.16/28 13.69.66.240/28 13.71.172.224/28 20.15.133.160/27
20.36.108.32/28 20.43.120.16/28 20.74.197.0/28 20.79.107.240/28 20.125.163.80/28 40.77.139.0/25
40.77.167.0/24 40.77.177.0/24 40.77.178.0/23 40.77.188.0/22 40.77.202.0/24 40.79.131.208/28
40.79.186.176/28 51.105.67.0/28 52.167.144.0/24 52.231.148.0/28 65.55.210.0/24 139.217.52.0/28
157.55.39.0/24 191.233.204.224/28 199.30.24.0/23 207.46.13.0/24
"""

# A server resolves `/api/../page` to `/page`, however the dots are escaped, so no prefix vouches for it.
CLIMBING_PATH = r"(?i)(\.|%2e)(\.|%2e)|%252e"


class RobotSettings(Section, frozen=True):
    """`allow`, `challenge` and `block` list robots' names or kinds. Any other robot is judged."""

    allow: tuple[str, ...] = ()
    challenge: tuple[str, ...] = ()
    block: tuple[str, ...] = ()
    google_ranges: tuple[str, ...] = tuple(_GOOGLE.split())
    bing_ranges: tuple[str, ...] = tuple(_BING.split())
    ranges_file: str = ""  # where `tailsift robots refresh` keeps newer defaults for those two

    def __post_init__(self) -> None:
        lists = [{entry.lower() for entry in some} for some in (self.allow, self.challenge, self.block)]
        for first, second in itertools.combinations(lists, 2):
            if both := first & second:
                raise ValueError(f"{min(both)!r} is in two of robots.allow, challenge and block")
        check_networks("robots.google_ranges", self.google_ranges)
        check_networks("robots.bing_ranges", self.bing_ranges)


class AllowSettings(Section, frozen=True):
    addresses: tuple[str, ...] = ()  # or networks
    paths: tuple[str, ...] = ()  # prefixes
    user_agents: tuple[str, ...] = ()  # substrings

    def __post_init__(self) -> None:
        check_networks("allow.addresses", self.addresses)
        for path in self.paths:
            if not path.startswith("/"):
                raise ValueError(f"allow.paths must start with a slash, and {path!r} does not")
        if not all(name.strip() for name in self.user_agents):
            raise ValueError("allow.user_agents has an empty entry, which would allow everyone")


def check_networks(key: str, networks: Iterable[str]) -> None:
    for network in networks:
        try:
            ipaddress.ip_network(network, strict=False)
        except ValueError:
            raise ValueError(f"{key} has {network!r}, which is no address or network") from None
