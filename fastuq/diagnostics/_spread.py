"""Spread against skill."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from fastuq._core.arrays import Array
from fastuq._core.view import View
from fastuq._labels.attributes import dataset_attributes, field_attributes
from fastuq.diagnostics._cases import over_cases, ratio, running_sums
from fastuq.diagnostics._pointwise import as_count, at_each_point

_DESCRIPTIONS = {
    "spread": ("root mean variance", 1),
    "rmse": ("root mean squared error of the mean", 1),
    "ratio": ("spread over error", 0),
    "count": ("number of cases", 0),
}


class SpreadSkill(NamedTuple):
    """The result of `spread_skill` for arrays without labels."""

    spread: Any
    rmse: Any
    ratio: Any
    count: Any  # type: ignore[assignment]


def spread_skill(
    forecast: Any, obs: Any, *, dim: Any = None, bins: int | None = None, weights: Any = None
) -> Any:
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
        weights: A weight for each case, such as its area.

    Returns:
        `spread`, `rmse`, `ratio` and `count`: a Dataset for xarray, and a named tuple otherwise.
    """
    (variance, squared), cases, source = at_each_point(_moments, forecast, obs)
    pooled, weight = cases.pooled(dim), cases.weights(weights)
    used = variance.notnull() & (weight > 0)
    labels: dict[str, Any] = {}
    if bins is None:
        weight = weight.where(used, 0)
        means = [ratio((f * weight).sum(pooled), weight.sum(pooled)) for f in (variance, squared)]
        count = used.sum(pooled)
    else:
        bins = as_count(bins, "bins")
        added: dict[Hashable, int] = {"(moment)": 2, "bin": bins}
        classes = functools.partial(_class_means, bins=bins)
        table = over_cases(classes, (variance, squared, weight), pooled, added)
        means = [table[..., 0, :], table[..., 1, :]]
        count = used.sum(pooled) * xr.Variable("bin", np.full(bins, 1 / bins))
        labels["bin"] = np.arange(bins)
    spread, rmse = (mean**0.5 for mean in means)
    fields = SpreadSkill(spread, rmse, ratio(spread, rmse), count)
    if not cases.labelled:
        return SpreadSkill(*(field.data[()] for field in fields))
    for field, (title, power) in zip(fields, _DESCRIPTIONS.values(), strict=True):
        field.attrs = field_attributes(source, title, unit_power=power)
    return xr.Dataset(fields._asdict(), cases.coordinates(pooled, **labels), dataset_attributes())


def _moments(view: View, y: Array) -> tuple[Array, Array]:
    """The expected and the actual squared error of the mean, NaN where either is unknown."""
    mean, expected = view.expected_error()
    actual = (mean - y) ** 2
    unknown = np.isnan(expected + actual)
    return np.where(unknown, np.nan, expected), np.where(unknown, np.nan, actual)


def _class_means(variance: Array, squared: Array, weight: Array, *, bins: int) -> Array:
    sums = running_sums(variance, (variance, squared), weight, np.linspace(0, 1, bins + 1))
    return np.maximum(np.diff(sums, axis=-1) * bins, 0)
