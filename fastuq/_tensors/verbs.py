"""From a verb's arguments to a call of the operator, or to an error that says what to do.

torch.compile traces this module, so it reads no values and calls no NumPy.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NoReturn, TypeGuard

import numpy as np
import torch
from torch import Tensor

from fastuq._base.arrays import Array
from fastuq._engine.binding import lib
from fastuq._engine.threads import resolve_threads
from fastuq._labels.arguments import (
    as_axis,
    as_data,
    broadcast_shape,
    joint_precision,
    needs_kernels,
    numpy_cure,
    precision,
    wants_gradient,
)
from fastuq._scores.compute.call import VerbCall, check_call, check_distinct
from fastuq._scores.forecasts import Blueprint, Forecast
from fastuq._scores.forecasts.forecast import weights_on_axis
from fastuq._scores.rules import UNBOUNDED
from fastuq._scores.verbs.request import Request
from fastuq._tensors import jobs, operators
from fastuq._tensors.jobs import NO_AXES, Axes, Operand, Operands, Task

_SHORT_VECTOR: int = lib.FQ_SHORT_VECTOR
_FAMILIES = ("crps", "energy", "gaussian", "squared_error", "log")
_BETWEEN_BOUNDS = (("score", "crps"), ("score", "log"), ("entropy", "crps"))
_NAMES = {"value": "forecast", "weight": "weights", "model_weight": "weights"}


def fields(
    call: VerbCall, request: Request, by_numpy: Callable[[], Sequence[Array]]
) -> list[Tensor]:
    """The verb's results: from `by_numpy` if NumPy views will do, and else from the kernels.

    The request holds one or more tensors, and nothing with labels.
    """
    tensors = _tensors_of(call, request)
    if not needs_kernels(tensors):
        return [torch.from_numpy(np.asarray(field)) for field in by_numpy()]
    gradient = wants_gradient(tensors)
    task = _checked_task(call, request, gradient)
    result = operators.measure(task, _operands(call, request, _common_device(tensors)), gradient)
    if call.nan_policy == "raise" and result.isnan().any():
        raise ValueError("a value is missing or invalid, and nan_policy is 'raise'; try 'omit'")
    return list(result.unbind()) if call.verb == "decompose" else [result]


def _tensors_of(call: VerbCall, request: Request) -> list[Tensor]:
    given = [request.obs, request.weights, call.rule.bandwidth]
    for forecast in request.forecasts:
        given += [*forecast._held(), forecast.weights]
    return [array for array in given if array is not None and isinstance(array, Tensor)]


def _checked_task(call: VerbCall, request: Request, gradient: bool) -> Task:
    forecast, obs, rule, gamma = request.forecasts[0], request.obs, call.rule, call.rule.bandwidth
    blueprint, shape, models = forecast._blueprint, forecast._shape, len(request.forecasts)
    kind, support = _kind_of(call, request, blueprint)
    if gradient and (call.verb != "score" or getattr(gamma, "requires_grad", False)):
        what = "gamma" if call.verb == "score" else call.verb
        raise TypeError(f"{what} has no gradient; .detach() the tensors, or use torch.no_grad()")
    if request.dim is not None:
        models = shape[as_axis(request.dim, len(shape), "dim")]
    check_call(call, [(blueprint, models, 1 if forecast.dim is None else shape[forecast.dim])])
    single = joint_precision(*[each._single for each in request.forecasts])
    if obs is not None and not _is_number(obs):
        converted = obs if isinstance(obs, Tensor) else as_data(obs, "obs")
        single = joint_precision(single, precision(obs, converted))
    return Task(
        call.verb,
        kind,
        call.family,
        "float32" if single else "float64",
        "propagate" if gradient else call.nan_policy,
        call.estimator,
        float(call.unbiased),
        float(0 if call.threads is None else resolve_threads(call.threads)),
        float(getattr(forecast, "fair", 0)),
        rule._exponent,
        gamma if isinstance(gamma, float) else 1.0,
        *rule.bounds,
        *support,
    )


def _is_number(value: object) -> TypeGuard[float]:
    return type(value) in (float, int)


def _common_device(tensors: Sequence[Tensor]) -> torch.device:
    for tensor in tensors:
        if (tensor.is_cuda and not torch.version.hip) or tensor.is_meta:
            return tensor.device
        if not tensor.is_cpu:
            raise TypeError(f"fastuq has no kernels for this {tensor.device} device; use .cpu()")
    return torch.device("cpu")


def _refuse(what: str, call: VerbCall, request: Request) -> NoReturn:
    steps = numpy_cure(_tensors_of(call, request))
    cure = f"pass tensor{steps}" if steps else "wrap the call in torch.compiler.disable"
    raise TypeError(f"{what} is not among the kernels for GPUs and gradients; {cure}")


def _kind_of(
    call: VerbCall, request: Request, blueprint: Blueprint
) -> tuple[str, tuple[float, float]]:
    """The kind of kernel that serves the call, and the bounds of the distribution."""
    forecast, verb, family = request.forecasts[0], call.verb, call.family
    name = blueprint.kind
    if call.rule.uses_bandwidth and call.rule.bandwidth is None:
        raise ValueError(
            "the median heuristic would copy the tensors to the host and change with each batch; "
            "fix gamma once, as in GaussianKernel(median_heuristic(obs.detach().cpu()))"
        )
    if call.rule.marginal:
        raise TypeError("for Marginal on a GPU or with gradients, drop vector_dims and .sum()")
    if verb == "divergence":
        _refuse("divergence", call, request)
    for other in request.forecasts[1:]:
        if other._blueprint != blueprint:
            _refuse("a list of models of different types or settings", call, request)
    if name == "Samples":  # Its error for the log rule comes later.
        if family in _FAMILIES and not call.vector:
            return "samples", UNBOUNDED
        if family in _FAMILIES and verb == "score":
            shape = forecast._shape
            sizes = [
                shape[as_axis(axis, len(shape), "vector_dims")] for axis in request.vector_dims
            ]
            return "vectors" if math.prod(sizes) <= _SHORT_VECTOR else "long_vectors", UNBOUNDED
    elif name in ("Normal", "NormalMixture") and not (call.clips or call.vector):
        mixed = (name == "NormalMixture" and verb != "score") or (call.bma and family == "log")
        if family in _FAMILIES and not mixed:
            return "normals", UNBOUNDED
    elif (verb, family) in _BETWEEN_BOUNDS and not call.vector:
        # The name is such as "Logistic" or "Censored(Normal)". Clipping censors a forecast.
        wrapper, _, standard = name.lower().removesuffix(")").rpartition("(")
        bounds = getattr(forecast, "lower", -math.inf), getattr(forecast, "upper", math.inf)
        if standard in ("normal", "logistic"):
            if wrapper in ("", "censored") or (wrapper == "truncated" and bounds == UNBOUNDED):
                lower, upper = call.rule.bounds
                least, most = (min(max(bound, lower), upper) for bound in bounds)
                return f"censored_{standard}", (least, most)
            if wrapper == "truncated" and not call.clips:
                return f"truncated_{standard}", bounds
    vectors = " with vector_dims" * call.vector + " by BMA" * call.bma
    _refuse(f"{verb}{vectors} of a {name} forecast under the {call.rule.title}", call, request)


def _on_device(value: object, slot: str, device: torch.device) -> Tensor:
    """A floating tensor. Only single numbers, weights and bandwidths are moved to the device."""
    name = _NAMES.get(slot, slot)
    if _is_number(value):
        return torch.full((), value, dtype=torch.float64, device=device)
    if not isinstance(value, Tensor):
        array = np.asarray(as_data(value, name))
        value = torch.tensor(np.ascontiguousarray(array)).reshape(array.shape)
    if value.device != device:
        if not value.is_cpu or (value.ndim and slot in ("value", "scale", "obs")):
            raise ValueError(
                f"{name} is on {value.device} and other tensors are on {device}; move it with "
                f"torch.as_tensor(array, device='{device}')"
            )
        value = value.to(device)
    if value.is_complex():
        raise TypeError(f"{name} must hold real numbers, not {value.dtype}")
    return value if value.dtype in jobs.TYPES else value.double()


def _operands(call: VerbCall, request: Request, device: torch.device) -> Operands:
    first = request.forecasts[0]
    ndim, member = len(first._shape), first.dim
    model = None if request.dim is None else as_axis(request.dim, ndim, "dim")
    vector = sorted([as_axis(axis, ndim, "vector_dims") for axis in request.vector_dims])
    check_distinct(member, model, vector)
    axes = 0 if model is None else model - ndim, 0 if member is None else member - ndim, 0
    each = [_arrays_of(forecast, axes, device) for forecast in request.forecasts]
    inputs = each[0] if len(each) == 1 else _stacked(each, call, request)
    if request.obs is not None:
        inputs["obs"] = _on_device(request.obs, "obs", device), NO_AXES
    if vector:
        inputs = _with_components(inputs, member - ndim, [axis - ndim for axis in vector])
    gamma = call.rule.bandwidth
    if gamma is not None and not _is_number(gamma):
        inputs["gamma"] = _on_device(gamma, "gamma", device), NO_AXES
    if request.weights is not None:
        weights = _on_device(request.weights, "model_weight", device)
        inputs["model_weight"] = _model_weights(weights, request, model)
    return inputs


def _arrays_of(forecast: Forecast, axes: Axes, device: torch.device) -> Operands:
    given = list(zip(("value", "scale"), forecast._held(), strict=False))
    if forecast.weights is not None:
        given.append(("weight", forecast.weights))
    return {slot: (_on_device(array, slot, device), axes) for slot, array in given}


def _stacked(each: Sequence[Operands], call: VerbCall, request: Request) -> Operands:
    """The models of a list, copied side by side."""
    forms = [
        (f.dim, [t.shape for t, _ in own.values()])
        for f, own in zip(request.forecasts, each, strict=True)
    ]
    if any(form != forms[0] for form in forms):
        _refuse("a list of models of different shapes (pad the members with NaN)", call, request)
    return {
        slot: (torch.stack([own[slot][0] for own in each]), (-1 - first.ndim, axes[1], 0))
        for slot, (first, axes) in each[0].items()
    }


def _model_weights(weights: Tensor, request: Request, model: int | None) -> Operand:
    """They are shaped like the forecast without its members. A list's models come first."""
    first = request.forecasts[0]
    shape = [size for axis, size in enumerate(first._shape) if axis != first.dim]
    if model is None:
        shape, model = [len(request.forecasts), *shape], 0
        weights = weights.reshape(
            *weights.shape[:1], *[1] * (len(shape) - weights.ndim), *weights.shape[1:]
        )
    elif first.dim is not None:
        weights = weights.squeeze(first.dim) if weights.ndim > len(shape) else weights
        model -= model > first.dim
    return weights_on_axis(weights, tuple(shape), model), (model - len(shape), 0, 0)


def _with_components(inputs: Operands, member: int, vector: list[int]) -> Operands:
    """Join the `vector` axes of the members into one last axis, and those of the observations. This
    copies a tensor whose components no single stride covers. Axes are counted from the end."""
    last, joined = list(range(-len(vector), 0)), {}
    sizes = [inputs["value"][0].shape[axis] for axis in vector]
    for slot, (tensor, _) in inputs.items():
        if slot == "obs":
            tensor = tensor.reshape(
                *[1] * (-min(member, *vector) - 1 - tensor.ndim), *tensor.shape
            ).unsqueeze(member)
        tensor = tensor.movedim(vector, last)
        own = list(tensor.shape[-len(vector) :])
        if slot == "weight" and own != [1] * len(vector):
            raise ValueError("weights must not vary along vector_dims: one is for a whole vector")
        if slot == "obs":
            if list(broadcast_shape({"the forecast's components": sizes, "obs": own})) != sizes:
                raise ValueError(f"obs has the components {own}; expand the forecast's {sizes}")
            tensor = tensor.expand(*tensor.shape[: -len(vector)], *sizes)
        moved = member + sum(axis > member for axis in vector) - 1
        joined[slot] = tensor.flatten(-len(vector)), (0, moved, -1)
    return joined
