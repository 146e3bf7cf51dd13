"""`regridded` against a plain loop over pairs of cells, and against SciPy's interpolation."""

import json
import pickle
import tracemalloc

import numpy as np
import pytest
import xarray as xr
from scipy.interpolate import RegularGridInterpolator

import fastuq as fq
from fastuq._labels import unread
from fastuq._labels.preparing.regridding import coarsest_grid, is_finer, regridded


def grid(lat, lon, missing=0.0, names=("lat", "lon")):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(2, len(lat), len(lon)))
    values[rng.random(values.shape) < missing] = np.nan
    coords = {"member": [0, 1], names[0]: np.array(lat, float), names[1]: np.array(lon, float)}
    return xr.DataArray(values, coords, name="t", attrs={"units": "K"})


def cells(centres, step):
    return [(centre - step / 2, centre + step / 2) for centre in centres]


def box_means(values, old_rows, old_columns, rows, columns):
    def band(south, north):
        return max(np.sin(np.radians(min(north, 90))) - np.sin(np.radians(max(south, -90))), 0)

    def arc(one, other):
        turns = (-720, -360, 0, 360, 720)
        return sum(max(min(one[1] + t, other[1]) - max(one[0] + t, other[0]), 0) for t in turns)

    result = np.full((len(values), len(rows), len(columns)), np.nan)
    for i, (south, north) in enumerate(rows):
        for j, column in enumerate(columns):
            heights = [band(max(south, low), min(north, high)) for low, high in old_rows]
            areas = np.outer(heights, [arc(old, column) for old in old_columns])
            for k, field in enumerate(values):
                known = areas[~np.isnan(field)].sum()
                if known >= 0.4999999 * band(south, north) * (column[1] - column[0]):
                    result[k, i, j] = np.nansum(areas * field) / known
    return result


GRIDS = {
    "poles and the other convention": (
        (np.arange(90, -91, -10), np.arange(0, 360, 10), 10),
        (np.arange(-90, 91, 30), np.arange(-180, 180, 30), 30),
    ),
    "steps that do not divide": (
        (np.arange(-86, 90, 8), np.arange(-176, 180, 8), 8),
        (np.arange(80, -81, -20), np.arange(350, 0, -20), 20),
    ),
    "a region across 0°, in part": (
        (np.arange(40.5, 52), np.r_[0.5:6, 353.5:360], 1),
        (np.arange(36, 58, 3), np.arange(-9, 12, 3), 3),
    ),
    "a region across 180°": (
        (np.arange(-5, 6), np.r_[170:180, -180:-170], 1),
        (np.arange(-4, 5, 4), np.arange(168, 196, 4), 4),
    ),
    "a finer grid": ((np.arange(0, 9, 4), np.arange(0, 9, 4), 4), (np.r_[-3:9], np.r_[1:12], 1)),
}


@pytest.mark.parametrize("missing", [0, 0.4])
@pytest.mark.parametrize("case", GRIDS)
def test_box_means(case, missing):
    (lat, lon, step), (north, east, size) = GRIDS[case]
    data, like = grid(lat, lon, missing), grid(north, east, names=("latitude", "longitude"))
    found = regridded(data.transpose("lon", "member", "lat"), like)
    edges = cells(lat, step), cells(lon, step), cells(north, size), cells(east, size)
    expected = like.copy(data=box_means(data.values, *edges))
    xr.testing.assert_allclose(found, expected.transpose("longitude", "member", "latitude"))
    assert (found.name, found.attrs) == ("t", {"units": "K"})


def test_a_repeated_meridian_counts_once():
    data, like = grid([0, 10], np.arange(0, 360, 10)), grid([0, 10], np.arange(0, 361, 60))
    closed = xr.concat([data, data[..., :1].assign_coords(lon=[360.0])], "lon")
    xr.testing.assert_allclose(regridded(closed, like), regridded(data, like))
    np.testing.assert_allclose(*regridded(data, like).T[[0, -1]])


def test_stated_bounds_decide_and_are_kept():
    def bounded(lat, lon, rows, columns):
        data = grid(lat, lon).to_dataset()
        data.lat.attrs["bounds"], data.lon.attrs["bounds"] = "rows", "columns"
        return data.assign(rows=(("lat", "end"), rows), columns=(("lon", "end"), columns))

    data = bounded([1, 8, 30], [0, 5], [[0, 2], [2, 25], [25, 31]], [[359, 1], [1, 9]])
    like = bounded([20], [2, 6], [[30, 1]], [[-1, 3], [3, 10]])
    found = regridded(data, like)
    expected = box_means(
        data.t.values, data.rows.values, [(-1, 1), (1, 9)], [(1, 30)], like.columns.values
    )
    np.testing.assert_allclose(found.t, expected)
    assert list(found) == ["t"]
    assert found[found.lon.encoding["bounds"]].values.tolist() == [[-1, 3], [3, 10]]
    like.lat.attrs["actual_range"] = np.float32([20, np.nan])
    saved = json.dumps(coarsest_grid([data, like]).to_dict(encoding=True), allow_nan=False)
    np.testing.assert_allclose(regridded(data, xr.Dataset.from_dict(json.loads(saved))).t, expected)


def test_a_field_keeps_its_precision_and_a_constant_its_value():
    data, like = grid(np.r_[40:50:0.1], np.r_[0:9:0.1]), grid(np.r_[41:49], np.r_[1:8])
    found = regridded(xr.full_like(data, 273.15, "f4"), like)
    assert found.dtype == "f4" and (found == np.float32(273.15)).all()
    xr.testing.assert_allclose(regridded(data > 0, like), regridded((data > 0) * 1.0, like))


def test_bilinear():
    data = grid(np.arange(80, -81, -20), np.arange(0, 360, 30), 0.05)
    like = grid(np.arange(-77, 80, 11), np.arange(-179, 180, 17))
    closed = np.moveaxis(np.concatenate([data, data[..., :1]], axis=-1), 0, -1)
    reference = RegularGridInterpolator((data.lat.values, np.arange(0, 361, 30)), closed)
    expected = reference(tuple(np.meshgrid(like.lat, like.lon % 360, indexing="ij")))
    off_lines = np.ix_(like.lat % 20 != 0, like.lon % 30 != 0)
    found = regridded(data, like, "bilinear").transpose(..., "member").values
    np.testing.assert_allclose(found[off_lines], expected[off_lines])
    xr.testing.assert_equal(regridded(data, data, "bilinear"), data)
    assert regridded(data[..., :4], like, "bilinear").sel(lon=slice(91, None)).isnull().all()


@pytest.mark.parametrize("method", ["mean", "bilinear"])
@pytest.mark.parametrize("stored", [None, (1, 7, 36)])
@pytest.mark.parametrize("chunks", [None, {"member": 1, "lat": 5}])
def test_lazy_data_stays_lazy_and_gives_the_same(method, stored, chunks, tmp_path, monkeypatch):
    (lat, lon, _), (north, east, _) = GRIDS["poles and the other convention"]
    data, like = grid(lat, lon, 0.2), grid(north, east)
    data.to_netcdf(tmp_path / "t.nc", encoding={"t": {"chunksizes": stored}})
    monkeypatch.setattr(unread, "SLAB_BYTES", 2000)
    found = regridded(fq.open_forecast(tmp_path / "t.nc", chunks=chunks), like, method).t
    assert not found.variable._in_memory
    expected = regridded(data, like, method)
    for key in ({}, {"lat": [5, 0, 0], "member": 1}, {"lon": 6, "lat": slice(5, 1, -2)}):
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(found.isel(key))), expected[key])


def test_a_file_is_read_a_slab_at_a_time(tmp_path, monkeypatch):
    data = grid(np.r_[-90:90:0.25], np.r_[0:360:0.5])
    data.to_netcdf(tmp_path / "t.nc")
    like = grid(np.r_[-90:91:10], np.r_[0:360:10])
    expected = regridded(data, like)
    monkeypatch.setattr(unread, "SLAB_BYTES", data.nbytes // 20)
    found = regridded(fq.open_forecast(tmp_path / "t.nc", chunks=None).t, like)
    tracemalloc.start()
    values, peak = found.values, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(values, expected)
    assert peak < data.nbytes / 4


SMALL = grid([50, 51], [0, 1])
MESH = xr.DataArray(np.eye(2), {n: (("y", "x"), np.eye(2)) for n in ("lat", "lon")}, ("y", "x"))
REFUSED = {
    r"the data has both on \(y: 2, x: 2\)": (MESH, SMALL),
    "regrid to has both on.*at_sites": (SMALL, SMALL.stack(site=["lat", "lon"])),
    "no latitude and longitude for the data": (SMALL.drop_vars("lat"), SMALL),
    "do not overlap.*longitudes from 0 to 1.*from 7 to 8": (SMALL, grid([50, 51], [7, 8])),
    "single latitude in 'lat'.*bilinear": (SMALL, SMALL[:, :1]),
    "missing values in its axis 'lon'": (grid([50, 51], [0, np.nan]), SMALL),
    "directions": (SMALL.assign_attrs(standard_name="wind_from_direction", units="degree"), SMALL),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_be_regridded(cause):
    with pytest.raises(ValueError, match=cause):
        regridded(*REFUSED[cause])


def test_the_cures_for_grids_that_cannot_be_regridded():
    xr.testing.assert_equal(regridded(SMALL, SMALL[:, :1], "bilinear"), SMALL[:, :1])
    sites = SMALL.stack(site=["lat", "lon"]).reset_index("site")
    np.testing.assert_array_equal(fq.at_sites(SMALL, sites), sites)


def test_which_grid_is_finer():
    coarse, shifted = grid([0, 2, 4], [358, 0, 2]), SMALL.assign_coords(lon=np.float32([0.1, 1.1]))
    assert is_finer(SMALL, coarse) and not is_finer(coarse, SMALL)
    assert not is_finer(SMALL, shifted) and not is_finer(shifted, SMALL)


def test_observed_rain_on_the_grid_of_a_seasonal_model(data_dir):
    model, obs = (fq.open_forecast(data_dir / f"nmme/{name}.PRCP.nc") for name in ("CCSM4", "UCSB"))
    found = regridded(obs, model).prcp
    blocks = obs.prcp.values[..., 2:-2, 2:-2].reshape(1, 30, 34, 4, 39, 4)
    cosine = np.cos(np.radians(obs.Y.values[2:-2])).reshape(34, 4, 1, 1)
    expected = (blocks * cosine).mean(axis=(3, 5)) / cosine.mean(axis=(1, 3))
    complete = ~np.isnan(expected)
    assert complete[0, 0].sum() == 589
    inner = found.values[..., 1:-1, 1:-1]
    np.testing.assert_allclose(inner[complete], expected[complete], rtol=1e-5)
    assert fq.score(fq.Samples(model.prec), found.squeeze("M", drop=True)).notnull().any()
