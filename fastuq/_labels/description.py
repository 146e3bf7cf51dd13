"""What a field says about itself, and the ways in which two fields may not differ.

`Description` is the record, and `DIFFERENCES` is the table. They serve wherever two fields are
meant to hold one quantity: a forecast and its observations, the files of one archive, a saved model
and a new forecast, and two reports. What only one side states is never a difference. Labels can be
compared only once they are paired, which `agreement.py` does.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from typing import Literal

import numpy as np
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._labels.frame import Frame
from fastuq._labels.keys import is_level
from fastuq._labels.layers import LAYERS, different_layers
from fastuq._labels.quantity_table import PRECIPITATION, quantity_of
from fastuq._labels.roles import role
from fastuq._labels.time_units import DAY
from fastuq._labels.times import lead_of, lead_seconds, time_names, time_step
from fastuq._labels.units import is_rate, same_units, unit_difference, units_of
from fastuq._labels.windows import Window, cell_methods, stated_windows, time_methods
from fastuq._labels.wording import assume_advice, examples

PRODUCT = "product"
"""The attribute of a field that holds no plain values, but an "ensemble mean", an "ensemble
spread", one quantile ("quantile 0.1") or a "probability"."""
# Other files use that attribute for the name of their data set.
_PRODUCTS = re.compile(
    r"value|probability.*|large anomaly index|(ensemble|cluster|quantile|normalised|derived) .*"
)
_ON_SCALE = ("value", "ensemble mean", "cluster mean", "quantile")
# By GRIB's dataType, or by CF's cell method over the members.
_STATED_PRODUCTS = {
    **dict.fromkeys(("em", "taem", "mean"), "ensemble mean"),
    **dict.fromkeys(("es", "taes", "standard_deviation", "variance"), "ensemble spread"),
    **dict.fromkeys(("ep", "fp"), "probability"),
}

_U_WIND, _V_WIND = r"(x|(grid_)?eastward)_wind|\d*u", r"(y|(grid_)?northward)_wind|\d*v"
# Units and methods over time are compared apart from names, so these parts of a name do not count.
_AFFIXES = re.compile(
    r"^(lwe_(thickness_of_)?|thickness_of_(?=\w*(rain|cipitation))|total_|integral_wrt_time_of_"
    r"|avg_|mean_|max_|min_)"
    r"|(_amount|_flux|_rate)?(_in_air)?$"
)
# Each row has the standard names and GRIB names, less `_AFFIXES`, that producers give to one
# quantity. NMME's files say "pecipitation".
_QUANTITIES = (
    r"pr?ecipitation|rainfall|tp|apcp|t?prate|mtpr",
    r"convective_precipitation|cp|acpcp|cprat?|mcpr",
    r"(stratiform|large_scale)_precipitation|lsp|ncpcp|lsprate",
    r"snowfall|sf",
    r"surface_snow|sd|sdwe",
    r"surface_temperature|skt",
    r"(surface_)?air_temperature|(mean|max|min|mx|mn)?2?t\d*|tmax|tmin",
    r"dew_?point_temperature|2d|dpt",
    r"relative_humidity|2?r",
    r"specific_humidity|q|2sh",
    r"atmosphere_(mass_content_of_water_vapor|water_vapor_content)|tcwv|pwat",
    r"air_pressure_at_(mean_)?sea_level|sea_level_pressure|msl|prmsl|mslet|mslma",
    r"(surface_)?air_pressure|sp|pres",
    _U_WIND,
    _V_WIND,
    r"wind_speed|ws|\d+si",
    r"wind_speed_of_gust|gust|i?10fg\d*",
    r"wind_from_direction|\d*wdir",
    r"atmosphere_boundary_layer_thickness|blh|hpbl",
    r"surface_downwelling_shortwave|ssrd|s?dswrf|msdwswrf",
    r"sea_surface_(foundation_|skin_|subskin_)?temperature|sst",
    r"sea_ice_area_fraction|ci|siconc",
    r"sea_surface_wave_significant_height|significant_height_of_wind_and_swell_waves|swh",
    r"river_discharge|water_volume_transport_in_river_channel|dis\d*",
)
_NAME_KEYS = ("standard_name", "GRIB_shortName")
# Files also put titles such as "Air temperature" where a standard name belongs.
_STANDARD_NAME = re.compile(r"[a-z][a-z0-9]*(_[a-z0-9]+)+( \w+)?")
# ECMWF puts these at "the surface", and states their height or soil layer in the name alone.
_LEVEL_IN_NAME = re.compile(r"(\d+)(?:[tdruv]|sh|si|wdir)|(?:stl|swvl)(\d)")
_GRIB_EXTREMES = {"maximum": r"mx2t\d*|tmax|max_\w+", "minimum": r"mn2t\d*|tmin|min_\w+"}
# Attributes that tell apart quantities of one name: a flux's sign, a gas, an unnamed parameter.
_QUALIFIERS = (
    *("positive", "GRIB_parameterCode", "GRIB_constituentType", "GRIB_aerosolType"),
    *("GRIB_scaledValueOfFirstSize", "GRIB_scaledValueOfFirstWavelength", "probability_of"),
)
_COMPARED = (*_NAME_KEYS, "GRIB_stepType", "GRIB_typeOfLevel", "cell_methods", LAYERS, *_QUALIFIERS)
WIND_FRAME = "GRIB_uvRelativeToGrid"
_GRIDS_FACING_NORTH = re.compile(r"(regular|reduced)_(ll|gg)|mercator")
# Stations report means over some minutes as the value at an instant.
_LONGEST_INSTANT = 3600.0
_NEAR_THE_GROUND = ("surface", "heightAboveGround", "meanSea")
# GRIB's kinds of level in the free atmosphere, which every centre and edition tells apart.
_ALOFT = re.compile(
    r"isobaric|hybrid|generalVertical|sigma|theta|potentialVorticity|tropopause|maxWind"
    r"|\w*[cC]loud(Top|Base|Bottom)"
)


class Description:
    """A field without its values. `title` is what messages call it, such as "obs" or a path."""

    def __init__(
        self,
        title: str,
        attrs: Mapping[Hashable, object],
        labels: xr.DataArray | Frame | None = None,
    ) -> None:
        self.title, self.attrs, self.labels = title, attrs, labels
        self.units = units_of(self)

    @classmethod
    def of(cls, field: xr.DataArray, title: str) -> Description:
        return cls(title, field.attrs, field)

    @cached_property
    def frame(self) -> Frame:
        return Frame() if self.labels is None else Frame.of(self.labels)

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
        return stated_windows(self.frame)

    @cached_property
    def methods(self) -> set[str]:
        """What was done over time: {"point"}, {"sum"}, or for a mean of daily maxima two."""
        stated = time_methods(self.attrs, self.frame) if self.attrs else []
        name = str(self.attrs.get("GRIB_shortName"))
        implied = [method for method, names in _GRIB_EXTREMES.items() if re.fullmatch(names, name)]
        last = [w.method for w in self.windows] or implied or stated[-1:]
        # Whether the samples were instants or short means makes no other statistic of them.
        found = {*stated[:-1]} - {"point", "mean"} | {*last}
        # A day's total in mm/day is also its mean.
        return {"mean" if m == "sum" and is_rate(self.units) else m for m in found}

    @cached_property
    def product(self) -> str:
        """What kind of number it holds. See `PRODUCT`."""
        if _PRODUCTS.fullmatch(stated := str(self.attrs.get(PRODUCT))):
            return stated
        # Files with one quantile level each are joined along it, so only an array's level counts.
        level = self.frame.coords.get("quantile") if isinstance(self.labels, xr.DataArray) else None
        if level is not None and level.size == 1 and level.dtype.kind == "f":
            return f"quantile {level.values.item():g}"
        over_members = (how for name, how in cell_methods(self.attrs) if role(name) == "member")
        made_by = next(over_members, str(self.attrs.get("GRIB_dataType")))
        return _STATED_PRODUCTS.get(made_by, "value")

    @property
    def wind_frame(self) -> int | None:
        """For a wind component: 1 if it is along a turned grid, and 0 if it is east or north."""
        names = [str(self.attrs.get(key)) for key in _NAME_KEYS]
        if not any(re.fullmatch(f"{_U_WIND}|{_V_WIND}", name) for name in names):
            return None
        if WIND_FRAME in self.attrs:
            faces_north = _GRIDS_FACING_NORTH.fullmatch(str(self.attrs.get("GRIB_gridType")))
            return int(self.attrs[WIND_FRAME] == 1 and not faces_north)
        if names[0].startswith(("eastward", "northward")):
            return 0
        grids = {coord.attrs.get("grid_mapping_name") for coord in self.frame.coords.values()}
        return 1 if grids - {None, "latitude_longitude", "mercator"} else None

    def compared_attributes(self) -> dict[str, str | float]:
        """All that the table compares but the units, as attributes. Saved models keep them."""
        found: dict[str, str | float] = {
            k: str(self.attrs[k]) for k in _COMPARED if k in self.attrs
        }
        found |= {} if self.product == "value" else {PRODUCT: self.product}
        found |= {} if self.wind_frame is None else {WIND_FRAME: self.wind_frame}
        return found | {str(key): level for key, level in self.attribute_levels.items()}


def _units(one: Description, other: Description) -> str | None:
    """A kilogram of precipitation on a square metre is a millimetre."""
    message = unit_difference(one, other, (one.title, other.title))
    if message and any(quantity_of(side.attrs) is PRECIPITATION for side in (one, other)):
        first, second = str(one.units), str(other.units)
        for mass, depth in ((first, second), (second, first)):
            if same_units(f"{mass} mm", f"{depth} kg m-2"):
                return None
    return message


def _any_products(one: Description, other: Description) -> str | None:
    if one.product == other.product:
        return None
    is_probability = "probability" in one.product + other.product
    cure = "verify a probability as Probabilities" if is_probability else "choose other variables"
    return (
        f"{one.title} holds the product {one.product!r} and {other.title} {other.product!r}; "
        f"{cure} or, if both hold plain values, give {assume_advice(product='value')}"
    )


def _products(one: Description, other: Description) -> str | None:
    """A mean or a quantile is a forecast of the value. A spread or a probability is not."""
    both = (one.product, other.product)
    off_scale = not all(each.startswith(_ON_SCALE) for each in both)
    quantiles = all(each.startswith("quantile") for each in both)
    return _any_products(one, other) if off_scale or quantiles else None


def _stated_products(one: Description, other: Description) -> str | None:
    return None if "value" in (one.product, other.product) else _any_products(one, other)


def _names(one: Description, other: Description) -> str | None:
    """Names of one kind have to agree, and so have any two that are both in `_QUANTITIES`."""
    ours, theirs = _quantities(one), _quantities(other)
    pairs = [(key, key) for key in ours if key in theirs]
    pairs += [(a, b) for a in ours for b in theirs if {ours[a], theirs[b]} <= set(_QUANTITIES)]
    if not pairs or ours[pairs[0][0]] == theirs[pairs[0][1]]:
        return None
    return _other_attributes(one, other, *pairs[0], also=[*ours, *theirs])


def _quantities(field: Description) -> dict[str, str]:
    """For each name that the field states, its row of `_QUANTITIES`, or else the name itself."""
    found = {}
    for key in _NAME_KEYS:
        if (name := str(field.attrs.get(key, "unknown"))) in ("unknown", "~", ""):
            continue
        at_sea_level = (name, field.attrs.get("GRIB_typeOfLevel")) == ("pres", "meanSea")
        plain = "msl" if at_sea_level else _AFFIXES.sub("", name)
        row = next((names for names in _QUANTITIES if re.fullmatch(names, plain)), None)
        if row or key != "standard_name" or _STANDARD_NAME.fullmatch(name):
            found[key] = row or plain
    return found


def _levels_in_names(one: Description, other: Description) -> str | None:
    """10u against 100u, or 2t against the temperature of the ground itself."""
    levels = set()
    for side in (one, other):
        name = str(side.attrs.get("GRIB_shortName"))
        if found := _LEVEL_IN_NAME.fullmatch(name):
            levels.add(found[1] or found[2])
        elif (name, side.attrs.get("GRIB_typeOfLevel")) == ("t", "surface"):
            levels.add("0")
    if len(levels) < 2:
        return None
    return _other_attributes(one, other, "GRIB_shortName", "GRIB_shortName")


def _qualifiers(one: Description, other: Description) -> str | None:
    for key in sorted(one.attrs.keys() & other.attrs.keys() & set(_QUALIFIERS), key=str):
        first, second = (str(side.attrs[key]).lower() for side in (one, other))
        if first and second and first != second:
            return _other_attributes(one, other, str(key), str(key))
    return None


def _wind_frames(one: Description, other: Description) -> str | None:
    if {one.wind_frame, other.wind_frame} != {0, 1}:
        return None
    turned, plain = (one, other) if one.wind_frame else (other, one)
    return (
        f"{turned.title} holds a wind along its grid's axis, and {plain.title} one towards east or "
        "north; rotate one of them, or compare speeds. If both are in one frame, give "
        + assume_advice({WIND_FRAME: "none", "standard_name": "none", "GRIB_shortName": "none"})
    )


def _layers(one: Description, other: Description) -> str | None:
    if LAYERS not in one.attrs or LAYERS not in other.attrs:
        return None
    # A user's array may be a selection of the levels that its attribute lists.
    sides = [
        (s.attrs, s.frame if isinstance(s.labels, xr.DataArray) else None) for s in (one, other)
    ]
    if (found := different_layers(*sides)) is None:
        return None
    return (
        f"the layers differ: {one.title} holds {found[0]} and {other.title} {found[1]}; compare "
        f"the same layer or, if that is meant, give {assume_advice({LAYERS: 'none'})}"
    )


def _levels(one: Description, other: Description) -> str | None:
    """A level among the attributes of either side, against any like it that the other states."""
    for side, opposite in ((one, other), (other, one)):
        for name, level in side.attribute_levels.items():
            for key, levels in _levels_like(name, opposite).items():
                # The attribute has no units, so Pa may meet hPa, and cm may meet m.
                same = np.isclose(levels[:, None], [level, level * 100, level / 100]).any(axis=1)
                if not same.all():
                    cure = assume_advice({str(name): "none", str(key): "none"})
                    return (
                        f"{side.title} is at {name} {level:g}, by its attribute, and "
                        f"{opposite.title} at {key} {examples(levels[~same])}; select the same "
                        f"level or, if that is meant, give {cure}"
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
    if first and second:
        if level_family(first) == level_family(second):
            return None
        return _other_attributes(one, other, "GRIB_typeOfLevel", "GRIB_typeOfLevel")
    # Only one is from GRIB. Its kind of level has to suit the other's coordinate.
    kind, grib, plain = (first, one, other) if first else (second, other, one)
    if kind not in _NEAR_THE_GROUND and not level_family(kind):
        return None
    unsuited = "pressure" if kind in _NEAR_THE_GROUND else "height"
    if _level_names(grib, unsuited) or not (names := _level_names(plain, unsuited)):
        return None
    return (
        f"{grib.title} has the GRIB_typeOfLevel {kind!r}, and {plain.title} is at {names[0]} "
        f"{examples(plain.frame.coords[names[0]].values.ravel())}; choose other variables or, if "
        f"they are at one level, give {assume_advice({names[0]: 'none'}, GRIB_typeOfLevel='none')}"
    )


def _level_names(field: Description, kind: str) -> list[str]:
    """Its coordinates that are levels of this kind. A `level` without units may be of any."""
    return [
        str(name)
        for name, coord in field.frame.coords.items()
        if role(name, coord) == kind and (name != "level" or units_of(coord))
        if not coord.ndim or name in field.frame.sizes
    ]


def _packed_integers(one: Description, other: Description) -> str | None:
    for side in (one, other):
        scale, offset = side.attrs.get("scale_factor", 1), side.attrs.get("add_offset", 0)
        is_whole = isinstance(side.labels, xr.DataArray) and side.labels.dtype.kind in "iu"
        if is_whole and (np.any(scale != 1) or np.any(offset != 0)):
            return (
                f"{side.title} still holds packed integers; open its file with "
                "mask_and_scale=True, or pass its Dataset through xarray.decode_cf"
            )
    return None


def _extremes(one: Description, other: Description) -> str | None:
    """A maximum against a minimum, over time or over anything else."""
    first, second = (
        {method for _, method in cell_methods(side.attrs)} & {"maximum", "minimum"}
        for side in (one, other)
    )
    if len(first) == len(second) == 1 and first != second:
        return _other_attributes(one, other, "cell_methods", "cell_methods")
    return None


def _methods(one: Description, other: Description) -> str | None:
    """Other methods over time. An instant may meet a short mean or total, or one of no length."""
    both = one.methods | other.methods
    if not (one.methods and other.methods) or one.methods == other.methods:
        return None
    if "point" in both:
        stated = (*one.windows, *other.windows)
        lasts = any(each.months or each.seconds > _LONGEST_INSTANT for each in stated)
        if not lasts and (stated or both.isdisjoint(("maximum", "minimum"))):
            return None
    first, second = (
        "values at an instant"
        if side.methods == {"point"}
        else f"a {' and a '.join(sorted(side.methods))} over time"
        for side in (one, other)
    )
    window = next(iter(one.windows or other.windows), None)
    if both == {"point", "sum"}:  # ECMWF's GRIB 1 marks its totals as instants.
        cure = assume_advice(window="sum since start")
    elif "point" in both and window and (window.months == 1 or window.seconds == DAY):
        span = "month" if window.months else "day"
        cure = assume_advice(window=f"{window.method} calendar {span}")
        cure += f", or the window {window.extent!r} if it is stamped at the end of that"
    else:
        cure = assume_advice(window="none")
    return (
        f"{one.title} holds {first} and {other.title} {second}; compare like with like or, if one "
        f"of them says wrongly what it holds, give {cure}"
    )


def _joined_methods(one: Description, other: Description) -> str | None:
    """A run's first value is often marked as an instant, whatever the later ones are."""
    if {"point"} not in (one.methods, other.methods):
        return _methods(one, other)
    if one.windows or other.windows or one.methods == other.methods:
        return None
    stated = all(side.methods and "cell_methods" in side.attrs for side in (one, other))
    return _other_attributes(one, other, "cell_methods", "cell_methods") if stated else None


def _totals_without_windows(one: Description, other: Description) -> str | None:
    """cfgrib, and NetCDF files made with it, say that values are totals but not since when."""
    for side, opposite in ((one, other), (other, one)):
        if side.attrs.get("GRIB_stepType") != "accum" or side.windows:
            continue
        is_run = _outruns_step(side, opposite)
        if opposite.windows or is_run:
            return (
                f"{side.title} holds GRIB totals, but does not say over what time; state that, as "
                f"with {assume_advice(window='since start' if is_run else '1h')}. Most forecasts "
                "run 'since start', and their differences 'since previous'; ERA5 covers '1h', and "
                "ERA5-Land runs 'since 00:00'"
            )
    return None


def _outruns_step(run: Description, other: Description) -> bool:
    """Whether totals from the init time would differ from those over the other side's time step."""
    ours, theirs = (_lead_seconds(side.frame) for side in (run, other))
    if theirs.size > 1 or (theirs.any() and np.array_equal(ours, theirs)):
        return False  # Both are laid out as forecasts.
    is_late = (ours > (time_step(other.frame) or DAY)).any()
    return bool(is_late or ours.size > 1 or time_names(run.frame).lead in run.frame.sizes)


def _lead_seconds(frame: Frame) -> Array:
    """The distinct lead times, in seconds if they have units."""
    if time_names(frame).lead is None:
        return np.empty(0)
    seconds = lead_seconds(lead := lead_of(frame))
    return np.unique(lead.values if seconds is None else seconds)


Use = Literal["paired", "joined", "saved"]
"""A forecast beside its observations, another model or another report; two files whose values are
to become one field; or a fitted model beside a new forecast or new observations."""
_ALWAYS = ("paired", "joined", "saved")

# Each function gives the message if two fields differ in its way, which is an error in these uses.
DIFFERENCES: dict[Callable[[Description, Description], str | None], tuple[str, ...]] = {
    _products: ("paired", "saved"),
    _stated_products: ("saved",),
    _any_products: ("joined",),
    _names: _ALWAYS,
    _levels_in_names: _ALWAYS,
    _qualifiers: _ALWAYS,
    _units: _ALWAYS,
    _wind_frames: _ALWAYS,
    _layers: _ALWAYS,
    _levels: _ALWAYS,
    _kinds_of_level: _ALWAYS,
    _packed_integers: ("paired", "saved"),
    _extremes: _ALWAYS,
    _methods: ("paired", "saved"),
    _joined_methods: ("joined",),
    _totals_without_windows: ("paired",),
}


def compare(one: Description, other: Description, use: Use = "paired") -> None:
    """Raise a ValueError if two fields differ in a way that this `use` does not allow."""
    if not (one.attrs or other.attrs):
        return
    for find, uses in DIFFERENCES.items():
        if use in uses and (message := find(one, other)):
            raise ValueError(message)


def _other_attributes(
    one: Description, other: Description, ours: str, theirs: str, also: list[str] | None = None
) -> str:
    cure = assume_advice(dict.fromkeys([ours, theirs, *(also or ())], "none"))
    return (
        f"{one.title} has the {ours} {one.attrs[ours]!r} and {other.title} the {theirs} "
        f"{other.attrs[theirs]!r}, so they are different quantities; choose other variables or, "
        f"if the attribute is wrong, give {cure}"
    )


def level_family(type_of_level: object) -> str | None:
    """What a GRIB kind of level is aloft, such as "isobaric". None for those near the ground.

    Producers put one quantity on several of the latter: 2 m temperature is at the surface, or not.
    """
    return found[0] if (found := _ALOFT.match(str(type_of_level))) else None
