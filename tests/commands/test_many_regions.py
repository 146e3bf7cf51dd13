"""Masks that overlap in every way do not take `verify` beyond its --memory."""

import tracemalloc

import numpy as np
import xarray as xr


def test_200_overlapping_masks_stay_within_the_memory(fastuq):
    rng = np.random.default_rng(0)
    grid = {"lat": np.linspace(-5, 5, 60), "lon": np.arange(100.0)}
    times = {"time": np.arange(3).astype("M8[D]").astype("M8[ns]")}
    errors = xr.DataArray(rng.random((3, 60, 100)), times | grid, name="t")
    masks = xr.DataArray(rng.integers(0, 2, (200, 60, 100), "i1"), {"region": range(200)} | grid)
    errors.expand_dims(member=2).to_netcdf("f.nc")
    (0 * errors).to_netcdf("o.nc")
    masks.to_netcdf("masks.nc")
    fastuq("verify f.nc --obs o.nc --metrics crps")  # What is imported is no part of the memory.
    tracemalloc.start()
    try:
        fastuq("verify f.nc --obs o.nc --metrics crps --regions masks.nc --memory 50MB -o v.nc")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 50e6
    weights = masks * np.cos(np.radians(errors.lat))
    expected = errors.weighted(weights).mean(["time", "lat", "lon"])
    np.testing.assert_allclose(xr.load_dataset("v.nc").crps.squeeze(), expected, rtol=1e-5)
