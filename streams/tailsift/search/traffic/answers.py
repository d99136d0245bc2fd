"""Answers each kind of question. Search and phrases are here, and the others have files of their own."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from tailsift.search.encoded_columns import Codes, Column, Integers, Selection
from tailsift.search.frequencies import Frequencies
from tailsift.search.index import Matches, corrections_of, find_typos
from tailsift.search.phrases import find_phrases, find_phrases_in_parts
from tailsift.search.postings import Postings
from tailsift.search.spilling import Spool, tally
from tailsift.search.traffic import questions
from tailsift.search.traffic.clusters import find_clusters
from tailsift.search.traffic.dataset import Dataset
from tailsift.search.traffic.explain import explain
from tailsift.search.traffic.grouping import Grouper
from tailsift.search.traffic.questions import Answer, Phrases, PhrasesAnswer, Question, Search, SearchAnswer
from tailsift.search.traffic.request_index import RequestIndex
from tailsift.search.traffic.similar import find_similar
from tailsift.search.traffic.summaries import Ranking, Summarizer, requests_at
from tailsift.search.traffic.unmatched import UnmatchedParts, unmatched_parts
from tailsift.search.vectors import TERM_SCHEMA


def answer(dataset: Dataset, question: Question) -> Answer:
    match question:
        case Search():
            return search(dataset, question)
        case questions.Similar():
            return find_similar(dataset, question)
        case questions.Explain():
            return explain(dataset, question)
        case questions.Clusters():
            return find_clusters(dataset, question)
        case Phrases():
            return _phrases(dataset, question)


def search(dataset: Dataset, question: Search, with_values: bool = True) -> SearchAnswer:
    """The top values are most of the work on a large log, and a mere count can do without them."""
    segments, limit, by = dataset.segments, 0 if question.by else question.limit, question.rank
    grouper = Grouper(question.by, segments.budget) if question.by else None
    with_values, unmatched = with_values and not grouper, UnmatchedParts(segments)
    typos = find_typos(segments, question.query) if question.correct else {}
    summarizer, ranking, newest = Summarizer(segments, with_values), Ranking(limit), np.zeros(0, np.int64)
    frequencies, matched = None, Spool[Codes]()
    for index in segments:
        matches = index.match(question.query, typos)
        if question.upto is not None and index.sets:
            matches.selection = Selection(matches.selection.mask & (index.serials <= question.upto))
        summarizer.add(index, matches.selection)
        unmatched.add(matches.parts)
        if grouper:
            grouper.add(index, matches.selection)
        rows = matches.selection.rows
        if by == "newest" or not (matches.words and limit):
            newest = np.append(rows[::-1][:limit].astype(np.int64) + index.first, newest)[:limit]
        elif len(segments) == 1:
            ranking.add(index, *index.rank(matches, by, limit))
        else:
            frequencies = frequencies or Frequencies(
                _words_of(index, matches), by == "cosine", segments.budget
            )
            frequencies.add(index.vectors)
            matched.append(rows)
    # A word's weight depends on all the segments, so ranking them takes a second pass.
    for number, rows in enumerate(matched):
        if frequencies and by != "newest" and len(rows):
            vectors, query = frequencies.view(number, (index := segments[number]).vectors)
            ranking.add(index, rows, vectors.score(query, by, rows))
    requests = requests_at(segments, newest) + ranking.requests(segments)
    grouping = grouper.top(question.order, question.limit) if grouper else None
    return SearchAnswer(
        dataset.coverage,
        corrections_of(typos),
        summarizer.summary(question.query),
        requests,
        unmatched.found(),
        grouping,
    )


def _words_of(index: RequestIndex, matches: Matches) -> pl.DataFrame:
    words = [(index.texts.index(name), word) for name, word in matches.words if name in index.texts]
    return pl.DataFrame(words, TERM_SCHEMA, orient="row")


def _phrases(dataset: Dataset, question: Phrases) -> PhrasesAnswer:
    segments, field, options = (
        dataset.segments,
        question.field,
        (question.rank, question.least, question.limit),
    )
    typos = find_typos(segments, question.query)

    def copies_in(index: RequestIndex) -> Integers:
        return index.column(field).count(index.match(question.query, typos).selection)

    def counted(copies: Integers) -> Integers:
        return np.sign(copies) if question.distinct else copies

    def parts() -> Iterator[tuple[Postings, Integers]]:
        """Each distinct value is in one part, however many segments have it."""
        values = tally(["value"], segments.budget)
        for index in segments:
            found = pl.DataFrame({"value": index.column(field).values, "count": copies_in(index)})
            values.add(found.filter(pl.col("count") > 0))
        for part in values.parts():
            column = Column(part["value"], np.arange(len(part), dtype=np.uint32))
            yield Postings(column, index.prepare), counted(part["count"].to_numpy())

    holders: list[int] = []
    if len(segments) == 1:
        postings, copies = segments[0].postings(field), copies_in(segments[0])
        phrases = find_phrases(postings, counted(copies), *options)
        if segments[0].sets:  # The console links to the requests, and one may have a phrase twice.
            holders = [int(copies[postings.values_with(each.text.split())].sum()) for each in phrases]
    else:
        phrases = find_phrases_in_parts(parts(), *options, segments.budget)
    unmatched = [] if question.query == "*" else unmatched_parts(segments, question.query, typos)
    return PhrasesAnswer(dataset.coverage, corrections_of(typos), field, phrases, unmatched, holders)
