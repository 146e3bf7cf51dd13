"""The selection kernel against a full sort."""

import numpy as np
import pytest

from fastuq._engine.order_statistics import error_statistics, order_statistics


def ranks_and_expected(values, shares):
    n = values.shape[-1]
    ranks = np.array([np.ceil(share * np.arange(1, n + 2)) for share in shares]).astype(int)
    count = (~np.isnan(values)).sum(-1)
    edge = np.full((len(values), 1), np.inf)
    ordered = np.hstack([-edge, np.sort(np.where(np.isnan(values), np.inf, values)), edge])
    return ranks, np.take_along_axis(ordered, ranks[:, count].T, 1).T, count


@pytest.mark.parametrize("shares", [(0.9,), (0, 0.05, 0.5, 1)])
@pytest.mark.parametrize("n", [1, 5, 64, 65, 365, 4097])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_order_statistics(isa, dtype, n, shares):
    rng = np.random.default_rng(n)
    values = rng.normal(size=(n, 37)).round(2).astype(dtype).T
    values[rng.random(values.shape) < 0.1] = np.nan
    ranks, expected, count = ranks_and_expected(values, shares)
    selected, counted = order_statistics(values, ranks)
    np.testing.assert_array_equal(selected, expected)
    np.testing.assert_array_equal(counted, count)


@pytest.mark.parametrize("shares", [(0.9,), (0.5, 0.9)])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("missing", [0, 1e-4, 0.1])
@pytest.mark.parametrize("digits", [1, 7])
def test_errors_are_exact_though_float32_differences_round(isa, digits, missing, order, shares):
    rng = np.random.default_rng(0)
    a, b = (x.round(digits).astype(np.float32, order) for x in rng.normal(size=(2, 300, 200)))
    a[rng.random(a.shape) < missing] = np.nan
    ranks, expected, count = ranks_and_expected(np.abs(a.astype(float) - b), shares)
    selected, counted = error_statistics(a, b, ranks)
    np.testing.assert_array_equal(selected, expected)
    np.testing.assert_array_equal(counted, count)
    b[7, 3] = np.inf
    assert error_statistics(a, b, ranks) is None
    a[7, 3] = np.inf
    assert error_statistics(a, b, ranks) is None


def test_a_selected_zero_is_positive(isa):
    selected, _ = order_statistics(np.zeros((20, 9), np.float32), np.full((1, 10), 5))
    assert not np.signbit(selected).any()
