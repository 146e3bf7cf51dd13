"""When float32 arithmetic meets the documented accuracy."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from fastuq._base.arrays import Settings, exact_in_float32, stored_entries
from fastuq._engine.kernel_call import Part
from fastuq._scores.rules import Rule

_SINGLE = np.dtype(np.float32)


def single_suffices(parts: Sequence[Part], rule: Rule, settings: Settings, unbiased: bool) -> bool:
    """For a call whose weights and bandwidth have been checked."""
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
