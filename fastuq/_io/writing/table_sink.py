"""The CSV output."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Hashable, Iterator, Mapping

import numpy as np
import xarray as xr

from fastuq._base.files import naming_failures, scratch_file
from fastuq._io.writing.destination import Destination
from fastuq._io.writing.sinks import Sink, netcdf_file, written_variables
from fastuq._labels.frame import Frame
from fastuq._run.job import Shape


@contextlib.contextmanager
def table_sink(
    destination: Destination, template: xr.Dataset, shapes: Mapping[str, Shape]
) -> Iterator[Sink]:
    """Stream into a hidden NetCDF file, and then write that out as a table.

    A row needs every variable, and rows have one order, whatever the order of the regions.
    """
    from fastuq._io.tables.table_writer import write_table

    path = destination.path
    with destination.replacing() as partial, scratch_file(path) as scratch:
        with netcdf_file(scratch, path, template, shapes) as sink:
            yield sink
        with written_variables(scratch) as stored, naming_failures(path):
            fields = {name: stored[name].copy(deep=False) for name in shapes}
            for name, field in fields.items():
                field.attrs = template.variables[name].attrs
            data = template.drop_vars(shapes).assign(fields)
            write_table(_in_columns(data, {dim for s in shapes.values() for dim in s}), partial)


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
