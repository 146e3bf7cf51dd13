"""A lazy array made of tiles from several files."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import xarray as xr

from fastuq._reading.decoding import Decode
from fastuq._reading.lazy_array import LazyArray, as_slice, outer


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

    def decodes(self, wanted: Sequence[np.ndarray], out: np.ndarray) -> Iterator[Decode]:
        by_dim = dict(zip(self.dims, wanted, strict=True))
        numbers = np.unique(self.owner[np.ix_(*(by_dim[dim] for dim in self.joined))])
        if numbers[0] < 0:
            out.fill(np.nan)
        for number in numbers[numbers >= 0]:
            yield from self._decodes_of(self.tiles[number], by_dim, out)

    def _decodes_of(
        self, tile: Tile, wanted: Mapping[Hashable, np.ndarray], out: np.ndarray
    ) -> Iterator[Decode]:
        """One tile's share of a read. It goes straight into `out` if it fills a box of that."""
        source = dict(wanted)
        target: dict[Hashable, slice | np.ndarray] = {d: slice(0, source[d].size) for d in source}
        for dim, places in tile.places.items():
            order = np.argsort(places)
            nearest = order[np.searchsorted(places, wanted[dim], sorter=order) % places.size]
            held = np.flatnonzero(places[nearest] == wanted[dim])
            source[dim], target[dim] = nearest[held], as_slice(held)
        own, key = tile.variable.dims, outer(list(target.values()))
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
