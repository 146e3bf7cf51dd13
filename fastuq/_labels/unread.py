"""Variables whose values are read or worked out only when a part of them is asked for.

xarray has no public way to make or recognise such a variable, so every use of its internals is
here.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike
from xarray.backends import BackendArray
from xarray.core import indexing

from fastuq._base.arrays import Array, box_shape, boxes

Key = tuple[int | slice | np.ndarray, ...]
"""An index, a slice or an array of indices for each axis. It stands for their outer product."""

Wanted = dict[Hashable, np.ndarray]
"""The same as the positions along each dimension, in the array's order."""

SLAB_BYTES = 16 << 20
"""How much of a file is read at once, where a result is worked out from many more values."""


class UnreadArray(BackendArray):
    """An array that is read on demand. A subclass sets `shape` and `dtype`, and writes `read`."""

    shape: tuple[int, ...]
    dtype: np.dtype

    def read(self, key: Key) -> np.ndarray:
        raise NotImplementedError

    def only(self, wanted: Sequence[np.ndarray]) -> UnreadArray:
        """An array that is the same at the `wanted` positions, and may be smaller to pickle."""
        return self

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        support = indexing.IndexingSupport.OUTER
        return np.asarray(indexing.explicit_indexing_adapter(key, self.shape, support, self.read))

    def as_variable(
        self, dims: Sequence[Hashable], attrs: dict[str, object], encoding: dict[str, object]
    ) -> xr.Variable:
        """Wrap the array so that xarray slices it without reading."""
        lazy = indexing.CopyOnWriteArray(_Slice(self))  # type: ignore[arg-type]
        return xr.Variable(dims, lazy, attrs, encoding, fastpath=True)


class _Slice(indexing.LazilyIndexedArray):
    """A slice yet to be read. Sent to a worker, it takes along only the files that it touches."""

    __slots__ = ()

    def __reduce__(self) -> tuple[type, tuple[UnreadArray, indexing.ExplicitIndexer]]:
        return _Slice, (self.array.only(key_positions(self.key.tuple, self.array.shape)), self.key)


def is_unread(variable: xr.Variable) -> bool:
    """Whether the values are still in a file, and not behind dask."""
    return not variable._in_memory and variable.chunks is None


def is_chunked(variable: xr.Variable) -> bool:
    """Whether the values are behind dask. Asking xarray for chunks is slow, so it comes last."""
    return not variable._in_memory and variable.chunks is not None


def array_behind(variable: xr.Variable) -> UnreadArray | None:
    """The array that `as_variable` wrapped, if `variable` is still all of it, in its order."""
    lazy = getattr(variable._data, "array", None)
    if not isinstance(lazy, indexing.LazilyIndexedArray):
        return None
    whole = all(isinstance(k, slice) and k.step in (None, 1) for k in lazy.key.tuple)
    array = lazy.array
    return array if whole and isinstance(array, UnreadArray) and array.shape == lazy.shape else None


def key_positions(key: Key, shape: tuple[int, ...]) -> list[np.ndarray]:
    """The positions that a key takes along each axis."""
    return [
        np.arange(*part.indices(size)) if isinstance(part, slice) else np.atleast_1d(part) % size
        for part, size in zip(key, shape, strict=True)
    ]


def as_slice(positions: Array) -> slice | None:
    """The slice that takes these positions, if there is one. Slices give views, not copies."""
    if positions.size < 2:
        return slice(int(positions[0]), int(positions[0]) + 1) if positions.size else slice(0, 0)
    step = int(positions[1] - positions[0])
    if step == 0 or (np.diff(positions) != step).any():
        return None
    stop = int(positions[-1]) + (1 if step > 0 else -1)
    return slice(int(positions[0]), stop if stop >= 0 else None, step)


def as_indexers(wanted: Wanted) -> dict[Hashable, slice | np.ndarray]:
    """The positions as `isel` takes them fastest: as slices, where those will do."""
    return {dim: as_slice(at) or at for dim, at in wanted.items()}


def stored_chunks(variable: xr.Variable) -> dict[Hashable, int]:
    """The lengths of what the variable's file decodes at once. Empty if any part reads as fast."""
    encoding = variable.encoding
    return {} if encoding.get("contiguous") else encoding.get("preferred_chunks") or {}


def float_dtype(dtype: np.dtype) -> np.dtype:
    """The dtype of what is worked out from such values: float32 stays, and all else is float64."""
    return np.dtype(np.float32 if dtype == np.float32 else np.float64)


def single_axes(key: Key) -> tuple[int, ...]:
    """The axes that a key drops."""
    return tuple(axis for axis, part in enumerate(key) if isinstance(part, int | np.integer))


def with_values(field: xr.DataArray, values: xr.Variable, labels: xr.Coordinates) -> xr.DataArray:
    """`values` under the name of `field`. Unlike DataArray(), this keeps their encoding."""
    return xr.Dataset({"(values)": values}, labels)["(values)"].rename(field.name)


def computed(
    compute: Callable[[Wanted], Array],
    sizes: Mapping[Hashable, int],
    dtype: np.dtype,
    encoding: dict[str, object],
) -> xr.Variable:
    """A variable that calls `compute` for each part that is read. That function must pickle."""
    return _Computed(compute, sizes, dtype).as_variable(tuple(sizes), {}, encoding)


class _Computed(UnreadArray):
    def __init__(
        self, compute: Callable[[Wanted], Array], sizes: Mapping[Hashable, int], dtype: np.dtype
    ) -> None:
        self._compute, self._dims = compute, tuple(sizes)
        self.shape, self.dtype = tuple(sizes.values()), dtype

    def read(self, key: Key) -> np.ndarray:
        positions = key_positions(key, self.shape)
        if all(at.size for at in positions):
            values = self._compute(dict(zip(self._dims, positions, strict=True)))
        else:
            values = np.empty([at.size for at in positions], self.dtype)
        return values.squeeze(single_axes(key))


def by_slabs(
    compute: Callable[[Wanted], Array],
    wanted: Wanted,
    dtype: np.dtype,
    chunks: Mapping[Hashable, int],
    value_bytes: float,
) -> Array:
    """`compute(wanted)`, in parts that each read about `SLAB_BYTES`, or one of the `chunks`.

    `value_bytes` is what has to be read for one value of the result.
    """
    result = np.empty([at.size for at in wanted.values()], dtype)
    chunk = np.array([min(chunks.get(dim, 1), at.size) for dim, at in wanted.items()], int)
    most = int(SLAB_BYTES / (chunk.prod() * value_bytes))
    lengths = chunk * box_shape((-(-np.array(result.shape, int) // chunk)).tolist(), most)
    for box in boxes(result.shape, lengths.tolist()):
        result[box] = compute({dim: wanted[dim][cut] for dim, cut in zip(wanted, box, strict=True)})
    return result


def derived(
    function: Callable[..., Array],
    sources: Sequence[xr.Variable],
    dtype: np.dtype,
    stacked_along: Hashable = None,
) -> xr.Variable:
    """An unread `function` of the sources, value by value, with the attributes of the first.

    It gets arrays that broadcast, and must pickle. With `stacked_along` it is applied to each
    source alone, and the results lie along a new first dimension of that name.
    """
    sizes = {dim: size for source in sources for dim, size in source.sizes.items()}
    sizes = sizes if stacked_along is None else {stacked_along: len(sources), **sizes}
    encoding = sources[0].encoding | {
        "overread": sources[0].encoding.get("overread", 1) + (stacked_along is None)
    }
    array = _Derived(function, sources, sizes, dtype, stacked_along is not None, {})
    return array.as_variable(tuple(sizes), dict(sources[0].attrs), encoding)


class _Derived(UnreadArray):
    def __init__(
        self,
        function: Callable[..., Array],
        sources: Sequence[xr.Variable],
        sizes: Mapping[Hashable, int],
        dtype: np.dtype,
        is_stacked: bool,
        origin: Mapping[Hashable, int],
    ) -> None:
        """`origin` has the position at which the sources begin, if they were cut."""
        self._function, self._sources, self._sizes = function, sources, sizes
        self.shape, self.dtype = tuple(sizes.values()), dtype
        self._is_stacked, self._origin = is_stacked, origin

    def _in_sources(self, wanted: Sequence[np.ndarray]) -> dict[Hashable, np.ndarray]:
        named = list(zip(self._sizes, wanted, strict=True))[self._is_stacked :]
        return {dim: at - self._origin.get(dim, 0) for dim, at in named}

    def only(self, wanted: Sequence[np.ndarray]) -> _Derived:
        own = self._in_sources(wanted)
        spans = {dim: slice(int(at.min()), int(at.max()) + 1) for dim, at in own.items() if at.size}
        sources = [source.isel(spans, missing_dims="ignore") for source in self._sources]
        moved = {dim: self._origin.get(dim, 0) + span.start for dim, span in spans.items()}
        origin = {**self._origin, **moved}
        return _Derived(self._function, sources, self._sizes, self.dtype, self._is_stacked, origin)

    def read(self, key: Key) -> np.ndarray:
        wanted = key_positions(key, self.shape)
        region = self._in_sources(wanted)

        def part(source: xr.Variable) -> Array:
            cut = source.isel(region, missing_dims="ignore")
            return xr.Variable(cut.dims, cut.values).set_dims(tuple(region)).values

        if self._is_stacked:
            values = np.empty([at.size for at in wanted], self.dtype)
            for row, number in enumerate(wanted[0]):
                values[row] = self._function(part(self._sources[number]))
        else:
            values = np.asarray(self._function(*map(part, self._sources)), self.dtype)
        return values.squeeze(single_axes(key))


def placeholder(
    sizes: Mapping[Hashable, int], dtype: DTypeLike, attrs: Mapping[Any, object]
) -> xr.Variable:
    """A variable of any size that takes no memory, to stand for values that are not there yet."""
    values = np.broadcast_to(np.ones((), dtype), tuple(sizes.values()))
    return xr.Variable(tuple(sizes), values, dict(attrs))
