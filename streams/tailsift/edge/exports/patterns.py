r"""Values and regular expressions as patterns that PCRE, RE2 and Rust's regex all read alike.

An expression is parsed as Python's, and written again from its tree. No pattern holds a space, a quote, a
`;`, a `#`, a `\\` or anything but printable ASCII, so each stays one word in a server's configuration.
"""

import re
import string
import warnings
from re import _parser  # type: ignore[attr-defined]
from typing import Any, NamedTuple

from tailsift.clauses import CLIMBS, Clause, InexpressibleError
from tailsift.engine.terms.urls import UNCUT
from tailsift.path_spellings import respelling_patterns

Tree = Any  # a sequence of (operation, argument), as `re` parses an expression
START, END = ("AT_BEGINNING", "AT_BEGINNING_STRING"), ("AT_END", "AT_END_STRING")
PATH_DELIMITERS = Clause("path", "regex", ("(?i)#|;|%23|%3b",))

_PLAIN = frozenset(string.ascii_letters + string.digits + "/_,:=%@")
_OPERATORS = frozenset(".()[]+*?|^")
_ASCII = frozenset(range(128))
_CATEGORIES = {"DIGIT": r"\d", "SPACE": r"\s", "WORD": r"\w"}
_ENDINGS = re.compile(r"\\\.\([a-z0-9|]+\)\$")
_LONGEST = 4000  # nginx reads a word of up to 4,096 bytes
_MOST_REPEATS, _DEEPEST = 255, 40  # well within what each library compiles


class Characters(NamedTuple):
    codes: frozenset[int]  # the ASCII characters that match
    others: bool  # whether all other characters match


def patterns_of(clause: Clause, *, of_bytes: bool = True) -> list[str]:
    """Any one may match. They match UTF-8 a byte at a time, or else a character at a time."""
    if clause.op == "regex":
        trees = map(parsed, clause.values)
        found = ["(?i)" * folds + _Writer(of_bytes, folds).sequence(tree, 1, 0) for tree, folds in trees]
    else:
        before, after = "^" * (clause.op != "contains"), "$" * (clause.op == "in")
        found = [before + escaped(value, of_bytes=of_bytes) + after for value in clause.values]
    if clause.closes_folders and (others := respelling_patterns(clause.values)):
        found += patterns_of(Clause("path", "regex", tuple(others)), of_bytes=of_bytes)
    if max(map(len, found)) > _LONGEST:
        raise InexpressibleError(f"a value of {clause.field} takes over {_LONGEST:,} characters to write")
    return [pattern or "^" for pattern in found]


def pcre_patterns_of(clause: Clause) -> list[str]:
    """Only PCRE can look ahead, so the other targets test `CLIMBS` apart."""
    guard = f"^(?!.*{patterns_of(CLIMBS)[0]})" if clause.spares_folders else ""
    return [guard + pattern for pattern in patterns_of(clause)]


def asset_endings(clause: Clause) -> str | None:
    """If the clause is the rules' guard for assets, the part of its expression that lists file extensions.

    The rest of the guard says that the path has no `#` or `;`, plain or escaped: a server drops what follows
    one of those, so `/page;.js` is a page. Some targets need that part written in another way.
    """
    if (clause.field, clause.op, len(clause.values)) != ("path", "regex", 1):
        return None
    rest = clause.values[0].removeprefix(UNCUT)
    return rest if clause.values[0].startswith(UNCUT) and _ENDINGS.fullmatch(rest) else None


def escaped(text: str, *, of_bytes: bool = True) -> str:
    return "".join(_code(code) for code in (text.encode() if of_bytes else map(ord, text)))


def parsed(expression: str) -> tuple[Tree, bool]:
    """The tree, and whether it ignores case."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")  # as for [[:alpha:]], which Python reads unlike the others
            tree = _parser.parse(expression)
    except (re.error, Warning, OverflowError, RecursionError, ValueError) as error:
        raise InexpressibleError(f"one of its regular expressions is faulty: {error}") from None
    return tree, bool(tree.state.flags & re.IGNORECASE)


def characters(kind: str, argument: Any) -> Characters:
    """What an ANY, a NOT_LITERAL or an IN matches. Digits, spaces and words are ASCII's."""
    if kind == "ANY":
        return Characters(_ASCII - {ord("\n")}, True)
    items: Tree = [(_parser.NEGATE, None), (_parser.LITERAL, argument)] if kind == "NOT_LITERAL" else argument
    codes, others, negated = set[int](), False, False
    for operation, item in items:
        if operation.name == "NEGATE":
            negated = True
        elif operation.name == "CATEGORY":
            pattern, is_not = _CATEGORIES[item.name.rpartition("_")[2]], "_NOT_" in item.name
            codes |= {code for code in _ASCII if bool(re.match(pattern, chr(code), re.ASCII)) != is_not}
            others |= is_not
        else:
            first, last = item if operation.name == "RANGE" else (item, item)
            if last > 127:
                raise InexpressibleError("one of its regular expressions has a class that is not all ASCII")
            codes.update(range(first, last + 1))
    return Characters(_ASCII - codes if negated else frozenset(codes), others != negated)


def _code(code: int) -> str:
    letter = chr(code)
    if letter in _PLAIN or letter in _OPERATORS:
        return "\\" * (letter in _OPERATORS) + letter
    # RE2 and Python spell a wide character differently, but both take it as it is.
    return f"\\x{code:02x}" if code < 256 else letter


class _Writer(NamedTuple):
    of_bytes: bool
    ignores_case: bool

    def sequence(self, tree: Tree, repeats: int, depth: int) -> str:
        """`repeats` is the product of the counts of the repetitions that enclose the tree."""
        if repeats > _MOST_REPEATS or depth > _DEEPEST:
            raise InexpressibleError("one of its regular expressions repeats or nests too much")
        return "".join(
            self._item(operation.name, argument, repeats, depth + 1) for operation, argument in tree
        )

    def _item(self, kind: str, argument: Any, repeats: int, depth: int) -> str:
        if kind == "LITERAL" and (argument < 128 or not self.ignores_case):
            return escaped(chr(argument), of_bytes=self.of_bytes)
        if kind in ("ANY", "NOT_LITERAL", "IN"):
            return self._class(characters(kind, argument), starred=False)
        if kind == "AT" and argument.name in (*START, *END, "AT_BOUNDARY"):
            return "^" if argument.name in START else "$" if argument.name in END else r"\b"
        if kind == "BRANCH":
            return f"(?:{'|'.join(self.sequence(each, repeats, depth) for each in argument[1])})"
        if kind == "SUBPATTERN" and not (argument[1] | argument[2]) & re.IGNORECASE:
            return self.sequence(argument[3], repeats, depth)
        if kind in ("MAX_REPEAT", "MIN_REPEAT"):
            return self._repeat(*argument, repeats=repeats, depth=depth)
        raise InexpressibleError(
            "one of its regular expressions has what not every library reads alike, such as a look-around,"
            " a back-reference or a flag on a part"
        )

    def _repeat(self, least: int, most: int, tree: Tree, *, repeats: int, depth: int) -> str:
        is_open = most == _parser.MAXREPEAT
        body = self.sequence(tree, repeats * max(least if is_open else most, 1), depth)
        if is_open and least <= 1 and len(tree) == 1 and tree[0][0].name in ("ANY", "NOT_LITERAL", "IN"):
            # A repeated group would use up PCRE's stack on a long header.
            return body * least + self._class(characters(tree[0][0].name, tree[0][1]), starred=True)
        signs = {(0, _parser.MAXREPEAT): "*", (1, _parser.MAXREPEAT): "+", (0, 1): "?"}
        return f"(?:{body})" + signs.get((least, most), f"{{{least},{'' if is_open else most}}}")

    def _class(self, found: Characters, starred: bool) -> str:
        listed = sorted(_ASCII - found.codes if found.others else found.codes)
        if not listed:
            raise InexpressibleError(
                "one of its regular expressions has a class of nothing, or of everything"
            )
        firsts = [code for code in listed if code - 1 not in listed]
        lasts = [code for code in listed if code + 1 not in listed]
        inside = "".join(
            _code(first) + (f"-{_code(last)}" if last > first else "")
            for first, last in zip(firsts, lasts, strict=True)
        )
        if found.others and self.of_bytes and not starred:
            return rf"(?:[^{inside}\x80-\xbf][\x80-\xbf]*)"  # all the bytes of one character
        return f"[{'^' * found.others}{inside}]{'*' * starred}"
