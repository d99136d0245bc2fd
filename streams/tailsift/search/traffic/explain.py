"""Explains a request or a term: the counts behind it, and why the verdict came out as it did."""

import math
from collections import Counter
from collections.abc import Iterator

import msgspec
import numpy as np

from tailsift.engine import Engine
from tailsift.engine.sender_policies import Senders
from tailsift.engine.terms.extract import extract_terms
from tailsift.engine.terms.slots import Policy, Sender
from tailsift.errors import TailsiftError
from tailsift.records import Incident, TermFigures, TermScore, Verdict
from tailsift.search.encoded_columns import Mask, Selection
from tailsift.search.traffic.dataset import Dataset, Subject
from tailsift.search.traffic.engine_terms import FIELD_OF, TRAIT_TERMS
from tailsift.search.traffic.questions import Count, Explain, ExplainAnswer, Place, Summary, TermCounts
from tailsift.search.traffic.request_index import NO_VALUE, RequestIndex, event_time, query_for_term
from tailsift.search.traffic.request_table import rows_with_reason, verdict_of
from tailsift.search.traffic.sentences import SIGNIFICANT_TAIL, TRAITS, amount, signs_in_words, term_in_words
from tailsift.search.traffic.summaries import Summarizer, count_of
from tailsift.wording import counted

_LARGE_TF = 10
_A_VISIT = 100  # one person may well make this many requests


def explain(dataset: Dataset, question: Explain) -> ExplainAnswer:
    """A term is explained by the last request that has it in its busiest window."""
    text = question.subject.encode(errors="replace").decode()
    label, colon, value = text.partition(":")
    holders = None
    if text in TRAIT_TERMS:
        row = _last_with_reason(dataset, text)
    elif colon and label in FIELD_OF:
        row, holders = _last_at_peak(dataset, label, value)
    else:
        return _explain_request(dataset, dataset.subject(text))

    explanation = _explain_request(dataset, dataset.subject_at(row))
    terms = (*explanation.reasons, *explanation.terms)
    explanation.term = next((term for term in terms if term.term == text), None)
    explanation.holders = holders
    if explanation.term:
        explanation.why.insert(0, term_in_words(explanation.term))
    return explanation


def _last_with_reason(dataset: Dataset, term: str) -> int:
    for number in reversed(range(len(dataset.segments))):
        index = dataset.segments[number]
        if len(rows := np.flatnonzero(rows_with_reason(index.table, term))):
            return index.first + int(rows[-1])
    raise TailsiftError(f"{term} is one of the judge's terms, and no verdict here has it as a reason")


def _last_at_peak(dataset: Dataset, label: str, value: str) -> tuple[int, Summary]:
    """The last row that has a term in its busiest window, and a summary of all that have it."""
    summarizer, sizes, last_rows = Summarizer(dataset.segments), Counter[int](), dict[int, int]()
    for index in dataset.segments:
        summarizer.add(index, holders := Selection(index.rows_with_terms(label, value)))
        rows = holders.rows[::-1].astype(np.int64)
        windows = index.times[rows] // (1000 * dataset.settings.windows.seconds)
        numbers, places, counts = np.unique(windows, return_index=True, return_counts=True)
        sizes.update(dict(zip(numbers.tolist(), counts.tolist(), strict=True)))
        last_rows.update(zip(numbers.tolist(), (index.first + rows[places]).tolist(), strict=True))
    term = f"{label}:{value}"
    if not sizes:
        raise TailsiftError(f"no request here has the term {term[:200]!r}; capitals count")
    return last_rows[max(sizes, key=lambda window: (sizes[window], -window))], summarizer.summary(
        query_for_term(term)
    )


def _explain_request(dataset: Dataset, subject: Subject) -> ExplainAnswer:
    frame = dataset.frame(subject)
    verdict = rescored = msgspec.json.decode(dataset.score(frame, subject.row), type=Verdict)
    if subject.row is not None:
        index, row = dataset.segments.locate(subject.row)
        verdict = msgspec.json.decode(verdict_of(index.table, row), type=Verdict)
    reasons = list(map(_classify, verdict.reasons))
    terms = sorted(map(_classify, rescored.terms), key=lambda term: (-term.tail, -term.tfidf))
    if dataset.counted == "now" and subject.row is not None:
        index, seconds = dataset.segments[0], dataset.settings.windows.seconds
        site = index.column("site").rows_equal_to(verdict.site)
        then = _latest_window(index, site & (np.arange(index.size) <= subject.row), seconds)
        reasons = _with_requests(index, reasons, then)
        terms = _with_requests(index, terms, _latest_window(index, site, seconds))

    engine = dataset.engine or Engine(dataset.settings)
    senders, extracted = Senders(engine.settings), extract_terms(frame, np.uint64(0))
    senders.settle(frame, extracted)
    policy, corrected = Policy(extracted.facts["policy"][0]), extract_terms(frame, np.uint64(0))
    is_blocked = engine.senders.settle(frame, corrected)[0]
    if verdict.incident:
        was = _outcome(verdict, "judge.count_only" if engine.settings.judge.count_only else "a pause")
        why = [*_why_stopped(verdict, was, policy, dataset.incidents.get(verdict.incident))]
        why += ["An operator's block matches it; see `tailsift corrections`."] if is_blocked else []
    elif policy != Policy.ALLOW == corrected.facts["policy"][0]:
        why = ["It was allowed, and an operator's correction welcomes it; see `tailsift corrections`."]
    elif policy != Policy.ALLOW:
        if verdict.score > 0.5 and any(each.kind == "dismiss" for each in engine.corrections):
            why = [
                "It looks like part of a campaign, but was allowed. An operator may have dismissed that one."
            ]
        else:
            why = [*_why_allowed(verdict, terms if dataset.counted == "then" else [])]
    elif extracted.facts["sender"][0] == Sender.VERIFIED:
        why = [f"It was allowed because it is {verdict.robot}, from an address that its owner publishes."]
    elif not subject.request.method:
        why = ["It was allowed because it asked for nothing, like a connection that is opened in advance."]
    elif senders.is_prefetch(extracted)[0]:
        why = [
            "It was allowed because it comes from Chrome's prefetch proxy, which fetches pages for "
            "people who see them among Google's results."
        ]
    else:
        why = ["It was allowed because the settings under [allow] or [robots] welcome it."]
    action, score, signs = verdict.intended or verdict.action, verdict.score, verdict.signs
    return ExplainAnswer(
        dataset.coverage, subject.request, action, score, why, reasons, terms, dataset.counted, signs
    )


def _latest_window(index: RequestIndex, rows: Mask, seconds: int) -> Mask:
    """Those in the window of the last. As in the engine, a late line counts in the window that it came in."""
    start = event_time(index.times[rows]) // (1000 * seconds) * 1000 * seconds
    has_begun = np.logical_or.accumulate(rows & index.between(start - 1, start + 1000 * seconds).mask)
    return np.asarray(rows & has_begun)


def _with_requests(index: RequestIndex, terms: list[TermCounts], window: Mask) -> list[TermCounts]:
    """A trait depends on the past, so the index cannot tell which requests had it."""

    def held(term: str) -> Count | None:
        label, _, value = term.partition(":")
        if term in NO_VALUE:
            return count_of(index, window & index.column(label).rows_equal_to(""))
        is_known = label in FIELD_OF and term not in TRAIT_TERMS
        return count_of(index, window & index.rows_with_terms(label, value)) if is_known else None

    return [msgspec.structs.replace(each, held=held(each.term)) for each in terms]


def _outcome(verdict: Verdict, withheld_by: str) -> str:
    done = "blocked" if (verdict.intended or verdict.action) == "block" else "challenged"
    return f"It would have been {done}, but for {withheld_by}," if verdict.intended else f"It was {done}"


def _why_stopped(verdict: Verdict, was: str, policy: Policy, incident: Incident | None) -> Iterator[str]:
    if policy in (Policy.CHALLENGE, Policy.BLOCK):
        yield f"{was} because it claims to be {verdict.robot}, which the settings under [robots] refuse."
        return
    yield f"{was} as part of incident {verdict.incident}." + (f" {incident.description}" if incident else "")
    if verdict.signs:
        segment = " and ".join(reason.term for reason in verdict.reasons if reason.weight)
        signs = "; ".join(f"{said} ({score:.1f})" for _, said, score in signs_in_words(verdict.signs))
        yield f"The traffic with {segment} was judged as a whole. It {signs}."
        yield "Those figures are tail scores: 3 means that people would do as much once in 1,000 times."
    for reason in verdict.reasons:
        fact = TRAITS.get(reason.term) or f"it has {reason.term}"
        # The terms of a convicted segment all carry the weight of its signs, and have none of their own.
        weight = None if verdict.signs else reason.weight
        odds = f" That multiplies the odds by {amount(10 ** (weight / 10))}." if weight else ""
        yield f"{fact[0].upper()}{fact[1:]}: {_against_usual(reason, 'that')}.{odds}"
    if verdict.score:
        yield f"In all, the judge's belief that it belongs to a campaign is {_belief(verdict.score)}."


def _why_allowed(verdict: Verdict, terms: list[TermCounts]) -> Iterator[str]:
    if verdict.score:
        yield (
            f"It was allowed. The judge's belief that it belongs to a campaign is {_belief(verdict.score)}, "
            "but the evidence falls short of what judge.harm asks for before anything is stopped."
        )
    else:
        yield "It was allowed, because no campaign that was open at the time fitted it."
    for term in terms:
        if term.term.startswith("client:") and (fact := TRAITS.get(term.term)):
            yield f"{fact[0].upper()}{fact[1:]}."
    if surge := next((each for each in terms if each.tail >= SIGNIFICANT_TAIL and each.tf >= _A_VISIT), None):
        yield f"{_against_usual(surge, surge.term)}. That alone is no reason to act: crowds do it too."
    elif terms and terms[0].tail < SIGNIFICANT_TAIL:
        yield "None of its terms was clearly more frequent than usual."


def _against_usual(term: TermFigures, name: str) -> str:
    requests = counted(term.tf, "request")
    return f"{requests} in its window had {name}, where {amount(term.expected)} would be usual"


def _belief(score: float) -> str:
    return "over 99.9%" if score > 0.999 else "under 0.1%" if score < 0.001 else f"{score:.1%}"


def _classify(scored: TermScore) -> TermCounts:
    term = msgspec.convert(scored, TermCounts, from_attributes=True)
    return msgspec.structs.replace(term, place=_place_of(term))


def _place_of(term: TermFigures) -> Place:
    """By its TF and DF. The number of past windows is recovered from its idf."""
    idf = term.tfidf / (1 + math.log10(term.tf))
    if not (past := round((term.df + 1) * 10**idf) - 1):
        return "new"
    if 2 * term.df < past:
        return "spike" if term.tf >= _LARGE_TF else "rare"
    return "steady" if term.tf >= _LARGE_TF else "common"
