"""EPICSCORE's steps, features and warnings."""

from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import fastuq as fq
from fastuq.conformal import EpicScore
from tests.conformal.cases import archive

SEASON = ("day_of_year_sine", "day_of_year_cosine")


@pytest.fixture
def spy():
    """A model with s | x ~ N(x₀/100, (1 + x₀/100)²), which notes what its copies were fitted on."""

    class Spy:
        seen: ClassVar = []

        def fit(self, X, s):
            self.seen.append((X, s))

        def predict(self, X):
            return fq.Normal(X[:, 0] / 100, 1 + X[:, 0] / 100)

    return Spy()


def test_the_steps_of_the_algorithm(spy):
    x, y = np.arange(330.0), np.random.default_rng(0).normal(size=330) * 5
    calibrator = EpicScore("absolute", model=spy, default_features=False)
    calibrator.fit(np.zeros(330), y, dim=0, features=x[:, None])
    ((X, s),) = spy.seen
    first = X[:, 0].astype(int)
    second = np.setdiff1d(np.arange(330), first)
    assert (len(first), len(second)) == (231, 99)
    assert_array_equal(s, np.abs(y[first]))
    z = np.sort((np.abs(y) - x / 100)[second] / (1 + x[second] / 100))[89]
    assert_allclose(calibrator.predict(7.0, features=[200]), [7 - (2 + 3 * z), 7 + (2 + 3 * z)])


@pytest.mark.parametrize(("holdout", "held"), [(None, 1000), (0.07, 280), (50, 50)])
def test_pooled_points_are_split_by_case(spy, holdout, held):
    case, zeros = np.arange(4000.0), np.zeros((3, 4000))
    calibrator = EpicScore(model=spy, holdout=holdout, default_features=False)
    calibrator.fit(zeros, zeros, dim=1, pool=0, features=case[:, None])
    assert_array_equal(np.unique(spy.seen[0][0], return_counts=True)[1], [3] * (4000 - held))
    assert calibrator.counts == 3 * held


def test_default_features(spy):
    members, obs = archive(365)
    members = members.isel(step=1, lat=0, lon=0)
    calibrator = EpicScore(model=spy).fit(fq.Samples(members), obs, dim="time")
    X, mean = spy.seen[0][0], members.mean("number").values
    rows = np.abs(X[:, :1] - mean).argmin(axis=1)
    angle = 2 * np.pi * (rows + 2) / 366
    assert calibrator.feature_names == ("mean", "spread", *SEASON)
    assert_allclose(X[:, 1], members.std("number", ddof=1)[rows])
    assert_allclose(X[:, 2:], np.c_[np.sin(angle), np.cos(angle)], atol=0.02)
    with pytest.raises(ValueError, match="has no date"):
        calibrator.predict(fq.Samples(members.isel(time=0, drop=True)))


@pytest.mark.parametrize("days", [30, 90])
def test_short_windows_warn_and_have_no_season(days):
    members, obs = archive(days)
    with pytest.warns(RuntimeWarning) as caught:
        calibrator = EpicScore("signed").fit(fq.Samples(members), obs, dim="time")
    assert any("use Split, or pool" in str(warning.message) for warning in caught)
    assert calibrator.feature_names == ("mean", "spread")
    assert np.isinf(calibrator.predict(fq.Samples(members)).upper).all() == (days == 30)
    pooled = EpicScore().fit(fq.Samples(members), obs, dim="time", pool=("lat", "lon"))
    assert pooled.feature_names == ("mean", "spread")


def test_a_new_station_gets_no_season_and_an_empty_one_no_interval(spy):
    members, obs = archive(800)
    members, obs = members.isel(step=0, lat=0), obs.isel(lat=0).copy()
    obs[:550, 1] = obs[:, 2] = obs[3:, 3] = np.nan
    with pytest.warns(RuntimeWarning):
        EpicScore(model=spy).fit(fq.Samples(members), obs, dim="time")
    assert [X[:, 2:].any() for X, _ in spy.seen[:2]] == [True, False]
    with pytest.warns(RuntimeWarning):
        calibrator = EpicScore().fit(fq.Samples(members), obs, dim="time")
    upper = calibrator.predict(fq.Samples(members[0])).upper
    assert np.isfinite(upper[:2]).all()
    assert_array_equal(upper[2:], [np.nan, np.inf])


def test_features_are_matched_by_name_and_label():
    members, obs = archive()
    ensemble, rng = fq.Samples(members), np.random.default_rng(1)
    features = xr.Dataset(
        {"a": members.isel(number=0, drop=True), "height": obs[0].drop_vars("time")}
    )
    features["b"] = "time", rng.normal(size=400)
    calibrator = EpicScore().fit(ensemble, obs, dim="time", pool="lon", features=features)
    expected = calibrator.predict(ensemble, features=features)
    shuffled = features[["b", "height", "a"]].isel(lat=[2, 0, 1], time=rng.permutation(400))
    found = calibrator.predict(fq.Samples(members[5:9]), features=shuffled.chunk(time=200))
    xr.testing.assert_identical(found.compute(), expected.isel(time=slice(5, 9)))
    with pytest.raises(ValueError, match=r"\['a', 'height', 'b'\], not \['a'\]"):
        calibrator.predict(ensemble, features=features[["a"]])


def test_a_table_of_features():
    rng = np.random.default_rng(2)
    table = pd.DataFrame(rng.uniform(size=(300, 2)), columns=["u", "v"])
    y, zeros = table.u * rng.normal(size=300), np.zeros(300)
    named = EpicScore().fit(zeros, y, dim=0, features=table)
    plain = EpicScore().fit(zeros, y, dim=0, features=table.to_numpy())
    table.loc[0, "u"] = np.nan
    found = named.predict(zeros, features=table[["v", "u"]])
    assert_array_equal(found, plain.predict(zeros, features=table.to_numpy()))
    assert np.isnan(found.lower).tolist() == [True] + [False] * 299


def test_a_tables_dates_are_labels_beside_a_labelled_forecast():
    members, obs = (data.isel(lat=0, lon=0) for data in archive())
    ensemble, table = fq.Samples(members), obs.to_dataframe("y")[["y"]] ** 2
    calibrator = EpicScore().fit(ensemble, obs, dim="time", features=table[::-1])
    found = calibrator.predict(ensemble, features=xr.Dataset({"y": obs**2}))
    xr.testing.assert_identical(found, calibrator.predict(ensemble, features=table[::-1]))


def test_slow_models_say_to_pool_before_any_work():
    zeros = np.zeros((300, 1000))
    with pytest.raises(ValueError, match="pool"):
        EpicScore(model="gp").fit(zeros, zeros, dim=0)


def test_a_model_that_returns_something_else(spy):
    type(spy).predict = lambda self, X: X[:, 0]
    with pytest.raises(TypeError, match="Normal or a NormalMixture"):
        EpicScore(model=spy).fit(np.zeros(300), np.zeros(300), dim=0)
