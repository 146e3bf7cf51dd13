"""What a field says about itself, and the ways in which two fields may not differ.

`Description` is the record, and `compare` goes through the table `_CHECKS`. They serve wherever two
fields are meant to hold one quantity: a forecast and its observations, the files of one archive, a
saved model and a new forecast, and two reports. What only one side states is never a difference.
Labels can be compared only once they are paired, which `agreement.py` does.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._labels.frame import Frame
from fastuq._labels.keys import is_level
from fastuq._labels.layers import LAYERS, different_layers
from fastuq._labels.quantity_table import PRECIPITATION, quantity_of
from fastuq._labels.roles import role
from fastuq._labels.times import lead_of, lead_seconds, time_names, time_step
from fastuq._labels.units import DAY, check_units, is_rate, same_units, units_of
from fastuq._labels.windows import Window, cell_methods, stated_windows, time_methods, window_advice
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


class Claim(NamedTuple):
    """One thing that a field says about itself."""

    value: object
    """What another field's claim on the same subject has to equal."""
    words: str
    """As in "obs has the positive 'up'"."""
    keys: tuple[Hashable, ...]
    """The attributes or labels that make it. Assuming "none" for them withdraws it."""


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

    @cached_property
    def claims(self) -> dict[str, Claim]:
        """By subject, what it says that has to be the very same in any field that says so too."""
        found = {
            key: self.claim(key, text)
            for key in _QUALIFIERS
            if (text := str(self.attrs.get(key, "")).lower())
        }
        name, kind = str(self.attrs.get("GRIB_shortName")), self.attrs.get("GRIB_typeOfLevel")
        if level := _LEVEL_IN_NAME.fullmatch(name):
            found["level in the name"] = self.claim("GRIB_shortName", level[1] or level[2])
        elif (name, kind) == ("t", "surface"):  # The temperature of the ground itself.
            found["level in the name"] = self.claim("GRIB_shortName", "0")
        if kind:
            found["kind of level"] = self.claim("GRIB_typeOfLevel", level_family(kind))
        extremes = {method for _, method in cell_methods(self.attrs)} & {"maximum", "minimum"}
        if len(extremes) == 1:  # Over time or over anything else.
            found["extreme"] = self.claim("cell_methods", extremes)
        if (is_turned := self.wind_frame) is not None:
            words = "along its grid's axis" if is_turned else "towards east or north"
            found["wind"] = Claim(is_turned, f"holds a wind {words}", (WIND_FRAME, *_NAME_KEYS))
        return found

    def claim(self, key: str, value: object) -> Claim:
        """What the attribute `key` says, where `value` is its meaning."""
        return Claim(value, f"has the {key} {self.attrs[key]!r}", (key,))

    def compared_attributes(self) -> dict[str, str | float]:
        """All that the table compares but the units, as attributes. Saved models keep them."""
        found: dict[str, str | float] = {
            k: str(self.attrs[k]) for k in _COMPARED if k in self.attrs
        }
        found |= {} if self.product == "value" else {PRODUCT: self.product}
        found |= {} if self.wind_frame is None else {WIND_FRAME: self.wind_frame}
        return found | {str(key): level for key, level in self.attribute_levels.items()}


Use = Literal["paired", "joined", "saved"]
"""A forecast beside its observations, another model or another report; two files whose values are
to become one field; or a fitted model beside a new forecast or new observations."""


def compare(one: Description, other: Description, use: Use = "paired") -> None:
    """Raise a ValueError if two fields differ in a way that this `use` does not allow."""
    if not (one.attrs or other.attrs):
        return
    _check_products(one, other, use)
    for check, uses in _CHECKS.items():
        if use in uses:
            check(one, other)


def _conflict(one: Description, ours: Claim, other: Description, theirs: Claim) -> ValueError:
    cure = assume_advice(dict.fromkeys(map(str, ours.keys + theirs.keys), "none"))
    return ValueError(
        f"{one.title} {ours.words} and {other.title} {theirs.words}, so they are different "
        f"quantities; compare like with like or, if that is wrong or does not matter, give {cure}"
    )


def _check_claims(one: Description, other: Description) -> None:
    for subject, ours in one.claims.items():
        if (theirs := other.claims.get(subject, ours)).value != ours.value:
            raise _conflict(one, ours, other, theirs)


def _check_units(one: Description, other: Description) -> None:
    """A kilogram of precipitation on a square metre is a millimetre."""
    if not (one.units and other.units) or one.units == other.units:
        return
    is_water = any(quantity_of(side.attrs) is PRECIPITATION for side in (one, other))
    orders = ((one.units, other.units), (other.units, one.units))
    if not (is_water and any(same_units(f"{a} mm", f"{b} kg m-2") for a, b in orders)):
        check_units(one, other, (one.title, other.title))


def _check_products(one: Description, other: Description, use: Use) -> None:
    """A mean or a quantile is a forecast of the value. A spread or a probability is not."""
    both = (one.product, other.product)
    if one.product == other.product:
        return
    on_scale = all(each.startswith(_ON_SCALE) for each in both)
    may_meet = {
        "paired": on_scale and not all(each.startswith("quantile") for each in both),
        "saved": on_scale and "value" in both,
        "joined": False,
    }
    if not may_meet[use]:
        is_chance = "probability" in one.product + other.product
        cure = "verify a probability as Probabilities" if is_chance else "choose other variables"
        raise ValueError(
            f"{one.title} holds the product {one.product!r} and {other.title} {other.product!r}; "
            f"{cure} or, if both hold plain values, give {assume_advice(product='value')}"
        )


def _check_names(one: Description, other: Description) -> None:
    """Compare the first names that are of one kind, or else that are both in `_QUANTITIES`."""
    ours, theirs = _quantities(one), _quantities(other)
    pairs = [(key, key) for key in ours if key in theirs]
    pairs += [(a, b) for a in ours for b in theirs if {ours[a], theirs[b]} <= set(_QUANTITIES)]
    for a, b in pairs[:1]:
        if ours[a] != theirs[b]:
            first = one.claim(a, ours[a])._replace(keys=(a, b, *ours, *theirs))
            raise _conflict(one, first, other, other.claim(b, theirs[b]))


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


def _check_layers(one: Description, other: Description) -> None:
    if LAYERS not in one.attrs or LAYERS not in other.attrs:
        return
    # A user's array may be a selection of the levels that its attribute lists.
    sides = [
        (s.attrs, s.frame if isinstance(s.labels, xr.DataArray) else None) for s in (one, other)
    ]
    if found := different_layers(*sides):
        raise ValueError(
            f"the layers differ: {one.title} holds {found[0]} and {other.title} {found[1]}; "
            f"compare the same layer or, if that is meant, give {assume_advice({LAYERS: 'none'})}"
        )


def _check_levels(one: Description, other: Description) -> None:
    """A level among the attributes of either side, against any like it that the other states."""
    for side, opposite in ((one, other), (other, one)):
        for name, level in side.attribute_levels.items():
            for key, levels in _levels_like(name, opposite).items():
                # The attribute has no units, so Pa may meet hPa, and cm may meet m.
                same = np.isclose(levels[:, None], [level, level * 100, level / 100]).any(axis=1)
                if not same.all():
                    raise _conflict(side, _at(name, level), opposite, _at(key, levels[~same]))


def _at(name: Hashable, levels: Array | float) -> Claim:
    return Claim(levels, f"is at {name} {examples(np.ravel(levels))}", (name,))


def _levels_like(name: Hashable, field: Description) -> dict[Hashable, Array]:
    """The field's levels, in attributes or coordinates, that have this name or its meaning."""
    stated = {key: xr.Variable((), level) for key, level in field.attribute_levels.items()}
    return {
        key: coord.values.ravel()
        for key, coord in (stated | field.frame.coords).items()
        if key == name or role(key, coord) == (role(name) or "")
        if key in stated or is_level(field.frame, key) or role(key, coord) is None
        if coord.dtype.kind in "iuf" and coord.ndim < 2
    }


def _check_grib_level(one: Description, other: Description) -> None:
    """Where only one side is from GRIB, its kind of level has to suit the other's coordinate."""
    grib, plain = (one, other) if "kind of level" in one.claims else (other, one)
    if (claim := grib.claims.get("kind of level")) is None or "kind of level" in plain.claims:
        return
    is_aloft = claim.value is not None
    if is_aloft or grib.attrs["GRIB_typeOfLevel"] in _NEAR_THE_GROUND:
        unsuited = "height" if is_aloft else "pressure"
        if not _level_names(grib, unsuited) and (names := _level_names(plain, unsuited)):
            raise _conflict(grib, claim, plain, _at(names[0], plain.frame.coords[names[0]].values))


def _level_names(field: Description, kind: str) -> list[Hashable]:
    """Its coordinates that are levels of this kind. A `level` without units may be of any."""
    return [
        name
        for name, coord in field.frame.coords.items()
        if role(name, coord) == kind and (name != "level" or units_of(coord))
        if not coord.ndim or name in field.frame.sizes
    ]


def _check_unpacked(one: Description, other: Description) -> None:
    for side in (one, other):
        scale, offset = side.attrs.get("scale_factor", 1), side.attrs.get("add_offset", 0)
        is_whole = isinstance(side.labels, xr.DataArray) and side.labels.dtype.kind in "iu"
        if is_whole and (np.any(scale != 1) or np.any(offset != 0)):
            raise ValueError(
                f"{side.title} still holds packed integers; open its file with "
                "mask_and_scale=True, or pass its Dataset through xarray.decode_cf"
            )


def _check_methods(one: Description, other: Description) -> None:
    """Other methods over time. An instant may meet a short mean or total, or one of no length."""
    both, windows = one.methods | other.methods, one.windows + other.windows
    if not (one.methods and other.methods) or one.methods == other.methods:
        return
    if "point" in both:
        lasts = any(each.months or each.seconds > _LONGEST_INSTANT for each in windows)
        if not lasts and (windows or both.isdisjoint(("maximum", "minimum"))):
            return
    first, second = (
        "values at an instant"
        if side.methods == {"point"}
        else f"a {' and a '.join(sorted(side.methods))} over time"
        for side in (one, other)
    )
    window = next(iter(windows), None)
    if both == {"point", "sum"}:  # ECMWF's GRIB 1 marks its totals as instants.
        cure = assume_advice(window="sum since start")
    elif "point" in both and window and (window.months == 1 or window.seconds == DAY):
        cure = window_advice(window)
    else:
        cure = assume_advice(window="none")
    raise ValueError(
        f"{one.title} holds {first} and {other.title} {second}; compare like with like or, if one "
        f"of them says wrongly what it holds, give {cure}"
    )


def _check_joined_methods(one: Description, other: Description) -> None:
    """A run's first value is often marked as an instant, whatever the later ones are."""
    if {"point"} not in (one.methods, other.methods):
        _check_methods(one, other)
    elif all(s.methods and "cell_methods" in s.attrs and not s.windows for s in (one, other)):
        ours, theirs = (side.claim("cell_methods", side.methods) for side in (one, other))
        if ours.value != theirs.value:
            raise _conflict(one, ours, other, theirs)


def _check_grib_totals(one: Description, other: Description) -> None:
    """cfgrib, and NetCDF files made with it, say that values are totals but not since when."""
    for side, opposite in ((one, other), (other, one)):
        if side.attrs.get("GRIB_stepType") != "accum" or side.windows:
            continue
        is_run = _outruns_step(side, opposite)
        if opposite.windows or is_run:
            raise ValueError(
                f"{side.title} holds GRIB totals, but does not say over what time; state that, as "
                f"with {assume_advice(window='since start' if is_run else '1h')}. Most forecasts "
                "run 'since start', and their differences 'since previous'; ERA5 covers '1h', and "
                "ERA5-Land runs 'since 00:00'"
            )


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


_ALWAYS = ("paired", "joined", "saved")
# Each check, and the uses in which it is made.
_CHECKS: dict[Callable[[Description, Description], None], tuple[str, ...]] = {
    _check_names: _ALWAYS,
    _check_units: _ALWAYS,
    _check_layers: _ALWAYS,
    _check_levels: _ALWAYS,
    _check_claims: _ALWAYS,
    _check_grib_level: _ALWAYS,
    _check_unpacked: ("paired", "saved"),
    _check_methods: ("paired", "saved"),
    _check_joined_methods: ("joined",),
    _check_grib_totals: ("paired",),
}


def level_family(type_of_level: object) -> str | None:
    """What a GRIB kind of level is aloft, such as "isobaric". None for those near the ground.

    Producers put one quantity on several of the latter: 2 m temperature is at the surface, or not.
    """
    return found[0] if (found := _ALOFT.match(str(type_of_level))) else None
