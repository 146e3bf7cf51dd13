"""Mixtures of normal distributions."""

from __future__ import annotations

from collections.abc import Hashable
from functools import cached_property

import numpy as np

from fastuq._base.arrays import Array
from fastuq._base.parameters import Context
from fastuq._engine.kernel_call import Part
from fastuq._labels.arguments import Held, WeightsInput
from fastuq._scores.compute.call import Distribution, VerbCall
from fastuq._scores.compute.view import (
    FLOOR,
    Pair,
    View,
    member_shares,
    special,
    sum_members,
    wide,
)
from fastuq._scores.forecasts.forecast import Forecast
from fastuq._scores.forecasts.location_scale import Normal, NormalView


class SmoothedView(View):
    """A view whose sets of highest density are those of a normal mixture."""

    HAS_MEMBERS = True
    context: Context

    def smoothed(self) -> tuple[Array, Array, Array]:
        """That mixture's means, standard deviations and shares, along the last axis."""
        raise NotImplementedError

    @classmethod
    def pieces(cls, members: int) -> int:
        from fastuq._engine.mixture import MOST_PIECES

        return min(members, MOST_PIECES)

    def surprise(self, y: Array) -> Array:
        from fastuq._engine import mixture

        return mixture.surprise(*self.smoothed(), y, self.context.threads)

    def level_set(self, cutoff: Array) -> Pair:
        from fastuq._engine import mixture

        return mixture.level_sets(*self.smoothed(), cutoff, self.context.threads)


class MixtureView(SmoothedView):
    def __init__(
        self, context: Context, mu: Array, sigma: Array, weights: Array | None = None
    ) -> None:
        mu, sigma = np.broadcast_arrays(wide(mu), wide(sigma))
        bad = context.invalid("mu", np.isinf(mu))
        bad = bad | context.invalid("sigma", np.isinf(sigma) | (sigma < 0))
        present = ~(np.isnan(mu) | np.isnan(sigma) | bad.any(-1, keepdims=True))
        self.context, self.weights, self.shares = context, weights, member_shares(weights, present)
        self.mu, self.sigma = np.where(present, mu, 0), np.where(present, sigma, 0)
        self._terms = NormalView(context, self.mu, self.sigma)

    @classmethod
    def rows(cls, call: VerbCall, forecast: Distribution) -> Part | None:
        return NormalView.rows(call, forecast)

    @cached_property
    def moments(self) -> Pair:
        mean = sum_members(self.shares * self.mu)
        second = self.sigma**2 + (self.mu - mean[..., None]) ** 2
        return mean, np.sqrt(sum_members(self.shares * second))

    def cdf(self, y: Array) -> Array:
        return np.minimum(sum_members(self.shares * self._terms.cdf(y[..., None])), 1)

    def below(self, y: Array) -> Array:
        return np.minimum(sum_members(self.shares * self._terms.below(y[..., None])), 1)

    def above(self, y: Array) -> Array:
        return np.minimum(sum_members(self.shares * self._terms.above(y[..., None])), 1)

    def quantile(self, level: Array | float) -> Array:
        from fastuq._engine.mixture import mixture_cutoff

        return mixture_cutoff(self.mu, self.sigma, self.shares, special().ndtri(level))

    def log_density(self, y: Array) -> Array:
        """Terms with a sigma of 0 are left out: they are `kinks`."""
        logs = self._terms.log_density(y[..., None]) + np.log(self.shares)
        return np.logaddexp.reduce(np.where(self.sigma > 0, logs, -np.inf), axis=-1)

    def knots(self) -> Array:
        return np.where(self.shares[..., None] > 0, self._terms.knots()[..., 0, :], np.nan)

    def kinks(self) -> Array:
        return np.where((self.shares > 0) & (self.sigma == 0), self.mu, np.nan)

    def stand_ins(self) -> tuple[Array, Array, Array]:
        return np.where(self.shares > 0, self.mu, np.nan), self.sigma, np.full((), np.inf)

    def smoothed(self) -> tuple[Array, Array, Array]:
        return self.mu, np.maximum(self.sigma, FLOOR), self.shares


class NormalMixture(Forecast[Held]):
    """Mixtures of normal distributions, whose terms lie along `dim`.

    This is also the model average of an ensemble of normal forecasts, for scoring it. `weights`
    are as for `Samples`.
    """

    KIND = "NormalMixture"
    PARAMETERS = Normal.PARAMETERS
    _VIEW = MixtureView
    _OPTIONS = ("dim", "weights")
    mu: Held
    sigma: Held

    def __init__(
        self, mu: Held | float, sigma: Held | float, dim: Hashable, *, weights: WeightsInput = None
    ) -> None:
        self._hold(mu, sigma)
        self._along(dim, weights)
        self._split(self.dim)
