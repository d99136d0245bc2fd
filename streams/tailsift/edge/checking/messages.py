"""A check of one request, and its answer."""

from collections.abc import Callable, Sequence
from typing import Annotated, Literal, NamedTuple

import msgspec

from tailsift.formats.inline_requests import Columns

# The header that holds each field. The settings name one more, for the field `client_header`.
HEADERS = {
    "ip": b"x-forwarded-for",
    "url": b"x-forwarded-uri",
    "method": b"x-forwarded-method",
    "user_agent": b"user-agent",
    "referer": b"referer",
    "protocol": b"x-tailsift-protocol",
    "country": b"x-tailsift-country",
    "asn": b"x-tailsift-asn",
    "ja4": b"x-tailsift-ja4",
}
FIELDS = (*HEADERS, "client_header")

# The three actions, and then the reasons for which a request may be let through unjudged.
Result = Literal["allow", "challenge", "block", "unknown-site", "no-worker", "late", "failed", "incomplete"]


class Site(NamedTuple):
    name: str
    shard: int


class CheckRequest(NamedTuple):
    values: Annotated[list[bytes], msgspec.Meta(min_length=len(FIELDS), max_length=len(FIELDS))]
    site: Site
    partition: int = 0  # of the internal topic, which picks one of a worker's engines


class CheckAnswer(NamedTuple):
    result: Result
    client: bytes = b""  # the client's address, if the request is refused
    extra_bits: int = 0  # of the proof of work
    is_enforced: bool = True  # False in count-only mode, and during a pause


OnAnswer = Callable[[CheckAnswer], None]


def columns_of(values: Sequence[list[bytes]]) -> Columns:
    return dict(zip(FIELDS, zip(*values, strict=True), strict=True))
