"""Splits text into words, and builds one field's inverted index: each word's positions in its values."""

from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np
import polars as pl
import pyarrow as pa
from scipy import sparse

from tailsift.search.encoded_columns import Column, Mask, to_arrow
from tailsift.search.vectors import Block

_WORD = r"[\p{L}\p{N}\p{M}]+"
_VALUES_AT_ONCE = 8192
_LAST_CHARACTER = chr(0x10FFFF)


class Postings:
    """`tokens` holds the words of all distinct values end to end, as numbers in the sorted `vocabulary`.

    `value_ids` says which value each token is from. Word `w` occurs at `places[firsts[w]:firsts[w + 1]]`.
    """

    def __init__(self, column: Column, prepare: Callable[[pl.Series], pl.Series]) -> None:
        self.column = column
        pieces, lengths = [], []
        for start in range(0, max(len(column.values), 1), _VALUES_AT_ONCE):
            words = split_words(prepare(column.values.slice(start, _VALUES_AT_ONCE)))
            lengths.append(words.list.len().to_numpy())
            pieces.append(to_arrow(words).flatten().dictionary_encode())
        unsorted = Column.from_arrow(pa.chunked_array(pieces).combine_chunks())
        order = unsorted.values.arg_sort().to_numpy()
        self.vocabulary = unsorted.values.gather(order)
        self.tokens = np.argsort(order).astype(np.int32)[unsorted.codes]
        self.value_ids = np.repeat(np.arange(len(column.values), dtype=np.int32), np.concatenate(lengths))
        self.places = pl.Series(self.tokens).arg_sort().to_numpy()
        self.firsts = np.concatenate([[0], np.cumsum(np.bincount(self.tokens, minlength=len(order)))])

    def find(self, word: str, as_prefix: bool = False) -> range:
        """The word's number, or the numbers of all that start with it."""
        first = self.vocabulary.search_sorted(word, "left")
        return range(first, self.vocabulary.search_sorted(word + _LAST_CHARACTER * as_prefix, "right"))

    def values_with(self, words: list[str], last_is_prefix: bool = False) -> Mask:
        """Which values have these words, one after the other."""
        found = [self.find(word, last_is_prefix and at == len(words) - 1) for at, word in enumerate(words)]
        postings = [self.places[self.firsts[each.start] : self.firsts[each.stop]] for each in found]
        rarest = min(range(len(words)), key=lambda at: len(postings[at]))
        starts = postings[rarest].astype(np.intp) - rarest
        if len(words) > 1:
            starts = starts[(starts >= 0) & (starts + len(words) <= len(self.tokens))]
            for at, numbers in enumerate(found):
                tokens = self.tokens[starts + at]
                starts = starts[(tokens >= numbers.start) & (tokens < numbers.stop)]
            starts = starts[self.value_ids[starts] == self.value_ids[starts + len(words) - 1]]
        has_them = np.zeros(len(self.column.values), np.bool_)
        has_them[self.value_ids[starts]] = True
        return has_them

    @cached_property
    def block(self) -> Block:
        shape = len(self.column.values), len(self.vocabulary)
        entries = np.ones(len(self.tokens), np.float32), (self.value_ids, self.tokens)
        return Block(self.column, sparse.csr_array(entries, shape), self.vocabulary)

    @cached_property
    def spelling_candidates(self) -> pl.DataFrame:
        """The words that a typo may be corrected to, with their counts in all documents."""
        counts = np.bincount(self.tokens, self.column.totals[self.value_ids], len(self.vocabulary))
        words = pl.DataFrame({"word": self.vocabulary, "count": counts.astype(np.int64)})
        text = pl.col("word").str
        return words.filter(~text.contains(r"\d")).with_columns(length=text.len_chars())


def split_words(texts: pl.Series) -> pl.Series:
    """For each text, a list of its runs of letters and digits, in lower case."""
    return texts.str.normalize("NFKC").str.to_lowercase().str.extract_all(_WORD)


def preprocess(text: str) -> str:
    """The text's words, in lower case, without punctuation, and one space apart."""
    return " ".join(split_words(as_texts([text]))[0])


def as_texts(texts: Iterable[str]) -> pl.Series:
    """A lone surrogate, which Python allows and UTF-8 does not, becomes a question mark."""
    return pl.Series([text.encode(errors="replace") for text in texts], dtype=pl.Binary).cast(pl.String)
