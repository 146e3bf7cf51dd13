"""Weighted sums of fields over some of their dimensions, lazily if the fields are lazy."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Sequence

import numpy as np
import xarray as xr

from fastuq._aggregate.cells import Cells
from fastuq._core.arrays import Array
from fastuq._core.boxes import box_shape, boxes

AddUp = Callable[..., Array]
"""Takes `Cells` and a block of each field, flattened, and gives sums as (column, cell). A point is
left out of the cells where the first field is NaN. For dask, it must be possible to pickle it."""

# The temporary arrays of this many points stay in the processor's cache.
_BLOCK_POINTS = 1 << 16


def pooled_sums(
    add_up: AddUp,
    fields: Sequence[xr.Variable],
    weights: xr.Variable,
    pooled: Sequence[Hashable],
    columns: tuple[Hashable, int],
) -> xr.Variable:
    """The sums over `pooled`, on the other dimensions and a last one, of this name and length."""
    dims, (name, length) = fields[0].dims, columns
    axes = tuple(axis for axis, dim in enumerate(dims) if dim in pooled)
    arrays = [each.transpose(*dims).data for each in (weights, *fields)]
    work = functools.partial(_chunk_sums, add_up=add_up, axes=axes, columns=length)
    if all(isinstance(array, np.ndarray) for array in arrays):
        sums = work(*arrays)
    else:
        import dask.array as da

        chunks = next(array.chunks for array in arrays if not isinstance(array, np.ndarray))
        reduced = [(1,) * len(sizes) if at in axes else sizes for at, sizes in enumerate(chunks)]
        sums = da.map_blocks(
            work,
            *(da.asarray(array).rechunk(chunks) for array in arrays),
            chunks=(*reduced, (length,)),
            new_axis=len(chunks),
            meta=np.empty((0,) * (len(chunks) + 1)),
        )
    return xr.Variable((*(dim for dim in dims if dim not in pooled), name), sums.sum(axis=axes))


def _chunk_sums(
    weights: Array, *fields: Array, add_up: AddUp, axes: tuple[int, ...], columns: int
) -> Array:
    """The sums over `axes`, which keep a length of 1, with the columns on a new last axis."""
    shape = weights.shape
    sums = np.zeros((*(1 if axis in axes else n for axis, n in enumerate(shape)), columns))
    for box in boxes(shape, box_shape(shape, _BLOCK_POINTS)):
        target = sums[tuple(slice(None) if axis in axes else at for axis, at in enumerate(box))]
        count, blocks = math.prod(target.shape[:-1]), [np.ravel(field[box]) for field in fields]
        index = np.broadcast_to(np.arange(count).reshape(target.shape[:-1]), np.shape(weights[box]))
        weight = np.ravel(weights[box]).astype(np.float64, copy=False)
        if (missing := np.isnan(blocks[0])).any():
            weight = np.where(missing, 0.0, weight)
        target += add_up(Cells(index.ravel(), count, weight), *blocks).T.reshape(target.shape)
    return sums
