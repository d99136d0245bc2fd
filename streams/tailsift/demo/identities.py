"""Addresses and user agents, for people and for scrapers.

The addresses are from ranges that are never routed: 100.64.0.0/10 and 2001:db8::/32.
"""

from random import Random

from tailsift.demo.site import Zipf

_PROVIDERS = Zipf(Random("providers").sample(range(64, 128), 64))
_DISTRICTS = Zipf(Random("districts").sample(range(256), 256), steepness=0.6)

_WINDOWS = "Windows NT 10.0; Win64; x64"
_MAC = "Macintosh; Intel Mac OS X 10_15_7"
_LINUX = "X11; Linux x86_64"
_ANDROID = "Linux; Android 10; K"


def reader_address(rng: Random) -> str:
    """Most of a site's readers are with a few providers."""
    return _address(rng, _PROVIDERS.draw(rng), _DISTRICTS.draw(rng))


def proxy_address(rng: Random) -> str:
    """A network of home proxies uses the same providers as readers do, but evenly."""
    return _address(rng, rng.choice(_PROVIDERS.items), rng.choice(_DISTRICTS.items))


def _address(rng: Random, provider: int, district: int) -> str:
    if rng.random() < 0.2:
        line = ":".join(f"{rng.randrange(1, 2**16):x}" for _ in range(5))
        return f"2001:db8:{provider:x}{district:02x}:{line}"
    return f"100.{provider}.{district}.{rng.randrange(1, 255)}"


def _chrome(platform: str, version: str) -> str:
    mobile = "Mobile " if "Android" in platform else ""
    product = f"Chrome/{version} {mobile}Safari/537.36"
    return f"Mozilla/5.0 ({platform}) AppleWebKit/537.36 (KHTML, like Gecko) {product}"


def _firefox(platform: str, version: int) -> str:
    return f"Mozilla/5.0 ({platform}; rv:{version}.0) Gecko/20100101 Firefox/{version}.0"


def _safari(platform: str, version: str) -> str:
    mobile = "Mobile/15E148 Safari/604.1" if "iPhone" in platform else "Safari/605.1.15"
    return f"Mozilla/5.0 ({platform}) AppleWebKit/605.1.15 (KHTML, like Gecko) Version/{version} {mobile}"


def _iphone(version: str) -> str:
    # From version 26, Safari no longer tells which system it runs on.
    return _safari(f"iPhone; CPU iPhone OS {min(version, '18.7').replace('.', '_')} like Mac OS X", version)


_CHROMES = [f"{major}.0.0.0" for major in (141, 142, *range(140, 108, -1))]
_FIREFOXES = (144, 143, 140, 142, 128, 141, 139, 115)
_SAFARIS = ("18.6", "26.0", "26.1", "18.5", "17.6", "18.3", "18.4", "16.6", "18.1", "17.5", "17.4", "15.6")
_FAMILIES = Zipf(
    Zipf(versions, steepness=1.8)
    for versions in (
        [_chrome(_ANDROID, version) for version in _CHROMES],
        [_iphone(version) for version in _SAFARIS],
        [_chrome(_WINDOWS, version) for version in _CHROMES],
        [_safari(_MAC, version) for version in _SAFARIS],
        [_chrome(_MAC, version) for version in _CHROMES],
        [f"{_chrome(_WINDOWS, version)} Edg/{version}" for version in _CHROMES],
        [_firefox(_WINDOWS, version) for version in _FIREFOXES],
        [_firefox(_LINUX, version) for version in _FIREFOXES],
        [_chrome(_LINUX, version) for version in _CHROMES],
    )
)
_PHONES = ("SM-S918B", "SM-A546B", "SM-G991B", "Pixel 7", "Pixel 8a", "moto g54 5G", "CPH2451", "2201117TY")


def common_user_agent(rng: Random) -> str:
    if rng.random() < 0.03:
        # An app's built-in browser sends the phone and the exact build, so its user agent is nearly unique.
        phone = f"Linux; Android {rng.randint(12, 16)}; {rng.choice(_PHONES)}; wv"
        return _chrome(phone, f"141.0.7390.{rng.randint(40, 125)}")
    return _FAMILIES.draw(rng).draw(rng)


def random_user_agent(rng: Random) -> str:
    phone = f"Linux; Android {rng.randint(8, 15)}; {rng.choice(_PHONES)}"
    version = f"{rng.randint(96, 142)}.0.{rng.randint(4600, 7450)}.{rng.randint(0, 220)}"
    return _chrome(rng.choice((_WINDOWS, _WINDOWS, _MAC, _LINUX, phone)), version)
