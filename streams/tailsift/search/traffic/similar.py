"""A request as the query: which others resemble it, and whether there are more of them than there were."""

import numpy as np
import polars as pl

from tailsift import stats
from tailsift.engine.windows.scores import PRIOR_MULTIPLE
from tailsift.search.encoded_columns import Selection, best
from tailsift.search.row_kernels import Codes
from tailsift.search.traffic.dataset import Source, Subject
from tailsift.search.traffic.engine_terms import SLOTS_OF, terms_of
from tailsift.search.traffic.questions import Relatives, Similar, Surprise
from tailsift.search.traffic.request_index import Traffic
from tailsift.search.traffic.sentences import relatives_in_words
from tailsift.search.traffic.summaries import milliseconds, profile, requests_at
from tailsift.settings.engine import WindowSettings
from tailsift.stats.documents import Matrix

LEAST = {"summin": 3.0, "tail": 2.0, "cosine": 0.3, "jaccard": 0.3}


def find_relatives(source: Source, question: Similar) -> Relatives:
    traffic, subject, windows = source.traffic, source.subject(question.request), source.settings.windows
    time, reach = milliseconds(subject.request.time), 1000 * windows.seconds * windows.past
    near = traffic.between(time - reach, time + reach).rows
    scores = traffic.terms.similarity(_query(source, subject), question.measure, near)
    if subject.row is not None:
        scores[near.searchsorted(np.uint32(subject.row))] = 0
    least = question.least or LEAST[question.measure]
    places = np.flatnonzero(scores >= least)
    relatives = Selection.of(near[places], traffic.size)
    nearest = places[best(scores[places], question.limit)]
    surprise = _surprise(traffic, subject, relatives.rows, windows)
    return Relatives(
        source.coverage,
        subject.request,
        question.measure,
        least,
        surprise,
        relatives_in_words(surprise, windows),
        profile(traffic, relatives),
        requests_at(traffic, near[nearest], scores[nearest]),
    )


def _query(source: Source, subject: Subject) -> Matrix:
    vectors = source.traffic.terms
    if subject.row is not None:
        return vectors.row(subject.row)
    values = source.frame(subject).select(pl.col(*SLOTS_OF).cast(pl.String).fill_null(""))
    terms = pl.concat([terms_of(column.name, column)[1] for column in values])
    return vectors.bag(vectors.terms.is_in(terms.to_list()).arg_true())


def _surprise(traffic: Traffic, subject: Subject, relatives: Codes, windows: WindowSettings) -> Surprise:
    """As for a term: the relatives in its window so far, against their share of the allowed past."""
    time, window = milliseconds(subject.request.time), 1000 * windows.seconds
    edges = [time - window * windows.past + 1, time // window * window, time + 1]
    times = traffic.times.take(relatives)
    before = int(np.count_nonzero(times <= time))
    k = before - int(np.count_nonzero(times < edges[1]))
    usual = int(np.count_nonzero(traffic.actions.take(relatives[times < edges[1]]) == 0))
    n = int(np.diff(traffic.sorted_times.searchsorted(edges))[1]) - (subject.row is not None)
    baseline = int(np.diff(traffic.sorted_allowed_times.searchsorted(edges))[0])
    share = (usual + 1) / (baseline + 1)
    tail = (
        float(stats.tail_score(share, n, k, multiple=PRIOR_MULTIPLE))
        if k > PRIOR_MULTIPLE * share * n
        else 0.0
    )
    intensity = round(float(stats.intensity(share, n, k)), 2) if k and baseline else None
    return Surprise(before, k, n, round(share * n, 2), round(tail, 2), intensity)
