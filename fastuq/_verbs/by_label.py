"""Lay out labelled arrays: align them all, then order their axes by name."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import cast

import numpy as np
import xarray as xr

from fastuq._arguments import (
    LABELLED,
    Data,
    WeightsInput,
    as_data,
    as_dim,
    joint_precision,
    labelled_like,
    precision,
)
from fastuq._core.arrays import Array
from fastuq._core.call_checks import check_distinct
from fastuq._core.distribution import Distribution
from fastuq._forecasts import Forecast
from fastuq._forecasts.base import weights_on_dim
from fastuq._labels.align import plan
from fastuq._labels.description import Description, compare
from fastuq._labels.dropping import check_alike, discard_differences, without_dims, without_members
from fastuq._labels.frame import Frame, describe_sizes
from fastuq._labels.gather import Gather, renamed
from fastuq._labels.matcher import LOOKUP, MODEL, OBSERVED, PREDICTOR, TRUTH, Policy
from fastuq._labels.times import valid_time
from fastuq._labels.units import check_units, units_of
from fastuq._verbs.deferred import Deferred
from fastuq._verbs.request import Inputs, Request

# Private names, so that one input's members never meet another's points.
_MEMBER, _MODEL, _COMPONENT = "(member)", "(model)", "(component)"
_ONE_EACH = "weights needs one entry for each of the {} models"


def arrange(request: Request) -> tuple[Inputs, Frame]:
    """The inputs, and the dimensions and coordinates of the result."""
    frame = _leading_frame(request)
    _check_quantities(request)
    parts = [_part(request, position, frame) for position in range(len(request.forecasts))]
    single = joint_precision(*(forecast._single for forecast in request.forecasts))
    # Each input is a `Gather` until the last line, when the order of the axes is known.
    obs: Data = None
    weights: Data = None
    gamma: Data = None
    if request.obs is not None:
        name = request.obs_name
        data = labelled_like(request.obs, frame.sizes, name, halves=request.engine_reads_obs)
        single = joint_precision(single, precision(request.obs, data))
        obs = plan(data, frame, _obs_policy(name, data), (name, "the forecast")).apply(
            data.variable
        )
        _check_components(obs.sizes, request, name)
    if request.weights is not None:
        weights = _model_weights(request, frame)
    model = _MODEL if request.dim is None else request.dim
    frame = without_dims(frame, (model, *request.vector_dims))
    if request.gamma is not None:
        gamma = _bandwidth(request, frame)
    order = (*frame.sizes, model, _MEMBER, *(request.vector_dims or [_COMPONENT]))
    inputs = Inputs(parts, obs, weights, gamma, len(request.vector_dims) or 1, bool(single))
    return inputs.map(lambda selection: Deferred(selection, order)), frame


def subject(request: Request) -> xr.DataArray | None:
    """The array whose units, name and grid mapping describe the result."""
    found = [forecast._quantity() for forecast in request.forecasts if forecast._labelled]
    if isinstance(request.obs, xr.DataArray) and request.obs_name == "obs":
        found.append(request.obs)
    return next((data for data in found if units_of(data)), next(iter(found), None))


def _obs_policy(name: str, data: xr.DataArray) -> Policy:
    """Thresholds that have times go by valid time. Others, and levels, may add dimensions."""
    if name == "obs":
        return OBSERVED
    return LOOKUP if name == "levels" or valid_time(Frame.of(data)) is None else PREDICTOR


def _check_quantities(request: Request) -> None:
    named = {request.name(i): f._quantity() for i, f in enumerate(request.forecasts) if f._labelled}
    if isinstance(request.obs, xr.DataArray) and request.obs_name == "obs":
        named["obs"] = request.obs
    elif request.obs_name != "levels":
        check_units(named.get("forecast"), request.obs, ("forecast", request.obs_name))
    for first, second in itertools.combinations(named, 2):
        compare(Description.of(named[first], first), Description.of(named[second], second))


def _leading_frame(request: Request) -> Frame:
    """The frame to which everything is matched: that of the first forecast with labels."""
    leader = next((f for f in request.forecasts if f._labelled), None)
    member = None if leader is None else leader.dim
    frame = Frame.of(cast(xr.DataArray, request.obs)) if leader is None else leader._frame()
    if request.dim is not None:
        as_dim(request.dim, frame.sizes, "dim")
    for dim in request.vector_dims:
        as_dim(dim, frame.sizes, "vector_dims")
    check_distinct(member, request.dim, request.vector_dims)
    if request.dim is not None:
        check_alike(frame, request.dim, "models")
    return without_members(frame, (member,))


def _part(request: Request, position: int, frame: Frame) -> Distribution:
    forecast, name = request.forecasts[position], request.name(position)
    member, weights = forecast.dim, forecast.weights
    arrays = [*forecast._arrays(), *([] if weights is None else [weights])]
    if not forecast._labelled:
        selections = _by_position(forecast, arrays, frame, name)
    elif not any(earlier._labelled for earlier in request.forecasts[:position]):
        selections = [Gather(renamed(a.variable, {member: _MEMBER})) for a in arrays]
    else:
        own = forecast._frame()
        policy = MODEL if request.listed else TRUTH
        planner = plan(own, frame, policy, (name, request.name(0)), own={member: _MEMBER})
        selections = [planner.apply(a.variable, masked=i == 0) for i, a in enumerate(arrays)]
        if request.listed:
            discard_differences(frame, planner.source)
    dims = {dim for selection in selections for dim in selection.sizes} - {_MEMBER}
    _check_components(dims, request, name)
    if weights is not None:
        _check_no_components(selections[-1], request)
    member_weights: Data = None if weights is None else selections.pop()
    return Distribution(forecast._blueprint, cast(Data, tuple(selections)), member_weights)


def _by_position(forecast: Forecast, arrays: list[Array], frame: Frame, name: str) -> list[Gather]:
    """Name the axes of an unlabelled forecast: a single one, or one of exactly `frame`'s shape."""
    member = forecast.dim
    points = tuple(n for axis, n in enumerate(forecast._shape) if axis != member)
    if points and points != tuple(frame.sizes.values()):
        raise ValueError(
            f"{name} has points of shape {points} and no labels, so it cannot be matched to "
            f"{describe_sizes(frame.sizes)}; build it from DataArrays"
        )
    dims = list(frame.sizes)[: len(points)]
    if member is not None:
        dims.insert(member, _MEMBER)
    return [Gather(xr.Variable(dims[len(dims) - a.ndim :], a)) for a in arrays]


def _check_components(dims: Collection[Hashable], request: Request, name: str) -> None:
    if dims and (lacking := [dim for dim in request.vector_dims if dim not in dims]):
        raise ValueError(f"{name} lacks the vector_dims {lacking}; it needs every component")


def _check_no_components(weights: Gather, request: Request) -> None:
    if any(weights.sizes.get(dim, 1) > 1 for dim in request.vector_dims):
        raise ValueError(
            "weights must not vary along vector_dims: one weight is for a whole vector"
        )


def _model_weights(request: Request, frame: Frame) -> Gather:
    own: dict[Hashable, Hashable] = {}
    if request.listed:
        weights = _listed_weights(request.weights, len(request.forecasts), frame)
        own = {_MODEL: _MODEL}
    else:
        weights = weights_on_dim(request.weights, frame.sizes, request.dim)
    planner = plan(weights, Frame.of(frame), LOOKUP, ("weights", "the forecast"), own=own)
    if planner.added:
        raise ValueError(
            f"weights has the dimension(s) {planner.added}, which the forecast lacks among "
            f"{describe_sizes(frame.sizes)}, members aside"
        )
    selection = planner.apply(weights.variable)
    _check_no_components(selection, request)
    return selection


def _listed_weights(given: WeightsInput, models: int, frame: Frame) -> xr.DataArray:
    """Weights in the order of a list of models: entries of a list, or along a new dimension."""
    if isinstance(given, Sequence) and any(isinstance(entry, LABELLED) for entry in given):
        entries = [labelled_like(entry, frame.sizes, "weights") for entry in given]
        weights = xr.concat(entries, _MODEL, coords="minimal", compat="override", join="exact")
    elif isinstance(given, xr.DataArray):
        added = plan(given, Frame.of(frame), LOOKUP, ("weights", "the forecast")).added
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


def _bandwidth(request: Request, frame: Frame) -> Gather:
    """Gamma, one for all points or one each. The dimensions of a sweep come first in `frame`."""
    gamma = as_data(request.gamma, "gamma")
    if not isinstance(gamma, LABELLED) and gamma.ndim == 1:
        if gamma.shape == tuple(frame.sizes.values()):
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
    planner = plan(gamma, frame, LOOKUP, ("gamma", "the forecast"))
    sweep: list[Hashable] = planner.added
    frame.sizes = {dim: frame.sizes[dim] for dim in (*sweep, *frame.sizes)}
    if sweep and set(sweep) == set(gamma.dims) and "gamma" not in frame.coords:
        values = xr.Coordinates({"gamma": (gamma.dims, np.asarray(gamma))})
        frame.coords.update(values.variables)
        frame.indexes.update(values.xindexes)
    return planner.apply(gamma.variable)
