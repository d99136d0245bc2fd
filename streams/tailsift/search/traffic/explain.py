"""One request or one term: the counts behind it, and why the verdict came out as it did."""

import math

import msgspec
import numpy as np

from tailsift.engine.judge.traits import trait_texts
from tailsift.engine.senders import Senders
from tailsift.engine.terms.extract import extract_terms
from tailsift.engine.terms.layout import Policy, Sender
from tailsift.errors import TailsiftError
from tailsift.search.encoded_columns import Selection
from tailsift.search.traffic import sentences
from tailsift.search.traffic.dataset import Source, Subject
from tailsift.search.traffic.engine_terms import FIELD_OF
from tailsift.search.traffic.questions import Explain, Explanation, Reading
from tailsift.search.traffic.request_table import rows_with_verdict, verdict_of
from tailsift.search.traffic.summaries import profile

LARGE_TF = 10


def explain(source: Source, question: Explain) -> Explanation:
    """A term is read at its last request in its busiest window."""
    traffic, text = source.traffic, question.subject.encode(errors="replace").decode()
    label, colon, value = text.partition(":")
    holders = None
    if any(text in texts for texts in trait_texts().values()):
        row = next(rows_with_verdict(traffic.table, b'{"term":' + msgspec.json.encode(text)), None)
        if row is None:
            raise TailsiftError(f"{text} is one of the judge's terms, and no verdict here has it as a reason")
    elif colon and label in FIELD_OF:
        holders = Selection(traffic.rows_with_terms(label, value))
        if not holders.size:
            raise TailsiftError(f"no request here has the term {text[:200]!r}; capitals count")
        windows = traffic.times[holders.rows] // (1000 * source.settings.windows.seconds)
        numbers, counts = np.unique(windows, return_counts=True)
        row = int(holders.rows[windows == numbers[counts.argmax()]][-1])
    else:
        return _explain_request(source, source.subject(text))

    explanation = _explain_request(source, source.subject_at(row))
    readings = (*explanation.reasons, *explanation.terms)
    explanation.term = next((reading for reading in readings if reading.term == text), None)
    explanation.holders = profile(traffic, holders) if holders else None
    if explanation.term:
        explanation.why.insert(0, sentences.term_in_words(explanation.term))
    return explanation


def _explain_request(source: Source, subject: Subject) -> Explanation:
    frame = source.frame(subject)
    with_terms = msgspec.json.decode(source.judge(frame, subject.row), type=sentences.Verdict)
    verdict = with_terms
    if subject.row is not None:
        verdict = msgspec.json.decode(verdict_of(source.traffic.table, subject.row), type=sentences.Verdict)
    for reading in (*verdict.reasons, *with_terms.terms):
        _place(reading)
    terms = sorted(with_terms.terms, key=lambda reading: (-reading.tail, -reading.tfidf))

    extracted = extract_terms(frame, np.uint64(0))
    senders = Senders(source.settings)
    senders.settle(frame, extracted)
    policy, sender = Policy(extracted.facts["policy"][0]), Sender(extracted.facts["sender"][0])
    if verdict.incident:
        why = sentences.why_stopped(verdict, policy, source.incidents.get(verdict.incident))
    else:
        as_it_was = terms if source.counted == "then" else []
        is_prefetch = bool(senders.is_prefetch(extracted)[0])
        why = sentences.why_allowed(
            verdict, policy, sender, bool(subject.request.method), is_prefetch, as_it_was
        )
    action = verdict.intended or verdict.action
    return Explanation(
        source.coverage,
        subject.request,
        action,
        verdict.score,
        list(why),
        verdict.reasons,
        terms,
        source.counted,
        signs=verdict.signs,
    )


def _place(reading: Reading) -> None:
    """DF is large from half of the past windows, which is where the idf falls to log10 2."""
    idf = reading.tfidf / (1 + math.log10(reading.tf))
    past = round((reading.df + 1) * 10**idf) - 1
    if past:
        places = ("rare", "spike") if 2 * reading.df < past else ("common", "steady")
        reading.place = places[reading.tf >= LARGE_TF]  # type: ignore[assignment]
