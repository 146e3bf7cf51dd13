"""Open Zarr stores."""

import xarray as xr

from fastuq._reading.formats import stores


def open_zarr(path: str, wanted: list[str] | None) -> list[xr.Dataset]:
    """Open a Zarr store lazily. Times are left as numbers."""
    return [stores.open_zarr(path)]
