"""Stations keep what is known about them when a grid is taken at their positions."""

import numpy as np
import pandas as pd
import xarray as xr

import fastuq as fq
from fastuq._labels.frame import Frame
from fastuq._labels.sphere import last_positions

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
