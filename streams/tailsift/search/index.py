"""Finds the rows that match a query, and ranks them."""

import functools
from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from tailsift.search.encoded_columns import Codes, Column, Mask, Scores, Selection, best
from tailsift.search.postings import Postings, as_texts, split_words
from tailsift.search.query import Clause, Node, parse_query
from tailsift.search.typos import Correction, correct
from tailsift.search.vectors import Vectors

Rank = Literal["tfidf", "cosine", "jaccard", "tail"]
_MOST_CORRECTED = 8  # words in one clause


class Matches(NamedTuple):
    selection: Selection
    corrections: list[Correction]
    words: list[tuple[str, str]]  # the field and word of each query term that is not under NOT


class _QueryState(NamedTuple):
    corrects: bool
    corrections: dict[str, str]
    words: list[tuple[str, str]]


class Index:
    """Documents with fields of text. A word that names no field may be in any of them.

    A field's postings are built on first use. A subclass may add other kinds of field.
    """

    fields: Collection[str] = ()  # the fields that a query may name

    def __init__(self, texts: Mapping[str, Column]) -> None:
        self.texts = texts
        self.size = len(next(iter(texts.values())).codes)
        self._postings: dict[str, Postings] = {}

    def column(self, name: str) -> Column:
        return self.texts[name]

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
        return Vectors([self.postings(name).block for name in self.texts])

    def words_of(self, text: str) -> list[str]:
        return list(split_words(self.prepare(as_texts([text])))[0])

    def match(self, query: str, corrects: bool = True) -> Matches:
        state = _QueryState(corrects, {}, [])
        mask = self._rows(parse_query(query, self.fields), state, is_negated=False)
        corrections = [Correction(*each) for each in state.corrections.items()]
        return Matches(Selection(mask), corrections, state.words)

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

    def _rows(self, node: Node, state: _QueryState, is_negated: bool) -> Mask:
        if isinstance(node, Clause):
            return self._rows_of_clause(node, state, is_negated)
        if node.operator == "NOT":
            return ~self._rows(node.operands[0], state, not is_negated)
        join = np.logical_and if node.operator == "AND" else np.logical_or
        return functools.reduce(join, (self._rows(each, state, is_negated) for each in node.operands))

    def _rows_of_clause(self, clause: Clause, state: _QueryState, is_negated: bool) -> Mask:
        if clause.is_prefix and not clause.text and clause.field is None:
            return np.ones(self.size, np.bool_)
        others, by_words = self.match_by_value(clause)
        if others is not None and not by_words:
            return others
        names = [clause.field] if clause.field else list(self.texts)
        if not (words := self.words_of(clause.text)):
            raise clause.error("this has no letter or digit to search for")
        if state.corrects and not (clause.is_quoted or clause.is_prefix or others is not None):
            words[:_MOST_CORRECTED] = [self._correct(word, names, state) for word in words[:_MOST_CORRECTED]]
        if not is_negated:
            whole_words = words[:-1] if clause.is_prefix else words
            state.words.extend((self.ranked_field(name), word) for name in names for word in whole_words)
        masks = [
            self.column(name).rows_with(self.postings(name).values_with(words, clause.is_prefix))
            for name in names
        ]
        return functools.reduce(np.logical_or, masks if others is None else [*masks, others])

    def _correct(self, word: str, names: list[str], state: _QueryState) -> str:
        """A word that occurs in any text field is not a typo."""
        if any(self.postings(name).find(word) for name in (*names, *self.texts)):
            return word
        if (corrected := correct(word, map(self.postings, names))) != word:
            state.corrections[word] = corrected
        return corrected
