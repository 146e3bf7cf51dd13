"""Files that could be joined into the wrong thing are joined into the right one, or refused."""

import itertools
import subprocess
import sys

import netCDF4
import numpy as np
import pytest
import xarray as xr

import fastuq as fq
from fastuq._io.reading import chunking
from fastuq._io.reading.dataset import open_forecast
from tests.reading.producers import ensemble, write_all, write_grib

HOUR = np.timedelta64(3600 * 10**9, "ns")
START = np.datetime64("2024-01-01", "ns")
NAN = np.nan


def runs(starts=(0, 12), leads=(6, 12, 18), stations="ABC"):
    """A run's values spell out their own labels, so a misplaced one shows."""
    coords = {
        "time": START + np.array(starts) * HOUR,
        "step": np.array(leads) * HOUR,
        "station": list(stations),
    }
    values = np.add.outer(
        np.add.outer(np.multiply(starts, 1e4), np.multiply(leads, 100)),
        [ord(s) - 64 for s in stations],
    )
    return xr.DataArray(values, coords, name="t")


def opened(tmp_path, parts):
    return open_forecast(
        write_all(tmp_path, {f"{chr(97 + i)}.nc": p for i, p in enumerate(parts)})
    ).load()


def assert_same(found, expected):
    xr.testing.assert_equal(
        found.sel({d: expected[d] for d in expected.dims}).transpose(*expected.dims), expected
    )


def test_leads_whose_stations_come_in_different_orders(tmp_path):
    whole = runs()[0]
    parts = [whole[0], whole[1, ::-1], whole[2, [1, 0, 2]]]
    found = opened(tmp_path, parts).t
    assert found.dims == ("step", "station")
    assert_same(found, whole)


def test_levels_whose_latitudes_run_in_different_directions(tmp_path):
    whole = xr.concat([ensemble(seed=s) for s in (0, 1)], "level").assign_coords(level=[500, 850])
    assert_same(opened(tmp_path, [whole[0], whole[1, :, :, ::-1]]).t2m, whole)


@pytest.mark.parametrize("leads", [(6, 12), (24, 30), (6,)])
def test_starts_with_different_leads(tmp_path, leads):
    parts = [runs([0])[0], runs([12], leads)[0]]
    with pytest.warns(UserWarning, match="leave out"):
        found = opened(tmp_path, parts).t
    xr.testing.assert_equal(found, xr.concat(parts, "time", join="outer"))


@pytest.mark.parametrize("stations", ["BCD", "DE", "A"])
def test_days_whose_stations_come_and_go(tmp_path, stations):
    parts = [runs([0])[0, 0], runs([24], stations=stations)[0, 0]]
    with pytest.warns(UserWarning, match="leave out"):
        found = opened(tmp_path, parts).t
    xr.testing.assert_equal(
        found, xr.concat(parts, "time", join="outer", coords="minimal", compat="equals")
    )


@pytest.mark.filterwarnings("ignore:.*leave out")
@pytest.mark.parametrize("seed", range(8))
def test_any_split_in_any_order_gives_the_whole(tmp_path, seed):
    rng = np.random.default_rng(seed)
    whole = xr.concat([runs(), -runs()], "level").assign_coords(level=[500, 850])
    whole = whole.assign_coords(valid_time=whole.time + whole.step)
    split = list(rng.choice(whole.dims, 2, replace=False))
    parts = []
    for at in itertools.product(*(range(whole.sizes[dim]) for dim in split)):
        part = whole.isel(dict(zip(split, at, strict=True)))
        part = part.isel({dim: rng.permutation(size) for dim, size in part.sizes.items()})
        parts.append(part.transpose(*rng.permutation(part.dims)))
    assert_same(opened(tmp_path, [parts[i] for i in rng.permutation(len(parts))]).t, whole)


@pytest.mark.parametrize(("name", "attrs"), [("code", {"cf_role": "timeseries_id"}), ("stid", {})])
def test_identifiers_outrank_each_file_s_own_numbering(tmp_path, name, attrs):
    def day(start, stations):
        run = runs([start], stations=stations)[0, 0].rename(station=name)
        run[name].attrs = attrs
        return run.swap_dims({name: "spot_index"}).assign_coords(spot_index=[0, 1, 2])

    found = opened(tmp_path, [day(0, "ABC"), day(12, "CAB")]).t
    assert found[name].values.tolist() == ["A", "B", "C"]
    np.testing.assert_array_equal(found, runs()[:, 0])


@pytest.mark.parametrize("numbered", [False, True])
@pytest.mark.parametrize("split", ["by lead", "by site"])
def test_positions_tell_sites_apart_that_have_no_identifiers(tmp_path, numbered, split):
    whole = runs(stations="ABCD")[0].drop_vars("station")
    whole = whole.assign_coords(lat=("station", [1.1, 2, 3, 4]), lon=("station", [-4.3, 5, 6, 7]))
    turned = whole.assign_coords(lon=(whole.lon % 360).astype("f4"))
    parts = [whole[:1], turned[1:, ::-1]] if split == "by lead" else [whole[:, :2], whole[:, 2:]]
    if numbered:
        parts = [part.assign_coords(station=np.arange(part.station.size)) for part in parts]
    xr.testing.assert_equal(opened(tmp_path, parts).t.drop_vars("station"), whole)


def test_a_file_for_each_station(tmp_path):
    whole = runs()[:, 0].assign_coords(lat=("station", [1.0, 2, 3]), lon=("station", [4.0, 5, 6]))
    parts = [whole[:, i].drop_vars("station").assign_coords(station=s) for i, s in enumerate("ABC")]
    assert_same(opened(tmp_path, parts).t, whole)


def rotated(array, pole):
    attrs = {"grid_mapping_name": "rotated_latitude_longitude", "grid_north_pole_latitude": pole}
    return array.assign_coords(crs=((), 0, attrs))


def at_level(array, name, value, units):
    return array.assign_coords({name: ((), value, {"units": units})})


def summed(array, hours):
    """As a dataset with CF's statement of the window."""
    data = array.assign_attrs(cell_methods="time: sum").to_dataset()
    data["time_bnds"] = xr.concat([data.time - hours * HOUR, data.time], "nv").T
    data.time.attrs["bounds"] = "time_bnds"
    data.time.encoding["units"] = "hours since 2000-01-01"
    return data


MISFITS = {
    "overlap.*member 0": lambda a: (a[:, 0], a),
    "overlap.*such as member 0": lambda a: (a[:, :1], a),
    "overlap.*member 2": lambda a: (a[:, :3], a[:, 2:]),
    "levels of 'height'.*levels of 'plev'": lambda a: (
        at_level(a, "height", 2, "m"),
        at_level(a, "plev", 500, "hPa"),
    ),
    "'level' in Pa.*hPa": lambda a: (
        at_level(a[:3], "level", 500, "hPa"),
        at_level(a[3:], "plev", 50000, "Pa"),
    ),
    "gives the time of 't2m' by": lambda a: (a[:3], a[3:].assign_coords(step=6 * HOUR)),
    "by 'valid_time' and 'step'": lambda a: (
        a[:3].assign_coords(step=6 * HOUR),
        a[3:].assign_coords(step=6 * HOUR).rename(time="valid_time"),
    ),
    "different grids.*pole": lambda a: (rotated(a[:3], 40.0), rotated(a[3:], 50.0)),
    "sum over 6h.*sum over 12h": lambda a: (summed(a, 6), summed(a, 12)),
}


@pytest.mark.parametrize("cause", MISFITS)
def test_parts_of_different_things_are_refused(tmp_path, cause):
    with pytest.raises(ValueError, match=cause):
        opened(tmp_path, MISFITS[cause](ensemble()))


@pytest.mark.parametrize("parts", [[runs()], list(runs().transpose("step", ...))])
def test_leads_cannot_be_declared_members(tmp_path, parts):
    pattern = write_all(tmp_path, {f"{i}.nc": part for i, part in enumerate(parts)})
    with pytest.raises(ValueError, match=r"0\.nc: valid time varies along 'step'"):
        open_forecast(pattern, member_dim="step")


def test_past_times_can_be_the_members_of_a_climatology(tmp_path):
    ensemble()[:, 0].drop_vars("member").to_netcdf(tmp_path / "f.nc")
    assert fq.Samples(open_forecast(tmp_path / "f.nc", member_dim="time").t2m).dim == "time"


def test_a_file_with_no_times_adds_nothing(tmp_path):
    assert_same(opened(tmp_path, [ensemble()[:0], ensemble()]).t2m, ensemble())


def test_variables_at_different_stations(tmp_path):
    whole = runs()[0, 0].assign_coords(lat=("station", [1.0, 2, 3]))
    found = opened(tmp_path, [whole[:2], whole[1:].rename("u")])
    assert found.lat.values.tolist() == [1, 2, 3]
    np.testing.assert_array_equal(found.to_dataarray(), [[601, 602, NAN], [NAN, 602, 603]])


def test_a_grib_name_on_two_kinds_of_level_in_two_files(tmp_path):
    levels = [{"typeOfLevel": "isobaricInhPa", "level": 500}, {"typeOfLevel": "surface"}]
    for i, keys in enumerate(levels):
        write_grib(tmp_path / f"{i}.grib2", [({"shortName": "t"} | keys, np.full(12, i + 1.0))])
    found = open_forecast(tmp_path / "*.grib2")
    assert {name: float(a.mean()) for name, a in found.items()} == {
        "t_isobaricInhPa": 1,
        "t_surface": 2,
    }
    with pytest.warns(UserWarning, match="1 of 2 files lack"):
        assert float(open_forecast(tmp_path / "*.grib2", var="t_surface").t_surface.mean()) == 2


def test_lagged_runs_stored_by_lead_are_one_ensemble_by_valid_time(tmp_path):
    parts = []
    for member, (start, leads) in enumerate([(0, (12, 18)), (6, (6, 12))]):
        run = runs([start], leads)[0].expand_dims(number=[2 * member, 2 * member + 1])
        parts.append(run.assign_coords(valid_time=run.time + run.step))
    found = opened(tmp_path, parts).t
    assert found.dims == ("number", "valid_time", "station")
    np.testing.assert_array_equal(found, np.concatenate(parts))
    np.testing.assert_array_equal(found.valid_time, START + [12, 18] * np.array(HOUR))


def test_windows_follow_their_times_through_a_join(tmp_path):
    whole = ensemble()
    found = opened(tmp_path, [summed(whole[:2], 6), summed(whole[2:4], 24), whole[4:]])
    assert found.t2m_window.values.tolist() == [*["sum over 6h"] * 2, *["sum over 24h"] * 2, "", ""]
    assert found.t2m.attrs["window"] == "t2m_window"


def test_sums_over_different_windows_are_not_scored(tmp_path):
    summed(ensemble(), 1).to_netcdf(tmp_path / "forecast.nc")
    summed(ensemble()[:, 0].drop_vars("member"), 6).to_netcdf(tmp_path / "obs.nc")
    forecast, obs = (open_forecast(tmp_path / f"{name}.nc").t2m for name in ("forecast", "obs"))
    with pytest.raises(ValueError, match=r"1h.*6h|6h.*1h"):
        fq.score(fq.Samples(forecast), obs)


def test_the_bounds_of_a_lead_are_durations_like_it(tmp_path):
    lead = ("step", [21600, 43200], {"units": "seconds", "bounds": "step_bnds"})
    rain = ("step", [1.0, 2.0], {"cell_methods": "time: sum"})
    bounds = (("step", "nv"), [[0, 21600], [0, 43200]])
    data = xr.Dataset({"rain": rain, "step_bnds": bounds}, {"step": lead, "time": START})
    found = opened(tmp_path, [data])
    assert (found.step_bnds / HOUR).values.tolist() == [[0, 6], [0, 12]]
    assert found.rain_window.values.tolist() == ["sum over 6h", "sum over 12h"]


@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
def test_a_valid_time_with_gaps_reopens(tmp_path, suffix):
    whole = runs()
    valid = (whole.time + whole.step).where(whole.isel(station=0, drop=True) != 121801)
    data = whole.assign_coords(valid_time=valid).to_dataset()
    path = tmp_path / f"out{suffix}"
    data.to_netcdf(path) if suffix == ".nc" else data.isel(station=0, drop=True).to_zarr(
        path, consolidated=False
    )
    assert int(valid.isnull().sum()) == 1
    np.testing.assert_array_equal(open_forecast(path).valid_time, valid)


def ragged_file(path, form, hours=(0, 6, 6, 12, 18)):
    """Station A reports at the first two of `hours`, and B at the rest."""
    owners, values = np.array([0, 0, 1, 1, 1]), np.arange(1.0, 6)
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("station", 2)
        file.createDimension("obs", 3 if form == "padded" else 5)
        name = file.createVariable("name", str, "station")
        name[:], name.cf_role = np.array(["A", "B"], object), "timeseries_id"
        dims = ("station", "obs") if form == "padded" else ("obs",)
        time, rain = (file.createVariable(n, "f8", dims, fill_value=-1) for n in ("time", "rain"))
        time.units = "hours since 2024-01-01"
        if form == "padded":
            time[:], rain[:] = (np.insert(v, 2, -1).reshape(2, 3) for v in (hours, values))
        elif form == "counted":
            time[:], rain[:] = hours, values
            counts = file.createVariable("row_size", "i4", "station")
            counts[:], counts.sample_dimension = [2, 3], "obs"
        else:
            order = [4, 0, 2, 1, 3]
            time[:], rain[:] = np.array(hours)[order], values[order]
            index = file.createVariable("index", "i4", "obs")
            index[:], index.instance_dimension = owners[order], "station"
    return path


@pytest.mark.parametrize("form", ["counted", "indexed", "padded"])
def test_each_station_of_a_ragged_file_gets_its_own_reports(tmp_path, form):
    found = open_forecast(ragged_file(tmp_path / "f.nc", form), chunks=None)
    assert list(found.data_vars) == ["rain"]
    assert found.station.values.tolist() == ["A", "B"]
    np.testing.assert_array_equal(found.time, START + np.arange(0, 24, 6) * HOUR)
    np.testing.assert_array_equal(found.rain[1, [3, 0]], [5, NAN])
    np.testing.assert_array_equal(found.rain, [[1, 2, NAN, NAN], [NAN, 3, 4, 5]])
    with pytest.raises(OSError, match="station B has two reports for 2024-01-01T06"):
        open_forecast(ragged_file(tmp_path / "g.nc", form, (0, 6, 6, 6, 18)))


def test_ragged_reports_keep_their_windows_and_positions(tmp_path):
    with netCDF4.Dataset(ragged_file(tmp_path / "f.nc", "counted"), "a") as file:
        file.createDimension("nv", 2)
        ends = file["time"][:]
        file.createVariable("time_bnds", "f8", ("obs", "nv"))[:] = np.c_[
            ends - [6, 6, 1, 1, 1], ends
        ]
        file.createVariable("lat", "f8", "station")[:] = [50, 51]
        file["time"].bounds, file["rain"].cell_methods = "time_bnds", "time: sum"
    rain = open_forecast(tmp_path / "f.nc").rain
    assert rain.lat.values.tolist() == [50, 51]
    assert rain.rain_window[:, 1].values.tolist() == ["sum over 6h", "sum over 1h"]


def test_counts_beyond_the_reports_are_refused(tmp_path):
    with netCDF4.Dataset(ragged_file(tmp_path / "f.nc", "counted"), "a") as file:
        file["row_size"][:] = [2, 2**30]
    with pytest.raises(OSError, match="do not agree in number"):
        open_forecast(tmp_path / "f.nc")


def test_a_monthly_mean_meets_its_own_month(data_dir):
    forecast = open_forecast(data_dir / "formats" / "ncep-seasonal-monthly.grib").t2m.load()
    assert forecast.shape == (124, 3, 7, 12)
    assert not forecast.isnull().any()
    months = np.arange("2021-08", "2022-01", dtype="M8[M]").astype("M8[ns]")
    obs = xr.DataArray([8.0, 9, 10, 11, 12], {"time": months})
    error = fq.score(fq.Samples(forecast.copy(data=np.zeros(forecast.shape))), obs)
    assert error.values[:, 0, 0].tolist() == [9, 10, 11]


def test_automatic_chunks_cut_no_stored_chunk(tmp_path, monkeypatch):
    monkeypatch.setattr(chunking, "_CHUNK_BYTES", 64)
    whole = ensemble(times=12)
    for i, (first, last) in enumerate([(0, 5), (5, 12)]):
        encoding = {"t2m": {"chunksizes": (3, 1, 3, 2), "zlib": True}}
        whole[first:last].to_netcdf(tmp_path / f"{i}.nc", encoding=encoding)
    found = open_forecast(tmp_path / "*.nc").t2m
    assert found.chunks == ((3, 2, 3, 3, 1), (4,), (3,), (2, 2))
    xr.testing.assert_equal(found.compute(), whole)


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        ((1, 50, 3, 721, 1440), (1, 50, 3, 721, 1440)),  # 623 MB, as in WeatherBench 2.
        ((1, 1, 1, 721, 1440), (1, 50, 1, 721, 1440)),
        ((1, 1, 1, 100, 100), (1, 50, 1, 200, 1440)),
        ((100, 1, 1, 721, 1440), (2, 50, 1, 721, 1440)),  # Whole, it would be 21 GB.
        (None, (1, 50, 1, 181, 1440)),
    ],
)
def test_sizes_of_automatic_chunks(stored, expected):
    dims = ("time", "number", "level", "lat", "lon")
    field = xr.Variable(dims, np.broadcast_to(np.float32(0), (200, 50, 3, 721, 1440)))
    field.encoding = {"preferred_chunks": dict(zip(dims, stored, strict=True))} if stored else {}
    assert tuple(chunking.auto_chunks(field, ["number"]).values()) == expected


def test_netcdf_without_chunks_loads_no_other_format_s_library(tmp_path):
    ensemble().to_netcdf(tmp_path / "f.nc")
    code = "import sys, fastuq; fastuq.open_forecast(sys.argv[1], chunks=None); print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", code, tmp_path / "f.nc"], capture_output=True, text=True
    )
    loaded = set(done.stdout.split())
    assert "netCDF4" in loaded, done.stderr
    assert loaded & {"eccodes", "h5py", "zarr", "fastuq._io.tables.table_reader"} == set()


@pytest.mark.parametrize(
    "tag", ["{:03}", "f{:03}", "{}h", "20240101{:02}", "fc-{}", "day{}", "t{}z", "r{:02}"]
)
def test_files_that_differ_by_a_name_that_may_be_a_time_are_refused(tmp_path, tag):
    paths = [tmp_path / f"run_{tag.format(lead)}.nc" for lead in (6, 12, 18)]
    for path in paths:
        xr.DataArray([1.0, 2.0], {"lat": [0.0, 1.0]}, name="t").to_netcdf(path)
    with pytest.raises(ValueError, match="may be leads or dates"):
        open_forecast(paths)
    assert open_forecast(paths, member_dim="member").sizes == {"member": 3, "lat": 2}
