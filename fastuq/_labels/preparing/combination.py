"""Values that are each a weighted sum of a few of a source's, worked out no sooner than need be.

A total over a window is a difference or a sum along time, a value at a site is a mean of the grid
points around it, and a value in other units has one term. A `Combination` holds the positions and
weights, which come from coordinates alone, and applies them to the three kinds of array:

- NumPy: at once.
- dask: as further tasks.
- unread from a file, as the commands hold their inputs: when a part of the result is read.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import xarray as xr

from fastuq._base.arrays import Array, box_shape, boxes
from fastuq._base.messages import collect, deliver
from fastuq._labels.arguments import is_lazy
from fastuq._labels.gather import Gather
from fastuq._labels.unread import (
    SLAB_BYTES,
    Wanted,
    as_indexers,
    as_slice,
    by_slabs,
    computed,
    float_dtype,
    is_unread,
    stored_chunks,
)

TERM = "(term)"
"""The dimension along which positions and weights list the terms of each sum."""

_BLOCK_VALUES = 1 << 17


@dataclass(frozen=True)
class Combination:
    """How to make each value of a result from those of a source."""

    positions: dict[Hashable, xr.Variable]
    """For each source dimension that is consumed, positions along it, on the dims of `weights`."""
    weights: xr.Variable
    """On (TERM, *dimensions of the result). The first term never has a negative weight. One
    with the weight 0 has to repeat the position of one that counts, or its NaN would spread."""
    absent: xr.Variable
    """True where the result is NaN."""
    fold: np.ufunc = np.add
    """What joins the weighted terms."""
    offset: float = 0.0
    subtract: Callable[[Array, Array], Array] | None = None
    """If given, it takes the sum of the terms with negative weights from that of the others."""

    def apply(self, source: xr.Variable) -> xr.Variable:
        """The result, as lazy as `source` is, and with its attributes."""
        sizes, dtype = self._sizes(source), float_dtype(source.dtype)
        if is_unread(source):
            result = computed(partial(self._read, source), sizes, dtype, self._costs(source))
        elif source.chunks is None and self._is_along_one_axis():
            with collect() as fallen:
                result = xr.Variable(source.dims, self._by_blocks(source, dtype))
            deliver(fallen, "omit")
        else:
            result = xr.Variable(tuple(sizes), self._evaluate(source, {}))
        result.attrs = dict(source.attrs)
        if "grid_mapping" in source.encoding and sizes == source.sizes:
            result.encoding["grid_mapping"] = source.encoding["grid_mapping"]
        return result

    def _evaluate(self, source: xr.Variable, wanted: Wanted) -> Array:
        """A part of the result. It is whole along the dimensions that `wanted` lacks."""
        dims, dtype = tuple(self._sizes(source)), float_dtype(source.dtype)
        part = as_indexers(wanted)
        terms = Gather.at(source, self.positions).cut(part)
        # All terms share one read, unless that would be far larger than the read of one.
        overlap = all(np.unique(at).size <= 2 * at[0].size for at in terms.gathers.values())
        if self._is_scattered or overlap:
            terms = terms.loaded(as_block=self._is_scattered)
        weights, absent = (v.isel(part, missing_dims="ignore") for v in (self.weights, self.absent))
        values = (terms.cut({TERM: n}).loaded().take() for n in range(weights.sizes[TERM]))
        total = self._joined(
            (_on_axes(each, dims) for each in values), _on_axes(weights, (TERM, *dims)), dtype
        ).astype(dtype, copy=False)
        return np.where(_on_axes(absent, dims), np.nan, total) if absent.any() else total

    @property
    def _is_scattered(self) -> bool:
        """Whether the terms lie anywhere in a grid, as against near each value in time."""
        return not self.positions.keys() <= set(self.weights.dims)

    def _read(self, source: xr.Variable, wanted: Wanted) -> Array:
        """A part of the result for a source in a file. A slab has whole series, or all sites."""
        new = {dim: at.size for dim, at in wanted.items() if self._is_new(dim, source)}
        terms = Gather.at(source, self.positions).cut(as_indexers(wanted))
        span = math.prod(
            int(np.ptp(at.values)) + 1 if self._is_scattered else np.unique(at).size
            for at in terms.gathers.values()
        )
        read = span * source.dtype.itemsize * source.encoding.get("overread", 1)
        return by_slabs(
            partial(self._evaluate, source),
            wanted,
            float_dtype(source.dtype),
            stored_chunks(source) | new,
            read / math.prod(new.values()),
        )

    def _costs(self, source: xr.Variable) -> dict[str, object]:
        """The encoding from which the commands plan their batches and their memory."""
        stored = stored_chunks(source)
        chunks = {
            dim: stored.get(dim, 1) if dim in source.dims else size
            for dim, size in self._sizes(source).items()
        }
        whole = self.positions if self._is_scattered else ()
        held = (size if dim in whole else stored.get(dim, 1) for dim, size in source.sizes.items())
        slab = min(SLAB_BYTES, source.nbytes) if self.positions else 0
        least = math.prod(held) * source.dtype.itemsize
        copies = 1 if self.weights.sizes[TERM] == 1 else 4
        return {
            "preferred_chunks": chunks if stored else {},
            "chunk_bytes": max(slab, least, source.encoding.get("chunk_bytes", 0)),
            "overread": source.encoding.get("overread", 1) + copies,
        }

    def _is_along_one_axis(self) -> bool:
        """Whether one series is made from another, in the same way at every other label."""
        along = tuple(self.positions)
        return len(along) == 1 and self.weights.dims[1:] == self.absent.dims == along

    def _by_blocks(self, source: xr.Variable, dtype: np.dtype) -> Array:
        """The result for an array in memory. Its blocks fit the cache, so memory is passed once."""
        ((dim, at),) = self.positions.items()
        axis, values = source.dims.index(dim), source.values
        result = np.empty(tuple(self._sizes(source).values()), dtype)
        before, absent = (slice(None),) * axis, self.absent.values
        # The first windows of a series often cannot be made. The rest then take plain slices.
        made = slice(int(absent.argmin()), None)
        rest, positions = result[(*before, made)], at.values[:, made]
        weights = _on_axes(self.weights.isel({dim: made}), (TERM, *source.dims))
        for box in boxes(rest.shape, box_shape(rest.shape, _BLOCK_VALUES)):
            series = values[(*box[:axis], slice(None), *box[axis + 1 :])]
            terms = (_along(series, each, axis) for each in positions[:, box[axis]])
            rest[box] = self._joined(terms, weights[(slice(None), *before, box[axis])], dtype)
        np.moveaxis(result, axis, 0)[absent] = np.nan
        return result

    def _joined(self, terms: Iterable[Array], weights: Array, dtype: np.dtype) -> Array:
        """Join the values of the terms: NumPy or dask arrays that broadcast with their weights."""
        work = dtype if self._is_exact else np.dtype(np.float64)
        total = taken_off = None
        for values, weight in zip(terms, weights.astype(work), strict=True):
            if self.subtract and (weight < 0).any():
                part = _weighted(values, np.maximum(-weight, 0))
                taken_off = part if taken_off is None else np.add(taken_off, part, dtype=work)
                if not (weight := np.maximum(weight, 0)).any():
                    continue
            values = _weighted(values, weight) if self.fold is np.add else values
            total = values.astype(work, copy=False) if total is None else self.fold(total, values)
        assert total is not None
        if self.subtract and taken_off is not None and is_lazy(total):
            sides = (xr.DataArray(side) for side in (total, taken_off))
            lazy = xr.apply_ufunc(self.subtract, *sides, dask="parallelized", output_dtypes=[work])
            total = lazy.data
        elif self.subtract and taken_off is not None:
            total = self.subtract(total, taken_off)
        return total + self.offset if self.offset else total

    @cached_property
    def _is_exact(self) -> bool:
        """Whether the source's own precision rounds the result only once.

        Others are worked out in float64, so that ten tenths of a millimetre make exactly 1.
        """
        is_plain = not self.offset and np.isin(self.weights.values, (-1, 0, 1)).all()
        return self.fold is not np.add or bool(is_plain and self.weights.sizes[TERM] <= 2)

    def _sizes(self, source: xr.Variable) -> dict[Hashable, int]:
        """The result's dimensions. New ones stand where the consumed ones stood."""
        new = {dim: size for dim, size in self.weights.sizes.items() if self._is_new(dim, source)}
        sizes: dict[Hashable, int] = {}
        for dim, size in source.sizes.items():
            sizes.update(new if dim in self.positions else {dim: size})
        return sizes

    def _is_new(self, dim: Hashable, source: xr.Variable) -> bool:
        return dim != TERM and (dim not in source.dims or dim in self.positions)


def _on_axes(variable: xr.Variable, dims: tuple[Hashable, ...]) -> Array:
    """Its values with an axis for each of `dims`, of length 1 for those that it lacks."""
    values: Array = variable.transpose(*dims, missing_dims="ignore").data
    return values[(*(slice(None) if dim in variable.dims else None for dim in dims), ...)]


def _along(values: Array, positions: Array, axis: int) -> Array:
    """The values at these positions of an axis, as a view if a slice takes them."""
    run = as_slice(positions)
    return values[(*[slice(None)] * axis, run)] if run else values.take(positions, axis)


def _weighted(values: Array, weight: Array) -> Array:
    return values if (weight == 1).all() else values * weight
