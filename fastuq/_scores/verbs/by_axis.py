"""Lay out arrays without labels, whose dimensions are axis numbers. Everything here is a view."""

from __future__ import annotations

import functools
from types import EllipsisType

import numpy as np

from fastuq._base.arrays import Array
from fastuq._labels.arguments import (
    LABELLED,
    PandasLabels,
    WeightsInput,
    as_axis,
    as_data,
    joint_labels,
    joint_precision,
    pandas_labels,
    precision,
    refuse_crossed,
)
from fastuq._scores.compute.call_checks import check_distinct
from fastuq._scores.compute.distribution import Distribution
from fastuq._scores.forecasts import Forecast
from fastuq._scores.forecasts.forecast import weights_on_axis
from fastuq._scores.verbs.request import Inputs, Request

_Layout = tuple[int, int | None, int | None, tuple[int, ...]]
"""The number of axes, and which hold the models, the members and the components."""
_Shapes = tuple[tuple[int, ...], tuple[int, ...]]
"""The shapes of the points and of the components."""


def arrange(request: Request) -> tuple[Inputs, tuple[int, ...]]:
    """The inputs, and the shape of the result."""
    width = len(request.vector_dims) or 1
    parts, shapes, single = [], {}, None
    labels: PandasLabels = ()
    for position, forecast in enumerate(request.forecasts):
        layout = _layout_of(forecast, request)
        parts.append(_part(forecast, layout, width))
        shapes[request.name(position)] = _split(forecast._shape, layout, width)
        single = joint_precision(single, forecast._single)
        labels = joint_labels(forecast._pandas, labels, request.name(position))
    of_forecast, fields = next(iter(shapes.values())), []
    named = () if request.obs is None else (("obs", request.obs),)
    for name, given in (*named, *request.extras.items()) if request.extras else named:
        field = as_data(given, name, halves=request.engine_reads_obs)
        if labels:
            pandas_labels(given, labels, name)
        single = joint_precision(single, precision(given, field))
        fields.append(field := _observations(field, layout, width, of_forecast, name))
        shapes[name] = field.shape[: -2 - width], field.shape[-width:]
    obs, weights, gamma = fields.pop(0) if named else None, None, None
    if request.gamma is not None:
        gamma = _unlabelled(request.gamma, "gamma")
        shapes["gamma"] = gamma.shape, (1,) * width
        gamma = gamma[(..., *[None] * (2 + width))]
    shape = _result_shape(shapes, bool(request.vector_dims))
    if request.weights is not None:
        pandas_labels(request.weights, labels, "weights")
        weights = _model_weights(request, layout, shape, width)
    return Inputs(parts, obs, weights, gamma, width, bool(single), 0, tuple(fields)), shape


def _layout_of(forecast: Forecast, request: Request) -> _Layout:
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
    own_ndim: int, layout: _Layout, width: int
) -> tuple[tuple[EllipsisType | None, ...], tuple[int, ...]]:
    """An index and then a transposition, which give an array the axes of `Inputs`."""
    ndim, model, member, vector = layout
    core = [model, member, *(vector or [None] * width)]
    fresh = iter(range(ndim, ndim + len(core)))
    order = [axis for axis in range(ndim) if axis not in core]
    order += [next(fresh) if axis is None else axis for axis in core]
    return (*[None] * (ndim - own_ndim), ..., *[None] * core.count(None)), tuple(order)


def _laid_out(array: Array, layout: _Layout, width: int) -> Array:
    index, order = _reordering(array.ndim, layout, width)
    return array[index].transpose(order)


@functools.lru_cache(maxsize=256)
def _split(shape: tuple[int, ...], layout: _Layout, width: int) -> _Shapes:
    _, model, member, vector = layout
    points = tuple(n for axis, n in enumerate(shape) if axis not in (model, member, *vector))
    return points, tuple(shape[axis] for axis in vector) or (1,) * width


def _part(forecast: Forecast, layout: _Layout, width: int) -> Distribution:
    arrays = tuple([_laid_out(array, layout, width) for array in forecast._arrays()])
    weights = forecast.weights
    if weights is not None:
        weights = _same_for_components(_laid_out(weights, layout, width), width)
    return Distribution(forecast._blueprint, arrays, weights)


def _same_for_components(weights: Array, width: int) -> Array:
    if weights.shape[-width:] != (1,) * width:
        raise ValueError(
            "weights must not vary along vector_dims: one weight is for a whole vector"
        )
    return weights


def _observations(obs: Array, layout: _Layout, width: int, shapes: _Shapes, name: str) -> Array:
    """They are shaped like the forecast without its members and models, or with one member."""
    ndim, model, member, vector = layout
    is_one_member = obs.ndim == ndim and member is not None and obs.shape[member] == 1
    if is_one_member and _split(obs.shape, layout, width) == shapes:
        return _laid_out(obs, layout, width)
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


def _unlabelled(value: object, name: str) -> Array:
    data = as_data(value, name)
    return data.data if isinstance(data, LABELLED) else data


def _result_shape(shapes: dict[str, _Shapes], vector: bool) -> tuple[int, ...]:
    if len(alike := set(shapes.values())) == 1:
        return alike.pop()[0]
    try:
        if vector:
            np.broadcast_shapes(*(components for _, components in shapes.values()))
        distinct = {points for points, _ in shapes.values()} - {()}
        if len(distinct) == 1:
            return distinct.pop()
        shape = np.broadcast_shapes(*distinct)
    except ValueError:
        listed = ", ".join(
            f"{name} {points}" + (f" with components {components}" if vector else "")
            for name, (points, components) in shapes.items()
        )
        raise ValueError(
            f"the shapes do not broadcast, once member and model axes are set aside: {listed}; "
            "check dim, and the order of the axes"
        ) from None
    refuse_crossed({name: points for name, (points, _) in shapes.items() if name != "gamma"})
    return shape


def _model_weights(request: Request, layout: _Layout, shape: tuple[int, ...], width: int) -> Array:
    if request.listed:
        weights = _listed_weights(request.weights, len(request.forecasts), shape)
        return _laid_out(weights, (weights.ndim, 0, None, ()), width)
    ndim, model, member, _ = layout
    assert model is not None
    weights, full = as_data(request.weights, "weights"), list(request.forecasts[0]._shape)
    if member is not None:
        full[member] = 1
        if 1 < weights.ndim < ndim:  # Shaped like the forecast without its member axis.
            weights = weights[(*[None] * (ndim - 1 - weights.ndim), ...)]
            weights = weights[(*[slice(None)] * member, None)]
    weights = weights_on_axis(weights, tuple(full), model)
    return _same_for_components(_laid_out(weights, layout, width), width)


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
