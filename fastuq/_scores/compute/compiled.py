"""The verbs for samples and normals, through the C engine."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from fastuq._base.arrays import Array, exact_in_float32, stored_entries
from fastuq._engine import kernel_call
from fastuq._engine.kernel_call import KernelCall, Outcome, Part
from fastuq._scores.compute.call import Inputs, VerbCall, no_joint_form
from fastuq._scores.rules import Kernel

_SINGLE = np.dtype(np.float32)


def needs_quadrature(call: VerbCall, parts: Sequence[Part]) -> bool:
    """Whether the call takes the log rule's entropy of a mixture."""
    entropic = call.family == "log" and call.verb != "score"
    return entropic and (call.bma or any(part.sizes[1] > 1 for part in parts))


def evaluate(call: VerbCall, parts: list[Part], inputs: Inputs) -> Outcome:
    """Run the engine on `parts`, which stand for the forecasts of `inputs`.

    Under `Marginal`, the fields have the components as a last axis.
    """
    rule, joint, quadrature = call.rule, call.joint, needs_quadrature(call, parts)
    if joint and any(part.sigma is not None for part in parts):
        if call.family in ("crps", "energy"):
            raise no_joint_form("the joint energy score of normals")
        if quadrature:
            raise no_joint_form("the log rule's entropy of a mixture of vectors")
    if inputs.obs is not None:
        parts = [*parts, Part(inputs.obs, is_truth=True)]
    elif call.verb == "divergence":
        parts = [parts[0], parts[1]._replace(is_truth=True)]
    elif inputs.weights is not None:
        shares = np.split(inputs.weights, np.cumsum([part.sizes[0] for part in parts[:-1]]), -3)
        parts = [part._replace(model_weight=own) for part, own in zip(parts, shares, strict=True)]
    gamma = inputs.gamma[..., 0, 0, 0] if inputs.gamma is not None and rule.uses_bandwidth else None
    if rule.marginal:
        parts = [_components_as_points(part) for part in parts]
        gamma = None if gamma is None else gamma[..., None]
    folds, callback = inputs.folds if joint else 0, None
    if quadrature:
        from fastuq._engine.log_quadrature import cross_entropy_function

        callback = "cross_entropy", cross_entropy_function()
    elif isinstance(kernel := rule._base, Kernel):
        from fastuq._engine.user_kernel import compiled_loop

        components = math.prod(parts[0].value.shape[-3 - folds : -3]) * parts[0].sizes[2]
        loop = compiled_loop(kernel.function, joint, components)
        callback = "kernel_sum" if joint else "kernel_values", loop
    task = KernelCall(
        call.verb,
        rule._family,
        32 if inputs.single and not callback and _single_suffices(call, parts, gamma) else 64,
        inputs.dtype,
        rule._exponent,
        rule.bounds,
        folds,
        call.nan_policy != "omit",
        call.bma,
        bool(call.unbiased),
        callback,
        rule.marginal,
    )
    return kernel_call.run(task, parts, gamma, call.threads)


def _components_as_points(part: Part) -> Part:
    value, sigma, weight, model_weight = (
        None if array is None else np.moveaxis(array, -1, -3)[..., None] for array in part[:4]
    )
    assert value is not None
    return Part(value, sigma, weight, model_weight, part.fair, part.is_truth)


def _single_suffices(call: VerbCall, parts: Sequence[Part], gamma: Array | None) -> bool:
    """Whether float32 meets the documented accuracy, for a call whose weights are checked."""
    rule, family, normals = call.rule, call.family, False
    for value, sigma, weight, model_weight, _, _ in parts:
        if value.dtype != _SINGLE or (sigma is not None and sigma.dtype != _SINGLE):
            return False
        normals |= sigma is not None
        for weights in (weight, model_weight):
            if weights is None:
                continue
            # With `unbiased`, one dominant weight would magnify the rounding of the others' sums.
            if call.unbiased or (weights.size and not 1e-15 < stored_entries(weights).max() < 1e15):
                return False
    if family == "variogram" or (normals and call.joint):
        return False
    if family == "energy" and normals and not 0.25 <= rule._exponent <= 1.75:
        return False  # Near the ends, the entropies cancel most of a divergence.
    if gamma is not None and np.any((gamma <= 1e-25) | (gamma >= 1e25)):
        return False
    return not call.clips or all(math.isinf(b) or exact_in_float32(b) for b in rule.bounds)
