"""What the diagnostics need from each forecast and its observation."""

from __future__ import annotations

import operator
from typing import SupportsIndex

import xarray as xr

from fastuq._arguments import ArrayInput
from fastuq._forecasts import Forecast
from fastuq._verbs import pointwise
from fastuq._verbs.request import Request, checked
from fastuq.diagnostics._cases import Cases


def at_each_point(
    function: pointwise.ViewFunction,
    forecast: Forecast,
    obs: ArrayInput,
    threads: int | None,
    *,
    engine_only: bool = False,
) -> tuple[list[xr.Variable], Cases, xr.DataArray | None]:
    """The function's fields, their dimensions, and the array that has their units."""
    if obs is None:
        raise TypeError("obs must be an array of numbers, not None")
    request = Request((checked(forecast, "forecast"),), obs=obs)
    if request.by_variable() is not None:
        raise TypeError("diagnostics take one variable at a time; select it from the Dataset")
    found = pointwise.at_each_point(function, request, threads, engine_only=engine_only)
    if found.frame is None:
        cases = Cases.numbered(found.shape)._replace(pandas=forecast._pandas)
    else:
        cases = Cases(found.frame, True)
    return [cases.field(field) for field in found.fields], cases, found.source


def as_count(value: SupportsIndex, name: str, least: int = 1) -> int:
    """A whole number from `least` up."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if operator.index(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return operator.index(value)
