"""Verdicts, terms and surprises in plain words."""

from collections.abc import Iterator, Mapping

import msgspec

from tailsift.engine.judge.behaviours import BEHAVIOURS
from tailsift.engine.review.incidents import ONE_SOURCE_SENTENCE
from tailsift.engine.terms.layout import Policy, Sender
from tailsift.records import Incident
from tailsift.search.traffic.questions import Reading, Surprise
from tailsift.settings.engine import WindowSettings

_SURE = 3  # a tail of one in a thousand
_A_VISIT = 100  # one person may well make this many requests
_DONE = {"challenge": "challenged", "block": "blocked"}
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
_TRAITS = {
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


class Verdict(msgspec.Struct):
    action: str
    score: float
    intended: str | None = None
    incident: str | None = None
    robot: str | None = None
    reasons: list[Reading] = []
    signs: dict[str, float] = {}
    terms: list[Reading] = []


def signs_in_words(signs: Mapping[str, float]) -> list[tuple[str, str, float]]:
    """Each sign's name, what it says of the traffic, and its tail score. The strongest comes first."""
    strongest_first = sorted(signs.items(), key=lambda sign: -sign[1])
    return [(name, _SIGNS.get(name, f"shows {name}"), score) for name, score in strongest_first]


def why_stopped(verdict: Verdict, policy: Policy, incident: Incident | None) -> Iterator[str]:
    done = _DONE[verdict.intended or verdict.action]
    was = f"It would have been {done}, but for judge.count_only," if verdict.intended else f"It was {done}"
    if policy != Policy.JUDGE:
        yield f"{was} because it claims to be {verdict.robot}, which the settings under [robots] refuse."
        return
    yield f"{was} as part of incident {verdict.incident}." + (f" {incident.description}" if incident else "")
    if verdict.signs:
        yield from _conviction(verdict)
    for reason in verdict.reasons:
        fact = _TRAITS.get(reason.term) or f"it has {reason.term}"
        counts = (
            f"{_count(reason.tf)} in its window had that, where {_amount(reason.expected)} would be usual"
        )
        # The terms of a convicted segment all carry the weight of its signs, and have none of their own.
        weight = None if verdict.signs else reason.weight
        odds = f" That multiplies the odds by {_amount(10 ** (weight / 10))}." if weight else ""
        yield f"{fact[0].upper()}{fact[1:]}: {counts}.{odds}"
    if verdict.score:
        yield f"In all, the judge's belief that it belongs to a campaign is {_belief(verdict.score)}."


def _conviction(verdict: Verdict) -> Iterator[str]:
    segment = " and ".join(reason.term for reason in verdict.reasons if reason.weight)
    signs = "; ".join(f"{said} ({score:.1f})" for _, said, score in signs_in_words(verdict.signs))
    yield f"The traffic with {segment} was judged as a whole. It {signs}."
    yield "Those figures are tail scores: 3 means that people would do as much once in 1,000 times."


def why_allowed(
    verdict: Verdict,
    policy: Policy,
    sender: Sender,
    has_method: bool,
    is_prefetch: bool,
    terms: list[Reading],
) -> Iterator[str]:
    if policy == Policy.ALLOW:
        if sender == Sender.VERIFIED:
            yield f"It was allowed because it is {verdict.robot}, from an address that its owner publishes."
        elif has_method and is_prefetch:
            yield (
                "It was allowed because it comes from Chrome's prefetch proxy, which fetches pages for "
                "people who see them among Google's results."
            )
        elif has_method:
            yield "It was allowed because the settings under [allow] or [robots] welcome it."
        else:
            yield "It was allowed because it asked for nothing, like a connection that is opened in advance."
        return
    if verdict.score:
        yield (
            f"It was allowed. The judge's belief that it belongs to a campaign is {_belief(verdict.score)}, "
            "but the evidence falls short of what judge.harm asks for before anything is stopped."
        )
    else:
        yield "It was allowed, because no campaign that was open at the time fitted it."
    for reading in terms:
        if reading.term.startswith("client:") and (fact := _TRAITS.get(reading.term)):
            yield f"{fact[0].upper()}{fact[1:]}."
    if surge := next((each for each in terms if each.tail >= _SURE and each.tf >= _A_VISIT), None):
        yield (
            f"{_count(surge.tf)} in its window had {surge.term}, where {_amount(surge.expected)} would "
            "be usual. A surge alone is no ground to act: a crowd makes one too."
        )
    elif terms and terms[0].tail < _SURE:
        yield "None of its terms was clearly more frequent than usual."


def term_in_words(reading: Reading) -> str:
    meaning = f" ({fact})" if (fact := _TRAITS.get(reading.term)) else ""
    surge = " But it is far above its usual share." * (reading.place == "steady" and reading.tail >= _SURE)
    return (
        f"{reading.term}{meaning} is in {_count(reading.tf)} of the window, where "
        f"{_amount(reading.expected)} would be usual, and was in {reading.df} of the past windows. "
        f"{_PLACES[reading.place]}.{surge}"
    )


def relatives_in_words(surprise: Surprise, windows: WindowSettings) -> str:
    horizon = duration(windows.seconds * windows.past)
    found = f"In the {horizon} before it, {_count(surprise.before)} resembled it."
    if not surprise.in_window:
        return found
    found += f" Of the {surprise.window_requests:,} in its window, {surprise.in_window:,} did"
    if surprise.intensity is None:
        return f"{found}. There is no past to compare that with."
    found += f", where {_amount(surprise.expected)} would be usual."
    if surprise.tail < _SURE:
        return f"{found} That is no surprise."
    chance = f"1 in 10^{surprise.tail:.0f}"
    return f"{found} Even were they twice as common as before, the chance of that would be {chance}."


def duration(seconds: int) -> str:
    size, unit = next(
        each for each in ((3600, "hour"), (60, "minute"), (1, "second")) if seconds % each[0] == 0
    )
    return f"{seconds // size} {unit}{'s' * (seconds != size)}"


def _count(requests: int) -> str:
    return f"{requests:,} request{'s' * (requests != 1)}"


def _amount(number: float) -> str:
    return f"{number:,.0f}" if number >= 10 else f"{number:.2g}" if number >= 0.01 else "under 0.01"


def _belief(score: float) -> str:
    return "over 99.9%" if score > 0.999 else "under 0.1%" if score < 0.001 else f"{score:.1%}"
