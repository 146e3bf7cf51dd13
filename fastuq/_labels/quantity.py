"""Whether two fields hold the same quantity, as far as their attributes tell.

Units, pressures or layers that differ are an error. The other attributes outlive arithmetic that
makes them untrue, as when wind speed is worked out from a component, so they only give warnings.
"""

from __future__ import annotations

import re
from collections.abc import Hashable

import numpy as np
import xarray as xr

from fastuq._core.advice import advice
from fastuq._core.report import warn
from fastuq._labels.frame import Frame
from fastuq._labels.keys import is_level
from fastuq._labels.layers import LAYERS, check_layers
from fastuq._labels.quantity_table import quantity_of
from fastuq._labels.roles import role
from fastuq._labels.time_units import duration_text
from fastuq._labels.times import time_names, time_step
from fastuq._labels.units import check_units
from fastuq._labels.window_agreement import totals_advice
from fastuq._labels.windows import (
    Window,
    cell_methods,
    listed_spans,
    parsed,
    spans_of,
    time_method,
    window_of,
)
from fastuq._labels.wording import examples

Field = xr.DataArray | xr.Variable

# Standard names that differ only in the units that they call for, or that producers use alike.
_SYNONYMS = (
    r"(lwe_)?(thickness_of_)?(precipitation|rainfall)_(amount|flux|rate)",
    r"air_pressure_at_(mean_)?sea_level",
    r"(x|eastward)_wind",
    r"(y|northward)_wind",
    r"sea_surface_(foundation_|skin_|subskin_)?temperature",
    r"(river_discharge|water_volume_transport_in_river_channel)",
)
# Attributes that tell apart quantities of one name: a flux's sign, a gas, an unnamed parameter.
_QUALIFIERS = (
    *("positive", "GRIB_parameterCode", "GRIB_constituentType", "GRIB_aerosolType"),
    *("GRIB_scaledValueOfFirstSize", "GRIB_scaledValueOfFirstWavelength"),
)
DOUBTED = ("standard_name", "GRIB_shortName", "GRIB_stepType", "cell_methods", *_QUALIFIERS)
"""The attributes by which `check_quantity` doubts that two fields hold one quantity."""
# Stations report means over some minutes as the value at an instant.
_LONGEST_INSTANT = 3600.0
# GRIB's kinds of level in the free atmosphere, which every centre and edition tells apart.
_ALOFT = re.compile(
    r"isobaric|hybrid|generalVertical|sigma|theta|potentialVorticity|tropopause|maxWind"
)


def check_quantity(
    first: Field | None, second: Field | None, names: tuple[str, str] = ("forecast", "obs")
) -> None:
    """Compare two fields that should be of one quantity, such as a forecast and its observations.

    Raises ValueError for different units, pressure levels or layers. Warns of different standard
    names or GRIB parameters, of packed numbers, and of signs that the levels or the time windows
    differ where the coordinates do not state both.
    """
    cure = "convert one of them" + advice("", " (for observations, give --convert-units)")
    check_units(first, second, names, cure=cure)
    if not isinstance(first, Field) or not isinstance(second, Field):
        return
    for key in ("standard_name", "GRIB_shortName"):
        one, other = (str(field.attrs.get(key, "unknown")) for field in (first, second))
        if "unknown" not in (one, other):
            if _family(one) != _family(other) and not _is_misspelt(one, other):
                warn(
                    f"{names[0]} has the {key} {one!r} and {names[1]} {other!r}, so they may be "
                    "different quantities; check the variables, or correct the attribute"
                )
            break
    for key in _QUALIFIERS:
        one, other = (str(field.attrs.get(key, "")).lower() for field in (first, second))
        if one and other and one != other:
            warn(
                f"{names[0]} has the attribute {key}={one} and {names[1]} {key}={other}, so they "
                "may be different quantities; check the variables, or correct the attribute"
            )
    check_layers(first, second, names)
    _check_levels(first, second, names)
    _check_levels(second, first, names[::-1])
    kinds = [field.attrs.get("GRIB_typeOfLevel") for field in (first, second)]
    if all(kinds) and level_family(kinds[0]) != level_family(kinds[1]):
        warn(
            f"{names[0]} has the GRIB_typeOfLevel {kinds[0]!r} and {names[1]} {kinds[1]!r}, which "
            "are different kinds of level; check the variables, or correct the attribute"
        )
    for field, name in zip((first, second), names, strict=True):
        scale, offset = field.attrs.get("scale_factor", 1), field.attrs.get("add_offset", 0)
        if field.dtype.kind in "iu" and (np.any(scale != 1) or np.any(offset != 0)):
            warn(f"{name} still holds packed integers; open its file with mask_and_scale=True")
    doubt = None
    if isinstance(first, xr.DataArray) and isinstance(second, xr.DataArray):
        doubt = _doubt_about_windows(first, second, names)
        doubt = doubt or _doubt_about_grib_totals(first, second, names)
    if doubt := doubt or _doubt_about_extremes(first, second, names):
        warn(doubt)


def are_opposite_extremes(first: Field, second: Field) -> bool:
    """Whether one field's `cell_methods` name a maximum and the other's a minimum, anywhere."""
    one, other = (
        {method for _, method in cell_methods(field)} & {"maximum", "minimum"}
        for field in (first, second)
    )
    return len(one) == len(other) == 1 and one != other


def _doubt_about_extremes(first: Field, second: Field, names: tuple[str, str]) -> str | None:
    if not are_opposite_extremes(first, second):
        return None
    windows = [window_of(field) for field in (first, second) if isinstance(field, xr.DataArray)]
    if len({w.method for each in windows if each is not None for w in parsed(each)[0] if w}) > 1:
        return None  # The matcher compares these.
    return (
        f"{names[0]} has the cell_methods {first.attrs['cell_methods']!r} and {names[1]} "
        f"{second.attrs['cell_methods']!r}; check the variables, or correct the attribute"
    )


def level_family(type_of_level: object) -> str | None:
    """What a GRIB kind of level is aloft, such as "isobaric". None for those near the ground.

    Producers put one quantity on several of the latter: 2 m temperature is at the surface, or not.
    """
    return found[0] if (found := _ALOFT.match(str(type_of_level))) else None


def level_attributes(field: Field) -> dict[Hashable, float]:
    """The level that a field holds as an attribute, since others in its Dataset lie elsewhere."""
    kind = field.attrs.get("GRIB_typeOfLevel")
    return {
        name: float(value)
        for name, value in field.attrs.items()
        if isinstance(value, int | float | np.integer | np.floating)
        if name == kind or role(name) in ("pressure", "height", "depth")
    }


def quantity_attributes(field: Field) -> dict[str, str | float]:
    """The attributes but the units that `check_quantity` compares, for a saved model to keep."""
    keys = (*DOUBTED, "GRIB_typeOfLevel", LAYERS)
    texts = {key: str(field.attrs[key]) for key in keys if key in field.attrs}
    return {**texts, **{str(key): level for key, level in level_attributes(field).items()}}


def _check_levels(field: Field, other: Field, names: tuple[str, str]) -> None:
    """Compare a level among the attributes of `field` with any like it that `other` states."""
    for name, level in level_attributes(field).items():
        stated = {key: (role(key), np.array([at])) for key, at in level_attributes(other).items()}
        if isinstance(other, xr.DataArray):
            frame = Frame.of(other)
            stated |= {
                key: (role(key, coord), coord.values.ravel())
                for key, coord in frame.coords.items()
                if is_level(frame, key) or (key == name and role(key, coord) is None)
                if coord.dtype.kind in "iuf" and coord.ndim < 2
            }
        for key, (kind, levels) in stated.items():
            # The attribute has no units, so Pa may meet hPa, and cm may meet m.
            same = np.isclose(levels[:, None], [level, level * 100, level / 100]).any(axis=1)
            if (key == name or (kind and kind == role(name))) and not same.all():
                problem = (
                    f"{names[0]} is at {name} {level:g}, by its attribute, and {names[1]} at {key} "
                    f"{examples(levels[~same])}; select the same level, or correct the attribute"
                )
                if level_family(name) == "isobaric":
                    raise ValueError(problem)
                warn(problem)


def is_direction(field: object) -> bool:
    """Whether a field's attributes say that it is a direction or another angle that wraps."""
    return isinstance(field, Field) and quantity_of(field.attrs).circular


def refuse_directions(*sides: object) -> None:
    """For calls that take values to lie on a line."""
    if any(map(is_direction, sides)):
        on_circle = "fq.Kernel(lambda x, y: abs((x - y + 180) % 360 - 180))"
        raise ValueError(
            "by their attributes the values are directions, and this call would take 355° and 5° "
            "to be 350° apart; use two components (u and v, or sine and cosine)"
            + advice(
                f", or score the distance on the circle, with the rule {on_circle}. If they are "
                "not directions, drop those attributes",
                ", which `score` takes together with --vector-vars",
            )
        )


def _family(name: str) -> str:
    return next((names for names in _SYNONYMS if re.fullmatch(names, name)), name)


def _is_misspelt(one: str, other: str) -> bool:
    """Whether one name is the other less a letter, as is NMME's `lwe_pecipitation_rate`."""
    short, long = sorted((one, other), key=len)
    return len(short) > 12 and any(
        long[:i] + long[i + 1 :] == short and long[i].isalpha() for i in range(len(long))
    )


def _doubt_about_windows(
    first: xr.DataArray, second: xr.DataArray, names: tuple[str, str]
) -> str | None:
    if not all(
        {"cell_methods", "GRIB_stepType", "window"} & field.attrs.keys()
        or any(map(_names_bounds, field.coords.variables.values()))
        for field in (first, second)
    ):
        return None
    frames = Frame.of(first), Frame.of(second)
    windows = [window_of(frame) for frame in frames]
    if all(window is not None for window in windows):
        return None  # The matcher compares these.
    (one, length), (other, other_length) = map(_likely_window, (first, second), frames)
    if one is None or other is None:
        spans = _spans(first, frames[0]), _spans(second, frames[1])
        agree = spans[0] == spans[1] if all(spans) else length == other_length
        if agree or not length or not other_length:
            return None
        shown = [
            examples(np.array([*map(str, sorted(each or [Window("values", seconds)]))]))
            for each, seconds in zip(spans, (length, other_length), strict=True)
        ]
        return (
            f"going by their time bounds, {names[0]} holds {shown[0]} and {names[1]} {shown[1]}; "
            "say what was done over them with cell_methods, such as 'time: sum' or 'time: point'"
        )
    if one != other:
        brief = "point" in (one, other) and (length or other_length or 0) <= _LONGEST_INSTANT
        words = [
            "values at an instant" if m == "point" else f"a {m} over time" for m in (one, other)
        ]
        return None if brief else f"{names[0]} holds {words[0]} and {names[1]} {words[1]}"
    if length and other_length and length != other_length:
        return (
            f"{names[0]} seems to hold a {one} over {duration_text(length)} and {names[1]} over "
            f"{duration_text(other_length)}; a DataArray loses its time bounds, so pass the "
            f"Dataset or open the file with open_forecast, and see {totals_advice(other_length)}"
        )
    return None


def _doubt_about_grib_totals(
    first: xr.DataArray, second: xr.DataArray, names: tuple[str, str]
) -> str | None:
    """cfgrib, and NetCDF files made with it, say that values are totals but not since when."""
    for field, other, name in zip((first, second), (second, first), names, strict=True):
        if field.attrs.get("GRIB_stepType") != "accum" or window_of(field) is not None:
            continue
        own, theirs = (time_names(each).lead in each.sizes for each in (field, other))
        if own and (not theirs or window_of(other) is not None):
            cure = advice(
                f"open the file with open_forecast, and see {totals_advice()}",
                "say what they hold with --window and --window-from",
            )
            return (
                f"{name} holds GRIB totals without their step ranges, and those often run from the "
                f"start; {cure}"
            )
    return None


def _likely_window(field: xr.DataArray, frame: Frame) -> tuple[str | None, float | None]:
    """A field's method over time, and the seconds that it covers if those are known and fixed.

    Where a time names bounds that were left behind in the Dataset, its step stands in for them.
    """
    if (window := window_of(frame)) is not None:
        stated = [each for each in parsed(window)[0] if each]
        lengths = {each.seconds or each.months * 30 * 86400.0 for each in stated}
        return (stated[0].method if stated else None), max(lengths, default=None)
    method = time_method(field, frame)
    if spans := _spans(field, frame):
        return method, max(each.seconds or each.months * 30 * 86400.0 for each in spans)
    step = time_step(frame) if _has_time_bounds(frame) and method != "point" else None
    return method, 30 * 86400.0 if step and 28 <= step / 86400 <= 31 else step


def _spans(field: xr.DataArray, frame: Frame) -> set[Window]:
    """What a field's window or time bounds cover. Times that were resampled name no bounds."""
    if (window := window_of(frame)) is not None:
        return spans_of(parsed(window)[0])
    return listed_spans(field) if _has_time_bounds(frame) else set()


def _has_time_bounds(frame: Frame) -> bool:
    return any(_names_bounds(frame.coords[name]) for name in time_names(frame) if name is not None)


def _names_bounds(coord: xr.Variable) -> bool:
    return "bounds" in coord.attrs or "bounds" in coord.encoding
