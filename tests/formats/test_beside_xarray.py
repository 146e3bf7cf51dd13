"""Our readers and xarray's writer share netCDF-C, which crashes if two threads are in it."""

from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
import xarray as xr
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

import fastuq as fq
from fastuq._base.netcdf_lock import close_files


@pytest.fixture
def values(tmp_path):
    values = np.random.default_rng(0).random((12, 5, 8))
    for day, members in enumerate(values):
        time = np.datetime64("2020-01-01", "ns") + np.timedelta64(day, "D")
        field = xr.DataArray(members[None], {"time": [time]}, ("time", "member", "x"), "t")
        field.to_netcdf(tmp_path / f"run{day:02}.nc")
    return values


def test_inputs_wait_while_xarray_is_in_the_library(values, tmp_path):
    path = tmp_path / "run00.nc"
    unread = fq.open_forecast(path, chunks=None).t
    with ThreadPoolExecutor(1) as pool:
        for call in (lambda: fq.open_forecast(path), unread.load, close_files):
            with NETCDF4_PYTHON_LOCK:
                future = pool.submit(call)
                assert not wait([future], timeout=0.3).done
            future.result()
    np.testing.assert_array_equal(unread, values[:1])


def test_a_lazy_result_goes_to_netcdf_while_its_inputs_are_read(values, tmp_path):
    for _ in range(5):
        members = fq.open_forecast(tmp_path / "run*.nc", chunks={"time": 1}).t
        members.mean("member").to_netcdf(tmp_path / "mean.nc")
        np.testing.assert_allclose(xr.load_dataarray(tmp_path / "mean.nc"), values.mean(1))
