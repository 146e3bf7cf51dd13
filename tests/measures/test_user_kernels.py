"""Kernels that users write."""

import math
import types

import numba
import numpy as np
import pytest
import xarray as xr

import fastuq as fq

X = np.random.default_rng(0).normal(size=(6, 3, 5, 2))


def distance(x, y):
    return abs(x - y)


DISTANCE = fq.Kernel(distance)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int16])
def test_the_absolute_difference_is_the_crps(dtype):
    ensemble = fq.Samples((100 * X[..., 0]).astype(dtype))
    found, expected = fq.decompose(ensemble, 1, DISTANCE), fq.decompose(ensemble, 1)
    assert found.total.dtype == expected.total.dtype
    np.testing.assert_allclose(found, expected, atol=1e-3 if dtype is np.float32 else 1e-10)


def test_a_compiled_closure_of_two_vectors():
    gamma = 1.5
    negated = numba.njit(lambda x, y: -math.exp(-((x - y) ** 2).sum() / gamma**2))
    found, expected = (
        fq.decompose(fq.Samples(X, 2), 1, rule, vector_dims=3)
        for rule in (fq.Kernel(negated), fq.GaussianKernel(gamma))
    )
    np.testing.assert_allclose(found, expected, atol=1e-13)


def test_lazy_input_stays_lazy():
    data = xr.DataArray(X[..., 0], dims=("time", "model", "member"))
    lazy = fq.decompose(fq.Samples(data.chunk(time=2)), "model", DISTANCE)
    assert lazy.total.chunks is not None
    np.testing.assert_allclose(lazy.total, fq.decompose(fq.Samples(data), "model").total, 1e-12)


def test_a_similarity_is_an_error_that_says_to_negate_it():
    with pytest.raises(ValueError, match=r"(?i)negate"):
        fq.entropy(fq.Samples(X[..., 0]), fq.Kernel(lambda x, y: math.exp(-((x - y) ** 2))))


def test_a_function_that_will_not_compile_says_why():
    def lookup(x, y):
        return distance(x, y)

    with pytest.raises((TypeError, ValueError), match=r"(?s)compile.*distance"):
        fq.entropy(fq.Samples(X[..., 0]), fq.Kernel(lookup))


def test_a_vector_kernel_must_give_one_number():
    with pytest.raises((TypeError, ValueError), match="number"):
        fq.entropy(fq.Samples(X, 2), fq.Kernel(lambda x, y: np.abs(x - y)), vector_dims=3)


def test_only_a_function_is_a_kernel():
    with pytest.raises(TypeError, match="function"):
        fq.Kernel(3)


def test_a_changed_outside_value_is_not_stale():
    factor, table = 1.0, np.ones(1)

    def scaled(x, y):
        return factor * table[0] * abs(x - y)

    forecast, rule = fq.Samples([0.0, 1.0, 5.0]), fq.Kernel(scaled)
    assert fq.score(forecast, 3.0, rule) == pytest.approx(2 / 3)
    factor = 3.0
    assert fq.score(forecast, 3.0, rule) == pytest.approx(2)
    table[0] = 2.0
    assert fq.score(forecast, 3.0, rule) == pytest.approx(4)


def test_a_changed_module_attribute_is_not_stale():
    settings, inner = types.ModuleType("settings"), types.ModuleType("inner")
    settings.factor, settings.inner, inner.settings, inner.table = 1.0, inner, settings, np.ones(1)
    rule = fq.Kernel(lambda x, y: settings.factor * settings.inner.table[0] * abs(x - y))
    forecast = fq.Samples([0.0, 1.0, 5.0])
    assert fq.score(forecast, 3.0, rule) == pytest.approx(2 / 3)
    settings.factor = 3.0
    assert fq.score(forecast, 3.0, rule) == pytest.approx(2)
    inner.table[0] = 2.0
    assert fq.score(forecast, 3.0, rule) == pytest.approx(4)
