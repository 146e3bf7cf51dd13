"""All that both sides state about a place has to agree."""

import numpy as np
import pytest
import xarray as xr

import fastuq as fq
from tests.pairing.builders import START, errors, hours, same, series

CF_ID = {"cf_role": "timeseries_id"}
LAT, LON = np.array([50.0, 50.2, 50.4]), np.array([-3.0, -2.9, 1.0])


def sites(order, dim="spot_index", index=True, **labels):
    """Sites 0, 1 and 2 in some order. Each holds its own number."""
    coords = {name: np.asarray(values)[order] for name, values in labels.items()}
    return series(order, dim, **coords, **({dim: np.arange(len(order))} if index else {}))


@pytest.mark.parametrize("dim", ["spot_index", "station", "ipoint"])
@pytest.mark.parametrize(
    "labels",
    [
        {"wmo_id": ["03005", "03772", "06260"]},
        {"station_id": [7, 3, 5]},
        {"station_name": ["Lerwick", "Heathrow", "De Bilt"]},
        {"lat": LAT, "lon": LON},
        {"plev": [500, 700, 850]},
        {"latitude": LAT},
    ],
)
def test_what_is_stated_outranks_a_running_index(dim, labels):
    if dim == "station" and labels.keys() & {"plev", "latitude"}:
        dim = "level" if "plev" in labels else "y"
    same(errors(sites([0, 1, 2], dim, **labels), sites([2, 0, 1], dim, **labels)), 0)
    same(errors(sites([1, 2], dim, **labels), sites([2, 0, 1], dim, **labels)), 0)


def test_identifiers_meet_under_other_names_and_as_text_or_numbers():
    forecast = sites([0, 1, 2]).assign_coords(wmo=("spot_index", [3005, 3772, 6260], CF_ID))
    same(
        errors(
            forecast,
            series([2, 0, 1], "site", site=["06260", "03005", "03772"]).assign_coords(
                site=lambda x: x.site.assign_attrs(CF_ID)
            ),
        ),
        0,
    )
    forecast = sites([0, 1, 2], "station", station_id=[3005, 3772, 6260])
    same(errors(forecast, series([2, 0, 1], "station", station=[6260, 3005, 3772])), 0)


def test_positions_alone_pair_sites_on_any_dimension():
    obs = sites([2, 0], "gauge", index=False, latitude=np.float32(LAT), longitude=LON % 360)
    with pytest.warns(RuntimeWarning, match=r"lacks \(50.2, -2.9\)"):
        same(errors(sites([0, 1, 2], lat=LAT, lon=LON), obs), [0, np.nan, 0])


def test_labels_that_contradict_each_other_are_refused():
    forecast = sites(
        [0, 1, 2], "station", False, station=[*"abc"], wmo_id=[7, 8, 9], lat=LAT, lon=LON
    )
    with pytest.raises(ValueError, match="different 'wmo_id'"):
        errors(forecast, forecast.assign_coords(wmo_id=("station", [8, 7, 9])))
    with pytest.raises(ValueError, match="to different sites"):
        errors(
            forecast, forecast.assign_coords(lat=("station", LAT[::-1]), lon=("station", LON[::-1]))
        )


def test_what_sources_state_differently_about_one_site_is_let_pass():
    forecast = sites(
        [0, 1, 2],
        "station",
        False,
        station=[*"abc"],
        lat=LAT,
        lon=LON,
        altitude=[1, 2, 3],
        wmo_id=["1", "None", "3"],
    )
    obs = forecast.assign_coords(
        lat=forecast.lat + 0.1, altitude=forecast.altitude + 40, wmo_id=("station", [1, 2, 3])
    )
    same(errors(forecast, obs[::-1]), 0)


@pytest.mark.parametrize("dim", ["station", "point"])
@pytest.mark.parametrize("labels", [{"basin": ["Rhine", "Po"]}, {"elevation": [3.5, 80.0]}])
def test_other_labels_in_another_order_are_refused(dim, labels):
    with pytest.raises(ValueError, match="have different"):
        errors(sites([0, 1], dim, **labels), sites([1, 0], dim, **labels))


def test_levels_are_compared_under_any_name():
    forecast = series([1], "x").assign_coords(lev=((), 500, {"units": "hPa"}))
    with pytest.raises(ValueError, match="lacks 500"):
        errors(forecast, series([1], "x").assign_coords(plev=((), 85000, {"units": "Pa"})))


def test_cases_that_are_paired_by_time_still_have_a_station_and_a_level():
    cases = series([1, 2], "case", time=START + hours(0, 6), station=["a", "b"], level=[500, 850])
    for name in ("station", "level"):
        with pytest.raises(ValueError, match=f"different '{name}'"):
            errors(cases, cases.assign_coords({name: ("case", cases[name].values[::-1])}))


def test_equal_x_and_y_at_other_latitudes():
    lat, lon = np.meshgrid([50.0, 51], [0.0, 1], indexing="ij")
    grid = xr.DataArray(lat, {"y": [0.0, 1e5], "x": [0.0, 1e5]})
    grid = grid.assign_coords(lat=(grid.dims, lat), lon=(grid.dims, lon))
    same(errors(grid, grid.assign_coords(lat=grid.lat + 0.004)[::-1].T), 0)
    for moved in (grid.assign_coords(lat=grid.lat + 10), grid.assign_coords(lon=grid.lon + 1)):
        with pytest.raises(ValueError, match="different 'lat' values"):
            errors(grid, moved)


def test_equal_rotated_coordinates_about_other_poles():
    def rotated(latitude, longitude, name="pole"):
        attrs = {
            "grid_mapping_name": "rotated_latitude_longitude",
            "grid_north_pole_latitude": latitude,
            "grid_north_pole_longitude": longitude,
        }
        grid = xr.DataArray(
            np.eye(2), {"rlat": [0.0, 1], "rlon": [0.0, 1]}, attrs={"grid_mapping": name}
        )
        return grid.assign_coords({name: ((), 0, attrs)})

    same(errors(rotated(39.25, -162), rotated(np.float32(39.25), 198.0, "crs")), 0)
    with pytest.raises(ValueError, match=r"grid_north_pole_latitude 43 against 39\.25"):
        errors(rotated(39.25, -162), rotated(43, -162))


@pytest.mark.parametrize("which", [slice(None), 0])
def test_a_site_west_of_greenwich_that_was_selected_at_longitude_0(which):
    grid = xr.DataArray(np.zeros((2, 360)), {"lat": [64.0, 65], "lon": np.arange(360.0)})
    obs = series([0], "station", station=["Reykjavik"], lat=[64.1], lon=[-22.0])
    picked = grid.sel(lat=obs.lat, lon=obs.lon, method="nearest")
    with pytest.raises(ValueError, match=r"far apart.*at_sites"):
        errors(picked[which], obs[which])
    with pytest.raises(ValueError, match="at_sites"):
        errors(grid, obs)


def test_a_grid_that_each_time_repeats_is_compared_as_a_grid():
    dims = ("Time", "south_north", "west_east")
    north, east = np.mgrid[50:53, 5:8][:, None].astype(float)
    labels = {"lat": (dims, north), "lon": (dims, east), "XTIME": ("Time", [START])}
    wrf = xr.DataArray(north, labels, dims)
    same(errors(wrf, wrf), 0)
    with pytest.raises(ValueError, match="one grid"):
        errors(wrf, wrf.assign_coords(lat=(dims, north + 0.5)))


def test_positions_in_radians_pair_with_degrees():
    forecast = sites([0, 1, 2], lat=np.radians(LAT), lon=np.radians(LON))
    for name in ("lat", "lon"):
        forecast[name].attrs["units"] = "radian"
    same(errors(forecast, sites([2, 0, 1], lat=LAT, lon=LON)), 0)


def test_healpix_cells_in_another_order_are_other_places():
    def cells(order):
        mapping = {"grid_mapping_name": "healpix", "healpix_nside": 2, "healpix_order": order}
        return series(range(48), "cell", crs=((), 0, mapping))

    same(errors(cells("nest"), cells("nested")), 0)
    with pytest.raises(ValueError, match="ring against nest"):
        errors(cells("nest"), cells("ring"))


def numbered_sites(values, **labels):
    coords = {name: ("station", each) for name, each in labels.items()}
    return xr.DataArray(np.array(values, float), coords, "station")


def test_one_shared_position_is_enough_to_overrule_the_order():
    forecast = numbered_sites([1, 2, 3, 4], lat=[10.0, 20, 30, 40], lon=[0.0] * 4)
    obs = numbered_sites([4, 0, 0, 0], lat=[40.0, 50, 60, 70], lon=[0.0] * 4)
    with pytest.warns(RuntimeWarning, match="nothing for 3 of the 4"):
        found = fq.score(fq.Normal(forecast, 0.0), obs)
    np.testing.assert_array_equal(found, [np.nan, np.nan, np.nan, 0])


def test_identifiers_under_two_names_pair_only_if_one_list_holds_the_other():
    forecast = numbered_sites([1, 2, 3], wmo_id=[11, 12, 13]).assign_coords(station=range(3))
    whole = numbered_sites([3, 2, 1], station_id=[13, 12, 11]).assign_coords(station=range(3))
    by_chance = numbered_sites([1, 2, 3], station_id=[13, 11, 99]).assign_coords(station=range(3))
    for obs in (whole, by_chance):
        np.testing.assert_array_equal(fq.score(fq.Normal(forecast, 0.0), obs), 0)
