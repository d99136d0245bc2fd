"""Full-text search, ranking and clustering: `Corpus` for any texts, and `traffic/` for requests."""

from tailsift.search.corpus import Corpus, Hits
from tailsift.search.phrases import Phrase
from tailsift.search.postings import preprocess
from tailsift.search.query import QueryError
from tailsift.search.typos import Correction

__all__ = ["Corpus", "Correction", "Hits", "Phrase", "QueryError", "preprocess"]
