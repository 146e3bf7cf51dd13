"""The file formats: how each is recognised, and which function opens it.

A reader returns the `Contents` of a file: one, or several if its lazy fields lie on different
axes. It masks and unpacks values, and may leave times as numbers with units. Everything
else, from finding the members to joining files, is the same for all formats. Readers may be called
from several threads at once.
"""

import pkgutil
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from fastuq._io.lazy_array import Contents
from fastuq._io.paths import is_url
from fastuq._io.tables.table import NumberStore
from fastuq._io.tables.table_options import TableOptions
from fastuq._labels.preparing.assumptions import Assumptions

_ZARR_MARKERS = ("zarr.json", ".zgroup", ".zmetadata")
_HEAD_BYTES = 4096
_TABLE_NAME = re.compile(r"\.(csv|tsv|tab|txt|dat)(\.(gz|bz2|xz|zip))?$", re.IGNORECASE)


@dataclass(frozen=True)
class ReadOptions:
    """What one call of `open_forecast` tells the reader of each of its files."""

    wanted: list[str] | None = None
    """The variables to open, or None for all. A fault in any other is no error."""
    member_dim: str | None = None
    table: TableOptions = field(default_factory=TableOptions)
    files: int = 1
    """How many files the call opens."""
    assume: Assumptions = field(default_factory=dict)
    store: NumberStore = field(default_factory=NumberStore)

    def wants(self, name: str) -> bool:
        """Whether a variable is to be opened. Other files may yet add a suffix to its name."""
        return self.wanted is None or any(f"{w}_".startswith(f"{name}_") for w in self.wanted)


class Format(NamedTuple):
    name: str
    reader: str
    """The function that takes a path and `ReadOptions`. It is imported when it is first needed,
    and with it the library of its format."""
    side_by_side: bool = True
    """False where files open under one lock, for which threads would only compete."""

    def open(self, path: str, options: ReadOptions) -> list[Contents]:
        return list(pkgutil.resolve_name(f"fastuq._io.{self.reader}")(path, options))


_NETCDF = Format("NetCDF 4", "formats.netcdf:open_netcdf", side_by_side=False)
# By a pattern for the first bytes. HDF5 allows a user block there, and GRIB a bulletin header.
FORMATS = {
    rb"^CDF[\x01\x02\x05]": _NETCDF._replace(name="NetCDF 3"),
    rb"^(.{512}|.{1024}|.{2048})?\x89HDF": _NETCDF,
    rb"GRIB...[\x01\x02]": Format("GRIB", "formats.grib:open_grib"),
}


def file_format(path: str) -> Format:
    """The format of a file or store. An OSError says why it has none."""
    if is_url(path) or Path(path).is_dir():
        if is_url(path) or any(Path(path, marker).exists() for marker in _ZARR_MARKERS):
            return Format("Zarr", "formats.zarr:open_zarr")
        raise OSError(
            f"{path}: this folder is not a Zarr group; for the files in it, "
            f"give a pattern such as '{Path(path) / '*.nc'}'"
        )
    with Path(path).open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if not head:
        raise OSError(f"{path}: the file is empty")
    for signature, found in FORMATS.items():
        if re.search(signature, head, re.DOTALL):
            return found
    if _TABLE_NAME.search(path):
        return Format("CSV", "tables.table_reader:open_table")
    raise OSError(
        f"{path}: not a NetCDF or GRIB file, or its start is corrupt; "
        "a table is read if it is text and its name ends in .csv, .tsv or .txt"
    )
