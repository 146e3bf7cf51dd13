"""What the streaming loop gives an output for each block, and the NetCDF output."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import netCDF4
import numpy as np
import xarray as xr

from fastuq._base.files import writing
from fastuq._base.messages import Tally
from fastuq._base.netcdf_lock import file_lock
from fastuq._io.writing.cf import field_attributes, skeleton
from fastuq._io.writing.destination import Destination, check_room
from fastuq._labels.gather import Region
from fastuq._run.job import Shape


@dataclass
class Counts:
    """What was met in a region, in a block, or in any sum of those."""

    points: int = 0
    undefined: int = 0
    """Points at which some result is NaN."""
    tally: Tally = dataclasses.field(default_factory=Tally)
    unshared: int = 0
    """Results that a mean leaves out because another model has none there."""

    def add(self, other: Counts) -> None:
        self.points += other.points
        self.undefined += other.undefined
        self.tally.add(other.tally)
        self.unshared += other.unshared


_CHUNK_POINTS = 1 << 22


class Sink(Protocol):
    """An output whose labels are written, and whose fields arrive one block at a time."""

    def finished(self, block: str) -> Counts | None:
        """The counts of a block that an earlier run wrote, else None."""

    def write(
        self, block: str, region: Region, fields: Mapping[str, xr.Variable], counts: Counts
    ) -> None:
        """Store one block of fields."""


def chunk_sizes(field: xr.Variable, shape: Shape) -> tuple[int, ...]:
    """Chunks for an output field that divide its regions, so no two regions share one."""
    chunks = [max(1, shape.get(dim, size)) for dim, size in field.sizes.items()]
    for axis, length in enumerate(chunks):
        room = max(1, _CHUNK_POINTS // math.prod(chunks[axis + 1 :]))
        if axis < len(chunks) - 1:
            chunks[axis] = next(n for n in range(min(room, length), 0, -1) if length % n == 0)
    return tuple(chunks)


def place(dims: Iterable[Hashable], region: Region) -> tuple[slice, ...]:
    """The index of `region` in an array on `dims`."""
    return tuple(region.get(dim, slice(None)) for dim in dims)


@contextlib.contextmanager
def netcdf_sink(
    destination: Destination, template: xr.Dataset, shapes: Mapping[str, Shape]
) -> Iterator[Sink]:
    """Stream into a hidden file, which takes the output's name once it is whole.

    `shapes` names the variables that are streamed, each with the shape of its regions.
    """
    with (
        destination.replacing() as partial,
        netcdf_file(partial, destination.path, template, shapes) as sink,
    ):
        yield sink


@contextlib.contextmanager
def netcdf_file(
    path: Path, output: Path, template: xr.Dataset, shapes: Mapping[str, Shape]
) -> Iterator[Sink]:
    """Stream into a new file at `path`. Errors name `output`."""
    check_room(output, template.nbytes)
    with writing(output), file_lock():
        file = netCDF4.Dataset(path, "w")
    try:
        with writing(output), file_lock():
            # `to_netcdf` would import dask, and distributed where that is installed.
            skeleton(template, shapes).dump_to_store(xr.backends.NetCDF4DataStore(file, lock=False))
            attrs = field_attributes(template)
            for name, shape in shapes.items():
                _declare(file, name, template.variables[name], attrs[name], shape)
        yield _NetCDFSink(output, file)
    except BaseException:
        with contextlib.suppress(OSError, RuntimeError), writing(output), file_lock():
            file.close()
        raise
    with writing(output), file_lock():
        file.close()


@contextlib.contextmanager
def written_variables(path: Path) -> Iterator[Mapping[str, xr.Variable]]:
    """The unread variables of a file from `netcdf_file`. Other threads' reads need `file_lock`."""
    with file_lock():
        file = netCDF4.Dataset(path)
    try:
        with file_lock():
            variables = xr.backends.NetCDF4DataStore(file, lock=False).get_variables()
        yield variables
    finally:
        with file_lock():
            file.close()


def _declare(
    file: netCDF4.Dataset, name: str, field: xr.Variable, attrs: dict[str, object], shape: Shape
) -> None:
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
    variable.setncatts(attrs | ({"dtype": "bool"} if flags else {}))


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
