"""A sample of a job's inputs, taken from the regions as they pass, so that nothing is read twice.

It holds whole *series*: all the values along one dimension, such as the starts, at one lead and
place. Work that needs all of a series at once can then be done on the sample afterwards.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from fastuq._base.arrays import Array
from fastuq._labels.gather import Region
from fastuq._run.job import Block, Job, Operand
from fastuq._run.planning import count_points

# A sample may take this share of the job's time, or as many values and nanoseconds as go unnoticed.
_SHARE, _UNNOTICED_VALUES, _UNNOTICED_NS = 0.02, 2**22, 1e8
# Fewer series say too little of the others, and more add nothing.
_FEWEST, _MOST = 30, 2**15


@dataclass(frozen=True)
class Picks:
    """The series of a sample that run through one region. It pickles."""

    rows: Array
    """Their numbers in the sample."""
    positions: Sequence[Array | None]
    """Their positions in the region along each axis of the points, or None for that of a series."""

    def taken(self, array: Array) -> Array:
        """A copy of the series in an array on the region's points, as (series, along, *own)."""
        along = next(axis for axis, at in enumerate(self.positions) if at is None)
        array = np.moveaxis(array, along, len(self.positions) - 1)[None]
        others = [np.zeros(self.rows.size, np.intp), *(p for p in self.positions if p is not None)]
        return array[tuple(at * (n > 1) for at, n in zip(others, array.shape, strict=False))]

    def __call__(self, block: Block) -> Block:
        return {key: self.taken(array) for key, array in block.items()}


class SeriesSample:
    """The inputs of `job`, in `count` series along `dim` that are spread over its other points."""

    def __init__(self, job: Job[object], dim: Hashable, count: int) -> None:
        self.dim, self.count, self._dims = dim, count, list(job.sizes)
        self._grid = {other: size for other, size in job.cut_sizes.items() if other != dim}
        self.total = math.prod(self._grid.values())
        """How many series the job has."""
        # One at random from each of `count` equal runs: a fixed stride could follow a meridian.
        edges = np.arange(count + 1) * self.total // count
        chosen = np.random.default_rng(0).integers(edges[:-1], edges[1:])
        at = np.unravel_index(chosen, tuple(self._grid.values())) if self._grid else ()
        self._positions = dict(zip(self._grid, at, strict=True))
        self._values = {
            key: np.empty((count, *_series_shape(job, array, dim)), array.dtype)
            for key, array in job.inputs.items()
        }
        self._due = count * job.sizes[dim]

    @classmethod
    def within(cls, job: Job[object], dim: Hashable, memory: int) -> SeriesSample | None:
        """The largest sample that is cheap and fits in `memory` bytes, unless that is too small."""
        arrays = job.inputs.values()
        lengths = [math.prod(_series_shape(job, array, dim)) for array in arrays]
        each = sum(n * array.dtype.itemsize for n, array in zip(lengths, arrays, strict=True))
        total = count_points(job.cut_sizes) // job.sizes[dim]
        unnoticed = min(
            _UNNOTICED_VALUES / sum(lengths),
            _UNNOTICED_NS / max(job.cost_ns * job.whole_points * job.sizes[dim], 1),
        )
        count = int(min(total, _MOST, memory // each, max(unnoticed, _SHARE * total)))
        return cls(job, dim, count) if count >= min(total, _FEWEST) else None

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self._values.values())

    def picks(self, region: Region | None = None) -> Picks:
        """The series that run through `region`, which holds all of any dimension that it omits."""
        region = {dim: slice(0, size) for dim, size in self._grid.items()} | dict(region or {})
        inside = np.ones(self.count, np.bool_)
        for dim, at in self._positions.items():
            inside &= (region[dim].start <= at) & (at < region[dim].stop)
        rows = np.flatnonzero(inside)
        own = {dim: at[inside] - region[dim].start for dim, at in self._positions.items()}
        return Picks(rows, [None if d == self.dim else own.get(d, 0 * rows) for d in self._dims])

    def store(self, region: Region, picked: Block) -> None:
        """Keep what `picks(region)` took from that region's arrays."""
        rows, span = self.picks(region).rows, region[self.dim]
        for key, part in picked.items():
            whole = self._values[key]
            whole[rows, span if whole.shape[1] > 1 else slice(None)] = part
        self._due -= rows.size * (span.stop - span.start)

    def block(self) -> Block | None:
        """The sample as a block of (series, `dim`) points, or None if some regions did not pass."""
        return None if self._due else self._values


def _series_shape(job: Job[object], array: Operand, dim: Hashable) -> tuple[int, ...]:
    return array.shape[list(job.sizes).index(dim)], *array.shape[len(job.sizes) :]
