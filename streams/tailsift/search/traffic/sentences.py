"""Plain words for the engine's traits, signs and counts."""

from collections.abc import Mapping

from tailsift.engine.judge.behaviours import BEHAVIOURS
from tailsift.engine.review.incidents import ONE_SOURCE_SENTENCE
from tailsift.search.traffic.questions import Surprise, TermCounts
from tailsift.settings.engine import WindowSettings
from tailsift.wording import counted, duration, strongest_first

SIGNIFICANT_TAIL = 3  # one chance in a thousand
_PLACES = {
    "spike": "It is frequent now and was rare before: a spike",
    "steady": "It is frequent now and was there all along: a common term, or a long-running abuser",
    "common": "It is infrequent now and was there all along: a common term",
    "rare": "It is infrequent now and was rare before: harmless alone, and a sign of rotation in numbers",
    "new": "The site has no past window to compare it with",
}
_RARITIES = {
    "common": "is popular with this site's people",
    "uncommon": "has been used by a few people",
    "rare": "has hardly been used by people",
    "cold": "has never been used by a person",
    "unseen": "has not been seen before",
    "cold-version": "is of a version that no person here uses",
    "unseen-version": "is new, and of a version that no person here uses",
}
_NOUNS = {"agent": "its user agent", "path": "its path", "query": "its query", "page": "its page"}
TRAITS = {
    **{
        f"{kind}:{rarity}": f"{noun} {said}"
        for kind, noun in _NOUNS.items()
        for rarity, said in _RARITIES.items()
    },
    "page:asset": "it is for an asset",
    "page:probe": "it asks for a script, a secret or a sign-in page that the site has never served",
    "path:asset": "it is for an asset",
    "query:none": "it has no query",
    "query:new-tag": "its query is a new tracking tag",
    "query:reused-tag": "its query is a tracking tag that was seen before",
    "referer:none": "it has no referer",
    "referer:external": "its referer is another site",
    "referer:never-fetched": "its referer is a page that this client never fetched",
    "referer:fetched": "its referer is a page that this client fetched",
    "client:first-request": "it is its client's first request",
    "client:few-pages-no-assets": "its client has fetched a few pages and no assets",
    "client:many-pages-no-assets": "its client has fetched many pages and no assets",
    "client:same-url-again": "its client asks for the same URL again",
    "client:hundreds-of-pages": "its client has fetched hundreds of pages",
    "client:browsing": "its client browses as people do",
    "client:loading-a-page": "it is loaded with a page, and shares that page's verdict",
}
_SIGNS = {
    **{each.name: each.sentence.replace("{}", "") for each in BEHAVIOURS if each.sentence},
    "one-source": ONE_SOURCE_SENTENCE,
    "scatters": "spreads over many pages",
}


def signs_in_words(signs: Mapping[str, float]) -> list[tuple[str, str, float]]:
    """Each sign's name, what it says of the traffic, and its tail score. The strongest comes first."""
    return [(name, _SIGNS.get(name, f"shows {name}"), score) for name, score in strongest_first(signs)]


def term_in_words(term: TermCounts) -> str:
    meaning = f" ({fact})" if (fact := TRAITS.get(term.term)) else ""
    has_grown = term.place == "steady" and term.tail >= SIGNIFICANT_TAIL
    return (
        f"{term.term}{meaning} is in {counted(term.tf, 'request')} of the window, where "
        f"{amount(term.expected)} would be usual, and was in {term.df} of the past windows. "
        f"{_PLACES[term.place]}.{' But it is far above its usual share.' if has_grown else ''}"
    )


def surprise_in_words(surprise: Surprise, windows: WindowSettings) -> str:
    horizon = duration(windows.seconds * windows.past)
    found = f"In the {horizon} before it, {counted(surprise.before, 'request')} resembled it."
    if not surprise.in_window:
        return found
    found += f" Of the {surprise.window_requests:,} in its window, {surprise.in_window:,} did"
    if surprise.intensity is None:
        return f"{found}. There is no past to compare that with."
    found += f", where {amount(surprise.expected)} would be usual."
    if surprise.tail < SIGNIFICANT_TAIL:
        return f"{found} That is no surprise."
    chance = f"1 in 10^{surprise.tail:.0f}"
    return f"{found} Even if they had become twice as common, the chance of that would be {chance}."


def amount(number: float) -> str:
    """An expected count, which may be a small fraction."""
    return f"{number:,.0f}" if number >= 10 else f"{number:.2g}" if number >= 0.01 else "under 0.01"
