"""The inverted index of one field: each word's positions in the field's distinct values."""

from functools import cached_property

import numpy as np
import polars as pl
import pyarrow as pa
from scipy import sparse

from tailsift.search.encoded_columns import Column
from tailsift.search.row_kernels import Mask
from tailsift.search.vectors import Block
from tailsift.search.words import Prepare, split_words

_VALUES_AT_ONCE = 8192
_LAST_CHARACTER = chr(0x10FFFF)


class Postings:
    """`tokens` is all the values' words in one line, as numbers in the sorted `vocabulary`.

    `owners` has each token's value. Word `w` stands at `places[firsts[w]:firsts[w + 1]]`.
    """

    def __init__(self, column: Column, prepare: Prepare) -> None:
        self.column = column
        pieces, lengths = [], []
        for start in range(0, max(len(column.values), 1), _VALUES_AT_ONCE):
            words = split_words(prepare(column.values.slice(start, _VALUES_AT_ONCE)))
            lengths.append(words.list.len().to_numpy())
            pieces.append(words.to_arrow(compat_level=pl.CompatLevel.oldest()).flatten().dictionary_encode())
        unsorted = Column.from_arrow(pa.chunked_array(pieces).combine_chunks())
        order = unsorted.values.arg_sort().to_numpy()
        self.vocabulary = unsorted.values.gather(order)
        self.tokens = np.argsort(order).astype(np.int32)[unsorted.codes]
        self.owners = np.repeat(np.arange(len(column.values), dtype=np.int32), np.concatenate(lengths))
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
            starts = starts[self.owners[starts] == self.owners[starts + len(words) - 1]]
        has_them = np.zeros(len(self.column.values), np.bool_)
        has_them[self.owners[starts]] = True
        return has_them

    @cached_property
    def block(self) -> Block:
        shape = len(self.column.values), len(self.vocabulary)
        counts = sparse.csr_array((np.ones(len(self.tokens), np.float32), (self.owners, self.tokens)), shape)
        return Block(self.column, counts, self.vocabulary)

    @cached_property
    def spellable(self) -> pl.DataFrame:
        """The words that a correction may be, with their occurrences in all documents."""
        counts = np.bincount(self.tokens, self.column.totals[self.owners], len(self.vocabulary))
        words = pl.DataFrame({"word": self.vocabulary, "count": counts.astype(np.int64)})
        return words.filter(~pl.col("word").str.contains(r"\d")).with_columns(
            length=pl.col("word").str.len_chars()
        )
