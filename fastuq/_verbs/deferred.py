"""A labelled input that looks like an array in the core's layout, and is read a block at a time."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable
from typing import Any

import xarray as xr

from fastuq._arguments import is_lazy
from fastuq._labels.gather import Gather


class Deferred:
    """`selection` with one axis for each name in `order`. Indexing by slices gives an array."""

    def __init__(self, selection: Gather, order: tuple[Hashable, ...]) -> None:
        self.selection, self.order = selection, order
        sizes = selection.sizes
        self.shape = tuple(sizes.get(dim, 1) for dim in order)
        self.ndim, self.dtype = len(order), selection.view.dtype

    def __getitem__(self, slices: tuple[slice, ...]) -> Any:
        values = self.selection.take(dict(zip(self.order, slices, strict=False)))
        present = [values.dims.index(dim) for dim in self.order if dim in values.dims]
        index = tuple(slice(None) if dim in values.dims else None for dim in self.order)
        return values.data.transpose(present)[index]

    def with_view(self, view: xr.Variable) -> Deferred:
        """The same selection from the same values, held in another way."""
        return Deferred(dataclasses.replace(self.selection, view=view), self.order)


def is_dask(array: Any) -> bool:
    """Whether an input is backed by dask."""
    return is_lazy(array.selection.view if type(array) is Deferred else array)


def realized(array: Any) -> Any:
    """The whole of an input, as a NumPy or dask array."""
    return array[()] if type(array) is Deferred else array
