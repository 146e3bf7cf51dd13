"""The usual markers are missing values in files, wherever the quantity cannot have them."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fastuq as fq
from tests.commands.conftest import fastuq  # noqa: F401

NUMBERS = np.array([3, -99.9, -999, -9999, 9999, 1e20, 9.969e36, 9.969209968386869e36])
CASES = [
    ({"units": "K"}, [3]),
    ({"units": "mm"}, [3]),
    ({"units": "Pa"}, [3, -99.9, -999, -9999, 9999]),
    ({"units": "m3 s-1"}, [3, 9999]),
    ({"units": "m", "standard_name": "surface_altitude"}, [3, -99.9, -999, -9999, 9999]),
    ({}, [3, -99.9, -999, 9999]),
]


def reopened(values, attrs, path, **encoding):
    data = xr.Dataset({"v": (("time", "x"), values, attrs)})
    write = data.to_zarr if path.suffix == ".zarr" else data.to_netcdf
    write(path, encoding={"v": encoding})
    return fq.open_forecast(path).v.values


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize(("attrs", "kept"), CASES)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("name", ["a.nc", "a.zarr"])
def test_arrays(attrs, kept, dtype, name, tmp_path, isa):
    values = np.ones((3, 3000), dtype)
    values[1, 700 : 700 + len(NUMBERS)] = NUMBERS
    found = reopened(values, attrs, tmp_path / name)
    is_kept = np.isin(values, np.array([1, *kept], dtype))
    np.testing.assert_array_equal(found, np.where(is_kept, values, np.nan))


@pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:saving variable")
@pytest.mark.parametrize("name", ["a.nc", "a.zarr"])
@pytest.mark.parametrize("scale", [{}, {"scale_factor": 0.1}])
def test_integers(name, scale, tmp_path):
    values = np.array([[3, -999, -998]]) * scale.get("scale_factor", 1)
    found = reopened(values, {"units": "degC"}, tmp_path / name, dtype="i2", **scale)
    np.testing.assert_allclose(found, values * [1, np.nan, 1])


@pytest.mark.parametrize(("attrs", "kept"), [case for case in CASES if len(case[0]) < 2])
@pytest.mark.parametrize("in_header", [False, True])
def test_tables(attrs, kept, in_header, tmp_path):
    title = f"v ({attrs['units']})" if attrs and in_header else "v"
    dates = pd.date_range("2020-01-01", periods=len(NUMBERS))
    pd.DataFrame({"date": dates, title: NUMBERS}).to_csv(tmp_path / "a.csv", index=False)
    table = {} if in_header else dict(attrs)
    if doubtful := sorted({-999, -9999, 9999} & {*kept}):
        with pytest.raises(ValueError, match="if that marks a missing value"):
            fq.open_forecast(tmp_path / "a.csv", table=table).load()
        table["missing"], kept = doubtful, [each for each in kept if each not in doubtful]
    found = fq.open_forecast(tmp_path / "a.csv", table=table).v
    np.testing.assert_array_equal(found, np.where(np.isin(NUMBERS, kept), NUMBERS, np.nan))


def test_a_command_counts_them_and_the_verbs_scan_nothing(fastuq):  # noqa: F811
    members = xr.DataArray(np.ones((3, 2)), dims=("x", "member"), name="t")
    obs = xr.DataArray([2.0, -9999, 4], dims="x", name="t")
    members.to_netcdf("a.nc"), obs.to_netcdf("obs.nc")
    assert fastuq("score a.nc --obs obs.nc -o crps.nc")["missing"] == 1
    np.testing.assert_array_equal(xr.load_dataarray("crps.nc"), [1, np.nan, 3])
    assert fq.score(fq.Samples(members), obs)[1] == 10_000


@pytest.mark.parametrize("column", ["obs", "level"])
@pytest.mark.parametrize(("assumed", "crps"), [("-999", np.nan), ("none", 1000)])
def test_a_command_is_told_what_minus_999_is(fastuq, column, assumed, crps):  # noqa: F811
    pd.DataFrame({"site": ["a", "b"], "m1": 1, "m2": 1}).to_csv("f.csv", index=False)
    pd.DataFrame({"site": ["a", "b"], column: [3, -999]}).to_csv("obs.csv", index=False)
    line = "score f.csv --obs obs.csv -o crps.nc"
    assert f"--assume missing={assumed}" in fastuq.error(line)
    fastuq(f"{line} --obs-assume missing={assumed}")
    np.testing.assert_array_equal(xr.load_dataarray("crps.nc"), [2, crps])
