"""The one weighted mean, kept as sums so that parts of it can be added up."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fastuq._base.arrays import Array


@dataclass(frozen=True)
class Sums:
    """Σ w·x and Σ w in float64, and the number of terms. The three arrays have one shape.

    Sums over separate chunks, workers or months are added with `+`, and `mean()` ends the work.
    Dask arrays stay lazy, and no step raises a floating-point warning.
    """

    total: Array
    weight: Array
    count: Array

    @classmethod
    def of(
        cls, values: Array, weights: Array | float, axes: Sequence[int], *, keepdims: bool = False
    ) -> Sums:
        """Sum over `axes`, leaving out NaN and whatever has no weight. `weights` broadcast."""
        used = ~np.isnan(values) & (weights > 0)
        weights = np.where(used, weights, np.float64(0))
        terms = np.where(used, values, 0) * weights
        with np.errstate(invalid="ignore"):  # Infinities of both signs.
            return cls(*(x.sum(tuple(axes), keepdims=keepdims) for x in (terms, weights, used)))

    def __add__(self, other: Sums) -> Sums:
        with np.errstate(invalid="ignore"):
            total = self.total + other.total
        return Sums(total, self.weight + other.weight, self.count + other.count)

    def mean(self) -> Array:
        """The weighted mean, which is NaN where there was no term."""
        return self.total / np.where(self.weight > 0, self.weight, np.nan)
