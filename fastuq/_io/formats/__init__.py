"""The file formats: how each is recognised, and which function opens it.

A reader returns the `Contents` of a file: one, or several if its lazy fields lie on different
axes. It masks and unpacks values, and may leave times as numbers with units. Everything
else, from finding the members to joining files, is the same for all formats. Readers may be called
from several threads at once.
"""

import pkgutil
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from fastuq._io.reading.lazy_array import Contents
from fastuq._io.reading.paths import is_url
from fastuq._io.tables.number_store import NumberStore
from fastuq._io.tables.table_options import TableOptions
from fastuq._labels.preparing.assumptions import Assumptions

_ZARR_MARKERS = ("zarr.json", ".zgroup", ".zmetadata")
# HDF5 allows a user block before its signature, and GRIB a bulletin header.
_HDF5_OFFSETS = (0, 512, 1024, 2048)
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
    """A row of FORMATS."""

    name: str
    recognises: Callable[[str, bytes], bool]
    """Gets the path and the file's first bytes, which are empty for a folder or a URL."""
    reader: str
    """The function that takes a path and `ReadOptions`. It is imported when it is first needed,
    and with it the library of its format."""
    side_by_side: bool = True
    """False where files open under one lock, for which threads would only compete."""

    def open(self, path: str, options: ReadOptions) -> list[Contents]:
        return list(pkgutil.resolve_name(f"fastuq._io.{self.reader}")(path, options))


def _is_netcdf3(path: str, head: bytes) -> bool:
    return head[:4] in (b"CDF\x01", b"CDF\x02", b"CDF\x05")


def _is_netcdf4(path: str, head: bytes) -> bool:
    return any(head.startswith(b"\x89HDF", offset) for offset in _HDF5_OFFSETS)


def _is_grib(path: str, head: bytes) -> bool:
    return re.search(rb"GRIB...[\x01\x02]", head, re.DOTALL) is not None


def _is_zarr(path: str, head: bytes) -> bool:
    return not head and (is_url(path) or any(Path(path, m).exists() for m in _ZARR_MARKERS))


def _is_table(path: str, head: bytes) -> bool:
    return bool(head) and _TABLE_NAME.search(path) is not None


# The first that recognises a file opens it. Tables come last, since they have no signature.
FORMATS = (
    Format("NetCDF 3", _is_netcdf3, "formats.netcdf:open_netcdf", side_by_side=False),
    Format("NetCDF 4", _is_netcdf4, "formats.netcdf:open_netcdf", side_by_side=False),
    Format("GRIB", _is_grib, "formats.grib:open_grib"),
    Format("Zarr", _is_zarr, "formats.zarr:open_zarr"),
    Format("CSV", _is_table, "tables.table_reader:open_table"),
)


def file_format(path: str) -> Format:
    """The format of a file or store. An OSError says why it has none."""
    head = b""
    if not (is_url(path) or Path(path).is_dir()):
        with Path(path).open("rb") as file:
            head = file.read(_HEAD_BYTES)
    for candidate in FORMATS:
        if candidate.recognises(path, head):
            return candidate
    if Path(path).is_dir():
        raise OSError(
            f"{path}: this folder is not a Zarr group; for the files in it, "
            f"give a pattern such as '{Path(path) / '*.nc'}'"
        )
    if not head:
        raise OSError(f"{path}: the file is empty")
    raise OSError(
        f"{path}: not a NetCDF or GRIB file, or its start is corrupt; "
        "a table is read if it is text and its name ends in .csv, .tsv or .txt"
    )
