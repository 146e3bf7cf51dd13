"""How well regions cover their observations, and at what size."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple, TypedDict, Unpack, overload

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from fastuq._base import messages
from fastuq._base.arrays import Array
from fastuq._fitting import datasets
from fastuq._fitting.model import Dims, Observations
from fastuq._fitting.points import Points
from fastuq._labels.areas import Weights
from fastuq._labels.arguments import as_dims
from fastuq._labels.attributes import dataset_attributes, field_attributes, noting_windows
from fastuq._labels.frame import Frame
from fastuq._labels.windows import window_name
from fastuq._run.inputs import realized
from fastuq._run.job import ResultType
from fastuq._run.map_points import map_points
from fastuq._run.sums import Sums
from fastuq.conformal import _prediction_sets, _ranks
from fastuq.conformal._prediction_sets import LEVEL, Issued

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
    "collapsed": ("number of intervals that are a single point", 0),
    "joint_coverage": ("share of cases covered at all the joint points", 0),
}


class Metrics(NamedTuple):
    """The result of `evaluate` for NumPy input. A metric that does not apply is None."""

    coverage: Array
    width: Array
    interval_score: Array | None = None
    below: Array | None = None
    above: Array | None = None
    correlation: Array | None = None
    size_stratified_coverage: Array | None = None
    outlier_coverage: Array | None = None
    width_ratio: Array | None = None
    count: Array | None = None  # type: ignore[assignment]
    infinite: Array | None = None
    collapsed: Array | None = None
    joint_coverage: Array | None = None


class _Options(TypedDict, total=False):
    """The keywords of `evaluate`."""

    alpha: float | Sequence[float] | None
    dim: Dims | None
    weights: Weights
    outliers: xr.DataArray | ArrayLike | None
    inliers: xr.DataArray | ArrayLike | None
    joint: Dims


@overload
def evaluate(
    intervals: xr.Dataset | tuple[xr.DataArray, xr.DataArray],
    obs: Observations,
    **options: Unpack[_Options],
) -> xr.Dataset: ...
@overload
def evaluate(
    intervals: tuple[Array, Array], obs: Observations, **options: Unpack[_Options]
) -> Metrics: ...
@overload
def evaluate(
    intervals: Issued, obs: Observations, **options: Unpack[_Options]
) -> xr.Dataset | Metrics: ...
def evaluate(
    intervals: Issued,
    obs: Observations,
    *,
    alpha: float | Sequence[float] | None = None,
    dim: Dims | None = None,
    weights: Weights = "area",
    outliers: xr.DataArray | ArrayLike | None = None,
    inliers: xr.DataArray | ArrayLike | None = None,
    joint: Dims = (),
) -> xr.Dataset | Metrics:
    """Verify a result of `predict`, or a (lower, upper) pair, against observations.

    `alpha` is their level, which labelled regions state themselves. Several levels lie along the
    first axis, and are never averaged unless `dim` says so.

    Means are taken over `dim`: by default over everything, and with `()` over nothing. A grid's
    points weigh as their areas, as in `verify`. `weights` may instead be None, for equal weights,
    or an array that broadcasts with the regions. A pair with a missing region or observation is
    left out, and a mean of nothing is NaN. Labelled input gives a `Dataset`, lazy if an input is,
    and NumPy gives `Metrics`.

    - `coverage`: the share of observations inside, ends included; `below` and `above` the rest.
    - `width`: the mean length, in the forecast's units, or the mean number of labels.
    - `interval_score`: the mean of width + (2/alpha) × distance from the region. Lower is better.
    - `correlation`: |Pearson's r| of being covered and width; NaN if either is constant.
    - `size_stratified_coverage`: for sets, the worst coverage among the sizes 1 to 14 and 15 up.
    - `outlier_coverage`, `width_ratio`: given the boolean `outliers`, the coverage on them, and
      their mean width over that of `inliers` (by default, all the rest).
    - `count`, `infinite`: the number of pairs, and of infinite intervals among them. Those are
      never dropped: they make `width` and `interval_score` infinite.
    - `collapsed`: the number of intervals of no width, as where one was inverted or beyond a bound.
    - `joint_coverage`: given `joint`, dimensions among `dim`, the share of the cases in which all
      the observations along those are inside.
    """
    if parts := _prediction_sets.by_variable(intervals):
        shared: _Options = {"alpha": alpha, "dim": dim, "weights": weights, "joint": joint}
        shared |= {"outliers": outliers, "inliers": inliers}
        return datasets.join(
            {
                n: evaluate(part, datasets.observed(obs, n, parts), **shared)
                for n, part in parts.items()
            }
        )
    points = _prediction_sets.read(intervals, "intervals")
    alpha, along = _levels(intervals, points, alpha)
    if inliers is not None and outliers is None:
        raise ValueError("inliers are only compared with outliers; pass outliers= too")
    dims = (
        [d for d in points.dims if d != along] if dim is None or dim is ... else points.pooled(dim)
    )
    arrays = points.arrays | {"obs": points.observations(obs)}
    covered, size, gap = map_points(
        points.job(_prediction_sets.outcomes, arrays), [ResultType()] * 3, None
    )
    known = ~np.isnan(covered)
    placed, weighting = points.mean_weights(weights, dims)
    mean = _Mean(
        np.where(known, realized(placed).astype(np.float64), 0.0), tuple(points.axes(dims))
    )
    found = {"coverage": mean(covered), "width": mean(size)}
    if points.has_classes:
        found["size_stratified_coverage"] = _stratified(mean, covered, size, points.terms)
    else:
        levels = np.reshape(alpha, [-1 if each == along else 1 for each in points.dims])
        found["interval_score"] = mean(size + 2 / levels * np.abs(gap))
        found |= {"below": mean(gap < 0), "above": mean(gap > 0)}
        found["infinite"] = np.isinf(size).sum(mean.axes)
        found["collapsed"] = (size == 0).sum(mean.axes)
    if together := points.pooled(as_dims(joint), "joint"):
        if not set(together) <= set(dims):
            raise ValueError("the dimensions in joint must be among those that dim averages")
        found["joint_coverage"] = _joint_coverage(mean, covered, tuple(points.axes(together)))
    found |= {"correlation": _correlation(mean, covered, size), "count": known.sum(mean.axes)}
    if outliers is not None:
        odd = _mask(outliers, "outliers", points, dims)
        usual = ~odd if inliers is None else _mask(inliers, "inliers", points, dims)
        found["outlier_coverage"] = mean.among(odd)(covered)
        found["width_ratio"] = _ratio(mean.among(odd)(size), mean.among(usual)(size))
    return _package(found, points, dims, alpha, weighting)


def _levels(
    regions: Issued, points: Points, alpha: float | Sequence[float] | None
) -> tuple[float | tuple[float, ...], Hashable | None]:
    """The level or levels, and the dimension along which several lie."""
    if alpha is None and (alpha := _prediction_sets.stated_alpha(regions)) is None:
        raise TypeError("these regions do not state their level; pass alpha=, such as 0.1")
    alpha, stated = _ranks.checked_alphas(alpha), _prediction_sets.stated_alpha(regions)
    if complaint := _prediction_sets.other_alpha(regions, alpha):
        if isinstance(alpha, tuple) or isinstance(stated, tuple):
            raise ValueError(f"{complaint}; leave alpha out, or select with .sel(alpha=...)")
        messages.warn(complaint)
    if not isinstance(alpha, tuple):
        return alpha, None
    along = LEVEL if points.labelled else next(iter(points.dims), None)
    if points.sizes.get(along) != len(alpha):
        raise ValueError(
            f"alpha lists {len(alpha)} levels, which must lie along a first axis 'alpha'"
        )
    return alpha, along


class _Mean(NamedTuple):
    """Weighted means over fixed axes. The weights are 0 for the pairs that are left out."""

    weights: Array
    axes: tuple[int, ...]

    def __call__(self, values: Array, keepdims: bool = False) -> Array:
        return Sums.of(values, self.weights, self.axes, keepdims=keepdims).mean()

    def among(self, mask: Array) -> _Mean:
        return _Mean(np.where(mask, self.weights, 0.0), self.axes)

    def varies(self, values: Array) -> Array:
        if 0 in self.weights.shape:
            return np.array(False)
        least = np.where(self.weights > 0, values, np.inf).min(self.axes)
        most = np.where(self.weights > 0, values, -np.inf).max(self.axes)
        return least < most


def _ratio(top: Array, bottom: Array) -> Array:
    return top / np.where((bottom > 0) & np.isfinite(bottom), bottom, np.nan)


def _correlation(mean: _Mean, covered: Array, size: Array) -> Array:
    finite = ~(np.isinf(size) & (mean.weights > 0)).any(mean.axes)
    size = np.where(np.isinf(size), np.nan, size)
    c, w = (values - mean(values, keepdims=True) for values in (covered, size))
    # Widths that differ only by the rounding of their ends are constant.
    varies = finite & mean.varies(covered) & (mean(w * w) > (1e-4 * mean(size)) ** 2)
    return _ratio(np.abs(mean(c * w)), np.where(varies, np.sqrt(mean(c * c) * mean(w * w)), 0))


def _stratified(mean: _Mean, covered: Array, size: Array, classes: int) -> Array:
    """Empty sets, which never cover, join the sets of one label."""
    stratum, worst = np.clip(size, 1, _LARGEST_STRATUM), np.array(np.nan)
    for labels in range(1, min(classes, _LARGEST_STRATUM) + 1):
        worst = np.fmin(worst, mean.among(stratum == labels)(covered))
    return worst


def _joint_coverage(mean: _Mean, covered: Array, axes: tuple[int, ...]) -> Array:
    """A case weighs as much as its points do on average."""
    used = mean.weights > 0
    weights = mean.weights.sum(axes, keepdims=True) / np.maximum(used.sum(axes, keepdims=True), 1)
    return _Mean(weights, mean.axes)(~(used & (covered == 0)).any(axes, keepdims=True))


def _mask(
    mask: xr.DataArray | ArrayLike, name: str, points: Points, dims: Sequence[Hashable]
) -> Array:
    if (mask.dtype if hasattr(mask, "dtype") else np.asarray(mask).dtype).kind != "b":
        raise TypeError(f"{name} must be a boolean mask, not positions or numbers")
    return points.numbers(mask, name, dims, is_predictor=False) == 1


def _package(
    found: dict[str, Array],
    points: Points,
    dims: Sequence[Hashable],
    alpha: float | tuple[float, ...],
    weighting: str,
) -> xr.Dataset | Metrics:
    if not points.labelled:
        return Metrics(**{name: values[()] for name, values in found.items()})
    frame, source = Frame.of(points.frame, dims), None
    if points.source is not None and not points.has_classes:
        source = xr.DataArray(0, attrs=points.source.attrs | {"long_name": None})
    fields, level = {}, {} if isinstance(alpha, tuple) else {"alpha": alpha}
    for name, (title, power) in _TITLES.items():
        if name in found:
            unit_power = 0 if source is None else power
            attrs = field_attributes(
                source, title, unit_power=unit_power, window=window_name(frame)
            )
            if dims and name not in ("count", "infinite", "collapsed"):
                attrs["mean_weights"] = weighting
            fields[name] = tuple(frame.sizes), found[name], attrs | level
    return noting_windows(xr.Dataset(fields, frame.coordinates(), dataset_attributes()))
