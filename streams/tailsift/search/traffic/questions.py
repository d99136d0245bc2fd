"""Questions and their answers, as the commands and the JSON API pass them. docs/console.md describes each."""

from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct, ValidationError, convert

from tailsift.errors import TailsiftError
from tailsift.search.index import Rank
from tailsift.search.phrases import Phrase, PhraseRank
from tailsift.search.typos import Correction
from tailsift.search.vectors import Measure

Limit = Annotated[int, Meta(ge=0, le=10_000)]


class Search(Struct, forbid_unknown_fields=True):
    query: str
    rank: Rank | Literal["newest"] = "tfidf"
    limit: Limit = 10
    correct: bool = True


class Similar(Struct, forbid_unknown_fields=True):
    request: str
    measure: Measure = "summin"
    least: Annotated[float, Meta(gt=0)] | None = None
    limit: Limit = 10


class Explain(Struct, forbid_unknown_fields=True):
    subject: str


class Clusters(Struct, forbid_unknown_fields=True):
    query: str = "*"
    likeness: Annotated[float, Meta(gt=0, lt=1)] = 0.1
    limit: Limit = 10


class Phrases(Struct, forbid_unknown_fields=True):
    query: str = "*"
    field: Literal["url", "path", "query", "referer", "user_agent", "headers"] = "url"
    rank: PhraseRank = "tail"
    least: Annotated[int, Meta(ge=1, le=2**32)] = 5
    distinct: bool = False
    limit: Limit = 20


class Coverage(Struct):
    requests: int
    start: datetime | None
    end: datetime | None
    shortfall: str | None = None  # why it is not the whole window


class Timeline(Struct):
    start: datetime
    step_seconds: int
    allow: list[int]
    challenge: list[int]
    block: list[int]


class Commonest(Struct):
    field: str
    distinct: int
    values: list[tuple[str, int]]


class Request(Struct):
    id: str
    time: datetime
    site: str
    ip: str
    method: str
    url: str
    status: int | None
    referer: str | None
    user_agent: str | None
    file: str | None = None
    line: int | None = None
    action: str | None = None  # None for one that was pasted in
    incident: str | None = None
    relevance: float | None = None


class Profile(Struct):
    """What some requests are like."""

    total: int
    timeline: Timeline
    commonest: list[Commonest]


class Found(Struct):
    coverage: Coverage
    corrections: list[Correction]
    matches: Profile
    requests: list[Request]


class Surprise(Struct):
    before: int  # relatives in the two hours up to the request
    in_window: int
    window_requests: int
    expected: float
    tail: float
    intensity: float | None


class Relatives(Struct):
    coverage: Coverage
    request: Request
    measure: Measure
    least: float
    surprise: Surprise
    in_words: str
    matches: Profile
    requests: list[Request]


class Reading(Struct):
    term: str
    tf: int
    df: int
    streak: int
    tfidf: float
    expected: float
    tail: float
    intensity: float
    weight: float | None = None
    place: Literal["spike", "steady", "common", "rare", "new"] = "new"


class Explanation(Struct):
    coverage: Coverage
    request: Request
    action: str
    score: float
    why: list[str]
    reasons: list[Reading]
    terms: list[Reading]
    counted: Literal["then", "now"]  # when `terms` were read; `reasons` are always from then
    term: Reading | None = None  # if that was the subject
    holders: Profile | None = None
    signs: dict[str, float] = {}  # of the convicted segment, if the request was stopped for one


class Mark(Struct):
    term: str
    share: float
    share_elsewhere: float


class Group(Struct):
    requests: int
    clients: int
    stopped: int  # of the requests
    community: float
    marks: list[Mark]
    example: Request


class Grouped(Struct):
    coverage: Coverage
    corrections: list[Correction]
    total: int
    of_requests: list[Group]
    of_clients: list[Group]


class Phrased(Struct):
    coverage: Coverage
    corrections: list[Correction]
    field: str
    phrases: list[Phrase]


class Fault(Struct):
    error: str
    position: int | None = None  # in the query, from 1


Question = Search | Similar | Explain | Clusters | Phrases
Answer = Found | Relatives | Explanation | Grouped | Phrased
KINDS: dict[str, tuple[type[Question], type[Answer]]] = {
    "search": (Search, Found),
    "similar": (Similar, Relatives),
    "explain": (Explain, Explanation),
    "clusters": (Clusters, Grouped),
    "phrases": (Phrases, Phrased),
}


def read_question(kind: str, given: Mapping[str, object]) -> Question:
    """Numbers and truths may be given as text."""
    try:
        return convert(given, KINDS[kind][0], strict=False)
    except ValidationError as error:
        raise TailsiftError(str(error).replace("`$.", "`")) from None
