"""Datasets, which get one calibration for each variable and results named `t2m_lower` and so on."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import xarray as xr

from fastuq._forecasts import Forecast
from fastuq._labels.attributes import fields_of

_REGION_FIELDS = ("lower", "upper", "included", "defined", "group_number")


def forecasts(forecast: Any) -> dict[Any, Any]:
    """Each variable's forecast, or nothing if `forecast` is no Dataset and holds none."""
    if isinstance(forecast, xr.Dataset):
        if not (fields := fields_of(forecast)):
            raise ValueError("forecast is a Dataset without variables")
        return fields
    return dict(forecast._variables or {}) if isinstance(forecast, Forecast) else {}


def regions(joined: Any) -> dict[str, xr.Dataset]:
    """The inverse of `join`, or nothing for the regions of one variable."""
    if not isinstance(joined, xr.Dataset) or "lower" in joined or "included" in joined:
        return {}
    parts = [str(name).rpartition("_") for name in joined.data_vars]
    found = {}
    for variable in (start for start, _, end in parts if end in ("lower", "included")):
        names = {f"{variable}_{end}": end for end in _REGION_FIELDS}
        names = {name: end for name, end in names.items() if name in joined}
        found[variable] = joined[list(names)].rename(names)
    return found


def join(results: Mapping[Any, xr.Dataset]) -> xr.Dataset:
    """One Dataset, with the attributes that all the results share."""
    renamed = [
        result.rename({name: f"{variable}_{name}" for name in result.data_vars})
        for variable, result in results.items()
    ]
    return xr.merge(renamed, join="exact", compat="no_conflicts", combine_attrs="drop_conflicts")
