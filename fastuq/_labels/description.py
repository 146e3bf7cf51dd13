"""What a field says about itself, and which differences between two fields are errors.

`Description` is the record, and `DIFFERENCES` is the table. They serve wherever two fields are
meant to hold one quantity: a forecast and its observations, the files of one archive, a saved model
and a new forecast, and two reports. Coordinates are compared later, label by label, as the matcher
pairs them.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Mapping
from functools import cached_property, partial
from typing import Literal, NamedTuple

import numpy as np
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._base.messages import advice, warn
from fastuq._labels.frame import WINDOW_LINK, Frame
from fastuq._labels.keys import is_level
from fastuq._labels.layers import LAYERS, different_layers
from fastuq._labels.roles import role
from fastuq._labels.times import time_names
from fastuq._labels.units import same_units, units_of
from fastuq._labels.window_agreement import totals_advice
from fastuq._labels.windows import (
    Window,
    cell_methods,
    parsed,
    time_method,
    time_methods,
    window_of,
)
from fastuq._labels.wording import examples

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
_COMPARED = (
    *("standard_name", "GRIB_shortName", "GRIB_stepType", "GRIB_typeOfLevel", "cell_methods"),
    *(LAYERS, *_QUALIFIERS),
)
# Stations report means over some minutes as the value at an instant.
_LONGEST_INSTANT = 3600.0
# GRIB's kinds of level in the free atmosphere, which every centre and edition tells apart.
_ALOFT = re.compile(
    r"isobaric|hybrid|generalVertical|sigma|theta|potentialVorticity|tropopause|maxWind"
)


class Description:
    """A field without its values. `title` is what messages call it, such as "obs" or a path."""

    def __init__(
        self,
        title: str,
        attrs: Mapping[Hashable, object],
        labels: xr.DataArray | Frame | None = None,
        *,
        holds_integers: bool = False,
    ) -> None:
        self.title, self.attrs, self._labels = title, attrs, labels
        self.units, self.holds_integers = units_of(self), holds_integers

    @classmethod
    def of(cls, field: xr.DataArray, title: str) -> Description:
        return cls(title, field.attrs, field, holds_integers=field.dtype.kind in "iu")

    @cached_property
    def frame(self) -> Frame:
        return Frame() if self._labels is None else Frame.of(self._labels)

    @property
    def selection(self) -> Frame | None:
        """The labels of a user's array, which may be a part of what its attributes describe."""
        return self.frame if isinstance(self._labels, xr.DataArray) else None

    @cached_property
    def attribute_levels(self) -> dict[Hashable, float]:
        """The level that it holds as an attribute, since others in its Dataset lie elsewhere."""
        kind = self.attrs.get("GRIB_typeOfLevel")
        return {
            name: float(value)
            for name, value in self.attrs.items()
            if isinstance(value, int | float | np.integer | np.floating)
            if name == kind or role(name) in ("pressure", "height", "depth")
        }

    @cached_property
    def windows(self) -> list[Window]:
        """The distinct time windows that it states."""
        window = window_of(self.frame)
        return [] if window is None else [each for each in parsed(window)[0] if each]

    @cached_property
    def method(self) -> str | None:
        """What was done over time: "point", "sum", "mean" and so on, or None if it does not say."""
        if self.attrs.keys().isdisjoint(("cell_methods", "GRIB_stepType", WINDOW_LINK)):
            return None
        return self.windows[0].method if self.windows else time_method(self.attrs, self.frame)

    def compared_attributes(self) -> dict[str, str | float]:
        """All the attributes that the table compares, but the units. Saved models keep them."""
        texts = {key: str(self.attrs[key]) for key in _COMPARED if key in self.attrs}
        return {**texts, **{str(key): level for key, level in self.attribute_levels.items()}}


def _units(one: Description, other: Description) -> str | None:
    if not (one.units and other.units) or same_units(one.units, other.units):
        return None
    return (
        f"{one.title} is in {one.units!r} but {other.title} is in {other.units!r}; convert one of "
        f"them{advice('', ' (for observations, give --convert-units)')}, or correct its 'units' "
        "attribute if the values already agree"
    )


def _names(one: Description, other: Description) -> str | None:
    """The standard names if both have one, and otherwise the GRIB parameters."""
    for key in ("standard_name", "GRIB_shortName"):
        first, second = (str(side.attrs.get(key, "unknown")) for side in (one, other))
        if "unknown" not in (first, second):
            alike = _family(first) == _family(second) or _is_misspelt(first, second)
            return None if alike else _other_attribute(key, one, other)
    return None


def _qualifiers(one: Description, other: Description) -> str | None:
    for key in _QUALIFIERS:
        if key in one.attrs and key in other.attrs:
            first, second = (str(side.attrs[key]).lower() for side in (one, other))
            if first and second and first != second:
                return _other_attribute(key, one, other)
    return None


def _layers(one: Description, other: Description, *, stated: bool) -> str | None:
    """`stated` chooses the layers that both sides are sure of, or else the remaining ones."""
    if LAYERS not in one.attrs or LAYERS not in other.attrs:
        return None
    found = different_layers((one.attrs, one.selection), (other.attrs, other.selection))
    if found is None or found.are_stated != stated:
        return None
    return (
        f"the layers differ: {one.title} holds {found.first} and {other.title} {found.second}; "
        f"compare the same layer or, if that is meant, remove the level's bounds or the attribute "
        f"{LAYERS!r}"
    )


def _levels(one: Description, other: Description, *, isobaric: bool) -> str | None:
    """A level among the attributes of either side, against any like it that the other states."""
    for side, opposite in ((one, other), (other, one)):
        for name, level in side.attribute_levels.items():
            if (level_family(name) == "isobaric") != isobaric:
                continue
            for key, levels in _levels_like(name, opposite).items():
                # The attribute has no units, so Pa may meet hPa, and cm may meet m.
                same = np.isclose(levels[:, None], [level, level * 100, level / 100]).any(axis=1)
                if not same.all():
                    return (
                        f"{side.title} is at {name} {level:g}, by its attribute, and "
                        f"{opposite.title} at {key} {examples(levels[~same])}; select the same "
                        "level, or correct the attribute"
                    )
    return None


def _levels_like(name: Hashable, field: Description) -> dict[Hashable, Array]:
    """The field's levels, in attributes or coordinates, that have this name or its meaning."""
    stated = {key: (role(key), np.array([at])) for key, at in field.attribute_levels.items()}
    stated |= {
        key: (role(key, coord), coord.values.ravel())
        for key, coord in field.frame.coords.items()
        if is_level(field.frame, key) or (key == name and role(key, coord) is None)
        if coord.dtype.kind in "iuf" and coord.ndim < 2
    }
    return {
        key: levels
        for key, (kind, levels) in stated.items()
        if key == name or (kind and kind == role(name))
    }


def _kinds_of_level(one: Description, other: Description) -> str | None:
    first, second = (side.attrs.get("GRIB_typeOfLevel") for side in (one, other))
    if not (first and second) or level_family(first) == level_family(second):
        return None
    return (
        f"{one.title} has the GRIB_typeOfLevel {first!r} and {other.title} {second!r}, which are "
        "different kinds of level; check the variables, or correct the attribute"
    )


def _packed_integers(one: Description, other: Description) -> str | None:
    for side in (one, other):
        scale, offset = side.attrs.get("scale_factor", 1), side.attrs.get("add_offset", 0)
        if side.holds_integers and (np.any(scale != 1) or np.any(offset != 0)):
            return (
                f"{side.title} still holds packed integers; open its file with mask_and_scale=True"
            )
    return None


def _exclusive_methods(one: Description, other: Description) -> str | None:
    """`cell_methods` that cannot mean the same, as a maximum and a minimum cannot.

    A mean of maxima goes by either method, a day's sum is also its mean, and a run's first value is
    often at an instant whatever the others are.
    """
    if "cell_methods" not in one.attrs or "cell_methods" not in other.attrs:
        return None
    first, second = (
        {method for _, method in cell_methods(side.attrs)} & {"maximum", "minimum"}
        for side in (one, other)
    )
    opposite = len(first) == len(second) == 1 and first != second
    ours, theirs = (set(time_methods(side.attrs, side.frame)) for side in (one, other))
    may_agree = "point" in ours | theirs or ours | theirs == {"sum", "mean"} or ours & theirs
    if opposite or (ours and theirs and not may_agree):
        return _other_attribute("cell_methods", one, other)
    return None


def _methods(one: Description, other: Description) -> str | None:
    """Other methods over time. Where both sides state windows, the matcher compares those."""
    if one.method and other.method and one.windows and other.windows:
        return None
    if one.method is None or other.method in (None, one.method):
        return _exclusive_methods(one, other)
    stated = (*one.windows, *other.windows)
    lasts = any(each.months or each.seconds > _LONGEST_INSTANT for each in stated)
    if "point" in (one.method, other.method) and not lasts:
        return None
    first, second = (
        "values at an instant" if side.method == "point" else f"a {side.method} over time"
        for side in (one, other)
    )
    return f"{one.title} holds {first} and {other.title} {second}"


def _statistics(one: Description, other: Description) -> str | None:
    """Methods over time of which a joined field can state only one, unless it has windows.

    GRIB marks step 0 of a maximum as an instant, and so that mark does not count.
    """
    kinds = {side.attrs.get("GRIB_stepType", "instant") for side in (one, other)} - {"instant"}
    if len(kinds) > 1:
        return _other_attribute("GRIB_stepType", one, other)
    ours, theirs = (time_methods(side.attrs, side.frame) for side in (one, other))
    if ours and theirs and ours[0] != theirs[0] and not (one.windows and other.windows):
        return _other_attribute("cell_methods", one, other)
    return None


def _totals_without_windows(one: Description, other: Description) -> str | None:
    """cfgrib, and NetCDF files made with it, say that values are totals but not since when."""
    for side, opposite in ((one, other), (other, one)):
        if side.attrs.get("GRIB_stepType") != "accum" or side.windows:
            continue
        own, theirs = (time_names(s.frame).lead in s.frame.sizes for s in (side, opposite))
        if own and (not theirs or opposite.windows):
            cure = advice(
                f"open the file with open_forecast, and see {totals_advice()}",
                "say what they hold with --window and --window-from",
            )
            return (
                f"{side.title} holds GRIB totals without their step ranges, and those often run "
                f"from the start; {cure}"
            )
    return None


Verdict = Literal["error", "warning"] | None


class Difference(NamedTuple):
    """One way in which two fields can differ, and what follows from it in each use."""

    find: Callable[[Description, Description], str | None]
    """Gives the message if the two fields differ in this way."""
    paired: Verdict
    """For a forecast beside its observations or beside another model, and for two reports."""
    joined: Verdict
    """For two files whose values are to become one field."""
    saved: Verdict
    """For a fitted model beside a new forecast or new observations."""


# Names and methods outlive arithmetic that makes them untrue, as when wind speed is worked out from
# a component. So in pairing they only give warnings.
DIFFERENCES = (
    Difference(_units, "error", "error", "error"),
    Difference(_names, "warning", "warning", "warning"),
    Difference(_qualifiers, "warning", "warning", "warning"),
    Difference(partial(_layers, stated=True), "error", "error", "error"),
    Difference(partial(_layers, stated=False), "warning", "warning", "warning"),
    Difference(partial(_levels, isobaric=True), "error", "error", "error"),
    Difference(partial(_levels, isobaric=False), "warning", "warning", "warning"),
    Difference(_kinds_of_level, "warning", "warning", "warning"),
    Difference(_packed_integers, "warning", None, "warning"),
    Difference(_exclusive_methods, None, "error", "warning"),
    Difference(_methods, "warning", None, None),
    Difference(_statistics, None, "warning", None),
    Difference(_totals_without_windows, "warning", None, None),
)


def compare(
    one: Description, other: Description, use: Literal["paired", "joined", "saved"] = "paired"
) -> None:
    """Raise a ValueError or warn, as the table says for this `use`, of each difference."""
    if not (one.attrs or other.attrs):
        return
    for difference in DIFFERENCES:
        if (verdict := getattr(difference, use)) and (message := difference.find(one, other)):
            if verdict == "error":
                raise ValueError(message)
            warn(message)


def _other_attribute(key: str, one: Description, other: Description) -> str:
    return (
        f"{one.title} has the {key} {one.attrs[key]!r} and {other.title} {other.attrs[key]!r}, so "
        "they may be different quantities; check the variables, or correct the attribute"
    )


def level_family(type_of_level: object) -> str | None:
    """What a GRIB kind of level is aloft, such as "isobaric". None for those near the ground.

    Producers put one quantity on several of the latter: 2 m temperature is at the surface, or not.
    """
    return found[0] if (found := _ALOFT.match(str(type_of_level))) else None


def _family(name: str) -> str:
    return next((names for names in _SYNONYMS if re.fullmatch(names, name)), name)


def _is_misspelt(one: str, other: str) -> bool:
    """Whether one name is the other less a letter, as is NMME's `lwe_pecipitation_rate`."""
    short, long = sorted((one, other), key=len)
    return len(short) > 12 and any(
        long[:i] + long[i + 1 :] == short and long[i].isalpha() for i in range(len(long))
    )
