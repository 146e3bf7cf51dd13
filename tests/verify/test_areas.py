"""Area weights against the areas of bands on the sphere, worked out by hand."""

import numpy as np
import pytest
import xarray as xr

from fastuq._labels.areas import area_weights
from fastuq._labels.frame import Frame


def weights_of(coords, source=None):
    data = xr.Dataset(coords=coords)
    found = area_weights(Frame.of(data), list(data.dims), source)
    return found.values / found.values.sum(), found.method


def sine(degrees):
    return np.sin(np.deg2rad(degrees))


def octahedral(rows):
    latitudes = np.rad2deg(np.arcsin(np.polynomial.legendre.leggauss(2 * rows)[0]))
    counts = 20 + 4 * np.r_[np.arange(rows), np.arange(rows)[::-1]]
    return np.repeat(latitudes, counts), np.concatenate([np.arange(n) * 360 / n for n in counts])


@pytest.mark.parametrize("name", ["lat", "rlat"])
@pytest.mark.parametrize("lon", [np.arange(0, 360, 0.1), np.r_[350:360, 0:10], [5.0], [0, 180]])
def test_even_grids_take_the_cosine(name, lon):
    lat = np.linspace(90, -90, 1801, dtype=np.float32)
    weights, method = weights_of({name: lat, "lon": np.float32(lon)})
    cosine = np.cos(np.deg2rad(lat.astype(float)))
    assert method == "cosine of latitude"
    np.testing.assert_allclose(weights, cosine / cosine.sum(), rtol=1e-14)


def test_uneven_latitudes_take_their_bands():
    weights, method = weights_of({"lat": [60.0, 20, 10, 0]})
    bands = np.diff(sine([-5, 5, 15, 40, 80]))[::-1]
    assert method == "cell area"
    np.testing.assert_allclose(weights, bands / bands.sum())


def test_a_hole_in_an_even_grid_has_no_area():
    assert weights_of({"lat": [-61.0, -60, 10, 11]})[1] == "cosine of latitude"


def test_stated_bounds_decide_also_for_a_part_of_the_axis():
    bounds = ("lat", "end"), [[0, 5], [5, 25], [25, 30]]
    source = xr.Dataset(coords={"lat": ("lat", [4, 15, 26], {"bounds": "b"}), "b": bounds})
    weights, _ = weights_of({"lat": [26, 15]}, source)
    np.testing.assert_allclose(weights[0], (sine(30) - sine(25)) / (sine(30) - sine(5)))


def test_uneven_and_repeated_longitudes():
    weights, _ = weights_of({"lat": [0.0], "lon": [-10.0, 0, 10, 30]})
    np.testing.assert_allclose(weights[0], np.array([10, 10, 15, 20]) / 55)
    weights, _ = weights_of({"lat": [0.0], "lon": [0.0, 90, 180, 270, 360]})
    np.testing.assert_allclose(weights[0], [1 / 8, 1 / 4, 1 / 4, 1 / 4, 1 / 8])


@pytest.mark.parametrize("first", [0, -180, 0.05, -0.1])
@pytest.mark.parametrize("layout", ["alone", "one latitude", "axes", "mesh", "list"])
def test_a_place_under_two_longitudes_counts_once(first, layout):
    lon, lat = first + np.arange(0, 361, 10.0), np.array([-10.0, 10])
    north, east = np.meshgrid(lat, lon, indexing="ij")
    coords = {
        "alone": {"lon": lon},
        "one latitude": {"lon": lon, "lat": 50.0},
        "axes": {"lat": lat, "lon": lon},
        "mesh": {"lat": (("y", "x"), north), "lon": (("y", "x"), east)},
        "list": {"lat": ("values", north.ravel()), "lon": ("values", east.ravel())},
    }[layout]
    by_longitude = weights_of(coords)[0].values.reshape(-1, lon.size).sum(0)
    expected = np.r_[0.5, np.ones(35), 0.5] / 36
    # A mesh's areas come from finite differences, which are one-sided at its edges.
    np.testing.assert_allclose(by_longitude, expected, rtol=0.02 if layout == "mesh" else 1e-9)


@pytest.mark.parametrize(
    "coords",
    [
        {"lat": ["north", "south"]},
        {"lat": np.arange(180)},
        {"lat": ("time", [0.0, 10, 60])},
        {"lon": ("point", [0.0, 10, 60])},
    ],
)
def test_labels_that_are_no_grid_weigh_alike(coords):
    assert weights_of(coords)[1] == "equal"


def test_an_octahedral_grid_in_any_order():
    lat, lon = octahedral(96)
    order = np.random.default_rng(0).permutation(lat.size)
    weights, _ = weights_of({"lat": ("values", lat[order]), "lon": ("values", lon[order])})
    assert float(weights[np.abs(lat[order]) < 20].sum()) == pytest.approx(0.336, abs=5e-4)


def test_a_mercator_grid_takes_the_squared_cosine():
    y, lon = np.meshgrid(np.linspace(0, 1.5, 60), np.linspace(170, 200, 30), indexing="ij")
    lat = np.rad2deg(np.arctan(np.sinh(y)))
    weights, _ = weights_of(
        {"lat": (("y", "x"), lat), "lon": (("y", "x"), (lon + 180) % 360 - 180)}
    )
    exact = np.cos(np.deg2rad(lat)) ** 2
    np.testing.assert_allclose(weights, exact / exact.sum(), rtol=2e-3)


def test_stations_weigh_alike():
    lat, lon = np.random.default_rng(0).uniform(0, 8, (2, 500)).round(2)
    assert weights_of({"lat": ("point", lat), "lon": ("point", lon)})[1] == "equal"
    lat, lon = octahedral(4)
    assert weights_of({"lat": ("station", lat), "lon": ("station", lon)})[1] == "equal"


def test_positions_in_radians_and_those_that_each_time_repeats():
    found, _ = weights_of({"lat": ("lat", np.radians([0, 60]), {"units": "radians"})})
    np.testing.assert_allclose(found, [2 / 3, 1 / 3])
    north, east = np.mgrid[59:62, 0:3][:, None].astype(float)
    dims = ("Time", "south_north", "west_east")
    found, _ = weights_of({"lat": (dims, north), "lon": (dims, east)})
    cosine = np.cos(np.radians(north[0]))
    np.testing.assert_allclose(found, cosine / cosine.sum(), rtol=1e-3)


def listed(*grids):
    pairs = {(y, x) for lat, lon in grids for y in lat.tolist() for x in lon.tolist()}
    lat, lon = np.array(sorted(pairs), float).T
    return lat, lon, {"lat": ("values", lat), "lon": ("values", lon)}


@pytest.mark.parametrize("shift", [0, 0.5])
def test_a_globe_with_a_finer_box_in_it(shift):
    globe, box = (np.r_[-90:91:5], np.r_[0:360:5]), (np.r_[30:61] + shift, np.r_[0:31] + shift)
    lat, lon, coords = listed(globe, box)
    weights, method = weights_of(coords)
    assert method == "cell area"
    for (south, north), (west, east) in [
        ((35.5 + shift, 53.5 + shift), (5.5 + shift, 23.5 + shift)),
        ((27.5, 62.5), (97.5, 202.5)),
        ((72.5, 91), (-1, 359)),
    ]:
        inside = (lat > south) & (lat < north) & (lon > west) & (lon < east)
        exact = (sine(min(north, 90)) - sine(south)) / 2 * (east - west) / 360
        assert float(weights[inside].sum()) == pytest.approx(exact, rel=0.01)


def test_a_region_with_a_finer_box_needs_its_areas():
    lat, _, coords = listed((np.r_[0:61:5], np.r_[0:61:5]), (np.r_[30:41], np.r_[30:41]))
    with pytest.raises(ValueError, match="standard_name cell_area"):
        weights_of(coords)
    weights, _ = weights_of(coords | {"area": ("values", lat + 1, {"standard_name": "cell_area"})})
    np.testing.assert_allclose(weights, (lat + 1) / (lat + 1).sum())


def test_islands_weigh_as_much_as_other_points_of_a_masked_grid():
    lat, _, coords = listed((np.r_[0:20], np.r_[0:20]), (np.r_[20:22], np.r_[5, 105]))
    cosine = np.cos(np.deg2rad(lat))
    np.testing.assert_allclose(weights_of(coords)[0], cosine / cosine.sum())


def test_a_globe_in_radians_has_to_say_so():
    lat, lon = np.radians([-80, 0, 80]), np.radians(np.r_[0:360:30])
    with pytest.raises(ValueError, match=r"no units.*'radians'"):
        weights_of({"lat": lat, "lon": lon})
    units = {"units": "radians"}
    found, _ = weights_of({"lat": ("lat", lat, units), "lon": ("lon", lon, units)})
    np.testing.assert_allclose(found, np.cos(lat) / np.cos(lat).sum())
