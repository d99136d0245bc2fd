"""The questions and answers of the commands and the JSON API. Field names are public: see docs/console.md."""

from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct, ValidationError, convert

from tailsift.errors import TailsiftError
from tailsift.records import TermFigures
from tailsift.search.index import Rank
from tailsift.search.phrases import Phrase, PhraseRank
from tailsift.search.typos import Correction
from tailsift.search.vectors import Measure

Limit = Annotated[int, Meta(ge=0, le=10_000)]
Place = Literal["spike", "steady", "common", "rare", "new"]
GroupOrder = Literal["requests", "bytes", "time"]


class Search(Struct, forbid_unknown_fields=True):
    query: str
    rank: Rank | Literal["newest"] = "tfidf"
    limit: Limit = 10
    correct: bool = True
    by: str | None = None  # the field to group by
    order: GroupOrder = "requests"
    upto: Annotated[int, Meta(ge=0, le=2**62)] | None = (
        None  # an earlier answer's, to leave out what came since
    )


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
    upto: int | None = None  # the serial number of a running tailsift's latest request


class Answer(Struct):
    coverage: Coverage


class QueryAnswer(Answer):
    corrections: list[Correction]


class Count(Struct):
    requests: int
    query: str | None  # finds exactly those, in a running tailsift


class Timeline(Struct):
    start: datetime
    step_seconds: int
    allow: list[int]
    challenge: list[int]
    block: list[int]


class TopValues(Struct):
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
    action: str | None = None  # None for a pasted request that is not in the index
    incident: str | None = None
    relevance: float | None = None


class Summary(Struct):
    total: int
    timeline: Timeline
    commonest: list[TopValues]
    query: str | None = None  # finds exactly these requests


class Unmatched(Struct):
    part: str  # of the query
    hint: str


class Group(Struct):
    value: str
    requests: int
    bytes: int
    duration_ms: float


class Grouping(Struct):
    field: str
    distinct: int
    groups: list[Group]


class SearchAnswer(QueryAnswer):
    matches: Summary
    requests: list[Request]
    unmatched: list[Unmatched] = []
    grouping: Grouping | None = None


class Surprise(Struct):
    before: int  # similar requests in the two hours up to this one
    in_window: int
    window_requests: int
    expected: float
    tail: float
    intensity: float | None


class SimilarAnswer(Answer):
    request: Request
    measure: Measure
    least: float
    surprise: Surprise
    in_words: str
    matches: Summary
    requests: list[Request]
    counts: dict[str, Count] = {}  # those of `surprise`, by its names, from a running tailsift


class TermCounts(TermFigures, frozen=True):
    weight: float | None = None
    place: Place = "new"
    held: Count | None = None  # the requests of `tf` that a running tailsift's index has


class ExplainAnswer(Answer):
    request: Request
    action: str
    score: float
    why: list[str]
    reasons: list[TermCounts]
    terms: list[TermCounts]
    counted: Literal["then", "now"]  # `terms` are as of the request, or of the question
    signs: dict[str, float] = {}  # of the convicted segment, if the request was stopped for one
    term: TermCounts | None = None  # set if the subject was a term
    holders: Summary | None = None  # the requests that have that term


class ClusterTerm(Struct):
    term: str
    share: float
    share_elsewhere: float


class Cluster(Struct):
    requests: int
    clients: int
    stopped: int  # requests that were challenged or blocked
    community: float
    marks: list[ClusterTerm]
    example: Request
    query: str | None = None


class ClustersAnswer(QueryAnswer):
    total: int
    of_requests: list[Cluster]
    of_clients: list[Cluster]
    sampled_requests: int = 0  # the samples in which the clusters were found
    sampled_clients: int = 0
    unmatched: list[Unmatched] = []


class PhrasesAnswer(QueryAnswer):
    field: str
    phrases: list[Phrase]
    unmatched: list[Unmatched] = []
    requests: list[int] = []  # how many have each phrase, from a running tailsift


class Fault(Struct):
    error: str
    position: int | None = None  # in the query, from 1


Question = Search | Similar | Explain | Clusters | Phrases
KINDS: dict[str, tuple[type[Question], type[Answer]]] = {
    "search": (Search, SearchAnswer),
    "similar": (Similar, SimilarAnswer),
    "explain": (Explain, ExplainAnswer),
    "clusters": (Clusters, ClustersAnswer),
    "phrases": (Phrases, PhrasesAnswer),
}


def read_question(kind: str, given: Mapping[str, object]) -> Question:
    """Numbers and booleans may be given as strings, as in a URL."""
    try:
        return convert(given, KINDS[kind][0], strict=False)
    except ValidationError as error:
        raise TailsiftError(str(error).replace("`$.", "`")) from None
