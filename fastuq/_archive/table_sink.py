"""The CSV output, and the copy in memory from which a few means are printed."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping

import numpy as np
import xarray as xr

from fastuq._archive.counts import Counts
from fastuq._archive.destination import Destination
from fastuq._archive.regions import Region, Shape
from fastuq._archive.sinks import Sink, netcdf_file, place, written_variables
from fastuq._files import naming_failures, scratch_file


@contextlib.contextmanager
def table_sink(
    destination: Destination, template: xr.Dataset, shapes: Mapping[str, Shape]
) -> Iterator[Sink]:
    """Stream into a hidden NetCDF file, and then write that out as a table.

    A row needs every variable, and rows have one order, whatever the order of the regions.
    """
    from fastuq._reading.tables.writing import write_table

    path = destination.path
    with destination.replacing() as partial, scratch_file(path) as scratch:
        with netcdf_file(scratch, path, template, shapes) as sink:
            yield sink
        with written_variables(scratch) as stored, naming_failures(path):
            write_table(filled(template, {name: stored[name] for name in shapes}), partial)


def filled(template: xr.Dataset, values: Mapping[str, xr.Variable]) -> xr.Dataset:
    """`template` with these variables, which stay unread, in place of its placeholders."""
    variables = dict(template.variables)
    for name, variable in values.items():
        variables[name] = variable.copy(deep=False)
        variables[name].attrs = template.variables[name].attrs
    fields = {name: variables[name] for name in template.data_vars}
    return xr.Dataset(fields, {name: variables[name] for name in template.coords}, template.attrs)


class Recording:
    """A sink that passes blocks on, and keeps the variables `names` of a small output."""

    def __init__(self, sink: Sink, template: xr.Dataset, names: list[str]) -> None:
        self._sink = sink
        self.values = {
            name: template.variables[name].copy(data=np.array(template.variables[name]))
            for name in names
        }

    def finished(self, block: str) -> Counts | None:
        return self._sink.finished(block)

    def write(
        self, block: str, region: Region, fields: Mapping[str, xr.Variable], counts: Counts
    ) -> None:
        self._sink.write(block, region, fields, counts)
        for name in fields.keys() & self.values.keys():
            kept = self.values[name]
            kept.values[place(kept.dims, region)] = fields[name].transpose(*kept.dims).values
