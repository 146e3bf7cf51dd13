"""A lazy array made of tiles from several files."""

import copy
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import xarray as xr

from fastuq._engine.decoding import Decode
from fastuq._io.lazy_array import LazyArray, as_run, is_box, outer
from fastuq._labels.unread import array_behind

Positions = Mapping[Hashable, np.ndarray]
"""Positions along some dimensions, which stand for their outer product."""


def cells(positions: Positions, dims: Iterable[Hashable]) -> tuple[np.ndarray, ...]:
    """The NumPy key for `positions` in an array over `dims`."""
    return np.ix_(*(positions[dim] for dim in dims))


def owners(parts: Sequence[Positions], sizes: Mapping[Hashable, int]) -> np.ndarray:
    """Over the dimensions of `sizes`, the number of the first part that holds each cell, or -1."""
    owner = np.full(list(sizes.values()), -1, np.min_scalar_type(-len(parts) - 1))
    for number in reversed(range(len(parts))):
        owner[cells(parts[number], sizes)] = number
    return owner


@dataclass(frozen=True)
class Tile:
    """A variable and, for each joined dimension, where its entries go in the whole."""

    variable: xr.Variable
    places: Positions

    def share(self, wanted: Positions) -> tuple[Positions, list[slice | np.ndarray]]:
        """Of positions in the whole, where the tile has its own, and which of them those are."""
        source = dict(wanted)
        target: dict[Hashable, slice | np.ndarray] = {d: slice(0, source[d].size) for d in source}
        for dim, places in self.places.items():
            order = np.argsort(places)
            nearest = order[np.searchsorted(places, wanted[dim], sorter=order) % places.size]
            held = np.flatnonzero(places[nearest] == wanted[dim])
            source[dim], target[dim] = nearest[held], as_run(held)
        return source, list(target.values())


class Mosaic(LazyArray):
    """Tiles that do not overlap. A read opens only those it touches, and gaps are NaN.

    Concatenating with dask would do the same, but a slice would then cost a task graph and whole
    chunks.
    """

    def __init__(self, tiles: Sequence[Tile], sizes: Mapping[Hashable, int]) -> None:
        self.tiles, self.dims, self.shape = tiles, tuple(sizes), tuple(sizes.values())
        self.joined = {dim: size for dim, size in sizes.items() if dim in tiles[0].places}
        self.dtype = np.result_type(*{tile.variable.dtype for tile in tiles})
        if (self._owner < 0).any():
            self.dtype = np.result_type(self.dtype, np.float32)

    @cached_property
    def _owner(self) -> np.ndarray:
        return owners([tile.places for tile in self.tiles], self.joined)

    def _touched(self, wanted: Positions) -> tuple[list[Tile], bool]:
        """The tiles that hold some of these positions, and whether some lie in none."""
        numbers = np.unique(self._owner[cells(wanted, self.joined)])
        return [self.tiles[number] for number in numbers[numbers >= 0]], bool((numbers < 0).any())

    def only(self, wanted: Sequence[np.ndarray]) -> LazyArray:
        by_dim = dict(zip(self.dims, wanted, strict=True))
        tiles = []
        for tile in self._touched(by_dim)[0]:
            variable, source = tile.variable, tile.share(by_dim)[0]
            if (array := array_behind(variable)) is not None:
                array = array.only([source[dim] for dim in variable.dims])
                variable = array.as_variable(variable.dims, {}, {})
            tiles.append(Tile(variable, tile.places))
        fewer = copy.copy(self)
        fewer.tiles = tiles
        del fewer._owner
        return fewer

    def decodes(self, wanted: Sequence[np.ndarray], out: np.ndarray) -> Iterator[Decode]:
        by_dim = dict(zip(self.dims, wanted, strict=True))
        tiles, has_gaps = self._touched(by_dim)
        if has_gaps:
            out.fill(np.nan)
        for tile in tiles:
            yield from self._decodes_of(tile, by_dim, out)

    def _decodes_of(self, tile: Tile, wanted: Positions, out: np.ndarray) -> Iterator[Decode]:
        """One tile's share of a read. It goes straight into `out` if it fills a box of that."""
        source, target = tile.share(wanted)
        own, key = tile.variable.dims, outer(target)
        array = array_behind(tile.variable)
        is_repeated = any(source[dim].size > 1 for dim in self.dims if dim not in own)
        fits = is_box(key) and not is_repeated and tile.variable.dtype == self.dtype
        if fits and isinstance(array, LazyArray):
            view = out[key][(*(slice(None) if dim in own else 0 for dim in self.dims), ...)]
            kept = [dim for dim in self.dims if dim in own]
            view = view.transpose([kept.index(dim) for dim in own])
            yield from array.decodes([source[dim] for dim in own], view)
        else:
            part = tile.variable.isel({dim: as_run(source[dim]) for dim in own})
            yield partial(self._copy, part, out, key)

    def _copy(
        self, part: xr.Variable, out: np.ndarray, key: tuple[slice | np.ndarray, ...]
    ) -> None:
        out[key] = xr.Variable(part.dims, part.values).set_dims(self.dims).values
