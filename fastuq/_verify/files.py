"""Read the NetCDF reports that `fastuq verify` writes."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import xarray as xr

from fastuq._files import uninterrupted
from fastuq._reading.formats import file_format
from fastuq._reading.lazy_array import naming
from fastuq._verify.merging import merged
from fastuq._verify.report import FORMAT_KEY


def is_report(path: str) -> bool:
    """Whether a path, of any format that fastuq reads, holds a report."""
    import netCDF4

    if not (Path(path).is_file() and file_format(path).name.startswith("NetCDF")):
        return False
    with naming(path), uninterrupted(), netCDF4.Dataset(path) as file:
        return FORMAT_KEY in file.ncattrs()


def read_report(path: str) -> xr.Dataset:
    """A report, in memory."""
    if not is_report(path):
        raise ValueError(f"{path} is no .nc report of `fastuq verify`; only those hold the sums")
    with naming(path), uninterrupted():
        return xr.load_dataset(path, engine="netcdf4", decode_timedelta=True)


def merged_files(paths: Sequence[str]) -> xr.Dataset:
    """The report that these files add up to."""
    tables = {}
    for path in paths:
        if path in tables:
            raise ValueError(f"{path} is named twice, so each of its starts would count twice")
        tables[path] = read_report(path)
    return merged(tables)
