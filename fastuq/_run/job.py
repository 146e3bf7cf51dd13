"""What a runner is given: a `Job` with its unread `Input`s, and the `Resources` to do it with."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar, cast

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from fastuq._base.arrays import Array, Box, part_of
from fastuq._base.messages import Tally, deliver
from fastuq._base.parameters import Context
from fastuq._labels.arguments import is_lazy
from fastuq._labels.gather import Gather, Region
from fastuq._labels.unread import is_unread

# A copy of this size is made once. A larger one is made block by block.
_SMALL_COPY_BYTES = 2 * 2**20

_T = TypeVar("_T", covariant=True)
_U = TypeVar("_U")
Block = dict[str, Array]
"""NumPy arrays by name, which cover the same points."""
Shape = dict[Hashable, int]
"""A length along each of some dimensions."""
CACHED_POINTS = 50_000
"""A usual `block_points`: enough to hide Python's overhead, and few enough to stay in the cache."""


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


class Resources(NamedTuple):
    """The library gives only `threads`. A command gives `memory` too, and may give the rest."""

    threads: int | None = None
    memory: int | None = None
    """The bytes that one process may hold. If given, the inputs are read a region at a time."""
    scheduler: str | None = None
    """The address of a dask.distributed cluster whose workers read and compute the regions."""
    progress: bool = False
    folder: Path | None = None
    """Where temporary files go."""


class ResultType(NamedTuple):
    """The dtype of one result, and the length of its own last axis if it has one."""

    dtype: DTypeLike = np.float64
    last: int | None = None


@dataclass(frozen=True)
class Job(Generic[_T]):
    """A function of one block of points, and the inputs from which the blocks are taken.

    Each input has an axis for each of `sizes`, of length 1 where it does not vary. Any further
    axes, such as that of the members, are its own and are never cut.

    `work(context, block)` may be given any part of the points, on any thread or in another process,
    so it must pickle. If it holds something for each point, it has a method `cut(region)` that
    gives the work for that region.
    """

    work: Callable[[Context, Block], _T]
    inputs: Mapping[str, Operand]
    sizes: Mapping[Hashable, int]
    whole: frozenset[Hashable] = frozenset()
    """Dimensions that no block cuts."""
    block_points: int | None = None
    """If given, blocks of about this many points run side by side, each on one thread. Otherwise
    `work` uses the threads itself, and gets blocks as large as the memory allows."""
    scratch_bytes: float = 0
    """What `work` needs for each point besides its inputs."""
    cost_ns: float = 50
    """The time that one point takes on one thread."""
    name: str = "the forecast"
    """What messages call the inputs."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.sizes.values())

    @property
    def cut_sizes(self) -> Shape:
        """The dimensions that may be cut."""
        return {dim: size for dim, size in self.sizes.items() if dim not in self.whole}

    @property
    def whole_points(self) -> int:
        """The points in the smallest possible block."""
        return math.prod(size for dim, size in self.sizes.items() if dim in self.whole)

    @property
    def has_dask(self) -> bool:
        return any(map(is_dask, self.inputs.values()))

    def filled(self, region: Region) -> Region:
        """The region with a slice for every dimension, in their order."""
        return {dim: region.get(dim, slice(0, size)) for dim, size in self.sizes.items()}

    def box(self, region: Region) -> Box:
        return tuple(self.filled(region).values())

    def block(self, region: Region) -> Block:
        """The values of the inputs in a region, or everywhere if that is empty."""
        if not region:
            return {key: realized(array) for key, array in self.inputs.items()}
        return parts(self.inputs, self.box(region))

    def work_in(self, region: Region) -> Callable[[Context, Block], _T]:
        cut = getattr(self.work, "cut", None)
        return self.work if cut is None or not region else cut(self.filled(region))

    def cut(self, region: Region) -> Job[_T]:
        """The job for one region, whose unread inputs stay so."""
        box = self.box(region)
        inputs = {
            key: array.cut(box) if isinstance(array, Input) else part_of(array, box)
            for key, array in self.inputs.items()
        }
        sizes = {dim: at.stop - at.start for dim, at in self.filled(region).items()}
        return replace(self, work=self.work_in(region), inputs=inputs, sizes=sizes)


RegionFunction = Callable[[Job[_T], int], _U]
"""Computes the job of one region, whose inputs are in memory, on a number of threads."""


def reported_once(results: Iterable[tuple[_U, Tally]]) -> Iterator[_U]:
    """The results alone. Their missing and invalid values are reported together, at the end."""
    total = None  # Making a tally is a noticeable part of a small call.
    for result, tally in results:
        if total is None:
            total = tally
        else:
            total.add(tally)
        yield result
    deliver(total or Tally(), "omit")


def parts(arrays: Mapping[str, Operand], box: Box) -> Block:
    """Each array's values in a box of points."""
    return {key: part_of(array, box) for key, array in arrays.items()}


def moved(box: Box, steps: Sequence[int]) -> Box:
    return tuple(slice(at.start + n, at.stop + n) for at, n in zip(box, steps, strict=True))


def shape_of(block: Block, point_axes: int) -> tuple[int, ...]:
    """The shape of a block's points."""
    return np.broadcast_shapes(*(array.shape[:point_axes] for array in block.values()))
