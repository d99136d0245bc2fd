"""Lines and records that could not be read. `schemas/reject.schema.json` describes their JSON."""

from collections.abc import Iterable

import msgspec

from tailsift.formats.spans import Spans
from tailsift.formats.values.decoding import clean_text
from tailsift.formats.values.secret_names import ALWAYS_SECRET

_EXCERPT_BYTES = 200

# Nobody knows which part of an unreadable line is a cookie or a secret, so this hides more than is
# hidden in a request: every value after "=", and everything after a name that announces a credential.
_NAMES = "|".join("[-_]?".join(name) for name in (*ALWAYS_SECRET, "passw", "cookie", "session"))
_ANNOUNCED = rf"""(?:{_NAMES})[a-z_-]{{0,16}}(?:["'\\]|%22)* ?(?:[:,]|%3a)"""
_HIDDEN = {
    rf"(?i)({_ANNOUNCED}|(?:bearer|basic|digest)(?: |\+|%20)).+": "${1}...",
    r"""(=|%3[dD])[^ &"]+""": "${1}...",
    r"""(//|%2[fF]%2[fF])[^ /"]+(@|%40)""": "${1}...${2}",
    r"""//[^ /":]*:[^ /"]*$""": "//...",  # The excerpt may end before the @.
    r"""("(?:AUTH|PASS) )[^"]+""": "${1}...",
}


class Reject(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """A reject has either a file and a line, or a partition, an offset and an index."""

    file: str | None = None
    line: int | None = None
    partition: int | None = None
    offset: int | None = None
    index: int | None = None  # among the values given to `parse_records`
    cause: str
    excerpt: str  # the start of the line, without secrets or control characters


def reject_lines(rejects: Iterable[Reject]) -> bytes:
    """JSON lines. They leave out the index, which depends on where a fetch was cut."""
    return msgspec.json.Encoder().encode_lines(msgspec.structs.replace(each, index=None) for each in rejects)


def excerpts(lines: Spans) -> list[str]:
    starts = clean_text(lines, _EXCERPT_BYTES).series()
    for pattern, replacement in _HIDDEN.items():
        starts = starts.str.replace_all(pattern, replacement)
    return starts.to_list()
