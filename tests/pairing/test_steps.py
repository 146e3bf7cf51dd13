"""Accumulating, taking a grid at sites and converting units, against plain arithmetic."""

import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.interpolate import RegularGridInterpolator

import fastuq as fq
from fastuq._labels import unread
from fastuq._labels.preparing.conversion import converted
from tests.pairing.builders import START, bounded, errors, hours, run, same, series

RATES = np.random.default_rng(0).gamma(0.5, size=48)
LAYOUTS = {
    "from the start": [(0, end) for end in range(0, 25, 3)],
    "buckets": [(6 * ((end - 1) // 6), end) for end in range(3, 25, 3)],
    "hourly": [(end - 1, end) for end in range(1, 25)],
    "thinning": [(0, 3), (3, 6), (6, 12), (12, 18), (18, 30)],
    "shuffled": [(0, 12), (0, 3), (0, 9), (0, 6)],
}


@pytest.mark.parametrize("method", ["sum", "mean"])
@pytest.mark.parametrize("window", [3, 6, 12])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_totals_and_means_over_any_window(layout, window, method):
    ranges, reduce = LAYOUTS[layout], getattr(np, method)
    forecast = run([reduce(RATES[a:b]) if b else 0 for a, b in ranges], ranges, method, [0, 24])
    known = {hour for pair in ranges for hour in pair}
    wanted = [reduce(RATES[b - window : b]) if b - window in known else np.nan for _, b in ranges]
    same(fq.accumulated(forecast, f"{window}h").tp[0, 1], wanted)


def test_a_gap_spoils_only_the_windows_that_need_it():
    obs = bounded([1, np.nan, 4, 8, 16, 32], [(0, 1), (1, 2), (2, 3), (3, 4), (5, 6), (6, 7)])
    same(fq.accumulated(obs, pd.Timedelta("2h")).tp, [np.nan, np.nan, np.nan, 12, np.nan, 48])
    totals = run([1, np.nan, 3, 5], [(0, 1), (0, 2), (0, 3), (0, 4)])
    same(fq.accumulated(totals, "1h").tp[0], [1, np.nan, np.nan, 2])


def test_extremes_are_joined_and_never_taken_apart():
    gusts = run([5, 9, 7], [(0, 3), (3, 6), (6, 9)], "maximum")
    same(fq.accumulated(gusts, "6h").tp[0], [np.nan, 9, 9])
    same(fq.accumulated(run([5, 9], [(0, 3), (0, 6)], "maximum"), "3h").tp[0], [5, np.nan])


def test_only_the_noise_of_packing_becomes_zero():
    ranges = [(0, 6), (0, 12), (0, 18)]
    falling = run([2, 1.99, 0.5], ranges)
    with pytest.warns(RuntimeWarning, match=r"2 total\(s\) of precipitation fall"):
        same(fq.accumulated(falling, "6h").tp[0], [2, 0, np.nan])
    same(fq.accumulated(falling.rename(tp="balance"), "6h").balance[0], [2, 0, -1.49])
    same(fq.accumulated(run([-2, -2.01, -2], ranges), "6h").tp[0], [-2, -0.01, 0.01])


def test_windows_that_differ_between_starts():
    ends = START + hours(0, 24)[:, None] + hours(6, 12)
    edges = np.stack([ends - hours(6, 12, 6, 6).reshape(2, 2), ends], axis=-1)
    data = xr.Dataset(
        {
            "tp": (("time", "step"), [[1.0, 3], [1, 3]], {"cell_methods": "time: sum"}),
            "bnds": (("time", "step", "nv"), edges),
        },
        {
            "time": ends[:, 0] - hours(6),
            "step": hours(6, 12),
            "valid_time": (("time", "step"), ends, {"bounds": "bnds"}),
        },
    )
    same(fq.accumulated(data, "6h").tp, [[1, 2], [1, 3]])


def test_values_that_state_no_window():
    forecast = series([2, 5, 9], "step", step=hours(6, 12, 18), time=START)
    with pytest.raises(ValueError, match='since="start"'):
        fq.accumulated(forecast, "6h")
    same(fq.accumulated(forecast, "6h", since="start"), [2, 3, 4])
    same(fq.accumulated(forecast, "12h", since="previous"), [np.nan, 7, 14])
    same(fq.accumulated(forecast.assign_attrs(units="K"), "6h"), [2, 5, 9])
    obs = series([2, 3, 4], time=START + hours(6, 12, 18))
    same(fq.accumulated(obs, "6h"), [2, 3, 4])
    same(fq.accumulated(obs, "12h", since="previous"), [np.nan, 5, 7])
    with pytest.raises(ValueError, match="'window': 'sum over 6h'"):
        fq.accumulated(obs, "12h")


def test_windows_that_cannot_be_made_or_read():
    forecast = run([2, 4], [(0, 6), (0, 12)])
    with pytest.raises(ValueError, match="no sum over 4h can be made"):
        fq.accumulated(forecast, "4h")
    for window in (6, "6", "1 month", "0h", "-6h"):
        with pytest.raises(ValueError, match=r"duration|longer than 0"):
            fq.accumulated(forecast, window)


def grid(lat, lon):
    values = np.random.default_rng(1).normal(size=(2, len(lat), len(lon)))
    return xr.DataArray(values, {"member": [0, 1], "lat": lat, "lon": lon}, name="t")


def stations(lat, lon):
    return series(
        np.zeros(len(lat)),
        "station",
        station=[f"s{i}" for i in range(len(lat))],
        latitude=np.asarray(lat, float),
        longitude=np.asarray(lon, float),
    )


GLOBE = grid(np.arange(90.0, -91, -15), np.arange(0.0, 360, 30))
ANYWHERE = stations(*np.random.default_rng(2).uniform([-90, -180], [90, 180], (300, 2)).T)


@pytest.mark.parametrize("layout", ["axes", "curvilinear", "list"])
def test_the_nearest_point_on_the_sphere(layout):
    field = GLOBE[:, 1:-1] if layout == "list" else GLOBE
    sites = ANYWHERE[abs(ANYWHERE.latitude) < 80]
    points = field.stack(point=["lat", "lon"]).reset_index("point")
    a, b = np.radians(points.lat), np.radians(sites.latitude)
    cosine = np.sin(a) * np.sin(b) + np.cos(a) * np.cos(b) * np.cos(
        np.radians(points.lon - sites.longitude)
    )
    wanted = points.values[:, cosine.argmax("point").values]
    if layout == "curvilinear":
        lat, lon = (c.values for c in xr.broadcast(field.lat, field.lon))
        field = xr.DataArray(
            field.values, {"lat": (("y", "x"), lat), "lon": (("y", "x"), lon)}, ("member", "y", "x")
        )
    same(fq.at_sites(points if layout == "list" else field, sites), wanted)


def test_bilinear_across_the_meridian():
    closed = np.concatenate([GLOBE.values[0], GLOBE.values[0, :, :1]], axis=1)
    reference = RegularGridInterpolator((GLOBE.lat.values, np.arange(0, 361, 30)), closed)
    wanted = reference((ANYWHERE.latitude.values, ANYWHERE.longitude.values % 360))
    same(fq.at_sites(GLOBE, ANYWHERE, "bilinear")[0], wanted)


def test_a_site_on_a_grid_point_does_not_need_its_neighbours():
    field = grid([50.0, 51], [0.0, 1]).copy(data=[[[1, np.nan], [np.nan] * 2]] * 2)
    same(fq.at_sites(field, stations([50], [0]), "bilinear"), [1, 1])


@pytest.mark.parametrize("lon", [[-2.0, -1, 0, 1], [358.0, 359, 0, 1], [0.0, 1, 358, 359]])
@pytest.mark.parametrize("method", ["nearest", "bilinear"])
def test_sites_outside_a_regional_grid(lon, method):
    field = grid([50.0, 51, 52], lon)
    sites = stations([51, 51, 60, 51, np.nan], [-1, 179, 0, 1.4, 0])
    with pytest.warns(RuntimeWarning, match=r"outside.*\(51, 179\)"):
        result = fq.at_sites(field, sites, method)[0]
    row = dict(zip(np.mod(lon, 360), field.values[0, 1], strict=True))
    same(result, [row[359], np.nan, np.nan, row[1] if method == "nearest" else np.nan, np.nan])


def test_sites_outside_a_curvilinear_grid():
    lat, lon = np.meshgrid([50.0, 51, 52], [0.0, 1, 2], indexing="ij")
    field = xr.DataArray(lat, {"lat": (("y", "x"), lat), "lon": (("y", "x"), lon)}, ("y", "x"))
    with pytest.warns(RuntimeWarning, match="2 of the 3"):
        same(fq.at_sites(field, stations([52.3, 54, -51], [1, 1, 181])), [52, np.nan, np.nan])
    with pytest.raises(ValueError, match="one axis of latitudes"):
        fq.at_sites(field, ANYWHERE, "bilinear")


def test_sites_from_a_table_a_single_one_and_a_ship():
    field = grid([50.0, 51], [0.0, 1])
    table = pd.DataFrame({"station": ["a", "b"], "lat": [51, 50], "lon": [0, 1], "x": [1, 2]})
    same(fq.at_sites(field.to_dataset(), table).t.sel(station="b"), field[:, 0, 1])
    same(fq.at_sites(field, stations([51], [1])[0]), field[:, 1, 1])
    times = START + hours(6, 12)
    ship = xr.DataArray([[50.0], [51]], {"date": times, "station": ["ship"]})
    ship = ship.assign_coords(lat=ship, lon=ship * 0)
    forecast = (field.lat + 0 * field.lon).expand_dims(step=hours(6, 12)).assign_coords(time=START)
    same(errors(fq.at_sites(forecast, ship), ship), 0)


@pytest.mark.parametrize(
    ("value", "old", "new", "wanted"),
    [
        (20, "degC", "K", 293.15),
        (50, "deg F", "Celsius", 10),
        (10, "kt", "m s**-1", 5.144444),
        (3, "mm", "kg m-2", 3),
        (3, "kg m**-2", "m", 0.003),
        (86.4, "mm/day", "kg/(m2 s)", 0.001),
        (25, "0.1 mm", "m of water equivalent", 0.0025),
        (1, "inches", "mm", 25.4),
        (50, "%", "(0 - 1)", 0.5),
        (5, "g/kg", "kg kg-1", 0.005),
        (1013, "mb", "Pa", 101300),
        (20, "deg. C", "K", 293.15),
        (20, "° C", "K", 293.15),
        (280, "mm/month", "kg m-2 month-1", 280),
        (180, "degrees", "rad", np.pi),
        (1, "kWh m-2", "J m-2", 3.6e6),
    ],
)
def test_units_are_converted(value, old, new, wanted):
    result = converted(series([value], attrs={"units": old}), new)
    same(result, wanted)
    assert result.units == new


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("mol/mol", "kg/kg"),
        ("mm", "mm/day"),
        ("K", "m"),
        ("blip", "m"),
        ("", "m"),
        ("kg m-3", "1"),
        ("mm/month", "mm/day"),
        ("mm/yr", "mm/month"),
        ("ppm", "kg/kg"),
        ("g/kg", "mol/mol"),
        ("degree", "1"),
    ],
)
def test_units_that_cannot_be_converted(old, new):
    with pytest.raises(ValueError, match="cannot convert"):
        converted(series([1], attrs={"units": old}), new)


def all_steps(data):
    taken = fq.at_sites(fq.accumulated(data, "3h").tp, ANYWHERE[:9], "bilinear")
    return converted(taken, "m")


@pytest.mark.parametrize("layout", ["from the start", "hourly"])
@pytest.mark.parametrize("chunks", [None, {"step": 2, "lat": 5}])
def test_lazy_data_stays_lazy_and_gives_the_same(layout, chunks, tmp_path, monkeypatch):
    ranges = LAYOUTS[layout]
    data = run(np.cumsum(RATES[: len(ranges)]), ranges, starts=[0, 24])
    data["tp"] = (data.tp * abs(GLOBE.drop_vars("member"))).astype("f4").assign_attrs(data.tp.attrs)
    wanted = all_steps(data)
    data.to_netcdf(tmp_path / "rain.nc")
    monkeypatch.setattr(unread, "SLAB_BYTES", 2000)
    with xr.open_dataset(tmp_path / "rain.nc", chunks=chunks, decode_timedelta=True) as opened:
        lazy = pickle.loads(pickle.dumps(all_steps(opened)))
        assert not lazy.variable._in_memory
        assert (lazy.chunks is None) == (chunks is None)
        for part in ({"step": 4, "station": [7, 2]}, {"time": 1, "step": slice(3, 6)}, {}):
            xr.testing.assert_allclose(lazy.isel(part).compute(), wanted.isel(part))
    assert wanted.dtype == lazy.dtype == np.float32


def listed(north, east):
    """A list of points, each of which holds its latitude."""
    return series(north, "values", lat=north, lon=east)


def test_sites_in_a_hole_of_a_list_of_points():
    north, east = np.mgrid[-10:10, 0:20].astype(float)
    land = (abs(north) > 4) | (abs(east - 10) > 4)
    sites = pd.DataFrame({"lat": [0, 0.5, -2.5, -4.4, 7.4], "lon": [10, 9, 10, 10, 3.5]})
    with pytest.warns(RuntimeWarning, match="3 of the 5"):
        found = fq.at_sites(listed(north[land], east[land]), sites)
    same(found, [np.nan, np.nan, np.nan, -5, 7])


@pytest.mark.parametrize("counts", [np.full(60, 120), 20 + 4 * np.r_[0:30, 29:-1:-1]])
def test_a_global_list_of_points_has_no_holes(counts):
    north = np.repeat(np.linspace(88.5, -88.5, 60), counts)
    grid = listed(north, np.concatenate([np.arange(n) * 360 / n for n in counts]))
    rng = np.random.default_rng(0)
    sites = pd.DataFrame({"lat": rng.uniform(-87, 87, 2000), "lon": rng.uniform(0, 360, 2000)})
    assert abs(fq.at_sites(grid, sites) - sites.lat.to_numpy()).max() < 3


def test_a_grid_in_radians_and_one_that_each_time_repeats():
    north, east = np.mgrid[50:53, 5:8].astype(float)
    site = pd.DataFrame({"lat": [51.1], "lon": [7.0]})
    icon = listed(north.ravel(), east.ravel())
    for name in ("lat", "lon"):
        icon[name] = np.radians(icon[name]).assign_attrs(units="radian")
    same(fq.at_sites(icon, site), 51)
    dims = ("Time", "south_north", "west_east")
    positions = {"lat": (dims, [north, north]), "lon": (dims, [east, east])}
    wrf = xr.DataArray([north, north + 100], positions, dims)
    same(fq.at_sites(wrf, site), [51, 151])
    with pytest.raises(ValueError, match="change along 'Time'"):
        fq.at_sites(wrf.assign_coords(lat=(dims, [north, north + 1])), site)


def test_a_list_of_points_may_lie_along_a_dimension_with_the_name_of_the_sites():
    north, east = np.mgrid[50:55, 0:5].astype(float)
    points = listed(north.ravel(), east.ravel()).rename(values="station")
    same(fq.at_sites(points, stations([53.1, 51], [2, 1])), [53, 51])
