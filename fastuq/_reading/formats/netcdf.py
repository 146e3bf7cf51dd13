"""Open NetCDF files."""

from pathlib import Path

import xarray as xr

from fastuq._reading.formats import netcdf3, stores


def open_netcdf(path: str, wanted: list[str] | None) -> list[xr.Dataset]:
    """Open a NetCDF 3 or 4 file lazily. Times are left as numbers."""
    with Path(path).open("rb") as file:
        if file.read(3) == b"CDF":
            netcdf3.check_complete(path)
    return [stores.open_netcdf(path)]
