"""Calls that avoid a quadrature, a bisection or a sort, against their plain definitions."""

import mpmath
import numpy as np
import pytest
import xarray as xr
from scipy import stats

import fastuq as fq
from fastuq._base.messages import Tally
from fastuq._base.parameters import Context
from fastuq._engine import distributions


@pytest.mark.parametrize("standard", ["normal", "logistic"])
def test_moments_when_censored_at_one_bound(isa, standard):
    shape, scale = {"normal": stats.norm, "logistic": stats.logistic}[standard], 0.7
    mu = 1 + scale * np.array([-10, -3, -0.1, 0, 0.1, 3, 40])
    mode, powers = np.maximum(mu, 1), np.arange(1, 5)[:, None]
    nodes, weights = np.polynomial.legendre.leggauss(300)
    expected = (1 - mode) ** powers * shape.cdf(1, mu, scale)
    for low, high in ((1 + 0 * mode, mode), (mode, mode + 80 * scale)):
        x = low + (high - low) * (nodes[:, None] + 1) / 2
        terms = (x - mode) ** powers[:, None] * shape.pdf(x, mu, scale)
        expected += weights @ terms * (high - low) / 2
    above = distributions.Bounded(standard, mu, np.array(scale), 1, np.inf)
    below = distributions.Bounded(standard, -mu, np.array(scale), -np.inf, -1)
    for found in distributions.moments(above), distributions.moments(below) * (-1) ** powers:
        np.testing.assert_allclose(found[:, :-1], expected[:, :-1], 1e-9)
        np.testing.assert_allclose(found[:, -1], expected[:, -1], 0, 1e-11)


@pytest.mark.parametrize("kind", [fq.Normal, fq.Logistic])
@pytest.mark.parametrize("beyond", [-2, 1, 2.9, 3.1, 6, 10, 25])
def test_censored_means_and_spreads_keep_their_digits_far_beyond_the_bound(kind, beyond):
    blueprint = fq.Censored(kind(0.0, 1.0), lower=0)._blueprint
    arrays = dict(zip((p.name for p in blueprint.parameters), ([-beyond], [1]), strict=True))
    view = blueprint.view(Context(1, Tally()), {k: np.array(v, float) for k, v in arrays.items()})
    with mpmath.workdps(60):
        x = mpmath.mpf(beyond)
        if kind is fq.Normal:
            first = mpmath.npdf(x) - x * mpmath.ncdf(-x)
            second = mpmath.ncdf(-x) - x * first
        else:
            first, second = (-k * mpmath.polylog(k, -mpmath.exp(-x)).real for k in (1, 2))
        expected = [float(first), float(second - first**2)]
    mean, spread = view.moments
    np.testing.assert_allclose([mean.item(), spread.item() ** 2], expected, 1e-12)


def test_quantiles_of_an_ensemble_and_a_normal():
    rng = np.random.default_rng(0)
    x, mu = rng.normal(0, 2, (200, 9)).round(1), rng.normal(0, 2, 200)
    x[::3, :2], x[5], mu[7] = np.nan, np.nan, np.nan
    x[8], mu[8] = np.nan, np.nan
    levels = np.array([0.02, 0.31, 0.52, 0.9])
    found = fq.quantile([fq.Samples(x), fq.Normal(mu, 1.5)], levels, weights=[3, 1])

    def cdf(y):
        count = np.isfinite(x).sum(1)
        steps = 3 * (x <= y[..., None]).sum(-1) / np.maximum(count, 1)
        weight = 3 * (count > 0) + np.isfinite(mu)
        return (steps + np.nan_to_num(stats.norm.cdf(y, mu, 1.5))) / np.maximum(weight, 1)

    known = np.arange(200) != 8
    assert np.isnan(found[:, 8]).all()
    assert (cdf(found + 1e-9) >= levels[:, None])[:, known].all()
    assert (cdf(found - 1e-9) < levels[:, None])[:, known].all()


def test_a_long_retention_curve_equals_that_of_a_full_sort():
    rng = np.random.default_rng(1)
    spread = np.maximum(rng.gamma(0.5, size=(2, 80_000)) - 0.1, 0).round(4)
    spread[0, ::50] *= 1e30
    loss, shares = rng.random(spread.shape) + np.tanh(spread), np.arange(1, 11) / 10
    found = fq.diagnostics.retention_curve(loss, spread, fractions=shares, dim=1, weights=None)
    for row in range(2):
        _, group, sizes = np.unique(spread[row], return_inverse=True, return_counts=True)
        means = np.repeat(np.bincount(group, loss[row]) / sizes, sizes)
        expected = [means[: round(share * means.size)].mean() for share in shares]
        np.testing.assert_allclose(found.loss[row], expected, 1e-11)


def test_brier_scores_where_some_points_have_no_members():
    rng = np.random.default_rng(2)
    x, y = rng.normal(size=(300, 6)), rng.normal(size=300)
    x[::4] = np.nan
    report = fq.verify(fq.Samples(x), y, "brier", thresholds=["<0.3"])
    chance, known = (x < 0.3).mean(1), np.isfinite(x[:, 0])
    expected = (chance - (y < 0.3)) ** 2 - chance * (1 - chance) / 5
    np.testing.assert_allclose(report.brier, expected[known].mean(), 1e-12)
    assert report.brier_count.sum() == known.sum()


def test_a_climatology_may_hold_its_quantiles_beside_its_mean():
    members = xr.DataArray([[1.0, 2, 3, 4]], dims=("x", "member"), name="t2m")
    quantiles = xr.DataArray([[1.5, 3.5]], {"quantile": [1 / 3, 2 / 3]}, ("x", "quantile"))
    climatology = xr.Dataset({"t2m": quantiles.mean("quantile"), "t2m_quantile": quantiles})
    for forecast in members, members.to_dataset():
        found = fq.probability(fq.Samples(forecast), event="terciles", climatology=climatology)
        found = found if isinstance(found, xr.DataArray) else found.to_dataarray()
        np.testing.assert_allclose(found.squeeze(), [0.25, 0.25])


def test_quantiles_of_distributions_of_different_types():
    mu, levels = np.array([-3.0, 0.5, 8.0]), np.array([0.01, 0.4, 0.97])
    found = fq.quantile([fq.Normal(mu, 2), fq.Logistic(0, 0.5)], levels, weights=[1, 3])
    reached = (stats.norm.cdf(found, mu, 2) + 3 * stats.logistic.cdf(found, 0, 0.5)) / 4
    np.testing.assert_allclose(reached, np.broadcast_to(levels[:, None], (3, 3)), 1e-12)


def test_the_ends_of_an_ensemble_beside_a_bounded_distribution():
    models = [fq.Samples([[1.0, 9.0], [1.0, 2.0]]), fq.Truncated(fq.Normal(np.zeros(2), 1), 0, 5)]
    np.testing.assert_array_equal(fq.quantile(models, [0.0, 1.0]), [[0, 0], [9, 5]])
