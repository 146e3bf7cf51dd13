"""The square of a forecast that is never negative."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from fastuq._base.arrays import Array
from fastuq._base.parameters import Context
from fastuq._labels.arguments import Held
from fastuq._labels.units import raised, units_of
from fastuq._scores.compute.call import VerbCall
from fastuq._scores.compute.limits import Limit
from fastuq._scores.compute.view import Pair, View, wide
from fastuq._scores.forecasts.censored import CensoredView
from fastuq._scores.forecasts.forecast import Blueprint, Forecast
from fastuq._scores.forecasts.wrapper import (
    BetweenBounds,
    BetweenBoundsView,
    BoundedView,
    Wrapper,
    boundary,
)


class SquaredView(BoundedView):
    ROOTED = True
    PIECES = 4

    def __init__(self, context: Context, inner: BetweenBoundsView) -> None:
        self.inner, self.lower, self.upper = inner, inner.lower**2, inner.upper**2
        self.atoms = tuple(place**2 for place in inner.atoms)
        self._base = inner.inner

    def _root(self, y: Array) -> Array:
        """The root with y's sign. That of a bound or a point mass is exact."""
        root = np.copysign(np.sqrt(np.abs(self.snapped(y))), y)
        if self._base._has_masses:
            return np.where(y == self.inner.mode**2, self.inner.mode, root)
        return root

    def cdf(self, y: Array) -> Array:
        return self.inner.cdf(self._root(y))

    def below(self, y: Array) -> Array:
        return self.inner.below(self._root(y))

    def above(self, y: Array) -> Array:
        return self.inner.above(self._root(y))

    def quantile(self, level: Array | float) -> Array:
        return self.inner.quantile(level) ** 2

    def knots(self) -> Array:
        return self.inner.knots() ** 2

    def kinks(self) -> Array:
        return self.inner.kinks() ** 2

    def _log_stretch(self, root: Array) -> Array:
        """The logarithm of the square's derivative, or 0 for a point mass."""
        return np.where((self._base.scale > 0) & (root >= 0), np.log(2 * root), 0)

    def log_density(self, y: Array) -> Array:
        root = self._root(y)
        stretch = np.where(np.isin(self.snapped(y), self.atoms), 0, self._log_stretch(root))
        return self.inner.log_density(root) - stretch

    def smooth_surprise(self, y: Array) -> Array:
        root = self._root(y)
        return self.inner.smooth_surprise(root) + self._log_stretch(root)

    def landmarks(self, cutoff: Array) -> tuple[Array, Array, Array, Array]:
        """In the root u, the surprise's slope is convex below mu, so it has two zeros or none."""
        base, inner = self._base, self.inner

        def slope(u: Array) -> Array:
            return base.standard_slope((u - base.mu) / base.scale) / base.scale + 1 / u

        top = np.maximum(base.mu, 0)
        lowest = boundary(lambda u: slope(u * (1 + 1e-6)) < slope(u), 0 * top, top)
        turns = [boundary(lambda u: slope(u) < 0, lowest, end) for end in (0 * top, top)]
        trough, peak = (
            np.clip(np.where(slope(lowest) < 0, turn, 0), inner.lower, inner.upper)
            for turn in turns
        )
        start = np.where(base.scale > 0, inner.lower, inner.mode)
        trough, peak = np.maximum(trough, start), np.maximum(peak, start)
        near = np.minimum(inner.mode + base.scale, inner.upper)
        end = np.maximum(inner.landmarks(cutoff - self._log_stretch(near))[3], near)
        return start**2, trough**2, peak**2, end**2

    @cached_property
    def moments(self) -> Pair:
        """From X² = m² + 2 m T + T², with T the root's offset from a place m."""
        m, (first, second, third, fourth) = self.inner.offset_moments()
        variance = 4 * m * (m * (second - first**2) + third - first * second) + fourth - second**2
        return m * (m + 2 * first) + second, np.sqrt(np.maximum(variance, 0))


class SquaredCensoredView(SquaredView):
    """The square of a censored forecast, whose CRPS has a closed form."""

    CLOSED_FORMS = CensoredView.CLOSED_FORMS
    COMPILED = COMPILED_CHANCES = True

    def chances(self, limits: Sequence[Limit], dtype: DTypeLike = np.float64) -> Array:
        roots = [self._root(wide(self._on_atoms(limit).threshold)) for limit in limits]
        on_roots = [Limit(limit.comparison, y) for limit, y in zip(limits, roots, strict=True)]
        return self.inner.chances(on_roots, dtype)

    def closed_form(self, call: VerbCall, obs: Array | None, gamma: Array | None) -> list[Array]:
        return [self._base.censored_crps(call, obs, self.inner.lower, self.inner.upper, power=2)]


class Squared(Wrapper[Held]):
    """The square of a forecast that is never negative: what a fit on square roots predicts.

    `forecast` is `Censored` or `Truncated` with a `lower` of 0 or more. Its parameters and bounds
    are on the scale of the roots. So are their units: "mm^(0.5)" makes a forecast in "mm".
    """

    KIND = "Squared"
    _VIEW = SquaredView

    def __init__(self, forecast: Forecast[Held]) -> None:
        if not isinstance(forecast, BetweenBounds):
            raise TypeError(
                f"Squared takes a forecast that is never negative, not a {type(forecast).__name__}:"
                " wrap a Normal or Logistic in Censored(forecast, 0) or Truncated(forecast, 0)"
            )
        if forecast.lower < 0:
            raise ValueError(
                f"Squared takes a forecast that is never negative, but lower is {forecast.lower}"
            )
        self._wrap(forecast)

    @classmethod
    def _view_around(cls, inner: Blueprint) -> type[View]:
        return SquaredCensoredView if inner.view_type is CensoredView else SquaredView

    def _quantity(self) -> xr.DataArray:
        roots = self.forecast._quantity()
        if (units := units_of(roots)) is None:
            return roots
        whole = re.fullmatch(r"\((.*)\)\^\(?0\.5\)?", units)
        return roots.assign_attrs(units=whole[1] if whole else raised(units, 2))
