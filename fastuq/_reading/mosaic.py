"""A lazy array made of tiles from several files."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr

from fastuq._reading import lazy_array
from fastuq._reading.lazy_array import Key, LazyArray


@dataclass(frozen=True)
class Tile:
    """A variable and, for each joined dimension, where its entries go in the whole."""

    variable: xr.Variable
    places: Mapping[Hashable, np.ndarray]


class Mosaic(LazyArray):
    """Tiles that do not overlap. A read opens only those it touches, and gaps are NaN.

    Concatenating with dask would do the same, but a slice would then cost a task graph and whole
    chunks.
    """

    def __init__(self, tiles: Sequence[Tile], sizes: Mapping[Hashable, int]) -> None:
        self.tiles, self.dims, self.shape = tiles, tuple(sizes), tuple(sizes.values())
        self.joined = [dim for dim in self.dims if dim in tiles[0].places]
        self.owner = np.full([sizes[dim] for dim in self.joined], -1, np.int32)
        for number, tile in enumerate(tiles):
            self.owner[np.ix_(*(tile.places[dim] for dim in self.joined))] = number
        self.gaps = int((self.owner < 0).sum())
        dtypes = {tile.variable.dtype for tile in tiles}
        self.dtype = np.result_type(*dtypes, *([np.float32] if self.gaps else []))

    def read(self, key: Key) -> np.ndarray:
        wanted = dict(zip(self.dims, lazy_array.positions(key, self.shape), strict=True))
        numbers = np.unique(self.owner[np.ix_(*(wanted[dim] for dim in self.joined))])
        if numbers.size == 1 and numbers[0] >= 0:
            values = self._read_tile(self.tiles[numbers[0]], wanted)[1]
            return lazy_array.drop_indexed_axes(values.astype(self.dtype, copy=False), key)
        values = np.empty([index.size for index in wanted.values()], self.dtype)
        if (numbers < 0).any():
            values.fill(np.nan)
        for number in numbers[numbers >= 0]:
            target, block = self._read_tile(self.tiles[number], wanted)
            values[lazy_array.outer(target)] = block
        return lazy_array.drop_indexed_axes(values, key)

    def _read_tile(
        self, tile: Tile, wanted: Mapping[Hashable, np.ndarray]
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """The wanted values that a tile has, and their place in the result."""
        target, source = [], {}
        for (dim, index), size in zip(wanted.items(), self.shape, strict=True):
            if dim in tile.places:
                local = np.full(size, -1)
                local[tile.places[dim]] = np.arange(tile.places[dim].size)
                index = local[index]
            target.append(np.flatnonzero(index >= 0))
            if dim in tile.variable.dims:
                source[dim] = lazy_array.as_slice(index[target[-1]])
        part = tile.variable.isel(source)
        sizes = {dim: index.size for dim, index in zip(self.dims, target, strict=True)}
        values = xr.Variable(part.dims, part.values).set_dims(self.dims).values
        shape = tuple(sizes.values())
        return target, values if values.shape == shape else np.broadcast_to(values, shape).copy()
