"""Events on plain arrays: which values pass a threshold, and with what probability.

One rule says when a value is on a threshold. Unpacking, converting units and adding up each round
their result, so that three steps of 0.05 are not quite 0.15. A value is therefore on the threshold
if it is within `ROUNDING` times the threshold's size. Adding an offset rounds at the offset's
scale, so the size includes that of packed values, and that of a temperature scale from kelvins.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fastuq._base.arrays import Array

if TYPE_CHECKING:
    from fastuq._scores.compute.view import View

Comparison = Literal[">", ">=", "<", "<="]
ROUNDING = {32: 3e-7, 64: 1e-12}
"""By the bits of the values or of a field of thresholds, whichever has fewer."""


class Limit(NamedTuple):
    """The values that compare so with a threshold, which broadcasts with the points."""

    comparison: Comparison
    threshold: Array
    offset: float = 0.0
    """The size of any offset that was added to the values, which adds to the threshold's size."""

    @property
    def upward(self) -> bool:
        return self.comparison in (">", ">=")

    @property
    def splits_above(self) -> bool:
        """Whether a value on the threshold goes with the lower ones, as for > and <=."""
        return self.comparison in (">", "<=")

    def edge(self, dtype: DTypeLike) -> Array:
        """For values of this type, what the higher ones exceed and the lower ones do not."""
        single = np.float32 in (np.dtype(dtype), self.threshold.dtype)
        share = ROUNDING[32 if single else 64] * (1 if self.splits_above else -1)
        kind = np.float32 if np.dtype(dtype) == np.float32 else np.float64
        with np.errstate(over="ignore"):
            # As in NumPy, a single number beside float16 is rounded to that.
            is_half = np.dtype(dtype) == np.float16 and not self.threshold.ndim
            threshold = np.asarray(self.threshold, np.float16 if is_half else None).astype(float)
            edge = threshold * (1 + share * np.sign(threshold)) + share * self.offset
            # A threshold of 0 has no size, and yet ">= 0" must include 0.
            return np.asarray(edge if self.splits_above else edge - np.finfo(kind).tiny, kind)

    def holds(self, values: Array, out: Array | None = None) -> Array:
        """False where a value or the threshold is NaN."""
        compare = np.greater if self.upward else np.less_equal
        return np.asarray(compare(values, self.edge(values.dtype), out=out))

    def beside(self, mass: Array) -> Limit:
        """The limit, moved onto a point mass wherever that is on its threshold."""
        on = self._replace(comparison=">=").holds(mass) & self._replace(comparison="<=").holds(mass)
        return self._replace(threshold=np.where(on, mass, self.threshold)) if on.any() else self


class BlockEvents(NamedTuple):
    """The events of one block. Each has one limit, or for a range an upward and a downward one."""

    limits: Sequence[Sequence[Limit]]

    def chances(self, view: View, dtype: DTypeLike = np.float64) -> Array:
        """The forecast's probability of each event, as (event, *points)."""
        found = view.chances([limit for event in self.limits for limit in event], dtype)
        if len(found) == len(self.limits):
            return found
        # P(a < X < b) = P(X > a) + P(X < b) − 1, unless the range is empty.
        ends = np.cumsum([len(event) for event in self.limits])
        sides = np.split(found, ends[:-1])
        return np.stack([s[0] if len(s) == 1 else np.maximum(s[0] + s[1] - 1, 0) for s in sides])

    def happened(self, obs: Array) -> Array:
        """Whether each event was observed, as (event, *points). Pass `obs` in its own dtype."""
        shapes = [limit.threshold.shape for event in self.limits for limit in event]
        found = np.empty((len(self.limits), *np.broadcast_shapes(obs.shape, *shapes)), np.bool_)
        for number, (first, *others) in enumerate(self.limits):
            first.holds(obs, found[number, ...])
            for limit in others:
                found[number] &= limit.holds(obs)
        return found
