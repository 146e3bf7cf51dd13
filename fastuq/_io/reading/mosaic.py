"""A lazy array made of tiles from several files."""

import copy
from collections.abc import Hashable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import xarray as xr

from fastuq._engine.decoding import Decode
from fastuq._io.reading.lazy_array import LazyArray, as_slice, outer

Wanted = Mapping[Hashable, np.ndarray]
"""Positions along each dimension."""


def owner_type(parts: Sized) -> np.dtype:
    """The smallest type for the number of one of these parts, or -1."""
    return np.min_scalar_type(-len(parts) - 1)


@dataclass(frozen=True)
class Tile:
    """A variable and, for each joined dimension, where its entries go in the whole."""

    variable: xr.Variable
    places: Mapping[Hashable, np.ndarray]

    def share(self, wanted: Wanted) -> tuple[Wanted, list[slice | np.ndarray]]:
        """Of positions in the whole, where the tile has its own, and which of them those are."""
        source = dict(wanted)
        target: dict[Hashable, slice | np.ndarray] = {d: slice(0, source[d].size) for d in source}
        for dim, places in self.places.items():
            order = np.argsort(places)
            nearest = order[np.searchsorted(places, wanted[dim], sorter=order) % places.size]
            held = np.flatnonzero(places[nearest] == wanted[dim])
            source[dim], target[dim] = nearest[held], as_slice(held)
        return source, list(target.values())


class Mosaic(LazyArray):
    """Tiles that do not overlap. A read opens only those it touches, and gaps are NaN.

    Concatenating with dask would do the same, but a slice would then cost a task graph and whole
    chunks.
    """

    def __init__(self, tiles: Sequence[Tile], sizes: Mapping[Hashable, int]) -> None:
        self.tiles, self.dims, self.shape = tiles, tuple(sizes), tuple(sizes.values())
        self.joined = {dim: size for dim, size in sizes.items() if dim in tiles[0].places}
        self.gaps = int((self._owner < 0).sum())
        dtypes = {tile.variable.dtype for tile in tiles}
        self.dtype = np.result_type(*dtypes, *([np.float32] if self.gaps else []))

    @cached_property
    def _owner(self) -> np.ndarray:
        """Over the joined dimensions, the number of the tile that holds each cell, or -1."""
        owner = np.full(list(self.joined.values()), -1, owner_type(self.tiles))
        for number, tile in enumerate(self.tiles):
            owner[np.ix_(*(tile.places[dim] for dim in self.joined))] = number
        return owner

    def _touched(self, wanted: Wanted) -> tuple[list[Tile], bool]:
        """The tiles that hold some of these positions, and whether some lie in none."""
        numbers = np.unique(self._owner[np.ix_(*(wanted[dim] for dim in self.joined))])
        return [self.tiles[number] for number in numbers[numbers >= 0]], bool((numbers < 0).any())

    def only(self, wanted: Sequence[np.ndarray]) -> LazyArray:
        by_dim = dict(zip(self.dims, wanted, strict=True))
        tiles = []
        for tile in self._touched(by_dim)[0]:
            variable, source = tile.variable, tile.share(by_dim)[0]
            if (array := LazyArray.behind(variable)) is not None:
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

    def _decodes_of(self, tile: Tile, wanted: Wanted, out: np.ndarray) -> Iterator[Decode]:
        """One tile's share of a read. It goes straight into `out` if it fills a box of that."""
        source, target = tile.share(wanted)
        own, key = tile.variable.dims, outer(target)
        array = LazyArray.behind(tile.variable)
        is_box = all(isinstance(part, slice) for part in key)
        is_repeated = any(source[dim].size > 1 for dim in self.dims if dim not in own)
        if array is not None and array.dtype == self.dtype and is_box and not is_repeated:
            view = out[key][(*(slice(None) if dim in own else 0 for dim in self.dims), ...)]
            kept = [dim for dim in self.dims if dim in own]
            view = view.transpose([kept.index(dim) for dim in own])
            yield from array.decodes([source[dim] for dim in own], view)
        else:
            part = tile.variable.isel({dim: as_slice(source[dim]) for dim in own})
            yield partial(self._copy, part, out, key)

    def _copy(
        self, part: xr.Variable, out: np.ndarray, key: tuple[slice | np.ndarray, ...]
    ) -> None:
        out[key] = xr.Variable(part.dims, part.values).set_dims(self.dims).values
