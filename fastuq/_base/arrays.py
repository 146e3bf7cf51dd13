"""Forecasts as plain arrays in one layout.

Every forecast array has the axes (*points, model, member, component), with length 1 where the
forecast has no such axis. They are views of the user's arrays, in any native real dtype and with
any strides. Point axes broadcast between all the arrays of a call by NumPy's rules.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def stored_entries(array: Array) -> Array:
    """The array with its broadcast axes cut to length 1."""
    return array[tuple(slice(None) if step else slice(1) for step in array.strides)]


def exact_in_float32(value: float) -> bool:
    """Whether a finite number survives rounding to float32."""
    return abs(value) < 1e38 and float(np.float32(value)) == value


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
