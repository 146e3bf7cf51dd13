"""Inputs that say what they are in an unusual way are paired rightly, refused or warned of."""

import gzip

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fastuq as fq
from tests.commands.conftest import fastuq  # noqa: F401
from tests.pairing.builders import START, errors, hours, same, series

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")

SITES = xr.Dataset(
    {
        "v": ("n", [1.0, 20.0, 300.0]),
        "lat": ("n", [50.0, 50.2, 50.4]),
        "lon": ("n", [-3.0, -2.9, -2.5]),
        "stid": ("n", [7, 3, 5]),
    }
)


@pytest.mark.parametrize("labels", [["lat", "lon"], ["stid"]])
@pytest.mark.parametrize("through_a_file", [False, True])
def test_places_that_are_stored_as_data_pair_the_sites(tmp_path, labels, through_a_file):
    forecast = SITES[labels].assign(v=SITES.v.expand_dims(member=2))
    obs = SITES[["v", *labels]].isel(n=[2, 0, 1])
    if through_a_file:
        obs.to_netcdf(tmp_path / "obs.nc")
        obs = fq.open_forecast(tmp_path / "obs.nc")
    same(fq.score(fq.Samples(forecast), obs).v, [0, 0, 0])


def test_a_track_and_a_gauge_stay_fields(tmp_path):
    data = SITES.rename(n="time").drop_vars("stid").assign(gauge=("n", [1.5, 2.5]))
    data.to_netcdf(tmp_path / "track.nc")
    assert set(fq.open_forecast(tmp_path / "track.nc")) == {"v", "lat", "lon", "gauge"}


def test_near_sites_in_another_order_are_doubted():
    obs = SITES.set_coords(["lat", "lon"]).v.assign_coords(n=range(3))
    at_grid_points = obs.assign_coords(lat=obs.lat + 0.01)
    same(errors(at_grid_points, obs), [0, 0, 0])
    with pytest.warns(RuntimeWarning, match="2 of these lie much nearer to another"):
        errors(at_grid_points, obs[[1, 0, 2]].assign_coords(n=range(3)))


def test_identifiers_padded_to_one_width_match():
    forecast = series([1, 2], "station", station=np.array([b"AB  ", b"CDEF"]))
    same(errors(forecast, series([2, 1], "station", station=["CDEF", "AB"])), [0, 0])


@pytest.mark.parametrize(
    ("name", "title"), [("fh", ""), ("forecast_time", ""), ("tau", "Forecast lead time")]
)
def test_other_words_for_a_lead_are_not_scored_at_the_start(name, title):
    forecast = xr.DataArray([6.0, 12.0], {name: (name, [6, 12], {"long_name": title})}, name)
    obs = series([0, 6, 12], time=START + hours(0, 6, 12))
    with pytest.raises(ValueError, match="looks like a lead"):
        errors(forecast.assign_coords(time=START), obs)


def test_totals_from_cfgrib_are_doubted_against_plain_observations():
    forecast = series([2, 4], "step", {"GRIB_stepType": "accum"}, step=hours(6, 12))
    forecast = forecast.assign_coords(time=START)
    obs = series([2, 2], time=START + hours(6, 12))
    with pytest.warns(RuntimeWarning, match="often run from the start"):
        errors(forecast, obs)
    same(errors(fq.accumulated(forecast, "6h", since="start"), obs), [0, 0])


def test_directions_are_known_by_grib_units_and_doubted_when_interpolated():
    grid = xr.DataArray([[350.0, 10.0]] * 2, {"lat": [0, 1], "lon": [0, 1]})
    grid.attrs["units"] = "Degree true"
    with pytest.warns(RuntimeWarning, match="directions"):
        fq.at_sites(grid, pd.DataFrame({"lat": [0.5], "lon": [0.5]}), "bilinear")


def test_a_start_that_counts_twice_in_a_mean_is_reported(fastuq):  # noqa: F811
    obs = series([1, 2], time=START + hours(0, 24)).rename("v")
    obs.to_netcdf("obs.nc")
    obs[[0, 1, 1]].expand_dims(member=2).to_netcdf("ens.nc")
    result = fastuq("score ens.nc --obs obs.nc --mean-over time -o mean.nc")
    assert "2024-01-02 00:00:00, and count twice" in str(result["warnings"])


@pytest.mark.parametrize(("name", "pack"), [("t.csv", bytes), ("t.csv.gz", gzip.compress)])
def test_a_row_with_too_few_cells_is_reported(tmp_path, name, pack):
    whole = b'\ndate,note,obs,m1,m2,\n2024-01-01,"a,\nb",1,2,\n\n2024-01-02,,1,2,3\n'
    (tmp_path / name).write_bytes(pack(whole))
    same(fq.open_forecast(tmp_path / name).obs, [1, 1])
    (tmp_path / name).write_bytes(pack(whole + b"2024-01-03,,2,3\n"))
    with pytest.warns(UserWarning, match="line 7 has 4 cells and the header 5"):
        fq.open_forecast(tmp_path / name)
