"""The table of terms. A request's terms sit in numbered slots, one for each kind of term."""

from enum import IntEnum, auto
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tailsift.kernels.text import Bytes


class Slot(IntEnum):
    """Each kind of term, and what is done with it.

    `kind` goes into the term's hash, so it must never change. 23 to 25 were once used and may not be again.
    `field` is the request's field that it comes from. The judge makes those that have none.
    `group` is the piece of evidence that it is weighed as. A group's terms stand together, the most
    specific first, and the terms that are not weighed come last. Order matters beyond that: the terms up
    to `COUNTRY` come from the address, those up to `HEADERS` from the sender, and repeatable ones end it.
    `listed` is the most values that a rule may list.
    """

    kind: int
    field: str
    group: str
    listed: int

    def __new__(cls, kind: int, field: str = "", group: str = "", listed: int = 0) -> Self:
        slot = int.__new__(cls, len(cls.__members__))
        slot._value_ = int(slot)
        slot.kind, slot.field, slot.group, slot.listed = kind, field, group, listed
        return slot

    IP = 0, "ip", "network", 256
    NETWORK = 1, "ip", "network", 32
    WIDE_NETWORK = 2, "ip", "network", 8
    ASN = 3, "asn", "provider", 16
    COUNTRY = 4, "country", "provider", 8
    USER_AGENT = 5, "user_agent", "browser", 64
    VERSION = 6, "user_agent", "browser", 128
    AGENT_RARITY = 7, "", "browser"
    JA4 = 8, "ja4", "fingerprint", 16
    HEADERS = 9, "headers", "fingerprint", 16
    PATH = 10, "url", "path", 16
    TEMPLATE = 11, "url", "path"
    SECTION = 12, "url", "path", 16
    PATH_RARITY = 13, "", "path"
    URL = 14, "url", "query"
    QUERY_KEY = 15, "url", "query", 16
    QUERY_RARITY = 16, "", "query"
    REFERER = 17, "referer", "referer"
    REFERER_HOST = 18, "referer", "referer", 8
    ARRIVAL = 19, "", "referer"
    CLIENT = 20, "", "client"
    METHOD = 21, "method", "method", 4
    PROTOCOL = 22, "protocol", "protocol", 2
    PAGE_RARITY = 35, ""
    BROWSER = 26, "user_agent"
    PLATFORM = 27, "user_agent"
    STATUS = 28, "status"
    SEGMENT_2 = 29, "url"
    SEGMENT_3 = 29, "url"
    SEGMENT_4 = 29, "url"
    QUERY_KEY_2 = 15, "url"
    QUERY_KEY_3 = 15, "url"
    QUERY_KEY_4 = 15, "url"


class Reach(IntEnum):
    """How many senders a segment is likely to hold."""

    ONE = 0  # an address
    FEW = auto()  # so it may be stopped whole, if no people are in it
    MANY = auto()  # so it takes weights to tell an attack from the rest


# The segments of traffic whose behaviour is tallied and tested: a term, or a few together. Saved state
# knows a segment by its place, so a new one goes at the end.
SEGMENTS = [
    (Reach.ONE, Slot.IP),
    (Reach.FEW, Slot.USER_AGENT, Slot.PATH),
    (Reach.FEW, Slot.USER_AGENT),
    (Reach.FEW, Slot.NETWORK),
    (Reach.FEW, Slot.JA4),
    (Reach.FEW, Slot.HEADERS),
    (Reach.FEW, Slot.METHOD, Slot.PATH, Slot.ARRIVAL),
    (Reach.MANY, Slot.WIDE_NETWORK),
    (Reach.MANY, Slot.ASN),
    (Reach.MANY, Slot.COUNTRY),
    (Reach.MANY, Slot.TEMPLATE),
    (Reach.MANY, Slot.ARRIVAL, Slot.PAGE_RARITY),
    (Reach.MANY, Slot.ARRIVAL, Slot.AGENT_RARITY),
    (Reach.MANY, Slot.PAGE_RARITY),
    (Reach.MANY, Slot.AGENT_RARITY),
    (Reach.MANY, Slot.ARRIVAL),
    (Reach.MANY, Slot.CLIENT),
]

SLOTS = len(Slot)
WEIGHED_SLOTS = sum(bool(slot.group) for slot in Slot)
JUDGED_SLOTS = 1 + max(WEIGHED_SLOTS - 1, *(slot.value for _, *slots in SEGMENTS for slot in slots))
GROUP_STARTS = np.array(
    [slot for slot in range(WEIGHED_SLOTS + 1) if not slot or Slot(slot).group != Slot(slot - 1).group]
)
GROUPS = len(GROUP_STARTS) - 1
KINDS = np.array([slot.kind for slot in Slot])
LABELS = [
    next(each for each in Slot if each.kind == slot.kind).name.lower().removesuffix("_2") for slot in Slot
]
TRAIT_SLOTS = [slot for slot in Slot if not slot.field]
ORIGIN_SLOTS = (Slot.IP, Slot.NETWORK, Slot.ASN, Slot.JA4, Slot.HEADERS)  # who sent it, beyond what it claims


def slots_of(field: str) -> list[Slot]:
    """The first holds the field's whole value, or a URL's path."""
    return [slot for slot in Slot if slot.field == field]


class Client(IntEnum):
    """The values of the `client:` trait: where the client stands in its visit."""

    FIRST_REQUEST = 0
    FEW_PAGES_NO_ASSETS = auto()
    MANY_PAGES_NO_ASSETS = auto()
    SAME_URL_AGAIN = auto()
    HUNDREDS_OF_PAGES = auto()
    BROWSING = auto()
    LOADING_A_PAGE = auto()


class Arrival(IntEnum):
    """The values of the `referer:` trait. The last two are for a page of the site itself."""

    NONE = 0
    EXTERNAL = auto()
    NEVER_FETCHED = auto()
    FETCHED = auto()


class Rarity(IntEnum):
    """The values of the traits that say how much people use a user agent, a path or a query."""

    COMMON = 0
    UNCOMMON = auto()
    RARE = auto()
    COLD = auto()  # only others than people have used it
    UNSEEN = auto()
    COLD_VERSION = auto()  # of user agents: no person has used even this version
    UNSEEN_VERSION = auto()  # both of those
    ASSET = auto()  # of paths
    NONE = auto()  # of queries
    NEW_TAG = auto()  # a query of tracking parameters alone
    REUSED_TAG = auto()
    PROBE = auto()  # of pages: a private or account path that the site has never served


class Sender(IntEnum):
    """What a request's user agent claims, and whether its address bears that out."""

    BROWSER = 0  # or no user agent at all
    APP = auto()  # an HTTP library, or neither a browser nor a known robot
    ROBOT = auto()
    SEARCH_ENGINE = auto()  # whose addresses are not published
    UNVERIFIED = auto()  # a search engine's name, from an address that is not on its list
    VERIFIED = auto()
    HEADLESS = auto()  # a browser that says that a program drives it


class Policy(IntEnum):
    JUDGE = 0
    CHALLENGE = auto()
    BLOCK = auto()
    ALLOW = auto()


class PathKind(IntEnum):
    """What a path's spelling suggests."""

    PAGE = 0
    ACCOUNT = auto()  # a place to sign in, sign up or administer
    PRIVATE = auto()  # a script, a backup or a hidden file
    CONVENTION = auto()  # what clients ask every site for, such as /robots.txt
    MEDIA = auto()  # this and the next are assets
    CODE = auto()  # a style sheet or a script for the browser


FACTS = np.dtype(
    [
        ("time", "f8"),  # seconds since 1970
        ("site", "u8"),  # the key that it would have as a referer's host
        ("address", "u1", 16),
        ("referer_path", "u8"),  # the key that it would have as a request's path
        ("bytes", "f8"),
        ("duration_ms", "f8"),
        ("status", "i4"),
        ("robot", "i2"),  # its place in the list of robots, or -1
        ("sender", "u1"),
        ("policy", "u1"),
        ("from_proxy", "?"),
        ("path_kind", "u1"),
        ("is_read", "?"),  # not POST, PUT, PATCH or DELETE
        ("is_only_tagged", "?"),  # it has a query, of nothing but tracking parameters
        ("referer_is_bare", "?"),
        ("is_own", "?"),  # its path is under /.tailsift/
        ("is_pass", "?"),  # it is a proof of work that the server accepted
    ],
    align=True,
)


class Terms(NamedTuple):
    """The terms of a batch of requests, a row a request."""

    keys: NDArray[np.uint64]  # [request, slot]; 0 where there is no such term
    spans: NDArray[np.int32]  # [request, slot, start or end] in `text`
    text: Bytes
    facts: NDArray[np.void]
