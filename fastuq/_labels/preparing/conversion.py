"""Values in other units. Pint knows the factors, and is loaded only here."""

from __future__ import annotations

import functools
import re
from typing import TYPE_CHECKING

import xarray as xr

from fastuq._labels.preparing.combination import TERM, Combination
from fastuq._labels.units import factors, same_units, symbol, units_of
from fastuq._labels.unread import with_values
from fastuq._labels.windows import (
    end_offsets,
    stated_windows,
    window_coordinate,
    window_of,
    with_window,
)
from fastuq._labels.wording import assume_advice

if TYPE_CHECKING:
    import pint

_LEADING_NUMBER = re.compile(r"^\s*(\d+(?:\.\d+)?(?:e[-+]?\d+)?)(?:[\s*]+(?=\D)|$)", re.IGNORECASE)
_FAMILIES = (
    *("length", "area", "volume", "mass", "substance", "time", "frequency", "temperature"),
    *("velocity", "force", "pressure", "energy", "power"),
)
"""What units may measure to be converted."""
# Attributes that hold values in the old units.
_RANGES = ("valid_range", "valid_min", "valid_max", "actual_range", "GRIB_units")
_OF_A_METHOD = ("cell_methods", "GRIB_stepType")


def converted(data: xr.DataArray, units: str | None) -> xr.DataArray:
    """`data` in `units`, as lazy as it was. A kilogram of water on a square metre is a millimetre.

    A mean rate over windows of one length gives their totals, and totals give their mean rate.
    Raises ValueError if either side states no units, or if they measure different things.
    """
    own = units_of(data)
    if own is None or units is None:
        side = repr(data.name) if own is None else "the forecast"
        raise ValueError(
            f"cannot convert units, since {side} has no 'units' attribute; state them, as with "
            + assume_advice(units="K")
        )
    if same_units(own, units):
        return data
    difference = "difference" in str(data.attrs.get("units_metadata"))
    per_window, window = _over_window(data, own, units)
    scale, offset = _line(per_window, units, difference)
    step = Combination({}, xr.Variable(TERM, [scale]), xr.Variable((), False), offset=offset)
    values = step.apply(data.variable)
    values.attrs = {k: v for k, v in data.attrs.items() if k not in _RANGES} | {"units": units}
    result = with_values(data, values, data.coords)
    if window is None:
        return result
    result.attrs = {k: v for k, v in result.attrs.items() if k not in _OF_A_METHOD}
    return with_window(result, window)


def _over_window(data: xr.DataArray, own: str, units: str) -> tuple[str, xr.Variable | None]:
    """The units of rates as totals over their window, or of totals as rates, and that new window.

    If `units` do not ask for either, they are the data's `own`, with no new window.
    """
    window, extents = window_of(data), {w._replace(end=0) for w in stated_windows(data)}
    if window is None or len(extents) != 1 or not (power := window_power(own, units)):
        return own, None
    (extent,), (size, unit) = extents, _sized(own)
    needed, method = ("mean", "sum") if power == 1 else ("sum", "mean")
    if not extent.seconds or extent.method != needed:
        return own, None
    ends = end_offsets(window)
    return (
        f"{size * extent.seconds**power!r} {unit} s{power}",
        window_coordinate(method, ends.dims, extent.seconds, end=ends.values),
    )


def window_power(old: str | None, new: str | None) -> int:
    """The power of a window's length that it takes to convert values from `old` units to `new`.

    That is 1 from a rate to its total, -1 the other way, and else 0, as from knots to m/s.
    """
    if not (old and new) or same_units(old, new):
        return 0
    import pint

    try:
        ratio = _parsed(new, difference=True)[1] / _parsed(old, difference=True)[1]
    except pint.PintError:
        return 0
    return {1: 1, -1: -1}.get(ratio.dimensionality["[time]"], 0)


def _sized(units: str) -> tuple[float, str]:
    """The number with which some units begin, or else 1, and the rest."""
    number = _LEADING_NUMBER.match(units)
    return (float(number[1]), units[number.end() :]) if number else (1.0, units)


def converted_number(value: float, units: str, new: str, *, difference: bool = False) -> float:
    """One value in other units. A `difference` of temperatures has no offset."""
    scale, offset = (1, 0) if same_units(units, new) else _line(units, new, difference)
    return value * scale + offset


def _line(old: str, new: str, difference: bool) -> tuple[float, float]:
    """The scale and the offset that take a value from the `old` units to the `new`."""
    import pint

    problem = f"cannot convert {old!r} to {new!r}"
    registry = _registry()
    try:
        (size, unit), (new_size, new_unit) = (_parsed(units, difference) for units in (old, new))
        (held, apart), (new_held, new_apart) = _families(old), _families(new)
        if apart != new_apart:
            words = " or ".join(sorted({word for word, _ in apart ^ new_apart}))
            raise ValueError(f"{problem}: no fixed factor converts {words} to other units")
        if unit.dimensionless and held and new_held and held != new_held:
            raise ValueError(f"{problem}: they are ratios of different things")
        ratio = (unit / new_unit).dimensionality
        if ratio and (water := _water(unit, new_unit)) is not None:
            return size / new_size * float((water * unit).m_as(new_unit)), 0.0
        zero, far = (registry.Quantity(size * x, unit).m_as(new_unit) / new_size for x in (0, 1e6))
    except pint.DimensionalityError:
        cause = "they measure different things"
        if window_power(old, new):
            cause += ". A rate and a total convert only over a stated window of one length"
        raise ValueError(f"{problem}: {cause}") from None
    except pint.PintError as error:
        raise ValueError(f"{problem}: {error}") from None
    return float(f"{(far - zero) / 1e6:.15g}"), float(zero)


def _families(units: str) -> tuple[set[str], set[tuple[str, float]]]:
    """The `_FAMILIES` of the words in some units, and the other words with their powers.

    Those others, such as ppm and months, have to be the same on both sides. All angles are one.
    """
    registry, held, apart = _registry(), set(), set()
    listed = {registry.get_dimensionality(f"[{family}]"): family for family in _FAMILIES}
    for word, power in factors(_sized(units)[1]) or ():
        name = registry.get_name(symbol(word))
        family = listed.get(registry.get_dimensionality(name))
        if family and not name.endswith(("month", "year")):
            held.add(family)
        elif name != "percent":
            apart.add(("angles" if name in ("degree", "radian") else name, power))
    return held, apart


def _water(unit: pint.Unit, new_unit: pint.Unit) -> pint.Quantity[float] | None:
    """The density of water or its inverse, for a mass on an area and a depth."""
    density = _registry().Quantity(1000.0, "kg / m ** 3")
    for mass, depth, factor in ((unit, new_unit, 1 / density), (new_unit, unit, density)):
        if (
            depth.dimensionality["[length]"] == 1
            and (mass / depth).dimensionality == density.dimensionality
        ):
            return factor
    return None


def _parsed(units: str, difference: bool) -> tuple[float, pint.Unit]:
    """A number and a unit. Pint does not read CF's `m s-1`, so it is given one word at a time."""
    registry, (size, units) = _registry(), _sized(units)
    parts = factors(units) if units else ()
    if parts is None:
        raise ValueError(f"cannot convert the units {units!r}: they are no product of known units")
    alone = len(parts) == 1 and parts[0][1] == 1 and not difference
    unit = registry.Unit("")
    for word, exponent in parts:
        name = symbol(word)
        name = f"delta_{name}" if name in ("degC", "degF") and not alone else name
        unit = registry.Unit(name) if alone else unit * registry.Unit(name) ** exponent
    return size, unit


@functools.cache
def _registry() -> pint.UnitRegistry[float]:
    import pint

    return pint.UnitRegistry()
