"""Parses the query language, which docs/search.md describes.

either = both {OR both}
both   = one {[AND] one}
one    = (NOT | - | !) one | [field sign] (( either ) | word | "phrase")
sign   = : | = | == | != | < | <= | > | >=

What looks like the syntax of another language is refused, because as mere words it would give a wrong count.
"""

import difflib
import re
from collections.abc import Collection
from typing import Literal, NamedTuple

from tailsift.errors import TailsiftError

LONGEST_QUERY, MOST_CLAUSES, DEEPEST = 8192, 256, 32

COMPARISONS = (">=", "<=", ">", "<")

_FIELD = re.compile(r"([A-Za-z_][A-Za-z0-9_.-]*)(\s*)(:|=?~|[!=<>]=|[=<>])")
_MINUS = re.compile(r'[-!](?=[\w("/.])')
# The page prints a time with a space before the hour, and UTC after it.
_TIME_WORD = re.compile(r'(?:\d{4}-\d\d-\d\d \d\d?:| UTC\b|[^\s()"])+')
_UP_TO = re.compile(r"\s+(to|-)\s+\d", re.IGNORECASE)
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
    sign: str = ":"  # what follows the field
    written: str = ""  # the word or phrase, as it was typed

    def error(self, cause: str) -> QueryError:
        return QueryError(self.position, cause)


class Operation(NamedTuple):
    operator: Literal["AND", "OR", "NOT"]
    operands: list["Clause | Operation"]


Node = Clause | Operation


class _Field(NamedTuple):
    name: str
    sign: str


def parse_query(text: str, fields: Collection[str], colon_fields: Collection[str] = ()) -> Node:
    """`colon_fields` take no other sign, since their names are also common in URLs, as in `term=shoes`."""
    if len(text) > LONGEST_QUERY:
        raise QueryError(LONGEST_QUERY + 1, f"a query may have at most {LONGEST_QUERY:,} characters")
    parser = _Parser(text.encode(errors="replace").decode(), fields, colon_fields)
    node = parser.either(None, 0)
    if parser.peek():
        raise parser.fault("this bracket closes nothing")
    return node


def clauses_in(node: Node) -> list[Clause]:
    return [node] if isinstance(node, Clause) else [each for one in node.operands for each in clauses_in(one)]


def text_of(node: Node) -> str:
    """A query with the same meaning."""
    if isinstance(node, Clause):
        return (f"{node.field}{node.sign}" if node.field else "") + node.written
    texts = [
        text_of(each) if isinstance(each, Clause) or each.operator == "NOT" else f"({text_of(each)})"
        for each in node.operands
    ]
    return f"NOT {texts[0]}" if node.operator == "NOT" else f" {node.operator} ".join(texts)


def quoted(value: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", value) + '"'


class _Parser:
    def __init__(self, text: str, fields: Collection[str], colon_fields: Collection[str]) -> None:
        self._text, self._at, self._clauses = text, 0, 0
        self._fields, self._colon_fields = fields, colon_fields

    def fault(self, cause: str) -> QueryError:
        return QueryError(self._at + 1, cause)

    def peek(self) -> str:
        """The next token: a word in upper case, a bracket or a quote. It is empty at the end."""
        if space := _SPACE.match(self._text, self._at):
            self._at = space.end()
        word = _WORD.match(self._text, self._at)
        return word[0].upper() if word else self._text[self._at : self._at + 1]

    def either(self, field: _Field | None, depth: int) -> Node:
        operands = [self._both(field, depth)]
        while self._take("OR"):
            operands.append(self._both(field, depth))
        return Operation("OR", operands) if operands[1:] else operands[0]

    def _both(self, field: _Field | None, depth: int) -> Node:
        operands = [self._one(field, depth)]
        while self._take("AND") or self.peek() not in ("OR", ")", ""):
            operands.append(self._one(field, depth))
        return Operation("AND", operands) if operands[1:] else operands[0]

    def _one(self, field: _Field | None, depth: int) -> Node:
        if depth > DEEPEST:
            raise self.fault(f"brackets and NOTs may be at most {DEEPEST} deep")
        if self._take("NOT") or self._take_pattern(_MINUS):
            return Operation("NOT", [self._one(field, depth + 1)])
        if (ahead := self.peek()) in ("AND", "OR", ")", ""):
            found = "a closing bracket" if ahead == ")" else ahead or "the end"
            raise self.fault(f"expected a word, a phrase or an opening bracket, but found {found}")
        own = self._field()
        if own and own.sign == "!=":
            return Operation("NOT", [self._value(_Field(own.name, "="), depth)])
        return self._value(own or field, depth)

    def _value(self, field: _Field | None, depth: int) -> Node:
        opened = self._at
        if not self._take("("):
            return self._clause(field)
        inside = self.either(field, depth + 1)
        if not self._take(")"):
            raise QueryError(opened + 1, "this bracket is never closed")
        return inside

    def _field(self) -> _Field | None:
        if not (self._fields and (found := _FIELD.match(self._text, self._at))):
            return None
        name, space, sign = found[1].lower(), found[2], found[3]
        if name not in self._fields and not (name in self._colon_fields and sign == ":"):
            if not (space or _URL_OR_IPV6.match(self._text, self._at)):
                self._refuse_unknown_field(name, sign)
            return None
        if space:
            raise self.fault(f"write {name}{sign} and its value without spaces")
        if "~" in sign:
            raise self.fault(f"there are no regular expressions; {name}:WORD finds a word")
        self._at = found.end()
        if not self._text[self._at : self._at + 1].strip().strip(")"):
            raise self.fault(f'expected a value straight after {found[0]} (the empty one is "")')
        return _Field(name, sign.replace("==", "="))

    def _refuse_unknown_field(self, name: str, sign: str) -> None:
        """`page=2` and `example.com:8080` are text, unless the name is very like a field's."""
        is_sure, last = sign == ":" and name.isidentifier(), name.rpartition(".")[2]
        near = difflib.get_close_matches(last, self._fields, n=1, cutoff=0.6 if is_sure else 0.82)
        if is_sure or near:
            hint = f"did you mean {near[0]}? To" if near else "to"
            raise self.fault(f"there is no field {name}; {hint} search for this text, put it in quotes")

    def _clause(self, field: _Field | None) -> Clause:
        self._clauses += 1
        if self._clauses > MOST_CLAUSES:
            raise self.fault(f"a query may have at most {MOST_CLAUSES} words and phrases")
        (name, sign), start = field or (None, ":"), self._at
        if word := self._take_pattern(_TIME_WORD if name == "time" else _WORD):
            text = word[0].removesuffix("*")
            is_prefix = text != word[0]
        elif phrase := self._take_pattern(_PHRASE):
            text, is_prefix = re.sub(r'\\(["\\])', r"\1", phrase[1]), self._text.startswith("*", self._at)
            self._at += is_prefix
        else:
            raise self.fault("this quote is never closed")
        text, written = (sign if sign in COMPARISONS else "") + text, self._text[start : self._at]
        clause = Clause(name, text, start + 1, not word, is_prefix, sign == "=", sign, written)
        if name == "time" and _UP_TO.match(self._text, self._at):
            raise clause.error("write a period as START..END")
        if word and not clause.is_whole:
            _refuse_other_syntax(clause)
        return clause

    def _take_pattern(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self._at):
            self._at = found.end()
        return found

    def _take(self, token: str) -> bool:
        if is_there := self.peek() == token:
            self._at += len(token)
        return is_there


def _refuse_other_syntax(clause: Clause) -> None:
    text, otherwise = clause.text, "To search for this text, put it in double quotes"
    if "|" in text or "&&" in text:
        raise clause.error(f"the operators are AND, OR and NOT. {otherwise}")
    if "*" in text and clause.field != "template":
        raise clause.error(f"a star can only end a word, as in chrom*. {otherwise}")
    if text.startswith(("'", "\u2018", "\u201c", "`")):
        raise clause.error('a phrase takes plain double quotes, as in "like gecko"')
