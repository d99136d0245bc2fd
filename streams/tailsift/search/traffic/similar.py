"""Finds the requests that resemble one, and tests whether there are more of them than usual."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from tailsift import stats
from tailsift.engine.windows.scores import PRIOR_MULTIPLE
from tailsift.search.encoded_columns import Codes, Integers, Selection
from tailsift.search.frequencies import Frequencies
from tailsift.search.traffic.dataset import Dataset, Subject
from tailsift.search.traffic.engine_terms import terms_of
from tailsift.search.traffic.questions import Count, Similar, SimilarAnswer, Surprise
from tailsift.search.traffic.request_index import RequestIndex
from tailsift.search.traffic.sentences import surprise_in_words
from tailsift.search.traffic.summaries import Ranking, Summarizer, count_of, to_milliseconds
from tailsift.search.vectors import TERM_SCHEMA, Measure, Vectors
from tailsift.settings.engine import WindowSettings
from tailsift.stats.documents import Matrix

THRESHOLDS = {"summin": 3.0, "tail": 2.0, "cosine": 0.3, "jaccard": 0.3}


def find_similar(dataset: Dataset, question: Similar) -> SimilarAnswer:
    segments, subject, windows = dataset.segments, dataset.subject(question.request), dataset.settings.windows
    time, horizon = to_milliseconds(subject.request.time), 1000 * windows.seconds * windows.past
    least = question.least or THRESHOLDS[question.measure]
    summarizer, ranking, counts = Summarizer(segments), Ranking(question.limit), np.zeros(5, np.int64)
    numbers = segments.between(time - horizon, time + horizon)
    finder, linked = None, dict[str, Count]()
    for index, vectors, query in _weighed(dataset, subject, question.measure, numbers):
        near = index.between(time - horizon, time + horizon).rows
        scores = vectors.similarity(query, question.measure, near)
        if subject.row is not None and 0 <= subject.row - index.first < index.size:
            scores[near.searchsorted(np.uint32(subject.row - index.first))] = 0
        places = np.flatnonzero(scores >= least)
        similar = Selection.of(near[places], index.size)
        summarizer.add(index, similar)
        finder = index.query_for(similar.rows)
        linked = _linked(index, subject, similar, windows) if index.sets else {}
        ranking.add(index, similar.rows, scores[places])
        counts += _count_until(index, time, similar.rows, windows)
    surprise = _surprise(subject, *counts.tolist())
    in_words = surprise_in_words(surprise, windows)
    matches, requests = summarizer.summary(finder), ranking.requests(segments)
    return SimilarAnswer(
        dataset.coverage,
        subject.request,
        question.measure,
        least,
        surprise,
        in_words,
        matches,
        requests,
        linked,
    )


def _weighed(
    dataset: Dataset, subject: Subject, measure: Measure, numbers: list[int]
) -> Iterator[tuple[RequestIndex, Vectors, Matrix]]:
    """Each of some segments, its vectors with the weights of the whole dataset, and the subject's vector."""
    segments = dataset.segments
    if len(segments) == 1:
        vectors, row = segments[0].terms, subject.row
        yield (
            segments[0],
            vectors,
            vectors.bag_of(_terms(dataset, subject)) if row is None else vectors.row(row),
        )
    elif numbers:
        frequencies = Frequencies(_terms(dataset, subject), measure in ("cosine", "tail"), segments.budget)
        for index in segments:
            frequencies.add(index.terms)
        for number in numbers:
            yield segments[number], *frequencies.view(number, segments[number].terms)


def _terms(dataset: Dataset, subject: Subject) -> pl.DataFrame:
    values = dataset.frame(subject).select(
        pl.col(dataset.segments[0].term_fields).cast(pl.String).fill_null("")
    )
    terms = [
        (block, term) for block, column in enumerate(values) for term in terms_of(column.name, column)[1]
    ]
    return pl.DataFrame(terms, TERM_SCHEMA, orient="row")


def _count_until(index: RequestIndex, time: int, similar: Codes, windows: WindowSettings) -> Integers:
    """A segment's share of the counts that `_surprise` takes."""
    window = 1000 * windows.seconds
    edges = [time - window * windows.past + 1, time // window * window, time + 1]
    times = index.times.take(similar)
    before = np.count_nonzero(times <= time)
    k = before - np.count_nonzero(times < edges[1])
    usual = np.count_nonzero(index.actions.take(similar[times < edges[1]]) == 0)
    n = np.diff(index.sorted_times.searchsorted(edges))[1]
    baseline = np.diff(index.sorted_allowed_times.searchsorted(edges))[0]
    return np.array([before, k, n, usual, baseline])


def _linked(
    index: RequestIndex, subject: Subject, similar: Selection, windows: WindowSettings
) -> dict[str, Count]:
    time, window = to_milliseconds(subject.request.time), 1000 * windows.seconds
    before = (index.times <= time) & (np.arange(index.size) != subject.row)
    in_window = before & (index.times >= time // window * window)
    rows = {
        "before": before & similar.mask,
        "window_requests": in_window,
        "in_window": in_window & similar.mask,
    }
    return {name: count_of(index, each) for name, each in rows.items()}


def _surprise(subject: Subject, before: int, k: int, n: int, usual: int, baseline: int) -> Surprise:
    """Test `k` similar among `n` in its window so far, against `usual` among `baseline` allowed before."""
    n -= subject.row is not None
    share = (usual + 1) / (baseline + 1)
    is_excess = k > PRIOR_MULTIPLE * share * n
    tail = float(stats.tail_score(share, n, k, multiple=PRIOR_MULTIPLE)) if is_excess else 0.0
    intensity = round(float(stats.intensity(share, n, k)), 2) if k and baseline else None
    return Surprise(before, k, n, round(share * n, 2), round(tail, 2), intensity)
