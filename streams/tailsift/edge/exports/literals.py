"""A regular expression as plain texts, for a target that has no regular expressions."""

from typing import Any, NamedTuple

from tailsift.clauses import InexpressibleError
from tailsift.edge.exports.patterns import END, START, Tree, characters, parsed

# An expression is first spelt out as all its alternatives. Each is a list of character codes and these marks.
Codes = tuple[int, ...]
_START, _END, _UNKNOWN = -1, -2, -3
_MAX_ALTERNATIVES = 128
_NO_TEXTS = "one of its regular expressions cannot be spelt out as plain texts"


class Literal(NamedTuple):
    text: str
    at_start: bool
    at_end: bool
    ignores_case: bool


def literals_of(expression: str, *, widen: bool) -> list[Literal]:
    """Texts that match at least what it does if `widen`, and otherwise at most that.

    In both cases the rule gets no wider, so long as only a negated condition is widened.
    """
    tree, ignores_case = parsed(expression)
    found = []
    for whole in _alternatives(tree, widen):
        option = whole[: whole.index(_UNKNOWN)] if _UNKNOWN in whole else whole
        at_start, at_end = option[:1] == (_START,), option[-1:] == (_END,)
        codes = option[at_start : len(option) - at_end]
        if min(codes, default=0) < 0 or not (codes or option == whole):
            raise InexpressibleError(_NO_TEXTS)
        text = "".join(map(chr, codes))
        found.append(Literal(text.lower() if ignores_case else text, at_start, at_end, ignores_case))
    return list(dict.fromkeys(found))


def _alternatives(tree: Tree, widen: bool) -> list[Codes]:
    options: list[Codes] = [()]
    for operation, argument in tree:
        steps = _steps(operation.name, argument, widen)
        if len(options) * len(steps) > _MAX_ALTERNATIVES:
            steps = _unknown(widen)
        options = [option + step for option in options for step in steps]
    return options


def _steps(kind: str, argument: Any, widen: bool) -> list[Codes]:
    if kind == "LITERAL":
        return [(argument,)]
    if kind == "IN" and not (found := characters(kind, argument)).others:
        return [(code,) for code in sorted(found.codes)]
    if kind == "AT" and argument.name in (*START, *END):
        return [(_START if argument.name in START else _END,)]
    if kind == "BRANCH":
        return [option for branch in argument[1] for option in _alternatives(branch, widen)]
    if kind == "SUBPATTERN":
        return _alternatives(argument[3], widen)
    if kind in ("MAX_REPEAT", "MIN_REPEAT"):
        least, most, body = argument
        if (least, most) == (0, 1):
            return [(), *_alternatives(body, widen)]
        if least:
            rest = (_UNKNOWN,) if widen and most > least else ()
            return [option + rest for option in _alternatives(list(body) * least, widen)]
    return _unknown(widen)


def _unknown(widen: bool) -> list[Codes]:
    if not widen:
        raise InexpressibleError(_NO_TEXTS)
    return [(_UNKNOWN,)]
