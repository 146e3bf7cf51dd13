"""The check of weights, for members, models and cases alike."""

from __future__ import annotations

import numpy as np

from fastuq._core.arrays import Array, stored_entries


def check_weights(weights: Array, inner: int | None = None) -> None:
    """Raise for weights that mean nothing.

    If they vary along their last `inner` axes alone, some must be positive. Weights for each point
    may vanish at some points, and so in a whole chunk.
    """
    weights = stored_entries(weights)
    if weights.size == 0:
        return
    least, largest = float(weights.min()), float(weights.max())
    if not 0 <= least <= largest < np.inf:
        found = least if not least >= 0 else largest
        raise ValueError(f"weights must be finite and not negative, but one is {found}")
    if largest == 0 and inner and all(size == 1 for size in weights.shape[:-inner]):
        raise ValueError("weights must not all be zero")
