"""Whether a forecast is calibrated: rank and PIT histograms, and spread against skill."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypedDict, Unpack, overload

import numpy as np
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._base.parameters import Context
from fastuq._labels.areas import Weights
from fastuq._labels.arguments import ArrayInput, Dims, PlainInput
from fastuq._labels.attributes import dataset_attributes, field_attributes, noting_windows
from fastuq._labels.frame import as_array
from fastuq._labels.quantity_table import refuse_directions
from fastuq._run.sums import Cells, range_histogram, rank_code_histogram, rank_codes
from fastuq._scores.compute.call import Inputs
from fastuq._scores.compute.view import View
from fastuq._scores.forecasts import Forecast
from fastuq._scores.forecasts.samples import Samples, SamplesView
from fastuq._scores.verbs.measure import PointFields, on_views
from fastuq._scores.verbs.request import Request, checked
from fastuq.diagnostics._pooling import Pool, as_count, running_sums

_ViewFunction = Callable[[View, Array], Sequence[Array]]
_DESCRIPTIONS = {
    "spread": ("root mean variance", 1),
    "rmse": ("root mean squared error of the mean", 1),
    "ratio": ("spread over error", 0),
    "count": ("number of cases", 0),
}


class Pooling(TypedDict, total=False):
    """The keyword arguments that the diagnostics share, for their overloads."""

    dim: Dims
    weights: Weights
    threads: int | None


class SpreadSkill(NamedTuple):
    """The result of `spread_skill` for arrays without labels."""

    spread: Array
    rmse: Array
    ratio: Array
    count: Array  # type: ignore[assignment]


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
    """Frequencies in the bins `labels`, among which each case's range of probability is shared.

    `fair`, if given, replaces an ensemble's own.
    """
    name, bins = str(labels.dims[0]), labels.size
    if isinstance(forecast, Samples) and forecast.weights is None:
        found = _at_each_point(_rank_codes, forecast, obs, threads)
        members, fair = _member_count(forecast), float(forecast.fair) if fair is None else fair
        add_up = functools.partial(rank_code_histogram, members=members, fair=fair, bins=bins)
    else:
        found = _at_each_point(_pit_range, forecast, obs, threads)
        add_up = functools.partial(range_histogram, bins=bins)
    pool = Pool.of(found.bound, dim, weights)
    counts = pool.sums(add_up, found.fields, (name, bins), threads)
    frequency = _ratio(counts, counts.sum(name))
    if not found.bound.labelled:
        return frequency.data
    frequency.attrs = {
        "long_name": "relative frequency",
        "units": "1",
        "mean_weights": pool.weighting,
    }
    coords = pool.coordinates(**{name: labels})
    return noting_windows(as_array(frequency, coords, "frequency"))


def _member_count(forecast: Samples) -> int:
    return forecast._sizes[forecast.dim] if forecast._labelled else forecast._shape[forecast.dim]


def _rank_codes(view: View, y: Array) -> tuple[Array]:
    assert isinstance(view, SamplesView)
    return (rank_codes(view.read_once(("below", "equal", "count"), y), view.values.shape[-1]),)


def _pit_range(view: View, y: Array) -> tuple[Array, Array]:
    return view.pit(y.astype(np.float64))


@overload
def spread_skill(
    forecast: Forecast[xr.DataArray],
    obs: ArrayInput,
    *,
    bins: int | None = ...,
    **options: Unpack[Pooling],
) -> xr.Dataset: ...
@overload
def spread_skill(
    forecast: Forecast[PlainInput],
    obs: PlainInput,
    *,
    bins: int | None = ...,
    **options: Unpack[Pooling],
) -> SpreadSkill: ...
@overload
def spread_skill(
    forecast: Forecast[object],
    obs: ArrayInput,
    *,
    bins: int | None = ...,
    **options: Unpack[Pooling],
) -> xr.Dataset | SpreadSkill: ...
def spread_skill(
    forecast: Forecast,
    obs: ArrayInput,
    *,
    dim: Dims = None,
    bins: int | None = None,
    weights: Weights = "area",
    threads: int | None = None,
) -> xr.Dataset | SpreadSkill:
    """The forecast's spread beside the error of its mean. A ratio below 1 means overconfident.

    `spread` is the root of the mean variance, and `rmse` the root mean squared error, both in the
    forecast's units. For N fair `Samples` the variance is the unbiased one times (N + 1)/N, so that
    a calibrated ensemble of any size has a `ratio` of 1. Cases with no observation, no finite
    variance or a single fair member are left out, and `count` gives the number used.

    Args:
        forecast, obs: As for `score`.
        dim: The dimensions to pool, by default all. Axis numbers are those of the field of scores.
        bins: Sort the cases by spread into this many classes of equal weight, along a last
            dimension `bin`. Cases of equal spread are shared between classes.
        weights: "area", as in `verify`; None for equal weights; or a weight for each case.
        threads: As for `score`.

    Returns:
        `spread`, `rmse`, `ratio` and `count`: a Dataset for xarray, and a named tuple otherwise.
    """
    moments, bound, source = _at_each_point(_moments, forecast, obs, threads)
    pool = Pool.of(bound, dim, weights)
    sums = pool.sums(_add_moments, moments, ("(sum)", 4), threads)
    count = sums[..., 3].astype(np.int64)
    labels: dict[str, Array] = {}
    if bins is None:
        means = [_ratio(sums[..., column], sums[..., 2]) for column in (0, 1)]
    else:
        bins = as_count(bins, "bins")
        means = pool.curves(functools.partial(_class_means, bins=bins), moments, 2, ("bin", bins))
        count = count * xr.Variable("bin", np.full(bins, 1 / bins))
        labels["bin"] = np.arange(bins)
    spread, rmse = (mean**0.5 for mean in means)
    fields = spread, rmse, _ratio(spread, rmse), count
    if not bound.labelled:
        return SpreadSkill(*(field.data[()] for field in fields))
    for field, (title, power) in zip(fields, _DESCRIPTIONS.values(), strict=True):
        field.attrs = field_attributes(source, title, unit_power=power)
        if field is not count:
            field.attrs["mean_weights"] = pool.weighting
    named = dict(zip(SpreadSkill._fields, fields, strict=True))
    result = xr.Dataset(named, pool.coordinates(**labels), dataset_attributes())
    return noting_windows(result)


def _moments(view: View, y: Array) -> tuple[Array, Array]:
    """The expected squared error of the mean, NaN where either is unknown, and the actual one."""
    if isinstance(view, SamplesView):
        view.read_once(("mean", "variance", "overlap"))
    mean, expected = view.expected_error()
    actual = np.square(mean - y)
    unknown = np.isnan(actual)
    return np.where(unknown, np.nan, expected) if unknown.any() else expected, actual


def _add_moments(cells: Cells, expected: Array, actual: Array) -> Array:
    """The weighted sums of both moments, the weight and the count."""
    moments = cells.total(expected), cells.total(actual)
    return np.stack([*moments, cells.weight_totals, cells.counts()])


def _class_means(variance: Array, squared: Array, weight: Array, *, bins: int) -> Array:
    sums = running_sums(variance, (variance, squared), weight, np.linspace(0, 1, bins + 1))
    return np.maximum(np.diff(sums, axis=-1) * bins, 0)


def _at_each_point(
    function: _ViewFunction, forecast: Forecast, obs: ArrayInput, threads: int | None
) -> PointFields:
    """`function` of the view of each block and its observations, which are NaN if infinite."""
    if obs is None:
        raise TypeError("obs must be an array of numbers, not None")
    request = Request((checked(forecast, "forecast"),), obs=obs)
    if request.by_variable() is not None:
        raise TypeError("diagnostics take one variable at a time; select it from the Dataset")
    request = request.narrowed()
    refuse_directions(request.quantity(), request.obs)
    scratch_bytes = 2 if isinstance(forecast, Samples) else 24  # The C engine reads the members.
    return on_views(functools.partial(_with_obs, function), request, threads, scratch_bytes)


def _with_obs(function: _ViewFunction, view: View, inputs: Inputs, context: Context) -> list[Array]:
    assert inputs.obs is not None
    return list(map(np.asarray, function(view, context.finite("obs", inputs.obs[..., 0, 0, 0]))))


def _ratio(top: xr.Variable, bottom: xr.Variable) -> xr.Variable:
    """`top / bottom`, with NaN and no warning where `bottom` is 0."""
    return top / bottom.copy(data=np.where(bottom.data != 0, bottom.data, np.nan))
