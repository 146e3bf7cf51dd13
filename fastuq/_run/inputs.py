"""One input of a computation: matched to the labels of its points, and not read yet."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from typing import TypeVar, cast

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from fastuq._base.arrays import Array
from fastuq._base.boxes import Box
from fastuq._labels.arguments import is_lazy
from fastuq._labels.gather import Gather
from fastuq._labels.unread import is_unread

# A copy of this size is made once. A larger one is made block by block.
_SMALL_COPY_BYTES = 2 * 2**20


class Input:
    """`selection` with an axis for each name in `order`, of length 1 where it lacks that name.

    It has the `shape` and `dtype` of an array. Indexing it by slices gathers that part, as a NumPy
    array, or as a dask array if the source is one. `array` is the source as the user gave it.
    """

    def __init__(
        self, selection: Gather, order: tuple[Hashable, ...], array: xr.DataArray | xr.Variable
    ) -> None:
        self.name: Hashable = getattr(array, "name", None)
        self.attrs = array.attrs
        self.source_dims, self.encoding = array.dims, array.encoding
        self.dtype = selection.dtype
        self._steps: tuple[Callable[[Array], Array], ...] = ()
        self._lay_out(selection, order)

    def _copy(self) -> Input:
        copied = object.__new__(Input)  # Several times quicker than `copy.copy`.
        vars(copied).update(vars(self))
        return copied

    def _lay_out(self, selection: Gather, order: tuple[Hashable, ...]) -> Input:
        self.selection, self.order, sizes = selection, order, selection.sizes if order else {}
        self.shape, self.ndim = tuple([sizes.get(dim, 1) for dim in order]), len(order)
        return self

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def with_axes(self, order: tuple[Hashable, ...]) -> Input:
        return self if order == self.order else self._copy()._lay_out(self.selection, order)

    def with_selection(self, selection: Gather) -> Input:
        return self._copy()._lay_out(selection, self.order)

    def then(self, function: Callable[[Array], Array], dtype: DTypeLike) -> Input:
        """The input with `function` applied to each part as it is read. It must pickle."""
        changed = self._copy()
        changed._steps, changed.dtype = (*self._steps, function), np.dtype(dtype)
        return changed

    def cut(self, box: Box) -> Input:
        """The part in `box`, still unread."""
        return self.with_selection(self.selection.cut(dict(zip(self.order, box, strict=False))))

    def __getitem__(self, box: Box) -> Array:
        selection = self.selection.cut(dict(zip(self.order, box, strict=False)))
        values = (selection.loaded() if is_unread(selection.view) else selection).take()
        present = [values.dims.index(dim) for dim in self.order if dim in values.dims]
        index = tuple([slice(None) if dim in values.dims else None for dim in self.order])
        array: Array = values.data.transpose(present)[(*index, ...)]
        for step in self._steps:
            array = step(array)
        return array

    def share_present(self) -> float:
        """The share of the labels for which the source has anything."""
        return math.prod(1 - float(gap.values.mean()) for gap in self.selection.gaps)


Operand = Array | Input
"""What a runner takes blocks from: a NumPy array, a dask array or an `Input`."""
_Values = TypeVar("_Values", bound=Operand)


def is_dask(array: Operand) -> bool:
    return is_lazy(array.selection.view if isinstance(array, Input) else array)


def copied_bytes(array: Operand) -> int:
    """The size of the copy that gathering all of it would make."""
    return array.selection.copied_bytes if isinstance(array, Input) else 0


def realized(array: Operand) -> Array:
    """All of it, as a NumPy or dask array."""
    return array[()] if isinstance(array, Input) else array


def settled(array: Operand, *, read: bool = False) -> Operand:
    """`realized`, unless that makes a large copy or, without `read`, reads a file."""
    if not isinstance(array, Input) or copied_bytes(array) > _SMALL_COPY_BYTES:
        return array
    return array if is_unread(array.selection.view) and not read else array[()]


def by_blocks(function: Callable[[Array], Array], values: _Values, dtype: DTypeLike) -> _Values:
    """A function of each value alone. It is put off if the values are unread or in dask."""
    if isinstance(values, Input):
        return cast(_Values, values.then(function, dtype))
    if map_blocks := getattr(values, "map_blocks", None):
        return cast(_Values, map_blocks(function, meta=np.empty(0, dtype)))
    return cast(_Values, function(values))
