"""How surprising it is to see `k` or more, after Madani, "Text Analysis via Binomial Tails" (2021).

`p` is the chance of a hit in each of `n` trials. With `multiple`, the prior is that many times `p`, up to 1,
which asks whether hits are at least so many times as common as they should be.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tailsift.kernels.compiler import kernel
from tailsift.stats.arguments import (
    Floats,
    Result,
    amounts,
    broadcast,
    counts,
    probabilities,
    require,
    result,
    trials,
)
from tailsift.stats.binomial import LN_10, deviance, exact_poisson_score, exact_score


def tail_score(p: ArrayLike, n: ArrayLike, k: ArrayLike, *, multiple: ArrayLike = 1) -> Result:
    """-log10 P(X >= k) for X ~ Binomial(n, p). Finite unless p is 0 and k is not."""
    return result(elementwise(binomial_scores, *trials(p, n, k, multiple)))


def tail_pvalue(p: ArrayLike, n: ArrayLike, k: ArrayLike, *, multiple: ArrayLike = 1) -> Result:
    """P(X >= k). It underflows to 0 from a score of about 324."""
    return result(np.power(10.0, -tail_score(p, n, k, multiple=multiple)))


def tail_confidence(p: ArrayLike, n: ArrayLike, k: ArrayLike, *, multiple: ArrayLike = 1) -> Result:
    """P(X < k), which keeps its digits where it is tiny."""
    return result(-np.expm1(-LN_10 * tail_score(p, n, k, multiple=multiple)))


def poisson_score(mean: ArrayLike, k: ArrayLike) -> Result:
    """-log10 P(X >= k) for X ~ Poisson(mean). Finite unless the mean is 0 and k is not."""
    return result(elementwise(poisson_scores, *broadcast(mean=amounts("mean", mean), k=counts("k", k))))


def poisson_pvalue(mean: ArrayLike, k: ArrayLike) -> Result:
    """P(X >= k) for X ~ Poisson(mean)."""
    return result(np.power(10.0, -poisson_score(mean, k)))


def intensity(p: ArrayLike, n: ArrayLike, k: ArrayLike, *, multiple: ArrayLike = 1) -> Result:
    """log2((k / n) / p): the size of an excess, where the score is its certainty."""
    p, n, k = trials(p, n, k, multiple)
    require("n", "at least 1", n, n >= 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return result(np.where(k / n == p, 0, np.log2(k / n) - np.log2(p)))


class ScoreBounds(NamedTuple):
    lower: Result
    upper: Result


def kl_divergence(q: ArrayLike, p: ArrayLike) -> Result:
    """KL(q || p) between two coins, in nats."""
    q, p = broadcast(q=probabilities("q", q), p=probabilities("p", p))
    return result(elementwise(divergences, p, np.ones(p.shape), q))


def score_bounds(p: ArrayLike, n: ArrayLike, k: ArrayLike, *, multiple: ArrayLike = 1) -> ScoreBounds:
    """Scores between which `tail_score` lies: n KL(k / n || p) / ln 10, and that plus log10(2n) / 2.

    At or below the mean they are those of the mean itself, since the score only falls from there.
    """
    p, n, k = trials(p, n, k, multiple)
    lower = _chernoff_score(p, n, k)
    return ScoreBounds(result(lower), result(lower + _gap(n)))


def paper_score(p: ArrayLike, n: ArrayLike, k: ArrayLike, *, multiple: ArrayLike = 1) -> Result:
    """The mean of the two bounds, as in Madani's tables, and 0 below the mean.

    It overstates small excesses in large windows, so judge by `tail_score`.
    """
    p, n, k = trials(p, n, k, multiple)
    reached = (k > 0) & (k / np.maximum(n, 1) >= p)
    return result(np.where(reached, _chernoff_score(p, n, k) + _gap(n) / 2, 0))


def _chernoff_score(p: Floats, n: Floats, k: Floats) -> Floats:
    return np.where(k > n * p, elementwise(divergences, p, n, k) / LN_10, 0)


def _gap(n: Floats) -> Floats:
    return np.log10(np.maximum(2 * n, 1)) / 2


def elementwise(loop: Callable[..., None], *arrays: Floats) -> Floats:
    """Run a loop over arrays of one shape."""
    scores = np.empty(arrays[0].shape)
    columns = [array.ravel() for array in arrays]
    for column in columns:
        column.flags.writeable = False  # one array type, so one compilation
    loop(*columns, scores.ravel())
    return scores


@kernel
def binomial_scores(p: Floats, n: Floats, k: Floats, scores: Floats) -> None:
    for i in range(len(scores)):
        scores[i] = exact_score(p[i], n[i], k[i])


@kernel
def poisson_scores(mean: Floats, k: Floats, scores: Floats) -> None:
    for i in range(len(scores)):
        scores[i] = exact_poisson_score(mean[i], k[i])


@kernel
def divergences(p: Floats, n: Floats, k: Floats, nats: Floats) -> None:
    """n KL(k / n || p), as two terms that are never negative, so that nothing cancels near the mean."""
    for i in range(len(nats)):
        hits, misses = n[i] * p[i], n[i] * (1 - p[i])
        excess = k[i] - hits if hits < misses else misses - (n[i] - k[i])
        of_hits = deviance(k[i], hits, excess) if k[i] else hits
        of_misses = deviance(n[i] - k[i], misses, -excess) if k[i] < n[i] else misses
        nats[i] = of_hits + of_misses
