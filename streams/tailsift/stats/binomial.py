"""The binomial tail in log space, for kernels. Nothing here checks its arguments.

P(X >= k) is the incomplete beta function I_p(k, n - k + 1). Whichever of it and its complement lies
beyond the mean is computed, so that neither a huge score nor a tiny one loses its digits.
"""

import math

import numpy as np

from tailsift.kernels.compiler import step

LN_10 = math.log(10)
_ROOT_2_PI = math.sqrt(2 * math.pi)
_SMALL_STIRLING_ERRORS = np.array(
    [math.lgamma(x) - (x - 0.5) * math.log(x) + x - math.log(_ROOT_2_PI) for x in range(1, 16)]
)
# Within four deviations of the mean the continued fraction slows as the variance grows, and the
# saddle point takes over. Its relative error falls as variance ** -1.5, from 3e-8 here.
_SADDLE_VARIANCE = 4000.0
_SADDLE_DEVIANCE = 8.0
_UNDERFLOW = 770.0  # e ** -770 is 0 in a float
_ENDLESS = 2.0**200  # so many trials that a binomial count is a Poisson count to the last bit


@step
def exact_score(p: float, n: float, k: float) -> float:
    """-log10 P(X >= k) for X ~ Binomial(n, p), with whole n and k. Infinite only if the event cannot be."""
    if k > 0 and (k > n or p <= 0):
        return math.inf
    if k <= 0 or p >= 1:
        return 0.0
    return _beta_score(k, n - k + 1, (n + 1) * p, (n + 1) * (1 - p))


@step
def exact_poisson_score(mean: float, k: float) -> float:
    """-log10 P(X >= k) for X ~ Poisson(mean), with whole k."""
    if k <= 0:
        return 0.0
    if mean <= 0:
        return math.inf
    return _beta_score(k, _ENDLESS, mean, _ENDLESS)


@step
def deviance(count: float, mean: float, excess: float) -> float:
    """count * ln(count / mean) - excess, for a positive count and mean that differ by `excess`.

    The series is from Loader, "Fast and accurate computation of binomial probabilities" (2000).
    """
    v = excess / (count + mean)
    if abs(v) > 0.03:
        ratio = count / mean
        return count * (math.log(ratio) if ratio < math.inf else math.log(count) - math.log(mean)) - excess
    w = v * v
    return v * (excess + 2 * count * w * (1 / 3 + w * (1 / 5 + w * (1 / 7 + w * (1 / 9 + w / 11)))))


@step
def _beta_score(a: float, b: float, mean_a: float, mean_b: float) -> float:
    """-log10 I_x(a, b), where x splits a + b into `mean_a` and `mean_b`."""
    excess = a - mean_a if mean_a < mean_b else mean_b - b  # the smaller pair has more digits to spare
    distance = deviance(a, mean_a, excess) + deviance(b, mean_b, -excess)
    below_mean = excess < 0
    if below_mean:
        if distance > _UNDERFLOW:
            return 0.0
        a, b, mean_a, excess = b, a, mean_b, -excess

    total = a + b
    variance = a * b / total
    if variance > _SADDLE_VARIANCE and distance < _SADDLE_DEVIANCE:
        log_tail = math.log(_saddle_point(distance, excess, variance, (b - a) / total))
    else:
        stirling = _stirling_error(total) - _stirling_error(a) - _stirling_error(b)
        fraction = _continued_fraction(a, b, mean_a / total, excess)
        log_tail = stirling - distance + math.log(math.sqrt(variance) / (_ROOT_2_PI * fraction))
    return -(math.log1p(-math.exp(log_tail)) if below_mean else log_tail) / LN_10


@step
def _saddle_point(distance: float, excess: float, variance: float, skew: float) -> float:
    """The tail by the formula of Lugannani and Rice (1980)."""
    deviation = math.sqrt(variance)
    root = math.sqrt(2 * distance)
    # At the mean the two reciprocals cancel, and their limit stands in.
    correction = deviation / excess - 1 / root if root > 1e-5 else skew / (3 * deviation)
    return math.erfc(math.sqrt(distance)) / 2 + math.exp(-distance) / _ROOT_2_PI * correction


@step
def _continued_fraction(a: float, b: float, x: float, excess: float) -> float:
    """x^a (1 - x)^b / B(a, b), divided by I_x(a, b).

    It is BFRAC of DiDonato and Morris, "Algorithm 708" (1992), summed by Steed's method.
    """
    inverse = 1 / (a + 1)
    value = a * inverse * (excess + 1)
    change, ratio, m = 0.0, 0.0, 1.0
    while m < b:
        shared = m * (b - m) * x * inverse
        numerator = shared * (a + m - 1) * (a + b + m - 1) * x * inverse
        inverse = 1 / (a + 2 * m + 1)
        denominator = m + shared + (a + m) * inverse * (excess + 1 + m * (2 - x))
        carried = numerator if m == 1 else -numerator * ratio * change
        ratio = 1 / (denominator + numerator * ratio)
        change = carried * ratio
        value += change
        if not abs(change) > 1e-11 * value:  # so worded that a NaN ends the loop too
            break
        m += 1
    return value


@step
def _stirling_error(x: float) -> float:
    """ln Gamma(x) less Stirling's formula for it, for whole x from 1."""
    if 1 <= x < 16:
        error: float = _SMALL_STIRLING_ERRORS[int(x) - 1]
        return error
    inverse = 1 / x
    square = inverse * inverse
    return inverse * (1 / 12 - square * (1 / 360 - square * (1 / 1260 - square / 1680)))
