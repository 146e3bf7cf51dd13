"""Whether two fields hold the same quantity, as far as their attributes tell."""

from __future__ import annotations

import xarray as xr

from fastuq._labels.units import check_units


def check_quantity(
    first: xr.DataArray | xr.Variable,
    second: xr.DataArray | xr.Variable,
    names: tuple[str, str] = ("forecast", "obs"),
) -> None:
    """Raise a ValueError if two fields that are to be compared state different units."""
    check_units(first, second, names)
