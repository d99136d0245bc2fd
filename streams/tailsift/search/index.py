"""Finds the rows that match a query, and ranks them."""

import dataclasses
import functools
from collections.abc import Collection, Iterable, Mapping
from typing import Literal

import numpy as np
import polars as pl

from tailsift.search.encoded_columns import Codes, Column, Mask, Scores, Selection, best
from tailsift.search.postings import Postings, as_texts, split_words
from tailsift.search.query import Clause, Node, Operation, clauses_in, parse_query
from tailsift.search.typos import Correction, NearestWords, may_be_typo, operator_like
from tailsift.search.vectors import Block, Vectors

Rank = Literal["tfidf", "cosine", "jaccard", "tail"]
Typos = Mapping[tuple[Clause, str], str]  # from a word in a clause to its correction
_MOST_CORRECTED = 8  # words in one clause


@dataclasses.dataclass
class Part:
    """A clause of a query, or several together."""

    node: Node
    is_negated: bool
    has_matches: bool


@dataclasses.dataclass
class Matches:
    selection: Selection = dataclasses.field(init=False)
    words: list[tuple[str, str]]  # the field and word of each query term that is not under NOT
    parts: list[Part]  # each after those that it holds


class Index:
    """Documents with fields of text. A word that names no field may be in any of them.

    A field's postings are built on first use. A subclass may add other kinds of field.
    """

    fields: Collection[str] = ()  # the fields that a query may name
    colon_fields: Collection[str] = ()  # more, which only a colon may follow
    texts: tuple[str, ...] = ("text",)  # the fields in which to look for a word that names none

    def __init__(self, size: int, columns: dict[str, Column]) -> None:
        self.size, self._columns = size, columns
        self._postings: dict[str, Postings] = {}

    def column(self, name: str) -> Column:
        return self._columns[name]

    def prepare(self, texts: pl.Series) -> pl.Series:
        """Applied to documents and queries before they are split into words."""
        return texts

    def ranked_field(self, name: str) -> str:
        """The field whose weights rank the words that are searched for in this one."""
        return name

    def postings(self, name: str) -> Postings:
        if name not in self._postings:
            self._postings[name] = Postings(self.column(name), self.prepare)
        return self._postings[name]

    @functools.cached_property
    def vectors(self) -> Vectors:
        """A term is a word in a field."""
        return Vectors(list(map(self.word_block, self.texts)))

    def word_block(self, name: str) -> Block:
        return self.postings(name).block

    def words_of(self, text: str) -> list[str]:
        return list(split_words(self.prepare(as_texts([text])))[0])

    def parse(self, query: str) -> Node:
        return parse_query(query, self.fields, self.colon_fields)

    def match(self, query: str, typos: Typos | None = None) -> Matches:
        matches = Matches([], [])
        matches.selection = Selection(self._rows(self.parse(query), typos or {}, matches, is_negated=False))
        return matches

    def rank(self, matches: Matches, by: Rank, limit: int) -> tuple[Codes, Scores]:
        """The best rows and their scores. In a tie, the earlier comes first."""
        rows = matches.selection.rows
        if not (matches.words and limit and len(rows)):
            return rows[:limit], np.zeros(len(rows[:limit]), np.float32)
        offsets = dict(zip(self.texts, self.vectors.offsets.tolist(), strict=False))
        terms = [
            offsets[name] + number
            for name, word in matches.words
            if name in offsets
            for number in self.postings(name).find(word)
        ]
        scores = self.vectors.score(self.vectors.bag(terms), by, rows)
        places = best(scores, limit)
        return rows[places], scores[places]

    def match_by_value(self, clause: Clause) -> tuple[Mask | None, bool]:
        """The rows that match as a number, time or whole value (or None), and whether to try words too."""
        return None, True

    def fields_of(self, clause: Clause) -> list[str]:
        return [clause.field] if clause.field else list(self.texts)

    def _rows(self, node: Node, typos: Typos, matches: Matches, is_negated: bool) -> Mask:
        """The node's words and parts are added to `matches`."""

        def noted(part: Node, rows: Mask) -> Mask:
            matches.parts.append(Part(part, is_negated, bool(rows.any())))
            return rows

        if isinstance(node, Clause):
            return noted(node, self._rows_of_clause(node, typos, [] if is_negated else matches.words))
        if node.operator == "NOT":
            return noted(node, ~self._rows(node.operands[0], typos, matches, not is_negated))
        join = np.logical_and if node.operator == "AND" else np.logical_or
        rows = self._rows(node.operands[0], typos, matches, is_negated)
        for count, each in enumerate(node.operands[1:], 2):
            rows = join(rows, self._rows(each, typos, matches, is_negated))
            noted(Operation(node.operator, node.operands[:count]), rows)
        return rows

    def _rows_of_clause(self, clause: Clause, typos: Typos, ranked: list[tuple[str, str]]) -> Mask:
        if clause.is_prefix and not clause.text and clause.field is None:
            return np.ones(self.size, np.bool_)
        others, by_words = self.match_by_value(clause)
        if others is not None and not by_words:
            return others
        if not (words := [typos.get((clause, word), word) for word in self.words_of(clause.text)]):
            raise clause.error("this has no letter or digit to search for")
        if clause.field and clause.written.startswith(("-", "!")):
            raise clause.error("to leave these out, put NOT before the field")
        names, whole_words = self.fields_of(clause), words[:-1] if clause.is_prefix else words
        ranked += [(self.ranked_field(name), word) for name in names for word in whole_words]
        masks = [
            self.column(name).rows_with(self.postings(name).values_with(words, clause.is_prefix))
            for name in names
        ]
        return functools.reduce(np.logical_or, masks if others is None else [*masks, others])


def find_typos(indexes: Iterable[Index], query: str) -> Typos:
    """A word is not a typo if any of the indexes has it in any text field, or matches its clause by value."""
    doubts: dict[tuple[Clause, str], NearestWords] = {}
    clauses: list[Clause] = []
    for number, index in enumerate(indexes):
        clauses = clauses or clauses_in(index.parse(query))
        for clause in clauses if number == 0 else ():
            if not (clause.is_quoted or clause.is_prefix):
                words = index.words_of(clause.text)[:_MOST_CORRECTED]
                doubtful = (word for word in words if may_be_typo(word) or operator_like(clause.text))
                doubts |= {(clause, word): NearestWords(word) for word in doubtful}
        for clause, word in list(doubts):
            names = index.fields_of(clause)
            is_value = index.match_by_value(clause)[0] is not None
            if is_value or any(index.postings(name).find(word) for name in (*names, *index.texts)):
                del doubts[clause, word]
            else:
                doubts[clause, word].add(map(index.postings, names))
        if not doubts:
            break
    for clause, _ in doubts:
        if clauses[1:] and (operator := operator_like(clause.text)):
            raise clause.error(f"nothing has the word {clause.text}; did you mean {operator}?")
    nearest = {key: words.commonest() for key, words in doubts.items() if may_be_typo(key[1])}
    return {key: corrected for key, corrected in nearest.items() if corrected}


def corrections_of(typos: Typos) -> list[Correction]:
    return list(dict.fromkeys(Correction(typed, corrected) for (_, typed), corrected in typos.items()))
