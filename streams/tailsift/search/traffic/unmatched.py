"""Says which parts of a query match no request, since a slip would otherwise pass for an answer."""

import re

from tailsift.search.index import Part, Typos
from tailsift.search.query import Clause, Node, text_of
from tailsift.search.traffic.grouping import Grouper
from tailsift.search.traffic.questions import Unmatched
from tailsift.search.traffic.range_queries import is_network
from tailsift.search.traffic.request_index import TERM_FIELDS, VALUE_FIELDS, trait_hint
from tailsift.search.traffic.segments import Segments
from tailsift.search.traffic.summaries import coverage_of

_MOST_PARTS, _EXAMPLES, _LONGEST_EXAMPLE = 5, 3, 60


class UnmatchedParts:
    """Takes the parts of a query, as each segment in turn matched them."""

    def __init__(self, segments: Segments) -> None:
        self._segments, self._parts = segments, list[Part]()

    def add(self, parts: list[Part]) -> None:
        self._parts = self._parts or parts
        for known, part in zip(self._parts, parts, strict=True):
            known.has_matches |= part.has_matches

    def found(self) -> list[Unmatched]:
        """Each clause that matches nothing or, if the result is empty, the first part that makes it so."""
        empty = [part for part in self._parts if not part.has_matches and self._segments.size]
        nodes = [part.node for part in empty if isinstance(part.node, Clause)][:_MOST_PARTS]
        causes = [] if self._parts[-1].has_matches else [part.node for part in empty if not part.is_negated]
        shown: dict[str, Node] = {text_of(node): node for node in (*nodes, *causes[:1])}
        return [Unmatched(text, self._hint(node)) for text, node in shown.items()]

    def _hint(self, node: Node) -> str:
        if not isinstance(node, Clause):
            return "" if node.operator == "NOT" else "Its parts match, but never the same request."
        field = node.field
        if hint := trait_hint(text_of(node)):
            return f"The term {hint}."
        if field is None:
            if name := re.match(r"([A-Za-z][\w.-]*)[:=<>!~](?!//)", node.written):
                return (
                    "" if is_network(node.text) else f"There is no field {name[1]}, so it was read as words."
                )
            return "For addresses, write ip:192.0.2.0/24." if re.match(r"(\d+\.){2}", node.text) else ""
        if field == "time":
            held = coverage_of(self._segments)
            return (
                f"The requests are from {held.start:%Y-%m-%d %H:%M:%S} to {held.end:%Y-%m-%d %H:%M:%S} UTC."
            )
        if node.is_whole and field in ("url", "path", "query", "referer", "user_agent", "headers"):
            return f"With = the whole value must be the same; {field}:{node.written} finds a part."
        return self._examples(field) if field in (*VALUE_FIELDS, *TERM_FIELDS) else ""

    def _examples(self, field: str) -> str:
        """They come from the last segment, because a hint is not worth another pass."""
        index, grouper = self._segments[len(self._segments) - 1], Grouper(field, self._segments.budget)
        grouper.add(index, index.everything)
        values = [each.value for each in grouper.top("requests", _EXAMPLES + 1).groups if each.value]
        examples = ", ".join(value[:_LONGEST_EXAMPLE] for value in values[:_EXAMPLES])
        return f"Values of {field} include {examples}." if examples else ""


def unmatched_parts(segments: Segments, query: str, typos: Typos) -> list[Unmatched]:
    unmatched = UnmatchedParts(segments)
    for index in segments:
        unmatched.add(index.match(query, typos).parts)
    return unmatched.found()
