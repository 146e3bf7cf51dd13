"""Lay out labelled arrays for a verb: `bind` them, then order their axes by name."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np
import xarray as xr

from fastuq._labels.align import match
from fastuq._labels.arguments import (
    LABELLED,
    WeightsInput,
    as_data,
    as_dim,
    joint_precision,
    labelled_like,
    precision,
)
from fastuq._labels.dropping import check_alike, without_dims
from fastuq._labels.frame import Frame, describe_sizes
from fastuq._labels.matcher import LOOKUP, MODEL, TRUTH
from fastuq._run.bind import MEMBER, Bound, BoundForecast, bind
from fastuq._run.climatology import PAST_DAY, past_observations
from fastuq._run.inputs import Input, Operand
from fastuq._scores.compute.call_checks import check_distinct
from fastuq._scores.compute.distribution import Distribution
from fastuq._scores.forecasts.forecast import weights_on_dim
from fastuq._scores.verbs.request import LEVELS, PAST, Inputs, Request

# Private names, for the axes that an input lacks.
_MODEL, _COMPONENT = "(model)", "(component)"
_ONE_EACH = "weights needs one entry for each of the {} models"


class Arranged(NamedTuple):
    """A request's arrays in the layout of the core, unread."""

    inputs: Inputs
    bound: Bound
    """Its frame has the dimensions and coordinates of the result."""
    subject: xr.DataArray | None
    """The array whose units, name and grid mapping describe the result."""


def arrange(request: Request) -> Arranged:
    forecasts = [f._for_binding(request.name(n)) for n, f in enumerate(request.forecasts)]
    others = (request.obs, *request.extras.values())
    like = next((other for other in others if isinstance(other, xr.DataArray)), None)
    bound = bind(forecasts, others=MODEL if request.listed else TRUTH, like=like)
    _check_dims(request, bound)
    parts = [_part(forecast, request) for forecast in bound.forecasts]
    single = joint_precision(*(forecast._single for forecast in request.forecasts))
    obs = None
    if request.obs is not None:
        title = request.titles[-1] if request.titles else "obs"
        obs = cast(Input, bound.observed(request.obs, title, halves=request.engine_reads_obs))
        single = joint_precision(single, precision(request.obs, bound.obs_array))
        _check_components(obs.selection.sizes, request, "obs")
    extras = tuple(_extra(bound, title, value) for title, value in request.extras.items())
    single = joint_precision(single, *map(precision, request.extras.values(), extras))
    weights = None if request.weights is None else _model_weights(request, bound)
    model = _MODEL if request.dim is None else request.dim
    bound.frame = without_dims(bound.frame, (model, *request.vector_dims))
    gamma = None if request.gamma is None else _bandwidth(request, bound)
    components = request.vector_dims or [_COMPONENT]

    def laid_out(array: Input) -> Input:
        member = PAST_DAY if PAST_DAY in array.order else MEMBER
        return array.with_axes((*bound.sizes, model, member, *components))

    # Until a runner reads them, `Input`s stand in for the arrays.
    inputs = Inputs._make((parts, obs, weights, gamma, len(components), bool(single), 0, extras))
    return Arranged(inputs.map(laid_out), bound, request.quantity())


def _check_dims(request: Request, bound: Bound) -> None:
    leader = bound.forecasts[bound.leader]
    is_labelled = leader.given.quantity is not None
    frame, member = (leader.whole, leader.given.own) if is_labelled else (bound.frame, None)
    if request.dim is not None:
        as_dim(request.dim, frame.sizes, "dim")
    for dim in request.vector_dims:
        as_dim(dim, frame.sizes, "vector_dims")
    check_distinct(member, request.dim, request.vector_dims)
    if request.dim is not None:
        check_alike(frame, request.dim, "models")


def _part(forecast: BoundForecast, request: Request) -> Distribution:
    arrays = dict(forecast.inputs)
    dims = {dim for array in arrays.values() for dim in array.selection.sizes} - {MEMBER}
    _check_components(dims, request, forecast.given.title)
    if (weights := arrays.pop("weights", None)) is not None:
        _check_no_components(weights, request)
    assert forecast.given.blueprint is not None
    return Distribution._make((forecast.given.blueprint, tuple(arrays.values()), weights))


def _extra(bound: Bound, title: str, value: object) -> Operand:
    field = labelled_like(bound.variable_of(value, title), bound.sizes, title)
    if title == PAST:
        bound.describe(field, title)
        return past_observations(bound, field)[0]
    bound.obs_array = field if bound.obs_array is None else bound.obs_array
    is_level = title.startswith(LEVELS)
    return bound.extra(field, title, dated=True, on_own_labels=is_level, may_add=True)


def _check_components(dims: Collection[Hashable], request: Request, name: str) -> None:
    if dims and (lacking := [dim for dim in request.vector_dims if dim not in dims]):
        raise ValueError(f"{name} lacks the vector_dims {lacking}; it needs every component")


def _check_no_components(weights: Input, request: Request) -> None:
    if any(weights.selection.sizes.get(dim, 1) > 1 for dim in request.vector_dims):
        raise ValueError(
            "weights must not vary along vector_dims: one weight is for a whole vector"
        )


def _model_weights(request: Request, bound: Bound) -> Operand:
    if request.listed:
        listed = _listed_weights(request.weights, len(request.forecasts), bound.frame)
        weights = bound.extra(listed, "weights", dated=True, own=_MODEL)
    else:
        along = weights_on_dim(request.weights, bound.sizes, request.dim)
        weights = bound.extra(along, "weights", dated=True)
    _check_no_components(cast(Input, weights), request)
    return weights


def _listed_weights(given: WeightsInput, models: int, frame: Frame) -> xr.DataArray:
    """Weights in the order of a list of models: entries of a list, or along a new dimension."""
    if isinstance(given, Sequence) and any(isinstance(entry, LABELLED) for entry in given):
        entries = [labelled_like(entry, frame.sizes, "weights") for entry in given]
        weights = xr.concat(entries, _MODEL, coords="minimal", compat="override", join="exact")
    elif isinstance(given, xr.DataArray):
        added = match(given, Frame.of(frame), LOOKUP, ("weights", "the forecast")).added
        if len(added) != 1:
            raise ValueError(
                f"weights needs one dimension of its own, for the {models} models, but is on "
                f"{describe_sizes(given.sizes)}"
            )
        weights = as_data(given, "weights").rename({added[0]: _MODEL})
    elif isinstance(given, Mapping):
        raise TypeError("the models of a list have no names; give weights as a list too")
    else:
        data = as_data(given, "weights")
        if data.shape[:1] != (models,):
            raise ValueError(_ONE_EACH.format(models))
        sizes: dict[Hashable, int] = {_MODEL: models, **(frame.sizes if data.ndim > 1 else {})}
        weights = labelled_like(data, sizes, "weights")
    if weights.sizes.get(_MODEL) != models:
        raise ValueError(_ONE_EACH.format(models))
    return weights


def _bandwidth(request: Request, bound: Bound) -> Operand:
    """Gamma, one for all points or one each. The dimensions of a sweep become the first points."""
    gamma, frame = as_data(request.gamma, "gamma"), bound.frame
    if not isinstance(gamma, LABELLED) and gamma.ndim == 1:
        if gamma.shape == bound.shape:
            raise ValueError(
                f"gamma has {gamma.size} entries and no labels, and could be a sweep or one for "
                f"each of {describe_sizes(frame.sizes)}; pass a DataArray"
            )
        gamma = xr.DataArray(gamma, dims="gamma")
    gamma = labelled_like(gamma, frame.sizes, "gamma")
    members = [forecast.dim for forecast in request.forecasts]
    for dim in (*members, request.dim, *request.vector_dims):
        if dim in gamma.dims and dim not in frame.sizes:
            raise ValueError(f"gamma must broadcast with the result, which has no {dim!r}")
    before = bound.dims
    placed = bound.extra(gamma, "gamma", dated=True, may_add=True)
    sweep = [dim for dim in frame.sizes if dim not in before]
    frame.sizes = {dim: frame.sizes[dim] for dim in (*sweep, *before)}
    if sweep and set(sweep) == set(gamma.dims) and "gamma" not in frame.coords:
        values = xr.Coordinates({"gamma": (gamma.dims, np.asarray(gamma))})
        frame.coords.update(values.variables)
        frame.indexes.update(values.xindexes)
    return placed
