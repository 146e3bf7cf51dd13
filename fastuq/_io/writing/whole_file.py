"""The NetCDF and CSV outputs, which are written region by region and then appear whole."""

import contextlib
import errno
import functools
import math
import shutil
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Literal

import netCDF4
import numpy as np
import xarray as xr

from fastuq._base.files import format_size, naming_failures, scratch_file, writing
from fastuq._base.netcdf_lock import file_lock
from fastuq._io.writing.cf import field_attributes, skeleton
from fastuq._io.writing.destination import Destination
from fastuq._labels.frame import Frame
from fastuq._labels.gather import Region
from fastuq._run.job import Shape

Writer = Callable[[Region, Mapping[str, xr.Variable]], None]
"""Stores the values of some variables, by their names, in one region of an output."""

_CHUNK_POINTS = 1 << 22


def chunk_sizes(field: xr.Variable, shape: Shape) -> tuple[int, ...]:
    """Chunks for an output field that divide its regions, so no two regions share one."""
    chunks = [max(1, shape.get(dim, size)) for dim, size in field.sizes.items()]
    for axis, length in enumerate(chunks[:-1]):
        room = max(1, _CHUNK_POINTS // math.prod(chunks[axis + 1 :]))
        chunks[axis] = next(n for n in range(min(room, length), 0, -1) if length % n == 0)
    return tuple(chunks)


def region_index(dims: Iterable[Hashable], region: Region) -> tuple[slice, ...]:
    """The index of `region` in an array on `dims`."""
    return tuple(region.get(dim, slice(None)) for dim in dims)


def write_netcdf(data: xr.Dataset, destination: Destination) -> None:
    """Write a Dataset that `conform` gave and that is in memory."""
    fields = {str(name): field for name, field in data.data_vars.variables.items()}
    with whole_file(destination, data, {name: {} for name in fields}) as write:
        write({}, fields)


@contextlib.contextmanager
def whole_file(
    destination: Destination, template: xr.Dataset, shapes: Mapping[str, Shape]
) -> Iterator[Writer]:
    """Write into a hidden file, which takes the output's name once it is whole.

    `shapes` names the variables that are to be written, each with the shape of its regions. A table
    passes through a NetCDF file, since its rows need every variable and have one order.
    """
    output = destination.path
    with destination.replacing() as partial, scratch_file(output) as scratch:
        is_table = output.suffix == ".csv"
        with netcdf_file(scratch if is_table else partial, output, template, shapes) as write:
            yield write
        if is_table:
            _convert_to_table(scratch, partial, output, template, shapes)


@contextlib.contextmanager
def netcdf_file(
    path: Path, output: Path, template: xr.Dataset, shapes: Mapping[str, Shape]
) -> Iterator[Writer]:
    """Write into a new file at `path`. Errors name `output`."""
    if template.nbytes > (free := shutil.disk_usage(output.parent).free):
        raise OSError(
            errno.ENOSPC,
            f"no space on the disk: the output needs {format_size(template.nbytes)} and "
            f"{format_size(free)} is free; write elsewhere, or less with --select or --mean-over",
            str(output),
        )
    with _opened(path, "w", output) as file:
        with writing(output), file_lock():
            # `to_netcdf` would import dask, and distributed where that is installed.
            skeleton(template, shapes).dump_to_store(xr.backends.NetCDF4DataStore(file, lock=False))
            attrs = field_attributes(template)
            for name, shape in shapes.items():
                _declare(file, name, template.variables[name], attrs[name], shape)
        yield functools.partial(_write_region, file, output)


@contextlib.contextmanager
def _opened(path: Path, mode: Literal["r", "w"], output: Path) -> Iterator[netCDF4.Dataset]:
    """An open file. A failure to close it never hides an earlier error."""
    with writing(output), file_lock():
        file = netCDF4.Dataset(path, mode)
    try:
        yield file
    except BaseException:
        with contextlib.suppress(OSError, RuntimeError), file_lock():
            file.close()
        raise
    with writing(output), file_lock():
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


def _write_region(
    file: netCDF4.Dataset, output: Path, region: Region, fields: Mapping[str, xr.Variable]
) -> None:
    with writing(output), file_lock():
        for name, field in fields.items():
            dims = file[name].dimensions
            file[name][region_index(dims, region) or ...] = field.transpose(*dims).values


def _convert_to_table(
    source: Path, target: Path, output: Path, template: xr.Dataset, shapes: Mapping[str, Shape]
) -> None:
    """Write a file from `netcdf_file` as a table, reading a few rows at a time."""
    from fastuq._io.tables.table_writer import write_table

    with _opened(source, "r", output) as file, naming_failures(output):
        with file_lock():
            stored = xr.backends.NetCDF4DataStore(file, lock=False).get_variables()
        for name in shapes:
            stored[name].attrs = template.variables[name].attrs
        data = template.drop_vars(shapes).assign({name: stored[name] for name in shapes})
        write_table(_in_columns(data, {dim for shape in shapes.values() for dim in shape}), target)


def _in_columns(data: xr.Dataset, grid: Collection[Hashable]) -> xr.Dataset:
    """Give a field one column for each label of a dimension that other fields lack.

    Rows would hold every combination of quantiles, thresholds and members. The dimensions of the
    `grid` always make rows.
    """
    fields = data.data_vars.variables
    spread = {
        dim
        for field in fields.values()
        for dim in field.dims
        if dim not in grid and any(dim not in other.dims for other in fields.values())
    }
    columns = {}
    for name, field in fields.items():
        dims = [dim for dim in field.dims if dim in spread]
        for index in np.ndindex(*(field.sizes[dim] for dim in dims)):
            at = dict(zip(dims, index, strict=True))
            labels = [data[dim].values[position] for dim, position in at.items()]
            words = [
                str(x).removesuffix(".0") if isinstance(x, np.floating) else str(x) for x in labels
            ]
            columns["_".join([str(name), *words])] = field.isel(at)
    return xr.Dataset(columns, Frame.of(data, spread).coords, data.attrs) if spread else data
