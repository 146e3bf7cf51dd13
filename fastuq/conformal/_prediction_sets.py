"""Intervals, unions of intervals and label sets: limited, made for the user, and read back."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from fastuq._base.arrays import Array
from fastuq._base.parameters import Context
from fastuq._fitting.points import Points
from fastuq._fitting.support import Bounds, ends_of
from fastuq._labels.arguments import CheckedArray, as_data
from fastuq._labels.attributes import dataset_attributes, field_attributes
from fastuq._run.job import ResultType
from fastuq._scores.compute.view import pick, wide
from fastuq._scores.forecasts import Band, Categorical
from fastuq._scores.forecasts.forecast import Blueprint
from fastuq.conformal._ranks import checked_alphas
from fastuq.conformal._scores import Score

LEVEL = "alpha"
PIECE = "piece"
GROUP_NUMBER = "group_number"
FIELDS = ("lower", "upper", "included", "defined", GROUP_NUMBER)


class Intervals(NamedTuple):
    """Closed intervals in the forecast's units, NaN where there is no forecast or calibration."""

    lower: Array
    upper: Array


class Unions(Intervals):
    """Unions of intervals. The pieces lie in order along the last axis, padded with NaN."""

    __slots__ = ()


class LabelSets(NamedTuple):
    """`included` has the classes on its last axis. `defined` is false where there is no set."""

    included: Array
    defined: Array


Regions = xr.Dataset | Intervals | LabelSets
"""What `predict` gives."""
Issued = Regions | Mapping[str, ArrayLike] | Sequence[ArrayLike]
"""That, or the two ends of intervals."""


class Limits(NamedTuple):
    """Bounds as the ranges of an interval's two ends.

    An observation on the bound 0.1 is another number in float32 than in float64. So where either
    side is float32, an end on a bound takes the outer of the two, and the interval holds both.
    """

    of_lower: tuple[float, float]
    of_upper: tuple[float, float]

    @classmethod
    def of(cls, bounds: Bounds, float32: bool) -> Limits:
        exact = np.array(ends_of(bounds))
        with np.errstate(over="ignore"):
            near = exact.astype(np.float32) if float32 else exact
        down, up = np.minimum(exact, near).tolist(), np.maximum(exact, near).tolist()
        return cls(tuple(down), tuple(up))


def finished(limits: Limits | None, dtype: type, is_upper: bool, ends: Array) -> Array:
    """Lower or upper ends within the limits and in `dtype`, rounded such that no value is lost."""
    if limits is not None:
        ends = np.clip(ends, *(limits.of_upper if is_upper else limits.of_lower))
    if dtype == np.float64:
        return ends
    with np.errstate(over="ignore"):
        rounded = np.array(ends, np.float32)
    # Neighbouring floats are consecutive integers, which is many times quicker than a masked
    # `nextafter`. A value that was rounded has the sign of the exact one, so no step crosses zero.
    bits, is_inside = rounded.view(np.int32), rounded < ends if is_upper else rounded > ends
    bits += is_inside * (((bits >> 31) | 1) * (1 if is_upper else -1))
    return rounded


def outputs(points: Points, score: Score) -> list[ResultType]:
    """The two arrays of one level's intervals."""
    if points.has_classes:
        return [ResultType(bool, points.terms), ResultType(bool)]
    pieces = points.view_type.pieces(points.terms) if score.name == "density" else None
    return [ResultType(points.dtype, pieces)] * 2


def package(
    results: Sequence[Array],
    points: Points,
    attributes: Mapping[str, str | float],
    alphas: Sequence[float] | None,
) -> Regions:
    """A Dataset for a labelled forecast, and otherwise a named tuple.

    `results` holds two arrays for each level. With `alphas`, those lie along a new first axis.
    """
    sets, last = points.has_classes, results[0].ndim > len(points.shape)
    if alphas:
        results = [np.stack(results[0::2]), np.stack(results[1::2])]
    if not points.labelled:
        return (LabelSets if sets else Unions if last else Intervals)(*(r[()] for r in results))
    level = (
        "conformal" if alphas else f"{100 * float(attributes['nominal_coverage']):g} % conformal"
    )
    leading = (LEVEL, *points.dims) if alphas else points.dims
    if sets:
        titles = {"included": f"membership of the {level} set", "defined": "existence of the set"}
        dims = [(*leading, points.last), leading]
        options: dict[str, Any] = {"unit_power": None, "flag_meanings": "no yes"}
        options["flag_values"] = np.array([0, 1], np.int8)
    else:
        titles = {end: f"{end} end of the {level} interval" for end in Intervals._fields}
        dims = [(*leading, PIECE) if last else leading] * 2
        options = {"on_scale": True}
    options |= attributes
    fields = {
        name: (own, values, field_attributes(points.quantity, title, **options))
        for (name, title), own, values in zip(titles.items(), dims, results, strict=True)
    }
    coords = (points.whole if sets else points.frame).coordinates()
    regions = xr.Dataset(fields, coords, dataset_attributes() | dict(attributes))
    about = {"long_name": "share of observations that the interval may miss", "units": "1"}
    return regions.assign_coords({LEVEL: (LEVEL, list(alphas), about)}) if alphas else regions


def prefixed(result: xr.Dataset, variable: Hashable) -> xr.Dataset:
    """One variable's result, with its fields named as they are beside other variables'."""
    return result.rename({name: f"{variable}_{name}" for name in result.data_vars})


def joined(results: Mapping[Hashable, xr.Dataset]) -> xr.Dataset:
    """One Dataset, with the attributes that all the results share."""
    renamed = [prefixed(result, variable) for variable, result in results.items()]
    return xr.merge(renamed, join="exact", compat="no_conflicts", combine_attrs="drop_conflicts")


def by_variable(regions: object) -> dict[Hashable, xr.Dataset]:
    """The inverse of `joined`, for fields such as `t2m_lower`. Nothing for a single variable."""
    if not isinstance(regions, xr.Dataset) or "lower" in regions or "included" in regions:
        return {}
    parts = [str(name).rpartition("_") for name in regions.data_vars]
    found: dict[Hashable, xr.Dataset] = {}
    for variable in (start for start, _, end in parts if end in ("lower", "included")):
        names = {f"{variable}_{end}": end for end in FIELDS}
        names = {name: end for name, end in names.items() if name in regions}
        found[variable] = regions[list(names)].rename(names)
    return found


def fields_in(regions: object) -> dict[str, Array | xr.DataArray]:
    """Those of the `FIELDS` that intervals or sets have, as entries or as attributes."""
    if isinstance(regions, Mapping):
        return {name: regions[name] for name in FIELDS if name in regions}
    return {name: getattr(regions, name) for name in FIELDS if hasattr(regions, name)}


def ends_in(regions: object) -> Sequence[Array | xr.DataArray] | None:
    """The lower and the upper ends, from fields of those names or from a pair."""
    if {"lower", "upper"} <= (fields := fields_in(regions)).keys():
        return fields["lower"], fields["upper"]
    return regions if isinstance(regions, tuple | list) and len(regions) == 2 else None


def read(regions: Issued, name: str) -> Points:
    """What `predict` gave, also after a trip through a file, or a (lower, upper) pair."""
    if "included" in (fields := fields_in(regions)):
        return _read_sets(fields["included"], fields.get("defined", True))
    if (ends := ends_in(regions)) is None:
        raise TypeError(
            f"{name} must have lower and upper, or included, as the result of predict has"
        )
    last = -1 if isinstance(regions, Unions) else None
    return Points.of(
        Band(ends[0], ends[1], PIECE if PIECE in getattr(ends[0], "dims", ()) else last)
    )


def _read_sets(given: Array | xr.DataArray, defined: Array | xr.DataArray | bool) -> Points:
    included = cast("CheckedArray", as_data(given, "included"))
    last: Hashable = included.ndim - 1
    if isinstance(included, xr.DataArray):
        dims = getattr(defined, "dims", included.dims[:-1])
        last = next(dim for dim in included.dims if dim not in dims)
    points = Points.of_values("the sets", Blueprint(Categorical), "included", included, last)
    points.arrays["defined"] = points.own(defined, "defined")
    return points


def outcomes(context: Context, block: Mapping[str, Array]) -> list[Array]:
    """Whether y is covered, the set's size, and y's signed distance from it. NaN if unknown."""
    size, gap = size_and_gap(context, block)
    return [np.where(np.isnan(gap), np.nan, gap == 0), size, gap]


def size_and_gap(context: Context, block: Mapping[str, Array]) -> list[Array]:
    """The last two of the `outcomes`. A class that is outside its set is at a distance of 1."""
    y = context.wide("obs", block["obs"])
    if "included" in block:
        known, included = ~np.isnan(y) & (block["defined"] == 1), block["included"] == 1
        found = [included.sum(-1), ~pick(included, np.where(known, y, 0))]
        return [np.where(known, values, np.nan) for values in found]
    lower, upper = wide(block["lower"]), wide(block["upper"])
    sizes, gaps = upper - lower, y[..., None] - np.minimum(np.maximum(y[..., None], lower), upper)
    if inverted := np.count_nonzero(sizes < 0):
        raise ValueError(f"{inverted} interval(s) have lower > upper; are the two swapped?")
    size, gap = sizes[..., 0], gaps[..., 0]
    if gaps.shape[-1] > 1:
        nearest = np.argmin(np.where(np.isnan(gaps), np.inf, np.abs(gaps)), axis=-1)
        size, gap = np.nansum(sizes, axis=-1), pick(gaps, nearest)
    unknown = np.isnan(gap)
    return [np.where(unknown, np.nan, size) if unknown.any() else size, gap]


def stated(regions: Issued) -> Mapping[str, object]:
    """What the attributes of intervals say about how they were made, with the levels as "alpha"."""
    if not isinstance(field := next(iter(fields_in(regions).values()), None), xr.DataArray):
        return {}
    if "conformal_method" in field.attrs and LEVEL in field.coords:
        return {"alpha": field[LEVEL].values[()]} | field.attrs
    return field.attrs


def check_alpha(regions: Issued, alpha: float | tuple[float, ...], cure: str) -> None:
    """Raise if the intervals say that they were made for another level."""
    made_for = checked_alphas(stated(regions).get("alpha", alpha))
    if np.size(made_for) != np.size(alpha) or not np.allclose(made_for, alpha, rtol=1e-6, atol=0):
        raise ValueError(
            f"the intervals were made for alpha={made_for}, but alpha is {alpha} here; {cure}"
        )


def at_levels(regions: Issued, alpha: float | tuple[float, ...]) -> list[Issued]:
    """The intervals of each level of the calibration that issued them."""
    if (
        isinstance(regions, xr.Dataset)
        and isinstance(alpha, tuple)
        and set(regions.indexes.get(LEVEL, ())) == set(alpha)
    ):
        return [regions.sel({LEVEL: level}, drop=True) for level in alpha]
    check_alpha(regions, alpha, "pass the ones that this calibration issued")
    if not isinstance(alpha, tuple):
        return [regions]
    if not isinstance(regions, tuple) or any(np.shape(x)[:1] != (len(alpha),) for x in regions):
        raise ValueError(f"issued must hold the levels {alpha}, as the result of predict does")
    return [getattr(regions, "_make", tuple)(level) for level in zip(*regions, strict=True)]
