"""Sums by cell in C, against exactly rounded sums."""

import math

import numpy as np
import pytest

from fastuq._engine.cell_sums import CellRuns


@pytest.mark.parametrize("longest", [1, 7, 40, 5000])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_weighted_sums(isa, longest, dtype):
    rng = np.random.default_rng(longest)
    index = np.repeat(rng.integers(5, size=30), rng.integers(1, longest + 1, 30))
    weights = rng.random(index.size) * (rng.random(index.size) > 0.2)
    terms = rng.random((index.size, 2)).astype(dtype).T
    terms[0, weights == 0], terms[1, weights == 0] = np.nan, np.inf
    used = [(index == cell) & (weights > 0) for cell in range(6)]
    expected = [[math.fsum(row[at] * weights[at]) for at in used] for row in terms]
    np.testing.assert_allclose(CellRuns(index, 6).sums(terms, weights), expected, rtol=1e-14)


def test_plain_sums_count_booleans_and_keep_infinities(isa):
    runs = CellRuns(np.array([2, 2, 0, 2], np.int32), 3)
    assert runs.sums(np.array([True, True, False, True])).tolist() == [0, 0, 3]
    assert runs.sums(np.array([1, -np.inf, 5, 2])).tolist() == [5, 0, -np.inf]


def test_no_points():
    assert CellRuns(np.zeros(0, int), 2).sums(np.zeros((1, 0))).tolist() == [[0, 0]]


def test_what_would_take_c_out_of_bounds_is_refused():
    for cell in (-1, 3):
        with pytest.raises(ValueError, match="not one of the 3 cells"):
            CellRuns(np.array([0, cell]), 3)
    for terms, weights in ((np.ones(3), None), (np.ones(2), np.ones(1))):
        with pytest.raises(ValueError, match="must have 2 points"):
            CellRuns(np.array([0, 1]), 3).sums(terms, weights)
