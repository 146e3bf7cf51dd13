"""Intervals, unions of intervals and label sets: made for the user, and read back."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from fastuq._arguments import as_data
from fastuq._core import report
from fastuq._core.arrays import Array
from fastuq._engine.level_sets import MOST_PIECES
from fastuq._fitting.blocks import StepOutput
from fastuq._fitting.points import Points
from fastuq._forecasts import Band
from fastuq._forecasts.views import Context, pick
from fastuq._labels.attributes import dataset_attributes, field_attributes
from fastuq.conformal._scores import Score

Bounds = tuple[float | None, float | None] | None
PIECE = "piece"
GROUP_NUMBER = "group_number"
_FIELDS = ("lower", "upper", "included", "defined", GROUP_NUMBER)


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


def checked_bounds(bounds: Any) -> Bounds:
    if bounds is None:
        return None
    ends = list(bounds) if np.iterable(bounds) else []
    if len(ends) != 2 or not all(end is None or isinstance(end, numbers.Real) for end in ends):
        raise TypeError(f"bounds must be two numbers or None, such as (0, None), not {bounds!r}")
    low, high = -np.inf if ends[0] is None else ends[0], np.inf if ends[1] is None else ends[1]
    if not low < high:
        raise ValueError(f"bounds must be (lower, upper) with lower < upper, not {bounds!r}")
    return None if np.isinf(low) else float(low), None if np.isinf(high) else float(high)


def clipped(ends: Sequence[Any], bounds: Bounds) -> Sequence[Any]:
    """The region within the bounds. Pieces wholly beyond one collapse onto it."""
    if bounds is None or bounds == (None, None):
        return ends
    return [np.clip(end, *bounds) for end in ends]


def narrowed(ends: Sequence[Array], dtype: Any) -> Sequence[Array]:
    """The ends in `dtype`, rounded outwards so that the interval loses no value."""
    if dtype == np.float64 or ends[0].dtype == bool:
        return ends
    (low, high), (lower, upper) = ends, (end.astype(dtype) for end in ends)
    np.nextafter(lower, dtype(-np.inf), out=lower, where=lower > low)
    np.nextafter(upper, dtype(np.inf), out=upper, where=upper < high)
    return lower, upper


def outputs(points: Points, score: Score) -> list[StepOutput]:
    if points.kind == "Categorical":
        return [StepOutput(bool, points.terms), StepOutput(bool)]
    unions = score.name == "density" and points.kind in ("Samples", "NormalMixture")
    return [StepOutput(points.dtype, min(points.terms, MOST_PIECES) if unions else None)] * 2


def package(results: Sequence[Any], points: Points, attributes: Mapping[str, Any]) -> Any:
    """A Dataset for a labelled forecast, and otherwise a named tuple."""
    sets, last = points.kind == "Categorical", results[0].ndim > len(points.shape)
    if not points.labelled:
        return (LabelSets if sets else Unions if last else Intervals)(*(r[()] for r in results))
    level = f"{100 * attributes['nominal_coverage']:g} % conformal"
    if sets:
        titles = {"included": f"membership of the {level} set", "defined": "existence of the set"}
        dims = [(*points.dims, points.last), points.dims]
        options: dict[str, Any] = {"unit_power": None, "flag_meanings": "no yes"}
        options["flag_values"] = np.array([0, 1], np.int8)
    else:
        titles = {end: f"{end} end of the {level} interval" for end in Intervals._fields}
        dims = [(*points.dims, PIECE) if last else points.dims] * 2
        options = {"on_scale": True}
    fields = {
        name: (own, values, field_attributes(points.source, title, **options, **attributes))
        for (name, title), own, values in zip(titles.items(), dims, results, strict=True)
    }
    coords = (points.whole if sets else points.frame).coordinates()
    return xr.Dataset(fields, coords, dataset_attributes() | dict(attributes))


def by_variable(joined: object) -> dict[str, xr.Dataset]:
    """Each variable's regions, from fields such as `t2m_lower`. Nothing for one variable's."""
    if not isinstance(joined, xr.Dataset) or "lower" in joined or "included" in joined:
        return {}
    parts = [str(name).rpartition("_") for name in joined.data_vars]
    found = {}
    for variable in (start for start, _, end in parts if end in ("lower", "included")):
        names = {f"{variable}_{end}": end for end in _FIELDS}
        names = {name: end for name, end in names.items() if name in joined}
        found[variable] = joined[list(names)].rename(names)
    return found


def has_field(regions: Any, name: str) -> bool:
    return name in regions if isinstance(regions, Mapping) else hasattr(regions, name)


def get_field(regions: Any, name: str) -> Any:
    return regions[name] if isinstance(regions, Mapping) else getattr(regions, name)


def read(regions: Any, name: str) -> Points:
    """Regions from `predict`, also after a trip through a file, or a (lower, upper) pair."""
    if has_field(regions, "included"):
        return _read_sets(regions)
    if has_field(regions, "lower") and has_field(regions, "upper"):
        ends = [get_field(regions, "lower"), get_field(regions, "upper")]
    elif isinstance(regions, tuple | list) and len(regions) == 2:
        ends = list(regions)
    else:
        raise TypeError(
            f"{name} must have lower and upper, or included, as the result of predict has"
        )
    pieces: Any = -1 if isinstance(regions, Unions) else None
    return Points.of(
        Band(ends[0], ends[1], PIECE if PIECE in getattr(ends[0], "dims", ()) else pieces)
    )


def _read_sets(regions: Any) -> Points:
    included = as_data(get_field(regions, "included"), "included")
    defined = get_field(regions, "defined") if has_field(regions, "defined") else True
    last: Any = included.ndim - 1
    if isinstance(included, xr.DataArray):
        points = getattr(defined, "dims", included.dims[:-1])
        last = next(dim for dim in included.dims if dim not in points)
    points = Points({"included": included}, last)
    points.kind = "Categorical"
    points.arrays["defined"] = points.numbers(defined, "defined")
    return points


def outcomes(context: Context, block: Mapping[str, Array]) -> list[Array]:
    """Whether y is covered, the region's size, and y's signed distance from it. NaN if unknown."""
    y = context.wide("obs", block["obs"])
    if "included" in block:
        known, included = ~np.isnan(y) & (block["defined"] == 1), block["included"] == 1
        found = [pick(included, np.where(known, y, 0)), included.sum(-1), np.zeros(y.shape)]
        return [np.where(known, values, np.nan) for values in found]
    lower, upper = (block[end].astype(np.float64) for end in Intervals._fields)
    if inverted := np.count_nonzero(lower > upper):
        raise ValueError(f"{inverted} interval(s) have lower > upper; are the two swapped?")
    gaps = y[..., None] - np.clip(y[..., None], lower, upper)
    nearest = pick(gaps, np.argmin(np.where(np.isnan(gaps), np.inf, np.abs(gaps)), axis=-1))
    found = [nearest == 0, np.nansum(upper - lower, axis=-1), nearest]
    return [np.where(np.isnan(nearest), np.nan, values) for values in found]


def stated(regions: Any) -> Mapping[str, Any]:
    """What the attributes of regions say about how they were made."""
    names = (name for name in ("lower", "included") if has_field(regions, name))
    return getattr(next((get_field(regions, name) for name in names), None), "attrs", {})


def check_alpha(regions: Any, alpha: float, error: bool) -> None:
    """Object to regions whose attributes say that they were made for another alpha."""
    made_for = stated(regions).get("alpha", alpha)
    if not np.isclose(made_for, alpha, rtol=1e-6, atol=0):
        message = f"the regions were made for alpha={made_for}, but alpha is {alpha} here"
        if error:
            raise ValueError(f"{message}; pass the ones that this calibration issued")
        report.warn(message)
