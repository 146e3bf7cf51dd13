"""Every way in which NetCDF and Zarr say "missing" ends as NaN, and nothing else does."""

import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr

from fastuq._io.reading.dataset import open_forecast

NAN = np.nan
UNSIGNED = {"_Unsigned": "true"}


def write(path, numbers, dtype, attrs, length=4):
    """Raw numbers with raw attributes. The rest of the variable is never written."""
    attrs = dict(attrs)
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("x", length)
        variable = file.createVariable("v", dtype, "x", fill_value=attrs.pop("_FillValue", None))
        variable.set_auto_maskandscale(False)
        variable[: len(numbers)] = np.array(numbers, dtype)
        variable.setncatts(attrs)
    return path


@pytest.mark.parametrize(
    ("numbers", "dtype", "attrs", "expected"),
    [
        (
            [14000, 7499, 7500],
            "u2",
            {"scale_factor": 0.02, "valid_range": np.uint16([7500, 65534])},
            [280, NAN, 150, NAN],
        ),
        (
            [0, 100, -56, -55],
            "i1",
            UNSIGNED | {"valid_range": np.int8([1, -56]), "_FillValue": -1},
            [NAN, 100, 200, NAN],
        ),
        ([1, -2, -1, 0], "i1", UNSIGNED | {"missing_value": np.int8(-1)}, [1, 254, NAN, 0]),
        ([1, -2, -1, 0], "i2", UNSIGNED | {"missing_value": -1}, [1, 65534, NAN, 0]),
        ([1, 2], "i2", {}, [1, 2, NAN, NAN]),
        ([1, 2], "i4", {"missing_value": np.int32(2)}, [1, NAN, NAN, NAN]),
        ([1, 2, 3, 4], "f4", {"missing_value": np.float32([2, 4])}, [1, NAN, 3, NAN]),
        ([1, 2, 3, 4], "i2", {"valid_max": np.int16(3)}, [1, 2, 3, NAN]),
        ([-127, 0, 1, 2], "i1", {"_FillValue": 0}, [-127, NAN, 1, 2]),
    ],
)
def test_as_netcdf4_python_reads_them(tmp_path, numbers, dtype, attrs, expected):
    path = write(tmp_path / "f.nc", numbers, dtype, attrs)
    np.testing.assert_allclose(open_forecast(path).v, expected, rtol=1e-15)
    with netCDF4.Dataset(path) as file:
        np.testing.assert_allclose(file["v"][:].astype(float).filled(NAN), expected, rtol=1e-15)


@pytest.mark.parametrize(
    ("numbers", "dtype", "attrs"),
    [
        ([1, 2, 3], "i2", {"scale_factor": 0.5, "valid_min": np.int16(0)}),
        ([1, 2, 3], "i4", {}),
        ([1, 2, 3, 9], "i1", {"valid_max": np.int8(3)}),
    ],
)
def test_missing_values_survive_being_written_again(tmp_path, numbers, dtype, attrs):
    open_forecast(write(tmp_path / "f.nc", numbers, dtype, attrs)).to_netcdf(tmp_path / "g.nc")
    assert xr.load_dataarray(tmp_path / "g.nc").isnull().values.tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize(
    ("numbers", "dtype", "attrs"),
    [
        ([-32767, 0, 32767, 5], "i2", {"scale_factor": 1e-6, "add_offset": 0.032767}),
        ([0, 65535, 7, 5], "u2", {"scale_factor": 1e-3}),
        ([0, 0.5, 30, 5], "f4", {"valid_range": np.float32([0, 1]), "_FillValue": NAN}),
        ([-5, 0, 30, 5], "f8", {"valid_min": 150, "missing_value": 1e20}),
        ([-1, 500, 2500, 0], "i2", {"scale_factor": 0.01, "valid_range": [0.0, 1.0]}),
    ],
)
def test_full_ranges_and_stale_limits_read_as_in_xarray(tmp_path, numbers, dtype, attrs):
    path = write(tmp_path / "f.nc", numbers, dtype, attrs)
    found = open_forecast(path).v
    np.testing.assert_array_equal(found, xr.load_dataarray(path))
    assert found.notnull().all()


def test_a_scale_that_is_no_number_is_refused(tmp_path):
    with pytest.raises(OSError, match="'v' has a scale_factor or add_offset that is no number"):
        open_forecast(write(tmp_path / "f.nc", [1], "i2", {"scale_factor": "tenths"}))


def test_the_step_of_packing_survives_a_join(tmp_path):
    for x, step in enumerate([0.05, 0.1]):
        packing = {"v": {"dtype": "i2", "scale_factor": step, "_FillValue": -1}}
        xr.Dataset({"v": ("k", [0.3])}, {"k": [x]}).to_netcdf(
            tmp_path / f"{x}.nc", encoding=packing
        )
    assert open_forecast(tmp_path / "0.nc").v.encoding["packing_step"] == 0.05
    joined = open_forecast(tmp_path / "?.nc")
    assert joined.v.encoding["packing_step"] == 0.1
    joined.to_netcdf(tmp_path / "copy.nc")


def test_complete_integers_stay_integers_unless_too_many_to_search(tmp_path):
    assert open_forecast(write(tmp_path / "f.nc", [1, 2, 3, 4], "i2", {})).v.dtype == np.int16
    large = open_forecast(write(tmp_path / "g.nc", [1, 2], "i2", {}, length=1 << 21), chunks=None)
    np.testing.assert_array_equal(large.v[:3], [1, 2, NAN])


@pytest.mark.parametrize("scale", [np.float32(0.1), 0.1, None])
@pytest.mark.parametrize("offset", [np.float32(273.1), 273.1, None])
@pytest.mark.parametrize("dtype", ["u1", "i2", "i4", "f4"])
def test_unpacking_gives_xarrays_type_and_bits(tmp_path, dtype, scale, offset):
    stated = {"scale_factor": scale, "add_offset": offset, "_FillValue": 9}
    attrs = {key: value for key, value in stated.items() if value is not None}
    path = write(tmp_path / "f.nc", [3, 77, 9, 255], dtype, attrs)
    ours, theirs = open_forecast(path, chunks=None).v, xr.load_dataarray(path)
    np.testing.assert_array_equal(ours, theirs, strict=True)
    assert ours.encoding["_FillValue"] == 9
    assert ours.attrs == {}


@pytest.mark.parametrize(
    ("fill_value", "attrs", "expected"),
    [
        (0, {"_FillValue": -9999}, [0, NAN, 1]),
        (0, {"_FillValue": -9999, "scale_factor": 2}, [0, NAN, 2]),
        (1, {"_FillValue": -9999}, [0, NAN, NAN]),
        (None, {"_FillValue": -9999}, [0, NAN, 1]),
        (0, {"missing_value": -9999}, [0, NAN, 1]),
        (-9999, {}, [0, NAN, 1]),
    ],
)
@pytest.mark.parametrize("dtype", ["f4", ">i2", "f2"])
def test_zarr_2_has_two_places_for_a_fill_value(tmp_path, dtype, fill_value, attrs, expected):
    group = zarr.open_group(tmp_path / "f.zarr", zarr_format=2)
    array = group.create_array("v", shape=(3,), dtype=dtype, fill_value=fill_value)
    array[:] = [0, -9999, 1]
    array.attrs.update(attrs | {"_ARRAY_DIMENSIONS": ["x"]})
    np.testing.assert_array_equal(open_forecast(tmp_path / "f.zarr").v, expected)


def test_unwritten_unsigned_numbers_are_missing(tmp_path):
    with netCDF4.Dataset(tmp_path / "f.nc", "w") as file:
        file.createDimension("p", 3)
        stored = file.createVariable("v", "i2", "p")
        stored[:2] = [1, -2]
        stored.setncattr("_Unsigned", "true")
    np.testing.assert_array_equal(open_forecast(tmp_path / "f.nc").v, [1, 65534, np.nan])


@pytest.mark.parametrize("suffix", ["nc", "zarr"])
@pytest.mark.parametrize(
    ("assume", "expected"),
    [
        ({}, [NAN, -999, 1]),
        ({"v.units": "mm"}, [NAN, NAN, 1]),
        ({"missing": "none"}, [-9999, -999, 1]),
    ],
)
def test_assumptions_decide_which_usual_markers_apply(tmp_path, suffix, assume, expected):
    data, path = xr.Dataset({"v": ("x", [-9999.0, -999, 1])}), tmp_path / f"f.{suffix}"
    data.to_netcdf(path) if suffix == "nc" else data.to_zarr(path, consolidated=False)
    np.testing.assert_array_equal(open_forecast(path, assume=assume).v, expected)


@pytest.mark.parametrize(
    ("assume", "expected"),
    [
        ({}, [NAN, 1, NAN, 2]),
        ({"valid_max": "none"}, [NAN, 1, 9, 2]),
        ({"v.missing": None}, [0, 1, 9, 2]),
    ],
)
def test_what_a_file_wrongly_calls_missing_can_be_kept(tmp_path, assume, expected):
    attrs = {"missing_value": np.int16(0), "valid_max": np.int16(5)}
    path = write(tmp_path / "f.nc", [0, 1, 9, 2], "i2", attrs)
    np.testing.assert_array_equal(open_forecast(path, assume=assume).v, expected)
