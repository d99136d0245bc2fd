"""Retrieval over any text, and over traffic. A document is a row of fields; each distinct value is read once.

words, postings    text to words, and words to the values and positions that have them
query, spelling    the query language, and corrections
columns, index     values to rows, and the rows that match a query
vectors            documents as weighted terms: ranking and similarity
grouping, phrases  what goes together
corpus             all of that for a list of texts
traffic/           all of that for requests
"""

from tailsift.search.corpus import Corpus, Hits
from tailsift.search.phrases import Phrase
from tailsift.search.query import QueryError
from tailsift.search.typos import Correction
from tailsift.search.words import preprocess

__all__ = ["Corpus", "Correction", "Hits", "Phrase", "QueryError", "preprocess"]
