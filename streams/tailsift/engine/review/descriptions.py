"""What an operator is shown of a campaign: its distinctive terms, its target and some of its requests."""

import math
from bisect import bisect_right
from collections import Counter

import numpy as np

from tailsift.engine.judge.behaviours import COUNTERS, HARMS, floods, rare_pages
from tailsift.engine.judge.samples import texts_of
from tailsift.engine.judge.traits import TRAITS, trait_texts
from tailsift.engine.layout import Records
from tailsift.engine.review.context import Review
from tailsift.engine.review.frequent_terms import frequent_terms
from tailsift.engine.review.incidents import Campaign
from tailsift.engine.review.sampled_views import column, distinct, pages
from tailsift.engine.terms.slots import GROUP_STARTS, LABELS, Slot
from tailsift.records import IncidentTerm, SampleRequest

_HARMS = [1 << counter for counter in range(COUNTERS) if (HARMS & ~(1 << floods)) >> counter & 1]
_GROUP_STARTS = GROUP_STARTS.tolist()
_SAMPLED = [slot.value for slot in (Slot.IP, Slot.METHOD, Slot.PATH, Slot.REFERER, Slot.USER_AGENT)]
_MOST_MEMBERS = 256
_MOST_TERMS, _SAMPLES = 6, 3
_LEAST_SHARE, _TARGET_SHARE = 0.2, 0.6


def describe(review: Review, campaign: Campaign, members: Records, people: Records) -> None:
    members = members[-_MOST_MEMBERS:]
    frequent, compared = frequent_terms(members, people, campaign.onset, _LEAST_SHARE)
    texts = texts_of(review.state, np.array([each.key for each in frequent], np.uint32))

    # Take the most distinctive term of each group, and of equals the most specific.
    ranked = sorted(
        (-each.ours * math.log(each.ours / (each.theirs + 1 / (compared + 2))), each.slot, each, text)
        for each, text in zip(frequent, texts, strict=True)
    )
    terms: dict[int, IncidentTerm] = {}
    for commonness, slot, term, text in ranked:
        if -commonness <= 0.1 or len(terms) == _MOST_TERMS:
            break
        if (group := bisect_right(_GROUP_STARTS, slot)) in terms:
            continue
        if slot in TRAITS:
            text = trait_texts()[Slot(slot)][members[TRAITS[Slot(slot)][0]][term.example]]
        elif text is not None:
            text = f"{LABELS[slot]}:{text}"
        if text is not None:
            terms[group] = IncidentTerm(text, round(term.ours, 4), round(term.theirs, 4))
    campaign.terms = list(terms.values())

    most = {slot: (term.key, text) for _, slot, term, text in ranked if term.ours > _TARGET_SHARE}
    (campaign.path, path), (_, section) = (most.get(slot, (0, None)) for slot in (Slot.PATH, Slot.SECTION))
    campaign.target = (f" at {path}" if path else f" under /{section}" if section else "")[:80]
    campaign.shown = _common_harms(members)
    if campaign.shown == 1 << rare_pages and len(set(pages(members).tolist())) == 1:
        campaign.target = ""
    campaign.samples = _samples(review, members[-_SAMPLES:])


def target_of(members: Records) -> int:
    """The short key of the path that most members ask for, or 0."""
    paths, counts = distinct(column(members, Slot.PATH))
    return int(paths[counts.argmax()]) if counts.max() > _TARGET_SHARE * len(members) else 0


def _common_harms(members: Records) -> int:
    """The harms that many of the members do now, as bits. They may differ from those first found."""
    kinds, least = Counter(members["marks"].tolist()).items(), 2 * _LEAST_SHARE * len(members)
    return sum(harm for harm in _HARMS if sum(count for marks, count in kinds if marks & harm) > least)


def _samples(review: Review, views: Records) -> list[SampleRequest]:
    keys = views["keys"].take(_SAMPLED, axis=1)
    keys[:, _SAMPLED.index(Slot.PATH)] = pages(views)
    texts, width = [text or "" for text in texts_of(review.state, keys.ravel())], len(_SAMPLED)
    return [
        SampleRequest(review.real_time(time), *texts[width * number : width * (number + 1)])
        for number, time in enumerate(views["time"].tolist())
    ]
