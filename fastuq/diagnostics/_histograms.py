"""Rank and PIT histograms. Each case is a range of probabilities, shared evenly among its bins."""

from __future__ import annotations

import functools
from typing import Unpack, overload

import numpy as np
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._labels.areas import Weights
from fastuq._labels.arguments import ArrayInput, Dims, PlainInput
from fastuq._labels.attributes import noting_windows
from fastuq._run.cells import Cells, Ranges, Ranks, rank_codes
from fastuq._scores.compute.view import View
from fastuq._scores.forecasts import Forecast
from fastuq._scores.forecasts.samples import Samples, SamplesView
from fastuq.diagnostics._cases import Pool, Pooling, as_count, at_each_point, ratio


@overload
def rank_histogram(
    forecast: Samples[xr.DataArray], obs: ArrayInput, **options: Unpack[Pooling]
) -> xr.DataArray: ...
@overload
def rank_histogram(
    forecast: Samples[PlainInput], obs: PlainInput, **options: Unpack[Pooling]
) -> Array: ...
@overload
def rank_histogram(
    forecast: Samples[object], obs: ArrayInput, **options: Unpack[Pooling]
) -> xr.DataArray | Array: ...
def rank_histogram(
    forecast: Samples,
    obs: ArrayInput,
    *,
    dim: Dims = None,
    weights: Weights = "area",
    threads: int | None = None,
) -> xr.DataArray | Array:
    """How often the observation takes each rank among the members. Flat means calibrated.

    An observation that ties with t members gives 1/(t + 1) to each rank that it could have, so dry
    days make no false spike and nothing is random. Where members are missing, the rank among the
    others is spread over the ranks that cover the same probabilities. Cases without an observation
    are left out.

    Args:
        forecast: `Samples` without member weights.
        obs: The observations, matched as for `score`.
        dim: The dimensions to pool, by default all. Axis numbers are those of the field of scores.
        weights: "area", as in `verify`; None for equal weights; or a weight for each case.
        threads: As for `score`.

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
    members = _member_count(forecast)
    ranks = xr.Variable("rank", np.arange(1, members + 2), {"long_name": "rank of the observation"})
    return _histogram(forecast, obs, ranks, 1.0, dim, weights, threads)


@overload
def pit_histogram(
    forecast: Forecast[xr.DataArray],
    obs: ArrayInput,
    *,
    bins: int = ...,
    **options: Unpack[Pooling],
) -> xr.DataArray: ...
@overload
def pit_histogram(
    forecast: Forecast[PlainInput], obs: PlainInput, *, bins: int = ..., **options: Unpack[Pooling]
) -> Array: ...
@overload
def pit_histogram(
    forecast: Forecast[object], obs: ArrayInput, *, bins: int = ..., **options: Unpack[Pooling]
) -> xr.DataArray | Array: ...
def pit_histogram(
    forecast: Forecast,
    obs: ArrayInput,
    *,
    bins: int = 10,
    dim: Dims = None,
    weights: Weights = "area",
    threads: int | None = None,
) -> xr.DataArray | Array:
    """The histogram of the probability integral transform F(y). Flat means calibrated.

    Where the forecast has a point mass at the observation, the case is shared evenly from F(y−) to
    F(y). Fair `Samples` count the observation as one more member, so that a calibrated ensemble of
    any size gives a flat histogram. `fair=False` takes their empirical distribution as it is.

    Returns frequencies that sum to 1 along a last dimension `pit`, which holds the centres of
    `bins` equal bins. The other arguments and missing values are as for `rank_histogram`.
    """
    bins = as_count(bins, "bins")
    attrs = {"long_name": "probability integral transform", "units": "1"}
    centres = xr.Variable("pit", (np.arange(bins) + 0.5) / bins, attrs)
    return _histogram(forecast, obs, centres, None, dim, weights, threads)


def _histogram(
    forecast: Forecast,
    obs: ArrayInput,
    labels: xr.Variable,
    fair: float | None,
    dim: Dims,
    weights: Weights,
    threads: int | None,
) -> xr.DataArray | Array:
    """Frequencies in the bins `labels`. `fair`, if given, replaces an ensemble's own."""
    name, bins = str(labels.dims[0]), labels.size
    if isinstance(forecast, Samples) and forecast.weights is None:
        found = at_each_point(_rank_codes, forecast, obs, threads, engine_only=True)
        fair = float(forecast.fair) if fair is None else fair
        add_up = functools.partial(
            _add_ranks, members=_member_count(forecast), fair=fair, bins=bins
        )
    else:
        found = at_each_point(_pit_range, forecast, obs, threads)
        add_up = functools.partial(_add_ranges, bins=bins)
    pool = Pool.of(found.bound, dim, weights)
    counts = pool.sums(add_up, found.fields, (name, bins), threads)
    frequency = ratio(counts, counts.sum(name))
    if not found.bound.labelled:
        return frequency.data
    frequency.attrs = {
        "long_name": "relative frequency",
        "units": "1",
        "mean_weights": pool.weighting,
    }
    coords = pool.coordinates(**{name: labels})
    return noting_windows(xr.DataArray(frequency, coords, name="frequency"))


def _member_count(forecast: Samples) -> int:
    return forecast._sizes[forecast.dim] if forecast._labelled else forecast._shape[forecast.dim]


def _rank_codes(view: View, y: Array) -> tuple[Array]:
    assert isinstance(view, SamplesView)
    return (rank_codes(view.read_once(("below", "equal", "count"), y), view.values.shape[-1]),)


def _pit_range(view: View, y: Array) -> tuple[Array, Array]:
    return view.pit(y)


def _add_ranks(cells: Cells, codes: Array, *, members: int, fair: float, bins: int) -> Array:
    return Ranks(codes, members, fair, bins, ("bin",)).add_up(cells)


def _add_ranges(cells: Cells, low: Array, high: Array, *, bins: int) -> Array:
    return Ranges(low, high, bins, ("bin",)).add_up(cells)
