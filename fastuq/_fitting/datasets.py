"""Datasets, which get one model for each variable and results named `t2m_lower` and so on."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping
from typing import TypeVar, overload

import xarray as xr

from fastuq._labels.attributes import fields_of
from fastuq._scores.forecasts import Forecast, variable_of

_T = TypeVar("_T")


@overload
def forecasts(forecast: Forecast) -> Mapping[Hashable, Forecast]: ...
@overload
def forecasts(forecast: object) -> Mapping[Hashable, Forecast | xr.DataArray]: ...
def forecasts(forecast: object) -> Mapping[Hashable, Forecast | xr.DataArray]:
    """Each variable's forecast, or nothing if `forecast` is no Dataset and holds none."""
    if isinstance(forecast, xr.Dataset):
        if not (fields := fields_of(forecast)):
            raise ValueError("forecast is a Dataset without variables")
        return dict(fields)
    return dict(forecast._variables or {}) if isinstance(forecast, Forecast) else {}


def observed(obs: _T, variable: Hashable, variables: Collection[Hashable]) -> _T | xr.DataArray:
    """The observations of one of a Dataset's variables."""
    if len(variables) > 1 and isinstance(obs, xr.DataArray) and obs.name in variables:
        raise ValueError(
            f"obs is the one variable {obs.name!r}, but the forecast has {list(variables)}; select "
            "that variable, or pass a Dataset of observations"
        )
    return variable_of(obs, variable, "obs")


def prefixed(result: xr.Dataset, variable: Hashable) -> xr.Dataset:
    """One variable's result, with its fields named as they are beside other variables'."""
    return result.rename({name: f"{variable}_{name}" for name in result.data_vars})


def join(results: Mapping[Hashable, xr.Dataset]) -> xr.Dataset:
    """One Dataset, with the attributes that all the results share."""
    renamed = [prefixed(result, variable) for variable, result in results.items()]
    return xr.merge(renamed, join="exact", compat="no_conflicts", combine_attrs="drop_conflicts")
