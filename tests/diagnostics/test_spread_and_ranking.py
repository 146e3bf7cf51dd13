import numpy as np
import pytest
import xarray as xr

import fastuq as fq
from fastuq.diagnostics import most_uncertain, retention_curve, spread_skill
from tests.labels.support import close, field


@pytest.mark.parametrize("lazy", [False, True])
def test_spread_and_error(lazy):
    values, obs = field(time=30, x=2, ens=4, attrs={"units": "K"}), field(1, time=30, x=2)
    result = spread_skill(fq.Samples(values.chunk(7) if lazy else values), obs, dim="time")
    assert bool(result.chunks) == lazy
    spread = np.sqrt(values.var("ens", ddof=1).mean("time") * 5 / 4)
    rmse = np.sqrt(((values.mean("ens") - obs) ** 2).mean("time"))
    close(result.to_dataarray().values, [spread, rmse, spread / rmse, [30, 30]])
    assert (result.spread.units, result.ratio.units) == ("K", "1")


def test_a_calibrated_ensemble_of_two_has_ratio_one():
    draws = np.random.default_rng(0).normal(size=(40_000, 3))
    np.testing.assert_allclose(spread_skill(fq.Samples(draws[:, 1:]), draws[:, 0]).ratio, 1, 0.02)


def test_spread_of_each_type_and_missing_cases():
    close(spread_skill(fq.Normal(0, [3, 3, np.nan]), [2, np.nan, 1]), (3, 2, 1.5, 1))
    close(spread_skill(fq.NormalMixture([-4, 4], 3, 0), 1).spread, 5)
    close(spread_skill(fq.NormalInverseGamma(0, 1, [3, 0.9], 4), 1), (2, 1, 2, 1))
    close(spread_skill(fq.Samples([-1, 1], fair=False), 2), (1, 2, 0.5, 1))
    close(spread_skill(fq.Samples([1, np.nan]), 2), (np.nan, np.nan, np.nan, 0))


def test_classes_of_spread():
    result = spread_skill(fq.Normal(0, [4, 1, 4, 1]), [2, 3, -2, 3], bins=2)
    close(result, ([1, 4], [3, 2], [1 / 3, 2], [2, 2]))
    sigma = xr.DataArray([1, 1], dims="x").chunk(1)
    close(spread_skill(fq.Normal(0, sigma), [1, 7], bins=2).rmse.compute(), [5, 5])


def test_retention_against_sorting():
    loss, uncertainty = field(0, case=200).values, field(1, case=200).values
    curve = retention_curve(loss, uncertainty)
    kept = range(2, 201, 2)
    close(curve.loss, [loss[np.argsort(uncertainty)][:n].mean() for n in kept])
    close(curve.oracle, [np.sort(loss)[:n].mean() for n in kept])
    close(curve.random, np.full(100, loss.mean()))
    close(curve.area, np.mean(curve.loss))


def test_retention_with_ties_weights_and_missing_values():
    fractions = [0.25, 0.5, 1]
    curve = retention_curve([9, 1, 5, 3, np.nan, 7], [1, 0, 1, 2, 0, np.nan], fractions=fractions)
    close(curve.loss, [1, 4, 4.5])
    close(retention_curve([1, 5], [0, np.inf], fractions=fractions, weights=[1, 3]).loss, [1, 3, 4])
    assert np.isnan(retention_curve([np.nan], [1]).loss).all()
    with pytest.raises(ValueError, match="fractions"):
        retention_curve([1], [1], fractions=[0])


def test_retention_by_label():
    loss = field(case=np.arange(10), x=2, attrs={"units": "K"})
    curve = retention_curve(loss.chunk(case=3), loss[::-1].T, dim="case", fractions=[0.3])
    assert curve.loss.dims == ("x", "retained")
    assert curve.loss.units == "K"
    close(curve.loss.compute()[:, 0], np.sort(loss.values, axis=0)[:3].mean(axis=0))


def test_most_uncertain():
    values = np.array([1, np.nan, 5, 3, 5])
    assert most_uncertain(values, 3).tolist() == [2, 4, 3]
    assert most_uncertain(values, 9, exclude=values > 4).tolist() == [3, 0]
    grid = field(lat=[10.0, 20.0], x=3)
    largest = np.sort(grid.values, axis=None)[:-3:-1]
    close(grid.values[most_uncertain(grid.values, 2)], largest)
    chosen = most_uncertain(grid.chunk(1), 2)
    close(chosen, largest)
    close(grid.sel(lat=chosen.lat, x=chosen.x), largest)
    with pytest.raises(TypeError, match="select one of"):
        most_uncertain(grid.to_dataset(name="epistemic"), 1)
