"""The public API for searching a list of texts. docs/text.md has examples."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple, get_args

import numpy as np

from tailsift.search.clustering import cluster_documents
from tailsift.search.encoded_columns import Column, best
from tailsift.search.index import Index, Rank, corrections_of, find_typos
from tailsift.search.phrases import Phrase, PhraseRank, biword_block, find_phrases
from tailsift.search.postings import as_texts
from tailsift.search.typos import Correction
from tailsift.search.vectors import Measure, Vectors
from tailsift.stats.arguments import Floats
from tailsift.stats.documents import Matrix


class Hits(NamedTuple):
    total: int
    documents: list[int]  # the best, as positions in the list of texts
    scores: list[float]
    corrections: list[Correction]


class Corpus:
    """Each of `biwords`, such as "new york", is one more term in the matrices and in similarities."""

    def __init__(self, texts: Iterable[str], biwords: Iterable[str | Phrase] = ()) -> None:
        if isinstance(texts, str):
            raise TypeError("texts must be a list of strings, not one string")
        column = Column.of(as_texts(texts))
        self._index = Index(len(column.codes), {"text": column})
        self._postings = self._index.postings("text")
        pairs = [self._pair(each if isinstance(each, str) else each.text) for each in biwords]
        self._vectors = Vectors([self._postings.block, biword_block(self._postings, pairs)])
        self._rows = np.arange(len(self), dtype=np.uint32)

    def __len__(self) -> int:
        return self._index.size

    @cached_property
    def vocabulary(self) -> dict[str, int]:
        """Each term's column."""
        return {term: number for number, term in enumerate(self._vectors.terms)}

    def counts(self, texts: Iterable[str] | None = None) -> Matrix:
        """A row for each document, or for each of some other texts, whose unknown words are left out."""
        if texts is None:
            return self._vectors.counts(self._rows)
        other = Corpus(texts, self._vectors.blocks[1].terms)
        columns = np.array([self.vocabulary.get(term, -1) for term in other.vocabulary], np.intp)
        counts = other.counts()[:, np.flatnonzero(columns >= 0)]
        parts = counts.data, columns[columns >= 0][counts.indices], counts.indptr
        return type(counts)(parts, (len(other), len(self.vocabulary)))

    def df(self, term: str) -> int:
        """The document frequency: how many documents contain the term."""
        return self._frequency(term, self._vectors.df)

    def cf(self, term: str) -> int:
        """The collection frequency: how often the term occurs in all."""
        return self._frequency(term, self._vectors.cf)

    def search(self, query: str, *, rank: Rank = "tfidf", limit: int = 10, correct: bool = True) -> Hits:
        """Raises `QueryError`, a `ValueError`, if the query is malformed."""
        _check_options("rank", rank, Rank, limit)
        typos = find_typos([self._index], query) if correct else {}
        matches = self._index.match(query, typos)
        rows, scores = self._index.rank(matches, rank, limit)
        return Hits(matches.selection.size, rows.tolist(), scores.tolist(), corrections_of(typos))

    def similar(self, like: int | str, *, measure: Measure = "cosine", limit: int = 10) -> Hits:
        """The documents most similar to a text, or to a document given by number. Any overlap is a hit."""
        _check_options("measure", measure, Measure, limit)
        query = self.counts([like]) if isinstance(like, str) else self._vectors.row(like)
        scores = self._vectors.similarity(query, measure, self._rows)
        if not isinstance(like, str):
            scores[like] = 0
        total = int(np.count_nonzero(scores))
        rows = best(scores, min(limit, total))
        return Hits(total, rows.tolist(), scores[rows].tolist(), [])

    def phrases(self, *, rank: PhraseRank = "tail", least: int = 2, limit: int = 20) -> list[Phrase]:
        """Pairs of words that occur at least `least` times, and more often than by chance."""
        _check_options("rank", rank, PhraseRank, limit)
        return find_phrases(self._postings, self._postings.column.totals, rank, least, limit)

    def clusters(self, *, likeness: float = 0.2) -> list[tuple[float, list[int]]]:
        """Groups of documents whose mean cosine passes `likeness`, highest community score first."""
        labels, scores = cluster_documents(self._vectors, likeness)
        groups = [(score, np.flatnonzero(labels == at).tolist()) for at, score in enumerate(scores.tolist())]
        return sorted((group for group in groups if group[1]), key=lambda group: -group[0])

    def _frequency(self, term: str, frequencies: Floats) -> int:
        number = self.vocabulary.get(" ".join(self._index.words_of(term)))
        return 0 if number is None else int(frequencies[number])

    def _pair(self, biword: str) -> tuple[str, str]:
        words = self._index.words_of(biword)
        if len(words) != 2:
            raise ValueError(f"a biword is two words, but {biword!r} is {len(words)}")
        return words[0], words[1]


def _check_options(name: str, value: str, choices: object, limit: int) -> None:
    if value not in get_args(choices):
        raise ValueError(f"{name} must be one of {', '.join(get_args(choices))}, not {value!r}")
    if limit < 0:
        raise ValueError(f"limit must be at least 0, but is {limit}")
