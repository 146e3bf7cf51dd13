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


def scattered_cells(rng, points):
    """Runs of 1 to 60 points, in 4 cells, and weights of which a fifth are 0."""
    index = np.repeat(rng.integers(4, size=points), rng.integers(1, 60, points))[:points]
    return index, rng.random(points) * (rng.random(points) > 0.2)


@pytest.mark.parametrize("counted", [True, False])
def test_event_sums(isa, counted):
    rng = np.random.default_rng(1)
    index, weights = scattered_cells(rng, 500)
    counts, happened = rng.integers(21, size=(3, 500)), rng.random((3, 500)) < 0.3
    chances = counts / 20 if counted else np.where(weights > 0, rng.random((3, 500)), np.nan)
    expected = np.zeros((3, 2, 3, 21, 4))
    for event, point in np.ndindex(3, 500):
        if weight := weights[point]:
            chance = chances[event, point]
            place = int(happened[event, point]), event, round(20 * chance), index[point]
            expected[:, *place] += 1, weight, weight * chance
    found = CellRuns(index, 4).event_sums(counts if counted else chances, happened, weights, 20)
    np.testing.assert_allclose(found, expected, 1e-13)


@pytest.mark.parametrize("size", [1, 2, 25, 70])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
def test_crps_bin_sums(isa, size, dtype):
    rng = np.random.default_rng(size)
    index, weights = scattered_cells(rng, 300)
    x, y = (rng.integers(-9, 9, shape).astype(dtype) for shape in ((300, size), 300))
    edges = np.sort(np.c_[x, np.minimum(x.min(1), y), np.maximum(x.max(1), y)]).T.astype(float)
    cut = np.clip(y, edges[:-1], edges[1:])
    rows = [np.r_[cut - edges[:-1], [y > x.max(1)]], np.r_[edges[1:] - cut, [y < x.min(1)]]]
    expected = (np.array(rows) * weights) @ (index[:, None] == np.arange(4))
    for members in (x.T, x.T.copy()):
        found = CellRuns(index, 4).crps_bin_sums(members, y, weights)
        np.testing.assert_allclose(found, expected, 1e-13)
