"""Lay out arrays without labels, whose dimensions are axis numbers. Everything here is a view."""

from __future__ import annotations

import functools
from types import EllipsisType
from typing import cast

import numpy as np

from fastuq._base.arrays import Array
from fastuq._labels.arguments import (
    LABELLED,
    PandasLabels,
    WeightsInput,
    as_axis,
    as_data,
    joint_labels,
    pandas_labels,
    refuse_crossed,
)
from fastuq._scores.compute.call import check_distinct
from fastuq._scores.forecasts import Forecast
from fastuq._scores.forecasts.forecast import weights_on_axis
from fastuq._scores.verbs.layout import Arranged
from fastuq._scores.verbs.request import GAMMA, WEIGHTS, Request

_Axes = tuple[int, int | None, int | None, tuple[int, ...]]
"""The number of an array's axes, and which hold the models, the members and the components."""
_Shapes = tuple[tuple[int, ...], tuple[int, ...]]
"""The shapes of the points and of the components."""


def arrange(request: Request) -> Arranged:
    width = len(request.vector_dims) or 1
    forecasts, others, shapes = [], {}, {}
    labels: PandasLabels = ()
    for position, forecast in enumerate(request.forecasts):
        axes, name, own = _axes_of(forecast, request), request.name(position), forecast._arrays()
        own = own if forecast.weights is None else [*own, forecast.weights]
        forecasts.append([_laid_out(array, axes, width) for array in own])
        shapes[name] = _split(forecast._shape, axes, width)
        labels = joint_labels(forecast._pandas, labels, name)
    of_forecast = next(iter(shapes.values()))
    for name, given in request.fields().items():
        field = _unlabelled(given, name, request.engine_reads_obs)
        if labels:
            pandas_labels(given, labels, name)
        others[name] = field = _observations(field, axes, width, of_forecast, name)
        shapes[name] = field.shape[: -2 - width], field.shape[-width:]
    if request.gamma is not None:
        pandas_labels(request.gamma, labels, GAMMA)
        gamma = _unlabelled(request.gamma, GAMMA)
        others[GAMMA] = gamma[(..., *[None] * (2 + width))]
        shapes[GAMMA] = gamma.shape, (1,) * width
    shape = _result_shape(tuple(shapes.items()), bool(request.vector_dims))
    if request.weights is not None:
        for entry in (
            request.weights if isinstance(request.weights, list | tuple) else [request.weights]
        ):
            pandas_labels(entry, labels, WEIGHTS)
        others[WEIGHTS] = _model_weights(request, axes, shape, width)
    return Arranged.of(request, forecasts, others, shape)


def _axes_of(forecast: Forecast, request: Request) -> _Axes:
    ndim, member = len(forecast._shape), forecast.dim
    if request.dim is None and not request.vector_dims:
        return ndim, None, member, ()
    if not ndim and request.dim is None and len(request.forecasts) > 1:
        return 0, None, None, ()  # Single numbers stand for every component.
    model = None if request.dim is None else as_axis(request.dim, ndim, "dim")
    vector = tuple(as_axis(axis, ndim, "vector_dims") for axis in request.vector_dims)
    check_distinct(member, model, vector)
    return ndim, model, member, vector


@functools.lru_cache(maxsize=256)
def _reordering(
    own_ndim: int, axes: _Axes, width: int
) -> tuple[tuple[EllipsisType | None, ...], tuple[int, ...]]:
    """An index and then a transposition, which give an array the axes of the core."""
    ndim, model, member, vector = axes
    core = [model, member, *(vector or [None] * width)]
    fresh = iter(range(ndim, ndim + len(core)))
    order = [axis for axis in range(ndim) if axis not in core]
    order += [next(fresh) if axis is None else axis for axis in core]
    return (*[None] * (ndim - own_ndim), ..., *[None] * core.count(None)), tuple(order)


def _laid_out(array: Array, axes: _Axes, width: int) -> Array:
    index, order = _reordering(array.ndim, axes, width)
    return array[index].transpose(order)


@functools.lru_cache(maxsize=256)
def _split(shape: tuple[int, ...], axes: _Axes, width: int) -> _Shapes:
    _, model, member, vector = axes
    points = tuple(n for axis, n in enumerate(shape) if axis not in (model, member, *vector))
    return points, tuple(shape[axis] for axis in vector) or (1,) * width


def _observations(obs: Array, axes: _Axes, width: int, shapes: _Shapes, name: str) -> Array:
    """They are shaped like the forecast without its members and models, or with one member."""
    ndim, model, member, vector = axes
    is_one_member = obs.ndim == ndim and member is not None and obs.shape[member] == 1
    if is_one_member and _split(obs.shape, axes, width) == shapes:
        return _laid_out(obs, axes, width)
    if not vector:
        points = shapes[0]
        is_off_by_one = obs.ndim != len(points) and obs.size > 1
        if is_off_by_one and (obs.shape == (*points, 1) or points == (*obs.shape, 1)):
            raise ValueError(
                f"{name} has shape {obs.shape} and the forecast's points {points}, which would "
                "pair each entry with every point; drop the last axis of length 1"
            )
        return obs[..., None, None, None]
    lacking = [axis for axis in (member, model) if axis is not None]
    own = ndim - len(lacking)
    extra = max(obs.ndim - own, 0)
    shifted = tuple(extra + axis - sum(axis > each for each in lacking) for axis in vector)
    return _laid_out(obs, (own + extra, None, None, shifted), width)


def _unlabelled(value: object, name: str, halves: bool = False) -> Array:
    data = as_data(value, name, halves=halves)
    return data if isinstance(data, np.ndarray) or not isinstance(data, LABELLED) else data.data


@functools.lru_cache(maxsize=256)
def _result_shape(shapes: tuple[tuple[str, _Shapes], ...], vector: bool) -> tuple[int, ...]:
    try:
        np.broadcast_shapes(*(components for _, (_, components) in shapes))
        shape = np.broadcast_shapes(*(points for _, (points, _) in shapes))
    except ValueError:
        listed = ", ".join(
            f"{name} {points}" + (f" with components {components}" if vector else "")
            for name, (points, components) in shapes
        )
        raise ValueError(
            f"the shapes do not broadcast, once member and model axes are set aside: {listed}; "
            "check dim, and the order of the axes"
        ) from None
    refuse_crossed({name: points for name, (points, _) in shapes if name != GAMMA})
    return shape


def _model_weights(request: Request, axes: _Axes, shape: tuple[int, ...], width: int) -> Array:
    if request.listed:
        weights = _listed_weights(request.weights, len(request.forecasts), shape)
        return _laid_out(weights, (weights.ndim, 0, None, ()), width)
    ndim, model, member, _ = axes
    assert model is not None
    weights, full = cast(Array, as_data(request.weights, WEIGHTS)), [*request.forecasts[0]._shape]
    if member is not None:
        full[member] = 1
        if 1 < weights.ndim < ndim:  # Shaped like the forecast without its member axis.
            weights = weights[(*[None] * (ndim - 1 - weights.ndim), ...)]
            weights = weights[(*[slice(None)] * member, None)]
    weights = weights_on_axis(weights, tuple(full), model)
    return _laid_out(weights, axes, width)


def _listed_weights(given: WeightsInput, models: int, shape: tuple[int, ...]) -> Array:
    """One entry for each model of a list, each a number or an array that broadcasts."""
    if isinstance(given, list | tuple) and given:
        entries = [_unlabelled(entry, "weights") for entry in given]
        try:
            given = np.stack(np.broadcast_arrays(*entries))  # Dask arrays stay lazy.
        except ValueError:
            shapes = [entry.shape for entry in entries]
            raise ValueError(f"the weights' shapes {shapes} do not broadcast together") from None
    weights = _unlabelled(given, "weights")
    if 1 < weights.ndim <= len(shape):
        weights = weights[(slice(None), *[None] * (len(shape) + 1 - weights.ndim))]
    return weights_on_axis(weights, (models, *shape), 0)
