"""Finds the requests that resemble one, and tests whether there are more of them than usual."""

import numpy as np
import polars as pl

from tailsift import stats
from tailsift.engine.windows.scores import PRIOR_MULTIPLE
from tailsift.search.encoded_columns import Codes, Selection, best
from tailsift.search.traffic.dataset import Dataset, Subject
from tailsift.search.traffic.engine_terms import SLOTS_OF, terms_of
from tailsift.search.traffic.questions import Similar, SimilarAnswer, Surprise
from tailsift.search.traffic.request_index import RequestIndex
from tailsift.search.traffic.sentences import surprise_in_words
from tailsift.search.traffic.summaries import requests_at, summarize, to_milliseconds
from tailsift.settings.engine import WindowSettings
from tailsift.stats.documents import Matrix

THRESHOLDS = {"summin": 3.0, "tail": 2.0, "cosine": 0.3, "jaccard": 0.3}


def find_similar(dataset: Dataset, question: Similar) -> SimilarAnswer:
    index, subject, windows = dataset.index, dataset.subject(question.request), dataset.settings.windows
    time, horizon = to_milliseconds(subject.request.time), 1000 * windows.seconds * windows.past
    near = index.between(time - horizon, time + horizon).rows
    scores = index.terms.similarity(_query(dataset, subject), question.measure, near)
    if subject.row is not None:
        scores[near.searchsorted(np.uint32(subject.row))] = 0
    least = question.least or THRESHOLDS[question.measure]
    places = np.flatnonzero(scores >= least)
    similar = Selection.of(near[places], index.size)
    nearest = places[best(scores[places], question.limit)]
    surprise = _surprise(index, subject, similar.rows, windows)
    in_words, matches = surprise_in_words(surprise, windows), summarize(index, similar)
    requests = requests_at(index, near[nearest], scores[nearest])
    return SimilarAnswer(
        dataset.coverage, subject.request, question.measure, least, surprise, in_words, matches, requests
    )


def _query(dataset: Dataset, subject: Subject) -> Matrix:
    vectors = dataset.index.terms
    if subject.row is not None:
        return vectors.row(subject.row)
    values = dataset.frame(subject).select(pl.col(*SLOTS_OF).cast(pl.String).fill_null(""))
    terms = pl.concat([terms_of(column.name, column)[1] for column in values])
    return vectors.bag(vectors.terms.is_in(terms.to_list()).arg_true())


def _surprise(index: RequestIndex, subject: Subject, similar: Codes, windows: WindowSettings) -> Surprise:
    """Test the similar requests in its window so far against their share of the allowed past."""
    time, window = to_milliseconds(subject.request.time), 1000 * windows.seconds
    edges = [time - window * windows.past + 1, time // window * window, time + 1]
    times = index.times.take(similar)
    before = int(np.count_nonzero(times <= time))
    k = before - int(np.count_nonzero(times < edges[1]))
    usual = int(np.count_nonzero(index.actions.take(similar[times < edges[1]]) == 0))
    n = int(np.diff(index.sorted_times.searchsorted(edges))[1]) - (subject.row is not None)
    baseline = int(np.diff(index.sorted_allowed_times.searchsorted(edges))[0])
    share = (usual + 1) / (baseline + 1)
    is_excess = k > PRIOR_MULTIPLE * share * n
    tail = float(stats.tail_score(share, n, k, multiple=PRIOR_MULTIPLE)) if is_excess else 0.0
    intensity = round(float(stats.intensity(share, n, k)), 2) if k and baseline else None
    return Surprise(before, k, n, round(share * n, 2), round(tail, 2), intensity)
