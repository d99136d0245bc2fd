"""The lists of addresses that crawlers' makers publish, and the copies of them that are built in."""

from typing import NamedTuple


class CrawlerList(NamedTuple):
    name: str  # of its option in `tailsift robots refresh`
    title: str
    robots: str  # a pattern for the names that it vouches for, in lower case
    urls: tuple[str, ...]
    is_welcome: bool = False  # its robots are allowed by default, and those who pose as them are suspect

    @property
    def setting(self) -> str:
        return f"{self.name.replace('-', '_')}_ranges"


def _at_google(*names: str) -> tuple[str, ...]:
    return tuple(f"https://developers.google.com/static/crawling/ipranges/{name}.json" for name in names)


CRAWLER_LISTS = (
    # Google's crawlers, and then the fetchers that it runs for its users. App Engine and Apps Script run
    # anyone's code, so their names are left out, as is their list, user-triggered-fetchers.json.
    CrawlerList(
        "google",
        "Google",
        r"googlebot|(ads|store)bot-google|google(other|-inspection|-extended|-safety|-cloudvertex)"
        r"|mediapartners|apis-google|feedfetcher-google|feedburner|google (favicon|web preview)"
        r"|google(-read-aloud|-site-verification|producer|imageproxy)",
        _at_google("common-crawlers", "special-crawlers", "user-triggered-fetchers-google"),
        is_welcome=True,
    ),
    CrawlerList(
        "bing",
        "Bing",
        "bingbot|bingpreview|adidxbot|msnbot",
        ("https://www.bing.com/toolbox/bingbot.json",),
        is_welcome=True,
    ),
    CrawlerList("gptbot", "GPTBot", "^gptbot$", ("https://openai.com/gptbot.json",)),
    CrawlerList("oai-searchbot", "OAI-SearchBot", "^oai-searchbot$", ("https://openai.com/searchbot.json",)),
    CrawlerList("chatgpt-user", "ChatGPT-User", "^chatgpt-user$", ("https://openai.com/chatgpt-user.json",)),
    CrawlerList(
        "anthropic",
        "Anthropic",
        "^(claude(bot|-user|-searchbot|-web)|anthropic-ai)$",
        ("https://claude.com/crawling/bots.json",),
    ),
    CrawlerList(
        "perplexity",
        "Perplexity",
        "^perplexity(bot|-?user)$",
        ("https://www.perplexity.ai/perplexitybot.json", "https://www.perplexity.ai/perplexity-user.json"),
    ),
    CrawlerList("common-crawl", "Common Crawl", "^ccbot$", ("https://index.commoncrawl.org/ccbot.json",)),
    CrawlerList("apple", "Apple", "^applebot$", ("https://search.developer.apple.com/applebot.json",)),
    CrawlerList(
        "duckduckgo",
        "DuckDuckGo",
        "^duck(duck|assist)bot$",
        ("https://duckduckgo.com/duckduckbot.json", "https://duckduckgo.com/duckassistbot.json"),
    ),
    CrawlerList("google-agent", "Google-Agent", "^google-agent$", _at_google("user-triggered-agents")),
    CrawlerList(
        "mistral",
        "Mistral",
        "^mistralai-(user|index)$",
        ("https://mistral.ai/mistralai-user-ips.json", "https://mistral.ai/mistralai-index-ips.json"),
    ),
    CrawlerList("ahrefs", "Ahrefs", "^ahrefsbot$", ("https://api.ahrefs.com/v3/public/crawler-ip-ranges",)),
    # Amazon publishes its addresses only as web pages.
    CrawlerList("amazon", "Amazon", "^(amazonbot|amzn-(searchbot|user))$", ()),
)

# As Google and Microsoft published them in 2026. Google's are widened to the blocks that it owns, and its
# last line is for the fetchers that it runs for its users.
GOOGLE = """
66.249.64.0/19 192.178.0.0/19 72.14.199.0/24 74.125.148.0/22 74.125.216.0/22 108.177.2.0/24
209.85.238.0/24 2001:4860:4801::/48 34.22.85.0/27 34.64.82.64/28 34.65.242.112/28 34.80.50.80/28
34.88.194.0/28 34.89.10.80/28 34.89.198.80/28 34.96.162.48/28 34.100.182.96/28 34.101.50.144/28
34.118.66.0/28 34.118.254.0/28 34.126.178.96/28 34.146.150.144/28 34.147.110.144/28 34.151.74.144/28
34.152.50.64/28 34.154.114.144/28 34.155.98.32/28 34.165.18.176/28 34.175.160.64/28 34.176.130.16/28
35.247.243.240/28
64.233.172.0/23 66.102.6.0/23 66.102.8.0/23 74.125.208.0/21 142.250.32.0/23 172.253.180.0/22
"""
BING = """
13.66.139.0/24 13.66.144.0/24 13.67.10.16/28 13.69.66.240/28 13.71.172.224/28 20.15.133.160/27
20.36.108.32/28 20.43.120.16/28 20.74.197.0/28 20.79.107.240/28 20.125.163.80/28 40.77.139.0/25
40.77.167.0/24 40.77.177.0/24 40.77.178.0/23 40.77.188.0/22 40.77.202.0/24 40.79.131.208/28
40.79.186.176/28 51.105.67.0/28 52.167.144.0/24 52.231.148.0/28 65.55.210.0/24 139.217.52.0/28
157.55.39.0/24 191.233.204.224/28 199.30.24.0/23 207.46.13.0/24
"""
# As their makers published them in 2026, with neighbours joined.
GPTBOT = """
4.227.36.0/25 20.125.66.80/28 20.171.206.0/23 52.230.152.0/24 74.7.175.128/25 74.7.227.0/24 74.7.228.0/25
74.7.230.0/25 74.7.241.0/24 74.7.242.0/25 74.7.243.128/25 74.7.244.0/25 132.196.86.0/24 172.182.202.0/25
172.182.207.0/25
"""
OAI_SEARCHBOT = """
4.227.36.0/25 13.66.216.176/28 20.14.99.96/28 20.25.151.224/28 20.42.10.176/28 20.168.18.32/28
20.169.6.224/28 20.169.7.48/28 20.169.77.0/25 20.171.53.224/28 20.171.123.64/28 23.102.145.48/28
40.67.175.0/25 40.90.214.16/28 51.8.102.0/24 74.7.175.128/25 74.7.228.0/23 74.7.230.0/25 74.7.241.128/25
74.7.242.128/25 74.7.243.0/25 74.7.244.0/25 104.210.140.128/28 135.234.64.0/24 172.182.193.80/28
172.182.193.224/28 172.182.194.32/28 172.182.194.144/28 172.182.195.48/28 172.182.209.208/28
172.182.211.192/28 172.182.213.192/28 172.182.224.0/28 172.203.190.80/28 172.203.190.112/28
172.203.190.128/28
"""
ANTHROPIC = """
16.58.26.69 18.225.238.228 18.227.226.255 20.64.57.208/28 20.102.46.224/28 34.11.34.31 34.85.172.162
34.150.241.79 34.152.124.140 34.153.21.190 34.162.27.34 34.162.86.102 34.162.90.102 34.162.111.78
34.162.153.71 34.162.191.81 34.162.230.222 34.162.244.71 34.182.140.95 34.182.161.143 34.182.218.27
34.182.220.85 34.182.222.37 34.182.225.167 34.182.226.151 34.182.226.221 34.186.108.163 34.186.252.4
35.221.29.174 35.245.89.239 35.245.175.129 40.124.101.48/28 136.79.143.251 136.83.20.215 136.107.176.208
160.79.106.16/28 160.79.106.128/28 216.73.216.0/22
"""
PERPLEXITY = """
3.41.218.160/29 3.222.232.239 3.224.62.45 18.97.1.228 18.97.9.96/29 18.97.43.80/29 18.210.92.235
34.193.163.52 44.208.221.197 107.20.236.150
"""
COMMON_CRAWL = "18.97.9.168/29 18.97.14.80/29 18.97.14.88/30 98.85.178.216 2600:1f28:365:80b0::/60"
