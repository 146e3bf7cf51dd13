"""Files split in every way come back as the array that they were cut from."""

import pickle

import netCDF4
import numpy as np
import pytest
import xarray as xr

from fastuq._io.paths import resolve_paths
from fastuq._io.reading.chunking import disk_chunks
from fastuq._io.reading.dataset import open_forecast
from tests.reading.producers import ensemble, write_all

HOUR = np.timedelta64(3600 * 10**9, "ns")


def assert_same(found, expected):
    xr.testing.assert_equal(found.transpose(*expected.dims).compute(), expected)


SPLITS = {
    "time": lambda a: {"b.nc": a[:2], "a.nc": a[2:]},
    "scalar time": lambda a: {f"{i}.nc": a[i] for i in range(6)},
    "interleaved": lambda a: {"even.nc": a[::2], "odd.nc": a[1::2]},
    "scalar member": lambda a: {f"{i}.nc": a[:, i] for i in range(4)},
    "both": lambda a: {f"{t}_{m}.nc": a[t : t + 3, m] for t in (0, 3) for m in range(4)},
    "control": lambda a: {"cf.nc": a[:, 0], "pf.nc": a[:, 1:]},
    "bare control": lambda a: {"cf.nc": a[:, 0].drop_vars("member"), "pf.nc": a[:, 1:]},
    "tiles": lambda a: {"east.nc": a[..., :2], "west.nc": a[..., 2:]},
    "uneven tiles": lambda a: {"e.nc": a[..., :2], "v.nc": a[:3, ..., 2:], "w.nc": a[3:, ..., 2:]},
    "axis order": lambda a: {"a.nc": a[:3], "b.nc": a[3:].T},
    "flipped": lambda a: {"a.nc": a[:3], "b.nc": a[3:, :, ::-1]},
    "names": lambda a: {"a.nc": a[:3], "b.nc": a[3:].rename(lat="latitude", member="number")},
    "float32": lambda a: {"a.nc": a[:3], "b.nc": a[3:].assign_coords(lat=a.lat.astype("f4"))},
    "longitudes": lambda a: {"a.nc": a[:3], "b.nc": a[3:].assign_coords(lon=[0.0, 90, -180, -90])},
    "unit spelling": lambda a: {"a.nc": a[:3], "b.nc": a[3:].assign_attrs(units="kelvin")},
}


@pytest.mark.parametrize("split", SPLITS)
def test_split_files_give_the_whole(tmp_path, split):
    whole = ensemble()
    found = open_forecast(write_all(tmp_path, SPLITS[split](whole))).t2m
    assert found.chunks is not None
    assert_same(found, whole)


@pytest.mark.parametrize(
    "key",
    [
        {"time": 4},
        {"time": slice(1, 5), "member": 2},
        {"time": [5, 0, 0, 3], "member": [3, 1], "lon": [2, 0]},
        {"time": slice(None, None, -2), "lat": -1},
        {"time": slice(0, 0)},
        {"time": xr.DataArray([0, 5], dims="p"), "lon": xr.DataArray([3, 1], dims="p")},
    ],
)
def test_any_slice_without_dask(tmp_path, key):
    whole = ensemble()
    found = open_forecast(write_all(tmp_path, SPLITS["both"](whole)), chunks=None).t2m
    assert found.chunks is None
    assert_same(pickle.loads(pickle.dumps(found)).isel(key), whole.isel(key))


def test_a_slice_touches_only_its_files(tmp_path):
    whole = ensemble(times=8)
    found = open_forecast(
        write_all(tmp_path, {f"{i}.nc": whole[[i]] for i in range(8)}), chunks=None
    )
    (tmp_path / "0.nc").unlink()
    assert_same(found.t2m[1:], whole[1:])
    with pytest.raises(FileNotFoundError, match=r"0\.nc"):
        found.t2m[0].load()


def test_many_files_under_the_threaded_scheduler(tmp_path):
    whole = ensemble(times=12)
    pattern = write_all(tmp_path, {f"{i}.nc": whole[[i]] for i in range(12)})
    found = open_forecast(pattern, chunks={"time": 1, "member": 1, "lat": 1}).t2m
    assert_same(found.compute(scheduler="threads", num_workers=8), whole)


def test_models_by_file_name_and_by_dict(tmp_path):
    small, large = ensemble(3, seed=1), ensemble(5, seed=2)
    parts = {
        f"t2m_{name}_{year}.nc": model[start : start + 3]
        for name, model in (("ACCESS1-3", small), ("MIROC", large))
        for year, start in ((2023, 0), (2024, 3))
    }
    pattern = write_all(tmp_path, parts)
    named = {"ACCESS1-3": tmp_path / "*ACC*", "MIROC": tmp_path / "*MIR*"}
    for paths in (pattern, named):
        found = open_forecast(paths).t2m
        assert_same(found.sel(model="MIROC", drop=True), large)
        assert_same(found.sel(model="ACCESS1-3", drop=True), small.reindex(member=range(5)))


@pytest.mark.parametrize(
    ("names", "hint", "dim"),
    [
        (["run.mem1.nc", "run.mem2.nc"], None, "member"),
        (["r1i1p1/t.nc", "r2i1p1/t.nc"], None, "member"),
        (["gfs.nc", "icon.nc"], None, "model"),
        (["gfs.nc", "icon.nc"], "source", "source"),
    ],
)
def test_single_runs_without_labels(tmp_path, names, hint, dim):
    whole = ensemble(2).drop_vars("member")
    pattern = write_all(tmp_path, {name: whole[:, i] for i, name in enumerate(names)})
    found = open_forecast(pattern, member_dim=hint).t2m
    np.testing.assert_array_equal(found.transpose("time", dim, ...), whole)
    assert (found[dim].attrs.get("standard_name") == "realization") == (dim != "model")


def one_step(field, start, lead):
    start = np.datetime64("2024-01-01", "ns") + start * HOUR
    return field.drop_vars("time").assign_coords(
        forecast_reference_time=start, forecast_period=lead * HOUR, time=start + lead * HOUR
    )


def test_one_file_for_each_start_and_lead(tmp_path):
    whole = ensemble()
    cases = [(start, lead) for start in (0, 6) for lead in (0, 6, 12)]
    parts = {f"{i}.nc": one_step(whole[i], *case) for i, case in enumerate(cases)}
    found = open_forecast(write_all(tmp_path, parts)).t2m
    assert found.dims[:2] == ("forecast_reference_time", "forecast_period")
    np.testing.assert_array_equal(found, whole.values.reshape(2, 3, 4, 3, 4))
    assert ((found.time - found.time[0, 0]) / HOUR).values.tolist() == [[0, 6, 12], [6, 12, 18]]


@pytest.mark.parametrize("calendar", ["standard", "noleap"])
def test_runs_on_overlapping_valid_times_are_indexed_by_lead(tmp_path, calendar):
    whole = ensemble().convert_calendar(calendar)
    runs = [whole[i + 1 : i + 4].assign_coords(reftime=whole.time.values[i]) + i for i in range(3)]
    found = open_forecast(write_all(tmp_path, {f"{i}.nc": run for i, run in enumerate(runs)})).t2m
    assert found.dims[:2] == ("reftime", "forecast_period")
    np.testing.assert_array_equal(found, runs)
    np.testing.assert_array_equal(found.time, [run.time for run in runs])
    np.testing.assert_array_equal(found.forecast_period / HOUR, [24, 48, 72])


def test_a_time_dimension_whose_dates_have_another_name(tmp_path):
    whole = ensemble()
    bare = whole.rename(time="XTIME").swap_dims(XTIME="Time")
    found = open_forecast(write_all(tmp_path, {"a.nc": bare[3:], "b.nc": bare[:3]})).t2m
    np.testing.assert_array_equal(found, whole)


def test_the_file_is_free_after_close_and_values_can_be_set(tmp_path):
    path, whole = tmp_path / "f.nc", ensemble()
    whole.to_netcdf(path)
    with open_forecast(path, chunks=None) as found:
        found.t2m[0] = 0
    whole[0] = 0
    whole.to_netcdf(path)
    assert_same(found.t2m, whole)


def test_lagged_members_make_one_ensemble(tmp_path):
    whole = ensemble(times=2)
    parts = {
        f"{start}_{i}.nc": one_step(whole[i, 2 * start : 2 * start + 2], start, valid - start)
        for start in (0, 1)
        for i, valid in enumerate((6, 12))
    }
    found = open_forecast(write_all(tmp_path, parts)).t2m
    np.testing.assert_array_equal(found, whole)
    assert found.forecast_reference_time.dims == ("member",)


def test_members_valid_at_different_times_are_not_pooled(tmp_path):
    whole = ensemble()
    parts = {"a.nc": one_step(whole[0, :2], 0, 6), "b.nc": one_step(whole[1, 2:], 6, 6)}
    with pytest.warns(UserWarning, match="leave out 4"):
        found = open_forecast(write_all(tmp_path, parts)).t2m
    assert found.count("member").values.max() == 2


def test_a_missing_file_is_nan_with_a_warning(tmp_path):
    whole = ensemble()
    parts = SPLITS["both"](whole)
    del parts["3_1.nc"]
    with pytest.warns(UserWarning, match="leave out 3 combinations"):
        found = open_forecast(write_all(tmp_path, parts)).t2m
    whole[3:, 1] = np.nan
    assert_same(found, whole)


def test_stations_are_matched_by_identifier(tmp_path):
    def day(number, ids, heights):
        return xr.Dataset(
            {
                "rain": (("time", "site"), [[10.0 * number + h for h in heights]]),
                "name": ("site", np.array(ids, "S4"), {"cf_role": "timeseries_id"}),
                "lat": ("site", np.array(heights, float)),
            },
            {"time": [np.datetime64(f"2024-01-0{number}", "ns")]},
        )

    parts = {"1.nc": day(1, ["Oslo", "Bern"], [1, 2]), "2.nc": day(2, ["Bern", "Oslo"], [2, 1])}
    found = open_forecast(write_all(tmp_path, parts))
    assert list(found.data_vars) == ["rain"]
    assert found.rain.sel(site="Bern").values.tolist() == [12, 22]
    assert found.lat.values.tolist() == [1, 2]


def test_time_bounds_are_joined(tmp_path):
    whole = ensemble().to_dataset()
    whole["time_bnds"] = xr.concat([whole.time - 24 * HOUR, whole.time], "nv").T
    whole.time.attrs["bounds"] = "time_bnds"
    whole.time.encoding["units"] = "days since 2000-01-01"
    parts = {"a.nc": whole.isel(time=[0, 1]), "b.nc": whole.isel(time=slice(2, None))}
    found = open_forecast(write_all(tmp_path, parts))
    assert list(found.data_vars) == ["t2m"]
    np.testing.assert_array_equal(found.time_bnds, whole.time_bnds)


def with_cells(part):
    data = part.to_dataset()
    for name, step in (("lat", 0.1), ("lon", 90)):
        half = np.sign(data[name][1] - data[name][0]).item() * step / 2
        data[f"{name}_bnds"] = xr.concat([data[name] - half, data[name] + half], "nv").T
        data[name].attrs = {"bounds": f"{name}_bnds"}
    data.lat.attrs["units"], data.lon.attrs["units"] = "degrees_north", "degrees_east"
    return data


@pytest.mark.parametrize("split", ["flipped", "float32", "longitudes", "tiles"])
def test_grids_that_match_share_their_cell_bounds(tmp_path, split):
    whole = ensemble()
    parts = {name: with_cells(part) for name, part in SPLITS[split](whole).items()}
    found = open_forecast(write_all(tmp_path, parts))
    assert_same(found.t2m, whole)
    for name in ("lat_bnds", "lon_bnds"):
        assert_same(found[name].reset_coords(drop=True), with_cells(whole)[name])


def test_one_file_for_each_variable(tmp_path):
    warm = ensemble().assign_coords(height=2.0)
    wind = ensemble(seed=1).rename("u").assign_coords(height=10.0)
    pattern = write_all(tmp_path, {"t.nc": warm, "u.nc": wind})
    found = open_forecast(pattern)
    assert (found.t2m.attrs["height"], found.u.attrs["height"]) == (2, 10)
    with pytest.warns(UserWarning, match=r"1 of 2 files lack 'u'.*t\.nc"):
        assert_same(open_forecast(pattern, var="u").u, wind)


@pytest.mark.parametrize("split", ["flipped", "float32", "longitudes"])
def test_variables_whose_files_write_one_grid_differently(tmp_path, split):
    warm, wind = ensemble(), ensemble(seed=1).rename("u")
    written = SPLITS[split](wind)["b.nc"]
    found = open_forecast(write_all(tmp_path, {"t.nc": warm[3:], "u.nc": written}))
    assert_same(found.t2m, warm[3:])
    assert_same(found.u, wind[3:])


def test_variables_on_other_grids_are_refused(tmp_path):
    parts = {"t.nc": ensemble(), "u.nc": ensemble().rename("u")[..., :2]}
    with pytest.raises(ValueError, match="differ in 'lon'"):
        open_forecast(write_all(tmp_path, parts))


def with_orography(part, heights=7.0):
    return xr.Dataset({"t2m": part, "orog": (heights * part.lat * part.lon).drop_attrs()})


def test_a_field_without_time_that_every_file_repeats_is_taken_once(tmp_path):
    whole = ensemble()
    parts = {"f1.nc": with_orography(whole[:3]), "f2.nc": with_orography(whole[3:, :, ::-1])}
    found = pickle.loads(pickle.dumps(open_forecast(write_all(tmp_path, parts), chunks=None)))
    assert_same(found.t2m, whole)
    assert_same(found.orog[[2, 0], 1], with_orography(whole).orog[[2, 0], 1])
    with_orography(whole[3:], 8.0).to_netcdf(tmp_path / "f3.nc")
    found = open_forecast(tmp_path / "f[13].nc")
    assert_same(found.t2m, whole)
    with pytest.raises(ValueError, match=r"'orog' has no time, but differs.*from one file"):
        found.orog.load()


def test_each_model_keeps_its_own_field_without_time(tmp_path):
    whole = ensemble()
    parts = {
        f"{model}_{start}.nc": with_orography(whole[start : start + 3], heights)
        for model, heights in (("a", 7.0), ("b", 8.0))
        for start in (0, 3)
    }
    found = open_forecast(write_all(tmp_path, parts))
    assert_same(found.orog.sel(model="b", drop=True), with_orography(whole, 8.0).orog)


@pytest.mark.filterwarnings("ignore:.*leave out")
def test_the_heights_of_stations_that_come_and_go(tmp_path):
    def day(number, names):
        heights = xr.DataArray([ord(name) for name in names], {"station": list(names)})
        time = [np.datetime64(f"2024-01-0{number}", "ns")]
        return xr.Dataset({"rain": (heights * 0.0).expand_dims(time=time), "elevation": heights})

    found = open_forecast(write_all(tmp_path, {"1.nc": day(1, "AB"), "2.nc": day(2, "CB")}))
    assert found.elevation.values.tolist() == [65, 66, 67]


def test_a_start_time_is_not_merged_with_a_valid_time(tmp_path):
    run = ensemble().rename("u")
    run.time.attrs["standard_name"] = "forecast_reference_time"
    with pytest.raises(ValueError, match=r"t2m, u differ in 'time'.*var="):
        open_forecast(write_all(tmp_path, {"t.nc": ensemble(), "u.nc": run}))


def unlabelled(array, shift):
    flat = array.stack(cell=("lat", "lon")).reset_index("cell")
    return flat.assign_coords(lat=flat.lat + shift)


MISFITS = {
    "overlap": lambda a: (a[:4], a[3:]),
    "different grids": lambda a: (a[:3], a[3:].assign_coords(lat=a.lat + 0.05)),
    "on different grids": lambda a: (a, a.assign_coords(lat=a.lat + 0.1)),
    "are on different grids": lambda a: (unlabelled(a[:3], 0), unlabelled(a[3:], 1)),
    "degC": lambda a: (a[:3], a[3:].assign_attrs(units="degC")),
    "cannot be joined": lambda a: (a[:3], a[3:].expand_dims(level=2)),
    "no labels along 'time'": lambda a: (a[:3].drop_vars("time"), a[3:].drop_vars("time")),
    "calendars": lambda a: (a[:3], a[3:].convert_calendar("noleap")),
}


@pytest.mark.parametrize("cause", MISFITS)
def test_files_that_do_not_fit_are_refused(tmp_path, cause):
    pattern = write_all(
        tmp_path, dict(zip(["a.nc", "b.nc"], MISFITS[cause](ensemble()), strict=True))
    )
    with pytest.raises(ValueError, match=rf"[ab]\.nc.*{cause}"):
        open_forecast(pattern)


def test_paths_and_chunks(tmp_path):
    for name in ("f10.nc", "f9.nc"):
        ensemble().to_netcdf(tmp_path / name, encoding={"t2m": {"chunksizes": (2, 1, 3, 4)}})
    (tmp_path / "f9.nc.idx").touch()
    found = resolve_paths([tmp_path / "f*", tmp_path / "f9.nc"])
    assert found == [str(tmp_path / "f9.nc"), str(tmp_path / "f10.nc")]
    array = open_forecast(dict(zip("ab", found, strict=True))).t2m
    assert disk_chunks(array) == {"model": 1, "time": 2, "member": 1, "lat": 3, "lon": 4}
    assert array.chunksizes["member"] == (4,)


def test_periods_at_different_levels_are_not_one_series(tmp_path):
    whole = ensemble()
    parts = {"a.nc": whole[:3].assign_coords(level=500), "b.nc": whole[3:].assign_coords(level=850)}
    with pytest.warns(UserWarning, match="leave out 6 combinations"):
        found = open_forecast(write_all(tmp_path, parts)).t2m
    assert_same(found.sel(level=500, drop=True), whole.where(whole.time < whole.time[3]))


@pytest.mark.parametrize("resaved", [["1048", "433"], [1048, 433]])
def test_identifiers_that_lost_their_zeros_in_some_files(tmp_path, resaved):
    whole = ensemble()[:, :2, 0, 0].rename(member="station")
    whole["station"] = ["00433", "01048"]
    parts = {"a.nc": whole[:3], "b.nc": whole[3:, ::-1].assign_coords(station=resaved)}
    assert_same(open_forecast(write_all(tmp_path, parts)).t2m, whole)


def test_labels_that_make_too_many_combinations_are_refused(tmp_path):
    for number in range(2):
        labels = np.arange(20_000) + 20_000 * (number + 1)
        data = xr.Dataset(coords={"time": labels.astype("M8[h]").astype("M8[ns]"), "site": labels})
        data.to_netcdf(tmp_path / f"{number}.nc")
        with netCDF4.Dataset(tmp_path / f"{number}.nc", "a") as file:
            file.createVariable("v", "f4", ["time", "site"], chunksizes=(100, 100))
    with pytest.raises(ValueError, match=r"1,600,000,000 points.*open fewer files"):
        open_forecast(tmp_path / "*.nc")
    assert open_forecast(tmp_path / "0.nc").v.shape == (20_000, 20_000)
