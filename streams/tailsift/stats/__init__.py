"""Tails and term weights: pure functions of scalars or arrays, usable on any counts."""

from tailsift.stats.tails import (
    ScoreBounds,
    intensity,
    kl_divergence,
    paper_score,
    poisson_pvalue,
    poisson_score,
    score_bounds,
    tail_confidence,
    tail_pvalue,
    tail_score,
)
from tailsift.stats.weights import idf, log_tf, raw_tf, relative_tf, smooth_idf, tfidf

__all__ = [
    "ScoreBounds",
    "idf",
    "intensity",
    "kl_divergence",
    "log_tf",
    "paper_score",
    "poisson_pvalue",
    "poisson_score",
    "raw_tf",
    "relative_tf",
    "score_bounds",
    "smooth_idf",
    "tail_confidence",
    "tail_pvalue",
    "tail_score",
    "tfidf",
]
