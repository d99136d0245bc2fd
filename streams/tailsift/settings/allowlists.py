"""The [robots] and [allow] settings: policies for robots that declare themselves, and allowlists."""

import ipaddress
import itertools
from collections.abc import Iterable

from tailsift import crawler_lists
from tailsift.settings.section import Section

# A server resolves `/api/../page` to `/page`, however the dots are escaped, so no prefix vouches for it.
CLIMBING_PATH = r"(?i)(\.|%2e)(\.|%2e)|%252e"


class RobotSettings(Section, frozen=True):
    """`allow`, `challenge` and `block` list robots' names or kinds. Any other robot is judged."""

    allow: tuple[str, ...] = ()
    challenge: tuple[str, ...] = ()
    block: tuple[str, ...] = ()
    google_ranges: tuple[str, ...] = tuple(crawler_lists.GOOGLE.split())
    bing_ranges: tuple[str, ...] = tuple(crawler_lists.BING.split())
    gptbot_ranges: tuple[str, ...] = tuple(crawler_lists.GPTBOT.split())
    oai_searchbot_ranges: tuple[str, ...] = tuple(crawler_lists.OAI_SEARCHBOT.split())
    anthropic_ranges: tuple[str, ...] = tuple(crawler_lists.ANTHROPIC.split())
    perplexity_ranges: tuple[str, ...] = tuple(crawler_lists.PERPLEXITY.split())
    common_crawl_ranges: tuple[str, ...] = tuple(crawler_lists.COMMON_CRAWL.split())
    chatgpt_user_ranges: tuple[str, ...] = ()
    apple_ranges: tuple[str, ...] = ()
    duckduckgo_ranges: tuple[str, ...] = ()
    google_agent_ranges: tuple[str, ...] = ()
    mistral_ranges: tuple[str, ...] = ()
    ahrefs_ranges: tuple[str, ...] = ()
    amazon_ranges: tuple[str, ...] = ()
    ranges_file: str = ""  # where `tailsift robots refresh` keeps newer defaults for the ranges

    def __post_init__(self) -> None:
        lists = [{entry.lower() for entry in some} for some in (self.allow, self.challenge, self.block)]
        for first, second in itertools.combinations(lists, 2):
            if both := first & second:
                raise ValueError(f"{min(both)!r} is in two of robots.allow, challenge and block")
        for each in crawler_lists.CRAWLER_LISTS:
            check_networks(f"robots.{each.setting}", self.ranges_of(each))

    def ranges_of(self, published: crawler_lists.CrawlerList) -> tuple[str, ...]:
        networks: tuple[str, ...] = getattr(self, published.setting)
        return networks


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
