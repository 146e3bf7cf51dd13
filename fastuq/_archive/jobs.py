"""One variable's work: aligned inputs, and an eager function that any region can be given to."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import dask
import numpy as np
import xarray as xr

from fastuq import _aggregate
from fastuq._archive.inputs import RegionReader
from fastuq._archive.regions import ChunkLayout, Region, Shape
from fastuq._core.report import Tally, collect

Compute = Callable[[Mapping[str, xr.DataArray], int], xr.Dataset]
"""From the inputs and a thread count to the fields. It must pickle, and keep dask arrays lazy."""

# An input exists as read, as unpacked and as masked or reordered. A result is also averaged or
# encoded, and waits for the writer while the next region is begun.
_INPUT_COPIES = 3
_OUTPUT_COPIES = 6


def no_fields(arrays: Mapping[str, xr.DataArray], threads: int) -> xr.Dataset:
    """The computation of a job whose inputs are read for something other than fields."""
    return xr.Dataset()


class RegionResult(NamedTuple):
    fields: dict[str, xr.Variable]
    tally: Tally
    undefined: int
    """Points at which some result is NaN."""


@dataclass(frozen=True)
class RegionJob:
    name: str
    inputs: Mapping[str, RegionReader]
    """The first one carries the labels."""
    compute: Compute
    whole: frozenset[str]
    """Dimensions that no region cuts: members, models and the components of a vector."""
    cost_ns: float = 0.0
    scratch_bytes: int = 0
    """What the computation needs for each point, besides its inputs and results."""
    mean_over: tuple[str, ...] = ()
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
        """The unaveraged results, lazily. Making them checks the whole request."""
        with dask.config.set({"array.chunk-size": sys.maxsize}):  # One task, however large.
            return self.compute({key: each.placeholder() for key, each in self.inputs.items()}, 1)

    def check(self) -> None:
        """Raise whatever is wrong with the request, without reading any values."""
        if unknown := [dim for dim in self.mean_over if dim not in self.sizes]:
            raise ValueError(
                f"--mean-over {unknown[0]}: the result for {self.name} has no such dimension; "
                f"choose among {', '.join(self.sizes)}"
            )
        self.fields  # noqa: B018

    @cached_property
    def template(self) -> xr.Dataset:
        """The results as they are written: their labels, attributes and types."""
        self.check()
        return _aggregate.template(self.fields, self.mean_over) if self.mean_over else self.fields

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
            self._per_point(each.sizes)
            * max(each.dtype.itemsize, 4)
            * (_INPUT_COPIES + each.overread - 1)
            for each in self.inputs.values()
        )
        made = sum(8 * self._per_point(field.sizes) for field in self.fields.values())
        return read + _OUTPUT_COPIES * made + self.scratch_bytes

    def _per_point(self, sizes: Mapping[Hashable, int]) -> int:
        return math.prod(size for dim, size in sizes.items() if dim not in self.sizes)

    @cached_property
    def _weights(self) -> xr.Variable:
        return _aggregate.weights(self.fields, self.mean_over)

    def task(self, region: Region, threads: int) -> RegionTask:
        inputs = {
            key: (each if self.needs_labels else replace(each, coords={})).cut(region)
            for key, each in self.inputs.items()
        }
        weights = self._weights.isel(region, missing_dims="ignore")
        return RegionTask(inputs, self.compute, threads, tuple(region), self.mean_over, weights)


@dataclass(frozen=True)
class RegionTask:
    """One region of a job. It may run in another process."""

    inputs: Mapping[str, RegionReader]
    compute: Compute
    threads: int
    dims: tuple[str, ...]
    mean_over: tuple[str, ...]
    weights: xr.Variable

    def __call__(self) -> RegionResult:
        # The largest comes last. Otherwise the small ones would wait for the next region's turn at
        # the NetCDF library, and regions would all read, then all compute.
        by_size = sorted(self.inputs, key=lambda key: math.prod(self.inputs[key].sizes.values()))
        loaded = {key: self.inputs[key].load() for key in by_size}
        with collect() as tally:
            result = self.compute(loaded, self.threads)
        fields = {str(name): result.variables[name] for name in result.data_vars}
        undefined = self._count_undefined(fields)
        if self.mean_over:
            fields = _aggregate.sums(fields, self.mean_over, self.weights)
        return RegionResult(fields, tally, undefined)

    def _count_undefined(self, fields: Mapping[str, xr.Variable]) -> int:
        undefined = np.array(False)
        for field in fields.values():
            if field.dtype.kind == "f":
                absent = np.isnan(field.transpose(*self.dims, ...).values)
                if absent.any():
                    undefined = undefined | absent.all(tuple(range(len(self.dims), field.ndim)))
        return int(np.count_nonzero(undefined))
