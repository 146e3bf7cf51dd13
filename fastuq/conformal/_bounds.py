"""Physical limits of intervals, and rounding that never takes a value out of one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fastuq._base.arrays import Array
from fastuq._fitting.options import Bounds, ends_of

BoundsOption = Sequence[float | None] | Literal["auto"] | None


class Limits(NamedTuple):
    """Bounds as the ranges of an interval's two ends.

    An observation on the bound 0.1 is another number in float32 than in float64. So where either
    side is float32, an end on a bound takes the outer of the two, and the interval holds both.
    """

    of_lower: tuple[float, float]
    of_upper: tuple[float, float]

    @classmethod
    def of(cls, bounds: Bounds, float32: bool) -> Limits:
        exact = np.array(ends_of(bounds))
        with np.errstate(over="ignore"):
            near = exact.astype(np.float32) if float32 else exact
        down, up = np.minimum(exact, near).tolist(), np.maximum(exact, near).tolist()
        return cls(tuple(down), tuple(up))

    def clipped(self, ends: Sequence[Array]) -> list[Array]:
        """The region within the bounds. Pieces wholly beyond one collapse onto it."""
        return [np.clip(ends[0], *self.of_lower), np.clip(ends[1], *self.of_upper)]


def rounded_outwards(ends: Sequence[Array], dtype: DTypeLike) -> Sequence[Array]:
    """Float64 lower and upper ends in `dtype`, such that the interval loses no value."""
    if dtype == np.float64:
        return ends
    with np.errstate(over="ignore"):
        (low, high), (lower, upper) = ends, (end.astype(np.float32) for end in ends)
    return _next(lower, lower > low, -1), _next(upper, upper < high, 1)


def _next(values: Array, where: Array, direction: int) -> Array:
    """Float32 values, moved in place to their neighbours below (−1) or above (1).

    Neighbours are consecutive integers, which is many times quicker than a masked `nextafter`. A
    value that was rounded has the sign of the exact one, so no step crosses zero.
    """
    bits = values.view(np.int32)
    bits += where * (((bits >> 31) | 1) * direction)
    return values
