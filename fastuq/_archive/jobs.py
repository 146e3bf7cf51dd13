"""One variable's work: aligned inputs, and an eager function that any region can be given to."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np
import xarray as xr

from fastuq._archive.inputs import RegionReader
from fastuq._archive.regions import ChunkLayout, Region, Shape, placeholder
from fastuq._core.report import Tally, collect
from fastuq._reading.decoding import decoding

_T = TypeVar("_T")

Arrays = Mapping[str, xr.DataArray]
"""A job's inputs in one region, by their keys."""

Compute = Callable[[Arrays, int], xr.Dataset]
"""From the inputs and a thread count to the fields. It must pickle."""

# A result is also averaged or encoded, and waits for the writer while the next region is begun.
_OUTPUT_COPIES = 6
_NO_POINTS = "(no points)"


def no_fields(arrays: Arrays, threads: int) -> xr.Dataset:
    """The computation of a job whose inputs are read for something other than fields."""
    return xr.Dataset()


@dataclass(frozen=True)
class RegionJob:
    """What a command wants done at every point of a grid, which may be far larger than memory.

    `stream` writes its fields to an output, and `scan` runs any other function on its regions.
    """

    name: str
    inputs: Mapping[str, RegionReader]
    """The first one carries the labels."""
    compute: Compute
    whole: frozenset[str]
    """Dimensions that no region cuts: members, models and the components of a vector."""
    cost_ns: float = 0.0
    """The time that one point takes on one thread."""
    scratch_bytes: int = 0
    """What the computation needs for each point, besides its inputs and results."""
    needs_labels: bool = False
    """Whether a region's values depend on its coordinates. Without them, it costs less."""

    @cached_property
    def sizes(self) -> Shape:
        """The dimensions that regions cut."""
        sizes = {
            str(dim): size
            for each in self.inputs.values()
            for dim, size in each.sizes.items()
            if dim not in self.whole
        }
        for dim, size in sizes.items():
            if not size:
                raise ValueError(f"{self.name} holds no values: its dimension {dim!r} is empty")
        return sizes

    @cached_property
    def fields(self) -> xr.Dataset:
        """The results' labels, attributes and types, with placeholders as values.

        They come from `compute` on inputs that have all their labels, and one more dimension of
        length 0. That checks the whole request, and reads no values.
        """
        empty = {
            key: each.placeholder().expand_dims({_NO_POINTS: 0})
            for key, each in self.inputs.items()
        }
        with collect():
            form = self.compute(empty, 1)
        fields = {}
        for name, field in form.data_vars.variables.items():
            sizes = {dim: size for dim, size in field.sizes.items() if dim != _NO_POINTS}
            fields[name] = placeholder(sizes, field.dtype, field.attrs)
        return form.assign(fields)

    def check(self) -> None:
        """Raise whatever is wrong with the request, without reading any values."""
        self.sizes, self.fields  # noqa: B018

    def uncut(self, dims: Collection[str]) -> RegionJob:
        """The same job, in regions that hold all of each of `dims`."""
        if not dims:
            return self
        each = math.prod(self.sizes[dim] for dim in dims)
        cost, scratch = self.cost_ns * each, self.scratch_bytes * each
        return replace(self, whole=self.whole | set(dims), cost_ns=cost, scratch_bytes=scratch)

    @property
    def stored(self) -> list[ChunkLayout]:
        return [
            ChunkLayout(
                math.prod(each.sizes.values()) * each.dtype.itemsize,
                {str(dim): length for dim, length in each.chunks.items()},
            )
            for each in self.inputs.values()
        ]

    @property
    def chunk_bytes(self) -> int:
        return max(each.chunk_bytes for each in self.inputs.values())

    @cached_property
    def bytes_per_point(self) -> int:
        read = sum(
            self._per_point(each.sizes) * max(each.dtype.itemsize, 4) * each.copies
            for each in self.inputs.values()
        )
        made = sum(8 * self._per_point(f.sizes) for f in self.fields.data_vars.variables.values())
        return read + _OUTPUT_COPIES * made + self.scratch_bytes

    def _per_point(self, sizes: Mapping[Hashable, int]) -> int:
        return math.prod(size for dim, size in sizes.items() if dim not in self.sizes)

    def task(
        self, region: Region, work: Callable[[Arrays, int], _T], threads: int, chunks_at_once: int
    ) -> RegionTask[_T]:
        inputs = {
            key: (each if self.needs_labels else replace(each, coords={})).cut(region)
            for key, each in self.inputs.items()
        }
        return RegionTask(inputs, work, threads, min(threads, chunks_at_once))


@dataclass(frozen=True)
class RegionTask(Generic[_T]):
    """Reads one region's inputs and gives them to `work`. It may run in another process."""

    inputs: Mapping[str, RegionReader]
    work: Callable[[Arrays, int], _T]
    threads: int
    decoding_threads: int

    def __call__(self) -> tuple[_T, Tally]:
        with decoding(self.decoding_threads):
            loaded = {key: each.load() for key, each in self.inputs.items()}
        with collect() as tally:
            return self.work(loaded, self.threads), tally


def find_gaps(fields: Mapping[str, xr.Variable], dims: tuple[str, ...]) -> xr.Variable | None:
    """Where, along `dims`, some field is NaN throughout its other dimensions. None if nowhere."""
    gaps = None
    for field in fields.values():
        if field.dtype.kind == "f":
            absent = np.isnan(field.transpose(*dims, ...).values)
            if absent.any():
                absent = absent.all(tuple(range(len(dims), field.ndim)))
                gaps = absent if gaps is None else gaps | absent
    return None if gaps is None else xr.Variable(dims, gaps)
