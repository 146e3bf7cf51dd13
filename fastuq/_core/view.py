"""The mathematics of a forecast type, on plain arrays: the base of each type's view."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar, NoReturn

import numpy as np

from fastuq._core.arrays import Array
from fastuq._core.checks import check_weights
from fastuq._core.parameters import Context, Parameter

FLOOR = 1e-5
"""The least scale that a conformity score divides by, in the forecast's units."""

Pair = tuple[Array, Array]


class View:
    """A block of forecasts of one type, as NumPy arrays.

    Conformal calibration, the diagnostics and the verbs never ask which type they have. They get a
    view from `Blueprint.view` and call the functions below. A type writes those that it has, and
    the others raise a TypeError. A distribution needs `moments`, `cdf` and `quantile`; with
    `log_density` it can be measured under every rule.

    A subclass's `__init__` takes the context, and then by name the type's parameters, its options,
    and `weights` if there are any. Members, mixture terms and classes lie on the last axis of
    these arrays. The other axes are points: they broadcast with each other and with the argument of
    each function. Results are float64, and NaN where a parameter is missing or invalid.
    """

    FLOORED: ClassVar[bool] = False
    """Whether `surprise` raises a spread below `FLOOR` to it."""

    kind = "forecast"
    """What messages call the forecast. `Blueprint.view` sets it."""

    @classmethod
    def prepared(
        cls, context: Context, parameters: tuple[Parameter, ...], arrays: Mapping[str, Array]
    ) -> dict[str, Array]:
        """The arrays as `__init__` is to get them: in float64, with NaN for invalid values."""
        checked = {p.name: context.checked(p, arrays[p.name]) for p in parameters}
        return {**arrays, **{name: wide(array) for name, array in checked.items()}}

    @classmethod
    def pieces(cls, members: int) -> int | None:
        """The length of the last axis that `level_set` adds, or None if it gives one interval."""
        return None

    @property
    def moments(self) -> Pair:
        """The mean and the standard deviation."""
        self._lacks("mean")

    def expected_error(self) -> Pair:
        """The mean, and its expected squared error if the forecast is calibrated."""
        mean, spread = self.moments
        return mean, spread**2

    def cdf(self, y: Array) -> Array:
        """P(X ≤ y)."""
        self._lacks("distribution function")

    def below(self, y: Array) -> Array:
        """P(X < y). A type with point masses writes its own."""
        return self.cdf(y)

    def above(self, y: Array) -> Array:
        """P(X > y). A type writes its own to keep small probabilities accurate."""
        return 1 - self.cdf(y)

    def pit(self, y: Array) -> Pair:
        """The ends of the range that the probability integral transform of y covers."""
        return self.below(y), self.cdf(y)

    def quantile(self, level: Array | float) -> Array:
        """The least x with P(X ≤ x) ≥ level."""
        self._lacks("quantiles")

    def band(self, alpha: float) -> Pair:
        """The alpha/2 and 1 − alpha/2 quantiles."""
        return self.quantile(alpha / 2), self.quantile(1 - alpha / 2)

    def log_density(self, y: Array) -> Array:
        """The logarithm of the density at y, or of the probability if y has a point mass."""
        self._lacks("density")

    def surprise(self, y: Array) -> Array:
        """The conformity score "density": −`log_density`, unless the type smooths or floors it."""
        return -self.log_density(y)

    def level_set(self, cutoff: Array) -> Pair:
        """The ends of the set on which the surprise is at most `cutoff`. See `pieces`."""
        self._lacks("sets of highest density")

    def _lacks(self, what: str) -> NoReturn:
        raise TypeError(f"a {self.kind} has no {what}")


class MembersView(View):
    """A view whose last axis holds members or terms. It checks their values itself, since one
    missing member is left out while one invalid member spoils its point."""

    @classmethod
    def prepared(
        cls, context: Context, parameters: tuple[Parameter, ...], arrays: Mapping[str, Array]
    ) -> dict[str, Array]:
        return dict(arrays)


def wide(values: Array | float) -> Array:
    """The values in float64."""
    return np.asarray(values, np.float64)


def sum_members(terms: Array) -> Array:
    """Sum the last axis in an order that the other axes cannot change."""
    return np.ascontiguousarray(terms).sum(-1)


def member_shares(weights: Array | None, present: Array) -> Array:
    """Weights that sum to 1 over the members present, and NaN where there is none."""
    if weights is not None:
        check_weights(weights)
    kept = np.where(present, 1.0 if weights is None else wide(weights), 0.0)
    return kept / sum_members(kept)[..., None]


def pick(values: Array, index: Array) -> Array:
    """One entry of the last axis at each point. The points of both arrays broadcast."""
    shape = np.broadcast_shapes(values.shape[:-1], np.shape(index))
    where = np.broadcast_to(index, shape).astype(np.intp)[..., None]
    values = np.broadcast_to(values, (*shape, values.shape[-1]))
    return np.take_along_axis(values, where, -1)[..., 0]
