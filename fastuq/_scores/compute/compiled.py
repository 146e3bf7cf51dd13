"""Samples and normals through the C engine: the precision and the helpers of a call."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from fastuq._base.arrays import exact_in_float32, stored_entries
from fastuq._engine import kernel_call
from fastuq._engine.kernel_call import KernelCall, Outcome, Part
from fastuq._scores.compute.view import Settings
from fastuq._scores.rules import Kernel, Rule

_SINGLE = np.dtype(np.float32)


def needs_quadrature(verb: str, parts: Sequence[Part], rule: Rule, bma: bool) -> bool:
    """Whether the call takes the log rule's entropy of a mixture."""
    entropic = rule._base._family == "log" and verb != "score"
    return entropic and (bma or any(part.sizes[1] > 1 for part in parts))


def evaluate(
    verb: str,
    parts: Sequence[Part],
    rule: Rule,
    settings: Settings,
    bma: bool = False,
    unbiased: bool = False,
) -> Outcome:
    """Run the engine, taking the component axis as one joint vector."""
    base = rule._base
    family = base._family
    quadrature = needs_quadrature(verb, parts, rule, bma)
    bits = 32 if _single_suffices(parts, rule, settings, unbiased) and not quadrature else 64
    fits, kernel, cross_entropy = None, None, None
    if family == "energy" and any(part.sigma is not None for part in parts):
        from fastuq._engine.hypergeometric import energy_fits

        fits = energy_fits(base._exponent, bits)
    elif isinstance(base, Kernel):
        from fastuq._engine.user_kernel import compiled_loop

        compiled = compiled_loop(base.function, settings.vector, _components(parts[0], settings))
        kernel = compiled.address
    elif quadrature:
        from fastuq._engine.log_quadrature import cross_entropy_function

        cross_entropy = cross_entropy_function().address
    task = KernelCall(
        verb,
        family,
        bits,
        settings.dtype,
        base._exponent,
        rule.bounds,
        settings.folds,
        settings.nan_policy != "omit",
        bma,
        bool(unbiased),
        want_occupied=rule.marginal,
        fits=fits,
        kernel_values=None if settings.vector else kernel,
        kernel_sum=kernel if settings.vector else None,
        cross_entropy=cross_entropy,
    )
    return kernel_call.run(
        task, parts, settings.gamma if rule.uses_bandwidth else None, settings.threads
    )


def _components(part: Part, settings: Settings) -> int:
    return math.prod(part.value.shape[-3 - settings.folds : -3]) * part.sizes[2]


def _single_suffices(parts: Sequence[Part], rule: Rule, settings: Settings, unbiased: bool) -> bool:
    """Whether float32 meets the documented accuracy, for a call whose weights are checked."""
    if settings.dtype != _SINGLE:
        return False
    normals = False
    for value, sigma, weight, model_weight, _, _ in parts:
        if value.dtype != _SINGLE or (sigma is not None and sigma.dtype != _SINGLE):
            return False
        normals |= sigma is not None
        for weights in (weight, model_weight):
            if weights is None:
                continue
            # With `unbiased`, one dominant weight would magnify the rounding of the others' sums.
            if unbiased or (weights.size and not 1e-15 < stored_entries(weights).max() < 1e15):
                return False
    base = rule._base
    family, gamma = base._family, settings.gamma
    if family in ("kernel", "variogram") or (normals and settings.vector):
        return False
    if family == "energy" and normals and not 0.25 <= base._exponent <= 1.75:
        return False  # Near the ends, the entropies cancel most of a divergence.
    if family == "gaussian" and gamma is not None and np.any((gamma <= 1e-25) | (gamma >= 1e25)):
        return False
    return rule is base or all(math.isinf(b) or exact_in_float32(b) for b in rule.bounds)
