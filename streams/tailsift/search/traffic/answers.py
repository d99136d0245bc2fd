"""A question to its answer."""

import numpy as np

from tailsift.search.phrases import find_phrases
from tailsift.search.traffic.clusters import find_clusters
from tailsift.search.traffic.dataset import Source
from tailsift.search.traffic.explain import explain
from tailsift.search.traffic.questions import (
    Answer,
    Clusters,
    Explain,
    Found,
    Phrased,
    Phrases,
    Question,
    Search,
    Similar,
)
from tailsift.search.traffic.similar import find_relatives
from tailsift.search.traffic.summaries import profile, requests_at


def answer(source: Source, question: Question) -> Answer:
    match question:
        case Search():
            return _search(source, question)
        case Similar():
            return find_relatives(source, question)
        case Explain():
            return explain(source, question)
        case Clusters():
            return find_clusters(source, question)
        case Phrases():
            return _phrases(source, question)


def _search(source: Source, question: Search) -> Found:
    traffic = source.traffic
    matches = traffic.match(question.query, question.correct)
    if question.rank == "newest" or not matches.words:
        requests = requests_at(traffic, matches.selection.rows[::-1][: question.limit].copy())
    else:
        requests = requests_at(traffic, *traffic.rank(matches, question.rank, question.limit))
    return Found(source.coverage, matches.corrections, profile(traffic, matches.selection), requests)


def _phrases(source: Source, question: Phrases) -> Phrased:
    matches, postings = source.traffic.match(question.query), source.traffic.postings(question.field)
    copies = postings.column.count(matches.selection)
    copies = np.sign(copies) if question.distinct else copies
    phrases = find_phrases(postings, copies, question.rank, question.least, question.limit)
    return Phrased(source.coverage, matches.corrections, question.field, phrases)
