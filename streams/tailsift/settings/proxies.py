"""Settings about the proxies and CDNs in front of the server, and the networks of well-known ones."""

import re

from tailsift.settings.allowlists import check_networks
from tailsift.settings.section import Section

# From the lists that their owners publish. CloudFront's lacks its edges in China.
# Google's are those of its cloud's load balancers.
_PUBLISHED = {
    "private": "127.0.0.0/8 10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 169.254.0.0/16 ::1 fc00::/7 fe80::/10",
    "cloudflare": """
        103.21.244.0/22 103.22.200.0/22 103.31.4.0/22 104.16.0.0/13 104.24.0.0/14 108.162.192.0/18
        131.0.72.0/22 141.101.64.0/18 162.158.0.0/15 172.64.0.0/13 173.245.48.0/20 188.114.96.0/20
        190.93.240.0/20 197.234.240.0/22 198.41.128.0/17 2400:cb00::/32 2405:8100::/32 2405:b500::/32
        2606:4700::/32 2803:f800::/32 2a06:98c0::/29 2c0f:f248::/32""",
    "cloudfront": """
        3.10.17.128/25 3.11.53.0/24 3.29.57.0/26 3.35.130.128/25 3.101.158.0/23 3.128.93.0/24
        3.134.215.0/24 3.172.0.0/17 3.231.2.0/25 3.234.232.224/27 3.236.48.0/23 3.236.169.192/26
        13.32.0.0/15 13.35.0.0/16 13.48.32.0/24 13.54.63.128/26 13.59.250.0/26 13.113.196.64/26
        13.113.203.0/24 13.124.199.0/24 13.210.67.128/26 13.224.0.0/14 13.228.69.0/24 13.233.177.192/26
        13.249.0.0/16 15.158.0.0/16 15.188.184.0/24 15.207.13.128/25 15.207.213.128/25 18.64.0.0/14
        18.68.0.0/16 18.154.0.0/15 18.160.0.0/15 18.164.0.0/15 18.172.0.0/15 18.192.142.0/23
        18.200.212.0/23 18.216.170.128/25 18.229.220.192/26 18.238.0.0/15 18.244.0.0/15 24.110.128.0/17
        34.195.252.0/24 34.216.51.0/25 34.223.12.224/27 34.223.80.192/26 34.226.14.0/24 35.158.136.0/24
        35.162.63.192/26 35.167.191.128/26 44.227.178.0/24 44.234.90.252/30 44.234.108.128/25
        52.15.127.128/26 52.46.0.0/18 52.47.139.0/24 52.52.191.128/26 52.56.127.0/25 52.57.254.0/24
        52.66.194.128/26 52.78.247.128/26 52.82.128.0/19 52.84.0.0/15 52.124.128.0/17 52.199.127.192/26
        52.212.248.0/26 52.220.191.0/26 52.222.128.0/17 54.182.0.0/16 54.192.0.0/16 54.230.0.0/16
        54.233.255.128/26 54.239.128.0/18 54.239.192.0/19 54.240.128.0/18 64.252.64.0/18 64.252.128.0/18
        65.8.0.0/16 65.9.0.0/17 65.9.128.0/18 70.132.0.0/18 71.152.0.0/17 99.79.169.0/24 99.84.0.0/16
        99.86.0.0/16 108.138.0.0/15 108.156.0.0/14 130.176.0.0/16 143.204.0.0/16 144.220.0.0/16
        204.246.164.0/22 204.246.168.0/21 204.246.176.0/20 205.251.200.0/21 205.251.208.0/20
        205.251.249.0/24 205.251.250.0/23 205.251.252.0/23 205.251.254.0/24 216.137.32.0/19
        2600:9000:1000::/36 2600:9000:5200::/40 2600:9000:6000::/36""",
    "fastly": """
        23.235.32.0/20 43.249.72.0/22 103.244.50.0/24 103.245.222.0/23 103.245.224.0/24 104.156.80.0/20
        140.248.64.0/18 140.248.128.0/17 146.75.0.0/17 151.101.0.0/16 157.52.64.0/18 167.82.0.0/17
        167.82.128.0/20 167.82.160.0/20 167.82.224.0/20 172.111.64.0/18 185.31.16.0/22 199.27.72.0/21
        199.232.0.0/16 2a04:4e40::/32 2a04:4e42::/32""",
    "akamai": """
        2.16.0.0/13 23.0.0.0/12 23.32.0.0/11 23.192.0.0/11 95.100.0.0/15 184.24.0.0/13
        2405:9600::/32 2600:1400::/24 2a02:26f0::/32""",
    "google": "35.191.0.0/16 130.211.0.0/22 2600:2d00:1:1::/64 2600:2d00:1:b029::/64",
    "imperva": """
        45.60.0.0/16 45.64.64.0/22 45.223.0.0/16 103.28.248.0/22 107.154.0.0/16 131.125.128.0/17
        149.126.72.0/21 185.11.124.0/22 192.230.64.0/18 198.143.32.0/19 199.83.128.0/21 2a02:e980::/29""",
    "sucuri": "66.248.200.0/22 185.93.228.0/22 192.88.134.0/23 208.109.0.0/22 2a02:fe80::/29",
}
PROXY_NETWORKS = {owner: networks.split() for owner, networks in _PUBLISHED.items()}
CLOUDFLARE_HEADER = "cf-connecting-ip"
FORWARDED_HEADER = "x-forwarded-for"


class ProxySettings(Section, frozen=True):
    trusted: tuple[str, ...] = ()  # addresses, networks, and names from PROXY_NETWORKS
    header: str = "X-Forwarded-For"  # the header in which the trusted proxies name the client

    def __post_init__(self) -> None:
        try:
            check_networks("proxies.trusted", self.networks)
        except ValueError as error:
            raise ValueError(f"{error}, nor one of {', '.join(PROXY_NETWORKS)}") from None
        if not re.fullmatch(r"[\w-]+", self.header, re.ASCII) or self.header.lower() == "forwarded":
            raise ValueError(f"proxies.header must name a header of bare addresses, not {self.header!r}")
        if self.header.lower() != FORWARDED_HEADER and not self.trusted:
            raise ValueError("proxies.header is believed only from proxies.trusted, which is empty")

    @property
    def networks(self) -> list[str]:
        return [network for entry in self.trusted for network in PROXY_NETWORKS.get(entry, [entry])]

    @property
    def client_header(self) -> str:
        """The lower-case name of a header that holds only the client's address, if there is one."""
        if self.header.lower() != FORWARDED_HEADER:
            return self.header.lower()
        return CLOUDFLARE_HEADER if "cloudflare" in self.trusted else ""

    @property
    def headers(self) -> dict[str, str]:
        """The request headers whose values are read, by field."""
        always = {"user_agent": "user-agent", "referer": "referer", "forwarded_for": FORWARDED_HEADER}
        return always | ({"client_header": self.client_header} if self.client_header else {})
