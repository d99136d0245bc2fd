import math
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tailsift import stats
from tailsift.stats.binomial import exact_score
from tests.stats import oracle

ERROR = 1e-7  # as docs/statistics.md states


def assert_close(scores, expected):
    """Relative even for tiny scores, on which the confidence depends."""
    assert_allclose(scores, expected, rtol=ERROR, atol=1e-300)


def test_reference_scores(shared):
    p, n, k, expected = np.loadtxt(shared / "maths/binomial_tail_reference.csv", delimiter=",", skiprows=1).T
    assert len(expected) == 400
    assert np.all(abs(stats.tail_score(p, n, k) - expected) <= ERROR * np.maximum(expected, 1))


@pytest.mark.parametrize("p", [0, 2**-40, 0.01, 1 / 3, 0.5, 0.9, 1 - 2**-40, 1])
def test_every_small_case_against_fractions(p):
    for n in range(24):
        masses = [math.comb(n, j) * Fraction(p) ** j * (1 - Fraction(p)) ** (n - j) for j in range(n + 1)]
        below = [sum(masses[:k]) for k in range(n + 1)]
        assert_close(stats.tail_confidence(p, n, range(n + 1)), [float(mass) for mass in below])
        assert_close(stats.tail_pvalue(p, n, range(n + 1)), [float(1 - mass) for mass in below])


def test_random_counts_around_the_mean():
    random = np.random.default_rng(1)
    rarer = 10 ** random.uniform(-3, 4.7, 400)
    n = np.ceil(2 * rarer * 10 ** (12 * random.random(400) ** 3))
    p = np.where(random.random(400) < 0.6, rarer / n, 1 - rarer / n)
    deviations = random.normal(size=400) * random.choice([0.3, 3, 15], 400)
    k = np.clip(np.round(n * p + deviations * np.sqrt(rarer + 1)), 0, n)
    assert_close(stats.tail_score(p, n, k), list(map(oracle.binomial_score, p, n, k)))


def test_random_counts_anywhere():
    random = np.random.default_rng(2)
    p = 10 ** -(10 ** random.uniform(-8, 2.5, 500))
    n = np.round(10 ** random.uniform(0, 15, 500))
    k = np.round(n ** random.random(500))
    k = np.where(random.random(500) < 0.5, k, n - k + 1)
    assert_close(stats.tail_score(p, n, k), list(map(oracle.binomial_score, p, n, k)))


@pytest.mark.parametrize("p", [1e-6, 0.2, 0.5, 1 - 1e-6])
def test_where_the_saddle_point_takes_over_and_is_at_its_worst(p):
    n = round(4100 / (p * (1 - p)))
    k = np.round(n * p + np.linspace(-4.2, 4.2, 15) * math.sqrt(4100))
    assert_close(stats.tail_score(p, n, k), [oracle.binomial_score(p, n, each) for each in k])


@pytest.mark.parametrize("n", [1e8, 1e11, 1e15])
@pytest.mark.parametrize("p", [0.001, 0.5, 0.97])
def test_huge_windows_near_the_mean(p, n):
    k = np.round(n * p + np.array([-4.5, -1, 0, 1e-5, 0.01, 3.9, 4.1, 9]) * math.sqrt(n * p * (1 - p)))
    assert_close(stats.tail_score(p, n, k), [oracle.binomial_score_by_integral(p, n, each) for each in k])


@pytest.mark.parametrize(
    ("p", "n", "k", "score"),
    [
        (0, 10, 0, 0),
        (0, 10, 1, math.inf),
        (1, 10, 10, 0),
        (0.3, 0, 0, 0),
        (0.1, 10**12, 10**12, 1e12),
        (0.5, 10**12, 10**6, 0),
        (5e-324, 1, 1, -math.log10(5e-324)),
        (1e-300, 10**18, 1, 282),
        (0.5, 2**64, 2**63, math.log10(2)),
        (1e-300, 2**64, 2**64, 300 * 2.0**64),
    ],
)
def test_edges(p, n, k, score):
    assert_close([stats.tail_score(p, n, k), exact_score(p, n, k)], score)
    assert math.copysign(1, stats.tail_score(p, n, k)) == 1


@pytest.mark.parametrize("n", [30, 16_002, 10**6])
@pytest.mark.parametrize("p", [0.004, 0.5, 0.99])
def test_the_score_never_falls_as_the_count_rises(p, n):
    assert np.all(np.diff(stats.tail_score(p, n, np.arange(n + 1))) >= 0)


def test_a_multiple_scales_the_prior_up_to_certainty():
    scores = stats.tail_score(0.125, 100, 60, multiple=[1, 2, 100])
    assert_array_equal(scores, [stats.tail_score(0.125, 100, 60), stats.tail_score(0.25, 100, 60), 0])


def test_poisson_against_its_sum():
    random = np.random.default_rng(3)
    mean = 10 ** random.uniform(-3, 4.7, 200)
    k = np.round(abs(mean + random.normal(size=200) * random.choice([0.3, 3, 15], 200) * np.sqrt(mean + 1)))
    mean, k = np.append(mean, [5e-324, 1e-200, 3, 1e12, 1e15]), np.append(k, [2, 1, 1e18, 2e12, 7])
    assert_close(stats.poisson_score(mean, k), list(map(oracle.poisson_score, mean, k)))


def test_poisson_edges():
    assert_array_equal(stats.poisson_score([0, 0, 5], [0, 1, 0]), [0, math.inf, 0])
    assert stats.poisson_pvalue(2, 2) == pytest.approx(1 - 3 * math.exp(-2))
    assert stats.poisson_pvalue(2**64, 2**64) == pytest.approx(0.5)


def test_intensity():
    assert stats.intensity(0.01, 100, 8) == pytest.approx(3)
    assert stats.intensity(0.01, 100, 8, multiple=4) == pytest.approx(1)
    assert stats.intensity(5e-324, 1, 1) == 1074
    assert_array_equal(stats.intensity([0.5, 0, 0], 10, [0, 1, 0]), [-math.inf, math.inf, 0])


def test_importing_compiles_nothing_and_leaves_scipy_alone():
    program = """
import sys
from tailsift.kernels.compiler import on_first_compile
with on_first_compile(lambda: sys.exit("compiled")):
    import tailsift.stats
assert not {"numba", "polars", "scipy"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True)
