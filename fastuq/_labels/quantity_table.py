"""What each kind of variable can be: its bounds, whether it is circular, and its missing markers.

Reading, fits and intervals all ask `quantity_of`. Attributes outlive arithmetic, so a field that is
called rain may hold anomalies. The bounds are therefore never used to score, and a fit first
checks them against its observations.
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._base.messages import advice
from fastuq._engine.order_statistics import scan
from fastuq._labels.units import same_units

_Key = TypeVar("_Key")

_NINES = (-99.9, -999.0, -999.9, -9999.0, -9999.9, -99999.0, 999.0, 999.9, 9999.0, 9999.9, 99999.0)
# The last is netCDF's default fill value, and the others are how tables round it.
_HUGE_MARKERS = (1e20, 9.969e36, 9.96921e36, 9.969209968386869e36)


class QuantityKind(NamedTuple):
    """One row of the table. The first three fields say how a variable is recognised."""

    standard_names: str = ""
    """A regular expression for the whole CF standard name."""
    grib_names: str = ""
    """One for the whole GRIB short name."""
    units: tuple[str, ...] = ()
    """Units that suggest this quantity, where no name is known."""
    lower: float | None = None
    upper: float | None = None
    is_share: bool = False
    """Whether `upper` is the whole of something, and so depends on the units."""
    is_likely: bool = False
    """Whether other quantities, without these bounds, are often given in the same units."""
    is_unbounded: bool = False
    """Whether it is known to have no bound near its values, so that a fit need not look."""
    circular: bool = False
    least: float = -1.0
    greatest: float = math.inf
    """A marker outside `least` to `greatest` cannot be a real value, in any usual units."""
    plausible: tuple[tuple[str, float, float], ...] = ()
    """For some units, the open range in which a threshold without units can be meant."""

    @property
    def markers(self) -> tuple[float, ...]:
        """The numbers that can only mean "missing"."""
        return (
            *(nines for nines in _NINES if not self.least <= nines <= self.greatest),
            *_HUGE_MARKERS,
        )


UNKNOWN = QuantityKind(least=-1000)
_DIRECTION = QuantityKind(
    r".*_(from|to)_direction.*|.*azimuth_angle|platform_(course|orientation)",
    r"wdir|10wdir|mwd|mdww|mdts|dwi|wvdir|swdir|dirpw",
    is_unbounded=True,
    circular=True,
    least=-360,
    greatest=360,
)
PRECIPITATION = QuantityKind(
    r"\w*(precipitation|rainfall|snowfall)_(amount|flux|rate|thickness)",
    r"tp|cp|lsp|sf|tprate|prate|cprat|acpcp|ncpcp|apcp",
    lower=0,
    greatest=9000,
    plausible=(
        ("m", -1, 1),
        ("m s-1", -1e-4, 1e-4),
        ("kg m-2 s-1", -0.1, 0.1),
        ("mm/s", -0.1, 0.1),
    ),
)
_TABLE = (
    _DIRECTION,
    PRECIPITATION,
    # Snow on the ground, and any other water
    QuantityKind(
        r"\w*surface_snow_(amount|flux|rate|thickness)",
        r"sd|sde|sdwe",
        ("mm", "mm h-1", "mm d-1", "mm s-1", "kg m-2", "kg m-2 s-1", "in", "inch"),
        lower=0,
        greatest=9000,
        plausible=PRECIPITATION.plausible[2:],
    ),
    # River flow
    QuantityKind(
        r"river_discharge|water_volume_transport_in_river_channel",
        r"dis\d*|avg_dis",
        ("m3 s-1", "ft3 s-1", "cfs"),
        lower=0,
    ),
    # Speeds and wave heights
    QuantityKind(
        r"wind_speed(_of_gust)?|sea_water_speed|sea_surface_\w*wave_significant_height",
        r"ws|\d+si|gust|i?10fg\d*|swh|shww|shts",
        lower=0,
        greatest=900,
    ),
    # Visibility, and the energy of convection
    QuantityKind(
        r"visibility_in_air|atmosphere_convective_available_potential_energy", r"vis|cape", lower=0
    ),
    # Cloud cover, sea ice cover and relative humidity
    QuantityKind(
        r"\w*cloud_area_fraction\w*|sea_ice_area_fraction|relative_humidity",
        r"[tlmh]cc|ci|siconc|2?r",
        ("okta", "oktas"),
        lower=0,
        is_share=True,
        greatest=900,
    ),
    # Temperature
    QuantityKind(
        r"\w*temperature(_anomaly)?",
        r"2?t|2d|skt|sst|stl\d|m[xn]2t\d*|tm(ax|in)",
        ("K", "degC", "degF"),
        is_unbounded=True,
        greatest=900,
        plausible=(("K", 100, math.inf), ("degC", -150, 150), ("degF", -200, 200)),
    ),
    # Pressure near the ground, and any other. A difference in Pa can be -999.
    QuantityKind(
        r"surface_air_pressure|air_pressure_at_(mean_)?sea_level",
        r"msl|prmsl|sp",
        is_unbounded=True,
        least=-2e4,
        plausible=(("Pa", 2000, math.inf), ("hPa", -math.inf, 2000)),
    ),
    QuantityKind(r"\w*air_pressure\w*", r"pres", ("Pa",), is_unbounded=True, least=-2e4),
    QuantityKind(
        units=("hPa",),
        is_unbounded=True,
        least=-200,
        greatest=2000,
        plausible=(("hPa", -math.inf, 2000),),
    ),
    # Components of the wind
    QuantityKind(
        r"([xy]|(east|north)ward)_wind", r"\d*[uv]", is_unbounded=True, least=-200, greatest=900
    ),
    # Heights, geopotential and energy, which can be any negative number
    QuantityKind(
        r"geopotential|\w*(altitude|height_above\w*|depth\w*)",
        r"z",
        ("m2 s-2", "J m-2", "W s m-2"),
        least=-math.inf,
    ),
    # A speed or a component, and a share or a relative change
    QuantityKind(
        units=("m s-1", "knot", "km h-1", "mph"), lower=0, is_likely=True, least=-200, greatest=900
    ),
    QuantityKind(units=("%",), lower=0, is_share=True, is_likely=True, least=-100),
)
_WHOLES = {"1": 1.0, "%": 100.0, "okta": 8.0, "oktas": 8.0}
_PRECIPITATION_WORDS = re.compile(r"([a-z]+[ _])?(precip(itation)?|rain(fall)?)([ _]amount)?", re.I)
_DIRECTION_WORDS = re.compile(r"\b(direction|azimuth|bearing|heading|degrees? true)\b", re.I)


def quantity_of(attrs: Mapping[_Key, object]) -> QuantityKind:
    """The row for a variable's attributes: by its standard name, else its GRIB name, else its
    units. A variable that no row matches is `UNKNOWN`."""
    stated = {str(key): value for key, value in attrs.items()}
    keys = ("standard_name", "GRIB_shortName", "long_name", "units")
    return _looked_up(*(str(stated.get(key) or "").strip() for key in keys))


@functools.lru_cache(maxsize=256)
def _looked_up(standard_name: str, grib_name: str, long_name: str, units: str) -> QuantityKind:
    is_angle = (units or "degree").lower().startswith(("deg", "rad", "°"))
    rows = [
        *(row for row in _TABLE if re.fullmatch(row.standard_names, standard_name or " ")),
        *(row for row in _TABLE if re.fullmatch(row.grib_names, grib_name or " ")),
        # ERA5 gives its rain in m, with no standard name.
        *([PRECIPITATION] if _PRECIPITATION_WORDS.fullmatch(long_name) else []),
        *(row for row in _TABLE if units and any(same_units(units, own) for own in row.units)),
    ]
    if _DIRECTION_WORDS.search(f"{standard_name} {long_name} {units}".replace("_", " ")):
        rows.append(_DIRECTION)
    found = next((row for row in rows if is_angle or not row.circular), UNKNOWN)
    if found.is_share:  # CF lets a fraction go without units.
        whole = next(
            (size for name, size in _WHOLES.items() if same_units(units or "1", name)), None
        )
        return found._replace(upper=whole)
    return found


def is_marker(values: Array, markers: Sequence[float]) -> Array:
    """Where values equal a marker in float32, which forgives the rounding of text and of casts."""
    with np.errstate(over="ignore"):
        return np.isin(values.astype(np.float32, copy=False), np.array(markers, np.float32))


def may_hold_marker(values: Array, markers: Sequence[float]) -> bool:
    """A quick test that spares most arrays `is_marker`."""
    return bool(markers_between(markers, *scan(values)[:2]))


def markers_between(markers: Sequence[float], lowest: float, highest: float) -> list[float]:
    """Those in a range, give or take float32's rounding."""
    return [m for m in markers if lowest <= m + 1e-6 * abs(m) and m - 1e-6 * abs(m) <= highest]


def is_direction(field: object) -> bool:
    """Whether a field's attributes say that it is a direction or another angle that wraps."""
    return isinstance(field, xr.DataArray | xr.Variable) and quantity_of(field.attrs).circular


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
