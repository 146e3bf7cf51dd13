"""What single producers do: formats, packing, fill values, calendars and member names."""

import pickle

import cftime
import netCDF4
import numpy as np
import pytest
import xarray as xr

from fastuq._io.reading.dataset import open_forecast
from tests.reading.producers import ensemble, write_grib


def stored(tmp_path, values, dtype, **attrs):
    """Write raw numbers with raw attributes, and read them back."""
    with netCDF4.Dataset(tmp_path / "f.nc", "w") as file:
        file.createDimension("x", 3)
        variable = file.createVariable("v", dtype, "x", fill_value=attrs.pop("_FillValue", None))
        variable.set_auto_maskandscale(False)
        variable[: len(values)] = np.array(values, dtype)
        variable.setncatts(attrs)
    return open_forecast(tmp_path / "f.nc").v.values


PACKED = {"scale_factor": 0.5, "add_offset": 280.0}


@pytest.mark.parametrize(
    ("values", "dtype", "attrs", "expected"),
    [
        ([0, 2, -99], "i2", PACKED | {"_FillValue": -99}, [280, 281, np.nan]),
        ([1, 2], "f4", {}, [1, 2, np.nan]),
        ([0, 2, -32767], "i2", PACKED, [280, 281, -16103.5]),
        ([1, 1e20, -9], "f4", {"missing_value": 1e20, "_FillValue": -9}, [1, np.nan, np.nan]),
        ([1, -999, 3], "f4", {"missing_value": "-999"}, [1, np.nan, 3]),
        ([-1, 0, 5], "f4", {"valid_min": 0.0}, [np.nan, 0, 5]),
        ([0, 9, 11], "i2", PACKED | {"valid_range": np.int16([0, 10])}, [280, 284.5, np.nan]),
        ([0, 20, 21], "i2", PACKED | {"valid_range": [270.0, 290.0]}, [280, 290, 290.5]),
        ([1, -1, 3], "i1", {"_Unsigned": "true"}, [1, 255, 3]),
        ([1, 2, 3], "f4", {"units": "days"}, [1, 2, 3]),
    ],
)
def test_packing_and_missing_values(tmp_path, values, dtype, attrs, expected):
    np.testing.assert_array_equal(stored(tmp_path, values, dtype, **attrs), expected)


@pytest.mark.parametrize(
    ("number", "units", "calendar", "expected"),
    [
        (13.5, "months since 2000-01-01", "360", cftime.Datetime360Day(2001, 2, 16)),
        (13.5, "months since 2000-01-01", "standard", np.datetime64("2001-02-15")),
        (1, "months since 2000-01-31", "gregorian", np.datetime64("2000-02-29")),
        (2, "years since 2000-07-01", "NOLEAP", cftime.DatetimeNoLeap(2002, 7, 1)),
        (59, "days since 2000-1-1", "365", cftime.DatetimeNoLeap(2000, 3, 1)),
        (1 + 1 / 24, "Days since 2000-01-01 00:00 UTC", "", np.datetime64("2000-01-02T01")),
        (6, "hrs since 2000-01-01 00:00:00 +02:00", "", np.datetime64("2000-01-01T04")),
        (1, "seconds since 2019-04-02 22:00:02 0:00", "", np.datetime64("2019-04-02T22:00:03")),
        (1, "seconds since 2019-04-02 12:00:02 -6:00", "", np.datetime64("2019-04-02T18:00:03")),
        (17067072, "hours since 1-1-1 00:00:0.0", "", np.datetime64("1948-01-01")),
        (20240131.5, "day as %Y%m%d.%f", "", np.datetime64("2024-01-31T12")),
    ],
)
def test_calendars_and_time_units(tmp_path, number, units, calendar, expected):
    time = ("t", [number], {"units": units, "calendar": calendar})
    xr.Dataset({"v": ("t", [1.0])}, {"t": time}).to_netcdf(tmp_path / "f.nc")
    assert open_forecast(tmp_path / "f.nc").t.values[0] == expected


@pytest.mark.parametrize("number", [20230229.0, 20241301.5, 20240100.0])
def test_impossible_dates_on_an_absolute_axis_are_refused(tmp_path, number):
    time = ("t", [number], {"units": "day as %Y%m%d.%f"})
    xr.Dataset({"v": ("t", [1.0])}, {"t": time}).to_netcdf(tmp_path / "f.nc")
    with pytest.raises(OSError, match=r"f\.nc: cannot decode 't'"):
        open_forecast(tmp_path / "f.nc")


def test_leads_in_months_and_in_hours(tmp_path):
    for unit in ("months", "hours"):
        coords = {"init": [np.datetime64("2024-01-01", "ns")], "L": ("L", [1, 2], {"units": unit})}
        xr.Dataset({"v": (("init", "L"), [[1.0, 2.0]])}, coords).to_netcdf(tmp_path / f"{unit}.nc")
    valid = open_forecast(tmp_path / "months.nc").valid_time.values
    np.testing.assert_array_equal(valid, np.array([["2024-02-01", "2024-03-01"]], "M8[ns]"))
    lead = open_forecast(tmp_path / "hours.nc").L
    np.testing.assert_array_equal(lead, np.array([1, 2], "m8[h]"))
    assert lead.attrs["standard_name"] == "forecast_period"


@pytest.mark.parametrize(
    "time", [np.array([6, 12], "m8[h]"), ("time", [6, 12], {"units": "hours"})]
)
def test_a_time_of_durations_is_a_lead(tmp_path, time):
    dates = np.array([["2024-01-01T06", "2024-01-01T12"]], "M8[ns]")
    coords = {"time": time, "datetime": (("batch", "time"), dates)}
    xr.Dataset({"v": (("batch", "time"), [[1.0, 2.0]])}, coords).to_netcdf(tmp_path / "f.nc")
    lead = open_forecast(tmp_path / "f.nc").time
    np.testing.assert_array_equal(lead, np.array([6, 12], "m8[h]"))
    assert lead.attrs["standard_name"] == "forecast_period"


@pytest.mark.parametrize(
    ("name", "labels", "attrs"),
    [
        ("member_id", [1, 2], {}),
        ("ens0", None, {}),
        ("E", [1, 2], {"axis": "E"}),
        ("k", [1, 2], {"long_name": "Ensemble member"}),
        ("variant", ["r1i1p1f1", "r2i1p1f1"], {}),
        ("run", ["a", "b"], {}),
    ],
)
def test_members_are_recognised_by_kind(tmp_path, name, labels, attrs):
    coords = {} if labels is None else {name: (name, labels, attrs)}
    xr.Dataset({"v": (("x", name), np.ones((3, 2)))}, coords).to_netcdf(tmp_path / "f.nc")
    assert open_forecast(tmp_path / "f.nc")[name].attrs["standard_name"] == "realization"


def test_a_run_that_is_a_date_is_no_member(tmp_path):
    ensemble().isel(member=0, drop=True).rename(time="run").to_netcdf(tmp_path / "f.nc")
    assert "standard_name" not in open_forecast(tmp_path / "f.nc").run.attrs


def test_ambiguity_names_the_candidates_and_the_flag(tmp_path):
    path = tmp_path / "f.nc"
    ensemble().rename(lon="sample").to_netcdf(path)
    with pytest.raises(ValueError, match=r"f\.nc.*'member' or 'sample'.*member_dim="):
        open_forecast(path)
    assert open_forecast(path, member_dim="sample").sample.standard_name == "realization"
    with pytest.raises(ValueError, match=r"no variable 'rain'.*var must.*t2m"):
        open_forecast(path, var="rain")
    ensemble().to_netcdf(tmp_path / "g.nc")
    with pytest.raises(ValueError, match=r"no dimension 'e'.*time, member"):
        open_forecast(tmp_path / "g.nc", member_dim="e")


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("consolidated", [True, False])
@pytest.mark.parametrize("by_url", [True, False])
def test_zarr(tmp_path, version, consolidated, by_url):
    whole = ensemble()
    root = f"memory://{tmp_path}" if by_url else tmp_path
    for start in (0, 3):
        part = whole[start : start + 3]
        part.to_zarr(f"{root}/{start}.zarr", zarr_format=version, consolidated=consolidated)
    found = open_forecast(f"{root}/*.zarr")
    xr.testing.assert_equal(found.t2m.compute(), whole)
    found.to_zarr(tmp_path / "copy", zarr_format=5 - version, consolidated=False)
    xr.testing.assert_equal(open_forecast(tmp_path / "copy").t2m.compute(), whole)


def test_zero_rain_in_zarr_2_is_not_missing(tmp_path):
    import zarr

    group = zarr.open_group(tmp_path / "f.zarr", zarr_format=2)
    rain = group.create_array("rain", data=np.array([0.0, 1.0]), fill_value=0)
    rain.attrs["_ARRAY_DIMENSIONS"] = ["x"]
    assert open_forecast(tmp_path / "f.zarr").rain.values.tolist() == [0, 1]


@pytest.mark.parametrize("edition", [1, 2])
def test_grib_with_control_gaps_and_a_file_for_each_step(tmp_path, edition):
    values = np.arange(72.0).reshape(2, 3, 3, 4) + 9990  # 9999 is ecCodes' default for "missing".
    values[1, 2, 0, 0] = np.nan
    for i, step in enumerate((6, 12)):
        messages = [
            ({"dataType": "pf" if n else "cf", "number": n, "step": step}, values[i, n])
            for n in (2, 0, 1)
        ]
        write_grib(tmp_path / f"step{step}", messages, edition)
    (found,) = open_forecast(tmp_path / "step*", chunks=None).data_vars.values()
    found = pickle.loads(pickle.dumps(found)).transpose("step", "number", ...)
    np.testing.assert_array_equal(found[:, 1:, [2, 0], 1], values[:, 1:, [2, 0], 1])
    np.testing.assert_array_equal(found, values)
    np.testing.assert_array_equal(found.valid_time - found.time, np.array([6, 12], "m8[h]"))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["step12", "step6"]


def test_grib_name_on_two_kinds_of_level(tmp_path):
    levels = [{"typeOfLevel": "isobaricInhPa", "level": 500}, {"typeOfLevel": "surface"}]
    messages = [({"shortName": "t"} | keys, np.full(12, i + 1.0)) for i, keys in enumerate(levels)]
    found = open_forecast(write_grib(tmp_path / "f.grib2", messages))
    means = {name: float(array.mean()) for name, array in found.items()}
    assert means == {"t_isobaricInhPa": 1, "t_surface": 2}
