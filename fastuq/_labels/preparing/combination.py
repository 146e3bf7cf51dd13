"""Values that are each a weighted sum of a few of a source's, worked out no sooner than need be.

Every preparing step is one of these. A total over a window is a difference or a sum along time, and
a value at a site is a mean of the grid points around it. A `Combination` holds the positions and
weights, which come from coordinates alone, and applies them to the three kinds of array:

- NumPy: at once.
- dask: as further tasks.
- unread from a file, as the commands hold their inputs: when a part of the result is read.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._base.boxes import box_shape, boxes
from fastuq._base.messages import Tally, collect, deliver
from fastuq._labels.arguments import is_lazy
from fastuq._labels.gather import Gather, renamed
from fastuq._labels.locating import as_slice
from fastuq._labels.unread import (
    Key,
    UnreadArray,
    float_dtype,
    is_unread,
    key_positions,
    key_region,
    single_axes,
    stored_chunks,
)

TERM = "(term)"
"""The dimension along which positions and weights list the terms of each sum."""

_SLAB_BYTES = 16 << 20
_BLOCK_VALUES = 1 << 17
# Packing moves a total by less than this share of itself.
_PACKING_ERROR = 1e-3

Positions = dict[Hashable, xr.Variable]
Take = Callable[[Positions], xr.Variable]


@dataclass(frozen=True)
class Combination:
    """How to make each value of a result from those of a source."""

    positions: Positions
    """For each source dimension that is consumed, positions along it, on the dims of `weights`."""
    weights: xr.Variable
    """On (TERM, *dimensions of the result). The first term never has a negative weight. One
    with the weight 0 has to repeat the position of one that counts, or its NaN would spread."""
    absent: xr.Variable
    """True where the result is NaN."""
    fold: np.ufunc = np.add
    """What joins the weighted terms."""
    offset: float = 0.0
    noise: float | None = None
    """If given, a difference of positive totals that is negative by less than this, or than the
    error of packing, becomes 0."""
    never_falls: bool = False
    """Whether any other negative difference of positive totals becomes NaN, as for rain."""

    def apply(self, source: xr.Variable) -> xr.Variable:
        """The result, as lazy as `source` is, and with its attributes."""
        sizes = self._sizes(source)
        dtype = float_dtype(source.dtype)
        names = {dim: f"{dim} (source)" for dim in self.positions}
        plan = replace(self, positions={names[dim]: at for dim, at in self.positions.items()})
        view = renamed(source, names)
        if is_unread(source):
            stored = stored_chunks(source)
            chunks = {names.get(dim, dim): n for dim, n in stored.items() if dim in source.dims}
            unread = _Unread(view, source.dims, plan, sizes, dtype, chunks)
            result = unread.as_variable(tuple(sizes), {}, unread.costs(source))
        elif source.chunks is None and self._is_along_one_axis():
            with collect() as fallen:
                result = xr.Variable(source.dims, self._by_blocks(source, dtype))
            deliver(fallen, "omit")
        else:
            values = plan.evaluate(lambda at: Gather(view, at).take(), tuple(sizes), dtype)
            result = xr.Variable(tuple(sizes), values)
        result.attrs = dict(source.attrs)
        if "grid_mapping" in source.encoding and sizes == source.sizes:
            result.encoding["grid_mapping"] = source.encoding["grid_mapping"]
        return result

    def evaluate(self, take: Take, dims: tuple[Hashable, ...], dtype: np.dtype) -> Array:
        """The result on `dims`. `take` gives the source's values at the positions of one term."""
        terms = (
            _on_axes(take({dim: at[term] for dim, at in self.positions.items()}), dims)
            for term in range(self.weights.sizes[TERM])
        )
        total = self._joined(terms, _on_axes(self.weights, (TERM, *dims)), dtype)
        total = total.astype(dtype, copy=False)
        return np.where(_on_axes(self.absent, dims), np.nan, total) if self.absent.any() else total

    def _is_along_one_axis(self) -> bool:
        """Whether one series is made from another, in the same way at every other label."""
        along = tuple(self.positions)
        return len(along) == 1 and self.weights.dims[1:] == self.absent.dims == along

    def _by_blocks(self, source: xr.Variable, dtype: np.dtype) -> Array:
        """The result for an array in memory. Its blocks fit the cache, so memory is passed once."""
        ((dim, at),) = self.positions.items()
        axis, values, result = source.dims.index(dim), source.values, np.empty(source.shape, dtype)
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
            if self.noise is not None and (weight < 0).any():
                part = _weighted(values, np.maximum(-weight, 0))
                taken_off = part if taken_off is None else np.add(taken_off, part, dtype=work)
                if not (weight := np.maximum(weight, 0)).any():
                    continue
            values = _weighted(values, weight) if self.fold is np.add else values
            total = values.astype(work, copy=False) if total is None else self.fold(total, values)
        assert total is not None
        if taken_off is not None and self.noise is not None:
            subtract = partial(_difference, noise=self.noise, never_falls=self.never_falls)
            if is_lazy(total):
                sides = (xr.DataArray(side) for side in (total, taken_off))
                total = xr.apply_ufunc(
                    subtract, *sides, dask="parallelized", output_dtypes=[work]
                ).data
            else:
                total = subtract(total, taken_off)
        return total + self.offset if self.offset else total

    @cached_property
    def _is_exact(self) -> bool:
        """Whether the source's own precision rounds the result only once.

        Others are worked out in float64, so that ten tenths of a millimetre make exactly 1.
        """
        is_plain = not self.offset and np.isin(self.weights.values, (-1, 0, 1)).all()
        return self.fold is not np.add or bool(is_plain and self.weights.sizes[TERM] <= 2)

    def cut(self, region: Mapping[Hashable, slice | Array]) -> Combination:
        """The combination that makes a region of the result."""

        def part(variable: xr.Variable) -> xr.Variable:
            return variable.isel(region, missing_dims="ignore")

        positions = {dim: part(at) for dim, at in self.positions.items()}
        return replace(
            self, positions=positions, weights=part(self.weights), absent=part(self.absent)
        )

    def _sizes(self, source: xr.Variable) -> dict[Hashable, int]:
        """The result's dimensions. New ones stand where the consumed ones stood."""
        new = {
            dim: size
            for dim, size in self.weights.sizes.items()
            if dim != TERM and (dim not in source.dims or dim in self.positions)
        }
        sizes: dict[Hashable, int] = {}
        for dim, size in source.sizes.items():
            sizes.update(new if dim in self.positions else {dim: size})
        return sizes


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


def _difference(added: Array, taken_off: Array, noise: float, never_falls: bool) -> Array:
    """`added - taken_off`, or 0 where only the packing of two positive totals makes it negative."""
    result = np.asarray(added - taken_off)
    if np.fmin.reduce(result, axis=None, initial=0) < 0:
        negative = result < 0
        first, second = (
            np.broadcast_to(part, result.shape)[negative] for part in (added, taken_off)
        )
        small = (first >= 0) & (second - first <= np.maximum(second * _PACKING_ERROR, noise))
        fallen = never_falls & (first >= 0) & ~small
        result[negative] = np.where(small, 0, np.where(fallen, np.nan, first - second))
        if count := int(fallen.sum()):
            which = "total(s) of precipitation fall by more than packing explains"
            deliver(Tally(left_out=Counter({which: count})), "omit")
    return result


class _Unread(UnreadArray):
    """A combination of a source in a file. A read goes through the source a slab at a time."""

    def __init__(
        self,
        source: xr.Variable,
        dims: tuple[Hashable, ...],
        combination: Combination,
        sizes: dict[Hashable, int],
        dtype: np.dtype,
        chunks: dict[Hashable, int],
    ) -> None:
        """`dims` are the source's before renaming, and `chunks` what its file decodes at once."""
        self.source, self.combination, self.chunks = source, combination, chunks
        self.dims, self.shape, self.dtype = tuple(sizes), tuple(sizes.values()), dtype
        self.overread = int(source.encoding.get("overread", 1))
        """How many values the source holds for each that it gives, if it is a combination too."""
        self.scattered = not set(dims) <= set(sizes)
        """Whether the terms lie anywhere in a grid, as against near each value in time."""

    def costs(self, source: xr.Variable) -> dict[str, object]:
        """The encoding from which the commands plan their regions and their memory."""
        terms, consumed = self.combination.weights.sizes[TERM], self.combination.positions
        own = dict(zip(source.dims, self.source.dims, strict=True))
        chunks = {
            dim: self.chunks.get(own[dim], 1) if dim in own else size
            for dim, size in zip(self.dims, self.shape, strict=True)
        }
        held = {dim: self.chunks.get(dim, 1) for dim in self.source.dims}
        if self.scattered:
            held |= {dim: self.source.sizes[dim] for dim in consumed}
        slab = min(_SLAB_BYTES, self.source.nbytes) if consumed else 0
        chunk_bytes = max(slab, math.prod(held.values()) * self.source.dtype.itemsize)
        return {
            **({"preferred_chunks": chunks} if self.chunks else {}),
            "chunk_bytes": max(chunk_bytes, source.encoding.get("chunk_bytes", 0)),
            "overread": self.overread + (1 if terms == 1 else 4),
        }

    def read(self, key: Key) -> Array:
        region = key_region(self.dims, key)
        shape = [at.size for at in key_positions(key, self.shape)]
        result = xr.Variable(self.dims, np.empty(shape, self.dtype))
        if result.size:
            source = self.source.isel(region, missing_dims="ignore")
            self._fill(result, source, self.combination.cut(region))
        return result.values.squeeze(single_axes(key))

    def _fill(self, result: xr.Variable, source: xr.Variable, combination: Combination) -> None:
        """Work out all of `result`, from a source and a combination that are cut to it."""
        passive = [dim for dim in source.dims if dim not in combination.positions]
        span = math.prod(self._cover(at).size for at in combination.positions.values())
        units = [min(self.chunks.get(dim, 1), source.sizes[dim]) for dim in passive]
        counts = [-(-source.sizes[dim] // unit) for dim, unit in zip(passive, units, strict=True)]
        most = _SLAB_BYTES // (self.overread * span * math.prod(units) * source.dtype.itemsize)
        lengths = [n * unit for n, unit in zip(box_shape(counts, most), units, strict=True)]
        for box in boxes([source.sizes[dim] for dim in passive], lengths):
            slab = dict(zip(passive, box, strict=True))
            part = combination.cut(slab)
            take = self._reader(source.isel(slab), part.positions)
            values = part.evaluate(take, self.dims, self.dtype)
            result.values[tuple(slab.get(dim, slice(None)) for dim in self.dims)] = values

    def _reader(self, source: xr.Variable, positions: Positions) -> Take:
        """What takes a term from `source`. All terms share one read, unless that would be large."""
        at = next(iter(positions.values()), None)
        if at is None or self.scattered or np.unique(at.values).size <= 2 * at[0].size:
            return self._loaded(source, positions)
        return lambda term: self._loaded(source, term)(term)

    def _loaded(self, source: xr.Variable, positions: Positions) -> Take:
        """Read what `positions` reach, and return what takes any of them from that."""
        covers = {dim: self._cover(at) for dim, at in positions.items()}
        reads = {dim: as_slice(cover) or cover for dim, cover in covers.items()}
        block = xr.Variable(source.dims, source.isel(reads).values)

        def take(term: Positions) -> xr.Variable:
            within = {
                dim: xr.Variable(at.dims, np.searchsorted(covers[dim], at.values))
                for dim, at in term.items()
            }
            return Gather(block, within).take()

        return take

    def _cover(self, at: xr.Variable) -> Array:
        """The positions to read. Scattered points are read faster as the block that holds them."""
        if self.scattered:
            return np.arange(at.values.min(), at.values.max() + 1)
        return np.unique(at.values)
