"""What the diagnostics share: sums and rankings over some of the axes of fields of cases."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, SupportsIndex

import numpy as np
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._base.parameters import Context
from fastuq._labels.areas import Weights
from fastuq._labels.arguments import Dims
from fastuq._labels.frame import Frame
from fastuq._run.bind import Bound
from fastuq._run.job import Block, Job, Operand, ResultType, realized
from fastuq._run.map_points import map_points
from fastuq._run.reduce_points import sum_points
from fastuq._run.sums import Cells

_BUCKETS = 1 << 14


class Pool(NamedTuple):
    """The cases that are taken together, and their weights."""

    bound: Bound
    dims: tuple[Hashable, ...]
    weights: Operand
    weighting: str
    """The words that describe the weights."""

    @classmethod
    def of(cls, bound: Bound, dim: Dims, weights: Weights) -> Pool:
        dims = bound.pooled(dim)
        return cls(bound, dims, *bound.mean_weights(weights, dims))

    @property
    def kept(self) -> tuple[Hashable, ...]:
        return tuple(dim for dim in self.bound.dims if dim not in self.dims)

    def coordinates(self, **added: object) -> xr.Coordinates:
        """The labels of a result."""
        return Frame.of(self.bound.frame, without=self.dims).coordinates().assign(added)

    def sums(
        self,
        add_up: Callable[..., Array],
        fields: Sequence[Array],
        columns: tuple[Hashable, int],
        threads: int | None,
    ) -> xr.Variable:
        """Weighted sums on the kept dimensions and a last one, of this name and length.

        `add_up` takes `Cells` and a block of each field, flattened, and gives sums as (column,
        cell). A point is left out where the first field is NaN. It must pickle.
        """
        inputs: dict[str, Operand] = {str(number): field for number, field in enumerate(fields)}
        inputs["weights"] = self.weights
        work, axes = functools.partial(_block_sums, add_up), self.bound.axes(self.dims)
        sums = sum_points(work, inputs, self.bound.shape, axes, columns[1], threads)
        return xr.Variable((*self.kept, columns[0]), sums)

    def curves(
        self,
        function: Callable[..., Array],
        fields: Sequence[Operand],
        count: int,
        along: tuple[Hashable, int],
    ) -> list[xr.Variable]:
        """`count` curves on the kept dimensions and a last one, of this name and length.

        `function` takes the fields and the weights as (row, case) arrays, with a row for each kept
        point, and gives (row, curve, last).
        """
        bound, kept = self.bound, self.kept
        order = bound.axes((*kept, *self.dims))
        inputs: dict[str, Operand] = {
            str(number): realized(field).transpose(order)
            for number, field in enumerate((*fields, self.weights))
        }
        work = functools.partial(_block_curves, function, len(kept))
        job = Job(work, inputs, {dim: bound.sizes[dim] for dim in kept})
        found = map_points(job, [ResultType(last=along[1])] * count, None)
        return [xr.Variable((*kept, along[0]), curve) for curve in found]


def _block_sums(add_up: Callable[..., Array], block: Block, kept: tuple[int, ...]) -> Array:
    cell = np.arange(math.prod(kept)).reshape(kept)
    index, *fields, weight = map(np.ravel, np.broadcast_arrays(cell, *block.values()))
    weight = weight.astype(np.float64, copy=False)
    if (missing := np.isnan(fields[0])).any():
        weight = np.where(missing, 0.0, weight)
    sums = add_up(Cells(index, cell.size, weight), *fields)
    return sums.T.reshape(*kept, len(sums))


def _block_curves(
    function: Callable[..., Array], kept_axes: int, context: Context, block: Block
) -> list[Array]:
    arrays = np.broadcast_arrays(*block.values())
    kept = arrays[0].shape[: max(kept_axes, 1)]  # The runner gives a single point an axis.
    table = math.prod(kept), math.prod(arrays[0].shape[len(kept) :])
    curves = function(*(np.asarray(array, np.float64).reshape(table) for array in arrays))
    return [curve.reshape(*kept, curves.shape[-1]) for curve in np.moveaxis(curves, 1, 0)]


def running_sums(key: Array, values: Sequence[Array], weight: Array, shares: Array) -> Array:
    """Weighted means' running sums: for each row and share of the weight, taken in order of `key`.

    The result is (row, value, share), and at share 1 it is the weighted mean. Cases that tie count
    as their mean, so their order does not matter. Cases with any NaN are left out.
    """
    rows, count = key.shape
    known = functools.reduce(np.logical_and, map(np.isfinite, values), (key == key) & (weight > 0))
    if not count:
        return np.full((rows, len(values), shares.size), np.nan)
    if count < 4 * _BUCKETS:
        return _sorted_sums(key, values, weight, known, shares)
    found = []
    for row, used in enumerate(known):
        cases = (each[row] if used.all() else each[row, used] for each in (key, weight, *values))
        keys, weights, *means = _condensed(shares, *cases)[:, None]
        found.append(_sorted_sums(keys, means, weights, weights > 0, shares))
    return np.concatenate(found)


def _condensed(shares: Array, key: Array, weight: Array, *values: Array) -> Array:
    """Fewer cases with the same running sums at `shares`, as (key, weight and values; case).

    The keys are put into buckets. Only those in which a share ends need sorting, so each of the
    others becomes one case.
    """
    if not key.size:
        return np.zeros((2 + len(values), 1))
    sample = key[:: key.size // 1000 + 1]
    sample = sample[np.abs(sample) < 1e300]
    low, high = (sample.min(), sample.max()) if sample.size else (0, 0)
    place = np.clip(key, low, high) - low
    bucket = (place / (high - low or 1) * _BUCKETS).astype(np.intp)
    mass = np.bincount(bucket, weight, _BUCKETS + 1)
    reached, is_split = np.cumsum(mass), np.zeros(mass.size, np.bool_)
    is_split[np.searchsorted(reached[:-1], shares * reached[-1])] = True
    whole, kept = np.flatnonzero(~is_split & (mass > 0)), np.flatnonzero(is_split[bucket])
    any_key = np.empty(mass.size)
    any_key[bucket] = key
    means = [np.bincount(bucket, weight * each)[whole] / mass[whole] for each in values]
    joined = [any_key[whole], mass[whole], *means]
    return np.concatenate([joined, [each[kept] for each in (key, weight, *values)]], axis=1)


def _sorted_sums(
    key: Array, values: Sequence[Array], weight: Array, known: Array, shares: Array
) -> Array:
    rows = len(key)
    key = np.where(known, key, np.nan)
    order = np.argsort(key, axis=-1)

    def running(terms: Array) -> Array:
        ordered = np.take_along_axis(np.where(known, terms, 0.0), order, axis=-1)
        return np.pad(np.cumsum(ordered, axis=-1), ((0, 0), (1, 0)))

    mass = running(weight)
    total = np.where(mass[:, -1:] > 0, mass[:, -1:], np.nan)
    # Interpolating between the ends of the runs of equal keys shares each run out evenly.
    key = np.take_along_axis(key, order, axis=-1)
    ends = np.pad(key[:, 1:] != key[:, :-1], ((0, 0), (1, 1)), constant_values=True)
    offset = 2.0 * np.arange(rows)[:, None]  # Puts the rows end to end, for one interpolation.
    reached = (np.nan_to_num(mass / total) + offset)[ends]
    sums = (running(np.where(known, value, 0.0) * weight)[ends] for value in values)
    return np.stack([np.interp(shares + offset, reached, each) / total for each in sums], axis=1)


def as_count(value: SupportsIndex, name: str, least: int = 1) -> int:
    """A whole number from `least` up."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if operator.index(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return operator.index(value)
