"""The tf-idf and binomial-tail scores. A request's scores include the request itself, and write nothing."""

import math

import numpy as np
from numpy.typing import NDArray

from tailsift.engine.layout import Scratch
from tailsift.engine.windows.counts import frequency, streak
from tailsift.kernels.compiler import inlined_step, signed, step
from tailsift.kernels.text import Record
from tailsift.stats.binomial import LN_10, exact_score

PRIOR_MULTIPLE = 2.0  # the tail asks whether a term is this many times as common as it was
_LOG10 = np.log10(np.maximum(np.arange(1024), 1))


@step
def tfidf_of(log_tf: float, idf: float) -> float:
    """Both logarithms are to base 10."""
    return (1 + log_tf) * idf


@step
def tail_of(p: float, n: float, k: float) -> float:
    """-log10 of the chance of k or more in n trials; 0 unless that is above the mean."""
    return exact_score(p, n, min(k, n)) if k > p * n else 0.0


@inlined_step
def score_request(
    scratch: Scratch, slots: NDArray[np.uint8], site: Record, limits: Record, verdict: Record
) -> None:
    trials, scale = site.in_window + 1.0, PRIOR_MULTIPLE / (site.baseline + 1.0)
    tfidf, likeliest, most, past = 0.0, slots[0], 0.0, _past_windows(site, limits)
    for slot in slots:
        row, bound = scratch.rows[slot], 0.0
        tfidf += _tfidf(row, past)
        p = scale * (row.baseline + 1.0)
        if row.tf + 1.0 > p * trials and not (most and _is_dominated(row, scratch.rows[likeliest])):
            bound = _tail_bound(p, trials, row.tf + 1.0)
            if bound > most:
                likeliest, most = slot, bound
        scratch.bounds[slot] = bound
    # The exact tail is costly, and most terms cannot beat the one with the largest bound.
    tail = _tail(scratch.rows[likeliest], site) if most else 0.0
    for slot in slots:
        if scratch.bounds[slot] > tail and not _is_dominated(scratch.rows[slot], scratch.rows[likeliest]):
            tail = max(tail, _tail(scratch.rows[slot], site))
    verdict.tail, verdict.tfidf = tail, tfidf


@step
def read_term(row: Record, site: Record, limits: Record, reading: Record) -> None:
    days = np.uint64(row.days)
    reading.tf, reading.df, reading.streak = row.tf + 1, frequency(row.windows), streak(row.windows)
    reading.day_tf, reading.day_df, reading.day_streak = row.day_tf + 1, frequency(days), streak(days)
    reading.tfidf = term_tfidf(row, site, limits)
    reading.prior, reading.trials = _prior(row, site), site.in_window + 1


@step
def tail_of_reading(reading: Record) -> float:
    """It is costly, so it is left to the thread that writes the verdict."""
    return tail_of(PRIOR_MULTIPLE * reading.prior, reading.trials, float(reading.tf))


@step
def term_tfidf(row: Record, site: Record, limits: Record) -> float:
    return _tfidf(row, _past_windows(site, limits))


@step
def _prior(row: Record, site: Record) -> float:
    """The term's share of the allowed past. With no past it is 1, and nothing is surprising."""
    return min((row.baseline + 1.0) / (site.baseline + 1.0), 1.0)


@step
def _tail(row: Record, site: Record) -> float:
    return tail_of(PRIOR_MULTIPLE * _prior(row, site), site.in_window + 1.0, row.tf + 1.0)


@step
def _is_dominated(row: Record, other: Record) -> bool:
    """A term that has come no more often, and was no rarer, cannot have the larger tail."""
    return bool(row.tf <= other.tf and row.baseline >= other.baseline)


@step
def _tail_bound(p: float, n: float, k: float) -> float:
    """At least the score: the tail is at least the chance of exactly k, which Stirling's formula bounds."""
    # The second half of n KL is (n - k) ln(1 - x) with x = (q - p) / (1 - p), and ln(1 - x) <= -x.
    divergence = k * math.log(k / (p * n)) - (n - k) * (k - p * n) / (n - p * n)
    return divergence / LN_10 + 0.5 * (_log10(signed(k)) + _LOG10[8])  # type: ignore[no-any-return]


@step
def _past_windows(site: Record, limits: Record) -> int:
    return signed(min(site.window - site.first_window, limits.past))


@step
def _tfidf(row: Record, past: int) -> float:
    idf: float = _LOG10[np.uint64(past + 1)] - _LOG10[np.uint64(frequency(row.windows) + 1)]
    return tfidf_of(_log10(row.tf + 1), idf) if row.tf < len(_LOG10) - 1 or idf else 0.0


@step
def _log10(count: int) -> float:
    return _LOG10[np.uint64(count)] if count < len(_LOG10) else math.log10(count)
