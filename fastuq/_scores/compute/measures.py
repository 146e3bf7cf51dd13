"""The four verbs on plain arrays.

A call goes to compiled.py if all its forecasts are samples or normal terms under its rule, and to
parametric.py otherwise.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from fastuq._base import messages
from fastuq._base.arrays import Array, check_weights, stored_entries
from fastuq._engine.kernel_call import Outcome, point_ns
from fastuq._scores.compute import compiled, parametric
from fastuq._scores.compute.call import Distribution, Inputs, VerbCall, check_call


def measure(call: VerbCall, inputs: Inputs) -> list[Array]:
    """The verb's field, or the total, aleatoric and epistemic ones.

    The inputs have one axis of components. A forecast's arrays have the same numbers of models,
    members and components.
    """
    _check(call, inputs)
    if inputs.extras and all(part.blueprint.view_type.SAMPLED for part in inputs.parts):
        inputs = _clipped(inputs)
    elif inputs.extras:
        call = call._replace(field_bounds=inputs.extras)
    rows = [own for part in inputs.parts if (own := part.rows(call)) is not None]
    if len(rows) == len(inputs.parts):
        outcome = compiled.evaluate(call, rows, inputs)
    else:
        outcome = parametric.evaluate(call, inputs)
    if outcome.missing or outcome.invalid or outcome.undefined or outcome.too_few:
        messages.deliver(_tally(call, inputs, outcome), call.nan_policy)
    if outcome.occupied is None:
        return outcome.fields
    # Sum over the components, leaving out those where the forecast has no value.
    axes, occupied = tuple(range(-1 - inputs.folds, 0)), outcome.occupied
    counted = occupied if call.nan_policy == "omit" else True
    sums = (field.sum(axes, np.float64, where=counted) for field in outcome.fields)
    return [np.where(occupied.any(axes), total, np.nan).astype(inputs.dtype) for total in sums]


def _check(call: VerbCall, inputs: Inputs) -> None:
    sizes = [(p.blueprint, p.arrays[0].shape[-3], p.arrays[0].shape[-2]) for p in inputs.parts]
    check_call(call, sizes)
    if inputs.weights is not None:
        if inputs.weights.shape[-3] != (models := sum(size[1] for size in sizes)):
            raise ValueError(f"weights must have one entry for each of the {models} models")
        check_weights(inputs.weights, 3)
    if call.rule.uses_bandwidth:
        if (gamma := inputs.gamma) is None:
            raise ValueError("the Gaussian kernel needs gamma: pass GaussianKernel(gamma)")
        if gamma.size and not 0 < gamma.min() <= gamma.max() < np.inf:
            raise ValueError("gamma must be positive and finite everywhere")
    for part in inputs.parts:
        if part.weights is not None:
            check_weights(part.weights, 3 + inputs.folds)


def _clipped(inputs: Inputs) -> Inputs:
    """Samples and observations, clipped to fields of bounds. Infinite values stay, to be found
    invalid. An absent bound does not widen float32."""

    def clip(values: Array) -> Array:
        clipped, infinite = values, np.isinf(values)
        for bound, nearer in zip(inputs.extras, (np.maximum, np.minimum), strict=True):
            if bound.size != 1 or not np.isinf(bound).all():
                clipped = nearer(clipped, bound)
        return np.where(infinite, values, clipped) if infinite.any() else clipped

    parts = [part._replace(arrays=(clip(part.arrays[0]),)) for part in inputs.parts]
    obs = None if inputs.obs is None else clip(inputs.obs)
    return inputs._replace(parts=parts, obs=obs, extras=())


def _tally(call: VerbCall, inputs: Inputs, outcome: Outcome) -> messages.Tally:
    """Count, by argument, the invalid values that were met, and the missing ones if anyone asks."""
    found = messages.Tally(too_few=outcome.too_few, undefined=outcome.undefined)
    for position, parameter, array in parametric.arguments(call, inputs):
        name = "truth." * (position > 0 and call.verb == "divergence") + parameter.name
        if outcome.missing and (call.nan_policy == "raise" or messages.collecting()):
            found.missing[name] += _count(array, np.isnan)
        if outcome.invalid:
            found.invalid[name] += _count(array, parameter.invalid)
            found.requirements[name] = parameter.requirement
    # Finite values whose sum overflows look invalid to the engine.
    found.undefined |= outcome.invalid and not found.invalid.total()
    return found


def _count(array: Array, test: Callable[[Array], Array]) -> int:
    """How many stored entries pass the test, without a temporary of the array's size."""
    blocks = np.nditer(
        stored_entries(array), ["external_loop", "buffered", "zerosize_ok"], buffersize=1 << 16
    )
    return int(sum(np.count_nonzero(test(np.asarray(block))) for block in blocks))


def point_cost_ns(call: VerbCall, forecasts: Sequence[Distribution]) -> float:
    """A rough cost of one point on one thread. Only the shapes of the forecasts' arrays count."""
    components = forecasts[0].arrays[0].shape[-1]
    parts = [own for part in forecasts if (own := part.rows(call)) is not None]
    if len(parts) < len(forecasts):
        models = sum(part.arrays[0].shape[-3] for part in forecasts)
        return components * parametric.point_ns(call, forecasts[0].blueprint.view_type, models)
    rows = [(part.sizes[0] * part.sizes[1], part.sigma is None) for part in parts]
    joint = 1 if call.rule.marginal else components
    quadrature = compiled.needs_quadrature(call, parts)
    return components / joint * point_ns(call.family, rows, joint, quadrature=quadrature)
