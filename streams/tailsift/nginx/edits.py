"""Adds includes of tailsift's files to the operator's, and takes exactly those bytes out again."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

_COMMENT = "  # added by tailsift setup"
_REST_OF_LINE = re.compile(r"[ \t]*(?:#[^\n]*?)?(\r?\n)")
_NEXT_INDENT = re.compile(r"(?:[ \t]*\r?\n)*([ \t]*)")


class Insertion(NamedTuple):
    offset: int  # just after a `{`, a `;` or a `}`
    names: tuple[str, ...]
    indent_from: int | None = None  # the start of a directive to line up with; by default, the next line


def with_includes(text: str, insertions: Iterable[Insertion], folder: Path) -> str:
    for offset, names, model in sorted(insertions, key=lambda each: -each.offset):
        directives = [f"include {folder / name};" for name in names]
        if rest := _REST_OF_LINE.match(text, offset):
            offset = rest.end()
            found = _NEXT_INDENT.match(text, offset if model is None else text.rfind("\n", 0, model) + 1)
            added = "".join(f"{found[1] if found else ''}{each}{_COMMENT}{rest[1]}" for each in directives)
        else:
            added = "".join(f" {each}" for each in directives)
        text = text[:offset] + added + text[offset:]
    return text


def without_includes(text: str, folder: Path) -> str:
    """It also finds those that the operator has moved, copied or indented."""
    include = rf"include[ \t]+{re.escape(str(folder))}/[\w.-]+;"
    return re.sub(rf"(?m)^[ \t]*{include}[ \t]*(?:{_COMMENT.strip()})?\r?\n| ?{include}", "", text)
