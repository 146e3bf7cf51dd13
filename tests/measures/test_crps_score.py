"""The CRPS's own loop, and the networks that it sorts by, against the sum over pairs."""

import re
from pathlib import Path

import numpy as np
import pytest

import fastuq as fq
from fastuq._engine.member_statistics import member_statistics
from tools import write_networks

BOUNDS = {np.float32: 1e-5, np.float64: 1e-12}


def by_pairs(x, y, weights=1.0, fair=1.0):
    """The CRPS of x (point, member) in extended precision, and the mean distance from y."""
    w = np.where(np.isnan(x), 0, weights).astype(np.longdouble)
    w /= w.sum(1, keepdims=True)
    d = np.nan_to_num(x.astype(np.longdouble) - y[:, None])
    both = w[:, :, None] * w[:, None] * (1 - np.eye(x.shape[1]))
    pairs = (both * np.abs(d[:, :, None] - d[:, None])).sum((1, 2)) / 2
    distance = (w * np.abs(d)).sum(1)
    return distance - pairs * (1 + fair * (w**2).sum(1) / both.sum((1, 2))), distance


def check(found, expected, bound):
    crps, distance = expected
    assert (abs(found - crps) <= bound * distance).all()


def ensemble(members, points=19, seed=0):
    """Members first in memory, with gaps at every third point."""
    rng = np.random.default_rng([members, seed])
    x = rng.normal(size=(members, points)).T
    x[::3, 2:][rng.random(x[::3, 2:].shape) < 0.3] = np.nan
    return x, 1.5 * rng.normal(size=points)


@pytest.mark.parametrize("dtype", BOUNDS)
def test_every_member_count(isa, dtype):
    for members in [*range(2, 70), 127, 130]:
        x, y = (array.astype(dtype) for array in ensemble(members))
        check(fq.score(fq.Samples(x, fair=0.3), y), by_pairs(x, y, fair=0.3), BOUNDS[dtype])


@pytest.mark.parametrize("dtype", [*BOUNDS, np.float16])
@pytest.mark.parametrize("weights", [None, 1 + np.arange(50.0)])
def test_a_point_is_scored_alike_wherever_it_stands(isa, dtype, weights):
    x, y = (array.astype(dtype) for array in ensemble(50, 99))
    together = fq.score(fq.Samples(x, weights=weights), y)
    whole = np.arange(99) % 3 > 0
    apart = fq.score(fq.Samples(x[whole].copy("C"), weights=weights), y[whole])
    np.testing.assert_array_equal(apart, together[whole])


@pytest.mark.parametrize("dtype", BOUNDS)
@pytest.mark.parametrize("members", [2, 7, 50, 128, 129])
def test_member_weights(isa, dtype, members):
    x, y = ensemble(members)
    rng = np.random.default_rng(1)
    dominant = np.where(np.arange(members) == 1, 1, 1e-7)
    outlier = x.copy()
    outlier[:, 0] = -1e6
    for weights in (rng.uniform(0.1, 1, x.shape), dominant, np.full(members, 1e12)):
        for values, obs in [(x, y), (x + 1e5, y + 1e5), (x, y + 1e4), (outlier, y)]:
            values, obs, weights = (array.astype(dtype) for array in (values, obs, weights))
            found = fq.score(fq.Samples(values, weights=weights), obs)
            crps, distance = by_pairs(values, obs, weights)
            check(found, (crps, np.maximum(distance, distance - crps)), BOUNDS[dtype])


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["f2", "f4", "i1", "u1", "i2", "u2"])
@pytest.mark.parametrize("members", [5, 51, 70])
def test_narrow_members_keep_the_accuracy_of_float64(isa, members, dtype, order):
    x, y = (100 + 5 * array for array in ensemble(members, 35))
    x = (x if dtype[0] == "f" else np.nan_to_num(x, nan=90)).astype(dtype, order)
    for obs in (y, x[:, 0] + np.float64(1e-9), 1e300 * y):
        found = fq.score(fq.Samples(x, fair=0.5), obs)
        assert found.dtype == np.float64
        check(found, by_pairs(x, obs, fair=0.5), 1e-12)


def test_narrow_members_are_screened_like_any(isa):
    x, y = ensemble(9)
    x = x.astype(np.float32)
    x[1], x[2, 1:], x[4, 0], x[5, 0], y[7], y[8] = np.nan, np.nan, np.inf, -np.inf, np.nan, np.inf
    with pytest.warns(RuntimeWarning) as caught:
        found = fq.score(fq.Samples(x), y)
    np.testing.assert_array_equal(np.flatnonzero(np.isnan(found)), [1, 2, 4, 5, 7, 8])
    said = " ".join(str(warning.message) for warning in caught)
    assert re.search("one sample", said) and "obs" in said and "values" in said


def test_every_float16_is_read_exactly(isa):
    every = np.arange(2**16, dtype=np.uint16).view(np.float16)
    for values in (every, every[::-1]):  # By vectors, and one at a time.
        found = member_statistics(values[:, None], ["mean"])
        np.testing.assert_array_equal(found["mean"], np.where(np.isinf(values), np.nan, values))
        assert found.infinite == 2


def test_the_networks_are_those_that_their_generator_writes():
    header = Path(__file__).parents[2] / "csrc" / "simd" / "networks.h"
    assert header.read_text() == write_networks.source()
