"""Hindcasts from fits that leave out a fold. test_defaults.py compares them with separate fits."""

import numpy as np
import pytest
import xarray as xr

import fastuq as fq
from fastuq import postprocess
from fastuq.postprocess import Emos
from tests.postprocess import histories

X, Y = histories.rain(days=90, start="2019-11-15")


def deciles(forecast):
    return fq.quantile(forecast, [0.1, 0.9])


def test_folds_by_name_on_dask_and_for_a_dataset():
    expected = deciles(Emos().cross_predict(fq.Samples(X), Y, dim="time", folds=X.time.dt.year))
    for members in (X, X.chunk(time=20)):
        found = Emos().cross_predict(fq.Samples(members), Y, dim="time", folds="time.year")
        xr.testing.assert_allclose(deciles(found), expected)
    both = fq.Samples(xr.Dataset({"tp": X, "sf": X}))
    found = Emos().cross_predict(both, Y.rename(None), dim="time", folds="time.year")
    np.testing.assert_allclose(deciles(found).sf, expected)
    assert (
        fq.verify(
            {"fit": found, "raw": both}, xr.Dataset({"tp": Y, "sf": Y}), reference="raw"
        ).tp_crps_skill[0]
        > 0
    )


def test_blocks_are_consecutive_in_time_whatever_the_order_of_the_cases():
    shuffled = X[np.random.default_rng(0).permutation(90)]
    found, expected = (Emos().cross_predict(fq.Samples(x), Y, dim="time") for x in (shuffled, X))
    xr.testing.assert_allclose(
        deciles(found).sortby("time"), deciles(expected), rtol=0.01, atol=0.01
    )


def test_a_pooled_fit_can_leave_out_each_station():
    model, given = Emos("logistic", transform="sqrt"), {"dim": "time", "pool": "station"}
    found = model.cross_predict(fq.Samples(X), Y, folds="station", **given)
    expected = model.fit(fq.Samples(X[:, 1:]), Y, **given).predict(fq.Samples(X[:, :1]))
    xr.testing.assert_allclose(deciles(found)[:, :, :1], deciles(expected), atol=1e-3)


@pytest.mark.parametrize("folds", [3, "time.year"])
def test_a_saved_model_gives_each_batch_its_part_of_the_whole(folds, tmp_path):
    Emos()._cross_validated(folds).fit(fq.Samples(X), Y, dim="time").save(tmp_path / "folds.nc")
    model, batch = postprocess.load(tmp_path / "folds.nc"), {"time": slice(40, 70), "station": [2]}
    located = model._locate(fq.Samples(X))
    own = model._at({key: at.isel(batch, missing_dims="ignore") for key, at in located.items()})
    whole = Emos().cross_predict(fq.Samples(X), Y, dim="time", folds=folds)
    xr.testing.assert_identical(deciles(own.predict(fq.Samples(X[batch]))), deciles(whole)[batch])


def test_a_station_that_has_cases_in_one_fold_alone_is_nan_there():
    y = Y.where((Y.station != "s0") | (Y.time.dt.year == 2020))
    with pytest.warns(RuntimeWarning, match="1 of 8 fit.s. have too few cases.*smaller folds"):
        found = deciles(Emos().cross_predict(fq.Samples(X), y, dim="time", folds="time.year"))
    assert (found.isnull() == ((X.station == "s0") & (X.time.dt.year == 2020))).all()
