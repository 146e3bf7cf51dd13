"""Lay records out on the labels that they carry: a table's rows, or a ragged file's reports."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import xarray as xr

from fastuq._engine.decoding import Decode
from fastuq._io.reading.lazy_array import LazyArray, as_slice
from fastuq._labels.frame import describe_sizes

_SLAB_VALUES = 1 << 20
_ALWAYS_ALLOWED, _MOST_POINTS_PER_RECORD, _MOST_POINTS = 50_000_000, 100, 1_000_000_000


def too_many_points(sizes: Mapping[Hashable, int], records: int) -> str | None:
    """Part of a message, if labels make too large an array for the `records` that fill it."""
    most = min(max(_ALWAYS_ALLOWED, _MOST_POINTS_PER_RECORD * records), _MOST_POINTS)
    points = math.prod(sizes.values())
    if points <= most:
        return None
    return f"make {points:,} points, {describe_sizes(sizes)}, and the limit is {most:,}"


@dataclass(frozen=True, eq=False)
class Rows:
    """Where each record goes.

    `dims` are the dimensions along which the records are stored. `places` has, for each dimension
    of the result, every record's position along it, in an array of the records' shape. A record
    with a negative position is left out. `sizes` are the lengths of the result's dimensions.
    """

    dims: tuple[Hashable, ...]
    places: Mapping[Hashable, np.ndarray]
    sizes: Mapping[Hashable, int]

    def first_repeat(self) -> tuple[int, int] | None:
        """The flat numbers of two records that go to one cell, if any do."""
        cells = self._cells()
        cells.sort()
        repeated = (cells[1:] == cells[:-1]) & (cells[1:] >= 0)
        if not repeated.any():
            return None
        one, other = np.flatnonzero(self._cells() == cells[repeated.argmax()])[:2]
        return int(one), int(other)

    def _cells(self) -> np.ndarray:
        cells = np.zeros(next(iter(self.places.values())).size, np.int64)
        for dim, place in self.places.items():
            cells *= self.sizes[dim]
            cells += place.ravel()
        for place in self.places.values():
            cells[place.ravel() < 0] = -1
        return cells

    def spread(self, variable: xr.Variable) -> xr.Variable:
        """A lazy field with these dimensions in place of the records', and NaN where none goes."""
        array = _Spread(self, variable)
        return array.as_variable(array.dims, variable.attrs, {})


class _Spread(LazyArray):
    """A read goes through the records in slabs, and loads those slabs that hold a wanted one."""

    def __init__(self, rows: Rows, source: xr.Variable) -> None:
        self.rows, self.source = rows, source
        self.others = [dim for dim in source.dims if dim not in rows.dims]
        self.dims = (*rows.sizes, *self.others)
        self.shape = (*rows.sizes.values(), *(source.sizes[dim] for dim in self.others))
        self.dtype = np.result_type(source.dtype, np.float32)

    def decodes(self, wanted: Sequence[np.ndarray], out: np.ndarray) -> list[Decode]:
        return [partial(self._read_into, dict(zip(self.dims, wanted, strict=True)), out)]

    def _read_into(self, wanted: Mapping[Hashable, np.ndarray], out: np.ndarray) -> None:
        others = {dim: as_slice(wanted[dim]) for dim in self.others}
        # For each position along a dimension, its place in `out` or -1. The last entry serves -1.
        lookups = {dim: np.full(size + 1, -1, np.int32) for dim, size in self.rows.sizes.items()}
        for dim, lookup in lookups.items():
            lookup[wanted[dim]] = np.arange(wanted[dim].size)
        out.fill(np.nan)
        along = self.rows.dims[0]
        length = self.source.sizes[along]
        step = max(_SLAB_VALUES * length // max(self.source.size, 1), 1)
        for start in range(0, length, step):
            slab = slice(start, start + step)
            targets = [lookups[dim][place[slab]] for dim, place in self.rows.places.items()]
            found = np.nonzero(np.logical_and.reduce([target >= 0 for target in targets]))
            if found[0].size:
                first, last = int(found[0][0]), int(found[0][-1])
                part = self.source.isel({along: slice(start + first, start + last + 1), **others})
                axes = [part.dims.index(dim) for dim in (*self.rows.dims, *self.others)]
                records = part.values.transpose(axes)
                if found[0].size < targets[0].size:
                    records = records[(found[0] - first, *found[1:])]
                    targets = [target[found] for target in targets]
                out[tuple(targets)] = records
        for axis, (dim, lookup) in enumerate(lookups.items()):
            filled = lookup[wanted[dim]]  # Of a position asked for twice, only one is filled.
            if (filled != np.arange(filled.size)).any():
                out[...] = out.take(filled, axis)
