"""How well regions cover their observations, and at what size."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from fastuq._arguments import as_axis, checked_weights
from fastuq._fitting import datasets
from fastuq._fitting.blocks import StepOutput, over_points
from fastuq._fitting.points import Points
from fastuq._forecasts import variable_of
from fastuq._labels.attributes import dataset_attributes, field_attributes
from fastuq._labels.frame import Frame
from fastuq._labels.roles import is_station_dim, role
from fastuq.conformal import _prediction_sets, _ranks

_LARGEST_STRATUM = 15
# Long names, and the power of the forecast's units.
_TITLES = {
    "coverage": ("share covered by the region", 0),
    "width": ("mean size of the region", 1),
    "interval_score": ("interval score", 1),
    "below": ("share below the interval", 0),
    "above": ("share above the interval", 0),
    "correlation": ("absolute correlation between coverage and width", 0),
    "size_stratified_coverage": ("least coverage among sets of one size", 0),
    "outlier_coverage": ("share of outliers covered by the region", 0),
    "width_ratio": ("ratio of mean widths on outliers and inliers", 0),
    "count": ("number of verified regions", 0),
    "infinite": ("number of infinite intervals", 0),
}


class Metrics(NamedTuple):
    """The result of `evaluate` for NumPy input. A metric that does not apply is None."""

    coverage: Any
    width: Any
    interval_score: Any = None
    below: Any = None
    above: Any = None
    correlation: Any = None
    size_stratified_coverage: Any = None
    outlier_coverage: Any = None
    width_ratio: Any = None
    count: Any = None  # type: ignore[assignment]
    infinite: Any = None


def evaluate(
    intervals: Any,
    obs: Any,
    *,
    alpha: float,
    dim: Any = None,
    weights: Any = None,
    outliers: Any = None,
    inliers: Any = None,
) -> Any:
    """Verify a result of `predict`, or a (lower, upper) pair, against observations.

    Means are taken over `dim`: by default over everything, and with `()` over nothing. `weights`
    broadcast with the regions; "area" takes the cosine of latitude. A pair with a missing region or
    observation is left out, and a mean of nothing is NaN. Labelled input gives a `Dataset`, lazy if
    an input is, and NumPy gives `Metrics`.

    - `coverage`: the share of observations inside, ends included; `below` and `above` the rest.
    - `width`: the mean length, in the forecast's units, or the mean number of labels.
    - `interval_score`: the mean of width + (2/alpha) × distance from the region. Lower is better.
    - `correlation`: |Pearson's r| of being covered and width; NaN if either is constant.
    - `size_stratified_coverage`: for sets, the worst coverage among the sizes 1 to 14 and 15 up.
    - `outlier_coverage`, `width_ratio`: given the boolean `outliers`, the coverage on them, and
      their mean width over that of `inliers` (by default, all the rest).
    - `count`, `infinite`: the number of pairs, and of infinite intervals among them. Those are
      never dropped: they make `width` and `interval_score` infinite.
    """
    if parts := _prediction_sets.by_variable(intervals):
        shared = {"dim": dim, "weights": weights, "outliers": outliers, "inliers": inliers}
        return datasets.join(
            {
                name: evaluate(part, variable_of(obs, name, "obs"), alpha=alpha, **shared)
                for name, part in parts.items()
            }
        )
    alpha, points = _ranks.checked_alpha(alpha), _prediction_sets.read(intervals, "intervals")
    _prediction_sets.check_alpha(intervals, alpha, error=False)
    if inliers is not None and outliers is None:
        raise ValueError("inliers are only compared with outliers; pass outliers= too")
    dims = _averaged(points, dim)
    arrays = points.arrays | {"obs": points.observed(obs)}
    covered, size, gap = over_points(
        _prediction_sets.outcomes, arrays, points.shape, [StepOutput()] * 3, None
    )
    known = ~np.isnan(covered)
    mean = _Mean(np.where(known, _weights(weights, points, dims), 0.0), tuple(points.axes(dims)))
    found = {"coverage": mean(covered), "width": mean(size)}
    if points.kind == "Categorical":
        found["size_stratified_coverage"] = _stratified(mean, covered, size, points.terms)
    else:
        found["interval_score"] = mean(size + 2 / alpha * np.abs(gap))
        found |= {"below": mean(gap < 0), "above": mean(gap > 0)}
        found["infinite"] = np.isinf(size).sum(mean.axes)
    found |= {"correlation": _correlation(mean, covered, size), "count": known.sum(mean.axes)}
    if outliers is not None:
        odd = _mask(outliers, "outliers", points, dims)
        usual = ~odd if inliers is None else _mask(inliers, "inliers", points, dims)
        found["outlier_coverage"] = mean.among(odd)(covered)
        found["width_ratio"] = _ratio(mean.among(odd)(size), mean.among(usual)(size))
    return _package(found, points, dims, alpha)


class _Mean(NamedTuple):
    """Weighted means that raise no floating-point warning, so that they can stay lazy."""

    weights: Any
    axes: tuple[int, ...]

    def __call__(self, values: Any, keepdims: bool = False) -> Any:
        terms = self.weights * np.where(self.weights > 0, values, 0)
        return _ratio(*(x.sum(self.axes, keepdims=keepdims) for x in (terms, self.weights)))

    def among(self, mask: Any) -> _Mean:
        return _Mean(np.where(mask, self.weights, 0.0), self.axes)

    def varies(self, values: Any) -> Any:
        if 0 in self.weights.shape:
            return False
        least = np.where(self.weights > 0, values, np.inf).min(self.axes)
        most = np.where(self.weights > 0, values, -np.inf).max(self.axes)
        return least < most


def _ratio(top: Any, bottom: Any) -> Any:
    return top / np.where((bottom > 0) & np.isfinite(bottom), bottom, np.nan)


def _correlation(mean: _Mean, covered: Any, size: Any) -> Any:
    size = np.where(np.isinf(size), np.nan, size)
    c, w = (values - mean(values, keepdims=True) for values in (covered, size))
    # Widths that differ only by the rounding of their ends are constant.
    varies = mean.varies(covered) & (mean(w * w) > (1e-4 * mean(size)) ** 2)
    return _ratio(np.abs(mean(c * w)), np.where(varies, np.sqrt(mean(c * c) * mean(w * w)), 0))


def _stratified(mean: _Mean, covered: Any, size: Any, classes: int) -> Any:
    """Empty sets, which never cover, join the sets of one label."""
    stratum, worst = np.clip(size, 1, _LARGEST_STRATUM), np.nan
    for labels in range(1, min(classes, _LARGEST_STRATUM) + 1):
        worst = np.fmin(worst, mean.among(stratum == labels)(covered))
    return worst


def _averaged(points: Points, dim: Any) -> tuple[Hashable, ...]:
    if dim is None or dim is ...:
        return points.dims
    return points.named(dim, "dim") if points.labelled else _numbered(points, dim)


def _numbered(points: Points, dim: Any) -> tuple[Hashable, ...]:
    axes = {as_axis(axis, len(points.dims), "dim") for axis in np.atleast_1d(dim).tolist()}
    return tuple(points.dims[axis] for axis in sorted(axes))


def _weights(weights: Any, points: Points, dims: Sequence[Hashable]) -> Any:
    if weights is None:
        return 1.0
    placed = (
        _area(weights, points)
        if isinstance(weights, str)
        else points.numbers(weights, "weights", dims)
    )
    return checked_weights(placed).astype(np.float64)


def _area(weights: str, points: Points) -> Any:
    if weights != "area":
        raise ValueError(f"weights must be an array or 'area', not {weights!r}")
    for dim, coord in ((dim, points.frame.coords.get(dim)) for dim in points.dims):
        if coord is None or is_station_dim(points.frame, dim):
            continue
        if role(dim, coord) == "latitude" or coord.attrs.get("standard_name") == "grid_latitude":
            return np.maximum(np.cos(np.deg2rad(points.laid_out(coord.astype(np.float64)))), 0)
    raise ValueError("weights='area' needs a latitude dimension; pass the cell areas as weights")


def _mask(mask: Any, name: str, points: Points, dims: Sequence[Hashable]) -> Any:
    if (mask.dtype if hasattr(mask, "dtype") else np.asarray(mask).dtype).kind != "b":
        raise TypeError(f"{name} must be a boolean mask, not positions or numbers")
    return points.numbers(mask, name, dims) == 1


def _package(found: dict[str, Any], points: Points, dims: Sequence[Hashable], alpha: float) -> Any:
    if not points.labelled:
        return Metrics(**{name: values[()] for name, values in found.items()})
    frame, source = Frame.of(points.frame, dims), None
    if points.source is not None and points.kind != "Categorical":
        source = xr.DataArray(0, attrs=points.source.attrs | {"long_name": None})
    fields = {}
    for name, (title, power) in _TITLES.items():
        if name in found:
            attrs = field_attributes(source, title, unit_power=0 if source is None else power)
            fields[name] = tuple(frame.sizes), found[name], attrs | {"alpha": alpha}
    return xr.Dataset(fields, frame.coordinates(), dataset_attributes())
