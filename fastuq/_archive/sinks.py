"""What the streaming loop needs of an output, and the NetCDF one."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

import netCDF4
import numpy as np
import xarray as xr

from fastuq._archive.cf import field_attributes, skeleton
from fastuq._archive.destination import check_room
from fastuq._archive.regions import Region, Shape
from fastuq._files import atomic_file, writing
from fastuq._reading.lazy_array import file_lock

_CHUNK_POINTS = 1 << 22

Counts = dict[str, Any]
"""A block's counts of points and of missing and invalid values, in JSON's types."""


class Sink(Protocol):
    def finished(self, block: str) -> Counts | None:
        """The counts of a block that an earlier run wrote, else None."""

    def write(
        self, block: str, region: Region, fields: Mapping[str, xr.Variable], counts: Counts
    ) -> None:
        """Store one block of fields."""


def chunk_sizes(field: xr.DataArray, shape: Shape) -> tuple[int, ...]:
    """Chunks for an output field that divide its regions, so no two regions share one."""
    chunks = [max(1, shape.get(str(dim), size)) for dim, size in field.sizes.items()]
    for axis, length in enumerate(chunks):
        room = max(1, _CHUNK_POINTS // math.prod(chunks[axis + 1 :]))
        if axis < len(chunks) - 1:
            chunks[axis] = next(n for n in range(min(room, length), 0, -1) if length % n == 0)
    return tuple(chunks)


def place(dims: tuple[Any, ...], region: Region) -> tuple[slice, ...]:
    return tuple(region.get(dim, slice(None)) for dim in dims)


@contextlib.contextmanager
def netcdf_sink(path: Path, template: xr.Dataset, shapes: Mapping[str, Shape]) -> Iterator[Sink]:
    """Stream into a hidden file, which takes the name `path` once it is whole."""
    check_room(path, template.nbytes)
    with atomic_file(path) as partial:
        with writing(path):
            skeleton(template).to_netcdf(partial, engine="netcdf4")
            with file_lock():
                file = netCDF4.Dataset(partial, "a")
        try:
            with writing(path), file_lock():
                for name, shape in shapes.items():
                    _declare(file, template, name, shape)
            yield _NetCDFSink(path, file)
        except BaseException:
            with contextlib.suppress(OSError, RuntimeError), file_lock():
                file.close()
            raise
        with writing(path), file_lock():
            file.close()


def _declare(file: netCDF4.Dataset, template: xr.Dataset, name: str, shape: Shape) -> None:
    field = template[name]
    for dim, size in field.sizes.items():
        if dim not in file.dimensions:
            file.createDimension(str(dim), size)
    flags = field.dtype == bool
    variable = file.createVariable(
        name,
        np.int8 if flags else field.dtype,
        [str(dim) for dim in field.dims],
        fill_value=np.nan if field.dtype.kind == "f" else False,
        chunksizes=chunk_sizes(field, shape) or None,
        chunk_cache=1 << 16,  # Chunks are written whole, once.
    )
    variable.set_auto_maskandscale(False)
    variable.setncatts(field_attributes(template, name) | ({"dtype": "bool"} if flags else {}))


class _NetCDFSink:
    def __init__(self, path: Path, file: netCDF4.Dataset) -> None:
        self._path, self._file = path, file

    def finished(self, block: str) -> Counts | None:
        return None

    def write(
        self, block: str, region: Region, fields: Mapping[str, xr.Variable], counts: Counts
    ) -> None:
        with writing(self._path), file_lock():
            for name, field in fields.items():
                variable = self._file[name]
                dims = variable.dimensions
                variable[place(dims, region) or ...] = field.transpose(*dims).values
