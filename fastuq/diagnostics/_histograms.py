"""Rank and PIT histograms. Each case is a range of probabilities, shared evenly among its bins."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from fastuq._core.arrays import Array
from fastuq._core.view import View
from fastuq._forecasts.samples import Samples, SamplesView
from fastuq.diagnostics._cases import Cases, ratio
from fastuq.diagnostics._pointwise import as_count, at_each_point


def rank_histogram(forecast: Samples, obs: Any, *, dim: Any = None, weights: Any = None) -> Any:
    """How often the observation takes each rank among the members. Flat means calibrated.

    An observation that ties with t members gives 1/(t + 1) to each rank that it could have, so dry
    days make no false spike and nothing is random. Where members are missing, the rank among the
    others is spread over the ranks that cover the same probabilities. Cases without an observation
    are left out.

    Args:
        forecast: `Samples` without member weights.
        obs: The observations, matched as for `score`.
        dim: The dimensions to pool, by default all. Axis numbers are those of the field of scores.
        weights: A weight for each case, such as its area.

    Returns:
        Frequencies that sum to 1 along a last dimension `rank`, from 1 (below every member) to the
        number of members plus 1. NaN where there is no case.
    """
    if not isinstance(forecast, Samples):
        raise TypeError(
            f"ranks need Samples, not {type(forecast).__name__}; pit_histogram takes any forecast"
        )
    if forecast.weights is not None:
        raise ValueError("members with weights have no ranks; use pit_histogram")
    fields, cases, _ = at_each_point(_rank_range, forecast, obs)
    members = forecast._sizes[forecast.dim] if forecast._labelled else forecast._shape[forecast.dim]
    ranks = xr.Variable("rank", np.arange(1, members + 2), {"long_name": "rank of the observation"})
    return _histogram(fields, cases, dim, weights, ranks)


def pit_histogram(
    forecast: Any, obs: Any, *, bins: int = 10, dim: Any = None, weights: Any = None
) -> Any:
    """The histogram of the probability integral transform F(y). Flat means calibrated.

    Where the forecast has a point mass at the observation, the case is shared evenly from F(y−) to
    F(y). Fair `Samples` count the observation as one more member, so that a calibrated ensemble of
    any size gives a flat histogram. `fair=False` takes their empirical distribution as it is.

    Returns frequencies that sum to 1 along a last dimension `pit`, which holds the centres of
    `bins` equal bins. The other arguments and missing values are as for `rank_histogram`.
    """
    bins = as_count(bins, "bins")
    fields, cases, _ = at_each_point(_pit_range, forecast, obs)
    attrs = {"long_name": "probability integral transform", "units": "1"}
    centres = xr.Variable("pit", (np.arange(bins) + 0.5) / bins, attrs)
    return _histogram(fields, cases, dim, weights, centres)


def _rank_range(view: View, y: Array) -> tuple[Array, Array]:
    assert isinstance(view, SamplesView)
    return view.pit(y, fair=1.0)


def _pit_range(view: View, y: Array) -> tuple[Array, Array]:
    return view.pit(y)


def _histogram(
    ranges: Sequence[xr.Variable], cases: Cases, dim: Any, weights: Any, labels: xr.Variable
) -> Any:
    pooled, name = cases.pooled(dim), str(labels.dims[0])
    kept: list[Hashable] = [d for d in cases.frame.sizes if d not in pooled]
    arrays = [f.transpose(*kept, *pooled).data for f in (*ranges, cases.weights(weights))]
    count = functools.partial(_block_counts, kept=len(kept), bins=labels.size)
    if all(isinstance(array, np.ndarray) for array in arrays):
        partial = count(*arrays)
    else:
        import dask.array as da

        chunks = next(array.chunks for array in arrays if not isinstance(array, np.ndarray))
        ones = [(1,) * len(lengths) for lengths in chunks[len(kept) :]]
        partial = da.map_blocks(
            count,
            *(da.asarray(array).rechunk(chunks) for array in arrays),
            chunks=(*chunks[: len(kept)], *ones, (labels.size,)),
            new_axis=len(chunks),
            meta=np.empty((0,) * (len(chunks) + 1)),
        )
    counts = xr.Variable((*kept, name), partial.sum(axis=tuple(range(len(kept), partial.ndim - 1))))
    frequency = ratio(counts, counts.sum(name))
    if not cases.labelled:
        return frequency.data
    frequency.attrs = {"long_name": "relative frequency", "units": "1"}
    return xr.DataArray(frequency, cases.coordinates(pooled, **{name: labels}), name="frequency")


def _block_counts(low: Array, high: Array, weight: Array, *, kept: int, bins: int) -> Array:
    """The weight in each bin, for each index of the first `kept` axes. The others get length 1."""
    rows = math.prod(low.shape[:kept])
    known = ~np.isnan(low)
    row = np.arange(rows).reshape(low.shape[:kept] + (1,) * (low.ndim - kept))
    offset, weight = np.broadcast_to(row, low.shape)[known] * bins, weight[known]
    start, stop = (_snapped(edge[known] * bins) for edge in (low, high))
    first = np.minimum(start.astype(np.intp), bins - 1)
    last = np.clip(np.ceil(stop).astype(np.intp) - 1, first, bins - 1)

    def added(position: Array, amount: Array) -> Array:
        return np.bincount(offset + position, amount, rows * bins).reshape(rows, bins)

    several = last > first
    density = weight * several / np.where(several, stop - start, 1.0)
    counts = added(first, np.where(several, density * (first + 1 - start), weight))
    counts = counts + added(last, density * (stop - last))
    inner = density * (last > first + 1)
    steps = added(np.minimum(first + 1, last), inner) - added(last, inner)
    counts = counts + np.maximum(np.cumsum(steps, axis=-1), 0)
    return counts.reshape(*row.shape, bins).astype(np.float64)


def _snapped(position: Array) -> Array:
    """Keep rounding from leaking a rank's weight into its neighbour."""
    edge = np.round(position)
    return np.where(np.abs(position - edge) < 1e-9, edge, position)
