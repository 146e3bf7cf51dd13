"""Stations keep what is known about them when a grid is taken at their positions."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fastuq as fq
from fastuq._labels.frame import Frame
from fastuq._labels.sphere import last_positions
from tests.commands.conftest import fastuq  # noqa: F401

DAYS = pd.date_range("2024", periods=3)
GRID = xr.DataArray(np.ones((3, 2, 2)), {"time": DAYS, "lat": [50.0, 60], "lon": [0.0, 10]})


def reports(**labels):
    coords = {name: (("time", "station"), values) for name, values in labels.items()}
    fixed = {"time": DAYS, "station": ["a", "b"], "lon": ("station", [1.0, 2])}
    return xr.Dataset(coords=fixed | coords)


def test_the_columns_of_a_table_of_sites_become_labels():
    sites = pd.DataFrame({"station": ["a", "b"], "lat": [51, 52], "lon": 1, "type": ["x", "y"]})
    found = fq.at_sites(GRID, sites)
    assert (found.lat.values.tolist(), found.type.values.tolist()) == ([51, 52], ["x", "y"])


def test_labels_that_change_are_followed_by_time():
    kinds = [["x", "x"], ["x", "y"], ["x", "y"]]
    sites = reports(lat=[[51.0, 52]] * 3, elevation=[[5, np.nan], [5, 7], [5, 7]], type=kinds)
    found = fq.at_sites(GRID[::-1], sites)
    assert (found.lat.dims, found.elevation.values.tolist()) == (("station",), [5, 7])
    assert found.type.values.tolist() == kinds[::-1]
    assert "type" not in fq.at_sites(GRID[0].drop_vars("time"), sites).coords


def test_a_corrected_station_has_its_last_position_and_a_ship_none():
    sites = reports(lat=[[51, 52], [51.001, 55], [np.nan, 58]])
    found = last_positions(Frame.of(sites), ["time"])
    np.testing.assert_array_equal([found["lat"], found["lon"]], [[51.001, np.nan], [1, np.nan]])


def test_commands_on_a_table_of_stations_that_change(fastuq):  # noqa: F811
    days = pd.date_range("2024", periods=60)
    rng = np.random.default_rng(0)
    coords = {"time": days, "member": range(4), "lat": [50.0, 60], "lon": [0.0, 10]}
    xr.DataArray(rng.normal(size=(60, 4, 2, 2)), coords, name="t").to_netcdf("grid.nc")
    rows = pd.DataFrame({"time": days.repeat(2), "station": ["a", "b"] * 60, "lon": 1.0})
    rows["lat"] = np.where(rows.time < days[30], 51, 51.001) + 7 * (rows.station == "b")
    rows["type"] = np.where((rows.time < days[30]) | (rows.station == "b"), "manual", "automatic")
    rows.assign(obs=rng.normal(size=120))[:-3].to_csv("obs.csv", index=False)
    fastuq("score grid.nc --obs obs.csv --at-sites -o crps.nc")
    assert xr.load_dataset("crps.nc").type.values[[0, 40], 0].tolist() == ["manual", "automatic"]
    rows.assign(**{f"t_m{n}": rng.normal(size=120) for n in range(4)}).to_csv("t.csv", index=False)
    for number, past in enumerate(["grid.nc --at-sites", "t.csv --table members=t=t_m*"]):
        fastuq(f"fit {past} --obs obs.csv -o fit{number}.nc")
        fastuq(f"predict grid.nc --fit fit{number}.nc --at-sites -o new{number}.nc")
        found = xr.load_dataset(f"new{number}.nc")
        np.testing.assert_allclose(found.lat, [51.001, 58.001])
        assert all(field.notnull().all() for field in found.values())


def test_files_that_list_their_sites_in_other_orders_need_an_identifier(tmp_path):
    def joined(attrs):
        for day, (names, values) in enumerate([("ab", [1.0, 2]), ("ba", [2.0, 1])]):
            coords = {"basin": ("i", list(names), attrs), "time": DAYS[day]}
            xr.DataArray(values, coords, "i", name="v").to_netcdf(tmp_path / f"{day}.nc")
        return fq.open_forecast(tmp_path / "*.nc").v.values.tolist()

    with pytest.raises(ValueError, match=r"'basin' in different orders.*cf_role"):
        joined({})
    assert joined({"cf_role": "timeseries_id"}) == [[1, 2], [1, 2]]
