"""Finds the rows that match a query, and ranks them."""

import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal, get_args

import numpy as np
import polars as pl

from tailsift.search.encoded_columns import Column, Selection, best
from tailsift.search.postings import Postings
from tailsift.search.query import Clause, Node, QueryError, parse_query
from tailsift.search.row_kernels import Codes, Mask, Scores
from tailsift.search.typos import Correction, correct
from tailsift.search.vectors import Vectors
from tailsift.search.words import as_texts, split_words

Rank = Literal["tfidf", "cosine", "jaccard", "tail"]
_MOST_CORRECTED = 8  # of a clause's words


@dataclass
class Matches:
    selection: Selection
    corrections: list[Correction]
    words: list[tuple[str, str]]  # those that are asked for and not refused, each with a field


@dataclass
class _Asking:
    corrects: bool
    corrections: dict[str, str] = field(default_factory=dict)
    words: list[tuple[str, str]] = field(default_factory=list)


class Index:
    """Documents with fields of text. A word that names no field may be in any of them.

    A field's postings are made when it is first asked about. A subclass may add other kinds of field.
    """

    fields: Collection[str] = ()  # those that a query may name

    def __init__(self, texts: Mapping[str, Column]) -> None:
        self.texts = texts
        self.size = len(next(iter(texts.values())).codes)
        self._postings: dict[str, Postings] = {}

    def column(self, name: str) -> Column:
        return self.texts[name]

    def prepare(self, texts: pl.Series) -> pl.Series:
        return texts

    def part_of(self, name: str) -> str:
        """The text in which words that are asked of this field count towards the rank."""
        return name

    def postings(self, name: str) -> Postings:
        if name not in self._postings:
            self._postings[name] = Postings(self.column(name), self.prepare)
        return self._postings[name]

    @functools.cached_property
    def vectors(self) -> Vectors:
        """A term is a word in a field."""
        return Vectors([self.postings(name).block for name in self.texts])

    def words_of(self, text: str) -> list[str]:
        return list(split_words(self.prepare(as_texts([text])))[0])

    def match(self, query: str, corrects: bool = True) -> Matches:
        asking = _Asking(corrects)
        mask = self._rows(parse_query(query, self.fields), asking, is_refused=False)
        return Matches(
            Selection(mask), [Correction(*each) for each in asking.corrections.items()], asking.words
        )

    def rank(self, matches: Matches, by: Rank, limit: int) -> tuple[Codes, Scores]:
        """The best rows and their scores. Of equal ones, the earlier comes first."""
        if by not in get_args(Rank):
            raise ValueError(f"rank must be one of {', '.join(get_args(Rank))}, not {by!r}")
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

    def rows_apart_from_words(self, clause: Clause) -> tuple[Mask | None, bool]:
        """The rows that match other than by their words, if any can; and whether to try words too."""
        return None, True

    def _rows(self, node: Node, asking: _Asking, is_refused: bool) -> Mask:
        if isinstance(node, Clause):
            return self._rows_of_clause(node, asking, is_refused)
        if node.operator == "NOT":
            return ~self._rows(node.operands[0], asking, not is_refused)
        join = np.logical_and if node.operator == "AND" else np.logical_or
        return functools.reduce(join, (self._rows(each, asking, is_refused) for each in node.operands))

    def _rows_of_clause(self, clause: Clause, asking: _Asking, is_refused: bool) -> Mask:
        if clause.is_prefix and not clause.text and clause.field is None:
            return np.ones(self.size, np.bool_)
        others, by_words = self.rows_apart_from_words(clause)
        if others is not None and not by_words:
            return others
        names = [clause.field] if clause.field else list(self.texts)
        if not (words := self.words_of(clause.text)):
            raise QueryError(clause.position, "this has no letter or digit to search for")
        if asking.corrects and not (clause.is_quoted or clause.is_prefix or others is not None):
            words[:_MOST_CORRECTED] = [
                self._corrected(word, names, asking) for word in words[:_MOST_CORRECTED]
            ]
        if not is_refused:
            whole_words = words[:-1] if clause.is_prefix else words
            asking.words += [(self.part_of(name), word) for name in names for word in whole_words]
        masks = [
            self.column(name).rows_with(self.postings(name).values_with(words, clause.is_prefix))
            for name in names
        ]
        return functools.reduce(np.logical_or, masks if others is None else [*masks, others])

    def _corrected(self, word: str, names: list[str], asking: _Asking) -> str:
        """A word that only another field has is no typo."""
        if any(self.postings(name).find(word) for name in (*names, *self.texts)):
            return word
        if (corrected := correct(word, map(self.postings, names))) != word:
            asking.corrections[word] = corrected
        return corrected
