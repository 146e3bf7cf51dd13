"""Lay out labelled arrays for a verb: `bind` them, then order their axes by name."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import cast

import numpy as np
import xarray as xr

from fastuq._labels.arguments import (
    LABELLED,
    PANDAS,
    WeightsInput,
    as_data,
    as_dim,
    labelled_like,
    pandas_labels,
)
from fastuq._labels.dropping import check_alike, without_dims
from fastuq._labels.frame import Frame, describe_sizes
from fastuq._labels.matcher import LOOKUP, MODEL, TRUTH, align_parameters, match
from fastuq._run.bind import MEMBER, Bound, bind
from fastuq._run.climatology import PAST_DAY, past_observations
from fastuq._run.job import Input, Operand
from fastuq._scores.compute.call import check_distinct
from fastuq._scores.forecasts.forecast import weights_on_dim
from fastuq._scores.verbs.layout import Arranged
from fastuq._scores.verbs.request import GAMMA, LEVELS, OBS, PAST, WEIGHTS, Request

# Private names, for the axes that an input lacks.
_MODEL, _COMPONENT = "(model)", "(component)"
_ONE_EACH = "weights needs one entry for each of the {} models"


def arrange(request: Request) -> tuple[Arranged, Bound]:
    """The request's arrays, and their points, whose frame has the labels of the result."""
    given = [f._for_binding(request.name(n)) for n, f in enumerate(request.forecasts)]
    like = next((f for f in request.fields().values() if isinstance(f, xr.DataArray)), None)
    bound = bind(given, others=MODEL if request.listed else TRUTH, like=like)
    _check_dims(request, bound)
    for position, plain in enumerate(request.forecasts):
        pandas_labels(bound.frame, plain._pandas, request.name(position))
    for forecast in bound.forecasts:
        _check_components(forecast.inputs.values(), request, forecast.given.title)
    others: dict[str, Operand] = {}
    if request.obs is not None:
        title = request.titles[-1] if request.titles else OBS
        others[OBS] = bound.observed(request.obs, title, halves=request.engine_reads_obs)
        _check_components([cast(Input, others[OBS])], request, OBS)
    others |= {title: _extra(bound, title, value) for title, value in request.extras.items()}
    if request.weights is not None:
        others[WEIGHTS] = _model_weights(request, bound)
    model = _MODEL if request.dim is None else request.dim
    bound.frame = without_dims(bound.frame, (model, *request.vector_dims))
    if request.gamma is not None:
        others[GAMMA] = _bandwidth(request, bound)
    components = request.vector_dims or [_COMPONENT]

    def laid_out(array: Operand) -> Input:
        assert isinstance(array, Input), "labelled points give nothing else"
        member = PAST_DAY if PAST_DAY in array.order else MEMBER
        return array.with_axes((*bound.sizes, model, member, *components))

    forecasts = [map(laid_out, forecast.inputs.values()) for forecast in bound.forecasts]
    others = {key: laid_out(array) for key, array in others.items()}
    return Arranged.of(request, forecasts, others, bound.shape), bound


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


def _extra(bound: Bound, title: str, value: object) -> Operand:
    field = labelled_like(value, bound.sizes, title)
    if title == PAST:
        bound.describe(field, title)
        return past_observations(bound, field)[0]
    bound.obs_array = field if bound.obs_array is None else bound.obs_array
    is_level = title.startswith(LEVELS)
    return bound.extra(field, title, dated=True, on_own_labels=is_level, may_add=True)


def _check_components(arrays: Iterable[Input], request: Request, name: str) -> None:
    dims = {dim for array in arrays for dim in array.selection.sizes} - {MEMBER}
    if dims and (lacking := [dim for dim in request.vector_dims if dim not in dims]):
        raise ValueError(f"{name} lacks the vector_dims {lacking}; it needs every component")


def _model_weights(request: Request, bound: Bound) -> Operand:
    if request.listed:
        listed = _listed_weights(request.weights, bound)
        return bound.extra(listed, WEIGHTS, dated=True, own=_MODEL)
    along = weights_on_dim(request.weights, bound.sizes, request.dim)
    return bound.extra(along, WEIGHTS, dated=True)


def _listed_weights(given: WeightsInput, bound: Bound) -> xr.DataArray:
    """Weights in the order of a list of models: entries of a list, or along a new dimension.

    That goes by its labels if they are those that the models carry, as after `.sel(model=...)`.
    """
    models, frame = len(bound.forecasts), bound.frame
    if isinstance(given, Sequence) and any(isinstance(e, (*LABELLED, *PANDAS)) for e in given):
        titled = {f"weights[{position}]": entry for position, entry in enumerate(given)}
        entries = align_parameters({t: labelled_like(e, frame.sizes, t) for t, e in titled.items()})
        weights = xr.concat(
            entries.values(), _MODEL, coords="minimal", compat="override", join="exact"
        )
    elif isinstance(given, xr.DataArray):
        added = match(given, Frame.of(frame), LOOKUP, ("weights", "the forecast")).added
        if len(added) != 1:
            raise ValueError(
                f"weights needs one dimension of its own, for the {models} models, but is on "
                f"{describe_sizes(given.sizes)}"
            )
        own = (forecast.whole.coords.get(added[0]) for forecast in bound.forecasts)
        labels = [label.values.item() for label in own if label is not None]
        if len(set(labels)) == models and set(labels) == set(given[added[0]].values.tolist()):
            given = given.sel({added[0]: labels})
        weights = as_data(given, "weights").rename({added[0]: _MODEL})
    elif isinstance(given, Mapping):
        raise TypeError("the models of a list have no names; give weights as a list too")
    else:
        data = as_data(given, "weights")
        if data.shape[:1] != (models,):
            raise ValueError(_ONE_EACH.format(models))
        sizes: dict[Hashable, int] = {_MODEL: models, **(frame.sizes if data.ndim > 1 else {})}
        weights = labelled_like(given, sizes, "weights")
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
    gamma = labelled_like(request.gamma if gamma.ndim > 1 else gamma, frame.sizes, "gamma")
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
