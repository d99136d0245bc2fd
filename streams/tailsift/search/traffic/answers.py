"""Answers each kind of question. Search and phrases are here, and the others have files of their own."""

import numpy as np

from tailsift.search.phrases import find_phrases
from tailsift.search.traffic import questions
from tailsift.search.traffic.clusters import find_clusters
from tailsift.search.traffic.dataset import Dataset
from tailsift.search.traffic.explain import explain
from tailsift.search.traffic.questions import Answer, Phrases, PhrasesAnswer, Question, Search, SearchAnswer
from tailsift.search.traffic.similar import find_similar
from tailsift.search.traffic.summaries import requests_at, summarize


def answer(dataset: Dataset, question: Question) -> Answer:
    match question:
        case Search():
            return _search(dataset, question)
        case questions.Similar():
            return find_similar(dataset, question)
        case questions.Explain():
            return explain(dataset, question)
        case questions.Clusters():
            return find_clusters(dataset, question)
        case Phrases():
            return _phrases(dataset, question)


def _search(dataset: Dataset, question: Search) -> SearchAnswer:
    index = dataset.index
    matches = index.match(question.query, question.correct)
    if question.rank == "newest" or not matches.words:
        requests = requests_at(index, matches.selection.rows[::-1][: question.limit].copy())
    else:
        requests = requests_at(index, *index.rank(matches, question.rank, question.limit))
    return SearchAnswer(dataset.coverage, matches.corrections, summarize(index, matches.selection), requests)


def _phrases(dataset: Dataset, question: Phrases) -> PhrasesAnswer:
    matches, postings = dataset.index.match(question.query), dataset.index.postings(question.field)
    copies = postings.column.count(matches.selection)
    copies = np.sign(copies) if question.distinct else copies
    phrases = find_phrases(postings, copies, question.rank, question.least, question.limit)
    return PhrasesAnswer(dataset.coverage, matches.corrections, question.field, phrases)
