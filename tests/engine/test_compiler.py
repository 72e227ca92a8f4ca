"""Compiled code against the same functions run as Python."""

import math
from typing import NamedTuple

import numba
import numpy as np
import pytest

from tonnage.engine.kernel import helper, inline, kernel


class Inner(NamedTuple):
    __module__ = "tonnage.engine.example"
    grid: np.ndarray
    scale: float


class Outer(NamedTuple):
    __module__ = "tonnage.engine.example"
    inner: Inner
    flags: np.ndarray
    steps: tuple
    is_on: bool
    nothing: None


@inline
def _cell(inner, row, column):
    grid, scale = inner
    return grid[row, column] * scale


@helper
def _ranges(start, stop, step):
    total = 0
    for each in range(stop):
        total += each
    for each in range(start, stop):
        total = total * 3 % 1009 + each
    for each in range(start, stop, step):
        for _ in range(each):
            total += 1
    return total


@kernel
def mixture(outer, narrow, results):
    grid = outer.inner.grid
    for index in range(len(narrow)):
        row, column = narrow[index] % grid.shape[0], -1 - index % grid.shape[1]
        results[index, 0] = _cell(outer.inner, row, column) + grid[row][column]
        results[index, 1] = _ranges(narrow[index], narrow[-index], outer.steps[index % 2])
        results[index, -2] = max(narrow[index], 0.5, grid[-1, 0]) + min(index, narrow[index])
        outer.flags[index] = narrow[index] > 0 and outer.is_on
        results[index, -1] = outer.flags[index] + len(grid[1:]) + grid[:, 1][row]


@pytest.mark.parametrize("dtype", [np.float64, np.int32])
@pytest.mark.parametrize("order", ["C", "F"])
def test_indexing_ranges_and_tuples_give_what_python_gives(dtype, order):
    random = np.random.default_rng(0)
    grid = np.array(random.integers(-50, 50, (5, 3)), dtype, order=order)
    narrow, answers = random.integers(-9, 10, 200).astype(np.int32), []
    for function in (mixture, mixture.py_func):
        outer = Outer(Inner(grid, 0.25), np.zeros(200, bool), (2, -3), True, None)
        function(outer, narrow, results := np.zeros((200, 4)))
        answers.append((results.tolist(), outer.flags.tolist()))
    assert answers[0] == answers[1]


@kernel
def extremes(first, second, third):
    return min(first, second, third), max(first, second, third)


@pytest.mark.parametrize("numbers", [(1.5, math.nan, 2.5), (math.nan, 1.0, 2.0), (0.0, -0.0, 0.0)])
def test_min_and_max_treat_nan_and_zero_as_python_does(numbers):
    assert repr(extremes(*numbers)) == repr((min(numbers), max(numbers)))


def test_the_programs_own_use_of_numba_is_left_alone():
    class Point(NamedTuple):
        x: float
        y: float

    assert numba.typeof(Point(1.0, 2.0)) == numba.types.NamedUniTuple(numba.float64, 2, Point)
