"""A labelled array on another's labels. Whatever needs a copy is put off until it is asked for."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

import numpy as np
import xarray as xr

Region = Mapping[Hashable, slice]


@dataclass
class Gather:
    """A view of the source, the positions still to gather from it, and where it has no value."""

    view: xr.Variable
    gathers: dict[Hashable, xr.Variable] = field(default_factory=dict)
    """For a dimension of `view`, positions along it, laid out on the target's dimensions."""
    gaps: list[xr.Variable] = field(default_factory=list)

    @property
    def sizes(self) -> dict[Hashable, int]:
        """The dimensions of the whole result."""
        sizes = {dim: size for dim, size in self.view.sizes.items() if dim not in self.gathers}
        for part in (*self.gathers.values(), *self.gaps):
            sizes.update(part.sizes)
        return sizes

    @property
    def copied_bytes(self) -> int:
        """The size of the copy that taking everything would make."""
        if not self.gathers and not self.gaps:
            return 0
        return math.prod(self.sizes.values()) * self.view.dtype.itemsize

    def take(self, region: Region | None = None) -> xr.Variable:
        """The values in a region of the target, or all of them. Dask arrays stay lazy."""

        def part(variable: xr.Variable) -> xr.Variable:
            return variable.isel(region, missing_dims="ignore") if region else variable

        values = _gather(part(self.view), {dim: part(at) for dim, at in self.gathers.items()})
        for gap in map(part, self.gaps):
            if values.dtype.kind in "iub":
                values = values.astype(np.float64)
            values = values.where(~gap)
        return values


def renamed(variable: xr.Variable, names: Mapping[Hashable, Hashable]) -> xr.Variable:
    """The same values, unread, under other dimension names."""
    if all(names.get(dim, dim) == dim for dim in variable.dims):
        return variable
    result = variable.to_base_variable()
    result.dims = tuple(names.get(dim, dim) for dim in variable.dims)
    return result


def _gather(values: xr.Variable, gathers: dict[Hashable, xr.Variable]) -> xr.Variable:
    if not gathers:
        return values
    dims = [*values.dims, *(dim for at in gathers.values() for dim in at.dims)]
    if len(set(dims)) < len(dims):  # Several labels pick each value together.
        return values.isel(gathers)
    # Taking along one axis and reshaping is far cheaper than pointwise indexing, above all in dask.
    values = values.isel({dim: at.values.ravel() for dim, at in gathers.items()})
    sizes: dict[Hashable, int] = {}
    for dim, size in values.sizes.items():
        sizes.update(gathers[dim].sizes if dim in gathers else {dim: size})
    if len(sizes) == values.ndim:
        return renamed(values, {dim: at.dims[0] for dim, at in gathers.items()})
    return xr.Variable(tuple(sizes), values.data.reshape(tuple(sizes.values())))
