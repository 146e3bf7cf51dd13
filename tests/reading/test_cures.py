"""Each cure that reading names in an error gives the right result when it is followed."""

import numpy as np
import pytest
import xarray as xr

from fastuq import open_forecast, regridded
from tests.reading.producers import ensemble, write_all

WHOLE = ensemble()
EARLY, LATE = WHOLE[:3], WHOLE[3:]
RUNS = [WHOLE[:, member].drop_vars("member") for member in range(4)]


def named(array, name):
    return array.assign_attrs(standard_name=name)


def in_units(array, units):
    return array.assign_coords(time=("time", np.arange(6), {"units": units}))


# The files, a part of the error, and the arguments that it asks for.
CURES = {
    "units": (
        {"a.nc": EARLY, "b.nc": LATE.assign_attrs(units="degC")},
        "degC",
        {"assume": {"units": "K"}},
    ),
    "quantity": (
        {"a.nc": named(EARLY, "air_temperature"), "b.nc": named(LATE, "dew_point_temperature")},
        "dew_point_temperature",
        {"assume": {"standard_name": "none"}},
    ),
    "level in one file": (
        {"a.nc": EARLY.assign_coords(level=500), "b.nc": LATE},
        "no stated level.*'level': 'none'",
        {"assume": {"level": "none"}},
    ),
    "two kinds of level": (
        {"a.nc": EARLY.assign_coords(height=2), "b.nc": LATE.assign_coords(lev=137)},
        "'height': 'none', 'lev': 'none'",
        {"assume": {"height": "none", "lev": "none"}},
    ),
    "times that cannot be decoded": (
        {"a.nc": in_units(WHOLE, "days since the new year")},
        "cannot decode 'time'",
        {"assume": {"time.units": "days since 2024-01-01"}},
    ),
    "numbered runs": (
        {f"run_{i:03}.nc": run for i, run in enumerate(RUNS)},
        "may be leads or dates.*member_dim=",
        {"member_dim": "member"},
    ),
    "runs that may be percentiles": (
        {f"t_p{n}.nc": run for n, run in zip((10, 25, 75, 90), RUNS, strict=True)},
        "or levels.*member_dim=",
        {"member_dim": "member"},
    ),
    "two dimensions of members": (
        {"a.nc": WHOLE.rename(lon="sample")},
        "'member' or 'sample'.*member_dim=",
        {"member_dim": "member"},
    ),
    "variables on two grids": (
        {"a.nc": xr.Dataset({"t2m": WHOLE}), "b.nc": WHOLE[..., :2].rename("u")},
        "differ in 'lon'.*var=",
        {"var": "t2m"},
    ),
}


@pytest.mark.filterwarnings("ignore:1 of 2 files lack")
@pytest.mark.parametrize("case", CURES)
def test_an_argument_that_an_error_names(tmp_path, case):
    files, error, cure = CURES[case]
    pattern = write_all(tmp_path, files)
    with pytest.raises((ValueError, OSError), match=error):
        open_forecast(pattern)
    found = open_forecast(pattern, **cure).t2m
    np.testing.assert_array_equal(found.transpose("time", "member", ...), WHOLE)
    np.testing.assert_array_equal(found.time, WHOLE.time)


@pytest.mark.parametrize(
    ("files", "error"),
    [
        ({"run_f024.nc": WHOLE, "run_f048.nc": WHOLE + 1}, "may be leads or dates"),
        ({"run_anl.nc": WHOLE, "run_f024.nc": WHOLE + 1}, "may be leads or dates"),
        ({"t_p10.nc": WHOLE, "t_p90.nc": WHOLE + 1}, "or levels"),
        ({"a.nc": WHOLE[:4], "b.nc": WHOLE[2:] + 1}, "overlap"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*leave out")
@pytest.mark.parametrize("member_dim", [None, "member"])
def test_naming_the_models(tmp_path, files, error, member_dim):
    with pytest.raises(ValueError, match=f"{error}.*name them"):
        open_forecast(write_all(tmp_path, files), member_dim=member_dim)
    found = open_forecast({name: tmp_path / name for name in files}).t2m
    for name, expected in files.items():
        np.testing.assert_array_equal(found.sel(model=name).dropna("time"), expected)


def test_assumptions_about_values_and_windows_apply_to_the_whole(tmp_path):
    rain = WHOLE.rename("tp").drop_attrs().where(WHOLE > 279, -3)
    pattern = write_all(tmp_path, {f"{i}.nc": rain[i] for i in range(6)})
    assume = {"tp.units": "mm", "missing": -3, "window": "24h"}
    found = open_forecast(pattern, assume=assume).tp
    np.testing.assert_array_equal(found, WHOLE.where(WHOLE > 279))
    assert (found.units, set(found.tp_window.values.flat)) == ("mm", {"sum over 24h"})
    with pytest.raises(ValueError, match=r"cannot assume rain\.units"):
        open_forecast(pattern, assume={"rain.units": "mm"})


def test_naming_models_that_have_no_times(tmp_path):
    files = {"a.nc": EARLY.drop_vars("time"), "b.nc": LATE.drop_vars("time")}
    with pytest.raises(ValueError, match=r"no labels along 'time'.*name them"):
        open_forecast(write_all(tmp_path, files))
    found = open_forecast({name: tmp_path / name for name in files}).t2m
    np.testing.assert_array_equal(found, [EARLY, LATE])


def test_choosing_the_variable_that_all_models_have(tmp_path):
    write_all(tmp_path, {"a.nc": xr.Dataset({"t2m": WHOLE, "u": WHOLE}), "b.nc": WHOLE + 1})
    models = {name: tmp_path / f"{name}.nc" for name in "ab"}
    with pytest.raises(ValueError, match=r"'b' has no variable 'u'.*var="):
        open_forecast(models)
    np.testing.assert_array_equal(open_forecast(models, var="t2m").t2m, [WHOLE, WHOLE + 1])


def test_the_pattern_for_a_folder(tmp_path):
    write_all(tmp_path, {"a.nc": EARLY, "b.nc": LATE})
    with pytest.raises(OSError, match="give a pattern") as caught:
        open_forecast(tmp_path)
    np.testing.assert_array_equal(open_forecast(str(caught.value).split("'")[1]).t2m, WHOLE)


def test_opening_a_group_with_xarray(tmp_path):
    WHOLE.to_netcdf(tmp_path / "f.nc", group="run")
    with pytest.raises(OSError, match=r"groups run;.*group="):
        open_forecast(tmp_path / "f.nc")
    np.testing.assert_array_equal(xr.load_dataset(tmp_path / "f.nc", group="run").t2m, WHOLE)


def test_regridding_one_of_the_files(tmp_path):
    def plane(times, lat, lon):
        grid = xr.Dataset(coords={"time": times, "lat": lat, "lon": lon})
        return (grid.lat + 2 * grid.lon).expand_dims(time=grid.time).rename("t2m")

    coarse = plane(EARLY.time, [1.0, 2], [1.0, 2])
    fine = plane(LATE.time, *[np.arange(0.25, 3, 0.5)] * 2)
    with pytest.raises(ValueError, match="regrid one of them"):
        open_forecast(write_all(tmp_path, {"a.nc": coarse, "b.nc": fine}))
    mended = {"c/a.nc": coarse, "c/b.nc": regridded(fine, coarse, method="bilinear")}
    write_all(tmp_path, mended)
    np.testing.assert_allclose(open_forecast(tmp_path / "c/*.nc").t2m, [[[3, 5], [4, 6]]] * 6)


def test_converting_the_levels_of_one_file(tmp_path):
    def at(array, level, units):
        return array.assign_coords(plev=((), level, {"units": units}))

    files = {"a.nc": at(WHOLE, 500, "hPa"), "b.nc": at(WHOLE + 1, 85000, "Pa")}
    with pytest.raises(ValueError, match="convert one of them"):
        open_forecast(write_all(tmp_path, files))
    found = open_forecast(write_all(tmp_path, files | {"b.nc": at(WHOLE + 1, 850, "hPa")})).t2m
    np.testing.assert_array_equal(found.sel(plev=[500, 850]), [WHOLE, WHOLE + 1])


def test_models_that_put_one_site_in_two_places(tmp_path):
    def model(lat):
        coords = {"station": ["Perth"], "lat": ("station", [lat]), "lon": ("station", [0.0])}
        return xr.DataArray([lat], coords, "station", "v")

    assert open_forecast(write_all(tmp_path, {"a.nc": model(56), "b.nc": model(56.5)})).v.size == 2
    pattern = write_all(tmp_path, {"b.nc": model(-32)})
    with pytest.raises(ValueError, match=r"9,785 km apart.*'lat': 'none', 'lon': 'none'"):
        open_forecast(pattern)
    found = open_forecast(pattern, assume={"lat": "none", "lon": "none"}).v
    assert found.values.tolist() == [[56], [-32]]


@pytest.mark.parametrize("paths", [[], {}, {"a": []}])
def test_no_files(paths):
    with pytest.raises(ValueError, match="give at least one file"):
        open_forecast(paths)


def test_opening_a_file_of_several_models_on_its_own(tmp_path):
    both = WHOLE.expand_dims(model=["x", "y"])
    write_all(tmp_path, {"a.nc": both, "b.nc": WHOLE})
    with pytest.raises(ValueError, match="already has a dimension 'model'; open it on its own"):
        open_forecast({name: tmp_path / f"{name}.nc" for name in "ab"})
    np.testing.assert_array_equal(open_forecast(tmp_path / "a.nc").t2m, both)


def test_adding_the_lead_times_that_only_the_names_gave(tmp_path):
    runs = {24: WHOLE, 48: WHOLE + 1}
    with pytest.raises(ValueError, match="add those as coordinates"):
        open_forecast(write_all(tmp_path, {f"f{h:03}.nc": run for h, run in runs.items()}))
    labelled = {
        f"f{h:03}.nc": run.assign_coords(step=((), h, {"units": "hours"}))
        for h, run in runs.items()
    }
    found = open_forecast(write_all(tmp_path, labelled)).t2m
    np.testing.assert_array_equal(found.sel(step="48h"), runs[48])


def reports(stations, times, values):
    """A ragged file that has a station's number for each report."""
    fields = {"v": ("obs", values), "owner": ("obs", stations, {"instance_dimension": "station"})}
    coords = {"time": ("obs", times.astype("M8[ns]")), "station": np.arange(max(stations) + 1)}
    return xr.Dataset(fields, coords)


def test_removing_one_of_two_reports_for_a_time(tmp_path):
    data = reports([0, 1, 1, 1], np.array([0, 0, 6, 6], "M8[h]"), [1.0, 2, 3, 4])
    with pytest.raises(OSError, match=r"station 1 has two reports for 1970-01-01T06.*remove one"):
        open_forecast(write_all(tmp_path, {"f.nc": data}))
    found = open_forecast(write_all(tmp_path, {"f.nc": data.drop_isel(obs=2)})).v
    np.testing.assert_array_equal(found, [[1, np.nan], [2, 4]])


def test_rounding_or_splitting_reports_that_share_no_times(tmp_path):
    count = np.arange(8000)
    data = reports(count, count.astype("M8[m]"), count + 0.5)
    with pytest.raises(OSError, match=r"round the times.*or split the file"):
        open_forecast(write_all(tmp_path, {"f.nc": data}))
    rounded = data.assign_coords(time=data.time.dt.floor("D"))
    found = open_forecast(write_all(tmp_path, {"f.nc": rounded})).v
    np.testing.assert_array_equal(found.values[count, count // 1440], data.v)
    assert found.count() == 8000
    for half in (count[:4000], count[4000:]):
        data.isel(obs=half).to_netcdf(path := tmp_path / f"from_{half[0]}.nc")
        found = open_forecast(path, chunks=None).v
        some = found.sel(station=half[::500], time=data.time.values[half[::500]])
        np.testing.assert_array_equal(np.diag(some), data.v[half[::500]])


def test_laying_out_profiles_at_stations(tmp_path):
    times = np.array([0, 0, 6], "M8[h]").astype("M8[ns]")
    ragged = xr.Dataset(
        {
            "v": ("obs", [1.0, 2, 3, 4]),
            "owner": ("profile", [0, 1, 1], {"instance_dimension": "station"}),
            "row_size": ("profile", [2, 1, 1], {"sample_dimension": "obs"}),
        },
        {"station": ["A", "B"], "time": ("profile", times), "level": ("obs", [500, 850, 500, 850])},
    )
    with pytest.raises(OSError, match=r"ragged twice over.*by station, time and level"):
        open_forecast(write_all(tmp_path, {"f.nc": ragged}))
    rows = ragged.isel(profile=xr.Variable("obs", np.repeat([0, 1, 2], ragged.row_size)))
    table = rows.isel(station=rows.owner).v.to_dataframe().set_index(["station", "time", "level"])
    found = open_forecast(write_all(tmp_path, {"f.nc": table.to_xarray()})).v
    assert found.sel(station="B", time=times[2], level=850) == 4
    assert found.count() == 4


def test_the_reports_of_a_profile_get_its_labels(tmp_path):
    fields = {"v": ("obs", [1.0, 2, 3]), "size": ("profile", [2, 1], {"sample_dimension": "obs"})}
    data = xr.Dataset(fields, {"lat": ("profile", [50.0, 51])})
    found = open_forecast(write_all(tmp_path, {"f.nc": data})).v
    assert (found.values.tolist(), found.lat.values.tolist()) == ([1, 2, 3], [50, 50, 51])
