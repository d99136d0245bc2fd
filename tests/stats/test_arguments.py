import inspect
import math
from fractions import Fraction

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from tailsift import stats
from tailsift.kernels import machine_code

FUNCTIONS = [function for name in stats.__all__ if inspect.isfunction(function := getattr(stats, name))]
GOOD = {"p": 0.1, "q": 0.2, "multiple": 2, "mean": 1.5, "k": 3, "count": 3, "df": 3}
GOOD |= {"n": 10, "length": 10, "documents": 10}
NEVER_GOOD = [-1, math.nan, math.inf, 1e30, 10**400, None, "3", 1j, [1, [2]]]
BAD = {"p": [1.01], "q": [1.01], "multiple": [0], "mean": []}


def arguments(function):
    return {name: GOOD[name] for name in inspect.signature(function).parameters}


def results(function, **changes):
    answer = function(**arguments(function) | changes)
    return answer if isinstance(answer, tuple) else (answer,)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_scalars_give_floats_and_arrays_broadcast(function):
    scalars = results(function)
    assert {type(scalar) for scalar in scalars} == {float}
    for name, value in arguments(function).items():
        for shape in [(1,), (2, 3), (0,)]:
            for array, scalar in zip(
                results(function, **{name: np.full(shape, value)}), scalars, strict=True
            ):
                np.testing.assert_allclose(array, np.full(shape, scalar), rtol=1e-14, strict=True)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_bad_argument_is_named(function):
    for name in arguments(function):
        for value in NEVER_GOOD + BAD.get(name, [3.5]):
            with pytest.raises(ValueError, match=f"^{name} must be"):
                results(function, **{name: value})


@pytest.mark.parametrize(
    ("function", "given", "message"),
    [
        (stats.tail_score, (0.1, 5, 6), "k must be at most n, but k is 6.0"),
        (stats.tail_score, ([0.1, 2], 5, 1), "p must be from 0 to 1, but p[1] is 2.0"),
        (stats.tail_score, ([0.1, 0.2], 5, [1, 2, 3]), "the shapes do not broadcast: p (2,), k (3,)"),
        (stats.intensity, (0.1, 0, 0), "n must be at least 1, but n is 0.0"),
        (stats.smooth_idf, ([1, 9], 8), "df must be at most documents, but df[1] is 9.0"),
        (stats.relative_tf, (3, 2), "count must be at most length, but count is 3.0"),
    ],
)
def test_messages(function, given, message):
    with pytest.raises(ValueError, match=r"must be|broadcast") as caught:
        function(*given)
    assert str(caught.value) == message


def test_any_layout_of_array_gives_the_same_scores_from_one_compilation(monkeypatch):
    k = np.arange(12.0).reshape(3, 4)
    expected = np.array([[stats.tail_score(0.25, 20, each) for each in row] for row in k])
    monkeypatch.delattr(machine_code, "link")
    assert_array_equal(stats.tail_score(Fraction(1, 4), np.uint8(20), k), expected)
    assert_array_equal(stats.tail_score(np.float32(0.25), 20, k.T), expected.T)
    assert_array_equal(stats.tail_score(0.25, 20, k[::-1, ::2]), expected[::-1, ::2])
    assert_array_equal(stats.tail_score(0.25, 20, pl.Series([0, 1, 2, 3])), expected[0])
    assert k.flags.writeable
    monkeypatch.undo()
