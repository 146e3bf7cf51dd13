"""`decompose(anomalies=)`, against anomalies that xarray makes."""

import numpy as np
import pytest
import xarray as xr

import fastuq as fq
from tests.commands import made


@pytest.fixture
def x():
    values = made.ensemble(days=5, model=[0, 1, 2]) + xr.DataArray([0, 4, 9], dims="model")
    return values.astype(float).transpose("model", "time", ..., "number").rename("t2m")


def less_mean(x, dims=("number", "time")):
    return x - x.mean(dims)


def assert_same(found, expected):
    for name in ("total", "aleatoric", "epistemic"):
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), atol=1e-11)


def test_every_way_to_give_the_models(x):
    x[0, 0, ..., :2] = np.nan
    before = x.copy()
    expected = fq.decompose(fq.Samples(less_mean(x)), "model")
    found = fq.decompose(fq.Samples(x), "model", anomalies=True)
    assert_same(found, expected)
    assert "anomalies" in found.epistemic.attrs
    assert "anomalies" not in expected.epistemic.attrs
    assert_same(fq.decompose(fq.Samples(x.values), 0, anomalies=1), expected)
    models = [x.isel(model=m, drop=True) for m in range(3)]
    assert_same(fq.decompose([fq.Samples(m.values) for m in models], anomalies=0), expected)
    models[1] = models[1].T.isel(time=slice(None, None, -1))
    assert_same(fq.decompose([fq.Samples(m) for m in models], anomalies=True), expected)
    cases = x.drop_vars("time").rename(time="case")
    assert_same(fq.decompose(fq.Samples(cases), "model", anomalies="case"), expected)
    lazy = fq.decompose(fq.Samples(x.chunk(time=2)), "model", anomalies=True)
    assert lazy.total.chunks
    assert_same(lazy, expected)
    both = fq.decompose(fq.Samples(xr.Dataset({"a": x, "b": 2 * x})), "model", anomalies=True)
    np.testing.assert_allclose(both.b_epistemic, 2 * expected.epistemic, atol=1e-11)
    xr.testing.assert_identical(x, before)


def test_weighted_members_and_single_precision(x):
    weights = xr.DataArray(np.arange(x.sizes["number"]) + 1.0, dims="number")
    anomaly = x - x.weighted(weights).mean(["number", "time"])
    found = fq.decompose(fq.Samples(x, weights=weights), "model", anomalies=True)
    assert_same(found, fq.decompose(fq.Samples(anomaly, weights=weights), "model"))
    assert fq.decompose(fq.Samples(x.astype("f4")), "model", anomalies=True).total.dtype == "f4"


def test_a_distribution_moves_and_keeps_its_spread(x):
    mu, sigma = x.mean("number"), x.std("number")
    found = fq.decompose(fq.Normal(mu, sigma), "model", "squared_error", anomalies=True)
    np.testing.assert_allclose(found.epistemic, 2 * less_mean(mu, "time").var("model"))
    np.testing.assert_allclose(found.aleatoric, (sigma**2).mean("model"))


def test_a_climatology_among_the_models(x):
    one = x.isel(model=0, drop=True)
    climate = x.isel(model=2, time=0, drop=True)
    found = fq.decompose([fq.Samples(one), fq.Samples(climate)], anomalies=True)
    models = [fq.Samples(less_mean(one)), fq.Samples(less_mean(climate, "number"))]
    assert_same(found, fq.decompose(models))


def test_refusals(x):
    for forecast, dim, anomalies, words in [
        (fq.Samples(x.isel(time=[0])), "model", True, "several starts"),
        (fq.Samples(x.isel(time=[0])), "model", "time", "several starts"),
        (fq.Samples(x.values), 0, True, "axis number"),
        (fq.Samples(x.values), 0, 0, "members or the models"),
        (fq.Samples(x), "model", "number", "members or the models"),
        (fq.Samples(x), "model", "day", "not one of the dimensions"),
        (fq.Censored(fq.Normal(x.mean("number"), 1), 0), "model", True, "cannot shift"),
    ]:
        with pytest.raises(ValueError, match=words):
            fq.decompose(forecast, dim, anomalies=anomalies)


def test_the_real_seasonal_forecasts(data_dir):
    paths = [data_dir / "nmme" / f"{name}.PRCP.nc" for name in ("CCSM4", "CanSIPSIC3")]
    arrays = [next(iter(fq.open_forecast(path).data_vars.values())).load() for path in paths]
    found = fq.decompose([fq.Samples(each) for each in arrays], anomalies=True)
    assert found.epistemic.astype(float).mean() == pytest.approx(13.115, abs=5e-4)


def test_a_bound_on_anomalies_is_a_difference(x):
    kelvin = fq.Samples(x.assign_attrs(units="K"))
    expected = fq.decompose(
        fq.Samples(less_mean(x).drop_attrs()), "model", fq.ThresholdWeighted("crps", 0.5)
    )
    for bound in (0.5, "0.5 degC", "0.9 degF"):
        rule = fq.ThresholdWeighted("crps", bound)
        assert_same(fq.decompose(kelvin, "model", rule, anomalies=True), expected)
