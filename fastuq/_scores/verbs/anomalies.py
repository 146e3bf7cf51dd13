"""Anomalies: each model less its own mean over members and init times, and so without its bias.

`centred` does this for arrays. The command streams the same sums in a first pass.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Hashable
from typing import cast

import numpy as np
import xarray as xr

from fastuq._base.arrays import Array
from fastuq._labels.arguments import as_dim
from fastuq._labels.frame import Frame
from fastuq._labels.times import time_names
from fastuq._scores.forecasts.forecast import Blueprint, Forecast
from fastuq._scores.verbs.request import Request, sizes_of

ATTRIBUTE = {"anomalies": "from each model's own mean over members and starts"}
"""What marks the fields that were computed from anomalies."""
Subtract = Callable[[Forecast, int, Hashable | None], Array | xr.DataArray]
"""Gives the forecast's array at a position, less its mean over the members and this dimension."""


def location(blueprint: Blueprint) -> int | None:
    """The position of the one parameter that moves with the whole distribution, if there is one."""
    moving = [n for n, each in enumerate(blueprint.parameters) if each.units == "quantity"]
    return moving[0] if blueprint.inner is None and len(moving) == 1 else None


def start_dim(frame: Frame) -> Hashable | None:
    """The dimension of the init times, or else that of the valid times, if it holds several."""
    names = time_names(frame)
    name = names.valid if names.start is None else names.start
    if name is None:
        return "time" if frame.sizes.get("time", 0) > 1 else None
    coord = frame.coords[name]
    return coord.dims[0] if coord.ndim == 1 and coord.size > 1 else None


def member_sums(values: Array, weights: Array | None, axes: tuple[int, ...]) -> tuple[Array, Array]:
    """Σ w·x and Σ w of the finite values, in float64. The `axes` stay, with length 1."""
    if weights is None and type(values) is np.ndarray and values.size:
        with np.errstate(invalid="ignore"):
            total = values.sum(axes, np.float64, keepdims=True)
        if np.isfinite(total).all():
            return total, np.full(total.shape, values.size / total.size)
    used = np.isfinite(values)
    shares = used if weights is None else np.where(used & (weights > 0), weights, np.float64(0))
    terms = np.where(used, values, 0)
    terms = terms if weights is None else terms * shares
    total, weight = (each.sum(axes, np.float64, keepdims=True) for each in (terms, shares))
    return total, weight


def member_mean(values: Array, weights: Array | None, axes: tuple[int, ...]) -> Array:
    """The ratio of the `member_sums`, which is NaN where there is no value."""
    total, weight = member_sums(values, weights, axes)
    return total / np.where(weight > 0, weight, np.nan)


def centred(request: Request, starts: Hashable, subtract: Subtract | None = None) -> Request:
    """The request with anomalies for forecasts.

    `starts` is the dimension of the init times, or True to find it. A command passes its own
    `subtract`, which finds the mean without holding the forecast.
    """
    if (requests := request.by_variable()) is None:
        dims = [_starts_of(forecast, starts) for forecast in request.forecasts]
        _check_starts(request, starts, dims[0])
        shift = functools.partial(_shifted, subtract or _less_mean)
        return request._replace(forecasts=list(map(shift, request.forecasts, dims)))
    done = {name: centred(each, starts) for name, each in requests.items()}
    forecasts = [copy.copy(forecast) for forecast in request.forecasts]
    for position, forecast in enumerate(forecasts):
        forecast._variables = {name: each.forecasts[position] for name, each in done.items()}
    return request._replace(forecasts=forecasts)


def _starts_of(forecast: Forecast, starts: Hashable) -> Hashable | None:
    """None for a forecast that is the same at every init time, as a climatology is."""
    if not forecast._labelled:
        constant = len(forecast._shape) == (forecast.dim is not None)
        return None if starts is True or constant else forecast._resolve(starts)
    found = starts if starts in forecast._sizes else start_dim(forecast._frame())
    if found is None and starts is True and time_names(forecast._frame()).valid is not None:
        raise ValueError(_NO_STARTS)
    return found


def _check_starts(request: Request, starts: Hashable, dim: Hashable | None) -> None:
    """`dim` is what `_starts_of` found in the first model, to which the others are matched."""
    leader = request.forecasts[0]
    if starts is not True and leader._labelled:
        as_dim(starts, leader._sizes, "anomalies")
    model = None if request.dim is None else leader._resolve(request.dim)
    if dim is not None and dim in (leader.dim, model):
        raise ValueError(f"anomalies needs the starts, but {dim!r} holds the members or the models")
    if sizes_of(leader).get(dim, 0) < 2:
        raise ValueError(_NO_STARTS)


_NO_STARTS = (
    "anomalies takes each model's mean over its starts, but the forecast has no dimension of "
    "several starts; if it has one, give its name or axis number as anomalies="
)


def _shifted(subtract: Subtract, forecast: Forecast, starts: Hashable | None) -> Forecast:
    blueprint = forecast._blueprint
    if (position := location(blueprint)) is None:
        raise ValueError(f"anomalies cannot shift a {blueprint.kind} forecast")
    shifted, anomaly = copy.copy(forecast), subtract(forecast, position, starts)
    if isinstance(anomaly, xr.DataArray):  # A rule's bound of 1 degC is now one of 1 K.
        anomaly = anomaly.assign_attrs(units_metadata="temperature: difference")
    setattr(shifted, blueprint.parameters[position].name, anomaly)
    return shifted


def _less_mean(forecast: Forecast, position: int, starts: Hashable | None) -> Array | xr.DataArray:
    held, weights, dims = forecast._arrays()[position], forecast.weights, tuple(sizes_of(forecast))
    axes = tuple(dims.index(dim) for dim in (starts, forecast.dim) if dim is not None)
    dtype = np.float32 if forecast._single else np.float64
    if not isinstance(held, xr.DataArray):
        values = held[(None,) * (len(dims) - held.ndim)]
        return cast(Array, values - member_mean(values, weights, axes).astype(dtype))
    values = held.variable.set_dims(dims).data
    weights = None if weights is None else weights.variable.set_dims(dims).data
    anomaly = xr.Variable(dims, values - member_mean(values, weights, axes).astype(dtype))
    anomaly = anomaly.squeeze([d for d in dims if d not in held.dims and anomaly.sizes[d] < 2])
    labelled = xr.DataArray(anomaly.data, held.coords, anomaly.dims, held.name, held.attrs)
    labelled.encoding = held.encoding
    return labelled
