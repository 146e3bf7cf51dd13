"""Calibrated members in the raw rank order."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import fastuq as fq
from fastuq.postprocess import couple
from tests.postprocess import histories


def test_members_are_quantiles_in_the_raw_order():
    raw = np.array([[3.0, 1.0, 2.0, 7.0], [0.0, np.nan, -1.0, 4.0], [np.nan] * 4])
    mu = np.array([10.0, 20.0, 30.0])
    levels = [[5 / 8, 1 / 8, 3 / 8, 7 / 8], [3 / 6, np.nan, 1 / 6, 5 / 6], [np.nan] * 4]
    expected = stats.norm.ppf(levels, mu[:, None], 2)
    members = couple(fq.Normal(mu, 2.0), fq.Samples(raw))
    np.testing.assert_allclose(members.values, expected)
    assert members.fair is False
    np.testing.assert_allclose(couple(fq.Normal(mu, 2.0), fq.Samples(raw.T, 0)).values, expected.T)


def test_labels_are_matched_and_kept():
    x, y = histories.temperature(days=5)
    members = couple(fq.Normal(y[:, ::-1].T, 1.0), fq.Samples(x.T)).values
    assert (members.name, members.dims, members.units) == ("t2m", x.T.dims, "K")
    xr.testing.assert_allclose(members.mean("member"), y.T)
    np.testing.assert_array_equal(members.T.argsort(), x.argsort())
    both = couple(fq.Normal(y.to_dataset(), 1.0), fq.Samples(x.T.to_dataset()))
    xr.testing.assert_equal(both.values.t2m, members)


def test_a_forecast_may_have_members_of_its_own():
    x, _ = histories.temperature(days=5)
    other, _ = histories.temperature(days=5, members=30, seed=1)
    members = couple(fq.Samples(other), fq.Samples(x)).values
    expected = np.quantile(other, (np.arange(8) + 0.5) / 8, axis=-1)
    np.testing.assert_allclose(np.sort(members), np.moveaxis(expected, 0, -1))


def test_ties_are_broken_evenly_by_the_seed_and_the_labels_alone():
    x, y = histories.temperature(days=250)
    dry, forecast = xr.zeros_like(x), fq.Normal(y, 1.0)
    members = couple(forecast, fq.Samples(dry)).values
    wettest = np.bincount(members.values.argmax(-1).ravel())
    assert stats.chisquare(wettest).pvalue > 0.01
    assert (couple(forecast, fq.Samples(dry), seed=1).values != members).mean() > 0.8
    lazy = couple(forecast, fq.Samples(dry.chunk(time=60, member=3))).values
    assert lazy.chunks
    xr.testing.assert_identical(lazy.compute(), members)
    for where in ({"time": slice(9, 20), "station": [2, 0]}, {"time": 3}):
        part = couple(fq.Normal(y[where], 1.0), fq.Samples(dry[where])).values
        xr.testing.assert_identical(part, members[where])


def test_refusals():
    x, y = histories.temperature(days=5)
    with pytest.raises(TypeError, match="raw must be the ensemble"):
        couple(fq.Normal(y, 1.0), x)
    with pytest.raises(TypeError, match="forecast must be a distribution"):
        couple(y, fq.Samples(x))
    with pytest.raises(ValueError, match="equal weight"):
        couple(fq.Normal(y, 1.0), fq.Samples(x, weights=np.arange(8)))
    with pytest.raises(ValueError, match="refit"):
        couple(fq.Normal(y.expand_dims(refit=2), 1.0), fq.Samples(x))
    with pytest.raises(ValueError, match="does not broadcast"):
        couple(fq.Normal(y.values[:3], 1.0), fq.Samples(x.values))


@pytest.mark.parametrize("members", [1, 7, 25, 600])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("axis", [0, 1])
def test_every_route_gives_the_quantiles_in_the_raw_order(members, dtype, axis):
    rng = np.random.default_rng(members)
    raw = np.maximum(rng.normal(size=(70, members)), 0).astype(dtype)
    raw[rng.random(raw.shape) < 0.1] = np.nan
    mu, scale = rng.normal(size=(70, 1)), rng.uniform(0.5, 2, (70, 1))
    mu[3], count = np.nan, (raw == raw).sum(axis=1, keepdims=True)
    levels = (np.arange(members) + 0.5) / np.where(np.arange(members) < count, count, np.nan)
    normal, logistic = (kind(mu[:, 0], scale[:, 0]) for kind in (fq.Normal, fq.Logistic))
    for forecast, expected in [
        (normal, stats.norm.ppf(levels, mu, scale)),
        (
            fq.Squared(fq.Censored(logistic, 0, 3)),
            stats.logistic.ppf(levels, mu, scale).clip(0, 3) ** 2,
        ),
        (fq.Truncated(normal, 0), stats.truncnorm.ppf(levels, -mu / scale, np.inf, mu, scale)),
    ]:
        stored = fq.Samples(np.ascontiguousarray(np.moveaxis(raw, 1, axis)), axis)
        found = np.moveaxis(couple(forecast, stored).values, axis, 1)
        in_raw_order = np.take_along_axis(found, np.lexsort((found, raw)), 1)
        np.testing.assert_allclose(in_raw_order, expected, atol=1e-9)


def test_ties_fall_alike_by_counting_and_by_sorting(monkeypatch):
    x, y = histories.rain(days=20)
    counted = couple(fq.Normal(y, 1.0), fq.Samples(x), seed=3).values
    monkeypatch.setattr("fastuq._engine.coupling._MOST_MEMBERS", 0)
    xr.testing.assert_allclose(couple(fq.Normal(y, 1.0), fq.Samples(x), seed=3).values, counted)
