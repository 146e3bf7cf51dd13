"""A labelled input that looks like an array in the core's layout, and is read a block at a time."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable

import xarray as xr

from fastuq._arguments import is_lazy
from fastuq._core.arrays import Array
from fastuq._labels.gather import Gather


class Deferred:
    """`selection` with one axis for each name in `order`, of length 1 where it lacks that one.

    by_label.py makes it. Indexing by slices gathers that part, as a NumPy or dask array.
    """

    def __init__(self, selection: Gather, order: tuple[Hashable, ...]) -> None:
        self.selection, self.order = selection, order
        sizes = selection.sizes
        self.shape = tuple(sizes.get(dim, 1) for dim in order)
        self.ndim, self.dtype = len(order), selection.view.dtype

    def __getitem__(self, slices: tuple[slice, ...]) -> Array:
        values = self.selection.take(dict(zip(self.order, slices, strict=False)))
        present = [values.dims.index(dim) for dim in self.order if dim in values.dims]
        index = tuple(slice(None) if dim in values.dims else None for dim in self.order)
        return values.data.transpose(present)[index]

    def with_view(self, view: xr.Variable) -> Deferred:
        """This input with its source replaced by a copy that is chunked for dask."""
        return Deferred(dataclasses.replace(self.selection, view=view), self.order)


def is_dask(array: Array | Deferred) -> bool:
    """Whether an input is backed by dask."""
    return is_lazy(array.selection.view if isinstance(array, Deferred) else array)


def realized(array: Array | Deferred) -> Array:
    """The whole of an input, as a NumPy or dask array."""
    return array[()] if isinstance(array, Deferred) else array
