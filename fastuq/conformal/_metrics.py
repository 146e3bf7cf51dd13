"""How well intervals cover their observations, and at what size."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple, TypedDict, Unpack, overload

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from fastuq._base.arrays import Array
from fastuq._fitting.model import Dims, Observations
from fastuq._fitting.points import Points
from fastuq._labels.areas import Weights
from fastuq._labels.arguments import as_dims
from fastuq._labels.attributes import dataset_attributes, field_attributes, noting_windows
from fastuq._labels.frame import Frame
from fastuq._labels.windows import window_name
from fastuq._run.job import Block, ResultType, realized
from fastuq._run.map_points import map_points
from fastuq._run.reduce_points import sum_points
from fastuq._run.sums import Sums
from fastuq._run.truth import truth_in, variable_of
from fastuq.conformal import _prediction_sets, _ranks
from fastuq.conformal._prediction_sets import LEVEL, Issued

_LARGEST_STRATUM = 15
_COUNTS = ("count", "infinite", "collapsed")
# Long names, in which {} is "interval" or "set", and the power of the forecast's units.
_TITLES = {
    "coverage": ("share covered by the {}", 0),
    "width": ("mean size of the {}", 1),
    "interval_score": ("interval score", 1),
    "below": ("share below the interval", 0),
    "above": ("share above the interval", 0),
    "correlation": ("absolute correlation between coverage and width of the {}", 0),
    "size_stratified_coverage": ("least coverage among sets of one size", 0),
    "outlier_coverage": ("share of outliers covered by the {}", 0),
    "width_ratio": ("ratio, on outliers and inliers, of the mean size of the {}", 0),
    "count": ("number of verified {}s", 0),
    "infinite": ("number of infinite intervals", 0),
    "collapsed": ("number of single points among the intervals", 0),
    "joint_coverage": ("share of cases covered at all the joint points by the {}", 0),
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

    `alpha` is the share of misses that they allow. Labelled intervals state their own, and another
    is a `ValueError`. Several values lie along the first axis, and are never averaged unless `dim`
    says so.

    Means are taken over `dim`: by default over everything, and with `()` over nothing. A grid's
    points weigh as their areas, as in `verify`. `weights` may instead be None, for equal weights,
    or an array that broadcasts with the intervals. A pair with a missing interval or observation is
    left out, and a mean of nothing is NaN. Labelled input gives a `Dataset`, lazy if an input is,
    and NumPy gives `Metrics`.

    - `coverage`: the share of observations inside, ends included; `below` and `above` the rest.
    - `width`: the mean length, in the forecast's units, or the mean number of labels.
    - `interval_score`: the mean of width + (2/alpha) × distance from the interval. Lower is better.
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
        fields, results = {"weights": weights, "outliers": outliers, "inliers": inliers}, {}
        for name, part in parts.items():
            own = {key: variable_of(value, name, key, parts) for key, value in fields.items()}
            observed = truth_in(obs, name, parts)
            results[name] = evaluate(part, observed, alpha=alpha, dim=dim, joint=joint, **own)
        return _prediction_sets.joined(results)
    points = _prediction_sets.read(intervals, "intervals")
    alpha, along = _levels(intervals, points, alpha)
    if inliers is not None and outliers is None:
        raise ValueError("inliers are only compared with outliers; pass outliers= too")
    dims = (
        [d for d in points.dims if d != along] if dim is None or dim is ... else points.pooled(dim)
    )
    together, axes = points.pooled(as_dims(joint), "joint"), points.axes(dims)
    if not set(together) <= set(dims):
        raise ValueError("the dimensions in joint must be among those that dim averages")
    job = points.job(
        _prediction_sets.size_and_gap, points.arrays | {"obs": points.observations(obs)}
    )
    size, gap = map_points(job, [ResultType()] * 2, None)
    placed, weighting = points.mean_weights(weights, dims)
    arrays = {"size": size, "gap": gap, "weights": realized(placed).astype(np.float64)}
    arrays["alpha"] = np.reshape(alpha, [-1 if each == along else 1 for each in points.dims])
    if outliers is not None:
        arrays["outliers"] = odd = _mask(outliers, "outliers", points, dims)
        arrays["inliers"] = ~odd if inliers is None else _mask(inliers, "inliers", points, dims)
    strata = min(points.terms, _LARGEST_STRATUM) if points.has_classes else 0
    terms = [name for name, _ in _terms(strata, dict.fromkeys(arrays, np.zeros(0, np.int8)))]
    work = functools.partial(_block_sums, strata)
    sums = sum_points(work, arrays, points.shape, axes, len(terms), None)
    found = _from_sums(strata, {name: sums[..., i] for i, name in enumerate(terms)})
    if together:
        found["joint_coverage"] = _joint_coverage(
            gap, arrays["weights"], points.axes(together), axes
        )
    return _package(found, points, dims, alpha, weighting)


def _levels(
    regions: Issued, points: Points, alpha: float | Sequence[float] | None
) -> tuple[float | tuple[float, ...], Hashable | None]:
    """The level or levels, and the dimension along which several lie."""
    if (given := _prediction_sets.stated(regions).get("alpha") if alpha is None else alpha) is None:
        raise TypeError("these intervals do not state their alpha; pass alpha=, such as 0.1")
    alpha = _ranks.checked_alphas(given)
    _prediction_sets.check_alpha(regions, alpha, "leave alpha out, or select with .sel(alpha=...)")
    if not isinstance(alpha, tuple):
        return alpha, None
    along = LEVEL if points.labelled else next(iter(points.dims), None)
    if points.sizes.get(along) != len(alpha):
        raise ValueError(
            f"alpha lists {len(alpha)} levels, which must lie along a first axis 'alpha'"
        )
    return alpha, along


def _terms(strata: int, block: Block) -> Iterator[tuple[str, Array]]:
    """What each pair adds to each sum, before its weight. A missing pair adds 0.

    `strata` is the number of sizes by which sets are told apart, and 0 for intervals.
    """
    size, gap = block["size"], block["gap"]
    known, covered = ~np.isnan(gap), gap == 0
    if not known.all():
        size, gap = np.where(known, size, 0), np.where(known, gap, 0)
    yield from {"count": known, "weight": known, "below": gap < 0, "above": gap > 0}.items()
    yield from {"covered": covered, "size": size, "squared size": size * size}.items()
    yield "covered size", size * covered
    for labels in range(1, strata + 1):  # Empty sets, which never cover, join those of one label.
        alike = known & (np.clip(size, 1, _LARGEST_STRATUM) == labels)
        yield from {f"weight {labels}": alike, f"covered {labels}": alike & covered}.items()
    if not strata:
        yield "penalty", np.abs(gap) * (2 / block["alpha"])
        yield from {"infinite": size == np.inf, "collapsed": known & (size == 0)}.items()
    for kind in ("outliers", "inliers") if "outliers" in block else ():
        among = known & block[kind]
        yield from {f"weight {kind}": among, f"covered {kind}": among & covered}.items()
        yield f"size {kind}", np.where(among, size, 0)


def _block_sums(strata: int, block: Block, kept: tuple[int, ...]) -> Array:
    """Each term is first added up plainly along the axes on which the weights do not vary."""
    weights, axes = block["weights"], [axis for axis, length in enumerate(kept) if length == 1]
    plain, sums = tuple(axis for axis in axes if weights.shape[axis] == 1), []
    rest = [axis for axis in axes if axis not in plain]
    for name, term in _terms(strata, block):
        partial = term.sum(plain, np.int32 if term.dtype == bool else None, keepdims=True)
        factor = 1.0 if name in _COUNTS else weights
        sums.append(
            Sums.of(partial, factor, rest, keepdims=True).total if rest else partial * factor
        )
    return np.moveaxis(np.stack(sums), 0, -1)


def _from_sums(strata: int, sums: Block) -> Block:
    """The metrics. NaN takes the place of what would make a dask array warn when it is computed."""

    def mean(name: str, among: object = "") -> Array:
        return sums[f"{name} {among}".strip()] / _positive(sums[f"weight {among}".strip()])

    coverage, width, missed = mean("covered"), mean("size"), mean("below") + mean("above")
    size = _positive(width)
    variance, covariance = mean("squared size") - size**2, mean("covered size") - coverage * size
    # Widths that differ only by the rounding of their ends are constant.
    variance = np.where(variance > (1e-4 * size) ** 2, variance, np.nan)
    correlation = np.abs(covariance) / np.sqrt(_positive(coverage * missed) * variance)
    found = {"coverage": coverage, "width": width, "correlation": correlation}
    if strata:
        each = (mean("covered", labels) for labels in range(1, strata + 1))
        found["size_stratified_coverage"] = functools.reduce(np.fmin, each)
    else:
        found["interval_score"] = width + mean("penalty")
        found |= {"below": mean("below"), "above": mean("above")}
    if "size outliers" in sums:
        found["outlier_coverage"] = mean("covered", "outliers")
        found["width_ratio"] = mean("size", "outliers") / _positive(mean("size", "inliers"))
    return found | {name: sums[name].astype(np.int64) for name in _COUNTS if name in sums}


def _positive(values: Array) -> Array:
    """The values that are positive and finite, and NaN for the others."""
    return np.where((values > 0) & (values < np.inf), values, np.nan)


def _joint_coverage(
    gap: Array, weights: Array, joint: tuple[int, ...], axes: tuple[int, ...]
) -> Array:
    """A case weighs as much as its points do on average."""
    misses = Sums.of(np.abs(gap), weights, joint, keepdims=True)
    return Sums.of(misses.total == 0, misses.weight / np.maximum(misses.count, 1), axes).mean()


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
    if points.quantity is not None and not points.has_classes:
        # An end's long name is "lower end of the 90 % conformal interval of 2 m temperature".
        quantity = str(points.quantity.attrs.get("long_name", "")).partition(" interval of ")[2]
        source = xr.DataArray(0, attrs=points.quantity.attrs | {"long_name": quantity or None})
    fields, level = {}, {} if isinstance(alpha, tuple) else {"alpha": alpha}
    for name, (title, power) in _TITLES.items():
        if name in found:
            title = title.format("set" if points.has_classes else "interval")
            unit_power = 0 if source is None else power
            attrs = field_attributes(
                source, title, unit_power=unit_power, window=window_name(frame)
            )
            if dims and name not in _COUNTS:
                attrs["mean_weights"] = weighting
            fields[name] = tuple(frame.sizes), found[name], attrs | level
    return noting_windows(xr.Dataset(fields, frame.coordinates(), dataset_attributes()))
