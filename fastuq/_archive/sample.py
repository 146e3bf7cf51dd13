"""A sample of a job's inputs, taken from the regions as they pass, so that nothing is read twice.

It holds whole *series*: all the values along one dimension, such as the starts, at one lead and
place. Work that needs all of a series at once can then be done on the sample afterwards.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass

import numpy as np
import xarray as xr

from fastuq._archive.jobs import Arrays, RegionJob
from fastuq._archive.regions import Region, Shape
from fastuq._core.arrays import Array

SERIES = "(series)"
# A sample may take this share of the job's time, or as many values and nanoseconds as go unnoticed.
_SHARE, _UNNOTICED_VALUES, _UNNOTICED_NS = 0.02, 2**22, 1e8
# Fewer series say too little of the others, and more add nothing.
_FEWEST, _MOST = 30, 2**15


@dataclass(frozen=True)
class Picks:
    """The series of a sample that run through one region. It pickles."""

    keys: tuple[str, ...]
    rows: Array
    """Their numbers in the sample."""
    positions: Mapping[str, Array]
    """Their positions in the region."""

    def taken(self, variable: xr.Variable) -> xr.Variable:
        """The values of these series, on `SERIES` if they differ between them."""
        at = {dim: xr.Variable(SERIES, index) for dim, index in self.positions.items()}
        return variable.isel(at, missing_dims="ignore")

    def __call__(self, arrays: Arrays) -> dict[str, xr.Variable]:
        """Copies, so that the region's arrays can be freed."""
        return {key: self.taken(arrays[key].variable).copy() for key in self.keys}


class SeriesSample:
    """The inputs `keys` of `job`, in `count` series along `dim` that are spread over the grid."""

    def __init__(self, job: RegionJob, keys: Collection[str], dim: str, count: int) -> None:
        self.dim, self._keys = dim, tuple(keys)
        self._grid = {other: size for other, size in job.sizes.items() if other != dim}
        self.total = math.prod(self._grid.values())
        """How many series the job has."""
        self.count = count
        # One at random from each of `count` equal runs: a fixed stride could follow a meridian.
        edges = np.arange(count + 1) * self.total // count
        chosen = np.random.default_rng(0).integers(edges[:-1], edges[1:])
        at = np.unravel_index(chosen, tuple(self._grid.values())) if self._grid else ()
        self._positions = dict(zip(self._grid, at, strict=True))
        self._values = {}
        for key in keys:
            sizes = {SERIES: count, **_series_sizes(job, key, dim)}
            empty = np.empty(tuple(sizes.values()), job.inputs[key].dtype)
            self._values[key] = xr.DataArray(empty, dims=tuple(sizes), attrs=job.inputs[key].attrs)
        self._due = count * job.sizes[dim]

    @classmethod
    def within(
        cls, job: RegionJob, keys: Collection[str], dim: str, memory: int
    ) -> SeriesSample | None:
        """The largest sample that is cheap and fits in `memory` bytes, unless that is too small."""
        lengths = {key: math.prod(_series_sizes(job, key, dim).values()) for key in keys}
        each = sum(length * job.inputs[key].dtype.itemsize for key, length in lengths.items())
        total = math.prod(size for other, size in job.sizes.items() if other != dim)
        unnoticed = min(
            _UNNOTICED_VALUES / sum(lengths.values()),
            _UNNOTICED_NS / max(job.cost_ns * job.sizes[dim], 1),
        )
        count = int(min(total, _MOST, memory // each, max(unnoticed, _SHARE * total)))
        return cls(job, keys, dim, count) if count >= min(total, _FEWEST) else None

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self._values.values())

    def picks(self, region: Region | None = None) -> Picks:
        """The series that run through `region`, which holds all of any dimension that it omits."""
        region = {dim: slice(0, size) for dim, size in self._grid.items()} | dict(region or {})
        inside = np.ones(self.count, np.bool_)
        for dim, at in self._positions.items():
            inside &= (region[dim].start <= at) & (at < region[dim].stop)
        positions = {dim: at[inside] - region[dim].start for dim, at in self._positions.items()}
        return Picks(self._keys, np.flatnonzero(inside), positions)

    def store(self, region: Region, picked: Mapping[str, xr.Variable]) -> None:
        """Keep what `picks(region)` took from that region's arrays."""
        rows, span = self.picks(region).rows, region[self.dim]
        for key, part in picked.items():
            whole = self._values[key]
            whole.values[rows, span] = part.set_dims(whole.dims).values
        self._due -= rows.size * (span.stop - span.start)

    def arrays(self) -> Arrays | None:
        """The sample on (series, `dim`, ...), or None if some of the regions did not pass."""
        return None if self._due else self._values


def _series_sizes(job: RegionJob, key: str, dim: str) -> Shape:
    """The dimensions of one series of an input: `dim`, and then those that no region cuts."""
    sizes: Mapping[Hashable, int] = job.inputs[key].sizes
    return {dim: job.sizes[dim]} | {str(d): n for d, n in sizes.items() if d not in job.sizes}
