"""A labelled array on another's labels. Whatever needs a copy is put off until it is asked for."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

import numpy as np
import xarray as xr

from fastuq._labels.unread import as_slice, is_unread

Region = Mapping[Hashable, slice]
"""A part of some points: a slice along each of the dimensions that are cut."""


@dataclass
class Gather:
    """A view of the source, the positions still to gather from it, and where it has no value."""

    view: xr.Variable
    gathers: dict[Hashable, xr.Variable] = field(default_factory=dict)
    """For a dimension of `view`, positions along it, laid out on the target's dimensions."""
    gaps: list[xr.Variable] = field(default_factory=list)

    @classmethod
    def at(cls, source: xr.Variable, positions: Mapping[Hashable, xr.Variable]) -> Gather:
        """The values at these positions, whose dimensions may have the names of the source's."""
        names: dict[Hashable, Hashable] = {dim: f"{dim} (source)" for dim in positions}
        return cls(renamed(source, names), {names[dim]: at for dim, at in positions.items()})

    @property
    def sizes(self) -> dict[Hashable, int]:
        """The dimensions of the whole result."""
        sizes = {dim: size for dim, size in self.view.sizes.items() if dim not in self.gathers}
        for part in (*self.gathers.values(), *self.gaps):
            sizes.update(part.sizes)
        return sizes

    @property
    def dtype(self) -> np.dtype:
        """That of the result, which needs NaN where there are gaps."""
        return np.dtype(float) if self.gaps and self.view.dtype.kind in "iub" else self.view.dtype

    @property
    def copied_bytes(self) -> int:
        """The size of the copy that taking everything would make."""
        if not self.gathers and not self.gaps:
            return 0
        return math.prod(self.sizes.values()) * self.view.dtype.itemsize

    def cut(self, region: Mapping[Hashable, int | slice | np.ndarray]) -> Gather:
        """The same for a region of the target."""
        if not region:
            return self

        def part(variable: xr.Variable) -> xr.Variable:
            return variable.isel(region, missing_dims="ignore")

        gathers = {dim: part(at) for dim, at in self.gathers.items()}
        return Gather(part(self.view), gathers, [part(gap) for gap in self.gaps])

    def loaded(self, *, as_block: bool = False) -> Gather:
        """The same on a source in memory. Each value that is needed is read once, in order.

        With `as_block` all between them is read too, which is faster for points all over a grid.
        """
        if not is_unread(self.view):
            return self
        view, gathers = self.view, {}
        for dim, at in self.gathers.items():
            read = np.unique(at.values)
            read = np.arange(read[0], read[-1] + 1) if as_block else read
            view = view.isel({dim: as_slice(read) or read})
            gathers[dim] = xr.Variable(at.dims, np.searchsorted(read, at.values))
        return Gather(xr.Variable(view.dims, view.values), gathers, self.gaps)

    def take(self) -> xr.Variable:
        """The values on the target's labels. Dask arrays stay lazy."""
        values = _gather(self.view, self.gathers)
        for gap in self.gaps:
            if values.dtype.kind in "iub":
                values = values.astype(np.float64)
            if self._is_own_copy(values) and gap.dims and set(gap.dims) <= set(values.dims):
                values.transpose(*gap.dims, ...).values[gap.values] = np.nan
            else:
                values = values.where(~gap)
        return values

    def _is_own_copy(self, values: xr.Variable) -> bool:
        """Whether gathered `values` are floats in new memory, so that NaN can be written there."""
        if not self.gathers or values.chunks or is_unread(self.view) or values.dtype.kind != "f":
            return False
        return values.values.flags.writeable and not np.may_share_memory(values, self.view)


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
