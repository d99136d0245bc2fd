"""Parses the query language, which docs/search.md describes.

either = both {OR both}
both   = one {[AND] one}
one    = NOT one | [field:] ( either ) | [field: | field=] (word | "phrase")
"""

import difflib
import re
from collections.abc import Collection
from typing import Literal, NamedTuple

from tailsift.errors import TailsiftError

LONGEST_QUERY, MOST_CLAUSES, DEEPEST = 8192, 256, 32

_FIELD = re.compile(r"([A-Za-z_][A-Za-z0-9_]*)([:=])")
_URL_OR_IPV6 = re.compile(r"\w+://|[0-9A-Fa-f]{1,4}:[0-9A-Fa-f]{0,4}:")
_WORD = re.compile(r'[^\s()"]+')
_PHRASE = re.compile(r'"((?:[^"\\]|\\.)*)"', re.DOTALL)
_SPACE = re.compile(r"\s*")


class QueryError(TailsiftError, ValueError):
    def __init__(self, position: int, cause: str) -> None:
        super().__init__(f"the query, at character {position}: {cause}")
        self.position, self.cause = position, cause  # counted from 1


class Clause(NamedTuple):
    field: str | None
    text: str  # without its quotes, or the star of a prefix
    position: int
    is_quoted: bool = False
    is_prefix: bool = False
    is_whole: bool = False  # written with =, so the value must be exactly this

    def error(self, cause: str) -> QueryError:
        return QueryError(self.position, cause)


class Operation(NamedTuple):
    operator: Literal["AND", "OR", "NOT"]
    operands: list["Clause | Operation"]


Node = Clause | Operation


def parse_query(text: str, fields: Collection[str]) -> Node:
    if len(text) > LONGEST_QUERY:
        raise QueryError(LONGEST_QUERY + 1, f"a query may have at most {LONGEST_QUERY:,} characters")
    parser = _Parser(text.encode(errors="replace").decode(), fields)
    node = parser.either(None, 0)
    if parser.peek():
        raise parser.fault("this bracket closes nothing")
    return node


def clauses_in(node: Node) -> list[Clause]:
    return [node] if isinstance(node, Clause) else [each for one in node.operands for each in clauses_in(one)]


def quoted(value: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", value) + '"'


class _Parser:
    def __init__(self, text: str, fields: Collection[str]) -> None:
        self._text, self._fields, self._at, self._clauses = text, fields, 0, 0

    def fault(self, cause: str) -> QueryError:
        return QueryError(self._at + 1, cause)

    def peek(self) -> str:
        """The next token: a word in upper case, a bracket or a quote. It is empty at the end."""
        if space := _SPACE.match(self._text, self._at):
            self._at = space.end()
        word = _WORD.match(self._text, self._at)
        return word[0].upper() if word else self._text[self._at : self._at + 1]

    def either(self, field: tuple[str, str] | None, depth: int) -> Node:
        operands = [self._both(field, depth)]
        while self._take("OR"):
            operands.append(self._both(field, depth))
        return Operation("OR", operands) if operands[1:] else operands[0]

    def _both(self, field: tuple[str, str] | None, depth: int) -> Node:
        operands = [self._one(field, depth)]
        while self._take("AND") or self.peek() not in ("OR", ")", ""):
            operands.append(self._one(field, depth))
        return Operation("AND", operands) if operands[1:] else operands[0]

    def _one(self, field: tuple[str, str] | None, depth: int) -> Node:
        if depth > DEEPEST:
            raise self.fault(f"brackets and NOTs may be at most {DEEPEST} deep")
        if self._take("NOT"):
            return Operation("NOT", [self._one(field, depth + 1)])
        if (ahead := self.peek()) in ("AND", "OR", ")", ""):
            found = "a closing bracket" if ahead == ")" else ahead or "the end"
            raise self.fault(f"expected a word, a phrase or an opening bracket, but found {found}")
        if ahead in ("&&", "||") or re.match(r"[-!]\w+[:=]", ahead):
            raise self.fault("the operators are AND, OR and NOT")
        field = self._field() or field
        opened = self._at
        if not self._take("("):
            return self._clause(field)
        inside = self.either(field, depth + 1)
        if not self._take(")"):
            raise QueryError(opened + 1, "this bracket is never closed")
        return inside

    def _field(self) -> tuple[str, str] | None:
        found = _FIELD.match(self._text, self._at)
        if not found:
            return None
        if (name := found[1].lower()) not in self._fields:
            if found[2] == "=" or not self._fields or _URL_OR_IPV6.match(self._text, self._at):
                return None
            near = difflib.get_close_matches(name, self._fields, n=1)
            hint = f"did you mean {near[0]}?" if near else "to search for this text, put it in quotes"
            raise self.fault(f"there is no field {name}; {hint}")
        self._at = found.end()
        if not self._text[self._at : self._at + 1].strip().strip(")"):
            raise self.fault(f'expected a value straight after {found[0]} (the empty one is "")')
        return name, found[2]

    def _clause(self, field: tuple[str, str] | None) -> Clause:
        self._clauses += 1
        if self._clauses > MOST_CLAUSES:
            raise self.fault(f"a query may have at most {MOST_CLAUSES} words and phrases")
        name, position = field and field[0], self._at + 1
        is_whole = bool(field and field[1] == "=")
        if word := _WORD.match(self._text, self._at):
            self._at, text = word.end(), word[0].removesuffix("*")
            return Clause(name, text, position, is_prefix=text != word[0], is_whole=is_whole)
        if not (phrase := _PHRASE.match(self._text, self._at)):
            raise self.fault("this quote is never closed")
        self._at = phrase.end()
        return Clause(name, re.sub(r'\\(["\\])', r"\1", phrase[1]), position, True, is_whole=is_whole)

    def _take(self, token: str) -> bool:
        if is_there := self.peek() == token:
            self._at += len(token)
        return is_there
