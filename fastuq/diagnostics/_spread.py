"""Spread against skill."""

from __future__ import annotations

import functools
from typing import NamedTuple, Unpack, overload

import numpy as np
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._labels.areas import Weights
from fastuq._labels.arguments import ArrayInput, Dims, PlainInput
from fastuq._labels.attributes import dataset_attributes, field_attributes, noting_windows
from fastuq._run.cells import Cells, Values
from fastuq._scores.compute.view import View
from fastuq._scores.forecasts import Forecast
from fastuq._scores.forecasts.samples import Samples, SamplesView
from fastuq.diagnostics._cases import Pool, Pooling, as_count, at_each_point, ratio, running_sums

_DESCRIPTIONS = {
    "spread": ("root mean variance", 1),
    "rmse": ("root mean squared error of the mean", 1),
    "ratio": ("spread over error", 0),
    "count": ("number of cases", 0),
}


class SpreadSkill(NamedTuple):
    """The result of `spread_skill` for arrays without labels."""

    spread: Array
    rmse: Array
    ratio: Array
    count: Array  # type: ignore[assignment]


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
    in_engine = isinstance(forecast, Samples)
    moments, bound, source, _ = at_each_point(
        _moments, forecast, obs, threads, engine_only=in_engine
    )
    pool = Pool.of(bound, dim, weights)
    sums = pool.sums(_add_moments, moments, ("(sum)", 4), threads)
    count = sums[..., 3].astype(np.int64)
    labels: dict[str, Array] = {}
    if bins is None:
        means = [ratio(sums[..., column], sums[..., 2]) for column in (0, 1)]
    else:
        bins = as_count(bins, "bins")
        means = pool.curves(functools.partial(_class_means, bins=bins), moments, 2, ("bin", bins))
        count = count * xr.Variable("bin", np.full(bins, 1 / bins))
        labels["bin"] = np.arange(bins)
    spread, rmse = (mean**0.5 for mean in means)
    fields = spread, rmse, ratio(spread, rmse), count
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
    sums = [Values(moment).add_up(cells) for moment in (expected, actual)]
    return np.stack([*sums, cells.total(cells.weights), cells.counts()])


def _class_means(variance: Array, squared: Array, weight: Array, *, bins: int) -> Array:
    sums = running_sums(variance, (variance, squared), weight, np.linspace(0, 1, bins + 1))
    return np.maximum(np.diff(sums, axis=-1) * bins, 0)
