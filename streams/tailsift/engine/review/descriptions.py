"""What an operator is shown of a campaign: its distinctive terms, its target and some of its requests."""

from bisect import bisect_right

import numpy as np

from tailsift.engine.judge.behaviours import COUNTERS, HARMS, floods, rare_pages
from tailsift.engine.judge.samples import texts_of
from tailsift.engine.judge.traits import TRAITS, trait_texts
from tailsift.engine.judge.visits import ENOUGH_PEOPLE
from tailsift.engine.layout import Records
from tailsift.engine.review.context import Review
from tailsift.engine.review.incidents import Campaign
from tailsift.engine.review.sampled_views import column, distinct, pages, pick
from tailsift.engine.terms.slots import GROUP_STARTS, LABELS, Slot
from tailsift.records import IncidentTerm, SampleRequest

_HARMS = np.array([counter for counter in range(COUNTERS) if (HARMS & ~(1 << floods)) >> counter & 1])
_GROUP_STARTS = GROUP_STARTS.tolist()
_SLOTS = _GROUP_STARTS[-1]
_MOST_MEMBERS, _MOST_PEOPLE = 256, 512
_MOST_TERMS, _SAMPLES = 6, 3
_LEAST_SHARE, _TARGET_SHARE = 0.2, 0.6


def describe(review: Review, campaign: Campaign, members: Records, people: Records) -> None:
    members = members[-_MOST_MEMBERS:]
    earlier = (people["time"] < campaign.onset).nonzero()[0]  # a crowd is itself among the later ones
    people = (
        pick(people, earlier[-_MOST_PEOPLE:]) if len(earlier) >= ENOUGH_PEOPLE else people[-_MOST_PEOPLE:]
    )
    all_keys = members["keys"][:, :_SLOTS].ravel()
    keys, counts = distinct(all_keys)
    frequent = (counts >= _LEAST_SHARE * len(members)) & (keys != 0)
    keys, ours = keys[frequent], counts[frequent] / len(members)
    examples, slots = np.divmod((all_keys == keys[:, None]).argmax(axis=1), _SLOTS)
    theirs = (people["keys"].T[slots] == keys[:, None]).sum(axis=1) / max(len(people), 1)
    texts = texts_of(review.state, keys)

    # Take the most distinctive term of each group, and of equals the most specific.
    distinctive = ours * np.log(ours / (theirs + 1 / (len(people) + 2)))
    terms: dict[int, IncidentTerm] = {}
    for term in np.lexsort((slots, -distinctive)).tolist():
        slot = Slot(slots[term])
        if distinctive[term] <= 0.1:
            break
        if slot in TRAITS:
            text = trait_texts()[slot][members[TRAITS[slot][0]][examples[term]]]
        elif texts[term] is not None:
            text = f"{LABELS[slot]}:{texts[term]}"
        else:
            continue
        if (group := bisect_right(_GROUP_STARTS, slot)) not in terms:
            terms[group] = IncidentTerm(text, round(float(ours[term]), 4), round(float(theirs[term]), 4))
    campaign.terms = list(terms.values())[:_MOST_TERMS]

    most = {
        slot: text
        for slot, text, share in zip(slots.tolist(), texts, ours, strict=True)
        if text and share > _TARGET_SHARE
    }
    section = most.get(Slot.SECTION) and f" under /{most[Slot.SECTION]}"
    campaign.target = ((most.get(Slot.PATH) and f" at {most[Slot.PATH]}") or section or "")[:80]
    campaign.path, campaign.shown = target_of(members), _common_harms(members)
    if campaign.shown == 1 << rare_pages and len(distinct(pages(members))[0]) == 1:
        campaign.target = ""
    campaign.samples = _samples(review, members[-_SAMPLES:])


def target_of(members: Records) -> int:
    """The short key of the path that most members ask for, or 0."""
    paths, counts = distinct(column(members, Slot.PATH))
    return int(paths[counts.argmax()]) if counts.max() > _TARGET_SHARE * len(members) else 0


def _common_harms(members: Records) -> int:
    """The harms that many of the members do now, as bits. They may differ from those first found."""
    counts = (members["marks"][:, None] >> _HARMS & 1).sum(axis=0)
    return int((1 << _HARMS[counts > 2 * _LEAST_SHARE * len(members)]).sum())


def _samples(review: Review, views: Records) -> list[SampleRequest]:
    fields = [
        column(views, Slot.IP),
        column(views, Slot.METHOD),
        pages(views),
        column(views, Slot.REFERER),
        column(views, Slot.USER_AGENT),
    ]
    texts = [text or "" for text in texts_of(review.state, np.stack(fields, axis=1).ravel())]
    return [
        SampleRequest(review.real_time(time), *texts[len(fields) * number : len(fields) * (number + 1)])
        for number, time in enumerate(views["time"].tolist())
    ]
