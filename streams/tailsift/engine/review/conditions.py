"""The conditions that a rule can be made of, each with the sampled views that it holds for.

Lists of values are cross-validated as the weights are: each view is matched against the list that would
have been made without it.
"""

import re
import socket
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from tailsift.engine.judge.samples import texts_of
from tailsift.engine.layout import Records, State
from tailsift.engine.review.sampled_views import Floats, Keys, Mask, column, share
from tailsift.engine.review.weights import Codes, Vocabulary
from tailsift.engine.terms.known_robots import ROBOT_HINTS
from tailsift.engine.terms.slots import LABELS, Rarity, Slot, slots_of
from tailsift.engine.terms.urls import TRACKING_KEYS
from tailsift.engine.terms.user_agents import BROWSERS
from tailsift.records import Condition

_LEAST_COVERAGE = 0.1
_FAVOURED = 3  # times its share among people
_NAMED_BY_NO_OTHER = [BROWSERS.index(word) for word in ("MSIE ", "Firefox/")]
_COMMON_PATHS = 150
_LONGEST_VALUE = 400  # bytes; a longer one may have been cut
_STAND_IN = re.compile(
    r"\\x[0-9A-Fa-f]{2}|[\t\ufffd]"
)  # for a byte that is no text, or is not logged as it came


@dataclass
class Candidate:
    """A condition that a rule might use, and which of the members and the people it matches."""

    members: Mask
    people: Mask
    slot: int
    is_own: bool  # it lists only values that no person has used
    conditions: Callable[[], list[Condition]]  # none if their texts are no longer known

    def __post_init__(self) -> None:
        self.reach = share(self.people)


def _networks(values: list[str]) -> list[Condition]:
    networks = [value for value in values if is_network(value)]
    return [Condition("ip", "cidr", networks)] if networks else []


def _family(version: str) -> int:
    return BROWSERS.index(version.rstrip("0123456789"))


def _of_one_family(versions: list[str | None], counts: Floats) -> Mask:
    """Edge's user agent also says Chrome, and so on, so a list of mixed browsers would match too much."""
    families = np.array([_family(version) if version else -1 for version in versions], np.intp)
    largest = np.bincount(families + 1, counts, len(BROWSERS) + 1)[1:].argmax()
    return (families == largest) | (np.isin(families, _NAMED_BY_NO_OTHER) & (families < largest))  # type: ignore[no-any-return]


def _versions(values: list[str]) -> list[Condition]:
    descendants = BROWSERS[max(map(_family, values)) + 1 :]
    spared = [Condition("user_agent", "contains", descendants, negated=True)] if descendants else []
    return [Condition("user_agent", "contains", [f"{value}." for value in values]), *spared]


def _any_of(before: str, values: list[str], after: str) -> list[str]:
    return [f"{before}({'|'.join(map(re.escape, values))}){after}"]


def _pattern_list(slot: Slot, values: list[str]) -> list[Condition]:
    field, before, after = LIST_PATTERNS[slot]
    return [Condition(field, "regex", _any_of(before, values, after))]


# The terms that are found by an expression: the field, and what goes before and after the values.
LIST_PATTERNS = {
    Slot.SECTION: ("path", "^/+", "(/|$)"),
    Slot.QUERY_KEY: ("query", "^", "(=|&|$)"),
    Slot.REFERER_HOST: ("referer", "^[^/]*//", "([/?]|$)"),
}
# The conditions that say "one of these", for the terms that are not a whole field.
_LISTS: dict[Slot, Callable[[list[str]], list[Condition]]] = {
    **dict.fromkeys(slots_of("ip"), _networks),
    Slot.VERSION: _versions,
    **{slot: partial(_pattern_list, slot) for slot in LIST_PATTERNS},
}
# A rule cannot hold every known robot's name, so the last three and "compatible" stand in for the names.
_ROBOT_WORDS = [*ROBOT_HINTS, "bot-", "Bot-", "Google"]
BROWSERS_ONLY = [
    Condition("user_agent", "regex", ["^(Mozilla/|Opera/|$)"]),
    Condition("user_agent", "regex", _any_of("", _ROBOT_WORDS, "|compatible; [^M]"), negated=True),
]
NO_REFERER = [Condition("referer", "in", [""])]
_ANY_QUERY = [Condition("query", "in", [""], negated=True)]
UNTRACKED = [Condition("query", "regex", _any_of("(^|&)", TRACKING_KEYS, ""), negated=True)]


def is_network(text: str) -> bool:
    """Whether an address term is an address or a network. If the log has no address, it may be any text."""
    try:
        socket.inet_pton(socket.AF_INET6 if ":" in text else socket.AF_INET, text.partition("/")[0])
    except OSError:
        return False
    return text.partition("/")[2] in ("", "16", "24", "32", "48", "64")


def exact_texts(state: State, keys: Keys, slot: Slot | None = None) -> list[str | None]:
    """None for a value that a web server might not see as it is here.

    Some logs decode a URL's escapes, but a user agent is logged as it was sent, in any alphabet.
    """
    texts = texts_of(state, keys)
    if slot == Slot.USER_AGENT:
        return [
            text if text and len(text.encode()) <= _LONGEST_VALUE and not _STAND_IN.search(text) else None
            for text in texts
        ]
    return [
        text if text and len(text) <= _LONGEST_VALUE and text.isascii() and text.isprintable() else None
        for text in texts
    ]


def one_of(state: State, slot: Slot, keys: Keys) -> list[Condition]:
    return listing(slot, exact_texts(state, keys, slot))


def listing(slot: Slot, texts: list[str | None]) -> list[Condition]:
    """The conditions for "one of these values". There are none if no value's text is known."""
    values = sorted(filter(None, texts))
    if not values:
        return []
    return _LISTS[slot](values) if slot in _LISTS else [Condition(LABELS[slot], "in", values)]


def candidates_for(state: State, members: Records, people: Records) -> list[Candidate]:
    """`people` must be in order of visit."""
    candidates = [*_plain_candidates(members, people), *_list_candidates(state, members, people)]
    return [
        candidate
        for candidate in candidates
        if share(candidate.members) >= max(_LEAST_COVERAGE, 1.1 * candidate.reach)
    ]


def _plain_candidates(members: Records, people: Records) -> Iterator[Candidate]:
    def candidate(holds: Callable[[Records], Mask], slot: Slot, conditions: list[Condition]) -> Candidate:
        return Candidate(holds(members), holds(people), slot, False, lambda: conditions)

    yield candidate(lambda views: column(views, Slot.REFERER) == 0, Slot.REFERER, NO_REFERER)
    yield candidate(lambda views: column(views, Slot.URL) != 0, Slot.URL, _ANY_QUERY)
    yield candidate(lambda views: views["query"] < Rarity.NONE.value, Slot.URL, _ANY_QUERY + UNTRACKED)


def _list_candidates(state: State, members: Records, people: Records) -> Iterator[Candidate]:
    vocabulary = Vocabulary(members, people)
    (ours, _), (theirs, peoples) = vocabulary.samples
    counts, favoured = vocabulary.count(ours), _FAVOURED * len(members) / (len(people) + 1)
    our_slots, from_proxy = vocabulary.slot_of[1 : vocabulary.in_first], members["from_proxy"].any()

    def holding(codes: Codes, listed: Codes) -> Mask:
        is_listed = np.zeros(len(counts), np.bool_)
        is_listed[listed] = True
        return is_listed[codes]

    for slot, most in ((slot, slot.listed) for slot in Slot if slot.listed):
        codes = 1 + (our_slots == slot.value).nonzero()[0]
        if slot == Slot.VERSION and len(codes):
            codes = codes[_of_one_family(exact_texts(state, vocabulary.keys[codes]), counts[codes])]
        count, among_people = counts[codes], peoples[codes]
        for is_own in (True, False) if len(codes) and not (slot <= Slot.COUNTRY and from_proxy) else ():
            ceiling = 0 if is_own else count / favoured
            fits = among_people <= ceiling
            fitting = count[fits]
            least = np.sort(fitting)[-most - 1] + 1 if len(fitting) > most else 1
            if fitting[fitting > least].sum() >= _LEAST_COVERAGE * len(members) - 1:
                yield Candidate(
                    holding(ours[slot.value], codes[fits & (count > least)]),
                    holding(theirs[slot.value], codes[(count >= least) & (among_people - 1 <= ceiling)]),
                    slot,
                    is_own,
                    partial(one_of, state, slot, vocabulary.keys[codes[fits & (count >= least)]]),
                )
        if slot == Slot.PATH:
            codes = ((vocabulary.slot_of == slot.value) & (peoples >= 1)).nonzero()[0]
            common = codes[np.argsort(-peoples[codes], kind="stable")[:_COMMON_PATHS]]
            texts = exact_texts(state, vocabulary.keys[common])
            if any(texts):
                spared = common[[text is not None for text in texts]]
                # A path at the list's end would have dropped off it without the view's own count.
                least = peoples[common[-1]]
                yield Candidate(
                    ~holding(ours[slot.value], spared),
                    ~holding(theirs[slot.value], spared[peoples[spared] > least]),
                    Slot.PATH_RARITY,
                    False,
                    partial(list, [Condition("path", "in", sorted(filter(None, texts)), negated=True)]),
                )
