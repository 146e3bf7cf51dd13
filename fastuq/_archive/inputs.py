"""An input array that is matched to the forecast's labels once, and read a region at a time."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from fastuq._archive.regions import placeholder
from fastuq._core.arrays import Array
from fastuq._labels.align import plan
from fastuq._labels.frame import Frame
from fastuq._labels.gather import Gather
from fastuq._labels.matcher import Policy

# Reading fewer adjacent values than this from a contiguous file costs as much.
_SHORTEST_READ = 1024


@dataclass(frozen=True)
class RegionReader:
    """Values yet to be read, on the dimensions of the job that they belong to."""

    name: Hashable
    selection: Gather
    coords: Mapping[Hashable, xr.Variable]
    attrs: Mapping[Hashable, object]
    chunks: Mapping[Hashable, int]
    chunk_bytes: int
    """The size of the largest piece that is decoded as a whole."""
    order: tuple[Hashable, ...]
    """Its dimensions, from the slowest on disk to the fastest."""
    overread: int = 1
    """At most how many values are read for each one that is used."""

    @classmethod
    def of(cls, array: xr.DataArray, selection: Gather | None = None) -> RegionReader:
        """`array` with its own labels, or as `selection` rearranges it and without any."""
        coords = {} if selection else dict(array.coords.variables)
        selection = selection or Gather(array.variable)
        stored = {} if array.encoding.get("contiguous") else array.encoding.get("preferred_chunks")
        lengths = stored or dict.fromkeys(array.dims[-1:], _SHORTEST_READ)
        chunks: dict[Hashable, int] = dict.fromkeys(selection.sizes, 1)
        order: list[Hashable] = []
        sources = _source_dims(selection.view, array)
        for dim in selection.view.dims:
            targets = selection.gathers[dim].dims if dim in selection.gathers else (dim,)
            chunks[dim if dim in chunks else targets[0]] = lengths.get(sources.get(dim), 1)
            order += targets
        chunk_bytes = math.prod(stored.values()) * array.dtype.itemsize if stored else 0
        return cls(
            array.name,
            selection,
            coords,
            array.attrs,
            chunks,
            array.encoding.get("chunk_bytes", chunk_bytes),
            tuple(dict.fromkeys([*order, *selection.sizes])),
            array.encoding.get("overread", 1),
        )

    @classmethod
    def matched(
        cls,
        array: xr.DataArray,
        frame: Frame,
        policy: Policy,
        names: tuple[str, str],
        own: Collection[Hashable] = (),
    ) -> RegionReader:
        """`array` in the order of `frame`. Only the dimensions that it adds keep their labels."""
        known = set(frame.sizes)
        kept = {dim: dim for dim in own if dim in array.dims}
        selection = plan(array, frame, policy, names, own=kept).apply(array.variable)
        added = set(selection.sizes) - known
        coords = {
            name: coord
            for name, coord in array.coords.variables.items()
            if coord.dims and set(coord.dims) <= added
        }
        return replace(cls.of(array, selection), coords=coords)

    @property
    def sizes(self) -> dict[Hashable, int]:
        sizes = self.selection.sizes
        return {dim: sizes[dim] for dim in self.order}

    @property
    def dtype(self) -> np.dtype:
        dtype = self.selection.view.dtype
        return np.dtype(float) if self.selection.gaps and dtype.kind in "iub" else dtype

    @property
    def copies(self) -> int:
        """At most how many times a region's values are in memory at once.

        They are read, and may be copied once by the reader or the computation, and once more if
        they are gathered or masked.
        """
        return self.overread + 1 + bool(self.selection.gathers or self.selection.gaps)

    def cut(self, region: Mapping[str, slice] | Mapping[Hashable, slice]) -> RegionReader:
        """The part in `region`, still unread."""

        def part(variable: xr.Variable) -> xr.Variable:
            return variable.isel(region, missing_dims="ignore")

        whole = self.selection
        gathers = {dim: part(at) for dim, at in whole.gathers.items()}
        selection = Gather(part(whole.view), gathers, [part(gap) for gap in whole.gaps])
        coords = {name: part(coord) for name, coord in self.coords.items()}
        return replace(self, selection=selection, coords=coords)

    def share_present(self) -> float:
        """The share of the labels for which the source has anything."""
        return math.prod(1 - float(gap.values.mean()) for gap in self.selection.gaps)

    def load(self) -> xr.DataArray:
        """Read the values. Those that are gathered are read once each, in the file's order."""
        view, gathers = self.selection.view, {}
        for dim, at in self.selection.gathers.items():
            distinct, inverse = np.unique(at.values, return_inverse=True)
            view = view.isel({dim: distinct})
            gathers[dim] = xr.Variable(at.dims, inverse.reshape(at.shape))
        values = Gather(xr.Variable(view.dims, view.values), gathers, self.selection.gaps).take()
        return self.labelled(values.transpose(*self.sizes).values)

    def placeholder(self) -> xr.DataArray:
        """An array with these labels and attributes, whose values take no memory."""
        return self.labelled(placeholder(self.sizes, self.dtype, {}).data)

    def labelled(self, values: Array) -> xr.DataArray:
        return xr.DataArray(
            values, dict(self.coords), tuple(self.sizes), self.name, dict(self.attrs)
        )


def _source_dims(view: xr.Variable, array: xr.DataArray) -> dict[Hashable, Hashable]:
    """What each dimension of `view` is called in `array`. Matching renames, but keeps the order."""
    same = [dim for dim in view.dims if dim in array.dims]
    if view.ndim == array.ndim:
        return dict(zip(view.dims, array.dims, strict=True))
    new, old = ([dim for dim in part.dims if dim not in same][::-1] for part in (view, array))
    return dict(zip([*same, *new], [*same, *old], strict=False))
