"""Arrays by day of the year, hour or month are looked up by the valid time."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import fastuq as fq
from fastuq._labels.frame import Frame
from fastuq._run.bind import Bound

RNG = np.random.default_rng(0)
STARTS, LEADS = pd.date_range("2023-12-28", periods=6), pd.to_timedelta([12, 24, 36], "h")
COORDS = {"time": STARTS, "step": LEADS, "lat": [10.0, 0.0], "number": range(4)}
MEMBERS = xr.DataArray(RNG.normal(size=(6, 3, 2, 4)), COORDS, name="x")
CLIMATE = xr.DataArray(
    RNG.normal(size=(2, 366, 2)), {"hour": [0, 12], "dayofyear": range(1, 367), "lat": [0.0, 10.0]}
)
VALID = MEMBERS.time + MEMBERS.step
EXPECTED = CLIMATE.sel(hour=VALID.dt.hour, dayofyear=VALID.dt.dayofyear, lat=MEMBERS.lat)


def placed(field, forecast=MEMBERS):
    return np.asarray(Bound(Frame.of(forecast, ["number"])).extra(field, "the climate")[()])


@pytest.mark.parametrize("source", ["memory", "dask", "file"])
def test_a_climatology_meets_the_valid_time(source, tmp_path):
    field = CLIMATE.chunk(dayofyear=100) if source == "dask" else CLIMATE
    if source == "file":
        CLIMATE.to_netcdf(tmp_path / "c.nc")
        field = xr.open_dataarray(tmp_path / "c.nc")
    assert_array_equal(placed(field), EXPECTED)


def test_seasons_and_other_calendars():
    starts = xr.date_range("2001-02-29", periods=2, calendar="360_day", use_cftime=True)
    forecast = MEMBERS.isel(time=[0, 1]).assign_coords(time=starts)
    field = xr.DataArray([1.0, 2.0], {"season": ["MAM", "DJF"]})
    assert placed(field, forecast)[..., 0].tolist() == [[2, 2, 2], [2, 1, 1]]


def test_a_threshold_by_date_gives_one_chance_for_each_point():
    found = fq.probability(fq.Samples(MEMBERS), above=CLIMATE)
    assert_allclose(found, (MEMBERS > EXPECTED).mean("number"))


@pytest.mark.parametrize(
    ("field", "message"),
    [
        (CLIMATE.sel(hour=[0]), "lacks the hour 12, .* valid time 2023-12-28T12:00"),
        (CLIMATE.isel(dayofyear=slice(364)), "lacks the dayofyear 365"),
        (CLIMATE.drop_vars("hour"), "needs a distinct label for each"),
    ],
)
def test_a_date_that_is_lacking_is_named(field, message):
    with pytest.raises(ValueError, match=message):
        placed(field)


def test_a_forecast_without_dates_is_refused():
    with pytest.raises(ValueError, match="has no dates to look it up by"):
        placed(CLIMATE, MEMBERS.drop_vars(["time", "step"]))


def test_an_observation_of_length_one_on_the_member_axis_loses_that_axis():
    x, y = RNG.normal(size=(5, 4)), RNG.normal(size=(5, 1))
    found = fq.conformal.Split("absolute", alpha=0.2).fit(fq.Samples(x, 1), y, dim=0)
    upper = found.predict(fq.Samples(x, 1)).upper
    assert_allclose(upper, x.mean(1) + abs(x.mean(1) - y[:, 0]).max())
