"""The readers of NetCDF and Zarr, for a caller that expects one dataset."""

import xarray as xr

from fastuq._reading.lazy_array import unindexed

__all__ = ["open_netcdf", "open_zarr", "unindexed"]


def open_netcdf(path: str) -> xr.Dataset:
    from fastuq._reading.formats import netcdf

    return netcdf.open_netcdf(path, None)[0]


def open_zarr(path: str) -> xr.Dataset:
    from fastuq._reading.formats import zarr

    return zarr.open_zarr(path, None)[0]
