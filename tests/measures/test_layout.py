"""Axis order, strides and broadcasting change nothing, and cost no copy of the input."""

import itertools
import tracemalloc

import numpy as np
import pytest

import fastuq as fq
from tests.measures.cases import KERNEL_RULES

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(5, 19, 3, 4)), RNG.normal(size=(5, 19, 3))


def layouts(x):
    """The same values in other arrangements of memory."""
    yield np.asfortranarray(x)
    yield np.flip(np.flip(x).copy())
    yield np.repeat(x, 3, axis=-1)[..., ::3]
    yield np.moveaxis(np.moveaxis(x, -1, 0).copy(), 0, -1)
    yield np.pad(x, 1)[(slice(1, -1),) * x.ndim]
    yield x.astype(x.dtype.newbyteorder())
    packed = np.zeros(x.shape, [("flag", "u1"), ("value", x.dtype)])
    packed["value"] = x
    yield packed["value"]
    yield np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)


def results(x, y, rule):
    found = [
        fq.score(fq.Samples(x), y, rule),
        fq.score(fq.Samples(x), y, rule, vector_dims=2),
        fq.score(fq.Samples(x), y, rule, vector_dims=(0, 1)),
        fq.decompose(fq.Samples(x), 2, rule),
        fq.decompose(fq.Normal(x, np.abs(y)[..., None]), 3, rule),
    ]
    return np.concatenate([np.ravel(each) for each in found])


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("name", KERNEL_RULES)
def test_memory_layouts(name, dtype, isa):
    x, y, rule = X.astype(dtype), Y.astype(dtype), KERNEL_RULES[name].public
    expected, tolerance = results(x, y, rule), 1e-12 if dtype is np.float64 else 1e-5
    for other_x, other_y in zip(layouts(x), layouts(y), strict=True):
        found = results(other_x, other_y, rule)
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)
        np.testing.assert_array_equal(other_x, X.astype(dtype))


def test_every_axis_order(isa):
    expected = fq.decompose(fq.Samples(X), 2).total
    for order in itertools.permutations(range(4)):
        x = X.transpose(order).copy()
        found = fq.decompose(fq.Samples(x, order.index(3)), order.index(2)).total
        in_order = found if order.index(0) < order.index(1) else found.T
        np.testing.assert_allclose(in_order, expected, rtol=1e-12)


@pytest.mark.parametrize("name", KERNEL_RULES)
def test_broadcasting(name, isa):
    rule = KERNEL_RULES[name].public
    for x, y in [(X, Y[0]), (X[:, :1], Y[:1]), (X[0, 0, 0], Y), (X, Y[0, 0, 0])]:
        full = np.broadcast_to(x, X.shape).copy(), np.broadcast_to(y, Y.shape).copy()
        expected = fq.score(fq.Samples(full[0]), full[1], rule)
        np.testing.assert_allclose(fq.score(fq.Samples(x), y, rule), expected, atol=1e-13)
    found = fq.decompose(fq.Normal(X, 0.5), 3, rule)
    expected = fq.decompose(fq.Normal(X, np.full_like(X, 0.5)), 3, rule)
    np.testing.assert_allclose(found, expected, rtol=1e-12)


CUTS = {
    "cropped": np.s_[..., 1:, :, 3:],
    "reversed": np.s_[..., ::-1, ::-1, :],
    "short runs": np.s_[..., ::2, :2],
}


@pytest.mark.parametrize("cut", CUTS.values(), ids=CUTS)
@pytest.mark.parametrize("points", [1, 11])
def test_vectors_whose_axes_do_not_merge(cut, points, isa):
    rng, axes = np.random.default_rng(1), (2, 3, 4)
    x, y = rng.normal(size=(points, 4, 5, 14, 23)), rng.normal(size=(points, 5, 14, 23))
    x[:, :, 2, 2, :5] = y[:, 2, 2, :5] = np.nan
    x, y = x[cut], y[cut]
    squares = np.nansum((x[:, :, None] - x[:, None]) ** 2, axis=(3, 4, 5))
    energy = np.sqrt(np.nansum((x - y[:, None]) ** 2, axes)).mean(1)
    energy -= np.sqrt(squares).sum((1, 2)) / 24
    np.testing.assert_allclose(fq.score(fq.Samples(x, 1), y, vector_dims=axes), energy, rtol=1e-12)
    marginal = np.nansum(np.abs(x[:, :, None] - x[:, None]), axis=(1, 2, 3, 4, 5)) / 24
    found = fq.entropy(fq.Samples(x, 1), fq.Marginal("crps"), vector_dims=axes)
    np.testing.assert_allclose(found, marginal, rtol=1e-12)
    found = fq.decompose(fq.Normal(x, 1.0), 1, "squared_error", vector_dims=axes).epistemic
    np.testing.assert_allclose(found, squares.mean((1, 2)), rtol=1e-12)


def test_no_points_give_no_results(isa):
    assert fq.score(fq.Samples(X[:, :0]), Y[:, :0]).shape == (5, 0, 3)
    assert fq.decompose(fq.Normal(X[:0], 1.0), 3).total.shape == (0, 19, 3)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int16])
@pytest.mark.parametrize("vector_dims", [None, (2, 3), (1, 2, 3)], ids=["no", "many", "one"])
def test_a_strided_input_is_not_copied(dtype, vector_dims):
    x = np.ones((50, 30, 20, 1200), dtype)[:, :, ::-1, ::2]
    tracemalloc.start()
    try:
        fq.entropy(fq.Samples(x, 0), vector_dims=vector_dims, threads=1)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < x.nbytes / 2
